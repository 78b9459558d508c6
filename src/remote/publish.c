/* Sending the spool: segments as they fill, on several threads, and then heads, on one.
 *
 * Both try for as long as the file is open. Whoever waits for them gives up when they have had
 * trouble: a refusal, or a store that has been away for too long. */
#include "base/hash.h"
#include "remote/private.h"

#define SMALL_HEAD_EVERY NANOSECONDS /* Some stores take one write a second to an object. */
#define RETRY_AFTER NANOSECONDS
/* Of sent segments, which leave the spool once a head has them. */
#define UNLISTED_MAX (256 * MIB)

static bool is_over(const struct remote_writer *writer)
{
    return writer->closing || writer->stopped.code;
}

/* With the lock. `until` is a monotonic time. */
static void wait_until(struct remote_file *file, int64_t until)
{
    struct timespec time = time_from(until);

    pthread_cond_timedwait(&file->changed, &file->lock, &time);
}

/* With the lock: notes how a try went, and after a failure pauses. Returns whether to try again. */
static bool try_failed(struct remote_file *file, int error)
{
    struct remote_writer *writer = &file->writer;
    int64_t until = clock_ns(CLOCK_MONOTONIC) + RETRY_AFTER;

    writer->trouble.code = 0;
    failure_keep(&writer->trouble, error);
    writer->troubles += error < 0;
    pthread_cond_broadcast(&file->changed);
    if (error >= 0 || is_over(writer))
        return false;
    if (!writer->warned && error != -ECANCELED) {
        writer->warned = true;
        pthread_mutex_unlock(&file->lock);
        struct warner warner = client_warner(&file->client);
        warner_say(&warner, "new saves wait in %s, since %s cannot be written: %s",
                   file->spool.home, file->client.name, error_text());
        pthread_mutex_lock(&file->lock);
    }
    while (!is_over(writer) && clock_ns(CLOCK_MONOTONIC) < until)
        wait_until(file, until);
    return !is_over(writer);
}

/* ---- Segments ---- */

static int segment_send(struct remote_file *file, struct segment segment,
                        const struct http_body *body)
{
    struct http_response response;
    char name[SEGMENT_NAME_SIZE];

    segment_name(segment, name);
    int error = client_run(
        &file->client, (struct client_request){{"PUT", .body = body}, .segment = name}, &response);
    if (!error && response.status / 100 != 2)
        return fail(-EREMOTEIO, "the store answers a PUT with HTTP %ld", response.status);
    return error;
}

int segment_store(struct remote_file *file, uint64_t start, struct cursor bytes,
                  struct segment *segment)
{
    struct http_body body = {bytes.data, -1, bytes.left, hash_crc(0, bytes.data, bytes.left)};

    *segment = (struct segment){.start = start, .size = bytes.left};
    int error = id_make(&segment->id);
    return error ? error : segment_send(file, *segment, &body);
}

static int spooled_send(struct remote_file *file, struct segment segment)
{
    struct http_body body = {NULL, spool_open_segment(&file->spool, segment.start), segment.size,
                             0};
    uint8_t block[CACHE_BLOCK];
    int error = body.fd < 0 ? body.fd : 0;

    for (size_t at = 0, size; at < body.size && !error; at += size) {
        size = min_u64(sizeof block, body.size - at);
        errno = 0;
        if (pread(body.fd, block, size, (off_t)at) == (ssize_t)size)
            body.crc = hash_crc(body.crc, block, size);
        else
            error = spool_failed(&file->spool);
    }
    if (!error)
        error = segment_send(file, segment, &body);
    if (body.fd >= 0)
        close(body.fd);
    return error;
}

static void upload_run(struct job *job)
{
    struct spooled_segment *spooled = CONTAINER_OF(job, struct spooled_segment, job);
    struct remote_file *file = spooled->owner;

    pthread_mutex_lock(&file->lock);
    for (bool again = !is_over(&file->writer); again;) {
        pthread_mutex_unlock(&file->lock);
        int error = spooled_send(file, spooled->segment);
        pthread_mutex_lock(&file->lock);
        spooled->state = error ? SPOOLED_CUT : SPOOLED_SENT;
        again = try_failed(file, error);
    }
    pthread_mutex_unlock(&file->lock);
}

