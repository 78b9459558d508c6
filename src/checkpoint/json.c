/* Values and checkpoints as JSON. What JSON cannot hold becomes a string. */
#include "base/text.h"
#include "checkpoint/private.h"
#include "checkpoint/scalar.h"
#include "checkpoint/tensor.h"

#include <math.h>

enum { KEY_TEXT_MAX = 1024 };

static void describe_value(const struct value *value, struct buffer *json, unsigned depth);

static void put_string(struct buffer *json, const char *text)
{
    text_put_json(json, text, strlen(text));
}

static void describe_float(double real, struct buffer *json)
{
    if (isfinite(real))
        text_put_double(json, real);
    else
        put_string(json, isnan(real) ? "nan" : real > 0 ? "inf" : "-inf");
}

/* Writes a long integer in decimal. One that is saved in binary is converted by long division. */
static void describe_big(const struct value *value, struct buffer *json)
{
    uint8_t bytes[BIG_BYTES_SHOWN];
    char digits[3 * BIG_BYTES_SHOWN];
    size_t size = value->count, at = sizeof digits;

    if (size > sizeof bytes) {
        put_string(json, "<too large>");
        return;
    }
    if (value->kind == VALUE_DIGITS) {
        size_t sign = value->text[0] == '-', zeros = strspn(value->text + sign, "0");
        buffer_printf(json, "%s%s", sign ? "-" : "", value->text + sign + zeros);
        return;
    }
    bool negative = value->text[size - 1] & 0x80;
    for (unsigned i = 0, carry = negative; i < size; i++, carry >>= 8) {
        carry += (uint8_t)(negative ? ~value->text[i] : value->text[i]);
        bytes[i] = (uint8_t)carry;
    }
    do {
        unsigned rest = 0;
        for (size_t i = size; i--; rest %= 10) {
            rest = rest << 8 | bytes[i];
            bytes[i] = (uint8_t)(rest / 10);
        }
        digits[--at] = (char)('0' + rest);
        while (size && !bytes[size - 1])
            size--;
    } while (size);
    text_put(json, negative ? "-" : "");
    buffer_put(json, digits + at, sizeof digits - at);
}

static void describe_global(const struct value *value, struct buffer *json)
{
    struct buffer name = {0};

    for (size_t i = 0; i < value->count; i++)
        buffer_u8(&name, value->text[i] == '\n' ? '.' : (uint8_t)value->text[i]);
    text_put_json(json, (const char *)name.data, name.size);
    json->failed |= name.failed;
    buffer_free(&name);
}

static void describe_blob(const struct blob *blob, struct buffer *json)
{
    if (blob->bytes)
        text_put_json(json, blob->bytes, blob->range.size);
    else
        buffer_printf(json, "\"<%" PRIu64 " bytes>\"", blob->range.size);
}

/* Writes a call of numpy.scalar(dtype, bytes) as a number. Losses and scores are often these. */
static bool describe_numpy_scalar(const struct value *arguments, struct buffer *json)
{
    bool big_endian, as_text;
    const struct dtype *dtype = value_numpy_dtype(value_at(arguments, 0), &big_endian);
    const struct blob *blob = value_bytes(value_at(arguments, 1), &as_text);
    uint8_t bytes[8] = {0};
    size_t size = 0;

    if (!dtype || dtype->is_complex || big_endian || !blob || !blob->bytes)
        return false;
    for (size_t i = 0; i < blob->range.size && size < sizeof bytes; i++) {
        uint8_t byte = (uint8_t)blob->bytes[i];
        bytes[size++] =
            as_text && byte >= 0x80 ? (uint8_t)(byte << 6 | (blob->bytes[++i] & 0x3f)) : byte;
    }
    if (dtype_is_float(dtype))
        describe_float(number_load(dtype, bytes), json);
    else if (dtype == dtype_named("bool"))
        text_put(json, bytes[0] ? "true" : "false");
    else if (dtype->number == NUMBER_UNSIGNED)
        buffer_printf(json, "%" PRIu64, load_le64(bytes));
    else
        text_put_int(json, number_load_signed(bytes, dtype->size));
    return true;
}

