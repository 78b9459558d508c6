/* Calls about open files, each handed to the tree or to the views. */
#include "api/handle.h"
#include "store/store.h"

#define fail_view() fail(-EBADF, "the views are read-only")
#define fail_whole() fail(-EINVAL, "a file that was opened by path is committed by closing it")

int handle_add_file(struct epochfs *fs, struct epochfs_file *file, int error,
                    struct epochfs_file **result)
{
    if (error) {
        free(file);
        return error;
    }
    file->fs = fs;
    pthread_mutex_lock(&fs->lock);
    list_append(&fs->files, &file->link);
    pthread_mutex_unlock(&fs->lock);
    *result = file;
    return 0;
}

int epochfs_file_open(struct epochfs *fs, epochfs_node node, int flags,
                      struct epochfs_file **result)
{
    struct epochfs_file *file = calloc(1, sizeof *file);

    if (!file)
        return fail_memory();
    int error = flags & (O_ACCMODE | O_TRUNC) ? handle_check_name(node, "") : 0;
    if (!error)
        error = views_own(node) ? view_file_open(fs->views, node, &file->view)
                                : file_open(fs->tree, node, flags, &file->stored);
    return handle_add_file(fs, file, error, result);
}

int epochfs_file_create(struct epochfs *fs, epochfs_node folder, const char *name,
                        const struct epochfs_new *what, int flags, struct epochfs_stat *stat,
                        struct epochfs_file **result)
{
    struct epochfs_file *file = calloc(1, sizeof *file);

    if (!file)
        return fail_memory();
    int error = handle_prepare_new(fs, folder, name, what);
    if (!error)
        error = file_create(fs->tree, folder, name, what, flags, stat, &file->stored);
    return handle_add_file(fs, file, error, result);
}

static ssize_t loan_take(struct epochfs_file *file, void *data, size_t size, uint64_t offset,
                         struct loan *loan)
{
    return file->view ? view_file_lend(file->view, data, size, offset, loan)
                      : file_lend(file->stored, data, size, offset, UINT64_MAX, loan);
}

ssize_t epochfs_file_read(struct epochfs_file *file, void *data, size_t size, uint64_t offset)
{
    return loan_take(file, data, size, offset, NULL);
}

ssize_t epochfs_file_lend(struct epochfs_file *file, void *spare, size_t size, uint64_t offset,
                          epochfs_parts_fn *use, void *context)
{
    struct loan loan = {.count = 0};
    struct iovec parts[2 * COUNT_OF(loan.parts) + 1];
    const uint8_t *at = spare;
    int part_count = 0;

    ssize_t count = loan_take(file, spare, size, offset, &loan);
    for (size_t i = 0; count >= 0 && i <= loan.count; i++) {
        const struct lent_part *lent = i < loan.count ? &loan.parts[i] : NULL;
        const uint8_t *copied_end = lent ? lent->place : (uint8_t *)spare + count;
        if (copied_end > at)
            parts[part_count++] = (struct iovec){(void *)at, (size_t)(copied_end - at)};
        if (lent) {
            parts[part_count++] = (struct iovec){(void *)lent->bytes, lent->size};
            at = lent->place + lent->size;
        }
    }
    int result = count < 0 ? 0 : use(context, parts, part_count);
    loan_return(&loan);
    return result ? result : count;
}

uint64_t epochfs_file_size(struct epochfs_file *file)
{
    return file->view ? view_file_size(file->view) : file_size(file->stored);
}

int epochfs_file_write(struct epochfs_file *file, const void *data, size_t size, uint64_t offset)
{
    return file->view ? fail_view() : file_write(file->stored, data, size, offset);
}

int epochfs_file_truncate(struct epochfs_file *file, uint64_t size)
{
    return file->view ? fail_view() : file_truncate(file->stored, size);
}

/* Copies bytes that a view generates. They are in no chunk, but dedup will find the tensors. */
static ssize_t copy_made(struct view_file *from, uint64_t from_offset, struct file *to,
                         uint64_t to_offset, size_t size)
{
    uint8_t *bytes = malloc(MIB);
    ssize_t count = bytes ? 1 : fail_memory();
    size_t done = 0;

    for (; done < size && count > 0; done += count > 0 ? (size_t)count : 0) {
        count = view_file_lend(from, bytes, min_u64(size - done, MIB), from_offset + done, NULL);
        int error = count > 0 ? file_write(to, bytes, (size_t)count, to_offset + done) : 0;
        count = error ? error : count;
    }
    free(bytes);
    return count < 0 ? count : (ssize_t)done;
}

ssize_t epochfs_file_copy(struct epochfs_file *from, uint64_t from_offset, struct epochfs_file *to,
                          uint64_t to_offset, size_t size)
{
    uint64_t start;

    if (to->view)
        return fail_view();
    pruner_make_room(&to->fs->pruner);
    if (!from->view)
        return file_copy(from->stored, from_offset, to->stored, to_offset, size);
    uint64_t end = view_file_size(from->view);
    if (from_offset >= end)
        return 0;
    size = min_u64(size, end - from_offset);
    struct file *stored = view_file_stored(from->view, &start);
    return stored ? file_copy(stored, start + from_offset, to->stored, to_offset, size)
                  : copy_made(from->view, from_offset, to->stored, to_offset, size);
}

int64_t epochfs_file_seek(struct epochfs_file *file, uint64_t offset, bool hole)
{
    if (!file->view)
        return file_seek(file->stored, offset, hole);
    uint64_t size = view_file_size(file->view);
    if (offset >= size)
        return fail_plain(-ENXIO);
    return (int64_t)(hole ? size : offset);
}

bool epochfs_file_unfinished(struct epochfs_file *file)
{
    return file->stored && file_unfinished(file->stored);
}

int epochfs_file_commit(struct epochfs_file *file)
{
    if (file->whole)
        return fail_whole();
    return file->stored ? file_commit(file->stored, false) : 0;
}

int epochfs_file_sync(struct epochfs_file *file)
{
    if (file->whole)
        return fail_whole();
    int error = file->stored ? file_commit(file->stored, true) : 0;
    return error ? error : epochfs_sync(file->fs);
}

static int file_end(struct epochfs_file *file, bool commit)
{
    const struct file_target *target = &file->target;
    int error = 0;

    pthread_mutex_lock(&file->fs->lock);
    list_remove(&file->link);
    pthread_mutex_unlock(&file->fs->lock);
    if (file->view)
        view_file_close(file->view);
    else if (commit)
        error = file_close(file->stored);
    else
        file_abandon(file->stored);
    if (target->node) {
        if (commit && !error)
            error = tree_link_over(file->fs->tree, target->node, target->folder, target->name,
                                   target->replaces);
        epochfs_forget(file->fs, target->node, 1);
        epochfs_forget(file->fs, target->folder, 1);
    }
    free(file);
    return error;
}

int epochfs_file_close(struct epochfs_file *file)
{
    return file_end(file, true);
}

void epochfs_file_abandon(struct epochfs_file *file)
{
    file_end(file, false);
}
