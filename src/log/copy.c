/* Copying a log byte for byte, and telling how much of it another copy has.
 *
 * Each record is checked on its way, so neither damage nor a hole that a prune has just made gets
 * into the copy. Until it passes a freed range, the copy is always a prefix of the log. */
#include "log/private.h"

enum {
    COMPARED = 64 << 10,
    HOLE_MIN = 256 << 10, /* A shorter one is written as zeros, since it would end a segment. */
    BATCH = 1 << 20,
    AHEAD = 32 << 20,
    OFFER_EVERY = 64 << 20,
};

/* ---- Comparing ---- */

/* Whether the last bytes before the end of `front` that `log` has not freed are the same in both.
 */
static int ends_match(struct log *log, struct log *front)
{
    struct ranges live = {0};
    uint8_t *bytes = malloc(2 * (size_t)COMPARED);

    int result = bytes ? ranges_gaps(&log->freed, 0, front->end, &live) : fail_memory();
    if (!result) {
        struct byte_range last = live.items[live.count - 1];
        size_t size = min_u64(last.end - last.start, COMPARED);
        if (!(result = log_read_bytes(log, bytes, size, last.end - size)) &&
            !(result = log_read_bytes(front, bytes + size, size, last.end - size)))
            result = memcmp(bytes, bytes + size, size) == 0;
    }
    free(bytes);
    ranges_free(&live);
    return is_lost(result) ? 0 : result;
}

static int starts_with_log(struct log *log, struct log *front)
{
    struct record record;
    uint8_t none[1];

    if (!front->whole_header || front->salt != log->salt || front->end > log->end)
        return 0;
    int result = front->head.ref.offset
                     ? log_peek(log, front->head.ref, RECORD_COMMIT, &record, none, 0)
                     : 0;
    if (result == -ESTALE && (result = writers_include(log, front)) <= 0)
        return result;
    return result == -EDAMAGED ? 0 : result < 0 ? result : ends_match(log, front);
}

int log_compare(struct log *log, struct log *copy)
{
    int result;

    if (copy->lost_commit)
        return COPY_APART;
    if ((result = starts_with_log(copy, log)))
        return result < 0 ? result : COPY_HAS_ALL;
    if ((result = starts_with_log(log, copy)))
        return result < 0 ? result : COPY_IS_PREFIX;
    if ((result = writers_include(copy, log)))
        return result < 0 ? result : COPY_HAS_ALL;
    result = copy->head.ref.offset ? writers_include(log, copy) : 1;
    return result < 0 ? result : result ? COPY_IS_OLDER : COPY_APART;
}

/* ---- Writing the copy ---- */

struct log_copying {
    struct log *log;
    struct log_copy *copy;
    struct buffer batch, scratch;
    uint64_t at; /* The end of the copy, with the batch. */
    uint64_t synced, offered, hinted;
    bool is_prefix;
    bool in_area; /* The last record was one of parity. */
};

static int copy_failed(const struct log_copy *copy, int64_t error)
{
    return fail((int)error, "cannot write %s: %s", copy->path, io_reason(copy->io, error));
}

static int batch_flush(struct log_copying *copying)
{
    struct log_copy *copy = copying->copy;
    struct buffer *batch = &copying->batch;

    ssize_t done = buffer_status(batch);
    if (!done && copy->io->remote)
        done = copy->io->remote->await_room(copy->file, batch->size);
    for (size_t at = 0; at < batch->size && done >= 0; at += (size_t)done) {
        struct iovec rest = {batch->data + at, batch->size - at};
        if (!(done = copy->io->writer->append(copy->file, &rest, 1)))
            done = fail_plain(-EIO);
    }
    batch->size = 0;
    if (copy->progress)
        copy->progress(copy->context, copy->done, copy->total);
    return done < 0 ? copy_failed(copy, done) : 0;
}

static int batch_add(struct log_copying *copying, const void *data, size_t size)
{
    uint8_t *room = buffer_extend(&copying->batch, size);

    if (room && data)
        memcpy(room, data, size);
    else if (room)
        memset(room, 0, size);
    copying->at += size;
    return !room || copying->batch.size >= BATCH ? batch_flush(copying) : 0;
}

