#include "formats/parser.h"

#include "base/error.h"
#include "base/hash.h"
#include "formats/literal.h"

#include <stdlib.h>

enum {
    SNIFF_SIZE = 10,
    FIRST_READ = 64,
    /* After tensor data, this much is read piecemeal, so as not to touch the next tensor's. */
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

struct value *parser_literal(struct format_parser *parser, size_t offset)
{
    buffer_u8(&parser->held, 0);
    if (parser->held.failed) {
        graph_fail_memory(parser->graph);
        return NULL;
    }
    return literal_parse(parser->graph, (char *)parser->held.data + offset,
                         parser->held.size - 1 - offset);
}

static uint64_t name_with_key(uint64_t name, const struct value *key)
{
    if (key->kind == VALUE_TEXT)
        return hash_64(key->text, min_u64(key->count, KIB), name);
    return key->kind == VALUE_INT ? hash_64(&key->integer, sizeof key->integer, name) : name;
}

/* Names each storage by the keys that lead to it, which outlast a change in its position. */
static void name_storages(struct value *value, uint64_t name, unsigned depth)
{
    if (!value || value->visited || depth > VALUE_DEPTH_MAX)
        return;
    value->visited = true;
    if (value->kind == VALUE_STORAGE)
        value->storage->name = name;
    if (value->kind < VALUE_TUPLE)
        return;
    /* Newer types keep untyped storages, and are named among the tensor's arguments. */
    if (value_has(value_at(value, 0), VALUE_STORAGE)) {
        const struct dtype *dtype = dtype_named(value_name_in(value_at(value, 6), "torch"));
        if (dtype)
            value->items[0]->storage->element = dtype_element(dtype);
    }
    for (uint32_t i = 0; i < value->count; i++) {
        uint64_t inner = name;

        if (value->kind == VALUE_DICT && i % 2)
            inner = name_with_key(name, value->items[i - 1]);
        else if (value->kind != VALUE_OBJECT && i)
            inner = hash_64(&i, sizeof i, name);
        name_storages(value->items[i], inner, depth + 1);
    }
}

void parser_take_pickle(struct format_parser *parser)
{
    parser->result = parser->pickle.result;
    if (parser->purpose == PARSE_TO_SCAN && parser->graph->storages.count)
        name_storages(parser->result, 0, 0);
}

static void plain_pickle_end(struct format_parser *parser)
{
    const struct pickle *pickle = &parser->pickle;

    if (pickle->legacy_magic && pickle->opcodes <= 4) {
        legacy_begin(parser);
    } else if (pickle->protocol || pickle->memo_size) {
        parser->sure = true;
        parser->result = pickle->result;
        parser_finish(parser);
    } else {
        parser_reject(parser);
    }
}

/* The bytes that were held to tell the format are the start of a pickle. */
static void plain_pickle_begin(struct format_parser *parser)
{
    uint8_t first[SNIFF_SIZE];
    size_t size = parser->held.size;

    memcpy(first, parser->held.data, size);
    parser->format = FORMAT_PICKLE;
    parser->at = parser->start;
    if (parser->purpose == PARSE_TO_SCAN)
        parser->graph->limit = SCANNED_PICKLE_MEMORY_MAX;
    parser_pickle(parser, parser->purpose != PARSE_TO_FIND, plain_pickle_end);
    for (size_t used = 0; used < size && parser->state == PARSER_PICKLE;)
        used += parser_feed(parser, first + used, size - used);
    if (parser->at != parser->start + size && parser->state != PARSER_FAILED)
        parser_reject(parser);
    parser->at = parser->start + size;
}

/* A safetensors file starts with a length, whose low bytes may look like any other magic. */
static bool may_be_safetensors(const uint8_t *bytes, size_t size)
{
    uint8_t last = bytes[size - 1];

    if (size <= 8)
        return size < 4 || last <= (size == 4 ? HEADER_SIZE_MAX >> 24 : 0);
    return size == 9 ? last == '{' : last && strchr("\"} \t\r\n", last);
}

static void parser_sniff(struct format_parser *parser)
{
    const uint8_t *bytes = parser->held.data;
    size_t size = parser->held.size;

    if (size == 4 && !memcmp(bytes, "PK\3\4", 4))
        zip_begin(parser);
    else if (size == 4 && !memcmp(bytes, "\x93NUM", 4))
        npy_begin(parser);
    else if (may_be_safetensors(bytes, size) && size < SNIFF_SIZE)
        parser_hold_more(parser, 1, parser_sniff);
    else if (may_be_safetensors(bytes, size))
        safetensors_begin(parser);
    else if (bytes[0] == OP_PROTO ? bytes[1] >= 2 : bytes[0] && strchr("(]}cLX", bytes[0]))
        plain_pickle_begin(parser);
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
                                     .after_npy = parser_finish};
    parser_hold(parser, 4, parser_sniff);
}

