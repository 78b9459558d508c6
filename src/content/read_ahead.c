#include "content/read_ahead.h"

enum {
    SKIP_MAX = 128 << 10, /* Loaders pass over small things. */
    OVERTAKEN_MAX = 3,    /* The kernel sends this many requests beside each one, in any order. */
    SERVED_MAX = 1 << 14, /* Ranges. With more, the reader is forgotten and watched anew. */
    HEADER_MAX = 4 << 10,
    HEADERS_AHEAD = 16,
};

void read_ahead_init(struct read_ahead *ahead, uint64_t window, uint64_t lead)
{
    *ahead = (struct read_ahead){
        .window = window, .lead = lead, .first = UINT64_MAX, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void read_ahead_free(struct read_ahead *ahead)
{
    ranges_free(&ahead->served);
}

/* Adds a read to what was served, and returns where that ends. A reader that comes back for the
 * same bytes has not kept them, and so probably has none of the others. */
static uint64_t served_add(struct read_ahead *ahead, struct byte_range range)
{
    const struct byte_range *had = ranges_find(&ahead->served, range.start);

    if ((had && had->end >= range.end) || ahead->served.count >= SERVED_MAX) {
        ahead->served.count = 0;
        for (struct sequential_read *run = ahead->runs; run < ahead->runs + RUNS; run++)
            if (range.start + SKIP_MAX < run->at && range.start >= run->start)
                *run = (struct sequential_read){0};
    }
    if (ranges_insert(&ahead->served, range))
        return range.end;
    return ranges_find(&ahead->served, range.start)->end;
}

/* A reader that hops makes runs of about one length, and what is fetched after each is wasted. Two
 * may touch, or one come in pieces, so this is the median of the last three. */
static uint64_t usual_length(const struct sequential_read *runs)
{
    uint64_t a = runs[0].length, b = runs[1].length, c = runs[2].length ? runs[2].length : a;

    return max_u64(min_u64(a, b), min_u64(max_u64(a, b), c));
}

/* Brings the run that a read belongs to, or a new one, to the front. */
static struct sequential_read *run_find(struct read_ahead *ahead, struct byte_range range)
{
    struct sequential_read *runs = ahead->runs;
    struct sequential_read run = {.start = range.start, .expected = usual_length(runs)};
    uint64_t slop = SKIP_MAX + OVERTAKEN_MAX * (range.end - range.start);
    size_t i = 0;

    for (; i < RUNS; i++) {
        if (runs[i].length && range.start + slop >= runs[i].start &&
            range.start + ahead->window >= runs[i].at && range.start <= runs[i].at + slop) {
            run = runs[i];
            run.start = min_u64(run.start, range.start);
            break;
        }
    }
    memmove(runs + 1, runs, min_u64(i, RUNS - 1) * sizeof run);
    runs[0] = run;
    return runs;
}

/* Fetches what the reader has not had between two offsets, and returns how far it got. */
static uint64_t unserved_fetch(struct read_ahead *ahead, struct content *content, uint64_t from,
                               uint64_t to, struct prefetch how)
{
    struct ranges gaps = {0};
    uint64_t reached = from;

    bool whole = from < to && !ranges_gaps(&ahead->served, from, to, &gaps);
    for (size_t i = 0; whole && i < gaps.count; i++) {
        struct byte_range gap = gaps.items[i];
        if (reached < gap.end)
            reached = content_prefetch(content, max_u64(gap.start, reached), gap.end, how);
        whole = reached >= gap.end;
    }
    ranges_free(&gaps);
    return whole ? max_u64(reached, to) : reached;
}

/* The first header of a tensor that ends after `from` and starts before `to`, or an empty range. */
static struct byte_range header_find(struct content *content, uint64_t from, uint64_t to)
{
    struct byte_range found = {0};

    pthread_mutex_lock(&content->lock);
    for (size_t i = content_find(content, from);
         !found.end && i + 1 < content->count && content->extents[i].offset < to; i++) {
        const struct extent *extent = &content->extents[i];
        if (extent->length <= HEADER_MAX && !extent->chunk->info.key && extent[1].chunk->info.key)
            found = (struct byte_range){extent->offset, extent->offset + extent->length};
    }
    pthread_mutex_unlock(&content->lock);
    return found;
}

/* A mapped load of a zip first reads a little at each member's header, and waits for each read. */
static void headers_fetch(struct read_ahead *ahead, struct content *content,
                          struct byte_range range, uint64_t horizon)
{
    struct prefetch how = {.decode = true, .reader = ahead};
    uint64_t size = range.end - range.start;
    struct byte_range header = header_find(content, range.start, range.start + HEADER_MAX);

    ahead->headers = header.end && size <= RUN_MIN ? ahead->headers + 1 : 0;
    if (!ahead->headers)
        ahead->headers_fetched = 0;
    for (size_t i = 2; i < min_u64(ahead->headers, HEADERS_AHEAD); i++) {
        header = header_find(content, header.end + size, horizon);
        if (!header.end)
            break;
        if (header.start >= ahead->headers_fetched)
            ahead->headers_fetched =
                content_prefetch(content, header.start, header.start + size, how);
    }
}

void read_ahead_note(struct read_ahead *ahead, struct content *content, struct byte_range range,
                     uint64_t asked, uint64_t horizon)
{
    pthread_mutex_lock(&ahead->lock);
    ahead->first = min_u64(ahead->first, range.start);
    uint64_t next = served_add(ahead, range);
    struct sequential_read *run = run_find(ahead, range);
    if (!run->length)
        headers_fetch(ahead, content, range, horizon);
    run->at = max_u64(run->at, next);
    run->length += range.end - range.start;
    ahead->takes_tensors |= asked - range.start > CHUNK_MAX;

    struct prefetch how = {.streamed = store_outsizes_cache(content->store, horizon - ahead->first),
                           .reader = ahead};
    uint64_t window = min_u64(2 * run->length, ahead->window);
    uint64_t surplus = run->length - min_u64(run->length, run->expected);
    uint64_t end = min_u64(max_u64(run->start + run->expected, run->at + surplus), horizon);
    uint64_t from = max_u64(run->fetched, range.start), to = min_u64(run->at + window, end);
    /* It goes on in steps that are large enough for the store's reads to merge. */
    if (run->length > RUN_MIN && to > from && (to - from >= window / 4 || to == end)) {
        uint64_t claimed = min_u64(asked, to);
        if (from < range.end)
            from = content_prefetch(content, from, range.end, how);
        run->fetched = unserved_fetch(ahead, content, from, claimed, how);
        how.decode = !ahead->takes_tensors;
        how.decode_deltas = true;
        if (run->fetched >= claimed)
            run->fetched = unserved_fetch(ahead, content, run->fetched, to, how);
    }
    if (log_is_remote(store_log(content->store)))
        remote_ahead_note(ahead, content, range, asked, horizon);
    how.decode = true;
    if (ahead->takes_tensors && range.end == asked)
        unserved_fetch(ahead, content, asked, min_u64(asked + ahead->lead, run->fetched), how);
    pthread_mutex_unlock(&ahead->lock);
}
