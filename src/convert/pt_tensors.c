/* Writes the tensors and storages in the pickle of a converted .pt. */
#include "checkpoint/tensor.h"
#include "convert/pt_pickle.h"

enum { AFTER_STRIDES = 4, DTYPE_ARGUMENT = 6 };

static void put_name(struct pickler *pickler, const char *module, const char *name)
{
    buffer_printf(pickler->out, "%c%s\n%s\n", OP_GLOBAL, module, name);
}

static void put_word(struct pickler *pickler, const char *word)
{
    pickler_text(pickler, word, strlen(word));
}

static void put_sizes(struct pickler *pickler, const uint64_t *sizes, size_t rank)
{
    buffer_u8(pickler->out, OP_MARK);
    for (size_t axis = 0; axis < rank; axis++)
        pickler_int(pickler, (int64_t)sizes[axis]);
    buffer_u8(pickler->out, OP_TUPLE);
}

/* The first pass only notes the use. The second writes the storage and updates `use`. */
static void put_use(struct pickler *pickler, struct storage_use *use)
{
    char key[24];

    if (pickler->error)
        return;
    if (!pickler->assigned) {
        pickler->error = storages_add(pickler->storages, use);
        return;
    }
    assert(pickler->uses < pickler->storages->use_count);
    *use = pickler->storages->uses[pickler->uses++];
    uint64_t size = elements_size(&pickler->storages->contents[use->key]);
    buffer_u8(pickler->out, OP_MARK);
    put_word(pickler, "storage");
    if (use->untyped)
        put_name(pickler, "torch.storage", "UntypedStorage");
    else
        put_name(pickler, "torch", use->to->storage);
    snprintf(key, sizeof key, "%zu", use->key);
    put_word(pickler, key);
    put_word(pickler, "cpu");
    pickler_int(pickler, (int64_t)(use->untyped ? size : size / use->to->size));
    buffer_u8(pickler->out, OP_TUPLE);
    buffer_u8(pickler->out, OP_BINPERSID);
}

static struct storage_use use_of_storage(const struct storage *storage)
{
    return (struct storage_use){.storage = storage,
                                .from = storage->dtype,
                                .to = storage->dtype,
                                .untyped = !storage->dtype->storage,
                                .end = storage->range.size};
}

void pickler_storage(struct pickler *pickler, const struct storage *storage)
{
    struct storage_use use = use_of_storage(storage);

    put_use(pickler, &use);
}

/* Writes the storage, offset, shape and strides. */
static void put_geometry(struct pickler *pickler, const struct tensor *tensor,
                         const struct dtype *to, bool untyped)
{
    bool packed = tensor_is_packed(tensor);
    uint64_t strides[RANK_MAX], step = 1;
    struct storage_use use = {.tensor = tensor,
                              .storage = tensor->storage,
                              .from = tensor->dtype,
                              .to = to,
                              .untyped = untyped,
                              .start = tensor->count ? tensor->offset * tensor->dtype->size : 0,
                              .end = tensor_end(tensor)};

    if (packed)
        use = use_of_storage(tensor->storage);
    put_use(pickler, &use);
    pickler_int(pickler, (int64_t)(packed ? tensor->offset : use.offset));
    put_sizes(pickler, tensor->shape, tensor->rank);
    for (size_t axis = tensor->rank; axis--; step *= tensor->shape[axis])
        strides[axis] = use.gathered ? step : tensor->stride[axis];
    put_sizes(pickler, strides, tensor->rank);
}

/* torch has no strings or dates, so these stay arrays: ndarray(shape, dtype, buffer). */
static void put_array(struct pickler *pickler, const struct tensor *tensor)
{
    struct elements elements;

    if (!tensor->dtype->numpy || tensor->dtype->numpy[0] == '[') {
        pickler_refuse(pickler, "torch has no such type of element");
        return;
    }
    pickler->error = elements_of_tensor(tensor, tensor->dtype, &elements);
    if (pickler->error)
        return;
    put_name(pickler, "numpy", "ndarray");
    buffer_u8(pickler->out, OP_MARK);
    put_sizes(pickler, tensor->shape, tensor->rank);
    put_word(pickler, tensor->dtype->numpy);
    pickler_opcode(pickler, OP_BYTEARRAY8, elements_size(&elements));
    layout_add_elements(pickler->layout, &elements);
    buffer_u8(pickler->out, OP_TUPLE);
    buffer_u8(pickler->out, OP_REDUCE);
}

