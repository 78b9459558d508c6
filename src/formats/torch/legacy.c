/* torch's format before zip: pickles of a magic number, a version, the system, the object and the
 * keys of its storages, then each storage after a count of its elements. Always little-endian. */
#include "formats/registry.h"

enum { LEGACY_VERSION = 1001 };

struct legacy_state {
    struct storage **storages; /* In the order of the file. NULL for a key that names none. */
    size_t count, next;
};

static parse_step legacy_next_storage;

static void legacy_count(struct format_parser *parser)
{
    struct legacy_state *state = parser->format_state;
    struct storage *storage = state->storages[state->next++];

    if (!storage || load_le64(parser->held.data) != storage->range.size / storage->dtype->size) {
        parser_fail(parser, "a storage is not the one that the pickle describes");
        return;
    }
    /* The count's last bytes are zeros, which no checkpoint starts with. */
    if (storage->range.size)
        parser->trusted = parser->at;
    parser_storage(parser, storage, legacy_next_storage);
}

static void legacy_next_storage(struct format_parser *parser)
{
    struct legacy_state *state = parser->format_state;

    if (state->next < state->count)
        parser_hold(parser, 8, legacy_count);
    else
        parser_finish(parser);
}

static void legacy_keys(struct format_parser *parser)
{
    struct legacy_state *state = parser->format_state;
    const struct value *keys = parser->pickle.result;

    if (!value_has(keys, VALUE_LIST) || keys->count != parser->graph->storages.count) {
        parser_fail(parser, "its list of storages does not match the pickle");
        return;
    }
    state->count = keys->count;
    state->storages = graph_alloc(parser->graph, keys->count * sizeof(struct storage *));
    if (!state->storages) {
        parser->state = PARSER_FAILED;
        return;
    }
    for (size_t i = 0; i < keys->count; i++) {
        const char *key = value_text(keys->items[i]);
        state->storages[i] = key ? storage_find(parser->graph, key) : NULL;
    }
    if (!parser->suspect)
        parser->trusted = parser->at;
    parser_condense(parser, &state->storages, state->count);
    legacy_next_storage(parser);
}

static void legacy_object(struct format_parser *parser)
{
    parser_take_pickle(parser);
    parser_pickle(parser, true, legacy_keys);
}

static void legacy_system(struct format_parser *parser)
{
    if (!value_get(parser->pickle.result, "protocol_version")) {
        parser_fail(parser, "its header is malformed");
        return;
    }
    if (!parser->suspect)
        parser->trusted = parser->at;
    parser_pickle(parser, true, legacy_object);
}

static void legacy_version(struct format_parser *parser)
{
    uint64_t version;

    if (!value_size(parser->pickle.result, &version) || version != LEGACY_VERSION) {
        parser_fail(parser, "its version is unknown");
        return;
    }
    parser->trusted = parser->at;
    parser_pickle(parser, true, legacy_system);
}

/* The pickle of the magic number has been read. */
static void legacy_begin(struct format_parser *parser)
{
    if (parser->purpose == PARSE_TO_SCAN)
        parser->graph->limit = GRAPH_MEMORY_MAX;
    parser_pickle(parser, true, legacy_version);
}

static bool legacy_sniff(const struct pickle *pickle)
{
    return pickle->legacy_magic && pickle->opcodes <= 4;
}

const struct format_ops torch_legacy_format = {
    .id = FORMAT_TORCH_LEGACY,
    .name = "torch-legacy",
    .sniff_pickle = legacy_sniff,
    .magics = (const struct format_magic[]){{MAGIC("L1195470371")}, {0}}, /* Before protocol 2. */
    .begin = legacy_begin,
    .state_size = sizeof(struct legacy_state),
    .no_salvage = true,
};
