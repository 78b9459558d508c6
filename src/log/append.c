/* Appending records and commits, and syncing them. */
#include "base/hash.h"
#include "log/private.h"

enum {
    INDEX_SHARE = 4, /* An index is at most a quarter of the size of what it sums up. */
    INDEX_COST_MIN = 256 << 10,
};

static const uint8_t padding[RECORD_ALIGN];

static int size_check(struct log *log)
{
    int64_t size = log->io->size(log->file);

    if (size < 0)
        return fail((int)size, "cannot write %s: %s", log->path, error_name((int)-size));
    if ((uint64_t)size == log->size)
        return 0;
    error_set("%s has %" PRId64 " bytes where this writer left %" PRIu64
              ", so it is now read-only; stop whatever else changes it, and mount it again",
              log->path, size, log->size);
    log_stop(log);
    return -EROFS;
}

int append_bytes(struct log *log, struct iovec *parts, int count)
{
    int error = log_check_writable(log);

    if (!error)
        error = size_check(log);
    while (count && !error) {
        ssize_t done = spare_append(log, parts, count);
        if (done <= 0) {
            int64_t size = log->io->size(log->file); /* A failed call may have written some. */
            log->size = size < 0 ? log->size : max_u64(log->size, (uint64_t)size);
            error = done ? (int)done : -EIO;
            return fail(error, "cannot write %s: %s", log->path, io_reason(log->io, error));
        }
        log->size += (uint64_t)done;
        for (; count && (size_t)done >= parts->iov_len; parts++, count--)
            done -= (ssize_t)parts->iov_len;
        if (count)
            *parts = (struct iovec){(char *)parts->iov_base + done, parts->iov_len - (size_t)done};
    }
    return error;
}

int sync_or_stop(struct log *log, void *file)
{
    int error = log->io->writer->sync(file);

    if (error) {
        /* The kernel may have dropped the data, and would let the next sync succeed. */
        error_set("syncing %s failed: %s. Recent changes may be lost, so it is now read-only; "
                  "check the disk, mount it again and run `epochfs verify`",
                  log->path, io_reason(log->io, error));
        log_stop(log);
    }
    return error;
}

int append_sync(struct log *log, uint64_t size)
{
    pthread_mutex_lock(&log->sync_lock);
    int error = log_check_writable(log);
    if (!error && log->synced < size && !(error = sync_or_stop(log, log->file)))
        log->synced = size;
    pthread_mutex_unlock(&log->sync_lock);
    return error;
}

/* Appends a record at the next aligned offset. `sum` is the payload's checksum. */
static int append_record(struct log *log, enum record_type type, const void *payload, size_t size,
                         uint64_t sum, struct ref *ref)
{
    assert(size <= PAYLOAD_MAX);
    uint64_t offset = round_up(log->size, RECORD_ALIGN);
    struct record record = {offset, .type = type, .size = size, .last_commit = log->head.ref.offset,
                            .payload_sum = sum};
    struct disk_record header = record_header(log, &record);
    struct iovec parts[] = {
        {(void *)padding, offset - log->size},
        {&header, sizeof header},
        {(void *)payload, size},
        {(void *)padding, round_up(size, RECORD_ALIGN) - size},
    };

    int error = append_bytes(log, parts, COUNT_OF(parts));
    if (error)
        return error;
    log->end = log->size;
    if (!log->written_back)
        log->written_back = offset;
    *ref = (struct ref){offset, (uint32_t)sum};
    return 0;
}

static int append_blob(struct log *log, enum record_type type, const struct buffer *blob,
                       struct ref *ref)
{
    struct buffer last = {0};
    uint64_t start = round_up(log->size, RECORD_ALIGN);
    size_t parts = blob->size ? (blob->size - 1) / PART_SIZE : 0;

    int error = buffer_status(blob);
    buffer_varint(&last, parts);
    for (size_t i = 0; i < parts && !error; i++) {
        const uint8_t *part = blob->data + i * PART_SIZE;
        error = append_record(log, RECORD_PART, part, PART_SIZE, hash_64(part, PART_SIZE, 0), ref);
        if (!error)
            ref_put(&last, *ref);
    }
    if (blob->size)
        buffer_put(&last, blob->data + parts * PART_SIZE, blob->size - parts * PART_SIZE);
    if (!error)
        error = buffer_status(&last);
    if (!error && last.size > PAYLOAD_MAX)
        error = fail(-EFBIG, "%s: a record of %zu bytes is too large", log->path, blob->size);
    if (!error)
        error =
            append_record(log, type, last.data, last.size, hash_64(last.data, last.size, 0), ref);
    if (!error)
        opening_note(log, type, start);
    buffer_free(&last);
    return error;
}

/* Fills in the fields that every commit has, appends the commit, and makes it the head. */
static int commit_write(struct log *log, struct commit commit)
{
    struct buffer bytes = {0}, writers = {0};
    bool is_seal =
        !commit.changes.left && !commit.index.offset && !commit.freed.offset && !commit.abandoned;

    commit.sequence = log->head.sequence + 1;
    commit.time = clock_ns(CLOCK_REALTIME);
    commit.parent = log->head.ref;
    commit.synced = log->synced;
    if (!commit.freed.offset)
        commit.freed = log->head.freed;
    if (commit.changes.left && !log->introduced) {
        writers_introduce(log, &writers);
        commit.writers = cursor_over(writers.data, writers.size);
    }
    parity_note_commit(log, &commit);
    commit_put(&bytes, &commit);
    bytes.failed |= writers.failed;
    int error = append_blob(log, RECORD_COMMIT, &bytes, &commit.ref);
    buffer_free(&bytes);
    buffer_free(&writers);
    if (error)
        return error;
    log->introduced |= commit.changes.left > 0;
    log->replay_cost += commit_cost(&commit);
    commit.changes = commit.writers = (struct cursor){0};
    log->head = commit;
    log->head_end = log->end;
    delivery_offer(log, is_seal ? IO_OFFER_SEAL : IO_OFFER_COMMIT);
    return 0;
}