/* The next save is coded against these bytes, so they move on to the cache. */
static void leave_run(struct job *job)
{
    struct spooled_segment *spooled = CONTAINER_OF(job, struct spooled_segment, job);
    struct remote_file *file = spooled->owner;
    struct http_body body = {.fd = spool_open_segment(&file->spool, spooled->segment.start)};

    if (body.fd >= 0)
        segment_cache(file, spooled->segment, &body);
    pthread_mutex_lock(&file->lock);
    spool_remove(&file->spool, spooled);
    pthread_cond_broadcast(&file->changed);
    pthread_mutex_unlock(&file->lock);
    if (body.fd >= 0)
        close(body.fd); /* Freeing its blocks takes a while. */
}

static void spooled_submit(struct remote_file *file, struct spooled_segment *spooled,
                           struct pool *pool, void (*run)(struct job *job))
{
    spooled->owner = file;
    spooled->job.run = run;
    pool_submit(pool, &spooled->job);
}

void segment_cut(struct remote_file *file)
{
    struct spooled_segment *spooled = spool_filling(&file->spool);

    spool_cut(&file->spool);
    if (spooled->segment.size)
        spooled_submit(file, spooled, file->writer.uploads, upload_run);
    else
        spool_remove(&file->spool, spooled);
}

/* With the lock: adds to the head the sent segments that follow it without a break. */
static int sent_map(struct remote_file *file)
{
    struct head *head = &file->head;

    SPOOL_EACH (&file->spool, spooled) {
        struct segment segment = spooled->segment;
        if (spooled->state > SPOOLED_SENT)
            continue;
        head->tail = segment.start;
        if (spooled->state < SPOOLED_SENT)
            break;
        struct segment_part part = {segment.start, segment.size, 0, segment};
        int error = ARRAY_APPEND(head->parts, head->part_count, head->part_capacity, part);
        if (error)
            return error;
        spooled->state = SPOOLED_MAPPED;
        head->tail = spooled_end(spooled);
    }
    return 0;
}

/* With the lock: waits until a head could have this size. */
static int segments_await(struct remote_file *file, uint64_t size)
{
    const struct spooled_segment *filling = spool_filling(&file->spool);

    if (filling && size > filling->segment.start + INLINE_MAX)
        segment_cut(file);
    for (;; pthread_cond_wait(&file->changed, &file->lock)) {
        int error =
            is_over(&file->writer) ? fail(-ECANCELED, "it is being closed") : sent_map(file);
        if (error || size <= file->head.tail + INLINE_MAX)
            return error;
    }
}

/* ---- Heads ---- */

/* With the lock: stops for good, and sets aside what the bucket lacks. */
static void writer_lose(struct remote_file *file, const struct found_object *other)
{
    char who[HOST_NAME_MAX + 48] = "it was deleted or replaced", folder[PATH_MAX];

    if (other->head.writer)
        snprintf(who, sizeof who, "another writer, on %s, has taken over", other->head.host);
    if (file->spool.state.urgent <= file->writer.stored.size)
        error_set("%s", who);
    else if (spool_set_aside(&file->spool, folder))
        error_set("%s; the next mount on this machine tells where its last saves are", who);
    else
        error_set("%s. The saves that were not sent open as the archive " URL_UNSENT "%s", who,
                  folder);
    failure_keep(&file->writer.stopped, -EROFS);
    pthread_cond_broadcast(&file->changed);
}

/* With the lock, once the store has a head. */
static void head_stored(struct remote_file *file, const struct head *stored, struct cursor bytes)
{
    struct remote_writer *writer = &file->writer;

    writer->stored.size = stored->size;
    writer->stored.tail = stored->tail;
    writer->stored.sequence = stored->sequence;
    writer->stored.time = clock_ns(CLOCK_MONOTONIC);
    writer->warned = false;
    pthread_cond_broadcast(&file->changed);
    pthread_mutex_unlock(&file->lock);
    spool_save_head(&file->spool, bytes); /* Only unsent saves need it. */
    pthread_mutex_lock(&file->lock);
    SPOOL_EACH (&file->spool, spooled) {
        if (spooled->state == SPOOLED_MAPPED) {
            spooled->state = SPOOLED_LEAVING;
            spooled_submit(file, spooled, writer->leaving, leave_run);
        }
    }
}

