/* What the log calls on a writer. All of it is local but for waiting, and the publisher does the
 * rest. */
#include "base/units.h"
#include "remote/private.h"

#include <sys/statvfs.h>

#define BUCKET_SIZE (UINT64_C(1) << 50) /* What df shows. */
#define DISK_LEFT (16 * MIB)

/* Lets go of the lock, and returns `result`. */
static ssize_t unlock(struct remote_file *file, ssize_t result)
{
    pthread_mutex_unlock(&file->lock);
    return result;
}

/* Larger segments take fewer requests, and smaller ones are sent sooner and side by side. */
static uint64_t segment_limit(const struct remote_file *file)
{
    uint64_t share = file->spool.used / (2 * UPLOADS) / SEGMENT_MIN * SEGMENT_MIN;

    return min_u64(max_u64(share, SEGMENT_MIN), SEGMENT_MAX);
}

static ssize_t remote_append(void *context, const struct iovec *parts, int count)
{
    struct remote_file *file = context;
    struct spool *spool = &file->spool;

    pthread_mutex_lock(&file->lock);
    struct spooled_segment *filling = spool_filling(spool);
    ssize_t done = failure_raise(&file->writer.stopped);
    if (!done && filling && filling->segment.size == filling->limit)
        segment_cut(file);
    if (!done && !spool_filling(spool))
        done = spool_begin(spool, file->head.writer, segment_limit(file));
    return unlock(file, done ? done : spool_append(spool, parts, count));
}

/* The next segment from `start` on with bytes that only the page cache has, or NULL. */
static struct spooled_segment *unsynced_after(struct remote_file *file, uint64_t start)
{
    SPOOL_EACH (&file->spool, spooled)
        if (spooled->segment.start >= max_u64(start, file->writer.stored.tail) &&
            spooled->synced < spooled->segment.size)
            return spooled;
    return NULL;
}

/* This makes the spool durable, so that it is quick while the store is away. */
static int remote_sync(void *context)
{
    struct remote_file *file = context;
    struct spool *spool = &file->spool;
    int error = patch_flush(file);

    pthread_mutex_lock(&file->lock);
    uint64_t start = 0, end = spool->end;
    for (struct spooled_segment *spooled;
         !error && start < end && (spooled = unsynced_after(file, start));) {
        int fd = spool_open_segment(spool, spooled->segment.start);
        spooled->synced = spooled->segment.size;
        start = spooled_end(spooled);
        pthread_mutex_unlock(&file->lock);
        error = fd < 0 ? fd : fdatasync(fd) ? spool_failed(spool) : 0;
        if (fd >= 0)
            close(fd);
        pthread_mutex_lock(&file->lock);
    }
    pthread_mutex_unlock(&file->lock);
    if (!error && (fdatasync(spool->state_file) || (fsync(spool->folder) && errno != EINVAL)))
        return spool_failed(spool);
    return error;
}

static int remote_reserve(void *file, uint64_t offset, uint64_t size)
{
    (void)file, (void)offset, (void)size;
    return 0;
}

/* Only sync needs to change the size: it leaves holes. */
static int remote_unreserve(void *context, uint64_t size)
{
    struct remote_file *file = context;
    struct spool *spool = &file->spool;

    pthread_mutex_lock(&file->lock);
    if (size < spool->end)
        return (int)unlock(file, fail(-EOPNOTSUPP, "an archive in a bucket cannot be cut short"));
    if (size > spool->end && spool_filling(spool))
        segment_cut(file);
    spool->end = size;
    return (int)unlock(file, 0);
}

static int remote_punch(void *context, uint64_t offset, uint64_t size)
{
    struct remote_file *file = context;
    struct byte_range hole = {offset, offset + size};

    pthread_mutex_lock(&file->lock);
    return (int)unlock(file,
                       hole.end > file->spool.end ? 0 : ranges_insert(&file->writer.holes, hole));
}

static int remote_space(void *file, struct io_space *space)
{
    (void)file;
    *space = (struct io_space){BUCKET_SIZE, BUCKET_SIZE, BUCKET_SIZE};
    return 0;
}

const struct io_writer remote_writer_table = {
    .append = remote_append,
    .overwrite = remote_overwrite,
    .sync = remote_sync,
    .reserve = remote_reserve,
    .unreserve = remote_unreserve,
    .punch = remote_punch,
    .space = remote_space,
};

int remote_check(void *context)
{
    struct remote_file *file = context;

    pthread_mutex_lock(&file->lock);
    return (int)unlock(file, failure_raise(&file->writer.stopped));
}

/* With the lock: 1 if there is room, and 0 if sending will make some. The spool takes at most half
 * of the room that it could have. */
static int room_check(struct remote_file *file, uint64_t size)
{
    const struct spool *spool = &file->spool;
    struct statvfs disk;
    uint64_t left = UINT64_MAX;

    if (!fstatvfs(spool->folder, &disk) && disk.f_blocks)
        left = disk.f_bavail * disk.f_frsize;
    bool fits = left >= size + DISK_LEFT;
    if (spool->used <= INLINE_MAX)
        return fits ? 1 : (errno = ENOSPC, spool_failed(spool));
    if (fits && spool->used < min_u64(file->settings.spool_size, left))
        return 1;
    if (!file->writer.trouble.code)
        return 0;
    return fail(-ENOSPC, "its spool is full, with %s in %s, and cannot be sent: %s",
                size_text(spool->used).text, spool->home, file->writer.trouble.text);
}

