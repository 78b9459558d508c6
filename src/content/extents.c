/* Editing and searching a content's sorted array of extents. */
#include "content/content.h"

static uint64_t extent_end(const struct extent *extent)
{
    return extent->offset + extent->length;
}

size_t content_find(const struct content *content, uint64_t offset)
{
    size_t count = content->count;

    if (count && extent_end(&content->extents[count - 1]) <= offset)
        return count; /* An append, which is most calls. */
    size_t after = ARRAY_SEARCH(content->extents, count, offset, offset + 1);
    return after - (after && extent_end(&content->extents[after - 1]) > offset);
}

/* Replaces `removed` extents at `at` with `added` others, for which there must be room. */
static void extents_splice(struct content *content, size_t at, size_t removed,
                           const struct extent *added, size_t added_count)
{
    if (!removed && !added_count)
        return;
    assert(content->count + added_count - removed <= content->capacity);
    struct extent *place = content->extents + at;
    for (size_t i = 0; i < added_count; i++) {
        chunk_ref(added[i].chunk);
        content->filled += added[i].length;
    }
    for (size_t i = 0; i < removed; i++) {
        chunk_unref(place[i].chunk);
        content->filled -= place[i].length;
    }
    memmove(place + added_count, place + removed, (content->count - at - removed) * sizeof *place);
    memcpy(place, added, added_count * sizeof *place);
    content->count += added_count - removed;
}

/* Replaces the range from `middle.offset` to `end` with `middle`, or with a hole if it has no
 * chunk. */
static void extents_replace(struct content *content, struct extent middle, uint64_t end)
{
    const struct extent *extents = content->extents;
    size_t first = content_find(content, middle.offset), last = first, count = 0;
    struct extent added[3];

    while (last < content->count && extents[last].offset < end)
        last++;
    /* The extent that ends just here may be extended instead. */
    if (first && extent_end(&extents[first - 1]) == middle.offset)
        first--;
    if (first < last && extents[first].offset < middle.offset) {
        added[count] = extents[first];
        added[count++].length = (uint32_t)(middle.offset - extents[first].offset);
    }
    if (count && added[0].chunk == middle.chunk && added[0].skip + added[0].length == middle.skip) {
        added[0].length += middle.length;
        added[0].level = middle.level;
    } else if (middle.chunk) {
        added[count++] = middle;
    } else {
        content->kept = min_u64(content->kept, middle.offset);
    }
    if (first < last && extent_end(&extents[last - 1]) > end) {
        struct extent rest = extents[last - 1];
        uint32_t cut = (uint32_t)(end - rest.offset);
        added[count++] =
            (struct extent){end, rest.length - cut, rest.skip + cut, rest.chunk, rest.level};
    }
    extents_splice(content, first, last - first, added, count);
    content->saved = min_u64(content->saved, middle.offset);
}

int content_put(struct content *content, uint64_t offset, uint64_t length, struct chunk *chunk,
                size_t skip)
{
    assert(!chunk || length <= CHUNK_MAX);
    pthread_mutex_lock(&content->lock);
    int error = array_reserve(&content->extents, &content->capacity, content->count + 2,
                              sizeof(struct extent));
    if (!error) {
        struct extent extent = {offset, (uint32_t)length, (uint32_t)skip, chunk, content->depth};
        extents_replace(content, extent, offset + length);
        content->size = max_u64(content->size, offset + length);
    }
    pthread_mutex_unlock(&content->lock);
    return error;
}

void content_resize(struct content *content, uint64_t size)
{
    pthread_mutex_lock(&content->lock);
    extents_replace(content, (struct extent){.offset = size}, UINT64_MAX);
    content->size = size;
    pthread_mutex_unlock(&content->lock);
}

int content_add_span(struct content *content, const struct span *span)
{
    return ARRAY_APPEND(content->spans, content->span_count, content->span_capacity, *span);
}

struct chunk_slice content_slice(struct content *content, uint64_t offset, uint64_t most)
{
    struct chunk_slice slice = {0};

    pthread_mutex_lock(&content->lock);
    size_t at = content_find(content, offset);
    uint64_t end = at < content->count ? content->extents[at].offset : content->size;
    if (at < content->count && end <= offset) {
        const struct extent *extent = &content->extents[at];
        slice.chunk = chunk_ref(extent->chunk);
        slice.skip = extent->skip + (offset - extent->offset);
        end = extent_end(extent);
    }
    pthread_mutex_unlock(&content->lock);
    slice.length = end > offset ? min_u64(end - offset, most) : 0;
    return slice;
}

uint64_t content_size(struct content *content)
{
    pthread_mutex_lock(&content->lock);
    uint64_t size = content->size;
    pthread_mutex_unlock(&content->lock);
    return size;
}

uint64_t content_seek(struct content *content, uint64_t offset, bool hole)
{
    pthread_mutex_lock(&content->lock);
    size_t at = content_find(content, offset);
    if (hole)
        for (; at < content->count && content->extents[at].offset <= offset; at++)
            offset = extent_end(&content->extents[at]);
    else
        offset = at < content->count ? max_u64(offset, content->extents[at].offset) : content->size;
    pthread_mutex_unlock(&content->lock);
    return offset;
}
