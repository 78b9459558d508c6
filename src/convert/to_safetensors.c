/* Lays out an item as a safetensors file. Tensors are named by their keys joined with dots. Plain
 * values go into __metadata__, as JSON. */
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "convert/layout.h"

enum { ELEMENT_SIZE_MAX = 8, HEADER_READ_MAX = 100000000 /* By the safetensors library. */ };

struct safetensors_writer {
    enum target_cast cast;
    struct buffer *header, path, scratch;
    struct file_layout data;
    struct map names;    /* Counts the uses of each name in the open JSON object, by its hash. */
    size_t element_size; /* Of the tensors to write now, or 0 for the plain values. */
};

/* Counts a use of the name, and returns how many came before. */
static uintptr_t name_claim(struct safetensors_writer *writer, const void *name, size_t size)
{
    uint64_t hash = hash_64(name, size, 0);
    void *entry = map_get(&writer->names, hash);
    uintptr_t before = (uintptr_t)entry;

    if (entry)
        map_remove(&writer->names, hash, entry);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds counts. */
    writer->header->failed |= map_add(&writer->names, hash, (void *)(before + 1)) != 0;
    return before;
}

/* A name that is taken ends in "%~" and a number, as in the views. */
static void put_name(struct safetensors_writer *writer, const char *name, size_t size)
{
    struct buffer *header = writer->header;

    text_put(header, header->size && header->data[header->size - 1] == '{' ? "" : ",");
    size_t start = header->size;
    text_put_json(header, name, size);
    for (uintptr_t twin; !header->failed &&
                         (twin = name_claim(writer, header->data + start, header->size - start));) {
        header->size--;
        buffer_printf(header, "%%~%" PRIuPTR "\"", twin);
    }
    text_put(header, ":");
}

static int put_value(struct safetensors_writer *writer, const struct item *item)
{
    if (item->value->height > DEPTH_SHOWN || (item->placeholder && !item->value->loops))
        return fail(-ENOTSUP, "a value is too large or too deep for safetensors: ask for .pt");
    writer->scratch.size = 0;
    int error = item_describe(item, &writer->scratch);

    put_name(writer, (const char *)writer->path.data, writer->path.size);
    text_put_json(writer->header, (const char *)writer->scratch.data, writer->scratch.size);
    return error;
}

static int put_tensor(struct safetensors_writer *writer, const struct tensor *tensor)
{
    const struct dtype *dtype = cast_tensor(tensor, writer->cast);
    bool paired = dtype == dtype_named("float4_e2m1fn_x2");
    struct elements elements;

    if (tensor->layout != LAYOUT_DENSE)
        return fail(-ENOTSUP, "safetensors has no quantised, sparse or meta tensors: ask for .pt");
    if (!dtype->safetensors || (paired && !tensor->rank))
        return fail(-ENOTSUP, "safetensors has no type %s: ask for .pt", dtype->name);
    if (dtype->size != writer->element_size)
        return 0;
    int error = elements_of_tensor(tensor, dtype, &elements);
    if (error)
        return error;
    put_name(writer, (const char *)writer->path.data, writer->path.size);
    buffer_printf(writer->header, "{\"dtype\":\"%s\",\"shape\":[", dtype->safetensors);
    for (size_t axis = 0; axis < tensor->rank; axis++)
        buffer_printf(writer->header, "%s%" PRIu64, axis ? "," : "",
                      tensor->shape[axis] << (paired && axis + 1 == tensor->rank));
    uint64_t start = layout_size(&writer->data);
    layout_add_elements(&writer->data, &elements);
    buffer_printf(writer->header, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", start,
                  layout_size(&writer->data));
    return 0;
}

static int put_item(struct safetensors_writer *writer, const struct item *item, bool top)
{
    size_t size = writer->path.size;
    int error = 0;

    if (item->value->omitted)
        return 0;
    if (!top || item->kind != ITEM_FOLDER)
        buffer_put(&writer->path, item->key, item->key_size);
    if (item->kind == ITEM_TENSOR)
        error = put_tensor(writer, item->tensor);
    else if (item->kind == ITEM_VALUE && !writer->element_size)
        error = put_value(writer, item);
    text_put(&writer->path, top ? "" : ".");
    for (size_t i = 0; i < item->child_count && !error; i++)
        error = put_item(writer, &item->children[i], false);
    writer->path.size = size;
    if (!error && writer->header->size > HEADER_READ_MAX)
        return fail(-ENOTSUP, "the header would exceed what safetensors reads: ask for .pt");
    return error;
}

static int put_metadata(struct safetensors_writer *writer, const struct value *metadata,
                        const struct item *item)
{
    for (uint32_t i = 0; value_has(metadata, VALUE_DICT) && i < metadata->count; i += 2) {
        const struct value *key = metadata->items[i], *note = metadata->items[i + 1];

        if (key->kind == VALUE_TEXT && note->kind == VALUE_TEXT) {
            put_name(writer, key->text, key->count);
            text_put_json(writer->header, note->text, note->count);
        }
    }
    /* The transformers library requires this key. */
    if (!value_get(metadata, "format")) {
        put_name(writer, "format", strlen("format"));
        text_put(writer->header, "\"pt\"");
    }
    return put_item(writer, item, true);
}

int layout_safetensors(struct file_layout *layout, const struct graph *graph,
                       const struct item *item, enum target_cast cast)
{
    static const char reserved[] = "\"__metadata__\"";
    struct buffer *header = &layout->text;
    struct safetensors_writer writer = {.cast = cast, .header = header};

    if (item->kind == ITEM_VALUE)
        return fail(-ENOTSUP, "safetensors holds tensors, and this has none: ask for .pt");
    if (item->value->abridged)
        return fail(-ENOTSUP, "safetensors would drop long bytes, or a huge or missing value: "
                              "ask for .pt, or for a part without them");
    buffer_u64(header, 0);
    buffer_printf(header, "{%s:{", reserved);
    int error = put_metadata(&writer, item->parent ? NULL : graph->metadata, item);
    text_put(header, "}");
    map_free(&writer.names);
    name_claim(&writer, reserved, sizeof reserved - 1);
    /* The widest types go first, so that each tensor is aligned without padding. */
    for (size_t size = ELEMENT_SIZE_MAX; size && !error; size /= 2) {
        writer.element_size = size;
        error = put_item(&writer, item, true);
    }
    buffer_printf(header, "%-*s", (int)(8 - header->size % 8), "}");
    if (!header->failed)
        store_le64(header->data, header->size - 8);
    layout_append(layout, &writer.data);
    header->failed |= writer.path.failed;
    layout_free(&writer.data);
    map_free(&writer.names);
    buffer_free(&writer.path);
    buffer_free(&writer.scratch);
    return error;
}