/* The log's syncs are repeated, or after a power loss a tear in the copy would pass for damage. */
static int copy_sync(struct log_copying *copying, uint64_t end)
{
    const struct log_copy *copy = copying->copy;

    if (!copy->in_use || copy->io->remote || copying->synced >= end)
        return 0;
    int error = batch_flush(copying);
    if (error)
        return error;
    copying->synced = copying->at;
    error = copy->io->writer->sync(copy->file);
    return error ? copy_failed(copy, error) : 0;
}

static int hole_copy(struct log_copying *copying, uint64_t end)
{
    const struct log_copy *copy = copying->copy;

    copying->is_prefix &= end == copying->at;
    if (end - copying->at < HOLE_MIN)
        return batch_add(copying, NULL, end - copying->at);
    int error = batch_flush(copying);
    if (error)
        return error;
    copying->at = end;
    error = copy->io->writer->unreserve(copy->file, end);
    return error ? copy_failed(copy, error) : 0;
}

static int bytes_copy(struct log_copying *copying, uint64_t end)
{
    int64_t result = array_reserve(&copying->scratch.data, &copying->scratch.capacity, BATCH, 1);

    while (copying->at < end && result >= 0) {
        size_t size = min_u64(BATCH, end - copying->at);
        copying->copy->done += size;
        result = bytes_read_around(copying->log, copying->scratch.data, size, copying->at);
        if (result >= 0)
            result = parity_mend(copying->log, copying->scratch.data, size, copying->at);
        if (result >= 0 || result == -EDAMAGED) /* Nothing needs these bytes. */
            result = batch_add(copying, copying->scratch.data, size);
    }
    return result < 0 ? (int)result : 0;
}

static int header_copy(struct log_copying *copying)
{
    uint8_t bytes[FIRST_RECORD_AT] = {0};
    struct disk_header header;

    int error = header_find(copying->log, &header);
    if (error)
        return error;
    memcpy(bytes, &header, sizeof header);
    memcpy(bytes + HEADER_COPY_AT, &header, sizeof header);
    copying->copy->done += sizeof bytes;
    error = batch_add(copying, bytes, sizeof bytes);
    return error ? error : copy_sync(copying, FIRST_RECORD_AT);
}

/* Copies what is no record as it is, if a later commit says that a tear was abandoned there. */
static int tear_copy(struct log_copying *copying, uint64_t end)
{
    struct log *log = copying->log;
    struct record record = {.end = copying->at};
    struct commit commit = {0};
    struct failure damage = {0};
    int error = 0;

    failure_keep(&damage, -EDAMAGED);
    if (freed_lately(log, copying->at))
        return fail(-ESTALE, "%s was pruned while it was being copied", log->path);
    /* A torn record may claim the bytes of the commit. */
    for (uint64_t at = copying->at; !commit.abandoned || commit.abandoned > copying->at;) {
        if ((error = log_scan_forward(log, at, log->end, &record)))
            return error == -ENOENT ? failure_raise(&damage) : error;
        struct ref ref = {record.offset, (uint32_t)record.payload_sum};
        if (record.type == RECORD_COMMIT &&
            log_read_commit(log, ref, &copying->scratch, &commit, NULL))
            commit.abandoned = 0;
        at = record.offset + RECORD_ALIGN;
    }
    return bytes_copy(copying, min_u64(record.offset, end));
}

static int commit_copied(struct log_copying *copying, const struct commit *commit)
{
    const struct log_copy *copy = copying->copy;

    if (!copy->io->remote)
        return commit->abandoned ? copy_sync(copying, copying->at) : 0;
    if (!copy->in_use || !copying->is_prefix || copying->at < copying->offered + OFFER_EVERY)
        return 0;
    int error = batch_flush(copying);
    if (!error)
        copy->io->remote->offer(copy->file, &(struct ranges){0}, IO_OFFER_COPY);
    copying->offered = copying->at;
    return error;
}

