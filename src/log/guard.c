/* A writer whose file has been deleted or replaced. Its appends would still succeed, and be lost
 * with the descriptor. So it stops, and copies the file before that can be closed. */
#include "log/private.h"

static int refuse_deleted(const struct log *log)
{
    return fail(-EROFS, "%s was deleted or replaced, so it takes no more writes", log->path);
}

int log_check_named(struct log *log)
{
    char alias[IO_ALIAS_MAX];

    if (log->options.mode == IO_READ)
        return 0;
    if (!log->io->writer->deleted)
        return log->io->remote ? delivery_check(log) : 0;
    if (log->guard.deleted)
        return refuse_deleted(log);
    if (!log->io->writer->deleted(log->file, alias))
        return 0;
    if (!atomic_exchange(&log->guard.deleted, true)) {
        /* Stopping keeps the short reason for later calls, and says it unless it had another. */
        refuse_deleted(log);
        log_stop(log);
        warner_say(&log->options.warner,
                   "only this process still has what %s held. It copies that to a file named "
                   "*.rescued before it ends; to copy it now, run `cp %s NEW`",
                   log->path, alias);
    }
    return refuse_deleted(log);
}

int guard_synced(struct log *log, int result)
{
    char copy[PATH_MAX];
    int error = 0;

    if (!log_check_named(log))
        return result;
    if (log->io->remote)
        return -EROFS;
    pthread_mutex_lock(&log->sync_lock);
    if (!log->guard.rescued) {
        error = log->io->writer->rescue(log->file, copy);
        log->guard.rescued = !error;
        if (!error)
            warner_say(&log->options.warner,
                       "what %s held is rescued in %s, which is an archive; move it into place",
                       log->path, copy);
    }
    pthread_mutex_unlock(&log->sync_lock);
    if (!error)
        return refuse_deleted(log);
    /* If its own filesystem has dropped it, there is nothing to keep the descriptor open for. */
    return fail(error == -ESTALE || error == -ENOENT ? -EROFS : -EUNRESCUED,
                "%s was deleted or replaced, and what it held could not be copied: %s", log->path,
                error_name(-error));
}
