/* A file that starts with a pickle. That is all of the checkpoint, unless another format knows the
 * pickle as its own first part. */
#include "formats/registry.h"

static void plain_end(struct format_parser *parser)
{
    const struct pickle *pickle = &parser->pickle;
    const struct format_ops *const *row = format_table;

    while (*row && !((*row)->sniff_pickle && (*row)->sniff_pickle(pickle)))
        row++;
    if (*row) {
        parser_begin(parser, *row);
    } else if (pickle->protocol || pickle->memo_size) {
        parser->sure = true;
        parser->result = pickle->result;
        parser_finish(parser);
    } else {
        parser_reject(parser);
    }
}

/* The sniffed bytes are the start of the pickle, so they are fed a second time. */
static void plain_begin(struct format_parser *parser)
{
    uint8_t first[SNIFF_SIZE_MAX];
    size_t size = parser->held.size;

    memcpy(first, parser->held.data, size);
    parser->at = parser->start;
    if (parser->purpose == PARSE_TO_SCAN)
        parser->graph->limit = SCANNED_PICKLE_MEMORY_MAX;
    parser_pickle(parser, parser->purpose != PARSE_TO_FIND, plain_end);
    for (size_t used = 0; used < size && parser->state == PARSER_PICKLE;)
        used += parser_feed(parser, first + used, size - used);
    if (parser->at != parser->start + size && parser->state != PARSER_FAILED)
        parser_reject(parser);
    parser->at = parser->start + size;
}

static enum sniff_answer plain_sniff(const uint8_t *bytes, size_t size)
{
    bool likely = bytes[0] == OP_PROTO ? bytes[1] >= 2 : bytes[0] && strchr("(]}cLX", bytes[0]);

    (void)size;
    return likely ? SNIFF_YES : SNIFF_NO;
}

/* Protocols 0 and 1 have no magic. Most start with a memoised container or a common class. */
static const struct format_magic magics[] = {
    {MAGIC("\x80\2")},
    {MAGIC("\x80\3")},
    {MAGIC("\x80\4")},
    {MAGIC("\x80\5")},
    {MAGIC("}q\0")},
    {MAGIC("]q\0")},
    {MAGIC("ccollections\n")},
    {MAGIC("ctorch._utils\n")},
    {MAGIC("ccopy_reg\n")},
    {MAGIC("cnumpy.")},
    {0},
};

const struct format_ops pickle_format = {
    .id = FORMAT_PICKLE,
    .name = "pickle",
    .sniff = plain_sniff,
    .magics = magics,
    .begin = plain_begin,
    .bare_pickle = true,
};
