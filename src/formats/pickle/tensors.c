#include "formats/pickle/tensors.h"

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/tensor.h"
#include "formats/read_one.h"

/* Ample for the pickles around one storage. */
#define INNER_MEMORY_MAX MIB

/* Decoded text may be shorter than this range says. Reading it then fails. */
static struct coded_range blob_content(struct graph *graph, const struct blob *blob, bool as_text)
{
    return as_text ? graph_decoded(graph, CODING_LATIN1, blob->range, blob->range.size)
                   : blob->range;
}

/* The type that an argument such as torch.float32 names, or NULL. */
static const struct dtype *dtype_argument(const struct value *arguments, size_t index)
{
    return dtype_named(value_name_in(value_at(arguments, index), "torch"));
}

/* ---- numpy ---- */

static struct tensor *rebuild_array(struct graph *graph, const struct value *data,
                                    const struct value *type, const struct value *shape)
{
    bool big_endian, as_text;
    const struct dtype *dtype = value_numpy_dtype(type, &big_endian);
    const struct blob *blob = value_bytes(data, &as_text);
    struct tensor *tensor = dtype ? tensor_new(graph, dtype, shape) : NULL;
    struct storage *storage = tensor_add_storage(graph, tensor);

    if (!tensor || !storage || (!blob && tensor->count))
        return NULL;
    storage_locate(storage, blob ? blob_content(graph, blob, as_text) : (struct coded_range){0},
                   big_endian);
    tensor->is_array = true;
    return tensor;
}

/* The state is (version, shape, dtype, is it column-major, data). */
static struct tensor *rebuild_array_from_state(struct graph *graph, const struct value *state)
{
    struct tensor *tensor =
        rebuild_array(graph, value_at(state, 4), value_at(state, 2), value_at(state, 1));

    if (tensor && value_is_true(value_at(state, 3)))
        tensor_set_column_major(tensor);
    return tensor;
}

/* Protocol 5 passes (data, dtype, shape, order), and for the order "K" the axes. */
static struct tensor *rebuild_array_from_buffer(struct graph *graph, const struct value *arguments)
{
    struct tensor *tensor = rebuild_array(graph, value_at(arguments, 0), value_at(arguments, 1),
                                          value_at(arguments, 2));
    const struct value *order = value_at(arguments, 3);

    if (tensor && value_is_text(order, "F"))
        tensor_set_column_major(tensor);
    if (tensor && value_is_text(order, "K"))
        return tensor_permute(graph, tensor, value_at(arguments, 4));
    return tensor;
}

/* ---- torch ---- */

/* pickle.dump() saves each storage as a bytes object that holds a legacy torch file. */
static int blob_examine(struct graph *graph, struct range_reader *reader, struct blob *blob,
                        bool as_text)
{
    struct coded_range content = blob_content(graph, blob, as_text);
    struct parse_result result;
    struct graph inner;

    blob->examined = true;
    graph_init(&inner);
    inner.limit = INNER_MEMORY_MAX;
    inner.parsed = graph->parsed;
    int error = read_one(&inner, reader, &content, PARSE_TO_OPEN, &result);
    if (result.format == FORMAT_TORCH_LEGACY && value_has(inner.root, VALUE_STORAGE))
        blob->storage = graph_alloc(graph, sizeof *blob->storage);
    if (blob->storage) {
        *blob->storage = *inner.root->storage;
        blob->storage->key = NULL;
    } else {
        graph_flaw(graph, "a pickled storage is malformed");
    }
    graph->parsed = inner.parsed;
    graph_free(&inner);
    return error;
}

static const struct storage *storage_of(const struct value *value)
{
    const struct tensor *whole = value_tensor(value);

    if (value_has(value, VALUE_STORAGE))
        return value->storage;
    /* The only tensors in a pickle that no call makes are views of storages. */
    if (value_has(value, VALUE_TENSOR))
        return whole->storage;
    return whole && value_calls(value, "torch", "_load_from_bytes") ? whole->storage : NULL;
}

/* Makes the offset of a tensor count from the storage, instead of from a view of that. */
static struct tensor *rebuild_in_view(struct graph *graph, struct tensor *tensor,
                                      const struct tensor *view)
{
    if (tensor->dtype != view->dtype || tensor_end(tensor) > view->count * view->dtype->size) {
        graph_flaw(graph, "a tensor does not fit its view of a storage");
        return NULL;
    }
    tensor->offset += view->offset;
    return tensor;
}

/* From (storage, offset, shape, strides, ...). A NULL `dtype` means that of the storage. */
static struct tensor *rebuild_strided(struct graph *graph, const struct value *arguments,
                                      const struct dtype *dtype, enum tensor_layout layout,
                                      const struct value *flags)
{
    const struct storage *storage = storage_of(value_at(arguments, 0));
    struct tensor *tensor =
        storage ? tensor_new(graph, dtype ? dtype : storage->dtype, value_at(arguments, 2)) : NULL;

    if (!tensor || !value_at(arguments, 3) ||
        !tensor_set_strides(graph, tensor, value_at(arguments, 1), value_at(arguments, 3)))
        return NULL;
    tensor->storage = storage;
    tensor->arguments = arguments;
    tensor->layout = layout;
    tensor->conjugate = value_is_true(value_get(flags, "conj")) && tensor->dtype->is_complex;
    tensor->negative = value_is_true(value_get(flags, "neg"));
    if (value_has(value_at(arguments, 0), VALUE_TENSOR))
        return rebuild_in_view(graph, tensor, value_at(arguments, 0)->tensor);
    return tensor;
}

