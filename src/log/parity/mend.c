/* Rebuilding damaged bytes. A shard's checksum tells whether it is damaged, and the rest of its
 * column gives it back. Columns are kept, since the next read usually needs the same ones. */
#include "log/private.h"

#define COLUMNS_SIZE_MAX (32 * MIB)
#define RETRY_AFTER NANOSECONDS /* For a column that could not be rebuilt. */

struct column {
    bool has_sums; /* Otherwise all its pieces are lost. */
    uint32_t sums[CODE_ROWS];
    int64_t failed_at;
    /* Once it is rebuilt: all its pieces, and then the shards that were damaged. */
    uint8_t *bytes;
    size_t bad_count;
    uint8_t bad_rows[PIECES_MAX];
};

/* One call of parity_mend(), at one group. */
struct mending {
    struct log *log;
    const struct group *group;
    uint8_t *data;
    struct byte_range wanted;
    struct buffer record, shard;
    int result, earlier;   /* The latter is that of the groups before this one. */
    struct failure outage; /* A read failed, and not for lost bytes. */
};

void columns_clear(struct parity *parity)
{
    struct column *column;

    for (size_t step = 0; (column = map_next(&parity->columns, &step));)
        free(column->bytes);
    map_free_with_values(&parity->columns);
    parity->columns_size = 0;
}

/* ---- Shards and pieces as they are on disk ---- */

/* Reads a shard, filled up with zeros, to `mending->shard`. Returns whether it could be read. */
static bool shard_read(struct mending *mending, uint64_t number)
{
    const struct group *group = mending->group;
    uint64_t start = number * group->shard, end = min_u64(start + group->shard, group->size);

    memset(mending->shard.data + (end - start), 0, group->shard - (end - start));
    for (uint64_t at = start, size; at < end; at += size) {
        struct byte_range place = group_locate(group, at);
        size = min_u64(place.end - place.start, end - at);
        int error = mending->outage.code
                        ? mending->outage.code
                        : log_read_bytes(mending->log, mending->shard.data + (at - start), size,
                                         place.start);
        failure_keep(&mending->outage, is_lost(error) ? 0 : error);
        if (error)
            return false;
    }
    return true;
}

static bool shard_is_sound(struct mending *mending, const struct column *column, uint64_t number)
{
    const struct group *group = mending->group;

    return shard_read(mending, number) &&
           (!column->has_sums ||
            shard_sum(mending->shard.data, group->shard) == column->sums[number / group->columns]);
}

/* Points `payload` at a piece, or at nothing if that is lost. */
static int piece_read(struct mending *mending, size_t index, size_t piece, struct cursor *payload)
{
    struct area_record place = group_piece(mending->group, index, piece);
    struct record record;

    int error =
        record_read(mending->log, place.offset, place.size, &mending->record, &record, payload);
    if (error || record.type != RECORD_PIECE || record.size != place.size)
        *payload = (struct cursor){0};
    return is_lost(error) ? 0 : error;
}

/* ---- Columns ---- */

static int column_get(struct mending *mending, size_t index, struct column **result)
{
    struct parity *parity = &mending->log->parity;
    const struct group *group = mending->group;
    struct column *column = map_get(&parity->columns, group->start + index);
    int error = 0;

    if (!column) {
        if (parity->columns_size > COLUMNS_SIZE_MAX)
            columns_clear(parity);
        if (!(column = map_add_new(&parity->columns, group->start + index, sizeof *column)))
            return fail_memory();
        parity->columns_size += sizeof *column;
    }
    for (size_t piece = 0; piece < group->pieces && !column->has_sums && !error; piece++) {
        struct cursor payload;
        error = piece_read(mending, index, piece, &payload);
        column->has_sums = payload.data;
        for (size_t row = 0; row < group->rows && payload.data; row++)
            column->sums[row] = cursor_u32(&payload);
    }
    *result = column;
    return error;
}

/* Adds the sound shards to `pieces`, and lists the others. Returns false if those are too many. */
static bool column_add_up(struct mending *mending, size_t index, struct column *column,
                          uint8_t **pieces)
{
    const struct group *group = mending->group;

    for (uint64_t number = index; number < group->shards; number += group->columns)
        log_will_read(mending->log, group_locate(group, number * group->shard).start, group->shard);
    column->bad_count = 0;
    for (uint64_t number = index, row = 0; number < group->shards;
         number += group->columns, row++) {
        if (shard_is_sound(mending, column, number)) {
            column->sums[row] = shard_sum(mending->shard.data, group->shard);
            erasure_add(row, mending->shard.data, group->shard, group->pieces, pieces);
        } else if (column->bad_count < group->pieces) {
            column->bad_rows[column->bad_count++] = (uint8_t)row;
        } else {
            return false;
        }
    }
    return true;
}

