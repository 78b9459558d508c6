/* Opening, syncing and closing a tree, and committing changes to it. */
#include "base/url.h"
#include "tree/private.h"

/* With the tick's delay and the sync's own time, this keeps the promise of five seconds. */
#define SYNC_AFTER (3 * NANOSECONDS)

int tree_check_writable(struct tree *tree)
{
    if (tree->writer)
        return log_check_writable(store_log(tree->writer));
    return fail(-EROFS, "%s is %s", tree->archives[0].path,
                tree->options.read_only
                    ? "open read-only"
                    : "read-only, as commits are lost; run `epochfs compact --salvage`");
}

int tree_check_room(struct tree *tree)
{
    return tree->writer ? log_claim(store_log(tree->writer), 0) : tree_check_writable(tree);
}

bool tree_writable(struct tree *tree)
{
    return !tree_check_writable(tree);
}

/* An index only saves time, so a failure to write one fails nothing. */
static void index_write(struct tree *tree, bool closing)
{
    struct log *log = store_log(tree->writer);
    struct buffer index = {0};

    if (!log_wants_index(log, closing) || log_check_writable(log))
        return;
    change_all(&index, tree->names);
    log_commit_index(log, &index);
    buffer_free(&index);
}

int tree_change(struct tree *tree, struct buffer *changes, enum apply_mode mode)
{
    int error = tree_check_writable(tree);

    if (!error)
        error = mode == APPLY_LOGGED ? log_commit(store_log(tree->writer), changes)
                                     : buffer_status(changes);
    bool committed = !error && mode == APPLY_LOGGED;
    if (!error)
        error = names_apply(tree->names, cursor_over(changes->data, changes->size), mode);
    buffer_free(changes);
    if (committed && error) {
        error_set("%s is now read-only, as a saved change could not be shown (%s); mount it again",
                  tree->archives[0].path, error_text());
        log_stop(store_log(tree->writer));
    } else if (committed) {
        index_write(tree, false);
    }
    return error;
}

static void tree_free(struct tree *tree)
{
    content_cache_destroy(&tree->contents);
    archives_free(tree);
    pool_free(tree->readers);
    pool_free(tree->pool);
    block_pool_free(&tree->blocks);
    for (size_t i = 0; i < SETTING_END; i++)
        buffer_free(&tree->overrides[i]);
    free(tree);
}

static int root_commit(struct tree *tree)
{
    struct inode root = *tree->names->root->inode;
    struct buffer changes = {0};

    root.attrs.atime = clock_ns(CLOCK_REALTIME);
    change_touch(&changes, &root, root.attrs.atime);
    return tree_change(tree, &changes, APPLY_LOGGED);
}

/* Reading ahead grows with the workers: enough to keep them all busy, and the disk as well. A
 * remote store takes more readers, as each waits longer. */
static int workers_start(struct tree *tree, const char *const *archives)
{
    enum {
        READERS_MIN = 3,
        WINDOW_MIN = 8 << 20,
        WINDOW_PER_THREAD = 2 << 20,
        WINDOW_MAX = 128 << 20,
        REMOTE_READERS = 32,
    };
    bool remote = false;

    for (size_t i = 0; i < tree->count; i++)
        remote |= path_is_url(archives[i]);
    int error = pool_new(tree->options.threads, &tree->pool);
    if (error)
        return error;
    unsigned threads = pool_threads(tree->pool);
    tree->window = min_u64(WINDOW_MIN + (uint64_t)threads * WINDOW_PER_THREAD, WINDOW_MAX);
    block_pool_init(&tree->blocks, 2 * tree->window);
    return pool_new(remote ? REMOTE_READERS : READERS_MIN + threads, &tree->readers);
}

int tree_open(const char *const *archives, size_t count, const struct epochfs_options *options,
              const struct tree_setup *setup, struct tree **result)
{
    struct tree *tree = calloc(1, sizeof *tree);
    bool past = options->at_commit || options->at_time;

    if (!tree)
        return fail_memory();
    tree->options = *options;
    tree->options.read_only |= past;
    tree->follows = options->read_only && !past && !setup->salvage;
    tree->setup = *setup;
    tree->warner = (struct warner){options->warn, options->context};
    tree->count = count;
    content_cache_init(&tree->contents);
    list_init(&tree->drafts);
    pthread_mutex_init(&tree->lock, NULL);
    pthread_mutex_init(&tree->bases.lock, NULL);
    pthread_mutex_init(&tree->upkeep, NULL);

    int error = workers_start(tree, archives);
    if (!error)
        error = archives_load(tree, archives);
    if (!error && tree->writer && !tree->names->root->inode->logged)
        error = root_commit(tree);
    if (error) {
        struct failure failure = {0};
        failure_keep(&failure, error);
        tree_free(tree);
        failure_raise(&failure);
        return error;
    }
    *result = tree;
    return 0;
}

int tree_close(struct tree *tree)
{
    int error = 0;

    if (tree->writer) {
        index_write(tree, true);
        content_cache_clear(&tree->contents);
        error = store_unref(tree->writer);
        tree->archives[0].store = NULL;
    }
    tree_free(tree);
    return error;
}

int tree_sync(struct tree *tree)
{
    struct log *log = tree->writer ? store_log(tree->writer) : NULL;

    return !log ? 0 : log_is_remote(log) ? log_deliver(log) : log_sync(log, SEAL_IF_ROOM);
}

int tree_tick(struct tree *tree)
{
    if (tree->follows)
        return archives_follow(tree, false);
    if (!tree_writable(tree))
        return archives_note_prunes(tree); /* Before `history=` lets those commits go. */
    struct log *log = store_log(tree->writer);
    if (log_check_named(log))
        return 0;
    int error = log_unsynced_for(log) >= SYNC_AFTER ? log_sync(log, SEAL_IF_ROOM) : 0;
    return !error && drafts_tick(tree) ? log_sync(log, SEAL_IF_ROOM) : error;
}

int tree_refresh(struct tree *tree)
{
    return tree->follows ? archives_follow(tree, true) : tree_tick(tree);
}

const char *tree_lock_path(struct tree *tree)
{
    return tree->writer ? log_lock_path(store_log(tree->writer)) : "";
}

static int manifest_hint(void *log, const struct state *state, const struct version *version)
{
    (void)version;
    if (state->manifest.offset)
        log_will_read(log, state->manifest.offset, MANIFEST_USUAL);
    return 0;
}

void tree_will_read_manifests(struct tree *tree)
{
    pthread_mutex_lock(&tree->lock);
    struct log *log = store_log(tree->archives[0].store);
    if (log_is_remote(log))
        names_each_state(tree->names, manifest_hint, log);
    pthread_mutex_unlock(&tree->lock);
}

void tree_protect(struct tree *tree, int64_t now)
{
    while (tree->writer && log_protect(store_log(tree->writer), now))
        now = (int64_t)max_u64((uint64_t)now, (uint64_t)clock_ns(CLOCK_MONOTONIC));
}

int tree_statfs(struct tree *tree, struct epochfs_space *space)
{
    struct io_space disk;

    pthread_mutex_lock(&tree->lock);
    int error = log_space(store_log(tree->archives[0].store), &disk);
    if (!error)
        *space = (struct epochfs_space){disk.total, disk.free, disk.available,
                                        tree->names->inodes.count};
    return tree_unlock(tree, error);
}
