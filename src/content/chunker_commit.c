/* What a commit does to a content: find its checkpoints, then write a manifest or make a tail. */
#include "content/chunker.h"

enum {
    /* Tails stay in memory for as long as the archive is open, so only these go into commits. */
    INLINE_FILE_MAX = 128,
    INLINE_APPEND_MAX = 1024,
};

static int span_found(void *context, const struct span *span)
{
    return content_add_span(context, span);
}

/* Lists where writers began to append after `from`: at the torn spans, and then the newest one. */
static size_t appends_list(struct chunker *chunker, size_t first_span, uint64_t from, uint64_t same,
                           uint64_t *appends)
{
    const struct content *content = chunker->content;
    size_t count = 0;

    for (size_t i = first_span; i < content->span_count; i++) {
        const struct span *span = &content->spans[i];
        if (span->format && span->offset > from && span->offset <= same)
            appends[count++] = span->offset;
    }
    if (chunker->appended > same)
        chunker->appended = 0;
    if (chunker->appended > (count ? appends[count - 1] : from))
        appends[count++] = chunker->appended;
    return count;
}

static int spans_update(struct chunker *chunker, uint64_t same)
{
    struct content *content = chunker->content;
    struct byte_source source = content_source(content);
    size_t kept = content->span_count;
    uint64_t from = 0;

    for (; kept; kept--) {
        const struct span *span = &content->spans[kept - 1];
        if (span->complete && span->offset + span->length <= same) {
            from = span->offset + span->length;
            break;
        }
    }
    uint64_t *appends = calloc(content->span_count - kept + 1, sizeof *appends);
    if (!appends)
        return fail_memory();
    size_t count = appends_list(chunker, kept, from, same, appends);
    content->span_count = kept;
    content->spans_saved = min_u64(content->spans_saved, kept);
    /* A saver that set the size first and then died has left a hole, not a whole checkpoint. */
    if (chunker_unfinished(chunker) && chunker->at > from &&
        content_seek(content, chunker->at, false) == content->size)
        source.size = min_u64(chunker->at, content->size);
    struct file_history history = {appends, count, &content->notes, same};
    int error = find_appended_checkpoints(&source, from, &history, span_found, content);
    free(appends);
    return error == -EDAMAGED ? 0 : error; /* Old damage must not keep new bytes out. */
}

/* Turns the bytes from `start` to the end into a tail, which replaces the chunks being filled. */
static int tail_make(struct chunker *chunker, uint64_t start, struct state *state)
{
    struct content *content = chunker->content;
    size_t size = content->size - start;

    if (size) {
        state->tail = malloc(size);
        if (!state->tail)
            return fail_memory();
        state->tail_size = (uint16_t)size;
        int error = content_source(content).read(content, state->tail, size, start, start + size);
        if (error)
            return error;
        struct chunk *tail = chunk_inline(content->store, state->tail, size);
        error = tail ? content_put(content, start, size, tail, 0) : fail_memory();
        chunk_unref(tail);
        if (error)
            return error;
    }
    chunker_drop(chunker);
    if (!start) {
        pthread_mutex_lock(&content->lock);
        content->depth = content->manifest_size = content->manifest_spans = content->saved = 0;
        content->kept = 0;
        pthread_mutex_unlock(&content->lock);
    }
    return 0;
}

/* Moves what is left of a tail into a chunk that will be stored. */
static int tail_store(struct chunker *chunker)
{
    struct content *content = chunker->content;
    uint8_t bytes[TAIL_MAX];
    int error = 0;

    for (size_t i = content_find(content, content->saved); i < content->count && !error;) {
        struct extent extent = content->extents[i++];
        if (extent.chunk->state != CHUNK_INLINE)
            continue;
        error = chunk_read(extent.chunk, bytes, extent.length, extent.skip);
        if (!error)
            error = chunker_patch(chunker, bytes, extent.length, extent.offset);
        i = content_find(content, extent.offset + extent.length);
    }
    return error;
}

static bool append_is_tiny(const struct content *content, uint64_t same)
{
    return same && !content->manifest_spans && content->saved == content->manifest_size &&
           content->size - same <= INLINE_APPEND_MAX &&
           content->size - content->manifest_size <= TAIL_MAX;
}

int chunker_commit(struct chunker *chunker, uint64_t same, bool may_inline, struct state *state)
{
    struct content *content = chunker->content;

    *state = (struct state){0};
    same = min_u64(same, content->size);
    int error = spans_update(chunker, same);
    if (error)
        return error;
    may_inline &= !content->span_count;
    if (may_inline && content->size <= INLINE_FILE_MAX) {
        error = tail_make(chunker, 0, state);
    } else if (may_inline && append_is_tiny(content, same)) {
        error = tail_make(chunker, content->manifest_size, state);
    } else {
        error = tail_store(chunker);
        chunker_flush(chunker);
        if (!error)
            error = manifest_save(content);
    }
    if (error)
        state_free(state);
    else
        state_describe(state, content);
    return error;
}
