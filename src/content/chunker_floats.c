/* Bytes that the scanner takes for no tensor: runs of floats, and all the rest.
 *
 * A piece of a run is held, in a chunk that is not meant to be submitted, until its end is known.
 * If it turns out to be floats it moves to a chunk of their type. If not, it joins the other bytes
 * in its turn, which are then cut as if it had never been held. */
#include "content/chunker.h"

enum {
    /* A run ends somewhere in the header that follows it, and a base must have the same size. So
     * the floats of a piece end at a multiple of this, which also leaves that header out. */
    GRAIN = 2 << 10,
    FLOATS_MIN = 8 << 10, /* Fewer would not earn the overhead of their own chunk. */
};

static int other_add(struct chunker *chunker, const uint8_t *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        bool cut = false;
        size_t count = cutter_feed(&chunker->cutter, data + done, size - done, &cut);
        int error = piece_add(chunker, &chunker->other, data + done, count, offset + done);
        if (error || cut)
            piece_seal(&chunker->other);
        if (error)
            return error;
        done += count;
    }
    return 0;
}

static int floats_add(struct chunker *chunker, const uint8_t *data, size_t size, uint64_t offset)
{
    return piece_add(chunker, &chunker->runs.floats, data, size, offset);
}

/* Moves the held bytes in a range, but for those that were overwritten or cut off meanwhile. */
static int held_move(struct chunker *chunker, uint64_t from, uint64_t to, piece_sink *sink)
{
    int error = 0;

    while (from < to && !error) {
        struct chunk_slice slice = content_slice(chunker->content, from, to - from);
        if (slice.chunk == chunker->runs.held)
            error = range_move(chunker, from, from + slice.length, sink);
        chunk_unref(slice.chunk);
        from = slice.length ? from + slice.length : to;
    }
    return error;
}

/* There are no names here. What the next save repeats, however long its headers are, is about how
 * many floats came before. That narrows the search for a base, which goes by content. */
static uint32_t floats_key(const struct runs *runs, size_t size)
{
    return (uint32_t)HASH_OF((runs->passed + CHUNK_MAX / 2) / CHUNK_MAX, size);
}

static int held_place(struct chunker *chunker, size_t least)
{
    struct runs *runs = &chunker->runs;
    const size_t held = runs->held->info.size, foot = runs->done % GRAIN;
    const size_t size = held > foot ? (held - foot) / GRAIN * GRAIN : 0;
    const uint64_t from = runs->at - held, end = runs->at - foot, start = end - size;

    enum element element =
        size < least ? ELEMENT_BYTES : run_element(runs->held, start - from, size);
    if (element == ELEMENT_BYTES)
        return held_move(chunker, from, runs->at, other_add);
    int error = held_move(chunker, from, start, other_add);
    if (!error)
        error = chunk_new(chunker->content->store, element, floats_key(runs, size), size,
                          &runs->floats);
    if (!error) {
        runs->floats->info.guessed = true;
        error = held_move(chunker, start, end, floats_add);
    }
    piece_seal(&runs->floats);
    return error ? error : held_move(chunker, end, runs->at, other_add);
}

/* Ends the held piece, which needs `least` bytes to be taken for floats. */
static void piece_close(struct chunker *chunker, size_t least)
{
    struct runs *runs = &chunker->runs;

    if (!runs->held)
        return;
    size_t size = runs->held->info.size;
    /* The writes have succeeded, and the held chunk has claimed its room, so that will do. */
    if (held_place(chunker, least))
        piece_seal(&runs->held);
    chunk_unref(runs->held);
    runs->held = NULL;
    runs->passed += size;
}

/* The same, where the writes end and not the run. A short stretch inside the file is then likely a
 * few rows of an array, which are merged with their neighbours later if they stay plain bytes. */
static void piece_break(struct chunker *chunker)
{
    const struct runs *runs = &chunker->runs;
    bool rows = runs->finder.done < SMALL_EXTENT && runs->at < chunker->content->size;

    piece_close(chunker, rows ? SMALL_EXTENT : FLOATS_MIN);
}

/* Takes a prefix of the bytes at the finder's position. */
static int runs_step(struct chunker *chunker, const uint8_t *data, size_t size)
{
    struct runs *runs = &chunker->runs;
    struct run_part part = run_finder_feed(&runs->finder, data, size);

    if (!part.body || !part.done)
        piece_close(chunker, FLOATS_MIN);
    int error = part.body ? piece_add(chunker, &runs->held, data, part.size, runs->at)
                          : other_add(chunker, data, part.size, runs->at);
    if (error)
        piece_seal(&runs->held);
    runs->at += part.size;
    runs->done = part.done + part.size;
    return error;
}

int chunker_patch(struct chunker *chunker, const uint8_t *data, size_t size, uint64_t offset)
{
    struct runs *runs = &chunker->runs;
    int error = 0;

    if (offset != runs->at) {
        piece_break(chunker);
        runs->finder = (struct run_finder){0};
        runs->at = offset;
    }
    while (runs->at < offset + size && !error) {
        size_t done = runs->at - offset, count = size - done;
        const uint8_t *from = bytes_or_zeros(data ? data + done : NULL, &count);
        error = runs_step(chunker, from, count);
    }
    return error;
}

void runs_flush(struct chunker *chunker)
{
    struct runs *runs = &chunker->runs;
    const struct run_finder finder = runs->finder;
    const uint64_t at = runs->at;

    staging_settle(chunker);
    piece_break(chunker);
    if (at == chunker->at) { /* Staged bytes came in between, but the writer goes on from here. */
        runs->finder = finder;
        runs->at = at;
    }
}
