/* Who has changed a log, and up to which commit: a version vector. It tells whether one copy of an
 * archive has all that another has, also after prune or compact has dropped their common commits.
 *
 * A writer names itself in its first commit with changes. A commit with an index names them all, so
 * nothing before that has to be read. */
#include "log/private.h"

#include <sys/random.h>

enum { WRITERS_MAX = 1024 };

struct log_writer {
    uint64_t id;
    uint64_t last; /* The number of its last commit with changes. */
};

static void writer_put(struct buffer *out, struct log_writer writer)
{
    buffer_u64(out, writer.id);
    buffer_varint(out, writer.last);
}

static bool writer_take(struct cursor *in, struct log_writer *writer)
{
    writer->id = cursor_u64(in);
    writer->last = cursor_varint(in);
    return !in->failed;
}

/* `changed` gets the last commit with changes, if that is not before the last index. */
static int writers_list(struct log *log, struct buffer *list, struct ref *changed)
{
    struct commit commit = log_head(log);
    struct buffer scratch = {0};
    struct log_writer writer;
    uint64_t last = 0;
    size_t count = 0;
    int error = 0;

    for (struct ref next = commit.ref; next.offset;
         next = commit.index.offset ? (struct ref){0} : commit.parent) {
        if ((error = log_read_commit(log, next, &scratch, &commit, NULL)))
            break;
        if (!changed->offset && commit.changes.left)
            *changed = next;
        last = !last && commit.changes.left ? commit.sequence : last;
        for (; writer_take(&commit.writers, &writer) && count++ < WRITERS_MAX; last = 0)
            writer_put(list, (struct log_writer){writer.id, max_u64(writer.last, last)});
    }
    buffer_free(&scratch);
    return error && error != -EDAMAGED && error != -ESTALE ? error : buffer_status(list);
}

int log_writers(struct log *log, struct buffer *list)
{
    return writers_list(log, list, &(struct ref){0});
}

void writers_introduce(struct log *log, struct buffer *list)
{
    struct log_writer writer = {.last = log->head.sequence + 1};

    list->failed |= getrandom(&writer.id, sizeof writer.id, 0) != sizeof writer.id;
    writer_put(list, writer);
    buffer_put(list, log->options.writers.data, log->options.writers.left);
}

int writers_include(struct log *log, struct log *other)
{
    struct buffer ours = {0}, theirs = {0};
    struct log_writer newest, writer;
    struct ref changed = {0};
    struct record record;
    uint8_t none[1];
    bool included = false;

    int error = log_writers(log, &ours);
    if (!error)
        error = writers_list(other, &theirs, &changed);
    struct cursor first = cursor_over(theirs.data, theirs.size);
    if (!error && writer_take(&first, &newest))
        for (struct cursor in = cursor_over(ours.data, ours.size); writer_take(&in, &writer);)
            included |= writer.id == newest.id && writer.last >= newest.last;
    buffer_free(&ours);
    buffer_free(&theirs);
    if (error || !included || !changed.offset || log->salt != other->salt)
        return error ? error : included;
    /* Earlier releases name no writer, so their commits pass for those of the one before. */
    error = log_peek(log, changed, RECORD_COMMIT, &record, none, 0);
    return !error || error == -ESTALE ? 1 : error == -EDAMAGED ? 0 : error;
}
