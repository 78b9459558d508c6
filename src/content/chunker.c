#include "content/chunker.h"

enum {
    TENSOR_MIN = 2 << 10, /* A smaller one would not earn the overhead of its own chunk. */
    /* A mapped load first reads one 64 KiB buffer at each tensor's start, in one thread. The ends
     * of a large tensor are chunks of their own, so that this decodes little. */
    HEAD_SIZE = 80 << 10,
    FOOT_SIZE = 8 << 10,
    ZEROS_STEP = 64 << 10,
    ELEMENT_SIZE_MAX = 8,
};

/* Past this a gap is no sparse copy of a checkpoint. */
#define GAP_MAX (UINT64_C(64) << 30)

static void piece_seal(struct chunk **piece)
{
    if (*piece && (*piece)->info.size)
        chunk_submit(*piece);
    chunk_unref(*piece);
    *piece = NULL;
}

static int piece_add(struct stream *stream, struct chunk *piece, const uint8_t *data, size_t size,
                     uint64_t offset)
{
    size_t skip = piece->info.size;
    int error = chunk_fill(piece, data, size);

    return error ? error : content_put(stream->content, offset, size, piece, skip);
}

static void loose_seal(struct stream *stream)
{
    piece_seal(&stream->loose);
    stream->cutter = (struct cutter){0};
}

static const uint8_t *or_zeros(const uint8_t *data, size_t *size)
{
    static const uint8_t zeros[ZEROS_STEP];

    if (!data)
        *size = min_u64(*size, sizeof zeros);
    return data ? data : zeros;
}

int stream_patch(struct stream *stream, const uint8_t *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        size_t count = size - done;
        const uint8_t *from = or_zeros(data ? data + done : NULL, &count);
        bool cut = false;
        int error = 0;
        if (!stream->loose)
            error = chunk_new(stream->content->store, ELEMENT_BYTES, 0, 0, &stream->loose);
        if (error)
            return error;
        count = cutter_feed(&stream->cutter, from, count, &cut);
        error = count ? piece_add(stream, stream->loose, from, count, offset + done) : 0;
        if (error || cut)
            loose_seal(stream);
        if (error)
            return error;
        done += count;
    }
    return 0;
}

/* Starts the chunk for the bytes of a tensor from `done` to `end`, at the stream's position. */
static int tensor_start(struct stream *stream, const struct scan_run *run, uint64_t done,
                        uint64_t end)
{
    size_t zeros = stream->zeros;
    uint64_t start = done - zeros, facts[] = {run->name, run->element, run->total, start};
    enum element element = start % ELEMENT_SIZE_MAX ? ELEMENT_BYTES : run->element;

    for (size_t i = 0; i < COUNT_OF(facts); i++)
        facts[i] = htole64(facts[i]);
    stream->zeros = 0;
    int error = chunk_new(stream->content->store, element,
                          (uint32_t)hash_64(facts, sizeof facts, 0), end - start, &stream->tensor);
    if (!error && zeros)
        error = piece_add(stream, stream->tensor, NULL, zeros, stream->at - zeros);
    return error;
}

/* The first cut after `done` bytes of a tensor. */
static uint64_t piece_end(uint64_t done, uint64_t total)
{
    if (total < CHUNK_MAX)
        return total;
    uint64_t foot = (total - FOOT_SIZE) / FOOT_SIZE * FOOT_SIZE;
    if (done < HEAD_SIZE)
        return HEAD_SIZE;
    return done < foot ? min_u64(foot, (done / CHUNK_MAX + 1) * CHUNK_MAX) : total;
}

/* Takes a run of a tensor. Whole pieces of a hole stay one. */
static int tensor_add(struct stream *stream, const struct scan_run *run, const uint8_t *data)
{
    for (size_t taken = 0; taken < run->size;) {
        uint64_t done = run->done + taken;
        uint64_t end = piece_end(done, run->total);
        size_t count = min_u64(run->size - taken, end - done);
        int error = data && !stream->tensor ? tensor_start(stream, run, done, end) : 0;
        if (!error && stream->tensor)
            error =
                piece_add(stream, stream->tensor, data ? data + taken : NULL, count, stream->at);
        else
            stream->zeros += count;
        if (error)
            return error;
        if (done + count == end) {
            piece_seal(&stream->tensor);
            stream->zeros = 0;
        }
        stream->at += count;
        taken += count;
    }
    return 0;
}

