/* Telling what parity covers and has rebuilt, and putting rebuilt bytes back. */
#include "log/private.h"

enum { UNUSED_STEP = 64 << 10 };

int log_mended(struct log *log, struct ranges *ranges)
{
    struct ranges freed = {0};

    pthread_mutex_lock(&log->parity.lock);
    int error = ranges_add_all(ranges, &log->parity.mended);
    pthread_mutex_unlock(&log->parity.lock);
    if (!error && !(error = log_freed(log, &freed)))
        error = ranges_subtract(ranges, &freed);
    ranges_free(&freed);
    return error;
}

enum group_part { PART_COVERED = 1, PART_AREA = 2, PART_END = 4 };

/* Adds those parts of every group in force. */
static int parts_add(struct log *log, unsigned parts, struct ranges *ranges)
{
    const struct group *group;

    pthread_mutex_lock(&log->parity.lock);
    int error = groups_list(log);
    for (size_t step = 0; !error && (group = map_next(&log->parity.groups, &step));) {
        uint64_t end = group_end(group);
        if (parts & PART_COVERED)
            error = ranges_add_all(ranges, &group->covered);
        if (!error && parts & (PART_AREA | PART_END))
            error = ranges_add(ranges, parts & PART_AREA ? group->start : end - AREA_END_SIZE, end);
    }
    pthread_mutex_unlock(&log->parity.lock);
    ranges_sort(ranges);
    return error;
}

int log_covered(struct log *log, struct ranges *ranges)
{
    return parts_add(log, PART_COVERED | PART_AREA, ranges);
}

/* ---- Finding damage ---- */

static int unused_mend(struct log *log, struct byte_range range, uint8_t *bytes)
{
    int64_t result = 0;

    for (uint64_t at = range.start, size; at < range.end && result >= 0; at += size) {
        size = min_u64(UNUSED_STEP, range.end - at);
        result = bytes_read_around(log, bytes, size, at);
        if (result >= 0)
            result = parity_mend(log, bytes, size, at);
        if (result == MEND_REBUILT)
            result = parity_note_mended(log, at, at + size);
    }
    return result < 0 ? (int)result : 0;
}

int log_check_abandoned(struct log *log, struct ranges *abandoned)
{
    struct ranges left_out = {0};

    if (!abandoned->count)
        return 0;
    uint8_t *bytes = malloc(UNUSED_STEP);
    /* An end record that a crash has torn is no damage. */
    int error = bytes ? log_freed(log, &left_out) : fail_memory();
    if (!error && !(error = parts_add(log, PART_END, &left_out)))
        error = ranges_subtract(abandoned, &left_out);
    for (size_t i = 0; i < abandoned->count && !error; i++)
        error = unused_mend(log, abandoned->items[i], bytes);
    ranges_free(&left_out);
    free(bytes);
    return error;
}

/* The start of a record from which reading on leads into the range that begins at `start`. */
static int64_t record_leading_to(struct log *log, uint64_t start)
{
    uint64_t from = start - min_u64(start, 2 * record_length(PAYLOAD_MAX));
    size_t after = ARRAY_SEARCH(log->freed.items, log->freed.count, end, start + 1);
    struct record record;

    from = max_u64(max_u64(from, FIRST_RECORD_AT), after ? log->freed.items[after - 1].end : 0);
    int error = log_scan_back(log, from, start + 1, &record);
    return !error ? (int64_t)record.offset : error == -ENOENT ? (int64_t)from : error;
}

int parity_scrub(struct log *log, struct byte_range range)
{
    struct buffer scratch = {0};
    int error = 0;

    for (int copy = 0; copy < 2 && range.start < FIRST_RECORD_AT; copy++)
        if ((error = log_check_header(log, copy)) && !is_lost(error))
            return error;
    int64_t first = record_leading_to(log, range.start);
    error = first < 0 ? (int)first : 0;
    for (uint64_t at = (uint64_t)first; at < range.end && !error;) {
        struct record record;
        struct cursor payload;
        error = log_read_at(log, at, GUESS_SMALL, &scratch, &record, &payload);
        if (!error)
            at = record.end;
        else if (is_lost(error) &&
                 !(error = log_scan_forward(log, at + RECORD_ALIGN, range.end, &record)))
            at = record.offset;
    }
    buffer_free(&scratch);
    return error == -ENOENT ? 0 : error;
}