/* From (indices, values, shape, ...), or with two tensors of indices. */
static struct tensor *rebuild_sparse(struct graph *graph, const struct value *parts)
{
    size_t at = value_tensor(value_at(parts, 2)) ? 2 : 1;
    const struct tensor *values = value_tensor(value_at(parts, at));
    struct tensor *tensor = values && values->layout == LAYOUT_DENSE
                                ? tensor_new(graph, values->dtype, value_at(parts, at + 1))
                                : NULL;

    if (tensor) {
        tensor->layout = LAYOUT_SPARSE;
        tensor->values = values;
    }
    return tensor;
}

static struct tensor *rebuild_meta(struct graph *graph, const struct value *arguments)
{
    const struct dtype *dtype = dtype_argument(arguments, 0);
    struct tensor *tensor = dtype ? tensor_new(graph, dtype, value_at(arguments, 1)) : NULL;

    if (tensor)
        tensor->layout = LAYOUT_META;
    return tensor;
}

/* Devices without storages save a copy on the CPU, which then stands for the tensor. */
static struct tensor *rebuild_from_copy(struct graph *graph, const struct tensor *copy)
{
    bool dense = copy && copy->layout == LAYOUT_DENSE && !copy->conjugate && !copy->negative;
    struct tensor *tensor = dense ? graph_alloc(graph, sizeof *tensor) : NULL;

    if (tensor) {
        *tensor = *copy;
        tensor->arguments = NULL;
        tensor->is_array = false;
    }
    return tensor;
}

static struct tensor *rebuild_torch(struct graph *graph, const struct value *function,
                                    const struct value *arguments)
{
    const char *name = value_name_in(function, "torch");

    if (!strcmp(name, "_rebuild_tensor_v2") || !strcmp(name, "_rebuild_tensor"))
        return rebuild_strided(graph, arguments, NULL, LAYOUT_DENSE, value_at(arguments, 6));
    if (!strcmp(name, "_rebuild_tensor_v3") && dtype_argument(arguments, 6))
        return rebuild_strided(graph, arguments, dtype_argument(arguments, 6), LAYOUT_DENSE,
                               value_at(arguments, 7));
    if (!strcmp(name, "_rebuild_qtensor"))
        return rebuild_strided(graph, arguments, NULL, LAYOUT_QUANTISED, NULL);
    if (text_starts_with(name, "_rebuild_parameter"))
        return value_tensor(value_at(arguments, 0));
    if (text_starts_with(name, "_rebuild_sparse_"))
        return rebuild_sparse(graph, value_at(arguments, 1));
    if (!strcmp(name, "_rebuild_meta_tensor_no_storage"))
        return rebuild_meta(graph, arguments);
    if (text_starts_with(name, "_rebuild_device_tensor_from_") ||
        !strcmp(name, "_rebuild_xla_tensor"))
        return rebuild_from_copy(graph, value_tensor(value_at(arguments, 0)));
    return NULL;
}

int rebuild_object(struct graph *graph, struct range_reader *reader, struct value *object)
{
    const struct value *function = object->items[SLOT_CALLABLE];
    const struct value *arguments = object->items[SLOT_ARGUMENTS];
    struct tensor *tensor = NULL;
    int error = 0;

    if (value_calls(object, "numpy", "_reconstruct")) {
        tensor = rebuild_array_from_state(graph, object->items[SLOT_STATE]);
    } else if (value_calls(object, "numpy", "_frombuffer")) {
        tensor = rebuild_array_from_buffer(graph, arguments);
    } else if (value_calls(object, "torch", "_load_from_bytes")) {
        bool as_text;
        struct blob *blob = value_bytes(value_at(arguments, 0), &as_text);

        if (blob && !blob->examined)
            error = blob_examine(graph, reader, blob, as_text);
        if (blob && blob->storage)
            tensor = tensor_of_storage(graph, blob->storage);
    } else if (text_starts_with(value_name_in(function, "torch"), "_rebuild_from_type")) {
        /* A subclass: (function, class, arguments, state). */
        tensor = rebuild_torch(graph, value_at(arguments, 0), value_at(arguments, 2));
    } else {
        tensor = rebuild_torch(graph, function, arguments);
    }
    object->items[SLOT_TENSOR] = value_new_tensor(graph, tensor);
    return error;
}

/* ---- Names ---- */

static uint64_t name_with_key(uint64_t name, const struct value *key)
{
    if (key->kind == VALUE_TEXT)
        return hash_64(key->text, min_u64(key->count, KIB), name);
    return key->kind == VALUE_INT ? hash_64(&key->integer, sizeof key->integer, name) : name;
}

void name_storages(struct value *value, uint64_t name, unsigned depth)
{
    if (!value || value->visited || depth > VALUE_DEPTH_MAX)
        return;
    value->visited = true;
    if (value->kind == VALUE_STORAGE)
        value->storage->name = name;
    if (value->kind < VALUE_TUPLE)
        return;
    /* Newer types have untyped storages, and the type is among the tensor's arguments. */
    if (value_has(value_at(value, 0), VALUE_STORAGE)) {
        const struct dtype *dtype = dtype_argument(value, 6);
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