static void describe_inner(const struct value *outer, size_t index, struct buffer *json,
                           unsigned depth)
{
    const struct value *inner = outer->items[index];

    if (depth < DEPTH_SHOWN && measure_descends(outer, inner))
        describe_value(inner, json, depth + 1);
    else
        put_string(json, depth < DEPTH_SHOWN && inner->order ? "<cycle>" : "<too deep>");
}

void describe_key(const struct value *key, struct buffer *name)
{
    if (key->kind == VALUE_TEXT)
        buffer_put(name, key->text, key->count);
    else if (value_text(key))
        buffer_put(name, key->blob->bytes, key->blob->range.size);
    else if (key->kind == VALUE_NONE || key->kind == VALUE_BOOL)
        text_put(name, key->kind == VALUE_NONE ? "None" : key->integer ? "True" : "False");
    else if (key->order && key->text_size <= KEY_TEXT_MAX)
        describe_value(key, name, DEPTH_SHOWN - 2); /* Each level of keys doubles the escapes. */
    else
        text_put(name, "key");
}

static void describe_dict(const struct value *dict, struct buffer *json, unsigned depth)
{
    struct buffer name = {0};

    text_put(json, "{");
    for (uint32_t i = 0; i < dict->count; i += 2) {
        const struct value *key = dict->items[i];

        name.size = 0;
        if (measure_descends(dict, key) && (key->kind < VALUE_TUPLE || depth < DEPTH_SHOWN - 2))
            describe_key(key, &name);
        text_put(json, i ? ", " : "");
        text_put_json(json, (const char *)name.data, name.size);
        text_put(json, ": ");
        describe_inner(dict, i + 1, json, depth);
    }
    text_put(json, "}");
    json->failed |= name.failed;
    buffer_free(&name);
}

static void describe_object(const struct value *object, struct buffer *json, unsigned depth)
{
    static const char *const fields[SLOT_TENSOR] = {"class", "arguments", "keywords",
                                                    "list",  "items",     "state"};
    const struct value *arguments = object->items[SLOT_ARGUMENTS];
    bool as_text;
    const struct blob *blob = value_bytes(object, &as_text);

    if (blob) {
        describe_blob(blob, json);
    } else if (value_calls(object, "collections", "OrderedDict") && !arguments->count) {
        if (object->items[SLOT_DICT])
            describe_inner(object, SLOT_DICT, json, depth);
        else
            text_put(json, "{}");
    } else if (!value_calls(object, "numpy", "scalar") || !describe_numpy_scalar(arguments, json)) {
        for (size_t slot = 0; slot < SLOT_TENSOR; slot++) {
            if (!object->items[slot] || (slot == SLOT_ARGUMENTS && !arguments->count))
                continue;
            buffer_printf(json, "%s\"%s\": ", slot ? ", " : "{", fields[slot]);
            describe_inner(object, slot, json, depth);
        }
        text_put(json, "}");
    }
}

static void describe_value(const struct value *value, struct buffer *json, unsigned depth)
{
    switch (value_tensor(value) ? VALUE_TENSOR : value->kind) {
    case VALUE_NONE:
        text_put(json, "null");
        break;
    case VALUE_BOOL:
        text_put(json, value->integer ? "true" : "false");
        break;
    case VALUE_INT:
        text_put_int(json, value->integer);
        break;
    case VALUE_FLOAT:
        describe_float(value->real, json);
        break;
    case VALUE_BIG:
    case VALUE_DIGITS:
        describe_big(value, json);
        break;
    case VALUE_TEXT:
        text_put_json(json, value->text, value->count);
        break;
    case VALUE_GLOBAL:
        describe_global(value, json);
        break;
    case VALUE_BLOB:
        describe_blob(value->blob, json);
        break;
    case VALUE_OPAQUE:
        put_string(json, "<external>");
        break;
    case VALUE_MISSING:
        put_string(json, "<missing>");
        break;
    case VALUE_STORAGE:
    case VALUE_TENSOR:
        put_string(json, "<tensor>");
        break;
    case VALUE_DICT:
        describe_dict(value, json, depth);
        break;
    case VALUE_OBJECT:
        describe_object(value, json, depth);
        break;
    default:
        text_put(json, "[");
        for (uint32_t i = 0; i < value->count; i++) {
            text_put(json, i ? ", " : "");
            describe_inner(value, i, json, depth);
        }
        text_put(json, "]");
    }
}

