#include "convert/pt_pickle.h"

#include "base/error.h"

void pickler_refuse(struct pickler *pickler, const char *why)
{
    if (!pickler->error)
        pickler->error = fail(-ENOTSUP, "%s", why);
}

void pickler_opcode(struct pickler *pickler, uint8_t opcode, uint64_t argument)
{
    uint8_t bytes[1 + sizeof argument] = {opcode};

    assert(opcode_rules[opcode].takes != TAKES_LINES);
    store_le64(bytes + 1, argument);
    buffer_put(pickler->out, bytes, 1 + (size_t)opcode_rules[opcode].size);
}

static void put_sized(struct pickler *pickler, uint8_t narrow, uint8_t wide, uint64_t size)
{
    pickler_opcode(pickler, size > INT32_MAX ? wide : narrow, size);
}

void pickler_int(struct pickler *pickler, int64_t integer)
{
    if (integer >= INT32_MIN && integer <= INT32_MAX) {
        pickler_opcode(pickler, (uint64_t)integer <= UINT8_MAX ? OP_BININT1 : OP_BININT,
                       (uint64_t)integer);
    } else {
        pickler_opcode(pickler, OP_LONG1, sizeof integer);
        buffer_u64(pickler->out, (uint64_t)integer);
    }
}

void pickler_text(struct pickler *pickler, const char *text, size_t size)
{
    put_sized(pickler, OP_BINUNICODE, OP_BINUNICODE8, size);
    buffer_put(pickler->out, text, size);
}

/* Whether the value names the type that the subclass around it no longer has. */
static bool is_old_type(const struct pickler *pickler, const struct value *value)
{
    return pickler->retyped && dtype_named(value_name_in(value, "torch")) == pickler->retyped;
}

static void put_global(struct pickler *pickler, const struct value *value)
{
    const char *name = memchr(value->text, '\n', value->count);

    if (is_old_type(pickler, value)) {
        buffer_printf(pickler->out, "%ctorch\n%s\n", OP_GLOBAL,
                      cast_dtype(pickler->retyped, pickler->cast)->name);
        return;
    }
    /* Python looks for a class within a class only from protocol 4. */
    if (name && strchr(name, '.') && !pickler->out->failed)
        pickler->out->data[1] = 4;
    buffer_u8(pickler->out, OP_GLOBAL);
    buffer_put(pickler->out, value->text, value->count);
    buffer_u8(pickler->out, '\n');
}

static void put_blob(struct pickler *pickler, const struct value *value)
{
    const struct blob *blob = value->blob;
    struct elements elements = elements_of_bytes(&blob->range);

    if (opcode_is_text(value->opcode))
        put_sized(pickler, OP_BINUNICODE, OP_BINUNICODE8, blob->range.size);
    else if (value->opcode == OP_SHORT_BINSTRING || value->opcode == OP_BYTEARRAY8)
        pickler_opcode(pickler, value->opcode, blob->range.size);
    else if (value->opcode == OP_BINSTRING)
        put_sized(pickler, OP_BINSTRING, OP_BINBYTES8, blob->range.size);
    else
        put_sized(pickler, OP_BINBYTES, OP_BINBYTES8, blob->range.size);
    if (blob->bytes)
        buffer_put(pickler->out, blob->bytes, blob->range.size);
    else
        layout_add_elements(pickler->layout, &elements);
}

/* A value that is shared with a rounded subclass may be written differently in there, so it is
 * remembered apart, under an address within itself. */
static uint64_t memo_key(const struct pickler *pickler, const struct value *value)
{
    static_assert(NUMBER_F64 < sizeof *value, "the keys of two values must differ");
    return (uintptr_t)value + (pickler->retyped ? pickler->retyped->number : 0);
}

static bool put_memo_reference(struct pickler *pickler, const struct value *value, bool replacing)
{
    uintptr_t entry = (uintptr_t)map_get(&pickler->memo, memo_key(pickler, value));

    if (!entry)
        return false;
    if (replacing)
        buffer_u8(pickler->out, OP_POP);
    pickler_opcode(pickler, OP_LONG_BINGET, entry - 1);
    return true;
}