void parser_free(struct format_parser *parser)
{
    buffer_free(&parser->held);
    pickle_free(&parser->pickle);
    zip_free(&parser->zip);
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
    } else if (pickle->joblib && parser->format == FORMAT_PICKLE) {
        parser_reject(parser);
    } else if (pickle->phase == PICKLE_BROKEN) {
        graph_flaw(parser->graph, "the pickle is malformed: %s", pickle->problem);
        parser->state = PARSER_FAILED;
    }
    return used;
}

size_t parser_feed(struct format_parser *parser, const uint8_t *data, size_t size)
{
    if (parser->state == PARSER_PICKLE) {
        size = parser_feed_pickle(parser, data, size);
    } else if (parser->state == PARSER_SEARCHING) {
        size = zip_seek(parser, data, size);
    } else {
        size = min_u64(size, parser->left);
        parser->at += size;
        parser->left -= size;
        if (parser->state == PARSER_HOLDING)
            buffer_put(&parser->held, data, size);
        else if (parser->storage)
            parser->storage->present += size;
    }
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
    if (run >= EXACT_BYTES)
        return parser->state == PARSER_HOLDING ? parser->left : run;
    if (parser->state == PARSER_PICKLE)
        return pickle_wants(&parser->pickle);
    return parser->state == PARSER_HOLDING ? parser->left : ZIP_MARK_SIZE;
}

/* Skipping coded bytes means decoding them, so they count too. */
static void parser_feed_counted(struct format_parser *parser, const uint8_t *data, size_t size)
{
    struct graph *graph = parser->graph;
    bool counts =
        parser->state == PARSER_HOLDING || (parser->state == PARSER_PICKLE && (data || parser->in));

    size = parser_feed(parser, data, size);
    if (counts && parser->purpose == PARSE_TO_OPEN && (graph->parsed += size) > HEADER_SIZE_MAX) {
        graph_flaw(graph, "its pickles and headers exceed the limit of %zu MiB",
                   HEADER_SIZE_MAX / MIB);
        graph->full = true;
    }
}

int parser_pull(struct format_parser *parser, struct range_reader *reader,
                const struct coded_range *range)
{
    const uint64_t end = range->offset + range->size;
    uint8_t bytes[PULL_SIZE];
    uint64_t first = parser->at, last = first; /* What `bytes` holds. */
    uint64_t resumed = parser->at;
    int error = 0;

    while (!error && parser->state < PARSER_DONE && parser->at < end) {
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
    if (error && reader->malformed) {
        reader->malformed = false;
        parser_fail(parser, error_text());
        error = 0;
    }
    if (parser->state < PARSER_DONE)
        graph_flaw(parser->graph, "it is truncated: the file ends in the middle of it");
    if (parser->state != PARSER_DONE && !parser->result && parser->purpose == PARSE_TO_OPEN &&
        parser->format != FORMAT_TORCH_LEGACY) {
        unpickle_salvage(&parser->pickle);
        parser->result = parser->pickle.result;
    }
    return !error && parser->graph->out_of_memory ? fail_memory() : error;
}