/* ---- Items ---- */

struct item_describer {
    item_name_fn *name;
    void *context;
    struct buffer *json, path;
    size_t tensors;
};

static void path_add(struct item_describer *describer, const struct item *item)
{
    if (describer->name)
        describer->name(describer->context, item, &describer->path);
    else
        buffer_put(&describer->path, item->key, item->key_size);
}

/* Adds a folder's plain values to a JSON object of `count` members. Returns the new count. */
static size_t describe_members(struct item_describer *describer, const struct item *folder,
                               size_t count)
{
    struct buffer *json = describer->json;

    for (size_t i = 0; i < folder->child_count; i++) {
        const struct item *item = &folder->children[i];
        size_t before = json->size;

        if (item->kind == ITEM_TENSOR)
            continue;
        describer->path.size = 0;
        path_add(describer, item);
        text_put(json, count++ ? ", " : "");
        text_put_json(json, (const char *)describer->path.data, describer->path.size);
        text_put(json, item->kind == ITEM_FOLDER ? ": {" : ": ");
        if (item->kind == ITEM_VALUE) {
            item_describe(item, json);
        } else if (describe_members(describer, item, 0)) {
            text_put(json, "}");
        } else {
            json->size = before;
            count--;
        }
    }
    return count;
}

static void describe_tensors(struct item_describer *describer, const struct item *folder)
{
    struct buffer *json = describer->json, *path = &describer->path;
    size_t size = path->size;

    for (size_t i = 0; i < folder->child_count; i++) {
        const struct item *item = &folder->children[i];

        if (item->kind == ITEM_VALUE)
            continue;
        path->size = size;
        path_add(describer, item);
        if (item->kind == ITEM_FOLDER) {
            text_put(path, "/");
            describe_tensors(describer, item);
            continue;
        }
        text_put(json, describer->tensors++ ? ",\n    {\"name\": " : "\n    {\"name\": ");
        text_put_json(json, (const char *)path->data, path->size);
        text_put(json, ", \"dtype\": ");
        put_string(json, item->dtype);
        text_put(json, ", \"shape\": [");
        tensor_put_shape(item->tensor, json);
        text_put(json, "]}");
    }
}

static int describer_finish(struct item_describer *describer)
{
    describer->json->failed |= describer->path.failed;
    buffer_free(&describer->path);
    return buffer_status(describer->json);
}

int item_describe(const struct item *item, struct buffer *json)
{
    struct item_describer describer = {.json = json};

    if (item->placeholder) {
        put_string(json, item->placeholder);
    } else if (item->kind == ITEM_FOLDER) {
        text_put(json, "{");
        describe_members(&describer, item, 0);
        text_put(json, "}");
    } else {
        describe_value(item->value, json, 0);
    }
    return describer_finish(&describer);
}

int checkpoint_describe(const struct checkpoint *checkpoint, item_name_fn *name, void *context,
                        struct buffer *json)
{
    struct item_describer describer = {.name = name, .context = context, .json = json};
    const struct value *metadata = checkpoint->graph.metadata;
    const char *flaw = checkpoint_flaw(checkpoint);

    buffer_printf(json, "{\n  \"format\": \"%s\",\n  \"complete\": %s,\n", checkpoint->format,
                  flaw ? "false" : "true");
    text_put(json, checkpoint->thinned ? "  \"thinned\": true,\n" : "");
    if (flaw) {
        text_put(json, "  \"reason\": ");
        put_string(json, flaw);
        text_put(json, ",\n");
    }
    text_put(json, "  \"values\": {");
    if (metadata) {
        text_put(json, "\"__metadata__\": ");
        describe_value(metadata, json, 0);
    }
    describe_members(&describer, &checkpoint->root, metadata != NULL);
    text_put(json, "},\n  \"tensors\": [");
    describer.path.size = 0;
    describe_tensors(&describer, &checkpoint->root);
    text_put(json, describer.tensors ? "\n  ]\n}\n" : "]\n}\n");
    return describer_finish(&describer);
}
