/* An npy file: a magic, a version, the size of the header, a Python dict, then the array. An array
 * of objects is a pickle. */
#include "checkpoint/tensor.h"
#include "formats/registry.h"

enum { NPY_MAGIC_SIZE = 8, NPY_HEADER_MAX = 1 << 20 };

static size_t npy_prefix_size(const struct format_parser *parser)
{
    return NPY_MAGIC_SIZE + (parser->held.data[6] == 1 ? 2 : 4);
}

/* The size of a record whose fields are (name, type) or (name, type, shape). 0 if it has none. */
static uint64_t npy_record_size(struct graph *graph, const struct value *fields)
{
    uint64_t total = 0;

    if (!value_has(fields, VALUE_LIST)) {
        const struct dtype *dtype = numpy_dtype(graph, value_text(fields));
        return dtype ? dtype->size : 0;
    }
    for (size_t i = 0; i < fields->count; i++) {
        const struct value *shape = value_at(fields->items[i], 2);
        uint64_t size = npy_record_size(graph, value_at(fields->items[i], 1)), length;

        for (size_t axis = 0; value_size(value_at(shape, axis), &length); axis++)
            size = min_u64(size * min_u64(length, UINT32_MAX), UINT32_MAX);
        total += size;
        if (!size || total >= UINT32_MAX)
            return 0;
    }
    return total;
}

/* The type of an array of records. Its numpy code is the header's own list of fields. */
static const struct dtype *npy_record_dtype(struct format_parser *parser,
                                            const struct value *fields)
{
    const char *header = (const char *)parser->held.data + npy_prefix_size(parser);
    const char *first = strchr(header, '['), *last = strrchr(header, ']');
    uint64_t size = npy_record_size(parser->graph, fields);
    struct dtype *dtype = graph_alloc(parser->graph, sizeof *dtype);

    if (!dtype || !size || !first || last < first)
        return NULL;
    *dtype = (struct dtype){.name = "record", .size = (uint32_t)size, .numpy_only = true};
    dtype->numpy = graph_copy(parser->graph, first, (size_t)(last - first) + 1);
    return dtype;
}

static void npy_objects_end(struct format_parser *parser)
{
    parser->result = parser->pickle.result;
    parser->after_member(parser);
}

static void npy_header(struct format_parser *parser)
{
    struct graph *graph = parser->graph;
    const struct value *header = parser_literal(parser, npy_prefix_size(parser));
    const struct value *type = value_get(header, "descr");
    const struct value *fortran = value_get(header, "fortran_order");
    const char *code = value_text(type);

    if (!type || !value_has(fortran, VALUE_BOOL)) {
        parser_fail(parser, "the npy header is malformed");
        return;
    }
    parser->trusted = parser->at;
    const struct dtype *dtype = code ? numpy_dtype(graph, code) : npy_record_dtype(parser, type);
    if (!dtype) {
        parser->trusted++;
        parser_pickle(parser, parser->purpose == PARSE_TO_OPEN, npy_objects_end);
        return;
    }
    struct tensor *tensor = tensor_new(graph, dtype, value_get(header, "shape"));
    struct storage *storage = tensor_add_storage(graph, tensor);
    if (!storage) {
        parser_fail(parser, "the npy header is malformed");
        return;
    }
    if (fortran->integer)
        tensor_set_column_major(tensor);
    storage->name = parser->member_name;
    if (code && code[0] == '>' && dtype_unit(dtype) > 1) {
        storage->swap_unit = (uint8_t)dtype_unit(dtype);
        storage->element = ELEMENT_BYTES;
    }
    parser->result = value_new_tensor(graph, tensor);
    parser_storage(parser, storage, parser->after_member);
}

static void npy_header_size(struct format_parser *parser)
{
    const uint8_t *field = parser->held.data + NPY_MAGIC_SIZE;
    uint32_t size = parser->held.data[6] == 1 ? load_le16(field) : load_le32(field);

    if (size > NPY_HEADER_MAX)
        parser_fail(parser, "the npy header exceeds the limit of 1 MiB");
    else
        parser_hold_more(parser, size, npy_header);
}

static void npy_version(struct format_parser *parser)
{
    if (parser->held.data[6] < 1 || parser->held.data[6] > 3)
        parser_fail(parser, "the npy version is unknown");
    else
        parser_hold_more(parser, npy_prefix_size(parser) - NPY_MAGIC_SIZE, npy_header_size);
}

static void npy_magic(struct format_parser *parser)
{
    if (memcmp(parser->held.data, "\x93NUMPY", 6) != 0) {
        parser_fail(parser, "an array lacks the npy magic");
        return;
    }
    parser->sure = true;
    parser_hold_more(parser, 2, npy_version);
}

void npy_begin(struct format_parser *parser)
{
    parser_hold_more(parser, 6 - parser->held.size, npy_magic);
}

static enum sniff_answer npy_sniff(const uint8_t *bytes, size_t size)
{
    return size == SNIFF_SIZE_MIN && !memcmp(bytes, "\x93NUMPY", size) ? SNIFF_YES : SNIFF_NO;
}

const struct format_ops npy_format = {
    .id = FORMAT_NPY,
    .name = "npy",
    .sniff = npy_sniff,
    .magics = (const struct format_magic[]){{MAGIC("\x93NUMPY")}, {0}},
    .begin = npy_begin,
};
