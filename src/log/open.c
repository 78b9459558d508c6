/* Opening and closing a log, and reading its state. */
#include "log/private.h"
#include "remote/remote.h"

static int log_start(struct log *log, const char *path)
{
    const struct log_options *options = &log->options;

    int error =
        options->mode == IO_READ ? 0 : io_check_writable(log->io, log->path, options->local_lock);
    if (error)
        return error;
    error = log->io->open(log->io, path, options->mode, &log->file);
    if (error)
        return io_open_failed(log->path, options->mode, error);
    if (log->io->remote)
        log->io->remote->listen(log->file, options->warner);
    int64_t size = log->io->size(log->file);
    if (size < 0)
        return io_open_failed(log->path, options->mode, (int)size);
    log->size = (uint64_t)size;
    log->head.sequence = options->sequence;
    log->end = FIRST_RECORD_AT;
    error = header_load(log);
    if (error == -EINVAL || is_lost(error)) {
        struct failure refusal = {0};
        failure_keep(&refusal, error);
        error = header_rebuild(log);
        if (error == -EINVAL || is_lost(error))
            return failure_raise(&refusal);
    } else if (!error && log->whole_header) {
        error = log_find_head(log);
    }
    if (error || options->mode == IO_READ || (error = parity_start(log)))
        return error;
    return log->io->remote ? delivery_start(log) : 0;
}

static void log_free(struct log *log)
{
    spare_close(log);
    if (log->file)
        log->io->close(log->file);
    ranges_free(&log->freed);
    ranges_free(&log->punched);
    ranges_free(&log->opening.commits);
    ranges_free(&log->opening.freed);
    parity_free(&log->parity);
    free(log->path);
    free(log);
}

int log_open(const char *path, const struct log_options *options, struct log **result)
{
    struct log *log = calloc(1, sizeof *log);

    if (!log)
        return fail_memory();
    log->options = *options;
    log->io = io_for(path, options->io);
    log->options.features = options->features ? options->features : features_known;
    pthread_mutex_init(&log->lock, NULL);
    pthread_mutex_init(&log->sync_lock, NULL);
    pthread_mutex_init(&log->freed_lock, NULL);
    parity_init(&log->parity);
    log->path = strdup(path);
    if (log->path && log->io->remote)
        url_redact(log->path);
    int error = log->path ? log_start(log, path) : fail_memory();
    if (error) {
        log_free(log);
        return error;
    }
    *result = log;
    return 0;
}

static int writer_finish(struct log *log)
{
    struct failure failure = {0};

    failure_keep(&failure, log_deliver(log)); /* If that fails, parity is the next writer's job. */
    failure_keep(&failure, log_sync(log, SEAL_IF_ROOM));
    if (!failure.code && log->written_back)
        failure_keep(&failure, append_sync(log, log->end));
    /* The data is safe without parity, but a failed sync is always told. */
    if (!failure.code && !log->is_stopped && log_protect_all(log))
        failure_keep(&failure, log_check_writable(log));
    space_trim(log);
    return failure.code ? failure_raise(&failure) : log_deliver(log);
}

int log_close(struct log *log)
{
    pool_free(log->write_back.pool);
    log->write_back.pool = NULL;
    int error = log->options.mode == IO_READ ? 0 : writer_finish(log);
    log_free(log);
    return error;
}

const char *log_path(const struct log *log)
{
    return log->path;
}

struct commit log_head(struct log *log)
{
    pthread_mutex_lock(&log->lock);
    struct commit head = log->head;
    pthread_mutex_unlock(&log->lock);
    return head;
}

uint64_t log_end(struct log *log)
{
    pthread_mutex_lock(&log->lock);
    uint64_t end = log->end;
    pthread_mutex_unlock(&log->lock);
    return end;
}

uint64_t log_size(struct log *log)
{
    pthread_mutex_lock(&log->lock);
    uint64_t size = log->size;
    pthread_mutex_unlock(&log->lock);
    return size;
}

int log_check_writable(struct log *log)
{
    if (log->options.mode == IO_READ)
        return fail(-EROFS, "%s is open read-only", log->path);
    return log->is_stopped ? failure_raise(&log->stopped) : 0;
}

void log_stop(struct log *log)
{
    pthread_mutex_lock(&log->freed_lock);
    bool first = !log->is_stopped;
    failure_keep(&log->stopped, -EROFS);
    log->is_stopped = true;
    pthread_mutex_unlock(&log->freed_lock);
    if (first)
        warner_say(&log->options.warner, "%s", log->stopped.text);
}

void log_demote(struct log *log)
{
    log->options.mode = IO_READ;
}
