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
 * only the damaged or torn stretches are scanned. */
static int commit_search(struct log *log, uint64_t from, uint64_t to, struct buffer *scratch,
                         struct commit *commit, uint64_t *end)
{
    for (;;) {
        struct record record;
        int error = log_scan_back(log, from, to, &record);
        if (error)
            return error;
        to = record.offset;
        error = record.type == RECORD_COMMIT ? commit_at(log, to, scratch, commit, end) : -EDAMAGED;
        if (error != -EDAMAGED)
            return error;
        to = record.last_commit;
        if (to < from)
            return -ENOENT;
        error = commit_at(log, to, scratch, commit, end);
        if (error != -EDAMAGED)
            return error;
    }
}

int log_commit_before(struct log *log, uint64_t offset, struct buffer *scratch,
                      struct commit *commit)
{
    uint64_t end;

    return commit_search(log, FIRST_RECORD_AT, offset, scratch, commit, &end);
}

/* Checks the records from `at` to the commit `last`. Returns the offset of the first bad one, or
 * that of `last`. */
static int64_t prefix_end(struct log *log, uint64_t at, uint64_t last, struct buffer *scratch)
{
    while (at < last) {
        struct record record;
        struct cursor payload;
        int error = log_read_at(log, at, GUESS_SMALL, scratch, &record, &payload);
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
                       struct commit *head, uint64_t *end)
{
    int error = commit_search(log, from, size, scratch, head, end);
    if (error || log->options.salvage)
        return error;
    uint64_t synced = head->synced;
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
    error = commit_search(log, from, (uint64_t)whole, scratch, head, end);
    if ((!error && head->ref.offset < expected) || (error == -ENOENT && expected >= from)) {
        *head = newest; /* Replaying will meet the loss and report it. */
        *end = newest_end;
        return 0;
    }
    return error;
}

static void head_adopt(struct log *log, struct commit head, uint64_t end, uint64_t size)
{
    bool sealed = !head.ref.offset || (!head.changes.left && head.synced == head.ref.offset);

    head.changes = (struct cursor){0};
    pthread_mutex_lock(&log->lock);
    log->head = head;
    log->end = end;
    log->size = size;
    log->synced = max_u64(log->synced, head.synced);
    log->data_end = sealed ? head.synced : end;
    log->unsynced_since = sealed ? 0 : clock_ns(CLOCK_MONOTONIC);
    pthread_mutex_unlock(&log->lock);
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
    struct commit head = log_head(log), found;
    uint64_t end = log_end(log), found_end;

    int64_t size = log->io->size(log->file);
    int error = head_check(log, &head, size < 0 ? 0 : (uint64_t)size);
    if (error)
        return error == -ESTALE ? fail(error, "%s was replaced or cut short", log->path) : error;
    if (size < 0)
        return fail((int)size, "cannot read %s: %s", log->path, error_name((int)-size));
    error = head_search(log, end, (uint64_t)size, &scratch, &found, &found_end);
    if (!error)
        error = freed_load(log, found.freed);
    if (!error)
        head_adopt(log, found, found_end, (uint64_t)size);
    buffer_free(&scratch);
    return error == -ENOENT ? 0 : error;
}
