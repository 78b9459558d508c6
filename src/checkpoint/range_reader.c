#include "checkpoint/range_reader.h"

#include "base/error.h"
#include "checkpoint/limits.h"

#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

/* A decoder keeps a window of its latest output, so reads may arrive a little out of order. To go
 * back further it restarts from a bookmark, which is a saved state of the decoder. zstd's state
 * cannot be saved. */
#define WINDOW_SIZE (2 * MIB)
#define INPUT_SIZE (32 * KIB)
/* How far zstd's input may run ahead of its output: a block, and as much again of headers. */
#define ZSTD_LEAD_MAX (256 * KIB)
enum { BOOKMARKS = 32, INPUT_FIRST = 256 };

struct bookmark {
    uint64_t taken, made; /* Coded bytes used, and the bytes that they gave. */
    z_stream *zlib;       /* On the heap, because zlib's state points back at it. */
    uint8_t lead;         /* The first half of a two-byte character, or 0. */
};

struct range_decoder {
    struct coded_bytes coded;
    struct bookmark now, bookmarks[BOOKMARKS];
    size_t bookmark_count;
    ZSTD_DCtx *zstd; /* Kept from one stream to the next, with its buffers. */
    uint64_t spacing;
    size_t input_at, input_size;
    size_t filled; /* The window ends at now.made. */
    uint8_t input[INPUT_SIZE], window[WINDOW_SIZE];
};

static void bookmark_free(struct bookmark *bookmark)
{
    if (bookmark->zlib)
        inflateEnd(bookmark->zlib);
    free(bookmark->zlib);
    *bookmark = (struct bookmark){0};
}

