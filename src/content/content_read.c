/* Reading a content's bytes, and having the store read ahead, a batch of chunks at a time. */
#include "content/content.h"

/* Reads from `*done` on, until the end, or until the stored chunks make a batch. */
static int batch_read(struct content *content, uint8_t *data, size_t size, uint64_t offset,
                      struct loan *loan, size_t *done)
{
    struct chunk_request requests[CHUNK_BATCH];
    bool streamed = loan && store_outsizes_cache(content->store, content_size(content));
    size_t count = 0;
    int error = 0;

    while (*done < size && count < CHUNK_BATCH && !error) {
        struct chunk_slice slice = content_slice(content, offset + *done, size - *done);
        uint8_t *to = data + *done;
        if (!slice.length)
            break;
        *done += slice.length;
        if (!slice.chunk) {
            memset(to, 0, slice.length);
        } else if (slice.chunk->state == CHUNK_STORED) {
            requests[count++] = (struct chunk_request){.chunk = slice.chunk,
                                                       .data = to,
                                                       .size = slice.length,
                                                       .skip = slice.skip,
                                                       .streamed = streamed};
        } else {
            error = chunk_read(slice.chunk, to, slice.length, slice.skip);
            chunk_unref(slice.chunk);
        }
    }
    if (!error && count)
        error = chunks_read(content->store, requests, count, loan);
    while (count)
        chunk_unref(requests[--count].chunk);
    return error;
}

ssize_t content_lend(struct content *content, void *data, size_t size, uint64_t offset,
                     struct loan *loan)
{
    size_t done = 0, before;

    do {
        before = done;
        int error = batch_read(content, data, size, offset, loan, &done);
        if (error)
            return error;
    } while (done > before && done < size);
    return (ssize_t)done;
}

ssize_t content_read(struct content *content, void *data, size_t size, uint64_t offset)
{
    return content_lend(content, data, size, offset, NULL);
}

static int read_exactly(void *context, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    ssize_t count = content_read(context, data, size, offset);

    (void)horizon;
    return count < 0 ? (int)count : 0;
}

struct byte_source content_source(struct content *content)
{
    return (struct byte_source){content->size, read_exactly, content, NULL};
}

void content_will_read(struct content *content, uint64_t from, uint64_t to)
{
    struct ranges records = {0};

    pthread_mutex_lock(&content->lock);
    for (size_t at = content_find(content, from);
         at < content->count && content->extents[at].offset < to; at++)
        if (content->extents[at].chunk->state == CHUNK_STORED)
            chunk_add_records(content->extents[at].chunk, &records); /* Reads fetch the rest. */
    pthread_mutex_unlock(&content->lock);
    store_will_read(content->store, &records);
    ranges_free(&records);
}

uint64_t content_prefetch(struct content *content, uint64_t from, uint64_t to, struct prefetch how)
{
    struct chunk *chunks[CHUNK_BATCH];
    uint64_t starts[CHUNK_BATCH];

    pthread_mutex_lock(&content->lock);
    for (size_t at = content_find(content, from); from < to;) {
        size_t count = 0;
        for (; at < content->count && content->extents[at].offset < to && count < CHUNK_BATCH;
             at++) {
            const struct extent *extent = &content->extents[at];
            if (extent->chunk->state == CHUNK_STORED) {
                chunks[count] = extent->chunk;
                starts[count++] = extent->offset;
            }
            from = extent->offset + extent->length;
        }
        size_t taken = count ? chunks_prefetch(content->store, chunks, count, how) : 0;
        if (taken < count)
            to = from = starts[taken];
        else if (count < CHUNK_BATCH)
            from = max_u64(from, to);
    }
    pthread_mutex_unlock(&content->lock);
    return from;
}
