#include "checkpoint/range_reader.h"

#include "base/error.h"

#include <stdlib.h>
#include <zlib.h>

/* The window lets reads arrive a little out of order. Bookmarks bound a longer way back. */
#define WINDOW_SIZE (2 * MIB)
#define INPUT_SIZE (32 * KIB)
enum { BOOKMARKS = 32, INPUT_FIRST = 256 };

struct place {
    uint64_t taken, made; /* Coded bytes used, and the bytes that they gave. */
    z_stream *zlib;       /* On the heap, because zlib's state points back at it. */
    uint8_t lead;         /* The first half of a two-byte character, or 0. */
};

struct decoder {
    struct coded coded;
    struct place now, bookmarks[BOOKMARKS];
    size_t bookmark_count;
    uint64_t spacing;
    size_t input_at, input_size;
    size_t filled; /* The window ends at now.made. */
    uint8_t input[INPUT_SIZE], window[WINDOW_SIZE];
};

static void place_free(struct place *place)
{
    if (place->zlib)
        inflateEnd(place->zlib);
    free(place->zlib);
    *place = (struct place){0};
}

/* Makes `to` a copy of `from`, or the start if that is NULL. */
static int place_set(struct place *to, const struct place *from, enum coding coding)
{
    place_free(to);
    if (from)
        *to = (struct place){from->taken, from->made, NULL, from->lead};
    if (coding != CODING_DEFLATE)
        return 0;
    to->zlib = calloc(1, sizeof *to->zlib);
    if (to->zlib &&
        (from ? inflateCopy(to->zlib, from->zlib) : inflateInit2(to->zlib, -MAX_WBITS)) == Z_OK)
        return 0;
    free(to->zlib);
    to->zlib = NULL;
    return fail_memory();
}

static void decoder_clear(struct decoder *decoder)
{
    place_free(&decoder->now);
    while (decoder->bookmark_count)
        place_free(&decoder->bookmarks[--decoder->bookmark_count]);
    decoder->coded = (struct coded){.coding = CODING_COUNT};
}

static int decoder_rewind(struct decoder *decoder, const struct place *place)
{
    decoder->input_at = decoder->input_size = decoder->filled = 0;
    return place_set(&decoder->now, place, decoder->coded.coding);
}

/* Moves to the best known place at or before `offset`. */
static int decoder_seek(struct decoder *decoder, const struct coded *coded, uint64_t offset)
{
    const struct place *best = NULL;

    if (decoder->coded.coding != coded->coding || decoder->coded.packed.in != coded->packed.in ||
        decoder->coded.packed.offset != coded->packed.offset ||
        decoder->coded.packed.size != coded->packed.size) {
        decoder_clear(decoder);
        decoder->coded = *coded;
        decoder->spacing = 4 * MIB;
        return decoder_rewind(decoder, NULL);
    }
    for (size_t i = 0; i < decoder->bookmark_count && decoder->bookmarks[i].made <= offset; i++)
        best = &decoder->bookmarks[i];
    if (offset < decoder->now.made - decoder->filled || (best && best->made > decoder->now.made))
        return decoder_rewind(decoder, best);
    return 0;
}

static int decoder_bookmark(struct decoder *decoder)
{
    size_t count = decoder->bookmark_count;

    if (decoder->now.made < (count ? decoder->bookmarks[count - 1].made : 0) + decoder->spacing)
        return 0;
    if (count == BOOKMARKS) {
        count /= 2;
        for (size_t i = 0; i < count; i++) {
            place_free(&decoder->bookmarks[2 * i]);
            decoder->bookmarks[i] = decoder->bookmarks[2 * i + 1];
        }
        decoder->spacing *= 2;
    }
    decoder->bookmarks[count] = (struct place){0};
    decoder->bookmark_count = count + 1;
    return place_set(&decoder->bookmarks[count], &decoder->now, decoder->coded.coding);
}

/* Both decode up to `*made` bytes from `*used`, and set them to what they did. */
static int latin1_decode(struct place *place, const uint8_t *in, size_t *used, uint8_t *out,
                         size_t *made)
{
    size_t i = 0, count = 0;
    uint8_t lead = place->lead;

    for (; i < *used && count < *made; i++) {
        if (lead ? (in[i] & 0xc0) != 0x80 : in[i] >= 0x80 && (in[i] & 0xfe) != 0xc2)
            return -EILSEQ;
        if (in[i] < 0xc0)
            out[count++] = (uint8_t)(lead ? lead << 6 | (in[i] & 0x3f) : in[i]);
        lead = in[i] < 0xc0 ? 0 : in[i];
    }
    place->lead = lead;
    *used = i;
    *made = count;
    return 0;
}

