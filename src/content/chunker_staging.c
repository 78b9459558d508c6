/* Bytes that cannot be cut yet: those written out of order, and the end of a tensor whose length
 * comes after its data.
 *
 * They are staged, in chunks that are read like any others but are not meant to be submitted. Later
 * they move to their real chunks in the order of the file, so that it reads in one pass. Pieces
 * that commits have kept apart are merged then too, if they earn the rewriting. */
#include "content/chunker.h"

#define STAGED_MAX (256 * MIB)
/* Writes that follow each other for so long make good chunks as they come. */
#define STREAK_MIN (512 * KIB)
/* A run of extents, each below SMALL_EXTENT, is merged if it is this long and has this many. */
#define RUN_SIZE_MIN (2 * SMALL_EXTENT)
enum {
    RUN_EXTENTS_MIN = 8,
    REWRITE_MAX = 3, /* Bytes that a merge may write for each scattered one. */
    SIBLING_REACH = 8,
};

int staging_add(struct chunker *chunker, const uint8_t *data, size_t size, uint64_t offset)
{
    struct staging *staging = &chunker->staging;
    int error = 0;

    staging->range.start = staging->range.end ? min_u64(staging->range.start, offset) : offset;
    staging->range.end = max_u64(staging->range.end, offset + size);
    for (size_t done = 0, count; done < size && !error; done += count) {
        if (staging->chunk && staging->chunk->info.size == CHUNK_MAX) {
            chunk_unref(staging->chunk); /* It lasts for as long as an extent shows it. */
            staging->chunk = NULL;
        }
        count = min_u64(size - done, CHUNK_MAX - (staging->chunk ? staging->chunk->info.size : 0));
        error = piece_add(chunker, &staging->chunk, data + done, count, offset + done);
    }
    return error;
}

static bool is_staged(const struct chunker *chunker, const struct extent *extent)
{
    const struct chunk *chunk = extent->chunk;

    return chunk->state == CHUNK_FILLING && chunk != chunker->tensor && chunk != chunker->other &&
           chunk != chunker->runs.held;
}

/* The first stretch of staged bytes in a range. It is empty if there is none. */
static struct byte_range staged_next(const struct chunker *chunker, uint64_t from, uint64_t to)
{
    const struct content *content = chunker->content;
    struct byte_range found = {to, to};

    for (size_t i = content_find(content, from); i < content->count; i++) {
        const struct extent *extent = &content->extents[i];
        bool begun = found.start < to, staged = is_staged(chunker, extent);
        if (extent->offset >= to || (begun && (!staged || extent->offset != found.end)))
            break;
        if (staged)
            found = (struct byte_range){begun ? found.start : max_u64(from, extent->offset),
                                        min_u64(to, extent->offset + extent->length)};
    }
    return found;
}

static int staged_move(struct chunker *chunker, uint64_t from, uint64_t to)
{
    int error = 0;

    while (from < to && !error) {
        struct byte_range staged = staged_next(chunker, from, to);
        error = range_move(chunker, staged.start, staged.end, chunker_patch);
        from = staged.end;
    }
    return error;
}

static bool may_merge(const struct chunker *chunker, const struct extent *extent)
{
    const struct chunk_info *info = &extent->chunk->info;
    bool whole_tensor_piece = info->key && extent->length == info->size;

    return is_staged(chunker, extent) || (extent->length < SMALL_EXTENT && !whole_tensor_piece);
}

/* Whether the extent at `index` and the one before it belong to one run. */
static bool run_continues(const struct chunker *chunker, size_t index)
{
    const struct extent *extent = &chunker->content->extents[index], *before = extent - 1;

    return before->offset + before->length == extent->offset && may_merge(chunker, before) &&
           may_merge(chunker, extent);
}

/* Whether an extent is what patches have left of a longer one. */
static bool has_sibling(const struct content *content, size_t index)
{
    const struct extent *extent = &content->extents[index];
    size_t end = min_u64(index + SIBLING_REACH + 1, content->count);

    for (size_t i = index - min_u64(index, SIBLING_REACH); i < end; i++) {
        const struct extent *near = &content->extents[i];
        if (i != index && near->offset - near->skip == extent->offset - extent->skip &&
            (near->chunk == extent->chunk ||
             (near->chunk->state == CHUNK_STORED && extent->chunk->state == CHUNK_STORED &&
              ref_equal(near->chunk->info.ref, extent->chunk->info.ref))))
            return true;
    }
    return false;
}

/* Whether an extent was written as a small piece, and costs a reader a chunk of others or a seek
 * backwards. Merged bytes are not, so each written byte pays for one merge. */
static bool is_scattered(const struct content *content, size_t index)
{
    const struct extent *extent = &content->extents[index];
    const struct chunk *chunk = extent->chunk, *before = index ? extent[-1].chunk : chunk;
    bool backwards = chunk->state == CHUNK_STORED && before->state == CHUNK_STORED &&
                     chunk->info.ref.offset < before->info.ref.offset;

    return extent->length <= SMALL_EXTENT / 2 &&
           (backwards || extent->length <= chunk->info.size / 4) && !has_sibling(content, index);
}

/* Finds the run that the extent at `first` lies in, and says whether it is to be merged. */
static bool run_find(const struct chunker *chunker, size_t first, struct byte_range *run)
{
    const struct content *content = chunker->content;
    uint64_t scattered = 0;

    while (first && run_continues(chunker, first))
        first--;
    size_t next = first;
    do {
        const struct extent *extent = &content->extents[next];
        if (is_staged(chunker, extent) || is_scattered(content, next))
            scattered += extent->length;
        *run = (struct byte_range){content->extents[first].offset, extent->offset + extent->length};
    } while (++next < content->count && run_continues(chunker, next));
    uint64_t size = run->end - run->start;
    return size >= RUN_SIZE_MIN && next - first >= RUN_EXTENTS_MIN &&
           size <= REWRITE_MAX * scattered;
}

void staging_settle(struct chunker *chunker)
{
    struct content *content = chunker->content;
    const struct byte_range all = chunker->staging.range;
    int error = 0;

    chunk_unref(chunker->staging.chunk);
    chunker->staging = (struct staging){0};
    for (uint64_t at = all.start; !error;) {
        struct byte_range run, staged = staged_next(chunker, at, all.end);
        if (staged.start == staged.end)
            return;
        if (run_find(chunker, content_find(content, staged.start), &run))
            error = range_move(chunker, max_u64(run.start, at == all.start ? 0 : at), run.end,
                               chunker_patch);
        else
            error = staged_move(chunker, staged.start, run.end);
        at = run.end;
    }
    /* The writes have succeeded, and their chunks have claimed their room, so those will do. */
    for (size_t i = content_find(content, all.start); i < content->count; i++)
        if (is_staged(chunker, &content->extents[i]))
            chunk_submit(content->extents[i].chunk);
}

int staging_write(struct chunker *chunker, const uint8_t *data, size_t size, uint64_t offset)
{
    struct staging *staging = &chunker->staging;

    if (staging->size >= STAGED_MAX)
        staging_settle(chunker);
    uint64_t start = offset == staging->streak.end ? staging->streak.start : offset;
    staging->streak = (struct byte_range){start, offset + size};
    int error = 0;
    if (offset + size - start < STREAK_MIN) {
        staging->size += size;
        error = staging_add(chunker, data, size, offset);
        if (!error)
            return 0;
    } else if (offset - start < STREAK_MIN) {
        error = staged_move(chunker, start, offset);
    }
    if (error) /* Staged bytes claim their whole size on the disk, and may take less once coded. */
        staging_settle(chunker);
    return chunker_patch(chunker, data, size, offset);
}
