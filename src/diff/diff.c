/* Pairs the tensors and plain values of two checkpoints by name, and reports on each pair. */
#include "base/hash.h"
#include "base/map.h"
#include "diff/private.h"
#include "views/key_names.h"

/* Formats that have no folders join the keys with dots, so a name has two spellings. */
enum name_spelling { BY_PATH, BY_DOTS, SPELLINGS };

/* A tensor or a plain value. */
struct diff_leaf {
    const struct item *item;
    struct digest names[SPELLINGS];
    struct diff_leaf *partner;
};

struct diff_leaves {
    struct diff_leaf *all;
    size_t count, capacity;
};

struct diff_state {
    const struct diff_operand *operands;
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

static int diff_name(struct diff_state *diff, int side, const struct item *item)
{
    diff->report.name.size = 0;
    name_put(&diff->report.name, diff->operands[side].item, item);
    return buffer_status(&diff->report.name);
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
    error = diff_name(diff, side, item);
    if (error)
        return error;
    leaf.names[BY_PATH] = hash_128(name->data, name->size);
    for (size_t i = 0; i < name->size; i++)
        if (name->data[i] == '/')
            name->data[i] = '.';
    leaf.names[BY_DOTS] = hash_128(name->data, name->size);
    return ARRAY_APPEND(leaves->all, leaves->count, leaves->capacity, leaf);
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
            result = diff_name(diff, side, leaf->item);
            if (!result)
                result = kind == ITEM_TENSOR ? diff_tensors(&diff->report, diff->operands, items)
                                             : diff_values(&diff->report, items);
        }
    }
    return result;
}

int diff_operands(const struct diff_operand operands[2], epochfs_diff_fn *each, void *context)
{
    struct diff_state diff = {.operands = operands, .report = {.each = each, .context = context}};
    int result = 0;

    for (int side = 0; side < 2 && !result; side++)
        result = leaves_collect(&diff, side, operands[side].item);
    for (enum name_spelling spelling = BY_PATH; spelling < SPELLINGS && !result; spelling++)
        result = leaves_pair(diff.leaves, spelling);
    if (!result)
        result = report_all(&diff, ITEM_TENSOR);
    if (!result)
        result = report_all(&diff, ITEM_VALUE);
    free(diff.leaves[0].all);
    free(diff.leaves[1].all);
    buffer_free(&diff.report.name);
    return result;
}
