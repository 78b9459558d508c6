/* Carrying a thinning out. The saves that go are dropped first, which needs no room. Then the
 * versions are passed in the order of writing, with a base index that knows only those passed
 * before, so that each is coded as it would be in a new archive. */
#include "audit/audit.h"
#include "prune/prune.h"
#include "thin/private.h"

enum {
    PRUNE_SHARE = 32, /* It prunes each time that it has written this share of the archive. */
    PRUNE_MIN = 16 << 20,
    FORGET_PATIENCE_MS = 250,
};

/* ---- Committing, and freeing ---- */

static int versions_commit(struct epochfs_thinning *thinning,
                           const struct version_rewrite *versions, size_t count, uint64_t top)
{
    struct displaced_names displaced = {0};
    int error = count ? tree_rewrite(thinning->tree, versions, count, top, &displaced) : 0;

    for (size_t i = 0; i < displaced.names.count && thinning->displaced; i++)
        thinning->displaced(thinning->context, displaced.folders.ids[i], displaced.names.names[i]);
    for (size_t i = 0; i < displaced.inodes.count && thinning->displaced && !error; i++)
        error = id_list_add(&thinning->orphans, displaced.inodes.ids[i]);
    displaced_names_free(&displaced);
    return error;
}

/* The kernel forgets a node soon after it has dropped the name, unless the file is open. */
static void orphans_wait(struct epochfs_thinning *thinning)
{
    struct id_list *orphans = &thinning->orphans;
    struct epochfs_stat stat;

    for (int waited = 0; orphans->count && waited < FORGET_PATIENCE_MS;) {
        if (tree_getattr(thinning->tree, orphans->ids[orphans->count - 1], &stat)) {
            orphans->count--;
        } else {
            nanosleep(&(struct timespec){.tv_nsec = NANOSECONDS / 1000}, NULL);
            waited++;
        }
    }
    orphans->count = 0;
}

static int space_free(struct epochfs_thinning *thinning)
{
    orphans_wait(thinning);
    thinning->unpruned = 0;
    int error = prune_tree(thinning->tree, &(struct prune_request){0});
    thinning->totals.needs_compact = error == -EOPNOTSUPP || error == -EPERM;
    return thinning->totals.needs_compact ? 0 : error;
}

/* The versions that change in one commit with `version`: those of its save with the same fate. */
struct thin_unit {
    struct thin_version **versions;
    struct version_rewrite *rewrites;
    size_t count;
    struct thin_save *save; /* NULL if the bytes stay the same. */
    uint64_t top;           /* The folder of its series. */
};

static int unit_gather(const struct epochfs_thinning *thinning, struct thin_version *version,
                       struct thin_unit *unit)
{
    struct thin_save *save = version->fate == FATE_RECODED ? NULL : version->save;
    size_t most = save ? save->save.count : 1;

    *unit = (struct thin_unit){calloc(most, sizeof(struct thin_version *)),
                               calloc(most, sizeof *unit->rewrites), .save = save,
                               .top = save ? save->folder : 0};
    if (!unit->versions || !unit->rewrites)
        return fail_memory();
    for (size_t i = 0; i < most; i++) {
        struct thin_version *other = save ? version_of(thinning, &save->save.files[i]) : version;
        if (!other || other->save != version->save || other->fate != version->fate)
            continue;
        unit->versions[unit->count] = other;
        unit->rewrites[unit->count++] =
            (struct version_rewrite){other->path, other->number, other->stamp, .same_bytes = !save};
    }
    return 0;
}

static void unit_drop_contents(struct thin_unit *unit)
{
    for (size_t i = 0; i < unit->count; i++) {
        content_unref((struct content *)unit->rewrites[i].content);
        unit->rewrites[i].content = NULL;
    }
}

/* After a refusal its versions stay as they are, and the thinning goes on. */
static int unit_finish(const struct epochfs_thinning *thinning, struct thin_unit *unit, int error)
{
    bool spared = is_refusal(error) && unit->save && unit->count;

    for (size_t i = 0; spared && i < version_save_count(unit->versions[0]); i++)
        if (unit->save[i].changed)
            save_spare(thinning, &unit->save[i], NULL);
    for (size_t i = 0; i < unit->count; i++) {
        struct thin_version *version = unit->versions[i];
        version->after = error ? version->before : version->after;
        version->fate = FATE_STAYS;
        version->done = !error;
    }
    unit_drop_contents(unit);
    free(unit->versions);
    free(unit->rewrites);
    return is_refusal(error) ? 0 : error;
}

/* ---- Dropping ---- */

static int saves_vouch(const struct epochfs_thinning *thinning)
{
    int error = 0;

    for (size_t i = 0; i < thinning->save_count && !error; i++)
        if (thinning->saves[i].settles && thinning->saves[i].stays)
            error = save_settle(thinning->tree, &thinning->saves[i].save);
    return error;
}