int remote_await_room(void *context, uint64_t size)
{
    struct remote_file *file = context;
    int result;

    pthread_mutex_lock(&file->lock);
    while (!(result = failure_raise(&file->writer.stopped)) && !(result = room_check(file, size)) &&
           size) {
        const struct spooled_segment *filling = spool_filling(&file->spool);
        if (filling && filling->segment.size == file->spool.used)
            segment_cut(file);
        if (!file->writer.waiting++)
            pthread_cond_broadcast(&file->changed);
        pthread_cond_wait(&file->changed, &file->lock);
        file->writer.waiting--;
    }
    return (int)unlock(file, result < 0 ? result : 0);
}

void remote_offer(void *context, const struct ranges *opening, enum io_offer offer)
{
    struct remote_file *file = context;
    struct remote_writer *writer = &file->writer;
    struct spool *spool = &file->spool;

    pthread_mutex_lock(&file->lock);
    writer->offered = spool->end;
    writer->opening.count = 0;
    ranges_add_all(&writer->opening, opening); /* With fewer, an open is only slower. */
    if (offer != IO_OFFER_SEAL)
        writer->urgent = spool->end;
    /* A copy has holes, so the next writer could not go on from its spool. */
    if (offer != IO_OFFER_COPY) {
        spool->state.offered = spool->end;
        spool->state.urgent = writer->urgent;
        if (spool_save_state(spool))
            writer->awaited = spool->end; /* The bucket is now the only safe place. */
    }
    pthread_cond_broadcast(&file->changed);
    pthread_mutex_unlock(&file->lock);
}

int remote_deliver(void *context)
{
    struct remote_file *file = context;
    int error = publisher_await(file, false);

    if (!error || remote_check(file))
        return error;
    pthread_mutex_lock(&file->lock);
    if (file->spool.state.urgent > file->writer.stored.size && !file->client.is_working)
        error_set("%s. The newest saves wait in %s, and this writer or the next on this machine "
                  "sends them",
                  error_text(), file->spool.home);
    return (int)unlock(file, error);
}

/* With the lock of `file`, whose publisher is idle. */
static int head_take_over(struct remote_file *file, struct remote_file *built)
{
    struct head *head = &file->head, *new = &built->head;
    int64_t grace = file->settings.grace;

    /* Nothing of the old log may stay in the spool, where it would pass for the new one's. */
    int error = spool_clear(&file->spool);
    for (size_t i = 0; i < head->pack_count && !error; i++)
        error = head_retire(head, head->packs[i], grace);
    for (size_t i = 0; i < new->retired_count && !error; i++)
        error = head_retire(head, new->retired[i].segment, 0);
    if (error ||
        (error = head_replace(head, 0, head->part_count, new->parts, new->part_count, grace)))
        return error;
    for (size_t i = 0; i < PACKS_MAX; i++) {
        pack_free(&file->packs[i]);
        file->packs[i] = built->packs[i];
        built->packs[i] = (struct range_pack){0};
        head->packs[i] = new->packs[i];
    }
    pack_free(&head->pack);
    head->pack = new->pack;
    new->pack = (struct range_pack){0};
    head->pack_count = new->pack_count;
    head->log = new->log;
    head->tail = new->tail;
    head->size = file->writer.offered = new->size;
    file->writer.urgent = file->writer.awaited = 0;
    file->writer.holes.count = 0;
    return opening_keep(file);
}

int remote_install(void *context, void *built)
{
    struct remote_file *file = context;

    int error = publisher_await(built, false);
    if (error || (error = publisher_await(file, false)))
        return error;
    publisher_stop(built);
    pthread_mutex_lock(&file->lock);
    while (file->writer.busy || (!list_empty(&file->spool.segments) &&
                                 spool_after(&file->spool, NULL)->state != SPOOLED_FILLING))
        pthread_cond_wait(&file->changed, &file->lock);
    error = head_take_over(file, built);
    failure_keep(&file->writer.stopped, error); /* Half a change must never be stored. */
    pthread_mutex_unlock(&file->lock);
    return error ? error : publisher_await(file, true);
}

int remote_discard(void *context, bool with_segments)
{
    struct remote_file *file = context;
    struct head *head = &file->head;

    publisher_stop(file);
    int error = client_delete(&file->client, NULL);
    if (!error)
        error = spool_clear(&file->spool);
    if (error || !with_segments)
        return error;
    error = head_clip(head, 0, 0);
    for (size_t i = 0; i < head->pack_count && !error; i++)
        error = head_retire(head, head->packs[i], 0);
    for (size_t i = 0; i < head->retired_count; i++)
        head->retired[i].expiry = head->retired[i].since = 0;
    return error ? error : retired_delete(file);
}
