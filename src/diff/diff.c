/* Pairs the tensors and plain values of two checkpoints by name, and reports on each pair. */
#include "base/map.h"
#include "diff/private.h"
#include "views/key_names.h"

struct diff_state {
    const struct opened_checkpoint *operands;
    struct diff_leaves leaves[2];
    struct diff_report report;
};

static void name_put(struct buffer *name, const struct item *top, const struct item *item)
{
    char stem[NAME_SIZE];

    /* A part that is one tensor or value has the name that it would have in a file of its own. */
    if (item == top) {
        buffer_printf(name, "%s", item->kind == ITEM_TENSOR ? "tensor" : "value");
        return;
    }
    if (item->parent != top) {
        name_put(name, top, item->parent);
        buffer_u8(name, '/');
    }
    item_stem(item, stem);
    buffer_printf(name, "%s", stem);
}

/* `file` may be NULL. */
static int name_set(struct buffer *name, const char *file, const struct opened_checkpoint *operand,
                    const struct item *item)
{
    name->size = 0;
    if (file)
        buffer_printf(name, "%s/", file);
    name_put(name, operand->item, item);
    return buffer_status(name);
}

static int leaves_collect(struct diff_state *diff, int side, const struct item *item)
{
    struct diff_leaves *leaves = &diff->leaves[side];
    struct buffer *name = &diff->report.name;
    struct diff_leaf leaf = {.item = item};
    int error = 0;

    if (item->kind == ITEM_FOLDER) {
        for (size_t i = 0; i < item->child_count && !error; i++)
            error = leaves_collect(diff, side, &item->children[i]);
        return error;
    }
    error = name_set(name, NULL, &diff->operands[side], item);
    if (error)
        return error;
    leaf.names[BY_PATH] = hash_128(name->data, name->size);
    for (size_t i = 0; i < name->size; i++)
        if (name->data[i] == '/')
            name->data[i] = '.';
    leaf.names[BY_DOTS] = hash_128(name->data, name->size);
    if (diff->report.request->match) {
        leaf.dotted = leaves->dotted.size;
        buffer_put(&leaves->dotted, name->data, name->size + 1);
    }
    error = buffer_status(&leaves->dotted);
    return error ? error : ARRAY_APPEND(leaves->all, leaves->count, leaves->capacity, leaf);
}

/* Pairs the leaves that have no partner yet and whose names are equal in that spelling. */
static int leaves_pair(struct diff_leaves leaves[2], enum name_spelling spelling)
{
    struct map unpaired = {0};
    int error = 0;

    for (size_t i = 0; i < leaves[1].count && !error; i++) {
        struct diff_leaf *leaf = &leaves[1].all[i];
        if (!leaf->partner && !map_get(&unpaired, leaf->names[spelling].low))
            error = map_add(&unpaired, leaf->names[spelling].low, leaf);
    }
    for (size_t i = 0; i < leaves[0].count && !error; i++) {
        struct diff_leaf *leaf = &leaves[0].all[i];
        struct diff_leaf *other =
            leaf->partner ? NULL : map_get(&unpaired, leaf->names[spelling].low);
        if (other && !other->partner && other->item->kind == leaf->item->kind &&
            other->names[spelling].high == leaf->names[spelling].high) {
            leaf->partner = other;
            other->partner = leaf;
        }
    }
    map_free(&unpaired);
    return error;
}

int diff_send(struct diff_report *report, struct epochfs_comparison *comparison)
{
    const char *name = (const char *)report->name.data;
    struct buffer *second = &report->second_name;
    size_t size = second->size;

    comparison->difference.name = name;
    if (size) {
        buffer_printf(second, "%s", name + report->leaf_size);
        second->size = size;
        comparison->second_name = (const char *)second->data;
    }
    int error = buffer_status(second);
    return error ? error : report->request->each(report->request->context, comparison);
}

static int report_name(struct diff_state *diff, int side, const struct diff_leaf *leaf)
{
    struct diff_report *report = &diff->report;
    const char *const *files = report->request->files;
    const struct diff_leaf *other = leaf->partner;
    int error = name_set(&report->name, files[side], &diff->operands[side], leaf->item);

    report->leaf_size = report->name.size;
    report->second_name.size = 0;
    if (!error && other &&
        (leaf->names[BY_DOTS].low != other->names[BY_DOTS].low ||
         (files[0] && strcmp(files[0], files[1]) != 0)))
        error = name_set(&report->second_name, files[1], &diff->operands[1], other->item);
    return error;
}

/* Reports leaves of one kind in the order of the first side, then those only in the second. */
static int report_all(struct diff_state *diff, enum item_kind kind)
{
    int result = 0;

    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < diff->leaves[side].count && !result; i++) {
            const struct diff_leaf *leaf = &diff->leaves[side].all[i];
            const struct item *items[2] = {NULL, leaf->partner ? leaf->partner->item : NULL};
            if (leaf->item->kind != kind || (side && leaf->partner))
                continue;
            items[side] = leaf->item;
            result = report_name(diff, side, leaf);
            if (!result)
                result = kind == ITEM_TENSOR ? diff_tensors(&diff->report, diff->operands, items)
                                             : diff_values(&diff->report, items);
        }
    }
    return result;
}

int diff_operands(const struct opened_checkpoint operands[2], const struct diff_request *request)
{
    struct diff_state diff = {.operands = operands, .report.request = request};
    int result = 0;

    for (int side = 0; side < 2 && !result; side++)
        result = leaves_collect(&diff, side, operands[side].item);
    for (enum name_spelling spelling = BY_PATH; spelling < SPELLINGS && !result; spelling++)
        result = leaves_pair(diff.leaves, spelling);
    if (!result && request->match)
        result = diff_match(diff.leaves);
    if (!result)
        result = report_all(&diff, ITEM_TENSOR);
    if (!result)
        result = report_all(&diff, ITEM_VALUE);
    for (int side = 0; side < 2; side++) {
        free(diff.leaves[side].all);
        buffer_free(&diff.leaves[side].dotted);
    }
    buffer_free(&diff.report.second_name);
    buffer_free(&diff.report.name);
    return result;
}
