/* A safetensors file: the size of the header, JSON that places each tensor, then their data. */
#include "base/hash.h"
#include "checkpoint/tensor.h"
#include "formats/registry.h"

struct safetensors_state {
    struct storage **storages; /* In the order of the file. */
    size_t count, next;
};

static void safetensors_next(struct format_parser *parser)
{
    struct safetensors_state *state = parser->format_state;
    struct storage *storage = state->next < state->count ? state->storages[state->next++] : NULL;

    if (!storage)
        parser_finish(parser);
    else if (storage->range.offset == parser->at || !storage->range.size)
        parser_storage(parser, storage, safetensors_next);
    else
        parser_fail(parser, "its tensors overlap or leave a gap");
}

static int storage_compare(const void *a, const void *b)
{
    const struct storage *first = *(struct storage *const *)a;
    const struct storage *second = *(struct storage *const *)b;

    return compare_u64(first->range.offset, second->range.offset);
}

/* The header counts four-bit floats singly, and torch in pairs. */
static bool tensor_pair_up(struct graph *graph, struct value *shape)
{
    uint64_t last;

    if (!shape || !value_size(value_at(shape, shape->count - 1), &last) || last % 2)
        return false;
    shape->items[shape->count - 1] = value_new_int(graph, VALUE_INT, (int64_t)last / 2);
    return !graph->full;
}

/* A tensor of an unknown type is shown as its bytes. */
static struct tensor *tensor_of_unknown_type(struct graph *graph, const char *code, uint64_t size)
{
    struct dtype *dtype = graph_alloc(graph, sizeof *dtype);

    if (!dtype)
        return NULL;
    *dtype = (struct dtype){.name = code, .size = 1, .numpy_only = true};
    struct storage *storage = storage_new(graph, dtype, size);
    return storage ? tensor_of_storage(graph, storage) : NULL;
}

static struct tensor *safetensors_entry(struct format_parser *parser, const struct value *name,
                                        const struct value *entry)
{
    struct safetensors_state *state = parser->format_state;
    struct graph *graph = parser->graph;
    const char *code = value_text(value_get(entry, "dtype"));
    const struct dtype *dtype = dtype_of_safetensors(code);
    const struct value *offsets = value_get(entry, "data_offsets");
    struct value *shape = value_get(entry, "shape");
    uint64_t begin, end;

    if (name->kind != VALUE_TEXT || !code || !value_size(value_at(offsets, 0), &begin) ||
        !value_size(value_at(offsets, 1), &end) || begin > end || end > TENSOR_BYTES_MAX)
        return NULL;
    if (!strcmp(code, "F4") && !tensor_pair_up(graph, shape))
        dtype = NULL;
    struct tensor *tensor =
        dtype ? tensor_new(graph, dtype, shape) : tensor_of_unknown_type(graph, code, end - begin);
    struct storage *storage = tensor_add_storage(graph, tensor);
    if (!storage || storage->range.size != end - begin)
        return NULL;
    storage->range.offset = parser->at + begin;
    storage->name = hash_64(name->text, name->count, 0);
    state->storages[state->count++] = storage;
    return tensor;
}

static void safetensors_header(struct format_parser *parser)
{
    struct safetensors_state *state = parser->format_state;
    struct graph *graph = parser->graph;
    const struct value *header = parser_literal(parser, 8);

    buffer_free(&parser->held);
    if (!value_has(header, VALUE_DICT)) {
        parser_fail(parser, "its header is not valid JSON");
        return;
    }
    parser->trusted = parser->at;
    parser->result = value_new(graph, VALUE_DICT);
    state->storages = graph_alloc(graph, header->count / 2 * sizeof(struct storage *));
    for (size_t i = 0; i < header->count && !graph->full; i += 2) {
        struct value *pair[] = {header->items[i], header->items[i + 1]};

        if (value_is_text(pair[0], "__metadata__")) {
            graph->metadata = pair[1];
            continue;
        }
        pair[1] = value_new_tensor(graph, safetensors_entry(parser, pair[0], pair[1]));
        if (pair[1])
            value_extend(graph, parser->result, pair, 2);
        else
            graph_flaw(graph, "a tensor's type, shape and offsets do not agree");
    }
    if (graph->full) {
        parser->state = PARSER_FAILED;
        return;
    }
    qsort(state->storages, state->count, sizeof(struct storage *), storage_compare);
    parser_condense(parser, &state->storages, state->count);
    safetensors_next(parser);
}

static void safetensors_begin(struct format_parser *parser)
{
    uint64_t size = load_le64(parser->held.data), held = parser->held.size - 8;

    parser->sure = true;
    if (size < held || size > HEADER_SIZE_MAX)
        parser_reject(parser);
    else
        parser_hold_more(parser, size - held, safetensors_header);
}

/* The file starts with a length below HEADER_SIZE_MAX, whose low bytes may look like any magic. */
static enum sniff_answer safetensors_sniff(const uint8_t *bytes, size_t size)
{
    uint8_t last = bytes[size - 1];

    if (size <= 8)
        return last <= (size == 4 ? HEADER_SIZE_MAX >> 24 : 0) ? SNIFF_NEEDS_MORE : SNIFF_NO;
    if (size == 9)
        return last == '{' ? SNIFF_NEEDS_MORE : SNIFF_NO;
    /* Two small 64-bit numbers can match up to the quote, but then a zero follows. */
    if (size == 11)
        return last >= ' ' ? SNIFF_YES : SNIFF_NO;
    if (last == '"')
        return SNIFF_NEEDS_MORE;
    return last && strchr("} \t\r\n", last) ? SNIFF_YES : SNIFF_NO;
}

const struct format_ops safetensors_format = {
    .id = FORMAT_SAFETENSORS,
    .name = "safetensors",
    .sniff = safetensors_sniff,
    .magics = (const struct format_magic[]){{MAGIC("\0\0\0\0{\""), .offset = 4}, {0}},
    .begin = safetensors_begin,
    .state_size = sizeof(struct safetensors_state),
};
