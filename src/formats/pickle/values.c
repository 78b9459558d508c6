/* The values that a pickle's opcodes make. A call is recorded as an object, never made. */
#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/scalar.h"
#include "checkpoint/tensor.h"
#include "formats/pickle/opcodes.h"

enum {
    BLOB_HELD_MAX = 1024,
    GLOBAL_SIZE_MAX = 4096,
    SMALL_INTS = 16,
    CONSTANT_NONE = SMALL_INTS,
    CONSTANT_FALSE,
    CONSTANT_TRUE,
    CONSTANT_TUPLE,
};

const struct value *unpickle_peek(const struct pickle *pickle, size_t below)
{
    return pickle->building && below < pickle->depth ? pickle->stack[pickle->depth - 1 - below]
                                                     : NULL;
}

/* Whether the current payload is bytes, which may be tensor data and so stay in the file. */
static bool unpickle_is_blob(const struct pickle *pickle)
{
    if (opcode_is_text(pickle->opcode))
        return !strcmp(value_name_in(unpickle_peek(pickle, 0), "_codecs"), "encode");
    return opcode_rules[pickle->opcode].action == DO_BYTES;
}

bool unpickle_holds(struct pickle *pickle)
{
    if (!pickle->building)
        return false;
    if (pickle->number <= BLOB_HELD_MAX)
        return true;
    if (unpickle_is_blob(pickle))
        return false;
    if (!graph_charge(pickle->graph, pickle->number))
        unpickle_salvage(pickle);
    return pickle->building;
}

static struct value *unpickle_refuse(struct pickle *pickle, const char *problem)
{
    graph_flaw(pickle->graph, "the pickle is malformed: %s", problem);
    return NULL;
}

static struct value *unpickle_constant(struct pickle *pickle, size_t index, enum value_kind kind,
                                       int64_t integer)
{
    if (!pickle->constants[index])
        pickle->constants[index] = value_new_int(pickle->graph, kind, integer);
    return pickle->constants[index];
}

static struct value *unpickle_int(struct pickle *pickle, int64_t integer)
{
    if (integer >= 0 && integer < SMALL_INTS)
        return unpickle_constant(pickle, (size_t)integer, VALUE_INT, integer);
    return value_new_int(pickle->graph, VALUE_INT, integer);
}

static struct value *unpickle_bool(struct pickle *pickle, bool truth)
{
    return unpickle_constant(pickle, CONSTANT_FALSE + truth, VALUE_BOOL, truth);
}

static struct value *unpickle_long(struct pickle *pickle)
{
    const struct buffer *held = &pickle->held;

    if (held->size > sizeof(int64_t))
        return value_new_text(pickle->graph, VALUE_BIG, held->data, held->size);
    return unpickle_int(pickle, held->size ? number_load_signed(held->data, held->size) : 0);
}

static struct value *unpickle_digits(struct pickle *pickle, const char *line, size_t size)
{
    size_t sign = line[0] == '-';

    if (pickle->opcode == OP_INT && (!strcmp(line, "00") || !strcmp(line, "01")))
        return unpickle_bool(pickle, line[1] == '1');
    size -= size && line[size - 1] == 'L';
    if (size == sign || strspn(line + sign, "0123456789") != size - sign)
        return unpickle_refuse(pickle, "a number has other characters than digits");
    errno = 0;
    int64_t integer = strtoll(line, NULL, 10);
    return errno ? value_new_text(pickle->graph, VALUE_DIGITS, line, size)
                 : unpickle_int(pickle, integer);
}

/* Protocol 0 writes Latin-1, with \u and \U for the rest. */
static struct value *unpickle_escaped(struct pickle *pickle, const char *line, size_t size)
{
    struct buffer text = {0};

    for (size_t i = 0; i < size; i++) {
        uint32_t code = (uint8_t)line[i];
        size_t digits = line[i + 1] == 'u' ? 4 : 8;

        if (code == '\\' && (line[i + 1] | 0x20) == 'u' && text_hex(line + i + 2, digits, &code))
            i += 1 + digits;
        text_put_utf8(&text, code);
    }
    if (text.failed)
        graph_fail_memory(pickle->graph);
    struct value *value = value_new_text(pickle->graph, VALUE_TEXT, text.data, text.size);
    buffer_free(&text);
    return value;
}

