/* Turns a measured graph, where values are shared, into a tree where each has one name. */
#include "base/text.h"
#include "checkpoint/private.h"
#include "checkpoint/tensor.h"

struct item_builder {
    struct graph *graph;
    struct buffer key;
    size_t items, names_size, values_size, attributes_size;

    /* A folder takes two passes. In the first, `children` is NULL and they are only counted. */
    struct item *children;
    size_t count;
};

static void builder_refuse(struct item_builder *builder, const char *what, size_t limit,
                           const char *unit)
{
    graph_flaw(builder->graph, "its %s the limit of %zu%s", what, limit, unit);
    builder->graph->full = true;
}

static void item_set_value(struct item_builder *builder, struct item *item,
                           const struct value *value)
{
    const struct tensor *tensor = value->kind == VALUE_STORAGE
                                      ? tensor_of_storage(builder->graph, value->storage)
                                      : value_tensor(value);

    if (tensor) {
        item->kind = ITEM_TENSOR;
        item->tensor = tensor;
        item->dtype = tensor->dtype->name;
        item->shape = tensor->shape;
        item->rank = tensor->rank;
        builder->attributes_size += value->text_size;
    } else if (value->tensors) {
        item->kind = ITEM_FOLDER;
    } else if (value->text_size <= VALUES_TEXT_MAX - builder->values_size) {
        builder->values_size += value->text_size;
    } else {
        item->placeholder = "<too large>";
        graph_flaw(builder->graph, "its plain values exceed the limit of %zu MiB",
                   VALUES_TEXT_MAX / MIB);
    }
}

/* Adds a child under `key` if that is text, or else under what `builder->key` holds. */
static void add_child(struct item_builder *builder, const struct value *key,
                      const struct value *value, bool descends)
{
    bool own = key && key->kind == VALUE_TEXT;
    struct item *item = &builder->children[builder->count++];

    *item = (struct item){.kind = ITEM_VALUE, .value = value};
    item->key_size = own ? key->count : builder->key.size;
    item->key = own ? key->text : graph_copy(builder->graph, builder->key.data, item->key_size);
    if (builder->key.failed)
        graph_fail_memory(builder->graph);
    builder->key.size = 0;
    if (descends)
        item_set_value(builder, item, value);
    else
        item->placeholder = value->order ? "<cycle>" : "<too deep>";
}

/* Counts a child in the first pass. Returns true if the caller must not add it. */
static bool count_child(struct item_builder *builder)
{
    builder->count += !builder->children;
    return !builder->children || builder->graph->full;
}

static void add_named(struct item_builder *builder, const char *name, const struct value *value)
{
    if (count_child(builder))
        return;
    text_put(&builder->key, name);
    add_child(builder, NULL, value, value->order != 0);
}

static void add_sequence(struct item_builder *builder, const struct value *sequence)
{
    for (uint32_t i = 0; i < sequence->count; i++) {
        if (count_child(builder))
            continue;
        text_put_int(&builder->key, i);
        add_child(builder, NULL, sequence->items[i],
                  measure_descends(sequence, sequence->items[i]));
    }
}

static void add_entry(struct item_builder *builder, const struct value *holder,
                      const struct value *key, const struct value *value)
{
    if (count_child(builder))
        return;
    if (key->kind != VALUE_TEXT)
        describe_key(key, &builder->key);
    add_child(builder, key, value, measure_descends(holder, value));
}

static void add_dict(struct item_builder *builder, const struct value *dict)
{
    if (!builder->children)
        builder->count += dict->count / 2;
    for (uint32_t i = 0; builder->children && i < dict->count; i += 2)
        add_entry(builder, dict, dict->items[i], dict->items[i + 1]);
}

/* The value in a slot or at an index, unless that would follow a cycle. */
static const struct value *inner_at(const struct value *outer, size_t index)
{
    bool inside = outer && outer->kind >= VALUE_TUPLE && index < outer->count;

    return inside && measure_descends(outer, outer->items[index]) ? outer->items[index] : NULL;
}

