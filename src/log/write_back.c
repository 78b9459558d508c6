/* Keeping the disk busy while a client writes, so that its fsync finds little left to do. The
 * kernel is told to write each few MiB. That only fills the disk's own cache, which is large if the
 * disk is virtual, so the archive is also synced now and then.
 *
 * Both wait for the disk. They have a thread of their own, so that the save does not. */
#include "log/private.h"

enum { WRITE_BACK_STEP = 4 << 20, SYNC_STEP = 32 << 20 };

/* With `lock` held: how far the kernel should have been told to write. */
static uint64_t due_end(const struct log *log)
{
    return log->end / WRITE_BACK_STEP * WRITE_BACK_STEP;
}

static void write_back_run(struct job *job)
{
    struct log *log = CONTAINER_OF(job, struct log, write_back.job);

    pthread_mutex_lock(&log->lock);
    while (due_end(log) > log->written_back) {
        uint64_t from = log->written_back, to = due_end(log), end = log->end;
        log->written_back = to;
        pthread_mutex_unlock(&log->lock);
        if (end >= log->synced + SYNC_STEP)
            append_sync(log, end); /* A failure stops the log, and so reaches the writer. */
        else
            log->io->writer->write_back(log->file, from, to - from);
        pthread_mutex_lock(&log->lock);
    }
    log->write_back.running = false;
    pthread_mutex_unlock(&log->lock);
}

void write_back_start(struct log *log)
{
    if (!log->io->writer->write_back || log->write_back.running ||
        due_end(log) <= log->written_back ||
        (!log->write_back.pool && pool_new(1, &log->write_back.pool)))
        return;
    log->write_back.running = true;
    log->write_back.job.run = write_back_run;
    pool_submit(log->write_back.pool, &log->write_back.job);
}