bool pickler_needs_new_tensor(const struct pickler *pickler, const struct value *value)
{
    const struct tensor *tensor = value_tensor(value);

    if (value->kind == VALUE_TENSOR)
        return true;
    if (!tensor || tensor->arguments || tensor->layout != LAYOUT_DENSE)
        return false;
    /* Within a container, the program that saved an array or a storage expects one back. */
    if (value == pickler->top)
        return true;
    if (tensor->is_array)
        return cast_tensor(tensor, pickler->cast) != tensor->dtype;
    return !value_calls(value, "torch", "_load_from_bytes");
}

static void put_meta(struct pickler *pickler, const struct tensor *tensor)
{
    put_name(pickler, "torch._utils", "_rebuild_meta_tensor_no_storage");
    buffer_u8(pickler->out, OP_MARK);
    put_name(pickler, "torch", tensor->dtype->name);
    put_sizes(pickler, tensor->shape, tensor->rank);
    put_sizes(pickler, tensor->stride, tensor->rank);
    buffer_u8(pickler->out, OP_NEWFALSE);
    buffer_u8(pickler->out, OP_TUPLE);
    buffer_u8(pickler->out, OP_REDUCE);
}

void pickler_new_tensor(struct pickler *pickler, const struct tensor *tensor)
{
    const struct dtype *to = cast_tensor(tensor, pickler->cast);

    if (tensor->layout == LAYOUT_META) {
        put_meta(pickler, tensor);
        return;
    }
    if (to->numpy_only) {
        put_array(pickler, tensor);
        return;
    }
    put_name(pickler, "torch._utils", to->storage ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    buffer_u8(pickler->out, OP_MARK);
    put_geometry(pickler, tensor, to, !to->storage);
    buffer_u8(pickler->out, OP_NEWFALSE);
    put_name(pickler, "collections", "OrderedDict");
    buffer_u8(pickler->out, OP_EMPTY_TUPLE);
    buffer_u8(pickler->out, OP_REDUCE);
    if (!to->storage)
        put_name(pickler, "torch", to->name);
    buffer_u8(pickler->out, OP_TUPLE);
    buffer_u8(pickler->out, OP_REDUCE);
}

/* Writes the arguments that `function` was saved with, changed to the new storage and type. */
static void put_own_arguments(struct pickler *pickler, const struct value *function,
                              const struct tensor *tensor)
{
    const enum target_cast cast = pickler->cast;
    const struct dtype *to = cast_tensor(tensor, cast);
    bool untyped = !strcmp(value_name_in(function, "torch"), "_rebuild_tensor_v3");

    buffer_u8(pickler->out, OP_MARK);
    put_geometry(pickler, tensor, to, untyped || !to->storage);
    /* The scales of a quantised tensor must stay as they are. */
    pickler->cast = CAST_NONE;
    for (uint32_t i = AFTER_STRIDES; i < tensor->arguments->count; i++) {
        if (untyped && i == DTYPE_ARGUMENT)
            put_name(pickler, "torch", to->name);
        else
            pickler_value(pickler, tensor->arguments->items[i]);
    }
    pickler->cast = cast;
    buffer_u8(pickler->out, OP_TUPLE);
}

bool pickler_tensor_arguments(struct pickler *pickler, const struct value *object)
{
    const struct tensor *tensor = value_tensor(object);
    const struct value *arguments = object->items[SLOT_ARGUMENTS];

    if (!tensor || !tensor->arguments)
        return false;
    if (tensor->arguments == arguments) {
        put_own_arguments(pickler, object->items[SLOT_CALLABLE], tensor);
        return true;
    }
    /* A subclass has (function, class, arguments, state). */
    if (tensor->arguments != value_at(arguments, 2))
        return false;
    buffer_u8(pickler->out, OP_MARK);
    for (uint32_t i = 0; i < arguments->count; i++) {
        if (i == 2)
            put_own_arguments(pickler, arguments->items[0], tensor);
        else
            pickler_value(pickler, arguments->items[i]);
    }
    buffer_u8(pickler->out, OP_TUPLE);
    return true;
}