/* Makes `to` a copy of `from`, or the start if that is NULL. */
static int bookmark_set(struct bookmark *to, const struct bookmark *from, enum range_coding coding)
{
    bookmark_free(to);
    if (from)
        *to = (struct bookmark){from->taken, from->made, NULL, from->lead};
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

static void decoder_clear(struct range_decoder *decoder)
{
    bookmark_free(&decoder->now);
    while (decoder->bookmark_count)
        bookmark_free(&decoder->bookmarks[--decoder->bookmark_count]);
    decoder->coded = (struct coded_bytes){.coding = CODING_COUNT};
}

static int decoder_rewind(struct range_decoder *decoder, const struct bookmark *bookmark)
{
    decoder->input_at = decoder->input_size = decoder->filled = 0;
    if (decoder->coded.coding == CODING_ZSTD) {
        if (!decoder->zstd && !(decoder->zstd = ZSTD_createDCtx()))
            return fail_memory();
        ZSTD_DCtx_reset(decoder->zstd, ZSTD_reset_session_only);
        ZSTD_DCtx_setParameter(decoder->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS_MAX);
    }
    return bookmark_set(&decoder->now, bookmark, decoder->coded.coding);
}

/* Restarts from a bookmark or from the start, if that is the shortest way to `offset`. */
static int decoder_seek(struct range_decoder *decoder, const struct coded_bytes *coded,
                        uint64_t offset)
{
    const struct bookmark *best = NULL;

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

static int decoder_bookmark(struct range_decoder *decoder)
{
    size_t count = decoder->bookmark_count;

    if (decoder->zstd ||
        decoder->now.made < (count ? decoder->bookmarks[count - 1].made : 0) + decoder->spacing)
        return 0;
    if (count == BOOKMARKS) {
        count /= 2;
        for (size_t i = 0; i < count; i++) {
            bookmark_free(&decoder->bookmarks[2 * i]);
            decoder->bookmarks[i] = decoder->bookmarks[2 * i + 1];
        }
        decoder->spacing *= 2;
    }
    decoder->bookmarks[count] = (struct bookmark){0};
    decoder->bookmark_count = count + 1;
    return bookmark_set(&decoder->bookmarks[count], &decoder->now, decoder->coded.coding);
}

/* Each decoder takes up to `*used` bytes, gives up to `*made`, and stores the real counts. */
static int latin1_decode(struct bookmark *bookmark, const uint8_t *in, size_t *used, uint8_t *out,
                         size_t *made)
{
    size_t i = 0, count = 0;
    uint8_t lead = bookmark->lead;

    for (; i < *used && count < *made; i++) {
        if (lead ? (in[i] & 0xc0) != 0x80 : in[i] >= 0x80 && (in[i] & 0xfe) != 0xc2)
            return -EILSEQ;
        if (in[i] < 0xc0)
            out[count++] = (uint8_t)(lead ? lead << 6 | (in[i] & 0x3f) : in[i]);
        lead = in[i] < 0xc0 ? 0 : in[i];
    }
    bookmark->lead = lead;
    *used = i;
    *made = count;
    return 0;
}

static int deflate_decode(struct bookmark *bookmark, uint8_t *in, size_t *used, uint8_t *out,
                          size_t *made)
{
    z_stream *zlib = bookmark->zlib;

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

static int zstd_decode(struct range_decoder *decoder, const uint8_t *in, size_t *used, uint8_t *out,
                       size_t *made)
{
    ZSTD_inBuffer input = {in, *used, 0};
    ZSTD_outBuffer output = {.size = *made};

    output.dst = out;
    size_t result = ZSTD_decompressStream(decoder->zstd, &output, &input);
    *used = input.pos;
    *made = output.pos;
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
        return fail_memory();
    /* Empty blocks take time, and give nothing that a limit would count. */
    return ZSTD_isError(result) || decoder->now.taken > 2 * decoder->now.made + ZSTD_LEAD_MAX
               ? -EILSEQ
               : 0;
}

/* Adds up to `wanted` bytes to the window. */
static int decoder_advance(struct range_reader *reader, struct range_decoder *decoder,
                           uint64_t wanted)
{
    struct bookmark *now = &decoder->now;
    int error = decoder_bookmark(decoder);

    if (!error && decoder->input_at == decoder->input_size) {
        /* The first reads are small, so that reading a header does not touch the data after it. */
        uint64_t size = min_u64(INPUT_SIZE, max_u64(INPUT_FIRST, now->taken));
        decoder->input_at = 0;
        decoder->input_size = min_u64(size, decoder->coded.packed.size - now->taken);
        error = range_read(reader, &decoder->coded.packed, decoder->input, decoder->input_size,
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
    error = decoder->zstd ? zstd_decode(decoder, in, &used, out, &made)
            : now->zlib   ? deflate_decode(now, in, &used, out, &made)
                          : latin1_decode(now, in, &used, out, &made);
    if (error == -EILSEQ || (!error && !used && !made)) {
        reader->malformed = true;
        return fail(-EIO, "compressed or text-coded data in the checkpoint is malformed");
    }
    decoder->input_at += used;
    decoder->filled += made;
    now->taken += used;
    now->made += made;
    return error;
}

static int range_decode(struct range_reader *reader, const struct coded_bytes *coded, uint8_t *data,
                        size_t size, uint64_t offset)
{
    struct range_decoder *decoder = reader->decoders[coded->coding];

    if (!decoder) {
        decoder = reader->decoders[coded->coding] = malloc(sizeof *decoder);
        if (!decoder)
            return fail_memory();
        memset(decoder, 0, offsetof(struct range_decoder, input));
        decoder_clear(decoder);
    }
    int error = decoder_seek(decoder, coded, offset);
    while (!error && size) {
        if (offset >= decoder->now.made) {
            error = decoder_advance(reader, decoder, offset + size - decoder->now.made);
            continue;
        }
        size_t behind = decoder->now.made - offset, part = min_u64(size, behind);
        assert(behind <= decoder->filled);
        memcpy(data, decoder->window + decoder->filled - behind, part);
        data += part;
        offset += part;
        size -= part;
    }
    if (error)
        decoder_clear(decoder);
    return error;
}

int range_read(struct range_reader *reader, const struct coded_range *range, void *data,
               size_t size, uint64_t offset)
{
    if (offset > range->size || size > range->size - offset) {
        reader->malformed = true;
        return fail(-EIO, "the checkpoint refers to bytes that it does not have");
    }
    if (!size)
        return 0;
    if (range->in)
        return range_decode(reader, range->in, data, size, range->offset + offset);
    return reader->source.read(reader->source.context, data, size, range->offset + offset,
                               range->offset + (reader->no_prefetch ? offset + size : range->size));
}

void range_reader_release(struct range_reader *reader)
{
    for (size_t i = 0; i < CODING_COUNT; i++) {
        if (reader->decoders[i]) {
            decoder_clear(reader->decoders[i]);
            ZSTD_freeDCtx(reader->decoders[i]->zstd);
        }
        free(reader->decoders[i]);
        reader->decoders[i] = NULL;
    }
}
