/* Making one group: reading its bytes back, coding them, and appending its area. */
#include "log/private.h"

enum {
    RANGES_MAX = 64 << 10, /* In one list of a descriptor. */
    /* So many unreadable bytes are coded as zeros. With more, the whole disk is probably away. */
    UNREADABLE_MAX = 1 << 20,
};

struct encoding {
    struct log *log;
    struct group group;
    uint8_t *row;    /* One shard of each column. */
    uint8_t *pieces; /* As many such rows as a column has pieces. */
    uint32_t *sums;  /* Column by column. */
    uint64_t unreadable;
};

/* Takes an equal share, so that no small group is left over at the end of a large save. */
static int covered_choose(const struct ranges *from, struct ranges *covered)
{
    uint64_t size = ranges_size(from), groups = (size + GROUP_MAX - 1) / GROUP_MAX;
    uint64_t left = size ? (size + groups - 1) / groups : 0;
    int error = 0;

    for (size_t i = 0; left && i < RANGES_MAX && !error; i++) {
        struct byte_range range = from->items[i];
        uint64_t taken = min_u64(range.end - range.start, left);
        error = ranges_add(covered, range.start, range.start + taken);
        left -= taken;
    }
    return error;
}

static int row_read(struct encoding *encoding, uint64_t start, uint64_t end)
{
    for (uint64_t at = start, size; at < end; at += size) {
        struct byte_range place = group_locate(&encoding->group, at);
        uint8_t *to = encoding->row + (at - start);
        size = min_u64(place.end - place.start, end - at);
        int64_t lost = bytes_read_around(encoding->log, to, size, place.start);
        if (lost < 0)
            return (int)lost;
        encoding->unreadable += (uint64_t)lost;
        if (encoding->unreadable > UNREADABLE_MAX)
            return fail(-EIO, "cannot read %s at offset %" PRIu64, encoding->log->path,
                        place.start);
    }
    return 0;
}

static int rows_encode(struct encoding *encoding)
{
    const struct group *group = &encoding->group;
    size_t width = group->columns * group->shard;
    uint8_t *pieces[PIECES_MAX];

    encoding->row = malloc(width + 1);
    encoding->pieces = calloc(group->pieces, width + 1);
    encoding->sums = calloc(group->columns * group->rows + 1, sizeof *encoding->sums);
    if (!encoding->row || !encoding->pieces || !encoding->sums)
        return fail_memory();
    for (size_t piece = 0; piece < group->pieces; piece++)
        pieces[piece] = encoding->pieces + piece * width;
    for (size_t row = 0; row < group->rows; row++) {
        size_t size = min_u64(width, group->size - row * width);
        size_t filled = round_up(size, group->shard);
        if (row + 1 < group->rows)
            log_will_read(encoding->log, group_locate(group, (row + 1) * width).start, width);
        int error = row_read(encoding, row * width, row * width + size);
        if (error)
            return error;
        memset(encoding->row + size, 0, filled - size);
        for (size_t column = 0; column * group->shard < size; column++)
            encoding->sums[column * group->rows + row] =
                shard_sum(encoding->row + column * group->shard, group->shard);
        erasure_add(row, encoding->row, filled, group->pieces, pieces);
    }
    return 0;
}

/* Lists the groups that stay in force. */
static int kept_list(struct log *log, struct ranges *kept)
{
    struct ranges freed = {0};
    const struct group *group;

    int error = log_freed(log, &freed);
    pthread_mutex_lock(&log->parity.lock);
    if (!error)
        error = groups_list(log);
    for (size_t step = 0; !error && (group = map_next(&log->parity.groups, &step));)
        if (!group_is_freed(group, &freed))
            error = ranges_add(kept, group->start, group->start + 1);
    pthread_mutex_unlock(&log->parity.lock);
    ranges_sort(kept);
    ranges_free(&freed);
    return error;
}