static int saves_drop(struct epochfs_thinning *thinning)
{
    struct thin_unit unit;
    bool any = false;
    int error = saves_vouch(thinning);

    for (size_t i = 0; i < thinning->version_count && !error; i++) {
        if (thinning->versions[i].fate != FATE_DROPPED)
            continue;
        any = true;
        error = unit_gather(thinning, &thinning->versions[i], &unit);
        if (!error)
            error = versions_commit(thinning, unit.rewrites, unit.count, unit.top);
        error = unit_finish(thinning, &unit, error);
    }
    return any && !error ? space_free(thinning) : error;
}

/* ---- Writing anew ---- */

/* Equal for the files that take each other's place from save to save, or 0. */
static uint64_t version_strand(const struct thin_version *version)
{
    const struct save_file *file = version->file;

    if (!version->save || file->kind < KIND_DATA)
        return 0;
    return HASH_OF(version->save->series, save_file_strand(&version->save->save, file));
}

static uint64_t stored_since(const struct content *content, uint64_t offset)
{
    uint64_t stored = 0;

    for (size_t i = 0; i < content->count; i++) {
        const struct chunk_info *info = &content->extents[i].chunk->info;
        stored += !content->extents[i].skip && info->ref.offset >= offset ? info->stored : 0;
    }
    return stored;
}

static int unit_write(struct epochfs_thinning *thinning, struct thin_unit *unit)
{
    struct log *log = store_log(thinning->tree->writer);
    int error = 0;

    for (size_t i = 0; i < unit->count && !error; i++) {
        struct thin_version *version = unit->versions[i];
        uint64_t start = log_end(log);
        struct content *content;
        if ((error = version_write(thinning, version, &content)))
            break;
        unit->rewrites[i].content = content;
        version->after = stored_since(content, start);
        thinning->unpruned += version->after;
        if (version_strand(version))
            error = tree_keep_bases(thinning->tree, content->levels[content->depth - 1].ref,
                                    version_strand(version));
    }
    if (!error)
        error = versions_commit(thinning, unit->rewrites, unit->count, 0);
    /* A .metadata that was coded anew is read again for its shards. */
    for (size_t i = 0; i < unit->count && !error; i++) {
        struct state state = {0};
        state_describe(&state, unit->rewrites[i].content);
        unit->versions[i]->stamp = state.stamp;
    }
    return error;
}

/* After a write found the disk full: frees what it wrote, and all else that can go. */
static int room_make(struct epochfs_thinning *thinning, struct thin_unit *unit)
{
    unit_drop_contents(unit);
    return space_free(thinning);
}

static int unit_write_again(struct epochfs_thinning *thinning, struct thin_unit *unit)
{
    struct failure full = {0};
    int error = room_make(thinning, unit);

    if (error || !error_is_no_space(error = unit_write(thinning, unit)))
        return error;
    failure_keep(&full, fail(error, "%s; thinning needs room for a save before it can free one",
                             error_text()));
    error = room_make(thinning, unit);
    return error ? error : failure_raise(&full);
}

static int version_rewrite(struct epochfs_thinning *thinning, struct thin_version *version)
{
    struct thin_unit unit;
    int error = unit_gather(thinning, version, &unit);

    if (!error)
        error = unit_write(thinning, &unit);
    if (error_is_no_space(error))
        error = unit_write_again(thinning, &unit);
    error = unit_finish(thinning, &unit, error);
    if (!error && thinning->unpruned > max_u64(thinning->totals.before / PRUNE_SHARE, PRUNE_MIN))
        error = space_free(thinning);
    return error;
}

static int version_pass(struct epochfs_thinning *thinning, struct thin_version *version)
{
    struct file_plan file;

    if (!thinning->steering)
        tree_steer_bases(thinning->tree, thinning->steering = true);
    if (version->fate != FATE_STAYS)
        return version_rewrite(thinning, version);
    if (version->done || !version->written)
        return 0;
    int error = file_plan_open(&file, thinning, version);
    if (!error)
        error = tree_offer_bases(file.content, version_strand(version));
    file_plan_close(&file);
    return is_refusal(error) ? 0 : error;
}

int work_until(struct epochfs_thinning *thinning, size_t end)
{
    int error = thinning->dropped ? 0 : saves_drop(thinning);

    thinning->dropped = true;
    while (thinning->versions_done < min_u64(end, thinning->versions_due) && !error)
        error = version_pass(thinning, &thinning->versions[thinning->versions_done++]);
    return error;
}

int work_finish(struct epochfs_thinning *thinning)
{
    struct epochfs_usage usage;
    int error = work_until(thinning, SIZE_MAX);

    if (!error)
        error = space_free(thinning);
    if (!error)
        error = tree_sync(thinning->tree);
    if (!error)
        error = log_protect_all(store_log(thinning->tree->writer));
    if (!error && !(error = audit_usage(thinning->tree, &usage, NULL, NULL)))
        thinning->totals.after = usage.stored;
    return error;
}
