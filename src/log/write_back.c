/* Keeping the disk busy while a client writes, so that its fsync finds little left to do. The
 * kernel is told to write each few MiB. That only fills the disk's own cache, which is large if the
 * disk is virtual, so a thread also syncs now and then. */
#include "log/private.h"

enum { WRITE_BACK_STEP = 4 << 20, FLUSH_STEP = 32 << 20 };

static void flush_run(struct job *job)
{
    struct log *log = CONTAINER_OF(job, struct log, flush.job);

    append_sync(log, log_end(log)); /* A failure stops the log, and so reaches the writer. */
    log->flush.running = false;
}

/* With `lock` held. Without a thread, the next fsync does the work. */
static void flush_start(struct log *log)
{
    if (log->flush.running || (!log->flush.pool && pool_new(1, &log->flush.pool)))
        return;
    log->flush.running = true;
    log->flush.job.run = flush_run;
    pool_submit(log->flush.pool, &log->flush.job);
}

void write_back(struct log *log)
{
    pthread_mutex_lock(&log->lock);
    uint64_t from = log->written_back, to = log->end / WRITE_BACK_STEP * WRITE_BACK_STEP;
    if (to > from) {
        log->written_back = to;
        if (to >= log->synced + FLUSH_STEP)
            flush_start(log);
    }
    pthread_mutex_unlock(&log->lock);
    if (to > from)
        log->io->writer->write_back(log->file, from, to - from);
}