static struct value *unpickle_line(struct pickle *pickle)
{
    char *line = (char *)pickle->held.data;
    size_t size = pickle->held.size - 1;

    line[size] = '\0';
    switch (pickle->opcode) {
    case OP_FLOAT:
        return value_new_float(pickle->graph, text_to_double(line, NULL));
    case OP_UNICODE:
        return unpickle_escaped(pickle, line, size);
    case OP_STRING:
        if (size < 2 || strchr(line, '\\'))
            return value_new(pickle->graph, VALUE_OPAQUE);
        return value_new_text(pickle->graph, VALUE_TEXT, line + 1, size - 2);
    case OP_GLOBAL:
    case OP_INST:
        if (size > GLOBAL_SIZE_MAX)
            return unpickle_refuse(pickle, "the name of a class is too long");
        return value_new_text(pickle->graph, VALUE_GLOBAL, line, size);
    default:
        return unpickle_digits(pickle, line, size);
    }
}

static struct value *unpickle_payload(struct pickle *pickle)
{
    struct graph *graph = pickle->graph;

    if (!unpickle_is_blob(pickle))
        return value_new_text(graph, VALUE_TEXT, pickle->held.data, pickle->held.size);
    struct blob *blob = graph_alloc(graph, sizeof *blob);
    struct value *value = value_new(graph, VALUE_BLOB);
    if (!blob || !value)
        return NULL;
    blob->range = (struct coded_range){pickle->in, pickle->at - pickle->number, pickle->number};
    if (pickle->holding)
        blob->bytes = graph_copy(graph, pickle->held.data, pickle->held.size);
    value->blob = blob;
    value->opcode = pickle->opcode;
    return value;
}

static struct value *unpickle_global(struct pickle *pickle, struct value **operands)
{
    const struct value *module = operands[0], *name = operands[1];
    char text[GLOBAL_SIZE_MAX];

    if (module->kind != VALUE_TEXT || name->kind != VALUE_TEXT ||
        module->count + name->count >= sizeof text || memchr(module->text, '\n', module->count) ||
        memchr(name->text, '\n', name->count))
        return unpickle_refuse(pickle, "a class has no proper name");
    memcpy(text, module->text, module->count);
    text[module->count] = '\n';
    memcpy(text + module->count + 1, name->text, name->count);
    return value_new_text(pickle->graph, VALUE_GLOBAL, text, module->count + 1 + name->count);
}

static struct value *unpickle_group(struct pickle *pickle, enum value_kind kind,
                                    struct value **items, size_t count)
{
    if (kind == VALUE_TUPLE && !count)
        return unpickle_constant(pickle, CONSTANT_TUPLE, kind, 0);
    struct value *value = value_new(pickle->graph, kind);
    return value_extend(pickle->graph, value, items, count) ? value : NULL;
}

/* Adds the other operands to the first, which is of that kind or an object acting as one. */
static struct value *unpickle_add(struct pickle *pickle, enum value_kind kind,
                                  struct value **operands, size_t count)
{
    struct value *target = operands[0];

    if (target->kind == VALUE_OBJECT && kind != VALUE_SET) {
        struct value **slot = &target->items[kind == VALUE_DICT ? SLOT_DICT : SLOT_LIST];
        target = *slot = *slot ? *slot : value_new(pickle->graph, kind);
    } else if (target->kind != kind) {
        return NULL;
    }
    return value_extend(pickle->graph, target, operands + 1, count - 1) ? operands[0] : NULL;
}

static struct value *unpickle_object(struct pickle *pickle, struct value *callable,
                                     struct value *arguments, struct value *keywords)
{
    struct value *value = value_new(pickle->graph, VALUE_OBJECT);

    if (!value || !callable || !value_has(arguments, VALUE_TUPLE))
        return NULL;
    value->opcode = pickle->opcode == OP_INST ? OP_OBJ : pickle->opcode;
    value->items[SLOT_CALLABLE] = callable;
    value->items[SLOT_ARGUMENTS] = arguments;
    value->items[SLOT_KEYWORDS] = keywords;
    return value;
}

static struct storage *unpickle_storage(struct graph *graph, const char *key,
                                        const struct dtype *dtype, uint64_t count)
{
    struct storage *storage = storage_find(graph, key);

    /* Only a storage without data may be named with two types. */
    if (storage)
        return count || storage->dtype == dtype ? storage : storage_new(graph, dtype, 0);
    storage = storage_new(graph, dtype, count);
    if (!storage || !graph_charge(graph, 3 * sizeof(struct map_slot)))
        return NULL;
    storage->key = key;
    storage->name = graph->storages.count;
    if (map_add(&graph->storages, hash_64(key, strlen(key), 0), storage)) {
        graph_fail_memory(graph);
        return NULL;
    }
    return storage;
}

