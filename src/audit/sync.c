/* Bringing a copy of an archive up to date, wherever the two are.
 *
 * What the copy lacks is appended, if it is a prefix of the log. Otherwise a new copy is built, and
 * takes its place. So is one on a disk whose new part has freed ranges, since it would refer to
 * those until the commit that frees them had arrived. */
#include "audit/private.h"
#include "audit/replace.h"
#include "remote/remote.h"

enum { TRIES_MAX = 8, COPY_MISSING = COPY_APART + 1 };

struct syncing {
    struct audit_request *request;
    struct log *from, *to; /* `to` is NULL if it is missing, or cannot be read. */
    int state;             /* An enum copy_state, or COPY_MISSING. */
    struct ranges live;    /* What `from` has not freed. */
    struct log_copy copy;
};

static int reader_open(const struct syncing *syncing, const char *path, struct log **log)
{
    const struct epochfs_options *options = syncing->request->options;

    return log_open(path,
                    &(struct log_options){.io = syncing->request->setup->io,
                                          .warner = {options->warn, options->context}},
                    log);
}

/* A power loss may have left zeros for a header. */
static bool is_empty_file(const struct io *io, const char *path)
{
    uint8_t start[FIRST_RECORD_AT];
    void *file;

    if (io->remote || io->open(io, path, IO_READ, &file))
        return false;
    ssize_t size = io->read(file, start, sizeof start, 0);
    bool empty = size == io->size(file) &&
                 (!size || (size == FIRST_RECORD_AT && all_zero(start, FIRST_RECORD_AT)));
    io->close(file);
    return empty;
}

static void logs_close(struct syncing *syncing)
{
    if (syncing->from)
        log_close(syncing->from);
    if (syncing->to)
        log_close(syncing->to);
    syncing->from = syncing->to = NULL;
    ranges_free(&syncing->live);
}

static int source_open(struct syncing *syncing)
{
    const char *path = syncing->request->path;

    int error = reader_open(syncing, path, &syncing->from);
    if (!error && log_size(syncing->from) < FIRST_RECORD_AT)
        return fail(-EINVAL, "%s holds nothing yet", path);
    return error ? error : log_live(syncing->from, &syncing->live);
}

/* Opens both as they are now. */
static int state_find(struct syncing *syncing)
{
    const struct audit_request *request = syncing->request;

    logs_close(syncing);
    int state = source_open(syncing);
    if (state)
        return state;
    state = reader_open(syncing, request->new_path, &syncing->to);
    if (!state)
        state = log_compare(syncing->from, syncing->to);
    else if (state == -ENOENT || is_empty_file(syncing->copy.io, request->new_path))
        state = COPY_MISSING;
    if (request->replaces && state != COPY_MISSING && (state >= 0 || state == -EDAMAGED))
        state = COPY_IS_OLDER;
    if (state == COPY_APART)
        return fail(-EEXIST,
                    "%s has changes that %s lacks, or is another run; name another copy, or give "
                    "--replace to drop them",
                    request->new_path, request->path);
    syncing->state = state;
    return state < 0 ? state : 0;
}

/* The bytes to copy, from `start` on. */
static void total_count(struct syncing *syncing, uint64_t start)
{
    for (size_t i = 0; i < syncing->live.count; i++) {
        struct byte_range range = syncing->live.items[i];
        syncing->copy.total += range.end - min_u64(max_u64(range.start, start), range.end);
    }
}

/* Where the part starts that the copy lacks. */
static uint64_t lack_start(const struct syncing *syncing)
{
    return syncing->state == COPY_IS_PREFIX ? log_end(syncing->to) : 0;
}

static bool can_append(const struct syncing *syncing)
{
    const struct byte_range *last = &syncing->live.items[syncing->live.count - 1];

    return syncing->state != COPY_IS_OLDER &&
           (syncing->copy.io->remote || last->start <= lack_start(syncing));
}

static int copy_append(struct syncing *syncing)
{
    struct log_copy *copy = &syncing->copy;
    uint64_t start = lack_start(syncing);

    copy->in_use = true;
    total_count(syncing, start);
    /* Past its last commit is only what an interrupted writer left. */
    int error = copy->io->size(copy->file) > (int64_t)start
                    ? copy->io->writer->unreserve(copy->file, start)
                    : 0;
    if (error)
        return fail(error, "cannot cut the torn end off %s: %s", copy->path,
                    io_reason(copy->io, error));
    error = log_copy(syncing->from, &syncing->live, copy);
    return error ? error : log_copy_finish(syncing->from, copy);
}

static int copy_build(struct syncing *syncing, struct replacement *replacement)
{
    struct log_copy *copy = &syncing->copy;

    int error = replacement_make(replacement);
    if (error || (error = replacement_lock(replacement)))
        return error;
    copy->file = replacement->new;
    total_count(syncing, 0);
    if (syncing->state == COPY_IS_PREFIX)
        error = log_copy(syncing->to, &syncing->live, copy);
    if (error == -EDAMAGED) /* The source has those bytes too. */
        error = 0;
    uint64_t reused = copy->done;
    if (!error && !(error = log_copy(syncing->from, &syncing->live, copy)))
        error = log_copy_finish(syncing->from, copy);
    copy->done -= reused;
    syncing->request->synced->replaced = syncing->state == COPY_IS_OLDER;
    return error ? error : replacement_install(replacement);
}

/* The state was found without the lock, so that a sync with nothing to do ends no writer. Taking it
 * may last long enough for a prune of the source. */
static int copy_update(struct syncing *syncing)
{
    const struct audit_request *request = syncing->request;
    struct log_options logging = {request->setup->io, .local_lock = request->options->local_lock};
    struct replacement replacement;

    int error = replacement_begin_copy(&replacement, request->new_path, &logging,
                                       syncing->state != COPY_MISSING || can_append(syncing) ||
                                           is_empty_file(syncing->copy.io, request->new_path));
    if (!error && replacement.old)
        error = state_find(syncing);
    syncing->copy.file = replacement.old;
    if (!error && syncing->state != COPY_HAS_ALL)
        error = can_append(syncing) ? copy_append(syncing) : copy_build(syncing, &replacement);
    replacement_end(&replacement);
    return error;
}

static int sync_try(struct audit_request *request)
{
    struct syncing syncing = {request, .copy = {.io = io_for(request->new_path, request->setup->io),
                                                .path = request->new_path,
                                                .progress = request->options->progress,
                                                .context = request->options->context}};
    struct failure failure = {0};

    int error = state_find(&syncing);
    if (!error && syncing.state != COPY_HAS_ALL)
        error = copy_update(&syncing);
    request->synced->copied += syncing.copy.done;
    request->synced->commit = syncing.from ? log_head(syncing.from).sequence : 0;
    failure_keep(&failure, error);
    logs_close(&syncing);
    return failure_raise(&failure);
}

static bool is_outdated(int error)
{
    return error == -ESTALE || error == -EREPLACED;
}

int audit_sync(struct audit_request *request)
{
    int error = -ESTALE;

    /* A prune or a compact of the source starts it over. */
    for (int tries = 0; is_outdated(error) && tries < TRIES_MAX; tries++)
        error = sync_try(request);
    if (is_outdated(error))
        return fail(error, "%s, %d times in a row; sync again, or let it keep more history",
                    error_text(), TRIES_MAX);
    return error;
}