/* With the lock. The same bytes are sent until their fate is known, as any try may have worked. */
static int head_send(struct remote_file *file)
{
    struct found_object other = {0};
    struct buffer bytes = {0};

    file->head.sequence++;
    file->writer.changed = false;
    struct head sent = file->head;
    int error = head_put(&bytes, &sent), result = error;
    for (bool again = !error; again; again = try_failed(file, result)) {
        found_free(&other);
        pthread_mutex_unlock(&file->lock);
        result = head_store(file, cursor_over(bytes.data, bytes.size), &other);
        pthread_mutex_lock(&file->lock);
    }
    if (result > 0)
        writer_lose(file, &other);
    else if (!result)
        head_stored(file, &sent, cursor_over(bytes.data, bytes.size));
    found_free(&other);
    buffer_free(&bytes);
    return error;
}

/* With the lock: when the next head is due, as a monotonic time. */
static int64_t head_due(const struct remote_file *file)
{
    const struct remote_writer *writer = &file->writer;
    uint64_t unlisted = 0;

    SPOOL_EACH (&file->spool, spooled) {
        if (spooled->state < SPOOLED_SENT)
            break;
        unlisted += spooled->state == SPOOLED_LEAVING ? 0 : spooled->segment.size;
    }
    if (writer->demanded > writer->stored.sequence || writer->awaited > writer->stored.size ||
        writer->urgent > writer->stored.size + INLINE_MAX ||
        unlisted >= (writer->waiting ? 1 : min_u64(UNLISTED_MAX, file->settings.spool_size / 4)))
        return 0;
    return writer->urgent > writer->stored.size ? writer->stored.time + SMALL_HEAD_EVERY
                                                : INT64_MAX;
}

static void *publisher_run(void *context)
{
    struct remote_file *file = context;
    struct remote_writer *writer = &file->writer;

    pthread_mutex_lock(&file->lock);
    while (!is_over(writer)) {
        int64_t due = head_due(file);
        if (clock_ns(CLOCK_MONOTONIC) < due) {
            wait_until(file, due);
            continue;
        }
        struct ranges wanted = {0};
        uint64_t size = writer->offered;
        writer->busy = true;
        int error = ranges_add_all(&wanted, &writer->opening);
        if (!error && !(error = segments_await(file, size)) &&
            !(error = head_resize(file, size, &wanted)))
            error = head_send(file);
        ranges_free(&wanted);
        writer->busy = false;
        pthread_cond_broadcast(&file->changed);
        if (error)
            try_failed(file, error);
    }
    pthread_mutex_unlock(&file->lock);
    return NULL;
}

int publisher_await(struct remote_file *file, bool demand)
{
    struct remote_writer *writer = &file->writer;
    int error = 0;

    pthread_mutex_lock(&file->lock);
    uint64_t size = writer->awaited = writer->offered, troubles = writer->troubles;
    uint64_t sequence = demand ? (writer->demanded = file->head.sequence + 1) : 0;
    pthread_cond_broadcast(&file->changed);
    while (!(error = failure_raise(&writer->stopped)) &&
           (writer->stored.size < size || writer->stored.sequence < sequence)) {
        if (writer->troubles > troubles && (error = failure_raise(&writer->trouble)))
            break;
        pthread_cond_wait(&file->changed, &file->lock);
    }
    pthread_mutex_unlock(&file->lock);
    return error;
}

int publisher_start(struct remote_file *file)
{
    struct remote_writer *writer = &file->writer;
    const struct head *head = &file->head;

    writer->offered = writer->stored.size = head->size;
    writer->stored.tail = head->tail;
    writer->stored.sequence = head->sequence;
    int error = opening_keep(file);
    if (!error && !(error = pool_new(UPLOADS, &writer->uploads)))
        error = pool_new(1, &writer->leaving);
    if (!error)
        error = thread_start(&writer->publisher, publisher_run, file);
    if (error)
        return error;
    writer->publishing = true;
    pthread_mutex_lock(&file->lock);
    SPOOL_EACH (&file->spool, spooled)
        if (spooled->state == SPOOLED_CUT)
            spooled_submit(file, spooled, writer->uploads, upload_run);
    pthread_mutex_unlock(&file->lock);
    return ticker_start(&writer->janitor, janitor_tick, file);
}

void publisher_stop(struct remote_file *file)
{
    struct remote_writer *writer = &file->writer;

    pthread_mutex_lock(&file->lock);
    writer->closing = true;
    pthread_cond_broadcast(&file->changed);
    pthread_mutex_unlock(&file->lock);
    if (writer->publishing)
        pthread_join(writer->publisher, NULL);
    ticker_stop(&writer->janitor);
    pool_free(writer->uploads);
    pool_free(writer->leaving);
    writer->uploads = writer->leaving = NULL;
    writer->publishing = false;
}
