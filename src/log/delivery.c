/* A log whose store is far away. Each commit is offered to that store, along with the ranges that
 * an open would then read, so that it can keep those in one place. */
#include "log/private.h"

enum { DESCRIPTOR_USUAL = 2 << 10 };

bool log_is_remote(const struct log *log)
{
    return log->io->remote;
}

uint64_t log_remote_lead(const struct log *log)
{
    return log->io->remote ? log->io->remote->lead(log->file) : 0;
}

void opening_note(struct log *log, enum record_type type, uint64_t start)
{
    struct ranges *ranges = type == RECORD_FREED ? &log->opening.freed : &log->opening.commits;

    if (!log->io->remote || type == RECORD_MANIFEST)
        return;
    if (type != RECORD_COMMIT)
        ranges->count = 0;
    ranges_insert(ranges, (struct byte_range){start, log->end}); /* An open is slower without. */
}

int opening_load(struct log *log)
{
    struct ranges *commits = &log->opening.commits;
    struct commit commit = log_head(log);
    struct buffer scratch = {0};

    int error = commit.freed.offset
                    ? log_read_blob(log, commit.freed, RECORD_FREED, &scratch, &log->opening.freed)
                    : 0;
    for (struct ref next = commit.ref; next.offset && !error;
         next = commit.index.offset ? (struct ref){0} : commit.parent)
        error = log_read_commit(log, next, &scratch, &commit, commits);
    if (!error && commit.index.offset)
        error = log_read_blob(log, commit.index, RECORD_INDEX, &scratch, commits);
    ranges_sort(commits);
    buffer_free(&scratch);
    return error == -EDAMAGED || error == -ESTALE ? 0 : error; /* Replaying will tell. */
}

void opening_offer(const struct log *log, const struct io *io, void *file, enum io_offer offer)
{
    uint64_t scanned = SCAN_BLOCK + 2 * sizeof(struct disk_record), area = log->parity.newest;
    struct ranges opening = {0};

    ranges_add(&opening, 0, FIRST_RECORD_AT);
    ranges_add_all(&opening, &log->opening.commits);
    ranges_add_all(&opening, &log->opening.freed);
    ranges_add(&opening, log->end - min_u64(scanned, log->end), log->end);
    if (area) /* One that ends the log is found by a scan from the commit before it. */
        ranges_add(&opening, area,
                   min_u64(log->end, area + (area >= log->head_end ? scanned : DESCRIPTOR_USUAL)));
    ranges_sort(&opening);
    io->remote->offer(file, &opening, offer);
    ranges_free(&opening);
}

void delivery_offer(struct log *log, enum io_offer offer)
{
    if (log->io->remote)
        opening_offer(log, log->io, log->file, offer);
}

int delivery_start(struct log *log)
{
    int error = opening_load(log);

    if (error || log->io->remote->whole(log->file) == log->size)
        return error;
    /* The spool has more, from a writer that died. */
    pthread_mutex_lock(&log->lock);
    if (log->end == log->size)
        delivery_offer(log, IO_OFFER_COMMIT);
    else
        error = append_synced_commit(log);
    pthread_mutex_unlock(&log->lock);
    return error;
}

int delivery_check(struct log *log)
{
    if (!log->io->remote->check(log->file))
        return 0;
    error_set("%s takes no more writes from here, as %s", log->path, error_text());
    log_stop(log);
    return -EROFS;
}

int delivery_failed(struct log *log, int error)
{
    if (error == -EROFS && delivery_check(log))
        return error;
    return fail(error, "cannot write %s: %s", log->path, error_text());
}

int log_deliver(struct log *log)
{
    if (!log->io->remote || log->options.mode == IO_READ)
        return 0;
    int error = log->io->remote->deliver(log->file);
    return error ? delivery_failed(log, error) : 0;
}

int log_refresh(struct log *log, bool now)
{
    int error = log->io->remote ? log->io->remote->refresh(log->file, now) : 0;

    return error ? fail(error, "cannot follow %s: %s", log->path, error_text()) : 0;
}

void log_distrust_copies(struct log *log)
{
    if (log->io->remote)
        log->io->remote->distrust(log->file);
}

const char *log_lock_path(const struct log *log)
{
    return log->io->remote ? log->io->remote->lock_path(log->file) : log->path;
}

int log_lock_file(const struct io *io, const char *path, enum io_mode mode, void **file)
{
    struct log *log;

    int error = io->open(io, path, mode, file);
    if (error || !io->remote || (int64_t)io->remote->whole(*file) == io->size(*file))
        return error;
    io->close(*file);
    *file = NULL;
    error = log_open(path, &(struct log_options){.mode = IO_CREATE}, &log);
    if (!error)
        error = log_close(log);
    return error ? error : io->open(io, path, mode, file);
}
