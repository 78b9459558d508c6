/* Following a writer, and cutting at the tensors that the scanner finds. */
#include "content/chunker.h"

enum {
    TENSOR_MIN = 2 << 10, /* A smaller one would not earn the overhead of its own chunk. */
    /* A mapped load first reads one 64 KiB buffer at each tensor's start, in one thread. The ends
     * of a large tensor are chunks of their own, so that this decodes little. */
    HEAD_SIZE = 80 << 10,
    FOOT_SIZE = 8 << 10,
    FOOT_MAX = 2 * FOOT_SIZE, /* That of float32, whose head is twice as large too. */
    GUESS_SIZE = 16 << 10,
    /* A piece that a commit split is stored again as a whole, while that adds no more than one
     * chunk and this share. A writer who commits more often is cut at its commits. */
    REPEAT_SHARE = 16,
};

/* A longer seek is not taken for a sparse copy that skips zeros inside a checkpoint. */
#define GAP_MAX (UINT64_C(64) << 30)

static int tensor_put(struct chunker *chunker, const uint8_t *data, size_t size, uint64_t offset)
{
    return piece_add(chunker, &chunker->tensor, data, size, offset);
}

/* Starts the chunk for a tensor's bytes up to `end`, of which `done` lie before the chunker's
 * position, and fills it with those that are behind. */
static int tensor_start(struct chunker *chunker, const struct scan_run *run, uint64_t done,
                        uint64_t end)
{
    uint64_t start = done - chunker->behind, from = chunker->at - chunker->behind;
    uint64_t facts[] = {run->name, run->element, run->total, start};
    uint64_t size = min_u64(chunker->behind, end - start);

    for (size_t i = 0; i < COUNT_OF(facts); i++)
        facts[i] = htole64(facts[i]);
    chunker->behind -= size;
    int error = chunk_new(chunker->content->store, piece_element(run->element, start),
                          (uint32_t)hash_64(facts, sizeof facts, 0), end - start, &chunker->tensor);
    return error ? error : range_move(chunker, from, from + size, tensor_put);
}

/* A float32 tensor and its copy in 16 bits are cut at the same elements, so that their chunks are
 * twins. */
uint64_t piece_end(enum element element, uint64_t done, uint64_t total)
{
    uint64_t piece = cast_exists(ELEMENT_F32, element) ? CHUNK_MAX / 2 : CHUNK_MAX;
    uint64_t scale = element == ELEMENT_F32 ? 2 : 1;

    if (total <= piece)
        return total;
    uint64_t foot = (total / (scale * FOOT_SIZE) - 1) * scale * FOOT_SIZE;
    if (done < scale * HEAD_SIZE)
        return scale * HEAD_SIZE;
    return done < foot ? min_u64(foot, (done / piece + 1) * piece) : total;
}

/* Takes a run of a tensor. A chunk that would lie wholly in a hole is left as a hole. */
static int tensor_add(struct chunker *chunker, const struct scan_run *run, const uint8_t *data)
{
    for (size_t taken = 0; taken < run->size;) {
        uint64_t done = run->done + taken;
        uint64_t end = piece_end(run->element, done, run->total);
        size_t count = min_u64(run->size - taken, end - done);
        int error = data && !chunker->tensor ? tensor_start(chunker, run, done, end) : 0;
        if (!error && chunker->tensor)
            error = tensor_put(chunker, data ? data + taken : NULL, count, chunker->at);
        else
            chunker->behind += count;
        if (error)
            return error;
        if (done + count == end) {
            piece_seal(&chunker->tensor);
            chunker->behind = 0;
        }
        chunker->at += count;
        taken += count;
    }
    return 0;
}

/* Judges by the staged bytes at a tensor's start whether it has 16 bits, since its cuts depend on
 * that. If they cannot be read, it keeps the scanner's type. */
