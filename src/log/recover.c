/* Finding the last commit that is whole, with everything before it. */
#include "log/private.h"

/* Reads the commit whose record starts at `offset`, and tells where that ends. */
static int commit_at(struct log *log, uint64_t offset, struct buffer *scratch,
                     struct commit *commit, uint64_t *end)
{
    struct record record;
    struct cursor payload;

    int error = log_read_at(log, offset, 0, scratch, &record, &payload);
    if (error)
        return error;
    *end = record.end;
    error = log_read_commit(log, (struct ref){offset, (uint32_t)record.payload_sum}, scratch,
                            commit, NULL);
    return error == -ESTALE ? -EDAMAGED : error;
}

/* The last valid commit that starts in [from, to). Every record names the commit before it, so
 * only the damaged or torn stretches are scanned. With `tail`, it looks for parity after each
 * commit that it tries, which may be what makes that readable. */
static int commit_search(struct log *log, uint64_t from, uint64_t to, struct buffer *scratch,
                         struct commit *commit, uint64_t *end, struct parity_tail *tail)
{
    for (uint64_t size = to;;) {
        struct record record;
        int error = log_scan_back(log, from, to, &record);
        if (error)
            return error;
        to = record.offset;
        error = record.type == RECORD_COMMIT ? commit_at(log, to, scratch, commit, end) : -EDAMAGED;
        if (error != -EDAMAGED)
            return error;
        to = record.last_commit;
        error = tail ? parity_probe(log, to, size, tail) : 0;
        if (error || to < from)
            return error ? error : -ENOENT;
        error = commit_at(log, to, scratch, commit, end);
        if (error != -EDAMAGED)
            return error;
    }
}

int log_commit_before(struct log *log, uint64_t offset, struct buffer *scratch,
                      struct commit *commit)
{
    uint64_t end;

    return commit_search(log, FIRST_RECORD_AT, offset, scratch, commit, &end, NULL);
}

/* Checks the records from `at` to the commit `last`. Returns the offset of the first bad one, or
 * that of `last`. */
static int64_t prefix_end(struct log *log, uint64_t at, uint64_t last, struct buffer *scratch)
{
    while (at < last) {
        struct record record;
        struct cursor payload;
        int error = record_read(log, at, GUESS_SMALL, scratch, &record, &payload);
        if (error && error != -EDAMAGED)
            return error;
        if (error || record.end > last)
            break;
        if (record.type > RECORD_FREED && !(record.type & RECORD_MAY_SKIP))
            return fail(-EPROTONOSUPPORT,
                        "%s has a record of type %u, which this epochfs does not know; "
                        "install a newer epochfs",
                        log->path, record.type);
        at = record.end;
    }
    return (int64_t)at;
}

/* Finds a head after `from`, which is the end of the present one. */
static int head_search(struct log *log, uint64_t from, uint64_t size, struct buffer *scratch,
                       struct commit *head, uint64_t *end, struct parity_tail *tail)
{
    int error = commit_search(log, from, size, scratch, head, end, tail);
    /* All before parity was synced. */
    if (error || log->options.salvage || tail->commit >= head->ref.offset)
        return error;
    uint64_t synced = head->synced;
    if (log->io->remote)
        synced = max_u64(synced, min_u64(log->io->remote->whole(log->file), head->ref.offset));
    int64_t whole = prefix_end(log, max_u64(synced, from), head->ref.offset, scratch);
    if (whole < 0)
        return (int)whole;
    if ((uint64_t)whole == head->ref.offset)
        return 0;

    /* Going back must not pass the synced mark: a commit missing there is damage, not a tear. */
    struct record bad;
    uint64_t expected = 0;
    if (!log_scan_back(log, from, (uint64_t)whole, &bad) && bad.end == (uint64_t)whole)
        expected = bad.type == RECORD_COMMIT ? bad.offset : bad.last_commit;
    struct commit newest = *head;
    uint64_t newest_end = *end;
    error = commit_search(log, from, (uint64_t)whole, scratch, head, end, tail);
    if ((!error && head->ref.offset < expected) || (error == -ENOENT && expected >= from)) {
        *head = newest; /* Replaying will meet the loss and report it. */
        *end = newest_end;
        return 0;
    }
    return error;
}

/* `end` is that of the head's record. */
static void head_adopt(struct log *log, struct commit head, uint64_t end, uint64_t size,
                       struct parity_tail tail)
{
    bool covered = tail.start && tail.commit == head.ref.offset;
    bool sealed =
        !head.ref.offset || covered || (!head.changes.left && head.synced == head.ref.offset);

    head.changes = head.writers = (struct cursor){0};
    pthread_mutex_lock(&log->lock);
    log->head = head;
    log->head_end = end;
    log->end = covered ? tail.end : end;
    log->lost_commit = tail.commit > head.ref.offset ? tail.commit : 0;
    log->size = size;
    log->synced = max_u64(log->synced, covered ? tail.end - AREA_END_SIZE : head.synced);
    log->data_end = sealed ? head.synced : end;
    log->unsynced_since = sealed ? 0 : clock_ns(CLOCK_MONOTONIC);
    pthread_mutex_unlock(&log->lock);
}

/* What the disk refuses after `end` might be commits, unless parity is known to lie there. */
static int rest_check(struct log *log, uint64_t end, uint64_t size, struct parity_tail tail)
{
    uint8_t block[IO_ALIGN];
    int error = 0;

    if (tail.start)
        end = max_u64(end, tail.end + (size - tail.end == AREA_END_SIZE ? AREA_END_SIZE : 0));
    for (; end < min_u64(size, log->unreadable_end) && !error; end += sizeof block)
        error = log_read_bytes(log, block, min_u64(sizeof block, size - end), end);
    return log->options.salvage ? 0 : error;
}

/* Whether the head that a reader knows still stands. After a power loss it may not. */
static int head_check(struct log *log, const struct commit *head, uint64_t size)
{
    struct record record;
    uint8_t none[1];

    if (log->io->replaced(log->file) || (!log->whole_header && size >= FIRST_RECORD_AT))
        return -ESTALE;
    if (!head->ref.offset)
        return 0;
    int error = log_peek(log, head->ref, RECORD_COMMIT, &record, none, 0);
    return error == -EDAMAGED ? -ESTALE : error;
}

int log_find_head(struct log *log)
{
    struct buffer scratch = {0};
    struct parity_tail tail = {0};
    struct commit head = log_head(log), found;
    uint64_t end = log_end(log), found_end;

    int64_t size = log->io->size(log->file);
    int error = head_check(log, &head, size < 0 ? 0 : (uint64_t)size);
    if (error)
        return error == -ESTALE ? fail(error, "%s was replaced or cut short", log->path) : error;
    if (size < 0)
        return fail((int)size, "cannot read %s: %s", log->path, error_name((int)-size));
    error = head_search(log, end, (uint64_t)size, &scratch, &found, &found_end, &tail);
    bool unchanged = error == -ENOENT && !tail.commit;
    if (error == -ENOENT) {
        found = head;
        found_end = max_u64(log->head_end, FIRST_RECORD_AT);
        error = 0;
    }
    if (!error)
        error = rest_check(log, unchanged ? end : found_end, (uint64_t)size, tail);
    if (!error && !unchanged) {
        log->parity.newest =
            tail.start && tail.commit >= found.ref.offset ? tail.start : found.parity;
        if (!(error = freed_load(log, found.freed)))
            head_adopt(log, found, found_end, (uint64_t)size, tail);
    }
    buffer_free(&scratch);
    return error;
}
