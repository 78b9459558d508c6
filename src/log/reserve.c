/* Reserving disk space. Chunks are coded and appended after write() has returned, so their space is
 * claimed earlier, while a full disk can still be reported to the caller. */
#include "log/private.h"

static uint64_t clamp(uint64_t value, uint64_t low, uint64_t high)
{
    return min_u64(max_u64(value, low), high);
}

/* The spare is reserved past the end, also while the archive is closed, so that manifests, removals
 * and prune can still commit on a full disk. */
static uint64_t spare_size(const struct log *log)
{
    return clamp((log->size - min_u64(log->freed_size, log->size)) / 64, 256 * KIB, 16 * MIB);
}

static int space_reserve(struct log *log, uint64_t end)
{
    uint64_t from = max_u64(log->size, log->reserved_end);

    int error = log->io->writer->reserve(log->file, from, end - from);
    if (!error)
        log->reserved_end = end;
    return error;
}

/* Makes sure of the space up to `end`, which includes the spare, and of `ahead` more if it can. */
static int space_secure(struct log *log, uint64_t end, uint64_t ahead)
{
    struct io_space space;

    if (end <= log->reserved_end)
        return 0;
    int error = space_reserve(log, end + ahead);
    if (io_is_full(error) && ahead)
        error = space_reserve(log, end);
    if (!error || io_is_full(error))
        return error;
    /* This filesystem cannot reserve blocks, so only check that enough are free. */
    if (!log->io->writer->space(log->file, &space) && space.total &&
        space.available < end - log->size)
        return -ENOSPC;
    return error == -EOPNOTSUPP ? spare_secure(log, spare_size(log), end - spare_size(log)) : 0;
}

int space_claim(struct log *log, uint64_t size, bool is_parity)
{
    int error = log_check_writable(log);
    if (!error)
        error = log_check_named(log); /* Some savers ignore what close() says. */
    if (error)
        return error;
    if (log->io->remote && (error = log->io->remote->await_room(log->file, size)))
        return delivery_failed(log, error);
    pthread_mutex_lock(&log->lock);
    uint64_t needed = log->size + log->claimed + size + spare_size(log);
    if (!is_parity)
        needed += parity_due(log, log->claimed + size);
    error = space_secure(log, needed, clamp(log->size / 16, MIB, 32 * MIB));
    if (!error)
        log->claimed += size;
    pthread_mutex_unlock(&log->lock);
    if (error)
        return fail(error,
                    "cannot extend %s: %s; make room on its disk, or delete old files and run "
                    "`epochfs prune`",
                    log->path, error_name(-error));
    return 0;
}

int log_claim(struct log *log, uint64_t size)
{
    return space_claim(log, size, false);
}

void log_unclaim(struct log *log, uint64_t size)
{
    pthread_mutex_lock(&log->lock);
    assert(log->claimed >= size);
    log->claimed -= size;
    pthread_mutex_unlock(&log->lock);
}

void space_trim(struct log *log)
{
    pthread_mutex_lock(&log->lock);
    uint64_t keep = log->size + spare_size(log);
    if (log->written_back && !log->claimed && !log->is_stopped) {
        if (log->reserved_end > keep && log->io->size(log->file) == (int64_t)log->size &&
            !log->io->writer->unreserve(log->file, log->size))
            log->reserved_end = 0;
        space_secure(log, keep, 0);
    }
    pthread_mutex_unlock(&log->lock);
}

int log_space(struct log *log, struct io_space *space)
{
    *space = (struct io_space){0};
    int error = log->io->writer ? log->io->writer->space(log->file, space) : 0;
    if (error)
        return fail(error, "cannot see the disk of %s: %s", log->path, error_name(-error));
    pthread_mutex_lock(&log->lock);
    uint64_t taken = log->size + log->claimed + spare_size(log);
    uint64_t ours = log->reserved_end > taken ? log->reserved_end - taken : 0;
    pthread_mutex_unlock(&log->lock);
    space->free += ours;
    space->available += ours;
    return 0;
}