/* Python 2 gives an OrderedDict its items as an argument: a list of pairs. */
static const struct value *ordered_pairs(const struct value *object)
{
    const struct value *pairs = inner_at(inner_at(object, SLOT_ARGUMENTS), 0);

    return value_calls(object, "collections", "OrderedDict") && value_at(pairs, 0) ? pairs : NULL;
}

/* Adds the entries of a dict or of an object that acts as one. */
static void add_mapping(struct item_builder *builder, const struct value *mapping)
{
    const struct value *pairs = ordered_pairs(mapping);

    builder->attributes_size += pairs ? pairs->count : 0;
    for (uint32_t i = 0; pairs && i < pairs->count; i++) {
        const struct value *pair = inner_at(pairs, i);

        if (value_at(pair, 1))
            add_entry(builder, pair, pair->items[0], pair->items[1]);
    }
    if (mapping->kind == VALUE_OBJECT)
        mapping = inner_at(mapping, SLOT_DICT);
    if (value_has(mapping, VALUE_DICT))
        add_dict(builder, mapping);
}

static bool is_mapping(const struct value *value)
{
    return value_has(value, VALUE_DICT) || value_slot(value, SLOT_DICT) || ordered_pairs(value);
}

/* A torch module's parts get the names of its state_dict(). Its private attributes are hidden. */
static void add_attributes(struct item_builder *builder, const struct value *state)
{
    bool module = value_get(state, "_modules") && value_get(state, "_parameters");

    builder->attributes_size += state->count; /* Hidden attributes take time to skip. */
    for (uint32_t i = 0; i < state->count; i += 2) {
        const char *name = module ? value_text(state->items[i]) : NULL;
        const struct value *inner = inner_at(state, i + 1);

        if (name && is_mapping(inner) &&
            (!strcmp(name, "_parameters") || !strcmp(name, "_buffers") ||
             !strcmp(name, "_modules")))
            add_mapping(builder, inner);
        else if (!name || name[0] != '_' || (inner && inner->tensors))
            add_entry(builder, state, state->items[i], state->items[i + 1]);
    }
}

static void add_state(struct item_builder *builder, const struct value *state)
{
    const struct value *first = inner_at(state, 0), *second = inner_at(state, 1);

    if (state->kind == VALUE_DICT) {
        add_attributes(builder, state);
    } else if (state->kind == VALUE_TUPLE && state->count == 2 && value_has(second, VALUE_DICT) &&
               (value_has(first, VALUE_NONE) || value_has(first, VALUE_DICT))) {
        /* A class with __slots__. */
        if (first->kind == VALUE_DICT)
            add_attributes(builder, first);
        add_attributes(builder, second);
    } else {
        add_named(builder, "state", state);
    }
}

static void add_object(struct item_builder *builder, const struct value *object)
{
    const struct value *function = inner_at(object, SLOT_CALLABLE);
    const struct value *arguments = inner_at(object, SLOT_ARGUMENTS);
    const struct value *keywords = inner_at(object, SLOT_KEYWORDS);
    const struct value *list = inner_at(object, SLOT_LIST), *state = inner_at(object, SLOT_STATE);
    const struct value *wrapped = inner_at(arguments, 2), *wrapper_state = inner_at(arguments, 3);

    if (function && function->tensors)
        add_named(builder, "function", function);
    /* A subclass that only wraps other tensors has them as attributes. */
    if (value_calls(object, "torch", "_rebuild_from_type_v2") && wrapper_state && wrapped &&
        !wrapped->tensors)
        add_state(builder, wrapper_state);
    else if (arguments && arguments->tensors && !ordered_pairs(object))
        add_sequence(builder, arguments);
    if (value_has(keywords, VALUE_DICT))
        add_dict(builder, keywords);
    if (list)
        add_sequence(builder, list);
    add_mapping(builder, object);
    /* A state dict has the attribute _metadata, which must not appear among its keys. */
    if (state && (state->tensors || !is_mapping(object)))
        add_state(builder, state);
}