static bool run_is_tensor(const struct scan_run *run)
{
    return run->tensor && run->total >= TENSOR_MIN && run->done < run->total &&
           run->size <= run->total - run->done;
}

/* Takes some of `size` bytes, or of a hole for NULL, at the stream's position. */
static int stream_step(struct stream *stream, const uint8_t *data, size_t size, size_t *loose)
{
    const uint8_t *fed = or_zeros(data, &size);
    struct scan_run run = {.size = size};

    if (stream->scanner)
        scanner_feed(stream->scanner, fed, size, &run);
    if (run_is_tensor(&run))
        return tensor_add(stream, &run, data);
    piece_seal(&stream->tensor);
    stream->zeros = 0;
    stream->at += run.size;
    *loose += run.size;
    return stream_patch(stream, data, run.size, stream->at - run.size);
}

/* Follows a writer that seeks over the zeros inside a checkpoint, as sparse copies do. */
static int stream_skip(struct stream *stream, uint64_t to)
{
    struct content *content = stream->content;
    uint64_t data = content_seek(content, stream->at, false);
    size_t loose = 0;
    int error = 0;

    if (to - stream->at > GAP_MAX || data < min_u64(to, content->size))
        return 0;
    while (stream->at < to && stream_unfinished(stream) && loose < CHUNK_MAX && !error)
        error = stream_step(stream, NULL, min_u64(to - stream->at, ZEROS_STEP), &loose);
    return error;
}

static void stream_start(struct stream *stream, uint64_t offset)
{
    if (stream->started)
        piece_seal(&stream->tensor);
    if (stream->scanner)
        scanner_free(stream->scanner);
    /* A checkpoint starts at the start or is appended. Short of memory, the cuts are only worse. */
    stream->scanner = !offset || offset == stream->content->size ? scanner_new() : NULL;
    stream->started = true;
    stream->at = offset;
    stream->zeros = 0;
}

/* Ends a call. After a failure the scanner is ahead of the content, so it starts anew. */
static int stream_pause(struct stream *stream, int error)
{
    stream->zeros = 0;
    if (error)
        stream_restart(stream);
    else if (store_crowded(stream->content->store))
        stream_seal(stream);
    return error;
}

int stream_write(struct stream *stream, const uint8_t *data, size_t size, uint64_t offset)
{
    size_t loose = 0;
    int error = 0;

    if (stream->started && offset < stream->at)
        return stream_pause(stream, stream_patch(stream, data, size, offset));
    if (stream->started && offset > stream->at)
        error = stream_skip(stream, offset);
    if (!error && (!stream->started || offset != stream->at))
        stream_start(stream, offset);
    while (!error && stream->at < offset + size)
        error =
            stream_step(stream, data + (stream->at - offset), offset + size - stream->at, &loose);
    return stream_pause(stream, error);
}

int stream_resize(struct stream *stream, uint64_t size)
{
    int error = 0;

    if (size < stream->at)
        stream_restart(stream);
    else if (stream->started && stream->at == stream->content->size)
        error = stream_skip(stream, size); /* A sparse copy ends so, if its file ends in zeros. */
    if (!error)
        content_resize(stream->content, size);
    return stream_pause(stream, error);
}

bool stream_unfinished(const struct stream *stream)
{
    return stream->scanner && scanner_unfinished(stream->scanner);
}

bool stream_undecided(const struct stream *stream)
{
    /* Further on, a scanner has merely started anew. */
    return stream->scanner && stream->at < KIB && scanner_undecided(stream->scanner) &&
           content_seek(stream->content, stream->at, false) == stream->content->size;
}

void stream_seal(struct stream *stream)
{
    piece_seal(&stream->tensor);
    loose_seal(stream);
}

void stream_restart(struct stream *stream)
{
    stream_seal(stream);
    stream_free(stream);
}

void stream_free(struct stream *stream)
{
    if (stream->scanner)
        scanner_free(stream->scanner);
    chunk_unref(stream->tensor);
    chunk_unref(stream->loose);
    *stream = (struct stream){.content = stream->content};
}
