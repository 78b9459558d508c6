#include "formats/parser.h"

#include "base/error.h"
#include "formats/pickle/tensors.h"
#include "formats/registry.h"
#include "formats/resume.h"

enum {
    FIRST_READ = 64,
    SEARCH_READ = 12,
    /* This much after tensor data is read in exact amounts, so as not to touch the next tensor. */
    EXACT_BYTES = 1024,
    PULL_SIZE = 16384,
};

void parser_hold_more(struct format_parser *parser, uint64_t size, parse_step *next)
{
    parser->state = PARSER_HOLDING;
    parser->left = size;
    parser->next = next;
}

void parser_hold(struct format_parser *parser, uint64_t size, parse_step *next)
{
    parser->held.size = 0;
    parser_hold_more(parser, size, next);
}

void parser_skip(struct format_parser *parser, uint64_t size, parse_step *next)
{
    parser->state = PARSER_SKIPPING;
    parser->storage = NULL;
    parser->left = size;
    parser->next = next;
}

void parser_storage(struct format_parser *parser, struct storage *storage, parse_step *next)
{
    parser_skip(parser, storage->range.size, next);
    parser->storage = storage;
    storage->range.in = parser->in;
    storage->range.offset = parser->at;
    storage->present = 0;
}

void parser_pickle(struct format_parser *parser, bool building, parse_step *next)
{
    pickle_free(&parser->pickle);
    pickle_start(&parser->pickle, parser->graph, parser->in, parser->at, building);
    parser->pickle.sure = parser->sure;
    parser->state = PARSER_PICKLE;
    parser->next = next;
}

void parser_finish(struct format_parser *parser)
{
    parser->state = PARSER_DONE;
}

void parser_fail(struct format_parser *parser, const char *flaw)
{
    graph_flaw(parser->graph, "%s", flaw);
    parser->state = PARSER_FAILED;
}

void parser_reject(struct format_parser *parser)
{
    parser->sure = false;
    parser_fail(parser, "it is not a checkpoint");
}

void parser_take_pickle(struct format_parser *parser)
{
    /* The bytes of another checkpoint would hardly complete a pickle that refers to storages. */
    if (parser->pickle.persistent && !parser->suspect)
        parser->trusted = parser->at;
    parser->result = parser->pickle.result;
    if (parser->purpose == PARSE_TO_SCAN && parser->graph->storages.count)
        name_storages(parser->result, 0, 0);
}

void parser_begin(struct format_parser *parser, const struct format_ops *format)
{
    assert(!parser->format_state);
    parser->format = format;
    parser->format_state = format->state_size ? calloc(1, format->state_size) : NULL;
    if (parser->format_state || !format->state_size) {
        format->begin(parser);
    } else {
        graph_fail_memory(parser->graph);
        parser->state = PARSER_FAILED;
    }
}

static void parser_sniff(struct format_parser *parser)
{
    const struct format_ops *const *row = format_table;
    enum sniff_answer answer = SNIFF_NO;

    assert(parser->held.size <= SNIFF_SIZE_MAX);
    for (; *row; row++)
        if ((*row)->sniff && (answer = (*row)->sniff(parser->held.data, parser->held.size)))
            break;
    if (answer == SNIFF_YES)
        parser_begin(parser, *row);
    else if (answer == SNIFF_NEEDS_MORE)
        parser_hold_more(parser, 1, parser_sniff);
    else
        parser_reject(parser);
}

void parser_start(struct format_parser *parser, struct graph *graph, enum parse_purpose purpose,
                  const struct coded_bytes *in, uint64_t at)
{
    *parser = (struct format_parser){.graph = graph,
                                     .purpose = purpose,
                                     .in = in,
                                     .start = at,
                                     .at = at,
                                     .trusted = at + 1,
                                     .format = format_find(0),
                                     .after_member = parser_finish};
    parser_hold(parser, SNIFF_SIZE_MIN, parser_sniff);
}

void parser_free(struct format_parser *parser)
{
    buffer_free(&parser->held);
    pickle_free(&parser->pickle);
    if (parser->container)
        parser->container->release(parser->format_state);
    free(parser->format_state);
    parser->container = NULL;
    parser->format_state = NULL;
}

bool parser_recognised(const struct format_parser *parser)
{
    if (parser->sure || parser->state == PARSER_FAILED)
        return parser->sure;
    return parser->state == PARSER_PICKLE && parser->pickle.protocol;
}

static size_t parser_feed_pickle(struct format_parser *parser, const uint8_t *data, size_t size)
{
    struct pickle *pickle = &parser->pickle;
    size_t used = pickle_feed(pickle, data, size);

    parser->at += used;
    parser->sure |= pickle->sure;
    if (pickle->phase == PICKLE_DONE) {
        parser->suspect |= pickle->suspect;
        parser->next(parser);
    } else if (pickle->joblib && parser->format->bare_pickle) {
        parser_reject(parser);
    } else if (pickle->phase == PICKLE_BROKEN) {
        graph_flaw(parser->graph, "the pickle is malformed: %s", pickle->problem);
        parser->state = PARSER_FAILED;
    }
    return used;
}

