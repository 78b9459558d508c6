/* Reading an open file, and decoding ahead of a reader that goes in sequence. */
#include "tree/private.h"

#define RUN_MIN (256 * KIB) /* The kernel's own readahead for one small read is no run. */
#define RUN_SLOP MIB        /* Its requests overtake each other, and loaders skip small things. */
#define WINDOW_PER_THREAD (4 * MIB)

int tree_content(struct tree *tree, state_finder *find, void *context, bool edit,
                 struct content **content)
{
    struct state found, state = {0};
    struct store *store = NULL;

    if (tree->writer)
        store_hold(tree->writer);
    pthread_mutex_lock(&tree->lock);
    int error = find(tree, context, &found);
    if (!error)
        error = state_copy(&state, &found);
    if (!error)
        store = store_ref(tree->archives[state.origin].store);
    pthread_mutex_unlock(&tree->lock);
    if (!error)
        error = (edit ? content_edit : content_share)(&tree->contents, store, &state, content);
    if (tree->writer)
        store_release(tree->writer);
    store_unref(store);
    state_free(&state);
    return error;
}

int inode_state(struct tree *tree, void *context, struct state *state)
{
    struct inode_query *query = context;
    struct inode *inode;

    int error = inode_find(tree, query->ino, &inode);
    if (error)
        return error;
    *state = inode->state;
    query->stamp = state->stamp;
    return 0;
}

static struct content *content_loaded(struct file *file)
{
    if (!file->ino)
        return file->content;
    const struct inode *inode = map_get(&file->tree->names->inodes, file->ino);
    if (inode && inode->draft && inode->draft->content)
        return inode->draft->content;
    return inode && inode->state.stamp == file->stamp ? file->content : NULL;
}

int file_content(struct file *file, struct content **content)
{
    struct tree *tree = file->tree;
    struct inode_query query = {.ino = file->ino};

    pthread_mutex_lock(&tree->lock);
    *content = content_loaded(file);
    if (*content)
        content_ref(*content);
    pthread_mutex_unlock(&tree->lock);
    if (*content)
        return 0;

    int error = tree_content(tree, inode_state, &query, false, content);
    if (error)
        return error;
    pthread_mutex_lock(&tree->lock);
    struct content *old = file->content;
    file->content = content_ref(*content);
    file->stamp = query.stamp;
    pthread_mutex_unlock(&tree->lock);
    content_unref(old);
    return 0;
}

uint64_t file_size(struct file *file)
{
    struct epochfs_stat stat;

    if (!file->ino)
        return content_size(file->content);
    return tree_getattr(file->tree, file->ino, &stat) ? 0 : stat.size;
}

/* Brings the run that a read belongs to, or a new one, to the front. */
static struct sequential_read *run_find(struct file *file, uint64_t offset)
{
    struct sequential_read run = {.at = offset, .fetched = offset};
    size_t i = 0;

    for (; i < RUNS; i++) {
        const struct sequential_read *old = &file->runs[i];
        if (old->length && offset + min_u64(RUN_SLOP, old->length) >= old->at &&
            offset <= old->at + RUN_SLOP) {
            run = *old;
            break;
        }
    }
    memmove(file->runs + 1, file->runs, min_u64(i, RUNS - 1) * sizeof run);
    file->runs[0] = run;
    return file->runs;
}

static void read_ahead(struct file *file, struct content *content, uint64_t offset, size_t size,
                       uint64_t horizon)
{
    uint64_t most = pool_threads(file->tree->pool) * WINDOW_PER_THREAD;

    pthread_mutex_lock(&file->lock);
    struct sequential_read *run = run_find(file, offset);
    run->at = max_u64(run->at, offset + size);
    run->length += size;
    uint64_t window = min_u64(2 * run->length, most);
    uint64_t from = max_u64(run->fetched, offset), to = min_u64(run->at + window, horizon);
    bool due = run->length > RUN_MIN && to > from && (to - from >= window / 8 || to == horizon);
    if (due)
        run->fetched = to;
    pthread_mutex_unlock(&file->lock);
    if (due)
        content_prefetch(content, from, to, min_u64(horizon - to, window));
}

static ssize_t read_once(struct file *file, void *data, size_t size, uint64_t offset,
                         uint64_t horizon)
{
    struct content *content;

    int error = file_content(file, &content);
    if (error)
        return error;
    read_ahead(file, content, offset, size, min_u64(horizon, content_size(content)));
    ssize_t count = content_read(content, data, size, offset);
    content_unref(content);
    return count;
}

ssize_t file_read(struct file *file, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    if (offset >= FILE_SIZE_MAX)
        return 0;
    ssize_t count = read_once(file, data, size, offset, horizon);
    /* To a reader that is behind, what was just pruned looks like damage. */
    if ((count == -EDAMAGED || count == -ESTALE) && file->tree->follows) {
        archives_follow(file->tree);
        count = read_once(file, data, size, offset, horizon);
    }
    return count;
}

int64_t file_seek(struct file *file, uint64_t offset, bool hole)
{
    struct content *content;

    int error = file_content(file, &content);
    if (error)
        return error;
    uint64_t size = content_size(content), found = content_seek(content, offset, hole);
    content_unref(content);
    return offset >= size || (!hole && found >= size) ? fail_plain(-ENXIO) : (int64_t)found;
}
