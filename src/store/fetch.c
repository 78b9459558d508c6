#include "store/fetch.h"

#include "store/private.h"

enum {
    GAP_MAX = 16 << 10, /* Reading this much for nothing costs less than another read. */
    REMOTE_GAP_MAX = 256 << 10,
    /* A disk fills a huge page up to three times as fast as scattered small ones. A longer read is
     * no faster, and keeps the decoders waiting. */
    READ_MAX = BLOCK_MAX - LOG_BYTES_EXTRA,
    HUGE_READ_MIN = 512 << 10,
    STORED_MAX = CHUNK_MAX + CHUNK_HEADER_SIZE + CHUNK_BASE_SIZE,
};

struct merged_read {
    struct store *store;
    struct block_pool *blocks; /* It outlasts the store, as this read may by a moment. */
    atomic_size_t refs;        /* One for each record, and one for the job. */
    bool submitted;            /* Only the thread that plans it looks at this. */
    struct byte_range range;
    uint8_t *block;
    struct log_bytes bytes;
    struct job job;
    size_t count;
    struct fetch *fetches[]; /* That of each record. */
};

/* A record that has no read yet. */
struct need {
    struct fetch *fetch;
    struct fetched_record *record;
};

static uint64_t place_end(struct place place)
{
    return place.offset + record_length(place.stored);
}

/* Adds a place, unless no chunk can be that large. */
static bool fetch_add(struct fetch *fetch, struct place place)
{
    if (place.stored > STORED_MAX)
        return false;
    fetch->records[fetch->known++] = (struct fetched_record){.place = place};
    return true;
}

uint64_t fetch_init(struct fetch *fetch, const struct chunk *chunk,
                    void (*arrived)(struct fetch *fetch))
{
    const struct chunk_info *info = &chunk->info;
    uint64_t size = 0;

    *fetch = (struct fetch){.arrived = arrived, .wanted = min_u64(info->depth, DEPTH_MAX) + 1};
    bool more = fetch_add(fetch, (struct place){info->ref.offset, info->stored});
    while (more && chunk->bases && fetch->known < fetch->wanted)
        more = fetch_add(fetch, chunk->bases[fetch->known - 1]);
    for (size_t i = 0; i < fetch->wanted; i++)
        size += i < fetch->known ? fetch->records[i].place.stored : info->size;
    return size;
}

const struct log_bytes *fetch_find(const struct fetch *fetch, uint64_t offset)
{
    for (size_t i = 0; fetch && i < fetch->started; i++)
        if (fetch->records[i].place.offset == offset && fetch->records[i].read)
            return &fetch->records[i].read->bytes;
    return NULL;
}

/* Learns the next place from the last record, if one is missing. */
static bool fetch_extend(struct fetch *fetch)
{
    struct chunk_header header;

    if (!fetch->known || fetch->known == fetch->wanted)
        return false;
    struct place last = fetch->records[fetch->known - 1].place;
    const struct log_bytes *bytes = fetch_find(fetch, last.offset);
    if (!bytes || place_end(last) > bytes->offset + bytes->size)
        return false;
    struct cursor in =
        cursor_over(bytes->data + (last.offset - bytes->offset) + record_length(0), last.stored);
    return chunk_header_take(&in, last.offset, &header) && header.depth &&
           fetch_add(fetch, (struct place){header.base.offset, (uint32_t)header.base_stored});
}

/* Ends one wait of each fetch. Those that are done, but have a further base, go on together. */
/* NOLINTNEXTLINE(misc-no-recursion): each round goes one base down. */
static void fetches_advance(struct store *store, struct fetch **fetches, size_t count)
{
    size_t further = 0;

    for (size_t i = 0; i < count; i++) {
        struct fetch *fetch = fetches[i];
        if (--fetch->pending)
            continue;
        if (fetch_extend(fetch))
            fetches[further++] = fetch;
        else
            fetch->arrived(fetch);
    }
    if (further)
        fetches_start(store, fetches, further, false);
}

static size_t read_room(const struct merged_read *read)
{
    size_t size = read->range.end - read->range.start;

    return size < HUGE_READ_MIN ? size + LOG_BYTES_EXTRA : BLOCK_MAX;
}