/* Before torch 0.4 a storage could be a range of another: (key, offset, count). It becomes a tensor
 * over that other one, so that no two storages have the same bytes of the file. */
static struct value *unpickle_view(struct graph *graph, const struct storage *storage,
                                   const struct value *view)
{
    struct tensor *tensor = tensor_of_storage(graph, storage);
    uint64_t offset, count;

    if (!tensor)
        return NULL;
    if (!value_size(value_at(view, 1), &offset) || !value_size(value_at(view, 2), &count) ||
        offset + count > tensor->count) {
        graph_flaw(graph, "a view of a storage is malformed or reaches beyond it");
        return value_new(graph, VALUE_OPAQUE);
    }
    tensor->offset = offset;
    tensor->count = *(uint64_t *)tensor->shape = count;
    return value_new_tensor(graph, tensor);
}

/* A package numbers its storages, and all other files name them. */
static const char *unpickle_key(struct graph *graph, const struct value *key)
{
    char digits[24];

    if (!value_has(key, VALUE_INT))
        return value_text(key);
    return graph_copy(graph, digits,
                      (size_t)snprintf(digits, sizeof digits, "%" PRId64, key->integer));
}

/* The id is ("storage", class, key, device, count), and in a legacy file a view or None follows. */
static struct value *unpickle_storage_id(struct graph *graph, const struct value *id)
{
    const struct dtype *dtype = dtype_of_storage(value_name_in(value_at(id, 1), "torch"));
    const char *key = unpickle_key(graph, value_at(id, 2));
    const struct value *view = value_at(id, 5);
    uint64_t count;

    if (!dtype || !key || strnlen(key, 256) == 256 || !value_size(value_at(id, 4), &count)) {
        graph_flaw(graph, "a storage has an unknown type or an impossible size");
        return value_new(graph, VALUE_OPAQUE);
    }
    struct storage *storage = unpickle_storage(graph, key, dtype, count);
    if (storage && view && view->kind != VALUE_NONE)
        return unpickle_view(graph, storage, view);
    struct value *value = value_new(graph, storage ? VALUE_STORAGE : VALUE_OPAQUE);
    if (value)
        value->storage = storage;
    return value;
}

/* The id is ("reduce_package", number, function, arguments). Only a package's importer can make
 * that call, so the function stays opaque. A traced module passes its attributes first. */
static struct value *unpickle_packaged(struct pickle *pickle, const struct value *id)
{
    struct value *arguments = value_at(id, id->count - 1), *first = value_at(arguments, 0);
    const bool module = value_get(first, "_modules");
    struct value *object =
        unpickle_object(pickle, value_new(pickle->graph, VALUE_OPAQUE),
                        module ? unpickle_group(pickle, VALUE_TUPLE, NULL, 0) : arguments, NULL);

    if (object && module)
        object->items[SLOT_STATE] = first;
    return object;
}

/* torch's ids start with their kind. Old files have ("module", class). */
static struct value *unpickle_persistent(struct pickle *pickle, const struct value *id)
{
    const struct value *kind = value_at(id, 0);

    if (value_is_text(kind, "storage"))
        return unpickle_storage_id(pickle->graph, id);
    if (value_is_text(kind, "reduce_package"))
        return unpickle_packaged(pickle, id);
    return value_is_text(kind, "module") ? value_at(id, 1) : value_new(pickle->graph, VALUE_OPAQUE);
}

static bool unpickle_reserve(struct pickle *pickle, struct value ***array, size_t *capacity,
                             size_t needed)
{
    const size_t before = *capacity, each = sizeof(struct value *);

    if (needed <= before)
        return true;
    if (!graph_reserve(pickle->graph, array, capacity, max_u64(needed, 32), each))
        return false;
    memset(*array + before, 0, (*capacity - before) * each);
    return graph_charge(pickle->graph, (*capacity - before) * each);
}

static struct value *unpickle_share(struct value *value)
{
    if (value)
        value->shared = true;
    return value;
}