static int record_copy(struct log_copying *copying, uint64_t end)
{
    struct log *log = copying->log;
    struct buffer blob = {0};
    struct commit commit = {0};
    struct record record;
    struct cursor payload;

    int error = log_read_at(log, copying->at, GUESS_SMALL, &copying->scratch, &record, &payload);
    if (error)
        return error == -EDAMAGED ? tear_copy(copying, end) : error;
    struct ref ref = {record.offset, (uint32_t)record.payload_sum};
    if (record.type == RECORD_COMMIT)
        error = log_read_commit(log, ref, &blob, &commit, NULL);
    buffer_free(&blob);
    bool in_area = record_is_parity(record.type);
    bool follows_sync = (in_area && !copying->in_area) || record.type == RECORD_AREA_END;
    copying->in_area = in_area;
    if (error || (error = copy_sync(copying, follows_sync ? copying->at : commit.synced)))
        return error;
    struct disk_record header = record_header(log, &record);
    copying->copy->done += record.end - record.offset;
    if (!(error = batch_add(copying, &header, sizeof header)) &&
        !(error = batch_add(copying, payload.data, payload.left)))
        error = batch_add(copying, NULL, record.end - copying->at);
    return error || record.type != RECORD_COMMIT ? error : commit_copied(copying, &commit);
}

static void hints_give(struct log_copying *copying, const struct ranges *live)
{
    uint64_t from = max_u64(copying->hinted, copying->at), left = AHEAD / 2;

    if (from >= copying->at + AHEAD / 2)
        return;
    for (size_t i = ARRAY_SEARCH(live->items, live->count, end, from + 1); i < live->count && left;
         i++) {
        uint64_t start = max_u64(live->items[i].start, from);
        uint64_t size = min_u64(live->items[i].end - start, left);
        log_will_read(copying->log, start, size);
        copying->hinted = start + size;
        left -= size;
    }
}

/* An open checks each record past the synced mark, where a prune may just have freed parity. */
static uint64_t holes_end(struct log *log)
{
    return log_head(log).synced;
}

int log_live(struct log *log, struct ranges *live)
{
    int error = ranges_gaps(&log->freed, 0, holes_end(log), live);

    if (!error)
        error = ranges_add(live, holes_end(log), log->end);
    ranges_sort(live);
    return error;
}

int log_copy(struct log *log, const struct ranges *live, struct log_copy *copy)
{
    int64_t size = copy->io->size(copy->file);
    struct log_copying copying = {log, copy, .at = size, .offered = size, .is_prefix = true};
    int error = size < 0 ? copy_failed(copy, size) : 0;

    if (!error && log->lost_commit)
        error = fail(-EDAMAGED, "%s has lost a commit; run `epochfs verify`", log->path);
    if (!error && !size)
        error = header_copy(&copying);
    for (size_t i = 0; i < live->count && !error; i++) {
        uint64_t end = min_u64(live->items[i].end, log->end);
        if (end > copying.at)
            error = hole_copy(&copying, min_u64(max_u64(live->items[i].start, copying.at), end));
        while (copying.at < end && !error) {
            hints_give(&copying, live);
            error = record_copy(&copying, end);
        }
    }
    /* After damage the copy ends with a whole record, so that another log can go on from there. */
    int flushed = !error || error == -EDAMAGED ? batch_flush(&copying) : 0;
    error = flushed ? flushed : error;
    buffer_free(&copying.batch);
    buffer_free(&copying.scratch);
    return error;
}

/* Short holes were written as zeros, and earlier ones have bytes. Not every disk can punch. */
static int holes_punch(struct log *log, const struct log_copy *copy)
{
    const struct io *io = copy->io;
    int error = 0;

    if (!log->freed.count || (io->remote && !copy->in_use))
        return 0;
    for (size_t i = 0; i < log->freed.count && !error; i++) {
        struct byte_range range = log->freed.items[i];
        range.end = min_u64(range.end, holes_end(log));
        error = range_punch(io, copy->file, range);
    }
    if (error)
        return error == -EOPNOTSUPP || error == -EPERM ? 0 : error;
    return io->remote ? io->remote->reclaim(copy->file) : 0;
}

int log_copy_finish(struct log *log, struct log_copy *copy)
{
    const struct io *io = copy->io;

    int error = io->remote ? opening_load(log) : 0;
    if (error)
        return error;
    if (io->remote)
        opening_offer(log, io, copy->file, IO_OFFER_COPY);
    error = io->remote ? io->remote->deliver(copy->file) : io->writer->sync(copy->file);
    if (!error)
        error = holes_punch(log, copy);
    return error ? copy_failed(copy, error) : 0;
}