/* With the log's lock: all before the area that it leaves uncovered. */
static int owed_list(struct log *log, struct group *group)
{
    struct ranges *owed = &group->owed;

    int error = ranges_add_all(owed, &log->parity.owed);
    if (!error && log->options.parity)
        error = ranges_add(owed, log->parity.owed_from, group->start);
    ranges_sort(owed);
    if (!error)
        error = ranges_subtract(owed, &group->covered);
    if (owed->count > RANGES_MAX) { /* Covering some bytes twice does no harm. */
        owed->items[RANGES_MAX - 1].end = owed->items[owed->count - 1].end;
        owed->count = RANGES_MAX;
    }
    return error;
}

/* With the log's lock, as no other record may come between. If it fails, the log's end stays, so
 * the next append abandons what was written. */
static int area_append(struct encoding *encoding)
{
    const struct group *group = &encoding->group;
    struct log *log = encoding->log;
    struct buffer area = {0};

    int error = array_reserve(&area.data, &area.capacity, group_end(group) - group->start, 1);
    for (size_t number = 0; number < group_records(group) && !error; number++) {
        struct area_record record = group_record(group, number);
        size_t place = record.piece * group->columns + record.column;
        error = group_record_put(log, group, record, encoding->sums + record.column * group->rows,
                                 encoding->pieces + place * group->shard, &area);
    }
    size_t front = area.size - AREA_END_SIZE;
    if (!error)
        error = append_bytes(log, &(struct iovec){area.data, front}, 1);
    if (!error)
        error = append_sync(log, log->size);
    if (!error)
        error = append_bytes(log, &(struct iovec){area.data + front, AREA_END_SIZE}, 1);
    if (!error && !(error = append_sync(log, log->size))) {
        assert(log->size == group_end(group));
        log->end = log->size;
    }
    buffer_free(&area);
    return error;
}

static int group_append(struct encoding *encoding, bool last_replacement)
{
    struct log *log = encoding->log;
    struct parity *parity = &log->parity;
    struct group *group = &encoding->group;

    pthread_mutex_lock(&log->lock);
    int error = append_synced_commit(log);
    group->start = log->size;
    group->last_commit = log->head.ref.offset;
    group->parent = last_replacement ? 0 : parity->named;
    if (!error)
        error = owed_list(log, group);
    if (!error)
        error = group_describe(group);
    if (!error)
        error = area_append(encoding);
    if (!error) {
        parity->newest = parity->named = group->start;
        parity->named_end = log->end;
        parity->owed_from = group_owed_from(group);
        parity->owed_size = ranges_size(&group->owed);
        delivery_offer(log, IO_OFFER_COMMIT);
    }
    pthread_mutex_unlock(&log->lock);
    return error;
}

int parity_cover(struct log *log, struct cover cover)
{
    struct encoding encoding = {log, .group.percent = cover.percent};
    struct group *group = &encoding.group;
    struct ranges rest = {0};

    int error = covered_choose(cover.ranges, &group->covered);
    if (!error)
        error = group_plan(group);
    if (!error && !(error = ranges_add_all(&rest, cover.ranges)))
        error = ranges_subtract(&rest, &group->covered);
    /* A group of nothing may use the spare. */
    uint64_t room = parity_cost(group->size, cover.percent);
    bool claimed = !error && group->size && !(error = space_claim(log, room, true));
    bool last_replacement = cover.replaces && !rest.count;
    if (!error)
        error = rows_encode(&encoding);
    if (!error && last_replacement)
        error = kept_list(log, &group->kept);
    if (!error)
        error = group_append(&encoding, last_replacement);
    if (claimed)
        log_unclaim(log, room);
    if (!error) {
        ranges_swap(cover.ranges, &rest);
        ranges_swap(&log->parity.owed, &group->owed);
    }
    ranges_free(&rest);
    group_clear(group);
    free(encoding.row);
    free(encoding.pieces);
    free(encoding.sums);
    return error;
}