static void element_guess(struct chunker *chunker, uint64_t start)
{
    uint8_t front[GUESS_SIZE];

    if (content_read(chunker->content, front, sizeof front, start) != sizeof front)
        return;
    struct chunk *sample = chunk_inline(chunker->content->store, front, sizeof front);
    enum element element = sample ? run_element(sample, 0, sizeof front) : ELEMENT_BYTES;
    chunk_unref(sample);
    if (cast_exists(ELEMENT_F32, element))
        chunker->guessed = element;
}

/* Takes a run of a tensor whose length comes after its data. Bytes are staged until it is certain
 * where piece_end() would have cut them. */
static int unsized_add(struct chunker *chunker, struct scan_run *run, const uint8_t *data)
{
    const uint64_t seen = run->done + run->size;
    const uint64_t total = run->excess ? seen - run->excess : SCAN_TOTAL_UNKNOWN;
    int error = data ? staging_add(chunker, data, run->size, chunker->at) : 0;

    chunker->at += run->size;
    chunker->behind += run->size;
    if (!run->done)
        chunker->guessed = run->element;
    if (!error && run->done < GUESS_SIZE && seen >= GUESS_SIZE)
        element_guess(chunker, chunker->at - seen);
    run->element = chunker->guessed;
    while (!error && total >= TENSOR_MIN && seen - chunker->behind < total) {
        uint64_t done = seen - chunker->behind, end = piece_end(run->element, done, total);
        uint64_t from = chunker->at - chunker->behind;
        if (!run->excess && seen < max_u64(end, CHUNK_MAX) + 2 * (uint64_t)FOOT_MAX)
            break;
        if (content_seek(chunker->content, from, false) <
            min_u64(from + end - done, chunker->content->size))
            error = tensor_start(chunker, run, seen, end);
        else
            chunker->behind -= end - done;
        piece_seal(&chunker->tensor);
    }
    if (!error && run->excess) {
        error = range_move(chunker, chunker->at - chunker->behind, chunker->at, chunker_patch);
        chunker->behind = 0;
    }
    return error;
}

static bool run_is_tensor(const struct scan_run *run)
{
    return run->tensor && run->total >= TENSOR_MIN && run->done < run->total &&
           run->size <= run->total - run->done;
}

/* Takes some of `size` bytes, or of a hole for NULL, at the chunker's position. */
static int chunker_step(struct chunker *chunker, const uint8_t *data, size_t size, size_t *other)
{
    const uint8_t *fed = bytes_or_zeros(data, &size);
    struct scan_run run = {.size = size};

    if (chunker->scanner)
        scanner_feed(chunker->scanner, fed, size, &run);
    if (run_is_tensor(&run)) {
        chunker->streamed += run.size;
        return run.total == SCAN_TOTAL_UNKNOWN ? unsized_add(chunker, &run, data)
                                               : tensor_add(chunker, &run, data);
    }
    piece_seal(&chunker->tensor);
    chunker->behind = 0;
    chunker->at += run.size;
    *other += run.size;
    return chunker_patch(chunker, data, run.size, chunker->at - run.size);
}

/* Follows a writer that seeks over the zeros inside a checkpoint, as sparse copies do. */
static int chunker_skip(struct chunker *chunker, uint64_t to)
{
    struct content *content = chunker->content;
    uint64_t data = content_seek(content, chunker->at, false);
    size_t other = 0;
    int error = 0;

    if (to - chunker->at > GAP_MAX || data < min_u64(to, content->size))
        return 0;
    while (chunker->at < to && chunker_unfinished(chunker) && other < CHUNK_MAX && !error)
        error = chunker_step(chunker, NULL, min_u64(to - chunker->at, CHUNK_MAX), &other);
    return error;
}

static void chunker_start(struct chunker *chunker, uint64_t offset)
{
    if (chunker->started)
        piece_seal(&chunker->tensor);
    scanner_free(chunker->scanner);
    /* A checkpoint starts at the start or is appended. Without a scanner, cuts are only worse. */
    chunker->scanner = !offset || offset == chunker->content->size ? scanner_new() : NULL;
    chunker->started = true;
    chunker->at = offset;
    chunker->behind = 0;
}

