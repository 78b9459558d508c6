/* Replaying archives into names: at open, and whenever a reader sees that a writer has moved on. */
#include "base/url.h"
#include "tree/private.h"
#include "tree/pruned_since.h"

static_assert(EPOCHFS_PARITY_MAX == PARITY_PERCENT_MAX, "the log takes every share");

static int archive_apply(void *context, struct cursor changes, bool after_loss)
{
    struct archive *archive = context;
    bool lenient = after_loss || archive->lost || archive->salvaging;
    int error = names_apply(archive->names, changes, lenient ? APPLY_AFTER_LOSS : APPLY_LOGGED);

    if (error == -EDAMAGED)
        return fail(error, "%s: %s; `epochfs compact --salvage` saves what is readable",
                    archive->path, error_text());
    return error ? fail(error, "%s: %s", archive->path, error_text()) : 0;
}

static int archive_replay(struct tree *tree, struct archive *archive)
{
    struct log *log = store_log(archive->store);
    struct replay replay = {
        .since = archive->reached,
        .until_sequence = tree->options.at_commit,
        .until_time = tree->options.at_time,
        .apply = archive_apply,
        .context = archive,
    };

    if (replay.until_sequence > log_head(log).sequence)
        return fail(-ERANGE, "%s has no commit %" PRIu64 "; `epochfs log` lists them",
                    log_path(log), replay.until_sequence);
    int error = log_replay(log, &replay);
    if (error)
        return error;
    if ((replay.until_sequence || replay.until_time) && !replay.reached.offset)
        return fail(-ERANGE, "%s has no commit that early; `epochfs log` lists them",
                    log_path(log));
    archive->reached = replay.reached;
    archive->lost |= replay.lost;
    if (replay.until_sequence || replay.until_time)
        return pruned_since_new(archive->names, archive->reached, &archive->pruned);
    return 0;
}

/* NOLINTNEXTLINE(misc-redundant-expression): the store does not see the public header. */
static_assert(DELTA_AUTO == EPOCHFS_DELTA_AUTO, "the option is passed on as it is");

/* Fills in an archive that has only its path. `path` is the same, as the user wrote it. */
static int archive_open(struct tree *tree, struct archive *archive, const char *path, size_t origin)
{
    const struct epochfs_options *options = &tree->options;
    struct store_options storing = {tree->pool,
                                    options->compress,
                                    options->delta,
                                    options->cache / tree->count,
                                    {tree->setup.reclaim, tree->setup.context},
                                    tree->readers,
                                    &tree->blocks,
                                    max_u64(2 * tree->window / tree->count, 8 * MIB),
                                    tree->warner};
    struct log_options logging = {
        .io = tree->setup.io,
        .features = tree->setup.features,
        .mode = options->create ? IO_CREATE : IO_WRITE,
        .local_lock = options->local_lock,
        .parity = (unsigned)options->parity,
        .salvage = tree->setup.salvage,
        .sequence = tree->setup.sequence,
        .writers = tree->setup.writers,
        .warner = tree->warner,
    };
    struct log *log;

    if (options->read_only)
        logging.mode = IO_READ;
    archive->salvaging = tree->setup.salvage;
    int error = log_open(path, &logging, &log);
    if (!error)
        error = store_new(log, &storing, &archive->store);
    if (!error)
        error = names_new(&tree->clock, (uint16_t)origin, &archive->names);
    if (!error)
        error = archive_replay(tree, archive);
    /* Closing must not seal an archive that was refused or has lost commits. */
    if (archive->store && (error || archive->lost))
        log_demote(log);
    return error;
}

static void archive_close(struct archive *archive)
{
    pruned_since_free(archive->pruned);
    names_free(archive->names);
    store_unref(archive->store);
}

/* Moves the holds to new names. What is held and has no place there stays on without a path. */
static int holds_carry(struct names *to, const struct names *from, bool readable)
{
    const struct inode *old;

    for (size_t step = 0; from && (old = map_next(&from->inodes, &step));) {
        struct inode *inode = old->holds ? map_get(&to->inodes, old->ino) : NULL;
        if (old->holds && !inode) {
            inode = inode_add(to, old->ino);
            if (!inode || state_copy(&inode->state, &old->state))
                return fail_memory();
            inode->attrs = old->attrs;
            if (!readable)
                inode->state.unreadable = ESTALE;
        }
        if (inode)
            inode->holds = old->holds;
    }
    return names_sweep(to);
}

