/* Freed ranges: listing them, and punching them out of the file. */
#include "log/private.h"

enum {
    BLOCK_SIZE = 4096,
    INDEXES_KEPT = 2, /* So that the loss of one index loses nothing. */
};

/* Reads the list at `ref` into `ranges`. */
static int freed_read(struct log *log, struct ref ref, struct ranges *ranges)
{
    struct buffer blob = {0};

    int error = log_read_blob(log, ref, RECORD_FREED, &blob, NULL);
    if (!error)
        error = ranges_take(cursor_over(blob.data, blob.size), ref.offset, ranges);
    buffer_free(&blob);
    return error;
}

/* Swaps the log's list with `ranges`. */
static void freed_replace(struct log *log, struct ranges *ranges, struct ref ref)
{
    pthread_mutex_lock(&log->freed_lock);
    struct ranges old = log->freed;
    log->freed = *ranges;
    log->freed_ref = ref;
    log->freed_size = ranges_size(ranges);
    pthread_mutex_unlock(&log->freed_lock);
    *ranges = old;
}

int freed_load(struct log *log, struct ref ref)
{
    struct ranges ranges = {0};

    if (!ref.offset || ref_equal(ref, log->freed_ref))
        return 0;
    int error = freed_read(log, ref, &ranges);
    if (error == -EDAMAGED) {
        warner_say(&log->options.warner,
                   "%s: the list of pruned ranges is damaged, so they look like damage too; "
                   "`epochfs prune` writes a new one",
                   log->path);
        ranges.count = 0;
        error = 0;
    }
    if (!error)
        freed_replace(log, &ranges, ref);
    ranges_free(&ranges);
    return error;
}

bool log_is_freed(struct log *log, uint64_t offset)
{
    pthread_mutex_lock(&log->freed_lock);
    bool freed = ranges_find(&log->freed, offset);
    pthread_mutex_unlock(&log->freed_lock);
    return freed;
}

bool freed_lately(struct log *log, uint64_t offset)
{
    struct buffer scratch = {0};
    struct ranges ranges = {0};
    struct failure damage = {0};
    struct commit last;

    if (log->options.mode != IO_READ)
        return false;
    failure_keep(&damage, -EDAMAGED);
    int64_t size = log->io->size(log->file);
    bool freed = size > (int64_t)log_size(log) &&
                 !log_commit_before(log, (uint64_t)size, &scratch, &last) && last.freed.offset &&
                 !freed_read(log, last.freed, &ranges) && ranges_find(&ranges, offset);
    buffer_free(&scratch);
    ranges_free(&ranges);
    failure_raise(&damage);
    return freed || log_is_freed(log, offset); /* Another thread may have caught up meanwhile. */
}

int log_freed(struct log *log, struct ranges *ranges)
{
    pthread_mutex_lock(&log->freed_lock);
    int error = ranges_add_all(ranges, &log->freed);
    pthread_mutex_unlock(&log->freed_lock);
    return error;
}

int log_check_punch(struct log *log)
{
    int error = log_check_writable(log);
    if (error)
        return error;
    /* Try it far past the end, where no data is. The lock keeps the file from growing meanwhile. */
    pthread_mutex_lock(&log->lock);
    error =
        log->io->writer->punch(log->file, round_up(log->size, BLOCK_SIZE) + 1024 * MIB, BLOCK_SIZE);
    pthread_mutex_unlock(&log->lock);
    if (error == -EOPNOTSUPP || error == -EPERM)
        return fail(error,
                    "cannot free space inside %s, because %s; `epochfs compact` copies what is "
                    "kept to a new file instead",
                    log->path,
                    error == -EPERM ? "it is append-only" : "its filesystem cannot punch holes");
    return 0;
}

/* Adds a blob's records to `live`. Returns 1 if it is whole, and 0 if it is damaged or freed. */
static int blob_mark(struct log *log, struct ref ref, enum record_type type, struct buffer *scratch,
                     struct ranges *live)
{
    int error = ref.offset ? log_read_blob(log, ref, type, scratch, live) : -ESTALE;

    return error == -EDAMAGED || error == -ESTALE ? 0 : error ? error : 1;
}

int log_mark(struct log *log, uint64_t commits, struct ranges *live)
{
    struct buffer scratch = {0};
    struct commit commit = log_head(log);
    uint64_t indexes = 0, count = 0;

    int result = blob_mark(log, commit.freed, RECORD_FREED, &scratch, live);
    for (struct ref next = commit.ref; next.offset && result >= 0; next = commit.parent) {
        result = log_read_commit(log, next, &scratch, &commit, live);
        if ((result == -EDAMAGED || result == -ESTALE) && indexes) {
            result = 0;
            break;
        }
        if (!result)
            result = blob_mark(log, commit.index, RECORD_INDEX, &scratch, live);
        indexes += result > 0;
        if (++count >= commits && commits && result > 0 && indexes >= INDEXES_KEPT)
            break;
    }
    buffer_free(&scratch);
    return result < 0 ? result : 0;
}

int log_commit_freed(struct log *log, struct ranges *live, uint64_t horizon)
{
    struct ranges freed = {0};
    struct buffer blob = {0};
    struct commit commit = {0};

    ranges_sort(live);
    int error = ranges_gaps(live, FIRST_RECORD_AT, min_u64(horizon, log->synced), &freed);
    if (!error)
        error = parity_release(log, &freed);
    if (error || ranges_equal(&freed, &log->freed))
        goto out;
    ranges_put(&blob, &freed);
    error = log_append_blob(log, RECORD_FREED, &blob, &commit.freed);
    if (error)
        goto out;
    pthread_mutex_lock(&log->lock);
    error = append_commit(log, commit);
    pthread_mutex_unlock(&log->lock);
    if (!error)
        freed_replace(log, &freed, commit.freed);
out:
    buffer_free(&blob);
    ranges_free(&freed);
    return error;
}

int range_punch(const struct io *io, void *file, struct byte_range range)
{
    uint64_t start = round_up(range.start, BLOCK_SIZE), end = range.end / BLOCK_SIZE * BLOCK_SIZE;

    return start < end ? io->writer->punch(file, start, end - start) : 0;
}

static int punch_failed(const struct log *log, int error)
{
    return fail(error, "cannot free space in %s: %s; run `epochfs prune` again", log->path,
                io_reason(log->io, error));
}

static int freed_punch(struct log *log)
{
    int error = append_sync(log, log_end(log));

    for (size_t i = 0; i < log->freed.count && !error; i++) {
        struct byte_range range = log->freed.items[i];
        const struct byte_range *done = ranges_find(&log->punched, range.start);
        if (!done || done->end < range.end)
            error = range_punch(log->io, log->file, range);
        if (error)
            punch_failed(log, error);
    }
    log->punched.count = 0;
    return error ? error : log_freed(log, &log->punched);
}

int log_punch(struct log *log)
{
    unsigned owed_percent = 0;

    int error = log_sync(log, SEAL_IF_ROOM);
    pthread_mutex_lock(&log->parity.writing);
    if (!error)
        error = parity_regroup(log, &owed_percent);
    if (!error)
        error = freed_punch(log);
    /* If there is still no room, it stays owed. */
    while (!error && owed_percent && parity_cover_backlog(log, owed_percent) > 0)
        continue;
    pthread_mutex_unlock(&log->parity.writing);
    space_trim(log);
    if (!error && log->io->remote && (error = log->io->remote->reclaim(log->file)))
        return punch_failed(log, error);
    return error;
}
