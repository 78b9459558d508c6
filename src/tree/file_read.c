/* Reading an open file. */
#include "tree/private.h"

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

/* A call to read. */
struct reading {
    uint8_t *data;
    uint64_t start, end;
    uint64_t horizon;
    struct loan *loan;
};

static ssize_t read_once(struct file *file, const struct reading *reading)
{
    struct content *content;
    uint64_t at = reading->start;

    ssize_t count = file_content(file, &content);
    if (count)
        return count;
    uint64_t size = content_size(content), end = min_u64(reading->end, size);
    uint64_t horizon = min_u64(max_u64(reading->horizon, end), size);
    for (count = 1; at < end && count > 0; at += count > 0 ? (uint64_t)count : 0) {
        uint64_t next = min_u64(end, at + file->tree->window / 2);
        read_ahead_note(&file->ahead, content, (struct byte_range){at, next}, end, horizon);
        count = content_lend(content, reading->data + (at - reading->start), next - at, at,
                             reading->loan);
    }
    content_unref(content);
    return count < 0 ? count : (ssize_t)(at - reading->start);
}

ssize_t file_lend(struct file *file, void *data, size_t size, uint64_t offset, uint64_t horizon,
                  struct loan *loan)
{
    if (offset >= FILE_SIZE_MAX)
        return 0;
    struct reading reading = {data, offset, offset + min_u64(size, FILE_SIZE_MAX), horizon, loan};
    ssize_t count = read_once(file, &reading);
    /* To a reader that is behind, what was just pruned looks like damage. */
    if ((count == -EDAMAGED || count == -ESTALE || count == -EREPLACED) && file->tree->follows) {
        if (loan)
            loan_return(loan);
        archives_follow(file->tree, true);
        count = read_once(file, &reading);
    }
    return count;
}

ssize_t file_read(struct file *file, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    return file_lend(file, data, size, offset, horizon, NULL);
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