/* Works out the damaged shards, and adds them to `pieces`. -EDAMAGED if too few pieces are left. */
static int column_solve(struct mending *mending, size_t index, struct column *column,
                        uint8_t **pieces, uint8_t **shards, uint8_t **rest)
{
    const struct group *group = mending->group;
    uint8_t used[PIECES_MAX];
    size_t count = 0;

    for (size_t piece = 0; piece < group->pieces && count < column->bad_count; piece++) {
        struct cursor payload;
        int error = piece_read(mending, index, piece, &payload);
        if (error)
            return error;
        if (!payload.data)
            continue;
        assert(rest[count] && pieces[piece]);
        const uint8_t *stored = payload.data + payload.left - group->shard;
        for (size_t i = 0; i < group->shard; i++)
            rest[count][i] = stored[i] ^ pieces[piece][i];
        used[count++] = (uint8_t)piece;
    }
    if (count < column->bad_count)
        return -EDAMAGED;
    if (count)
        erasure_solve(count, column->bad_rows, used, rest, group->shard, shards);
    for (size_t i = 0; i < count; i++) {
        if (shard_sum(shards[i], group->shard) != column->sums[column->bad_rows[i]])
            return -EDAMAGED;
        erasure_add(column->bad_rows[i], shards[i], group->shard, group->pieces, pieces);
    }
    return 0;
}

/* Fills in `column->bytes`, or leaves that NULL if too much is lost. */
static int column_rebuild(struct mending *mending, size_t index, struct column *column)
{
    const struct group *group = mending->group;
    size_t count = group->pieces;
    uint8_t *parts[3 * PIECES_MAX] = {0};

    free(column->bytes);
    column->bytes = NULL;
    if (column->failed_at && clock_ns(CLOCK_MONOTONIC) < column->failed_at + RETRY_AFTER)
        return 0;
    uint8_t *bytes = calloc(3 * count, group->shard);
    if (!bytes)
        return fail_memory();
    for (size_t i = 0; i < 3 * count; i++)
        parts[i] = bytes + i * group->shard;
    int error = column_add_up(mending, index, column, parts)
                    ? column_solve(mending, index, column, parts, parts + count, parts + 2 * count)
                    : -EDAMAGED;
    error = mending->outage.code ? mending->outage.code : error;
    if (error) {
        free(bytes);
        column->failed_at = error == -EDAMAGED ? clock_ns(CLOCK_MONOTONIC) : 0;
        return error == -EDAMAGED ? 0 : error;
    }
    column->bytes = bytes;
    mending->log->parity.columns_size += 3 * count * group->shard;
    return 0;
}

static const uint8_t *column_shard(const struct column *column, const struct group *group,
                                   size_t row)
{
    const uint8_t *found =
        column->bytes ? memchr(column->bad_rows, (int)row, column->bad_count) : NULL;

    return found
               ? column->bytes + (group->pieces + (size_t)(found - column->bad_rows)) * group->shard
               : NULL;
}

/* ---- Putting bytes right ---- */

/* Copies what is wanted of the bytes that belong at `place`. */
static void wanted_take(struct mending *mending, const uint8_t *bytes, struct byte_range place)
{
    uint64_t start = max_u64(place.start, mending->wanted.start);
    uint64_t end = min_u64(place.end, mending->wanted.end);

    if (start < end)
        memcpy(mending->data + (start - mending->wanted.start), bytes + (start - place.start),
               end - start);
}

/* Gives the right bytes of a shard, or NULL. */
static int shard_get(struct mending *mending, uint64_t number, const uint8_t **bytes)
{
    const struct group *group = mending->group;
    size_t index = number % group->columns, row = number / group->columns;
    struct column *column;

    int error = column_get(mending, index, &column);
    if (error)
        return error;
    /* The caller's read may have failed. But with no sums, what was rebuilt is more to be trusted.
     */
    if (shard_is_sound(mending, column, number)) {
        *bytes = !column->has_sums && mending->earlier & MEND_REBUILT ? NULL : mending->shard.data;
        return 0;
    }
    if (!column_shard(column, group, row))
        error = column_rebuild(mending, index, column);
    *bytes = column_shard(column, group, row);
    mending->result |= *bytes ? MEND_REBUILT : MEND_FAILED;
    return error;
}

static int covered_mend(struct mending *mending)
{
    const struct group *group = mending->group;
    const struct ranges *covered = &group->covered;
    size_t i = ARRAY_SEARCH(covered->items, covered->count, end, mending->wanted.start + 1);
    int error = 0;

    for (; i < covered->count && covered->items[i].start < mending->wanted.end && !error; i++) {
        struct byte_range range = covered->items[i];
        uint64_t end = min_u64(range.end, mending->wanted.end);
        for (uint64_t at = max_u64(range.start, mending->wanted.start), size; at < end && !error;
             at += size) {
            uint64_t position = group->before[i] + (at - range.start),
                     skip = position % group->shard;
            const uint8_t *bytes = NULL;
            size = min_u64(group->shard - skip, end - at);
            error = shard_get(mending, position / group->shard, &bytes);
            if (bytes && !error)
                wanted_take(mending, bytes + skip, (struct byte_range){at, at + size});
        }
    }
    return error;
}