/* Steps over a torn tail, left by a crash or by an append that failed part way. */
static int tail_abandon(struct log *log)
{
    struct commit commit = {.abandoned = log->end};
    struct iovec fill = {(void *)padding, round_up(log->size, RECORD_ALIGN) - log->size};

    if (log->end == log->size)
        return 0;
    int error = fill.iov_len ? append_bytes(log, &fill, 1) : 0;
    if (!error)
        error = append_sync(log, log->size);
    if (!error)
        error = commit_write(log, commit);
    return error ? error : append_sync(log, log->size);
}

int append_synced_commit(struct log *log)
{
    int error = tail_abandon(log);

    if (!error && log->end != log->head_end && !(error = append_sync(log, log->end)))
        error = commit_write(log, (struct commit){0});
    return error ? error : append_sync(log, log->end);
}

/* After a successful append of `size` bytes, notes that a sync, a seal and parity are due. Returns
 * `error`. */
static int data_added(struct log *log, size_t size, int error)
{
    if (!error) {
        parity_note_record(log, size);
        log->data_end = log->end;
        if (!log->unsynced_since)
            log->unsynced_since = clock_ns(CLOCK_MONOTONIC);
    }
    return error;
}

int append_commit(struct log *log, struct commit commit)
{
    int error = tail_abandon(log);

    return error ? error : data_added(log, 0, commit_write(log, commit));
}

int log_append(struct log *log, enum record_type type, const void *payload, size_t size,
               struct ref *ref)
{
    uint64_t sum = hash_64(payload, size, 0);

    pthread_mutex_lock(&log->lock);
    int error = tail_abandon(log);
    if (!error)
        error = data_added(log, size, append_record(log, type, payload, size, sum, ref));
    if (!error)
        write_back_start(log);
    pthread_mutex_unlock(&log->lock);
    return error;
}

int log_append_blob(struct log *log, enum record_type type, const struct buffer *blob,
                    struct ref *ref)
{
    pthread_mutex_lock(&log->lock);
    int error = tail_abandon(log);
    if (!error)
        error = data_added(log, 0, append_blob(log, type, blob, ref));
    pthread_mutex_unlock(&log->lock);
    return error;
}

int log_commit(struct log *log, const struct buffer *changes)
{
    int error = buffer_status(changes);
    if (!error)
        error = log_check_named(log);
    if (error)
        return error;
    pthread_mutex_lock(&log->lock);
    struct commit commit = {.changes = cursor_over(changes->data, changes->size)};
    if (log->options.parity && !log_uses(log, FEATURE_PARITY)) {
        /* What an older program wrote gets its parity from a compact. */
        log->parity.exempt = log->parity.owed_from = log->parity.first_head;
        error = feature_commit(log, FEATURE_PARITY, commit.changes);
    } else {
        error = append_commit(log, commit);
    }
    pthread_mutex_unlock(&log->lock);
    return error;
}

bool log_wants_index(struct log *log, bool closing)
{
    pthread_mutex_lock(&log->lock);
    uint64_t limit = max_u64(INDEX_COST_MIN, log->index_size * (closing ? 1 : INDEX_SHARE));
    bool wanted = log->written_back && log->replay_cost >= limit;
    pthread_mutex_unlock(&log->lock);
    return wanted;
}

int log_commit_index(struct log *log, struct buffer *index)
{
    struct buffer writers = {0};
    size_t size = index->size, claim = log->io->remote ? 0 : size; /* The tree is locked. */

    int error = log_writers(log, &writers);
    bool claimed = !error && !(error = log_claim(log, claim));
    struct commit commit = {.writers = cursor_over(writers.data, writers.size)};
    /* One hold of the lock, so that no feature is committed between the index and its commit. */
    pthread_mutex_lock(&log->lock);
    features_put(log, index);
    if (!error)
        error = tail_abandon(log);
    if (!error)
        error = data_added(log, 0, append_blob(log, RECORD_INDEX, index, &commit.index));
    if (!error)
        error = append_commit(log, commit);
    index->size = size;
    /* After a failure too: on a full disk, trying again at every commit would only be slow. */
    log->index_size = index->size;
    log->replay_cost = 0;
    pthread_mutex_unlock(&log->lock);
    if (claimed)
        log_unclaim(log, claim);
    buffer_free(&writers);
    return error;
}

static int sync_and_seal(struct log *log, enum log_sealing sealing)
{
    if (log->options.mode == IO_READ)
        return 0;
    pthread_mutex_lock(&log->lock);
    uint64_t end = log->end;
    bool needed = log->data_end > log->head.synced;
    log->unsynced_since = 0;
    pthread_mutex_unlock(&log->lock);
    if (!needed)
        return 0;
    int error = append_sync(log, end);
    if (error)
        return error;

    pthread_mutex_lock(&log->lock);
    error = tail_abandon(log);
    if (!error && log->head.synced < end)
        error = commit_write(log, (struct commit){0});
    pthread_mutex_unlock(&log->lock);
    return sealing == SEAL_REQUIRED ? error : 0;
}

int log_sync(struct log *log, enum log_sealing sealing)
{
    return guard_synced(log, sync_and_seal(log, sealing));
}

int64_t log_unsynced_for(struct log *log)
{
    pthread_mutex_lock(&log->lock);
    int64_t since = log->unsynced_since;
    pthread_mutex_unlock(&log->lock);
    return since ? clock_ns(CLOCK_MONOTONIC) - since : 0;
}