/* Ends a call. After a failure the scanner is ahead of the content, so it starts anew. */
static int chunker_pause(struct chunker *chunker, int error)
{
    if (error)
        chunker_restart(chunker);
    else if (store_crowded(chunker->content->store))
        chunker_seal(chunker);
    return error;
}

void chunker_new_writer(struct chunker *chunker, uint64_t offset)
{
    if (offset != chunker->content->size)
        return;
    /* A child of a killed job may have kept the file open, and so the scanner of the torn save. */
    if (chunker_unfinished(chunker))
        chunker_restart(chunker);
    chunker->appended = offset;
}

int chunker_write(struct chunker *chunker, const uint8_t *data, size_t size, uint64_t offset)
{
    size_t other = 0;
    int error = 0;

    if (chunker->started && offset < chunker->at)
        return chunker_pause(chunker, staging_write(chunker, data, size, offset));
    if (chunker->started && offset > chunker->at)
        error = chunker_skip(chunker, offset);
    if (!error && (!chunker->started || offset != chunker->at))
        chunker_start(chunker, offset);
    if (!error && !chunker->scanner) {
        chunker->at += size;
        error = staging_write(chunker, data, size, offset);
    }
    while (!error && chunker->at < offset + size)
        error = chunker_step(chunker, data + (chunker->at - offset), offset + size - chunker->at,
                             &other);
    return chunker_pause(chunker, error);
}

int chunker_resize(struct chunker *chunker, uint64_t size)
{
    int error = 0;

    if (size < chunker->at)
        chunker_restart(chunker);
    else if (chunker->started && chunker->at == chunker->content->size)
        error = chunker_skip(chunker, size); /* As a sparse copy does for final zeros. */
    if (!error)
        content_resize(chunker->content, size);
    return chunker_pause(chunker, error);
}

bool chunker_unfinished(const struct chunker *chunker)
{
    return chunker->scanner && scanner_unfinished(chunker->scanner);
}

bool chunker_undecided(const struct chunker *chunker)
{
    /* Later in a file, an undecided scanner is only one that was restarted. */
    return chunker->scanner && chunker->at < KIB && scanner_undecided(chunker->scanner) &&
           content_seek(chunker->content, chunker->at, false) == chunker->content->size;
}

void chunker_flush(struct chunker *chunker)
{
    uint64_t begun = chunker->tensor ? chunker->tensor->info.size : chunker->behind;
    bool repeats = chunker->repeated + begun <= CHUNK_MAX + chunker->streamed / REPEAT_SHARE;

    piece_seal(&chunker->tensor);
    runs_flush(chunker);
    piece_seal(&chunker->other);
    chunker->behind = repeats ? begun : 0;
    chunker->repeated += chunker->behind;
}

void chunker_seal(struct chunker *chunker)
{
    chunker_flush(chunker);
    chunker->behind = 0;
    chunker->cutter = (struct cutter){0};
}

void chunker_restart(struct chunker *chunker)
{
    uint64_t appended = chunker->appended;

    chunker_seal(chunker);
    chunker_free(chunker);
    chunker->appended = appended;
}

void chunker_drop(struct chunker *chunker)
{
    chunk_unref(chunker->tensor);
    chunk_unref(chunker->other);
    chunk_unref(chunker->staging.chunk);
    chunk_unref(chunker->runs.held);
    chunker->tensor = chunker->other = chunker->runs.held = NULL;
    chunker->staging = (struct staging){0};
    chunker->cutter = (struct cutter){0};
}

void chunker_free(struct chunker *chunker)
{
    scanner_free(chunker->scanner);
    chunker_drop(chunker);
    *chunker = (struct chunker){.content = chunker->content};
}