static int archives_merge(struct tree *tree, bool reloaded)
{
    struct names *merged = NULL;

    int error = names_new(&tree->clock, 0, &merged);
    for (size_t i = 0; i < tree->count && !error; i++)
        error = names_merge(merged, tree->archives[i].names);
    pthread_mutex_lock(&tree->lock);
    if (!error)
        error = holds_carry(merged, tree->names, !reloaded);
    struct names *unused = error ? merged : tree->names;
    if (!error)
        tree->names = merged;
    pthread_mutex_unlock(&tree->lock);
    names_free(unused);
    tree->merge_due = error;
    return error;
}

int archives_load(struct tree *tree, const char *const *archives)
{
    tree->archives = calloc(tree->count, sizeof *tree->archives);
    if (!tree->archives)
        return fail_memory();
    for (size_t i = 0; i < tree->count; i++) {
        struct archive *archive = &tree->archives[i];
        /* A reader opens it again later, perhaps from another working folder. */
        archive->path =
            tree->follows && !path_is_url(archives[i]) ? realpath(archives[i], NULL) : NULL;
        if (!archive->path && !(archive->path = strdup(archives[i])))
            return fail_memory();
        int error = archive_open(tree, archive, archives[i], i);
        if (error)
            return error;
    }
    if (tree->count > 1)
        return archives_merge(tree, false);
    tree->names = tree->archives[0].names;
    if (!tree->options.read_only && !tree->archives[0].lost)
        tree->writer = tree->archives[0].store;
    return 0;
}

void archives_free(struct tree *tree)
{
    if (tree->count > 1)
        names_free(tree->names);
    for (size_t i = 0; tree->archives && i < tree->count; i++) {
        archive_close(&tree->archives[i]);
        free(tree->archives[i].path);
    }
    free(tree->archives);
}

/* After a compact, or a crash that took back commits. Open files go on with the old store. */
static int archive_reload(struct tree *tree, struct archive *archive)
{
    struct archive fresh = {.path = archive->path};

    int error = archive_open(tree, &fresh, archive->path, (size_t)(archive - tree->archives));
    pthread_mutex_lock(&tree->lock);
    if (!error && tree->count == 1)
        error = holds_carry(fresh.names, archive->names, false);
    struct archive unused = error ? fresh : *archive;
    if (!error) {
        archive->store = fresh.store;
        archive->names = fresh.names;
        archive->reached = fresh.reached;
        archive->lost = fresh.lost;
        tree->names = tree->count == 1 ? fresh.names : tree->names;
    }
    pthread_mutex_unlock(&tree->lock);
    archive_close(&unused);
    content_cache_clear(&tree->contents);
    return error;
}

static int archive_catch_up(struct tree *tree, struct archive *archive)
{
    struct log *log = store_log(archive->store);

    int error = log_find_head(log);
    if (error || ref_equal(log_head(log).ref, archive->reached))
        return error;
    tree->merge_due = true;
    pthread_mutex_lock(&tree->lock);
    return tree_unlock(tree, archive_replay(tree, archive));
}

int archives_note_prunes(struct tree *tree)
{
    int result = 0;

    if (!tree->archives[0].pruned)
        return 0;
    pthread_mutex_lock(&tree->upkeep);
    for (size_t i = 0; i < tree->count && result >= 0; i++) {
        struct log *log = store_log(tree->archives[i].store);
        log_refresh(log, false);
        log_find_head(log); /* If the archive was replaced, the past goes on with the old file. */
        result = pruned_since_update(tree->archives[i].pruned, log, &tree->lock);
        tree->merge_due |= result > 0;
    }
    if (result >= 0 && tree->count > 1 && tree->merge_due)
        result = archives_merge(tree, false);
    pthread_mutex_unlock(&tree->upkeep);
    return result < 0 ? result : 0;
}

int archives_follow(struct tree *tree, bool now)
{
    bool reloaded = false;
    int result = 0;

    pthread_mutex_lock(&tree->upkeep);
    for (size_t i = 0; i < tree->count; i++) {
        struct archive *archive = &tree->archives[i];
        int error = log_refresh(store_log(archive->store), now);
        result = error ? error : result;
        if (error || (!archive->stale && !archive_catch_up(tree, archive)))
            continue;
        error = archive_reload(tree, archive);
        archive->stale = error;
        reloaded |= !error;
        result = error ? error : result;
    }
    if (tree->count > 1 && (tree->merge_due || reloaded)) {
        int error = archives_merge(tree, reloaded);
        result = error ? error : result;
    }
    pthread_mutex_unlock(&tree->upkeep);
    return result;
}