static void read_unref(struct merged_read *read)
{
    if (!read || --read->refs)
        return;
    block_give(read->blocks, read->block, read_room(read));
    free(read);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void read_run(struct job *job)
{
    struct merged_read *read = CONTAINER_OF(job, struct merged_read, job);

    read->block = block_take(read->blocks, read_room(read));
    if (read->block)
        read->bytes = log_read_range(read->store->log, read->range, read->block);
    fetches_advance(read->store, read->fetches, read->count);
    read_unref(read);
}

/* Gives one read to the first of these needs, and to as many more as fit. Returns how many. */
static size_t read_plan(struct store *store, const struct need *needs, size_t most)
{
    struct byte_range range = {needs->record->place.offset, place_end(needs->record->place)};
    size_t count = 1;
    uint64_t gap_most = log_is_remote(store->log) ? REMOTE_GAP_MAX : GAP_MAX;
    uint64_t gap_max = gap_most; /* In all, gaps add no more than that and the records' own size. */

    for (; count < most; count++) {
        struct place place = needs[count].record->place;
        uint64_t gap = place.offset - min_u64(place.offset, range.end);
        if (gap > min_u64(gap_max, gap_most) || place_end(place) > range.start + READ_MAX)
            break;
        gap_max += place.stored - gap;
        range.end = max_u64(range.end, place_end(place));
    }
    struct merged_read *read = malloc(sizeof *read + count * sizeof(struct fetch *));
    if (!read)
        return count;
    *read = (struct merged_read){.store = store,
                                 .blocks = store->options.blocks,
                                 .refs = count + 1,
                                 .range = range,
                                 .job.run = read_run,
                                 .count = count};
    for (size_t i = 0; i < count; i++) {
        read->fetches[i] = needs[i].fetch;
        needs[i].record->read = read;
        needs[i].fetch->pending++;
    }
    return count;
}

static int by_offset(const void *a, const void *b)
{
    return compare_u64(((const struct need *)a)->record->place.offset,
                       ((const struct need *)b)->record->place.offset);
}

static void reads_plan(struct store *store, struct fetch **fetches, size_t count)
{
    size_t total = 0;

    for (size_t i = 0; i < count; i++)
        total += fetches[i]->known - fetches[i]->started;
    struct need *needs = total ? calloc(total, sizeof *needs) : NULL, *next = needs;
    if (!needs)
        return;
    for (size_t i = 0; i < count; i++)
        for (size_t hop = fetches[i]->started; hop < fetches[i]->known; hop++)
            *next++ = (struct need){fetches[i], &fetches[i]->records[hop]};
    qsort(needs, total, sizeof *needs, by_offset);
    for (size_t done = 0; done < total;)
        done += read_plan(store, needs + done, total - done);
    free(needs);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
void fetches_start(struct store *store, struct fetch **fetches, size_t count, bool join)
{
    struct merged_read *own = NULL;

    for (size_t i = 0; i < count; i++)
        fetches[i]->pending = 1; /* None arrives before this call is done with it. */
    reads_plan(store, fetches, count);
    for (size_t i = 0; i < count; i++) {
        for (struct fetch *fetch = fetches[i]; fetch->started < fetch->known; fetch->started++) {
            struct merged_read *read = fetch->records[fetch->started].read;
            if (!read || read->submitted)
                continue;
            read->submitted = true;
            if (join && !own)
                own = read;
            else
                pool_submit(store->options.readers, &read->job);
        }
    }
    fetches_advance(store, fetches, count);
    if (own)
        read_run(&own->job);
}

void fetch_release(struct fetch *fetch)
{
    while (fetch->started)
        read_unref(fetch->records[--fetch->started].read);
}

int chunk_add_records(const struct chunk *chunk, struct ranges *records)
{
    struct fetch fetch;
    int error = 0;

    fetch_init(&fetch, chunk, NULL);
    for (size_t i = 0; i < fetch.known && !error; i++)
        error =
            ranges_add(records, fetch.records[i].place.offset, place_end(fetch.records[i].place));
    return error;
}

void store_will_read(struct store *store, struct ranges *records)
{
    ranges_sort(records);
    for (size_t i = 0; i < records->count;) {
        struct byte_range range = records->items[i++];
        while (i < records->count && records->items[i].start - range.end <= REMOTE_GAP_MAX)
            range.end = records->items[i++].end;
        log_will_read(store->log, range.start, range.end - range.start);
    }
}