/* ---- Putting bytes back ---- */

struct restoration {
    struct log *log;
    void *file;
    struct ranges mended;
    struct ranges unknown; /* Bytes that are in use, and that no checked rebuilding gives. */
    bool skipped;
};

static int unknown_find(struct restoration *restoration)
{
    struct log *log = restoration->log;
    struct ranges known = {0}, covered = {0}, bare = {0};

    int error = log_covered(log, &covered);
    if (!error && !(error = ranges_gaps(&covered, 0, log_size(log), &bare)) &&
        !(error = ranges_add_all(&known, &restoration->mended)))
        error = ranges_subtract(&known, &bare);
    if (!error && !(error = log_freed(log, &known)) && !(error = parts_add(log, PART_END, &known)))
        error = ranges_gaps(&known, 0, log_size(log), &restoration->unknown);
    ranges_free(&known);
    ranges_free(&covered);
    ranges_free(&bare);
    return error;
}

/* A disk takes no part of a block that it cannot read, so that is written whole or not at all. It
 * may only be out of reach for a moment. */
static int block_restore(struct restoration *restoration, uint64_t offset, struct byte_range range)
{
    struct log *log = restoration->log;
    uint8_t old[IO_ALIGN], mended[IO_ALIGN];
    size_t size = min_u64(IO_ALIGN, log_size(log) - offset);

    int64_t lost = bytes_read_around(log, old, size, offset);
    memcpy(mended, old, size);
    size_t from = lost ? 0 : max_u64(range.start, offset) - offset;
    size_t to = lost ? size : min_u64(range.end - offset, size);
    int result = lost < 0 ? (int)lost : parity_mend(log, mended + from, to - from, offset + from);
    if (result < 0)
        return result;
    if (result & MEND_FAILED ||
        (lost && ranges_overlap(&restoration->unknown, offset, offset + size))) {
        restoration->skipped = true;
        return 0;
    }
    for (size_t done = 0; done < size && (lost || memcmp(old, mended, size) != 0);) {
        ssize_t count = log->io->writer->overwrite(restoration->file, mended + done, size - done,
                                                   offset + done);
        if (count <= 0)
            return fail(count ? (int)count : -EIO,
                        "cannot write %s at offset %" PRIu64
                        ": %s%s; `epochfs compact ARCHIVE NEW` "
                        "makes a sound copy",
                        log->path, offset + done, io_reason(log->io, count ? count : -EIO),
                        count == -EPERM ? ", as under `chattr +a`" : "");
        done += (size_t)count;
    }
    return 0;
}

static int restoration_sync(struct restoration *restoration)
{
    struct log *log = restoration->log;

    pthread_mutex_lock(&log->sync_lock);
    int error = sync_or_stop(log, restoration->file);
    pthread_mutex_unlock(&log->sync_lock);
    return error;
}

int log_restore(struct log *log, void *file)
{
    struct restoration restoration = {log, .file = file};
    struct ranges *mended = &restoration.mended;
    uint64_t end = log_end(log);

    int error = log_mended(log, mended);
    /* Damage to the last end record looks like a tear, so no read has rebuilt that. */
    if (!error && mended->count && log->options.mode == IO_READ &&
        log_size(log) == end + AREA_END_SIZE)
        error = ranges_add(mended, end, end + AREA_END_SIZE);
    ranges_sort(mended);
    if (!error && mended->count)
        error = unknown_find(&restoration);
    for (size_t i = 0; i < mended->count && !error; i++) {
        struct byte_range range = mended->items[i];
        for (uint64_t at = range.start / IO_ALIGN * IO_ALIGN; at < range.end && !error;
             at += IO_ALIGN)
            error = block_restore(&restoration, at, range);
    }
    if (!error)
        error = restoration_sync(&restoration);
    ranges_free(mended);
    ranges_free(&restoration.unknown);
    return error ? error : restoration.skipped;
}