static int deflate_decode(struct place *place, uint8_t *in, size_t *used, uint8_t *out,
                          size_t *made)
{
    z_stream *zlib = place->zlib;

    zlib->next_in = in;
    zlib->avail_in = (uInt)*used;
    zlib->next_out = out;
    zlib->avail_out = (uInt)*made;
    int result = inflate(zlib, Z_NO_FLUSH);
    *used -= zlib->avail_in;
    *made -= zlib->avail_out;
    if (result == Z_MEM_ERROR)
        return fail_memory();
    return result == Z_OK || result == Z_STREAM_END ? 0 : -EILSEQ;
}

/* Adds up to `wanted` bytes to the window. */
static int decoder_advance(struct stream *stream, struct decoder *decoder, uint64_t wanted)
{
    struct place *now = &decoder->now;
    int error = decoder_bookmark(decoder);

    if (!error && decoder->input_at == decoder->input_size) {
        /* It starts small, so that reading a header stays clear of the data behind it. */
        uint64_t size = min_u64(INPUT_SIZE, max_u64(INPUT_FIRST, now->taken));
        decoder->input_at = 0;
        decoder->input_size = min_u64(size, decoder->coded.packed.size - now->taken);
        error = stream_read(stream, &decoder->coded.packed, decoder->input, decoder->input_size,
                            now->taken);
    }
    if (error)
        return error;
    if (decoder->filled == WINDOW_SIZE) {
        decoder->filled = WINDOW_SIZE / 2;
        memcpy(decoder->window, decoder->window + decoder->filled, decoder->filled);
    }
    uint8_t *in = decoder->input + decoder->input_at, *out = decoder->window + decoder->filled;
    size_t used = decoder->input_size - decoder->input_at;
    size_t made = min_u64(wanted, WINDOW_SIZE - decoder->filled);
    error = now->zlib ? deflate_decode(now, in, &used, out, &made)
                      : latin1_decode(now, in, &used, out, &made);
    if (error == -EILSEQ || (!error && !used && !made)) {
        stream->malformed = true;
        return fail(-EIO, "compressed or text-coded data in the checkpoint is malformed");
    }
    decoder->input_at += used;
    decoder->filled += made;
    now->taken += used;
    now->made += made;
    return error;
}

static int stream_decode(struct stream *stream, const struct coded *coded, uint8_t *data,
                         size_t size, uint64_t offset)
{
    struct decoder *decoder = stream->decoders[coded->coding];

    if (!decoder) {
        decoder = stream->decoders[coded->coding] = malloc(sizeof *decoder);
        if (!decoder)
            return fail_memory();
        memset(decoder, 0, offsetof(struct decoder, input));
        decoder_clear(decoder);
    }
    int error = decoder_seek(decoder, coded, offset);
    while (!error && size) {
        if (offset >= decoder->now.made) {
            error = decoder_advance(stream, decoder, offset + size - decoder->now.made);
            continue;
        }
        size_t behind = decoder->now.made - offset, part = min_u64(size, behind);
        memcpy(data, decoder->window + decoder->filled - behind, part);
        data += part;
        offset += part;
        size -= part;
    }
    if (error)
        decoder_clear(decoder);
    return error;
}

int stream_read(struct stream *stream, const struct range *range, void *data, size_t size,
                uint64_t offset)
{
    if (offset > range->size || size > range->size - offset) {
        stream->malformed = true;
        return fail(-EIO, "the checkpoint refers to bytes that it does not have");
    }
    if (!size)
        return 0;
    if (range->in)
        return stream_decode(stream, range->in, data, size, range->offset + offset);
    return stream->origin.read(stream->origin.context, data, size, range->offset + offset,
                               range->offset + range->size);
}

void stream_release(struct stream *stream)
{
    for (size_t i = 0; i < CODING_COUNT; i++) {
        if (stream->decoders[i])
            decoder_clear(stream->decoders[i]);
        free(stream->decoders[i]);
        stream->decoders[i] = NULL;
    }
}

static int reader_read(void *context, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    const struct reader *reader = context;

    (void)horizon;
    return reader->read(reader->context, data, size, offset);
}

struct stream stream_over(const struct reader *reader)
{
    return (struct stream){.origin = {.read = reader_read, .context = (void *)reader}};
}
