/* Changing an open file. */
#include "tree/private.h"

enum { COPY_STEP = 64 << 10 };

#define APPENDING UINT64_MAX

/* Takes the draft's lock, unless it fails. `*offset` is where the change starts, or APPENDING. */
static int edit_begin(struct file *file, uint64_t *offset, uint64_t size, bool empty)
{
    struct draft *draft = file->draft;

    if (!draft)
        return fail(-EBADF, "the file is not open for writing");
    pthread_mutex_lock(&draft->lock);
    if (*offset == APPENDING)
        *offset = draft->content ? draft->content->size : draft->committed;
    int error = failure_raise(&file->failure);
    if (!error && (*offset > FILE_SIZE_MAX || size > FILE_SIZE_MAX - *offset))
        error = fail(-EFBIG, "a file may have at most 2^56 bytes");
    else if (!error && (error = draft_begin(draft, *offset, empty)))
        failure_keep(&file->failure, error);
    if (error) {
        pthread_mutex_unlock(&draft->lock);
        return error;
    }
    if (*offset < draft->committed && !file->versioned) {
        draft->edit = EDIT_NEW_VERSION;
        file->versioned = true;
    }
    /* Extending a torn file continues that save. numpy does so before it fills a mapped array. */
    file->versioned |= file->found_torn;
    if (!file->round)
        chunker_new_writer(&draft->chunker, *offset);
    file->round = draft->round;
    return 0;
}

static int edit_end(struct file *file, bool wrote, int error)
{
    struct draft *draft = file->draft;

    if (error)
        failure_keep(&file->failure, error);
    if (error && draft->edit == EDIT_NEW_VERSION)
        failure_keep(&draft->write_failure, error);
    draft_show(draft, wrote);
    pthread_mutex_unlock(&draft->lock);
    return error;
}

/* With the draft's lock, before a write. `data` is NULL for a copy. */
static void writes_classify(struct file *file, const void *data, size_t size, uint64_t offset)
{
    struct draft *draft = file->draft;
    enum draft_writes worst = file->updates ? WRITES_UPDATE : WRITES_BINARY;

    if (draft->writes >= worst)
        return;
    /* Two ranks that open one log each write at their own offset. */
    bool in_order =
        offset == draft->content->size || (offset < draft->content->size && !file->updates);
    if (!data || !in_order || memchr(data, 0, size))
        draft->writes = worst;
    else if (draft->writes == WRITES_TEXT && (memchr(data, '\n', size) || memchr(data, '\r', size)))
        draft->writes = WRITES_LINES;
}

int file_write(struct file *file, const void *data, size_t size, uint64_t offset)
{
    if (!size)
        return 0;
    offset = file->flags & O_APPEND ? APPENDING : min_u64(offset, APPENDING - 1);
    if (file->draft)
        file_load_bases(file, size);
    int error = edit_begin(file, &offset, size, false);
    if (error)
        return error;
    writes_classify(file, data, size, offset);
    return edit_end(file, true, chunker_write(&file->draft->chunker, data, size, offset));
}

int file_truncate(struct file *file, uint64_t size)
{
    uint64_t offset = min_u64(size, APPENDING - 1);

    int error = edit_begin(file, &offset, 0, !size);
    if (error)
        return error;
    return edit_end(file, false, size ? chunker_resize(&file->draft->chunker, size) : 0);
}

/* Copies bytes that are in no stored chunk yet. */
static int copy_bytes(struct chunk_slice slice, struct chunker *to, uint64_t offset)
{
    uint8_t *bytes = malloc(slice.length);

    int error = bytes ? chunk_read(slice.chunk, bytes, slice.length, slice.skip) : fail_memory();
    if (!error)
        error = chunker_patch(to, bytes, slice.length, offset);
    free(bytes);
    return error;
}

/* Returns how many bytes it copied: 0 at the end of the file. */
static int64_t copy_step(struct content *from, uint64_t from_offset, struct chunker *to,
                         uint64_t to_offset, uint64_t most)
{
    store_hold(from->store);
    struct chunk_slice slice = content_slice(from, from_offset, most);
    bool shared = !slice.chunk || slice.chunk->state == CHUNK_STORED;
    int error = shared && slice.length
                    ? content_put(to->content, to_offset, slice.length, slice.chunk, slice.skip)
                    : 0;
    store_release(from->store);
    if (!shared) {
        slice.length = min_u64(slice.length, COPY_STEP);
        error = copy_bytes(slice, to, to_offset);
    }
    chunk_unref(slice.chunk);
    return error ? error : (int64_t)slice.length;
}

ssize_t file_copy(struct file *from, uint64_t from_offset, struct file *to, uint64_t to_offset,
                  size_t size)
{
    struct content *content;
    int64_t count = 1;
    size_t done = 0;

    if (from->tree != to->tree)
        return fail_plain(-EXDEV);
    int error = tree_check_room(to->tree);
    if (!error)
        error = file_content(from, &content);
    if (error)
        return error;
    uint64_t end = content_size(content);
    size = min_u64(size, end - min_u64(end, from_offset));
    to_offset = min_u64(to_offset, APPENDING - 1);
    if (from->ino == to->ino &&
        max_u64(from_offset, to_offset) - min_u64(from_offset, to_offset) < size)
        error = fail(-EINVAL, "a range cannot be copied onto itself");
    if (!error && size && !(error = edit_begin(to, &to_offset, size, false))) {
        struct chunker *chunker = &to->draft->chunker;
        writes_classify(to, NULL, size, to_offset);
        chunker_restart(chunker);
        for (; done < size && count > 0; done += count > 0 ? (size_t)count : 0)
            count = copy_step(content, from_offset + done, chunker, to_offset + done, size - done);
        error = edit_end(to, true, count < 0 ? (int)count : 0);
    }
    content_unref(content);
    return error ? error : (ssize_t)done;
}