/* Makes a record of the area again, unless it is sound. */
static int area_record_mend(struct mending *mending, struct area_record place)
{
    const struct group *group = mending->group;
    struct column *column = NULL;
    struct record record;
    struct cursor payload;

    int error =
        record_read(mending->log, place.offset, place.size, &mending->record, &record, &payload);
    if (!error)
        wanted_take(mending, payload.data - sizeof(struct disk_record),
                    (struct byte_range){place.offset, record.end});
    if (!is_lost(error))
        return error;
    error = place.type == RECORD_PIECE ? column_get(mending, place.column, &column) : 0;
    if (!error && column && !column->bytes)
        error = column_rebuild(mending, place.column, column);
    mending->result |= column && !column->bytes ? MEND_FAILED : MEND_REBUILT;
    if (error || (column && !column->bytes))
        return error;
    struct buffer *out = &mending->record;
    out->size = 0;
    error = group_record_put(mending->log, group, place, column ? column->sums : NULL,
                             column ? column->bytes + place.piece * group->shard : NULL, out);
    if (!error)
        wanted_take(mending, out->data,
                    (struct byte_range){place.offset, place.offset + out->size});
    return error;
}

static bool area_is_wanted(const struct mending *mending, const struct group *group)
{
    return mending->wanted.start < group_end(group) && mending->wanted.end > group->start;
}

static int group_mend(struct mending *mending)
{
    const struct group *group = mending->group;
    struct byte_range wanted = mending->wanted;
    bool in_area = area_is_wanted(mending, group);

    mending->earlier = mending->result;
    int error = array_reserve(&mending->shard.data, &mending->shard.capacity, group->shard, 1);
    if (!error)
        error = covered_mend(mending);
    for (size_t number = 0; in_area && number < group_records(group) && !error; number++) {
        struct area_record place = group_record(group, number);
        if (place.offset < wanted.end && place.offset + record_length(place.size) > wanted.start)
            error = area_record_mend(mending, place);
    }
    return error;
}

/* The newest group that starts before `limit` and knows some of the wanted bytes, or NULL. */
static const struct group *group_before(const struct mending *mending, uint64_t limit)
{
    const struct group *group, *newest = NULL;

    for (size_t step = 0; (group = map_next(&mending->log->parity.groups, &step));)
        if (group->start < limit && (!newest || group->start > newest->start) &&
            (area_is_wanted(mending, group) ||
             ranges_overlap(&group->covered, mending->wanted.start, mending->wanted.end)))
            newest = group;
    return newest;
}

static int groups_mend(struct mending *mending)
{
    struct parity *parity = &mending->log->parity;
    struct group *newest;
    int error = 0;

    if (!parity->listing) {
        /* A torn tail lies after every group, and is no reason to read all their descriptors. */
        error = groups_get(mending->log, parity->newest, INT64_MAX, &newest);
        if (error || mending->wanted.start >= group_end(newest))
            return error;
        error = groups_list(mending->log);
    }
    /* The oldest has the last word: a newer group may have covered bytes that were damaged. */
    for (uint64_t limit = UINT64_MAX; !error && (mending->group = group_before(mending, limit));
         limit = mending->group->start)
        error = group_mend(mending);
    return error;
}

int parity_mend(struct log *log, uint8_t *data, size_t size, uint64_t offset)
{
    struct mending mending = {log, .data = data, .wanted = {offset, offset + size}};

    if (!log->parity.newest || offset > INT64_MAX - size)
        return 0;
    pthread_mutex_lock(&log->parity.lock);
    int error = groups_mend(&mending);
    pthread_mutex_unlock(&log->parity.lock);
    buffer_free(&mending.record);
    buffer_free(&mending.shard);
    return mending.outage.code ? failure_raise(&mending.outage) : error ? error : mending.result;
}

int parity_note_mended(struct log *log, uint64_t start, uint64_t end)
{
    struct parity *parity = &log->parity;

    pthread_mutex_lock(&parity->lock);
    bool told = ranges_overlap(&parity->mended, start - min_u64(start, MIB), end + MIB);
    int error = ranges_add(&parity->mended, start, end);
    ranges_sort(&parity->mended);
    pthread_mutex_unlock(&parity->lock);
    if (!told) /* One line is enough for each place. */
        warner_say(&log->options.warner,
                   "%s is damaged at offset %" PRIu64 ", and the bytes were rebuilt from parity; "
                   "run `epochfs repair` once nothing writes to it, and check the disk",
                   log->path, start);
    return error;
}