/* The value that the current opcode pushes. NULL means wrong operands or a full graph. */
static struct value *unpickle_value(struct pickle *pickle, struct value **operands, size_t count)
{
    const struct opcode_rule *rule = &opcode_rules[pickle->opcode];

    switch (rule->action) {
    case DO_STOP:
        return pickle->result = operands[0];
    case DO_NONE:
        return unpickle_constant(pickle, CONSTANT_NONE, VALUE_NONE, 0);
    case DO_BOOL:
        return unpickle_bool(pickle, pickle->opcode == OP_NEWTRUE);
    case DO_INT:
        return unpickle_int(pickle, (int32_t)pickle->number);
    case DO_LONG:
        return unpickle_long(pickle);
    case DO_FLOAT: /* Its bits are big-endian. They go into `integer`, which overlays `real`. */
        return value_new_int(pickle->graph, VALUE_FLOAT,
                             (int64_t)__builtin_bswap64(pickle->number));
    case DO_LINE:
        return unpickle_line(pickle);
    case DO_TEXT:
    case DO_BYTES:
        return unpickle_payload(pickle);
    case DO_MAKE:
        return unpickle_group(pickle, rule->kind, operands, count);
    case DO_ADD:
        return unpickle_add(pickle, rule->kind, operands, count);
    case DO_GLOBAL:
        return unpickle_global(pickle, operands);
    case DO_CALL:
        return unpickle_object(pickle, operands[0], operands[1], count > 2 ? operands[2] : NULL);
    case DO_OBJ:
        return unpickle_object(pickle, operands[0],
                               unpickle_group(pickle, VALUE_TUPLE, operands + 1, count - 1), NULL);
    case DO_INST:
        return unpickle_object(pickle, unpickle_line(pickle),
                               unpickle_group(pickle, VALUE_TUPLE, operands, count), NULL);
    case DO_BUILD:
        if (operands[0]->kind != VALUE_OBJECT)
            return NULL;
        operands[0]->items[SLOT_STATE] = operands[1];
        return operands[0];
    case DO_PERSISTENT:
        return unpickle_persistent(pickle, operands[0]);
    case DO_KEEP:
        return operands[0];
    case DO_DUP:
        return unpickle_share(operands[-1]);
    case DO_GET:
        return unpickle_share(pickle->memo[pickle->number]);
    case DO_PUT:
        if (!unpickle_reserve(pickle, &pickle->memo, &pickle->memo_capacity, pickle->memo_size))
            return NULL;
        return pickle->memo[pickle->number] = operands[0];
    default:
        return value_new(pickle->graph, VALUE_OPAQUE);
    }
}

void unpickle_step(struct pickle *pickle, size_t base)
{
    struct value *value = NULL;

    if (unpickle_reserve(pickle, &pickle->stack, &pickle->stack_capacity, base + 1))
        value = unpickle_value(pickle, pickle->stack + base, pickle->depth - base);
    if (value && !pickle->graph->full) {
        pickle->stack[base] = value;
        return;
    }
    if (!pickle->graph->full)
        unpickle_refuse(pickle, "an opcode has the wrong kind of operand");
    unpickle_salvage(pickle);
}

/* Items wait above a mark until their batch ends. This adds them to the container below it. */
static void unpickle_close_batch(struct pickle *pickle, size_t mark, size_t top)
{
    struct value **operands = pickle->stack + mark - 1;
    size_t count = top - mark;

    while (count && operands[count]->kind == VALUE_GLOBAL)
        count--;
    if (operands[0]->kind == VALUE_LIST)
        unpickle_add(pickle, VALUE_LIST, operands, 1 + count);
    else if (operands[0]->kind == VALUE_DICT || operands[0]->kind == VALUE_OBJECT)
        unpickle_add(pickle, VALUE_DICT, operands, 1 + count - count % 2);
}

void unpickle_salvage(struct pickle *pickle)
{
    size_t top = pickle->depth;

    if (!pickle->building)
        return;
    pickle->building = false;
    pickle->graph->salvaged = true;
    for (size_t i = pickle->mark_count; i-- && pickle->marks[i]; top = pickle->marks[i])
        unpickle_close_batch(pickle, pickle->marks[i], top);
    /* A lone key and value have no mark. */
    if (top >= 3)
        unpickle_close_batch(pickle, 1, 3);
    if (top && pickle->stack[0]->kind >= VALUE_TUPLE)
        pickle->result = pickle->stack[0];
}