static bool parser_in_data(const struct format_parser *parser)
{
    if (parser->state == PARSER_PICKLE)
        return parser->pickle.phase == PICKLE_PAYLOAD;
    return parser->state == PARSER_SKIPPING ||
           (parser->state == PARSER_SEARCHING && parser->searching_data);
}

size_t parser_feed(struct format_parser *parser, const uint8_t *data, size_t size)
{
    const bool in_data = parser_in_data(parser);

    assert(size && parser->state < PARSER_DONE);
    if (in_data && parser->data_end != parser->at)
        parser->data_start = parser->at;
    if (parser->state == PARSER_PICKLE) {
        size = parser_feed_pickle(parser, data, size);
    } else if (parser->state == PARSER_SEARCHING) {
        size = parser->container->search(parser, data, size);
    } else {
        size = min_u64(size, parser->left);
        parser->at += size;
        parser->left -= size;
        if (parser->state == PARSER_HOLDING)
            buffer_put(&parser->held, data, size);
        else if (parser->storage)
            parser->storage->present += size;
    }
    if (in_data)
        parser->data_end = parser->at;
    if (parser->held.failed) {
        graph_fail_memory(parser->graph);
        parser->state = PARSER_FAILED;
    }
    while (parser->state <= PARSER_SKIPPING && !parser->left)
        parser->next(parser);
    return size;
}

static uint64_t parser_skippable(const struct format_parser *parser)
{
    const struct pickle *pickle = &parser->pickle;

    if (parser->state == PARSER_PICKLE)
        return pickle->phase == PICKLE_PAYLOAD && !pickle->holding ? pickle->left : 0;
    return parser->state == PARSER_SKIPPING ? parser->left : 0;
}

/* How much to read now, `run` bytes after the last tensor data. */
static uint64_t parser_read_size(const struct format_parser *parser, uint64_t run)
{
    if (parser->at == parser->start)
        return FIRST_READ;
    /* Only decoding tells where zstd's output ends, so nothing may be read ahead there. */
    if (run >= EXACT_BYTES && !(parser->in && parser->in->coding == CODING_ZSTD))
        return parser->state == PARSER_HOLDING ? parser->left : run;
    if (parser->state == PARSER_PICKLE)
        return pickle_wants(&parser->pickle);
    return parser->state == PARSER_HOLDING ? parser->left : SEARCH_READ;
}

/* Feeds bytes and counts them against HEADER_SIZE_MAX. Coded bytes count even if they are skipped,
 * since that takes decoding them. */
static void parser_feed_counted(struct format_parser *parser, const uint8_t *data, size_t size)
{
    struct graph *graph = parser->graph;
    const bool coded_members = parser->in && parser->format->zip;
    bool counts = coded_members || parser->state == PARSER_HOLDING ||
                  (parser->state == PARSER_PICKLE && (data || parser->in));

    size = parser_feed(parser, data, size);
    if (counts && parser->purpose == PARSE_TO_OPEN && (graph->parsed += size) > HEADER_SIZE_MAX) {
        graph_flaw(graph, "its %s and headers exceed the limit of %zu MiB",
                   coded_members ? "compressed members" : "pickles", HEADER_SIZE_MAX / MIB);
        graph->full = true;
    }
}

int parser_pull(struct format_parser *parser, struct range_reader *reader,
                const struct coded_range *range)
{
    const uint64_t end = range->offset + range->size;
    uint8_t bytes[PULL_SIZE];
    uint64_t first = parser->at, last = first; /* What `bytes` holds. */
    uint64_t resumed = parser->at;             /* Where the last large skip ended. */
    struct stretch stretch = {0};
    int error = 0;

    while (!error && parser->state < PARSER_DONE && parser->at < end) {
        if (parser->notes)
            stretch_follow(&stretch, parser, end);
        if (parser->state >= PARSER_DONE || parser->at == end)
            break;
        uint64_t skip = min_u64(parser_skippable(parser), end - parser->at);

        if (parser->graph->full && parser->purpose == PARSE_TO_OPEN) {
            parser->state = PARSER_FAILED;
        } else if (skip) {
            parser_feed_counted(parser, NULL, skip);
            resumed = skip > PULL_SIZE ? parser->at : resumed;
        } else if (parser->at < last) {
            parser_feed_counted(parser, bytes + (parser->at - first), last - parser->at);
        } else {
            first = parser->at;
            last = min_u64(
                end, first + min_u64(sizeof bytes, parser_read_size(parser, first - resumed)));
            error = range_read(reader, range, bytes, last - first, first - range->offset);
        }
    }
    stretch_end(&stretch, parser->notes);
    if (error && reader->malformed) {
        reader->malformed = false;
        parser_fail(parser, error_text());
        error = 0;
    }
    if (parser->state < PARSER_DONE)
        graph_flaw(parser->graph, "it is truncated: the file ends in the middle of it");
    if (parser->state != PARSER_DONE && !parser->result && parser->purpose == PARSE_TO_OPEN &&
        !parser->format->no_salvage) {
        unpickle_salvage(&parser->pickle);
        parser->result = parser->pickle.result;
    }
    return !error && parser->graph->out_of_memory ? fail_memory() : error;
}
