#include "base/ranges.h"

#include "base/error.h"

#include <stdlib.h>

int ranges_add(struct ranges *ranges, uint64_t start, uint64_t end)
{
    if (start >= end)
        return 0;
    int error = array_reserve(&ranges->items, &ranges->capacity, ranges->count + 1,
                              sizeof(struct byte_range));
    if (!error)
        ranges->items[ranges->count++] = (struct byte_range){start, end};
    return error;
}

static int by_start(const void *a, const void *b)
{
    return compare_u64(((const struct byte_range *)a)->start,
                       ((const struct byte_range *)b)->start);
}

void ranges_sort(struct ranges *ranges)
{
    if (!ranges->count)
        return;
    qsort(ranges->items, ranges->count, sizeof(struct byte_range), by_start);
    struct byte_range *last = ranges->items;
    for (size_t i = 1; i < ranges->count; i++) {
        if (ranges->items[i].start <= last->end)
            last->end = max_u64(last->end, ranges->items[i].end);
        else
            *++last = ranges->items[i];
    }
    ranges->count = (size_t)(last - ranges->items) + 1;
}

static int against_range(const void *key, const void *item)
{
    uint64_t offset = *(const uint64_t *)key;
    const struct byte_range *range = item;

    return offset < range->start ? -1 : offset >= range->end;
}

const struct byte_range *ranges_find(const struct ranges *ranges, uint64_t offset)
{
    if (!ranges->count)
        return NULL;
    return bsearch(&offset, ranges->items, ranges->count, sizeof(struct byte_range), against_range);
}

static int against_overlap(const void *key, const void *item)
{
    const struct byte_range *wanted = key, *range = item;

    return wanted->end <= range->start ? -1 : wanted->start >= range->end;
}

bool ranges_overlap(const struct ranges *ranges, uint64_t start, uint64_t end)
{
    struct byte_range wanted = {start, end};

    return start < end && ranges->count &&
           bsearch(&wanted, ranges->items, ranges->count, sizeof wanted, against_overlap);
}

int ranges_gaps(const struct ranges *ranges, uint64_t start, uint64_t end, struct ranges *gaps)
{
    int error = 0;

    for (size_t i = 0; i < ranges->count && !error; i++) {
        error = ranges_add(gaps, start, min_u64(ranges->items[i].start, end));
        start = max_u64(start, ranges->items[i].end);
    }
    return error ? error : ranges_add(gaps, start, end);
}

bool ranges_equal(const struct ranges *a, const struct ranges *b)
{
    return a->count == b->count &&
           (!a->count || !memcmp(a->items, b->items, a->count * sizeof(struct byte_range)));
}

uint64_t ranges_size(const struct ranges *ranges)
{
    uint64_t size = 0;

    for (size_t i = 0; i < ranges->count; i++)
        size += ranges->items[i].end - ranges->items[i].start;
    return size;
}

void ranges_put(struct buffer *out, const struct ranges *ranges)
{
    uint64_t at = 0;

    for (size_t i = 0; i < ranges->count; i++) {
        buffer_varint(out, ranges->items[i].start - at);
        at = ranges->items[i].end;
        buffer_varint(out, at - ranges->items[i].start);
    }
}

int ranges_take(struct cursor in, uint64_t limit, struct ranges *ranges)
{
    int error = 0;

    for (uint64_t at = 0; in.left && !error;) {
        uint64_t gap = cursor_varint(&in), size = cursor_varint(&in);
        if (in.failed || gap > limit - at || size > limit - at - gap)
            return fail(-EDAMAGED, "the list of freed ranges is malformed");
        error = ranges_add(ranges, at + gap, at + gap + size);
        at += gap + size;
    }
    return error;
}

void ranges_free(struct ranges *ranges)
{
    free(ranges->items);
    *ranges = (struct ranges){0};
}
