/* Putting new segments in the place of old ones: without their holes, or with repaired bytes. */
#include "remote/private.h"

enum {
    REWRITTEN_MAX = SEGMENT_MAX / 2,
    SMALL_SEGMENT = 256 << 10, /* With so little in it, one joins a neighbour that is rewritten. */
};

/* Segments in a row that become one. */
struct segment_run {
    size_t first, count; /* Of the head's parts. */
    struct ranges live;
    bool has_dead; /* One of them is mostly holes. */
};

/* With the lock: how many parts the segment has whose first is at this index. */
static size_t parts_count(const struct head *head, size_t first)
{
    size_t end = first + 1;

    while (end < head->part_count && head->parts[end].position)
        end++;
    return end - first;
}

/* With the lock: adds the next segment, if it is worth it and fits. Returns 1 if so. */
static int run_extend(struct remote_file *file, struct segment_run *run)
{
    const struct head *head = &file->head;
    size_t first = run->first + run->count, count = parts_count(head, first);
    struct ranges live = {0};
    int error = 0;

    for (const struct segment_part *part = head->parts + first;
         part < head->parts + first + count && !error; part++)
        error = ranges_gaps(&file->writer.holes, part->offset, part->offset + part->size, &live);
    uint64_t size = ranges_size(&live);
    bool is_dead = 2 * size <= head->parts[first].segment.size;
    bool joins =
        (is_dead || size < SMALL_SEGMENT) && ranges_size(&run->live) + size <= REWRITTEN_MAX;
    if (!error && joins) {
        error = ranges_add_all(&run->live, &live);
        run->count += count;
        run->has_dead |= is_dead;
    }
    ranges_free(&live);
    return error ? error : joins;
}

/* Finds the next run to rewrite, from `run->first` on. It is empty if there is none. */
static int run_find(struct remote_file *file, struct segment_run *run)
{
    int result = 0;

    pthread_mutex_lock(&file->lock);
    const struct head *head = &file->head;
    while (result >= 0 && run->first + run->count < head->part_count) {
        if ((result = run_extend(file, run)) || run->has_dead) {
            if (!result)
                break;
            continue;
        }
        run->first += run->count ? run->count : parts_count(head, run->first);
        run->count = run->live.count = 0;
    }
    pthread_mutex_unlock(&file->lock);
    run->count = run->has_dead ? run->count : 0;
    ranges_sort(&run->live);
    return result < 0 ? result : 0;
}

/* Stores `bytes`, which are those of the run's live ranges, and maps them in place of the run. */
static int run_replace(struct remote_file *file, const struct segment_run *run, struct cursor bytes)
{
    const struct ranges *live = &run->live;
    struct segment_part *parts = calloc(live->count + 1, sizeof *parts);
    struct segment segment = {0};
    int error = parts ? 0 : fail_memory();

    if (!error && live->count &&
        !(error = segment_store(file, live->items->start, bytes, &segment)))
        segment_cache(file, segment, &(struct http_body){.data = bytes.data});
    for (uint64_t i = 0, position = 0; i < live->count && !error; position += parts[i++].size)
        parts[i] = (struct segment_part){
            live->items[i].start, live->items[i].end - live->items[i].start, position, segment};
    pthread_mutex_lock(&file->lock);
    if (!error)
        error = head_replace(&file->head, run->first, run->count, parts, live->count,
                             file->settings.grace);
    pthread_mutex_unlock(&file->lock);
    free(parts);
    return error;
}

static int run_rewrite(struct remote_file *file, const struct segment_run *run)
{
    struct buffer bytes = {0};
    int error = 0;

    for (size_t i = 0; i < run->live.count; i++)
        remote_advise(file, IO_WILL_READ, run->live.items[i].start,
                      run->live.items[i].end - run->live.items[i].start);
    for (size_t i = 0; i < run->live.count && !error; i++) {
        struct byte_range range = run->live.items[i];
        uint8_t *room = buffer_extend(&bytes, range.end - range.start);
        error = room ? remote_read_all(file, room, range) : fail_memory();
    }
    if (!error)
        error = run_replace(file, run, cursor_over(bytes.data, bytes.size));
    buffer_free(&bytes);
    return error;
}

int segments_rewrite(struct remote_file *file)
{
    bool changed = false;
    int error = 0;

    for (size_t first = 0, count = 1; count && !error;) {
        struct segment_run run = {.first = first};
        if (!(error = run_find(file, &run)) && run.count)
            error = run_rewrite(file, &run);
        count = run.count;
        changed |= count;
        first = run.first + run.live.count;
        ranges_free(&run.live);
    }
    return error ? error : changed;
}

/* What a segment has lost comes back as zeros, for later calls to put right. */
static int segment_download(struct remote_file *file, struct segment segment, struct buffer *bytes)
{
    struct http_response response;
    char name[SEGMENT_NAME_SIZE];

    segment_name(segment, name);
    int error = client_get(&file->client, (struct client_request){.segment = name}, SEGMENT_MAX,
                           bytes, &response);
    if (error && error != -ENOENT)
        return error;
    size_t lost = segment.size - min_u64(segment.size, bytes->size);
    uint8_t *room = buffer_extend(bytes, lost);
    if (room)
        memset(room, 0, lost);
    return buffer_status(bytes);
}

int patch_flush(struct remote_file *file)
{
    struct segment_patch *patch = &file->writer.patch;
    const struct head *head = &file->head;
    struct segment_run run = {0};
    int error = 0;

    if (!patch->bytes.size)
        return 0;
    pthread_mutex_lock(&file->lock);
    run.first = head_find(head, patch->segment.start);
    run.count = parts_count(head, run.first);
    for (size_t i = run.first; i < run.first + run.count && !error; i++)
        error = ranges_add(&run.live, head->parts[i].offset,
                           head->parts[i].offset + head->parts[i].size);
    pthread_mutex_unlock(&file->lock);
    if (!error)
        error = run_replace(file, &run, cursor_over(patch->bytes.data, ranges_size(&run.live)));
    patch->bytes.size = 0;
    ranges_free(&run.live);
    return error ? error : publisher_await(file, true);
}

ssize_t remote_overwrite(void *context, const void *data, size_t size, uint64_t offset)
{
    struct remote_file *file = context;
    struct segment_patch *patch = &file->writer.patch;
    struct segment_part part = {.offset = UINT64_MAX};

    pthread_mutex_lock(&file->lock);
    size_t index = head_find(&file->head, offset);
    if (index < file->head.part_count)
        part = file->head.parts[index];
    pthread_mutex_unlock(&file->lock);
    if (part.offset >
        offset) /* No segment has a hole, or the end, which the head's checksum guards. */
        return (ssize_t)min_u64(size, part.offset - offset);
    if (!patch->bytes.size || !segment_equal(patch->segment, part.segment)) {
        int error = patch_flush(file);
        if (error || (error = segment_download(file, part.segment, &patch->bytes)))
            return error;
        patch->segment = part.segment;
    }
    size = min_u64(size, part.offset + part.size - offset);
    memcpy(patch->bytes.data + part.position + (offset - part.offset), data, size);
    return (ssize_t)size;
}
