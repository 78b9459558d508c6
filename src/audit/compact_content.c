/* Copying one content to another archive, and comparing the two. Only the coding changes: holes
 * and the places of checkpoints stay as they were. */
#include "audit/private.h"
#include "content/chunker.h"

#define BLOCK MIB

struct content_reader {
    struct file *file; /* It reads ahead, and holds `content`. */
    struct content *content;
    struct ranges readable, unreadable;
    uint8_t *block;
};

/* reading_end() must follow, also after a failure. */
static int reading_begin(struct content_reader *reading, struct audit *audit,
                         const struct state *state)
{
    *reading = (struct content_reader){0};
    int error = content_share(&audit->tree->contents, audit->store, state, &reading->content);
    if (!error)
        error = file_open_content(audit->tree, reading->content, &reading->file);
    if (error)
        return error;
    reading->block = malloc(min_u64(BLOCK, reading->content->size + 1));
    if (!reading->block)
        return fail_memory();
    return audit_sort_bytes(audit, reading->content, &reading->readable, &reading->unreadable);
}

static void reading_end(struct content_reader *reading)
{
    file_close(reading->file);
    ranges_free(&reading->readable);
    ranges_free(&reading->unreadable);
    free(reading->block);
}

static int block_read(struct content_reader *reading, size_t size, uint64_t offset,
                      uint64_t horizon)
{
    ssize_t count = file_read(reading->file, reading->block, size, offset, horizon);

    return count < 0 ? (int)count : 0;
}

static int bytes_copy(struct content_reader *from, struct chunker *chunker,
                      struct audit_progress *progress)
{
    const struct span *spans = from->content->spans;
    size_t next = 0, count = from->content->span_count;
    int error = 0;

    for (size_t i = 0; i < from->readable.count && !error; i++) {
        struct byte_range range = from->readable.items[i];
        for (uint64_t at = range.start, end; at < range.end && !error; at = end) {
            /* Each checkpoint gets a new scanner, as the one before may be torn. */
            for (; next < count && spans[next].offset <= at; next++) {
                chunker_restart(chunker);
                content_resize(chunker->content, spans[next].offset);
            }
            end = min_u64(min_u64(at + BLOCK, range.end),
                          next < count ? spans[next].offset : UINT64_MAX);
            error = block_read(from, end - at, at, range.end);
            if (!error)
                error = chunker_write(chunker, from->block, end - at, at);
            audit_progress_add(progress, end - at);
        }
    }
    return error ? error : chunker_resize(chunker, from->content->size);
}

/* A chunker fills the short holes inside a checkpoint, and knows nothing of its spans. */
static int layout_copy(const struct content_reader *from, struct content *to)
{
    struct ranges holes = {0};

    int error = ranges_gaps(&from->readable, 0, from->content->size, &holes);
    for (size_t i = 0; i < holes.count && !error; i++)
        error = content_put(to, holes.items[i].start, holes.items[i].end - holes.items[i].start,
                            NULL, 0);
    ranges_free(&holes);
    for (size_t i = 0; i < from->content->span_count && !error; i++) {
        struct span span = from->content->spans[i];
        span.complete &= !ranges_overlap(&from->unreadable, span.offset, span.offset + span.length);
        error = content_add_span(to, &span);
    }
    return error;
}

int manifest_copy(struct audit *from, struct ref manifest, struct tree *to, struct ref *copy)
{
    struct state state = state_from_manifest(manifest, 0);
    struct chunker chunker = {0};
    struct content_reader reading;

    int error = reading_begin(&reading, from, &state);
    if (!error)
        error = content_new(&to->contents, to->writer, &chunker.content);
    if (!error)
        error = bytes_copy(&reading, &chunker, from->progress);
    if (!error) {
        chunker_seal(&chunker);
        error = layout_copy(&reading, chunker.content);
    }
    if (!error)
        error = manifest_save(chunker.content);
    if (!error)
        *copy = chunker.content->levels[chunker.content->depth - 1].ref;
    chunker_free(&chunker);
    content_unref(chunker.content);
    reading_end(&reading);
    return error;
}

/* Returns 1 if they differ. */
static int readings_differ(struct content_reader *a, struct content_reader *b,
                           struct audit_progress *progress)
{
    int result = a->content->size != b->content->size || !ranges_equal(&a->readable, &b->readable);

    for (size_t i = 0; i < a->readable.count && !result; i++) {
        struct byte_range range = a->readable.items[i];
        for (uint64_t at = range.start; at < range.end && !result; at += BLOCK) {
            size_t size = min_u64(BLOCK, range.end - at);
            result = block_read(a, size, at, range.end);
            if (!result)
                result = block_read(b, size, at, range.end);
            if (!result)
                result = memcmp(a->block, b->block, size) != 0;
            audit_progress_add(progress, size);
        }
    }
    return result;
}

int state_compare(struct audit *from, const struct state *state, struct audit *to,
                  const struct state *copy)
{
    struct content_reader old, new = {0};

    int result = reading_begin(&old, from, state);
    if (!result)
        result = reading_begin(&new, to, copy);
    if (!result)
        result = readings_differ(&old, &new, from->progress);
    reading_end(&old);
    reading_end(&new);
    return result > 0 ? fail(-EIO, "a file in %s differs from its original", log_path(to->log))
                      : result;
}