static bool is_remembered(const struct pickler *pickler, const struct value *value)
{
    return value->shared || value == pickler->top;
}

/* Puts the value that was just written in the memo. Returns false if a cycle through its parts has
 * already written it: that earlier copy, which has its items, then replaces it on the stack. */
static bool remember(struct pickler *pickler, const struct value *value)
{
    uintptr_t index = pickler->memo.count;
    uint64_t key = memo_key(pickler, value);

    if (!is_remembered(pickler, value))
        return true;
    if (put_memo_reference(pickler, value, true))
        return false;
    pickler_opcode(pickler, OP_LONG_BINPUT, index);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds indices. */
    pickler->out->failed |= map_add(&pickler->memo, key, (void *)(index + 1)) != 0;
    return true;
}

static void put_marked(struct pickler *pickler, const struct value *group, uint8_t opcode)
{
    buffer_u8(pickler->out, OP_MARK);
    for (uint32_t i = 0; i < group->count && !pickler->error; i++)
        if (opcode != OP_SETITEMS || !group->items[i | 1]->omitted)
            pickler_value(pickler, group->items[i]);
    buffer_u8(pickler->out, opcode);
}

static void put_filled(struct pickler *pickler, const struct value *value, uint8_t empty,
                       uint8_t fill)
{
    buffer_u8(pickler->out, empty);
    remember(pickler, value);
    if (value->count)
        put_marked(pickler, value, fill);
}

/* TorchScript's classes exist only in its own code, so their attributes are written instead. */
static const struct value *script_content(const struct value *object)
{
    const struct value *function = object->items[SLOT_CALLABLE];

    if (*value_name_in(function, "__torch__"))
        return object->items[SLOT_STATE];
    return *value_name_in(function, "torch.jit._pickle") ? value_argument(object, 0) : NULL;
}

static void put_call(struct pickler *pickler, const struct value *object)
{
    const struct value *arguments = object->items[SLOT_ARGUMENTS];

    if (object->opcode == OP_OBJ)
        buffer_u8(pickler->out, OP_MARK);
    pickler_value(pickler, object->items[SLOT_CALLABLE]);
    if (object->opcode == OP_OBJ) {
        for (uint32_t i = 0; i < arguments->count; i++)
            pickler_value(pickler, arguments->items[i]);
    } else if (!pickler_tensor_arguments(pickler, object)) {
        pickler_value(pickler, arguments);
    }
    if (object->items[SLOT_KEYWORDS])
        pickler_value(pickler, object->items[SLOT_KEYWORDS]);
    buffer_u8(pickler->out, object->opcode);
}

static void put_object(struct pickler *pickler, const struct value *object)
{
    const struct value *content = script_content(object);

    if (content) {
        pickler_value(pickler, content);
        remember(pickler, object);
        return;
    }
    const struct dtype *outer = pickler->retyped;
    if (object->rounded && pickler->cast != CAST_NONE)
        pickler->retyped = value_wrapper_dtype(object);
    put_call(pickler, object);
    pickler->retyped = outer;
    if (!remember(pickler, object))
        return;
    if (object->items[SLOT_LIST])
        put_marked(pickler, object->items[SLOT_LIST], OP_APPENDS);
    if (object->items[SLOT_DICT])
        put_marked(pickler, object->items[SLOT_DICT], OP_SETITEMS);
    if (object->items[SLOT_STATE]) {
        pickler_value(pickler, object->items[SLOT_STATE]);
        buffer_u8(pickler->out, OP_BUILD);
    }
}