static void add_children(struct item_builder *builder, const struct item *folder)
{
    const struct value *value = folder->value;
    bool tensor = value->kind == VALUE_STORAGE || value_tensor(value);

    builder->count = 0;
    if (tensor || (!value->tensors && !is_mapping(value)))
        add_named(builder, tensor ? "tensor" : "value", value);
    else if (value->kind == VALUE_OBJECT)
        add_object(builder, value);
    else if (value->kind == VALUE_DICT)
        add_dict(builder, value);
    else
        add_sequence(builder, value);
}

static int key_compare(const struct item *first, const struct item *second)
{
    return first->key_size == second->key_size ? memcmp(first->key, second->key, first->key_size)
                                               : compare_u64(first->key_size, second->key_size);
}

static int item_compare(const void *a, const void *b)
{
    const struct item *first = *(const struct item *const *)a;
    const struct item *second = *(const struct item *const *)b;
    int order = key_compare(first, second);

    return order ? order : (first > second) - (first < second);
}

static int item_compare_twin(const void *wanted, const void *element)
{
    const struct item *first = wanted, *second = *(const struct item *const *)element;
    int order = key_compare(first, second);

    return order ? order : compare_u64(first->twin, second->twin);
}

const struct item *item_find(const struct item *folder, const char *key, size_t key_size,
                             size_t twin)
{
    const struct item wanted = {.key = key, .key_size = key_size, .twin = twin}, **found = NULL;

    if (folder->child_count)
        found =
            bsearch(&wanted, folder->by_key, folder->child_count, sizeof *found, item_compare_twin);
    return found ? *found : NULL;
}

static void folder_index(struct graph *graph, struct item *folder, struct item *children,
                         size_t count)
{
    struct item **sorted = graph_alloc(graph, count * sizeof(struct item *));

    if (!sorted)
        return;
    for (size_t i = 0; i < count; i++)
        sorted[i] = &children[i];
    qsort(sorted, count, sizeof(struct item *), item_compare);
    for (size_t i = 1; i < count; i++)
        if (!key_compare(sorted[i - 1], sorted[i]))
            sorted[i]->twin = sorted[i - 1]->twin + 1;
    folder->children = children;
    folder->child_count = count;
    folder->by_key = (const struct item **)sorted;
}

static void folder_build(struct item_builder *builder, struct item *folder, size_t path_size,
                         unsigned depth)
{
    struct graph *graph = builder->graph;

    builder->children = NULL;
    add_children(builder, folder);
    size_t count = builder->count;
    if ((builder->items += count) > ITEMS_MAX)
        builder_refuse(builder, "entries exceed", ITEMS_MAX, "");
    if (depth > VALUE_DEPTH_MAX)
        builder_refuse(builder, "nesting exceeds", VALUE_DEPTH_MAX, " levels");
    struct item *children = builder->children = graph_alloc(graph, count * sizeof *children);
    if (!children)
        return;
    add_children(builder, folder);
    assert(builder->count == count || graph->full);
    for (size_t i = 0; i < count; i++) {
        children[i].parent = folder;
        builder->names_size += path_size + children[i].key_size + 1;
    }
    if (builder->names_size > NAMES_TEXT_MAX)
        builder_refuse(builder, "names exceed", NAMES_TEXT_MAX / MIB, " MiB");
    if (builder->attributes_size > ATTRIBUTES_TEXT_MAX)
        builder_refuse(builder, "attributes exceed", ATTRIBUTES_TEXT_MAX / MIB, " MiB");
    folder_index(graph, folder, children, count);
    for (size_t i = 0; i < count && !graph->full; i++)
        if (children[i].kind == ITEM_FOLDER)
            folder_build(builder, &children[i], path_size + children[i].key_size + 1, depth + 1);
}

void items_build(struct graph *graph, struct item *root)
{
    struct item_builder builder = {.graph = graph};

    *root = (struct item){.kind = ITEM_FOLDER, .key = "", .value = graph->root};
    if (graph->root && graph->root->tensors > TENSORS_MAX)
        builder_refuse(&builder, "tensors exceed", TENSORS_MAX, "");
    if (graph->root && !graph->full)
        folder_build(&builder, root, 0, 0);
    buffer_free(&builder.key);
    if (graph->full)
        *root = (struct item){.kind = ITEM_FOLDER, .key = ""};
}
