/* From the saves that stay to what becomes of each version. */
#include "thin/private.h"

void save_note(struct thin_save *save, const struct save_file *file, const char *why)
{
    bool named = file && save->save.count > 1;

    if (!save->notes++ &&
        asprintf(&save->note, "%s%s%s", named ? file->name : "", named ? ": " : "", why) < 0)
        save->note = NULL;
}

static int version_add(struct epochfs_thinning *thinning, const struct path *path,
                       struct version version, bool linked)
{
    struct thin_version added = {
        path->id,           version.number,  version.state.stamp, version.state.manifest.offset,
        version.state.size, .linked = linked};

    return ARRAY_APPEND(thinning->versions, thinning->version_count, thinning->version_capacity,
                        added);
}

static int version_compare(const void *first, const void *second)
{
    const struct thin_version *a = first, *b = second;

    if (a->written != b->written)
        return compare_u64(a->written, b->written);
    return a->path != b->path ? compare_u64(a->path, b->path) : compare_u64(a->number, b->number);
}

static int versions_collect(struct epochfs_thinning *thinning)
{
    struct tree *tree = thinning->tree;
    int error = 0;

    pthread_mutex_lock(&tree->lock);
    const struct path *root = tree->names->root;
    for (const struct path *path = root; path && !error; path = path_after(path, root)) {
        for (size_t i = 0; i < path->count && !error; i++)
            error = version_add(thinning, path, path->versions[i], false);
        if (!error && path_has_current(path))
            error = version_add(thinning, path, path_current(path), path->inode->links > 1);
    }
    pthread_mutex_unlock(&tree->lock);
    struct thin_version *all = thinning->versions;
    if (thinning->version_count)
        qsort(all, thinning->version_count, sizeof *all, version_compare);
    for (size_t i = 0; i < thinning->version_count && !error; i++)
        error = map_add(&thinning->by_key, version_key(all[i].path, all[i].number), &all[i]);
    return error;
}

/* A version that several saves have belongs to one that stays, if any does. */
static void versions_claim(const struct epochfs_thinning *thinning, struct thin_save *save)
{
    for (size_t i = 0; i < save->save.count; i++) {
        const struct save_file *file = &save->save.files[i];
        struct thin_version *version = version_of(thinning, file);
        bool is_record = file->record != SAVE_WHOLE_FILE;
        save->marks |= file->version.thinned;
        if (!version || version->stamp != file->version.stamp) {
            if (!save->stays)
                save_note(save, file, "it is being written");
            save->stays = true;
            continue;
        }
        if (!version->save || (save->stays && !is_record)) {
            version->save = save;
            version->file = file;
        }
        version->records += is_record;
        save->last_version =
            max_u64(save->last_version, (size_t)(version - thinning->versions) + 1);
    }
}

/* Logs and pictures beside a save stay, and so does what later saves under its names still use. */
static bool file_is_dropped(const struct save *save, const struct save_file *file)
{
    return file->version.retired ||
           (save->numbered && (file->kind != KIND_LOG || strchr(file->name, '/')));
}

static void version_decide(const struct epochfs_thinning *thinning, struct thin_version *version)
{
    const struct save_file *file = version->file;
    struct thin_save *saves = version->save;
    size_t count = version_save_count(version), staying = 0;
    const char *why = NULL;

    for (size_t i = 0; i < count; i++)
        staying += saves[i].stays;
    if (staying == count)
        return;
    if (thinning->rest == REST_DROP && (staying || (version->records && !file->version.retired)))
        why = "it shares its file with other saves, so it can be thinned but not dropped";
    else if (thinning->rest == REST_DROP)
        version->fate = file_is_dropped(&saves->save, file) ? FATE_DROPPED : FATE_STAYS;
    else if (file->version.checkpoints || (name_is_shard(file->name) && version->size))
        version->fate = FATE_THINNED;
    else if (file->kind >= KIND_DATA && version->size >= MIB)
        why = "it is in no format that epochfs reads";
    for (size_t i = 0; i < count && why; i++)
        if (!saves[i].stays)
            save_note(&saves[i], file, why);
}

void save_spare(const struct epochfs_thinning *thinning, struct thin_save *save,
                const struct save_file *file)
{
    free(save->note);
    save->notes = 0;
    save_note(save, file, error_text());
    save->stays = true;
    save->changed = false;
    save->marks = 0;
    for (size_t i = 0; i < save->save.count; i++) {
        struct thin_version *version = version_of(thinning, &save->save.files[i]);
        save->marks |= save->save.files[i].version.thinned;
        if (version && version->save == save && !version->records &&
            version->fate >= FATE_THINNED) {
            version->fate = FATE_STAYS;
            version->after = version->before;
        }
    }
}

int versions_decide(struct epochfs_thinning *thinning)
{
    int error = versions_collect(thinning);

    for (size_t i = 0; i < thinning->save_count && !error; i++)
        versions_claim(thinning, &thinning->saves[i]);
    for (size_t i = 0; i < thinning->version_count && !error; i++)
        if (thinning->versions[i].save)
            version_decide(thinning, &thinning->versions[i]);
    return error;
}
