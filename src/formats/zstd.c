/* A zstd frame that holds a zip by torch, as torch.distributed.checkpoint writes for each item with
 * its ZStandard extension. A frame is a header, then blocks that each give their size.
 *
 * That writer also leaves empty frames, which count as the start of whatever follows them. */
#include "formats/zip/zip.h"

#include <zstd.h>
#include <zstd_errors.h>

enum {
    FRAME_START_SIZE = 5, /* The magic, and the flags that say how long the header is. */
    FLAG_CHECKSUM = 4,
    FLAG_SINGLE_SEGMENT = 32,
    CHECKSUM_SIZE = 4,
    BLOCK_HEADER_SIZE = 3,
    BLOCK_RUN = 1,
    BLOCK_RESERVED = 3,
    ZIP_START_SIZE = 8,
    /* A block of four bytes may repeat one byte up to the largest size. */
    RATIO_MAX = ZSTD_BLOCKSIZE_MAX / 4,
};

struct zstd_state {
    bool checksum, last_block;
    bool started; /* The first block has been seen to start a zip. */
};

static parse_step frame_start, block_header;

static bool starts_zip(const uint8_t bytes[ZIP_START_SIZE])
{
    return load_le32(bytes) == ZIP_LOCAL && zip_is_by_torch(bytes);
}

/* ---- Parsing from the front, which finds only the end ---- */

static void frame_end(struct format_parser *parser)
{
    parser->trusted = parser->at;
    parser_finish(parser);
}

static void block_end(struct format_parser *parser)
{
    const struct zstd_state *state = parser->format_state;

    if (state->last_block)
        parser_skip(parser, state->checksum ? CHECKSUM_SIZE : 0, frame_end);
    else
        parser_hold(parser, BLOCK_HEADER_SIZE, block_header);
}

/* `held` has the frame up to the end of its first block. */
static void first_block(struct format_parser *parser)
{
    struct zstd_state *state = parser->format_state;
    uint8_t start[ZIP_START_SIZE] = {0};
    ZSTD_inBuffer input = {parser->held.data, parser->held.size, 0};
    ZSTD_outBuffer output = {start, sizeof start, 0};
    ZSTD_DCtx *context = ZSTD_createDCtx();
    size_t result = 0;

    if (context) {
        ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS_MAX);
        result = ZSTD_decompressStream(context, &output, &input);
    }
    if (!context || ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
        graph_fail_memory(parser->graph);
    ZSTD_freeDCtx(context);
    buffer_free(&parser->held);
    if (ZSTD_isError(result) || !starts_zip(start)) {
        parser_reject(parser);
        return;
    }
    state->started = parser->sure = true;
    parser->trusted = parser->at;
    block_end(parser);
}

/* After an empty frame comes another frame, or the safetensors file of all tensors. */
static void after_empty(struct format_parser *parser)
{
    const struct format_ops *safetensors = format_find(FORMAT_SAFETENSORS);
    enum sniff_answer answer = safetensors->sniff(parser->held.data, parser->held.size);

    if (load_le32(parser->held.data) == ZSTD_MAGICNUMBER) {
        parser_hold_more(parser, FRAME_START_SIZE - SNIFF_SIZE_MIN, frame_start);
    } else if (answer == SNIFF_NEEDS_MORE) {
        parser_hold_more(parser, 1, after_empty);
    } else if (answer == SNIFF_YES) {
        free(parser->format_state);
        parser->format_state = NULL;
        parser_begin(parser, safetensors);
    } else {
        parser_reject(parser);
    }
}

static void empty_end(struct format_parser *parser)
{
    parser->may_end = true;
    parser_hold(parser, SNIFF_SIZE_MIN, after_empty);
}

static void block_header(struct format_parser *parser)
{
    struct zstd_state *state = parser->format_state;
    const uint8_t *bytes = parser->held.data + parser->held.size - BLOCK_HEADER_SIZE;
    const uint32_t header = load_le16(bytes) | (uint32_t)bytes[2] << 16, type = header >> 1 & 3;
    const uint32_t size = type == BLOCK_RUN ? 1 : header >> 3;

    state->last_block = header & 1;
    /* After another checkpoint, a frame that is torn within its first block is probably one too. */
    parser->sure |= parser->start && size;
    /* No writer makes empty blocks before the last, and zeros would pass for any number of them. */
    if (!header || type == BLOCK_RESERVED || header >> 3 > ZSTD_BLOCKSIZE_MAX)
        parser_fail(parser, "it is truncated: a block of its zstd frame is missing");
    else if (state->started)
        parser_skip(parser, size, block_end);
    else if (!size)
        parser_skip(parser, state->checksum ? CHECKSUM_SIZE : 0, empty_end);
    else
        parser_hold_more(parser, size, first_block);
}

static void frame_start(struct format_parser *parser)
{
    struct zstd_state *state = parser->format_state;
    const unsigned flags = parser->held.data[4], single = !!(flags & FLAG_SINGLE_SEGMENT);
    const unsigned dictionary = (1U << (flags & 3)) / 2;
    const unsigned content = flags >> 6 ? 1U << (flags >> 6) : single;

    state->checksum = flags & FLAG_CHECKSUM;
    parser_hold_more(parser, !single + dictionary + content + BLOCK_HEADER_SIZE, block_header);
}

static void zstd_begin(struct format_parser *parser)
{
    parser_hold_more(parser, FRAME_START_SIZE - parser->held.size, frame_start);
}

static enum sniff_answer zstd_sniff(const uint8_t *bytes, size_t size)
{
    (void)size;
    return load_le32(bytes) == ZSTD_MAGICNUMBER ? SNIFF_YES : SNIFF_NO;
}

/* ---- Opening, which trusts that the range has whole frames ---- */

static int zstd_open(struct graph *graph, struct range_reader *reader,
                     const struct coded_range *range, enum parse_purpose purpose,
                     struct parse_result *result)
{
    const uint64_t end = range->offset + range->size;
    uint8_t start[ZIP_START_SIZE];
    struct parse_result inner;

    if (purpose != PARSE_TO_OPEN || range->in || range->size < sizeof start)
        return 0;
    int error = range_read(reader, range, start, sizeof start, 0);
    if (error || load_le32(start) != ZSTD_MAGICNUMBER)
        return error;
    /* torch's frames do not give the size of their content, so this is only a bound on it. */
    const struct coded_range content = graph_decoded(
        graph, CODING_ZSTD, *range, min_u64(range->size, TENSOR_BYTES_MAX / RATIO_MAX) * RATIO_MAX);
    error = range_read(reader, &content, start, sizeof start, 0);
    if (error && reader->malformed) {
        reader->malformed = false;
        return 0;
    }
    if (error || !starts_zip(start))
        return error;
    *result = (struct parse_result){FORMAT_ZSTD, .ended = true, .end = end, .trusted = end};
    return read_one(graph, reader, &content, purpose, &inner);
}

const struct format_ops zstd_format = {
    .id = FORMAT_ZSTD,
    .name = "zstd",
    .sniff = zstd_sniff,
    .magics = (const struct format_magic[]){{MAGIC("\x28\xb5\x2f\xfd")}, {0}},
    .begin = zstd_begin,
    .state_size = sizeof(struct zstd_state),
    .read_index = zstd_open,
    .only_whole = true,
};
