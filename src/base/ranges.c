#include "base/ranges.h"

int ranges_add(struct ranges *ranges, uint64_t start, uint64_t end)
{
    struct byte_range range = {start, end};

    return start < end ? ARRAY_APPEND(ranges->items, ranges->count, ranges->capacity, range) : 0;
}

int ranges_add_all(struct ranges *ranges, const struct ranges *more)
{
    int error = 0;

    for (size_t i = 0; i < more->count && !error; i++)
        error = ranges_add(ranges, more->items[i].start, more->items[i].end);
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

int ranges_insert(struct ranges *ranges, struct byte_range range)
{
    int error = array_reserve(&ranges->items, &ranges->capacity, ranges->count + 1, sizeof range);
    if (error)
        return error;
    struct byte_range *items = ranges->items;
    size_t first = ARRAY_SEARCH(items, ranges->count, end, range.start), last = first;
    for (; last < ranges->count && items[last].start <= range.end; last++)
        range = (struct byte_range){min_u64(range.start, items[last].start),
                                    max_u64(range.end, items[last].end)};
    memmove(items + first + 1, items + last, (ranges->count - last) * sizeof range);
    items[first] = range;
    ranges->count += first + 1 - last;
    return 0;
}

static int against_overlap(const void *key, const void *item)
{
    const struct byte_range *wanted = key, *range = item;

    return wanted->end <= range->start ? -1 : wanted->start >= range->end;
}

static const struct byte_range *overlap_find(const struct ranges *ranges, struct byte_range wanted)
{
    if (wanted.start >= wanted.end || !ranges->count)
        return NULL;
    return bsearch(&wanted, ranges->items, ranges->count, sizeof wanted, against_overlap);
}

const struct byte_range *ranges_find(const struct ranges *ranges, uint64_t offset)
{
    return overlap_find(ranges, (struct byte_range){offset, offset + 1});
}

bool ranges_overlap(const struct ranges *ranges, uint64_t start, uint64_t end)
{
    return overlap_find(ranges, (struct byte_range){start, end});
}

int ranges_gaps(const struct ranges *ranges, uint64_t start, uint64_t end, struct ranges *gaps)
{
    int error = 0;

    for (size_t i = ARRAY_SEARCH(ranges->items, ranges->count, end, start);
         i < ranges->count && start < end && !error; i++) {
        error = ranges_add(gaps, start, min_u64(ranges->items[i].start, end));
        start = max_u64(start, ranges->items[i].end);
    }
    return error ? error : ranges_add(gaps, start, end);
}

int ranges_subtract(struct ranges *ranges, const struct ranges *taken)
{
    struct ranges rest = {0};
    int error = 0;

    for (size_t i = 0; i < ranges->count && !error; i++)
        error = ranges_gaps(taken, ranges->items[i].start, ranges->items[i].end, &rest);
    if (!error)
        ranges_swap(ranges, &rest);
    ranges_free(&rest);
    return error;
}

void ranges_swap(struct ranges *a, struct ranges *b)
{
    struct ranges first = *a;

    *a = *b;
    *b = first;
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

void ranges_free(struct ranges *ranges)
{
    free(ranges->items);
    *ranges = (struct ranges){0};
}
