/* Keeping a writer's packs up to date with what an open reads. Only the publisher changes them, so
 * it reads them without the lock. */
#include "remote/private.h"

enum { PACK_GROWTH = 4 };

int opening_keep(struct remote_file *file)
{
    struct ranges *opening = &file->writer.opening;

    opening->count = 0;
    int error = ranges_add_all(opening, &file->head.pack.ranges);
    for (size_t i = 0; i < PACKS_MAX && !error; i++)
        error = ranges_add_all(opening, &file->packs[i].ranges);
    ranges_sort(opening);
    return error;
}

/* Copies ranges of the log. One that cannot be read fails it only if it ends after `needed`. */
static int pack_fill(struct remote_file *file, const struct ranges *ranges, uint64_t needed,
                     struct range_pack *pack)
{
    for (size_t i = 0; i < ranges->count; i++) {
        struct byte_range range = ranges->items[i];
        uint8_t *room = pack_extend(pack, range);
        int error = room ? remote_read_all(file, room, range) : fail_memory();
        if (error && (!room || range.end > needed))
            return error;
        if (error)
            pack->bytes.size = pack->positions[--pack->ranges.count];
    }
    return 0;
}

/* How many packs, from the first, are still mostly wanted. */
static int packs_choose(struct remote_file *file, struct ranges *wanted, size_t *kept)
{
    for (*kept = 0; *kept < file->head.pack_count; ++*kept) {
        const struct range_pack *pack = &file->packs[*kept];
        struct ranges rest = {0};
        int error = ranges_add_all(&rest, wanted);
        if (!error)
            error = ranges_subtract(&rest, &pack->ranges);
        bool stays = !error && 2 * (ranges_size(wanted) - ranges_size(&rest)) > pack->bytes.size;
        if (stays)
            ranges_swap(wanted, &rest);
        ranges_free(&rest);
        if (!stays)
            return error;
    }
    return 0;
}

/* Stores `wanted` as a pack, joined with the last kept ones that are not much larger, so that few
 * are needed and each byte is sent only a few times. */
static int pack_store(struct remote_file *file, struct ranges *wanted, size_t *kept,
                      struct range_pack *pack, struct segment *segment)
{
    struct buffer plain = {0}, frame = {0};
    int error = 0;

    while (!error && *kept &&
           (*kept == PACKS_MAX ||
            file->packs[*kept - 1].bytes.size <= PACK_GROWTH * ranges_size(wanted)))
        error = ranges_add_all(wanted, &file->packs[--*kept].ranges);
    ranges_sort(wanted);
    if (error || ranges_size(wanted) > PACKED_MAX / 2) /* Opening is then only slower. */
        return error;
    if (!(error = pack_fill(file, wanted, UINT64_MAX, pack))) {
        pack_put(&plain, pack);
        error = frame_put(&frame, &plain);
    }
    if (!error)
        error = segment_store(file, 0, cursor_over(frame.data, frame.size), segment);
    buffer_free(&plain);
    buffer_free(&frame);
    return error;
}

/* With the lock: retires all packs but the first `kept`, and adds `pack` if it was stored. */
static int packs_replace(struct remote_file *file, size_t kept, struct range_pack *pack,
                         struct segment segment)
{
    struct head *head = &file->head;

    for (; head->pack_count > kept; head->pack_count--) {
        int error = head_retire(head, head->packs[head->pack_count - 1], file->settings.grace);
        if (error)
            return error;
        pack_free(&file->packs[head->pack_count - 1]);
    }
    if (segment.id) {
        file->packs[head->pack_count] = *pack;
        head->packs[head->pack_count++] = segment;
        *pack = (struct range_pack){0};
    }
    return 0;
}

int head_resize(struct remote_file *file, uint64_t size, struct ranges *wanted)
{
    struct byte_range tail = {min_u64(file->head.tail, size), size}, rest = {tail.start, INT64_MAX};
    struct range_pack stored = {0}, own = {0};
    struct segment segment = {0};
    size_t kept = 0;

    pthread_mutex_unlock(&file->lock);
    int error = ranges_subtract(wanted, &(struct ranges){&rest, 1, 1});
    if (!error)
        error = packs_choose(file, wanted, &kept);
    if (!error && ranges_size(wanted) > INLINE_MAX) {
        error = pack_store(file, wanted, &kept, &stored, &segment);
        wanted->count = 0;
    }
    if (!error && !(error = ranges_add(wanted, tail.start, tail.end)))
        error = pack_fill(file, wanted, tail.start, &own);
    pthread_mutex_lock(&file->lock);
    if (!error && !(error = packs_replace(file, kept, &stored, segment))) {
        pack_free(&file->head.pack);
        file->head.pack = own;
        file->head.size = size;
        own = (struct range_pack){0};
    }
    pack_free(&stored);
    pack_free(&own);
    return error;
}