/* Writes a value that is not filled after it is made, unlike a list, dict, set or object. */
static void put_fixed(struct pickler *pickler, const struct value *value)
{
    switch (value->kind) {
    case VALUE_NONE:
        buffer_u8(pickler->out, OP_NONE);
        break;
    case VALUE_BOOL:
        buffer_u8(pickler->out, value->integer ? OP_NEWTRUE : OP_NEWFALSE);
        break;
    case VALUE_INT:
        pickler_int(pickler, value->integer);
        break;
    case VALUE_FLOAT: /* `integer` overlays `real`, whose bits a pickle has big-endian. */
        pickler_opcode(pickler, OP_BINFLOAT, __builtin_bswap64((uint64_t)value->integer));
        break;
    case VALUE_BIG:
        pickler_opcode(pickler, value->count > UINT8_MAX ? OP_LONG4 : OP_LONG1, value->count);
        buffer_put(pickler->out, value->text, value->count);
        break;
    case VALUE_DIGITS:
        buffer_printf(pickler->out, "%c%sL\n", OP_LONG, value->text);
        break;
    case VALUE_TEXT:
        pickler_text(pickler, value->text, value->count);
        break;
    case VALUE_GLOBAL:
        put_global(pickler, value);
        break;
    case VALUE_BLOB:
        put_blob(pickler, value);
        break;
    case VALUE_STORAGE:
        pickler_storage(pickler, value->storage);
        break;
    case VALUE_TUPLE:
    case VALUE_FROZENSET:
        put_marked(pickler, value, value->kind == VALUE_TUPLE ? OP_TUPLE : OP_FROZENSET);
        break;
    case VALUE_MISSING:
        pickler_refuse(pickler, "a part of it is missing");
        break;
    default:
        pickler_refuse(pickler, "it refers to an object that is not in the file");
    }
}

void pickler_value(struct pickler *pickler, const struct value *value)
{
    if (pickler->depth > VALUE_DEPTH_MAX || pickler->out->size > 2 * HEADER_SIZE_MAX)
        pickler_refuse(pickler, "its pickle would exceed the limit on nesting or size");
    if (!pickler->error)
        pickler->error = buffer_status(pickler->out);
    if (pickler->error ||
        (is_remembered(pickler, value) && put_memo_reference(pickler, value, false)))
        return;
    pickler->depth++;
    if (pickler_needs_new_tensor(pickler, value)) {
        pickler_new_tensor(pickler, value_tensor(value));
        remember(pickler, value);
    } else if (value->kind == VALUE_OBJECT) {
        put_object(pickler, value);
    } else if (value->kind == VALUE_LIST) {
        put_filled(pickler, value, OP_EMPTY_LIST, OP_APPENDS);
    } else if (value->kind == VALUE_DICT) {
        put_filled(pickler, value, OP_EMPTY_DICT, OP_SETITEMS);
    } else if (value->kind == VALUE_SET) {
        put_filled(pickler, value, OP_EMPTY_SET, OP_ADDITEMS);
    } else {
        put_fixed(pickler, value);
        remember(pickler, value);
    }
    pickler->depth--;
}

static int put_pickle(struct pickler pickler)
{
    pickler_opcode(&pickler, OP_PROTO, 2);
    pickler_value(&pickler, pickler.top);
    buffer_u8(pickler.out, OP_STOP);
    map_free(&pickler.memo);
    return pickler.error ? pickler.error : buffer_status(pickler.out);
}

int pt_pickle_write(const struct value *value, enum target_cast cast, struct file_layout *layout,
                    struct pt_storages *storages)
{
    struct pickler pickler = {
        .top = value, .cast = cast, .layout = layout, .out = &layout->text, .storages = storages};
    int error = put_pickle(pickler);

    if (!error)
        error = storages_assign(storages);
    if (error)
        return error;
    layout->text.size = layout->piece_count = layout->pieces_size = 0;
    pickler.assigned = true;
    return put_pickle(pickler);
}

int layout_pickle(struct file_layout *layout, const struct graph *graph, const struct item *item,
                  enum target_cast cast)
{
    struct pt_storages storages = {0};
    int error = pt_pickle_write(item->value, cast, layout, &storages);

    (void)graph;
    if (!error && storages.count)
        error = fail(-ENOTSUP, "a bare pickle holds no tensors");
    storages_free(&storages);
    return error;
}
