/* epochfs_diff(): pairs the tensors and plain values of two checkpoints by name, and reports. */
#include "api/handle.h"
#include "base/hash.h"
#include "base/map.h"
#include "diff/tensors.h"
#include "views/key_names.h"

#include <jansson.h>
#include <stdlib.h>

/* Formats that have no folders join the keys with dots, so a name has two spellings. */
enum spelling { BY_PATH, BY_DOTS, SPELLINGS };

struct leaf {
    const struct item *item;
    struct digest names[SPELLINGS];
    struct leaf *partner;
};

struct leaves {
    struct leaf *all;
    size_t count, capacity;
};

struct diff {
    struct subject subjects[2];
    struct leaves leaves[2];
    struct buffer name;
    epochfs_diff_fn *each;
    void *context;
};

/* ---- Finding the two sides ---- */

static int side_open(struct epochfs *fs, const char *path, struct subject *subject)
{
    struct buffer opened = {0};
    struct epochfs_stat stat;
    int error = epochfs_resolve(fs, path, true, &stat);

    /* A written file is at the same path under .tensors, where it is parsed and committed. */
    if (!error && !views_own(stat.node)) {
        epochfs_forget(fs, stat.node, 1);
        buffer_printf(&opened, ".tensors/%s", path);
        error = buffer_status(&opened);
        if (!error)
            error = epochfs_resolve(fs, (const char *)opened.data, true, &stat);
        buffer_free(&opened);
    }
    if (!error) {
        error = subject_open(fs->views, stat.node, subject);
        epochfs_forget(fs, stat.node, 1);
    }
    return error ? fail(error, "%s: %s", path, error_text()) : 0;
}

/* ---- Pairing ---- */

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

static int diff_name(struct diff *diff, int side, const struct item *item)
{
    diff->name.size = 0;
    name_put(&diff->name, diff->subjects[side].item, item);
    return buffer_status(&diff->name);
}

static int leaves_collect(struct diff *diff, int side, const struct item *item)
{
    struct leaves *leaves = &diff->leaves[side];
    struct buffer *name = &diff->name;
    struct leaf leaf = {.item = item};
    int error = 0;

    if (item->kind == ITEM_FOLDER) {
        for (size_t i = 0; i < item->child_count && !error; i++)
            error = leaves_collect(diff, side, &item->children[i]);
        return error;
    }
    error = diff_name(diff, side, item);
    if (!error)
        error = array_reserve(&leaves->all, &leaves->capacity, leaves->count + 1, sizeof leaf);
    if (error)
        return error;
    leaf.names[BY_PATH] = hash_128(name->data, name->size);
    for (size_t i = 0; i < name->size; i++)
        if (name->data[i] == '/')
            name->data[i] = '.';
    leaf.names[BY_DOTS] = hash_128(name->data, name->size);
    leaves->all[leaves->count++] = leaf;
    return 0;
}

static int leaves_pair(struct leaves leaves[2], enum spelling spelling)
{
    struct map single = {0};
    int error = 0;

    for (size_t i = 0; i < leaves[1].count && !error; i++) {
        struct leaf *leaf = &leaves[1].all[i];
        if (!leaf->partner && !map_get(&single, leaf->names[spelling].low))
            error = map_add(&single, leaf->names[spelling].low, leaf);
    }
    for (size_t i = 0; i < leaves[0].count && !error; i++) {
        struct leaf *leaf = &leaves[0].all[i];
        struct leaf *other = leaf->partner ? NULL : map_get(&single, leaf->names[spelling].low);
        if (other && !other->partner && other->item->kind == leaf->item->kind &&
            other->names[spelling].high == leaf->names[spelling].high) {
            leaf->partner = other;
            other->partner = leaf;
        }
    }
    map_free(&single);
    return error;
}

/* ---- Reporting ---- */

static enum epochfs_change change_between(const void *first, const void *second)
{
    return !first ? EPOCHFS_ADDED : !second ? EPOCHFS_REMOVED : EPOCHFS_CHANGED;
}

static int report_tensor(struct diff *diff, const struct item *const tensors[2])
{
    struct epochfs_difference difference = {.name = (const char *)diff->name.data,
                                            .change = change_between(tensors[0], tensors[1]),
                                            .tensor = true};

    for (int side = 0; side < 2; side++) {
        if (!tensors[side])
            continue;
        difference.side[side].dtype = tensors[side]->dtype;
        difference.side[side].shape = tensors[side]->shape;
        difference.side[side].rank = tensors[side]->rank;
    }
    int error =
        tensors[0] && tensors[1] ? compare_tensors(diff->subjects, tensors, &difference) : 0;
    if (error)
        return fail(error, "cannot compare %s: %s", difference.name, error_text());
    return diff->each(diff->context, &difference);
}

static int report_texts(struct diff *diff, const char *first, const char *second)
{
    struct epochfs_difference difference = {.name = (const char *)diff->name.data,
                                            .change = change_between(first, second),
                                            .side = {{.value = first}, {.value = second}}};

    return diff->each(diff->context, &difference);
}

/* With no more digits than it takes to read back the same numbers. */
static char *json_shortest(const json_t *value)
{
    for (int digits = 15;; digits++) {
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
        if (!text || digits == 17)
            return text;
        json_t *again = json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        bool enough = json_equal(value, again);
        json_decref(again);
        if (enough)
            return text;
        free(text);
    }
}

static int report_json(struct diff *diff, json_t *first, json_t *second);

/* `key` is NULL for the element of a list at `index`. */
static int report_member(struct diff *diff, const char *key, size_t index, json_t *first,
                         json_t *second)
{
    size_t size = diff->name.size;

    if (key)
        buffer_printf(&diff->name, "/%s", key);
    else
        buffer_printf(&diff->name, "/%zu", index);
    int result = buffer_status(&diff->name);
    if (!result)
        result = report_json(diff, first, second);
    diff->name.size = size;
    return result;
}

static int report_objects(struct diff *diff, json_t *first, json_t *second)
{
    int result = 0;

    for (void *at = json_object_iter(first); at && !result; at = json_object_iter_next(first, at)) {
        const char *key = json_object_iter_key(at);
        result =
            report_member(diff, key, 0, json_object_iter_value(at), json_object_get(second, key));
    }
    for (void *at = json_object_iter(second); at && !result; at = json_object_iter_next(second, at))
        if (!json_object_get(first, json_object_iter_key(at)))
            result =
                report_member(diff, json_object_iter_key(at), 0, NULL, json_object_iter_value(at));
    return result;
}

/* Dicts, and lists of dicts, are reported by the entries that differ. Other lists go whole. */
static int report_json(struct diff *diff, json_t *first, json_t *second)
{
    int result = 0;

    if (json_equal(first, second))
        return 0;
    if (json_is_object(first) && json_is_object(second))
        return report_objects(diff, first, second);
    if (json_is_object(json_array_get(first, 0)) &&
        json_array_size(first) == json_array_size(second)) {
        for (size_t i = 0; i < json_array_size(first) && !result; i++)
            result =
                report_member(diff, NULL, i, json_array_get(first, i), json_array_get(second, i));
        return result;
    }
    char *texts[2] = {first ? json_shortest(first) : NULL, second ? json_shortest(second) : NULL};
    result = (first && !texts[0]) || (second && !texts[1]) ? fail_memory()
                                                           : report_texts(diff, texts[0], texts[1]);
    free(texts[0]);
    free(texts[1]);
    return result;
}

static int report_unequal(struct diff *diff, const char *first, const char *second)
{
    json_t *parsed[2] = {json_loads(first, JSON_ALLOW_NUL, NULL),
                         json_loads(second, JSON_ALLOW_NUL, NULL)};
    int result = parsed[0] && parsed[1] ? report_json(diff, parsed[0], parsed[1])
                                        : report_texts(diff, first, second);

    json_decref(parsed[0]);
    json_decref(parsed[1]);
    return result;
}

static int report_value(struct diff *diff, const struct item *const values[2])
{
    struct buffer texts[2] = {{0}};
    int result = 0;

    for (int side = 0; side < 2 && !result; side++) {
        if (!values[side])
            continue;
        result = item_describe(values[side], &texts[side]);
        buffer_u8(&texts[side], '\0');
        if (!result)
            result = buffer_status(&texts[side]);
    }
    const char *first = (const char *)texts[0].data, *second = (const char *)texts[1].data;
    if (!result && (!first || !second))
        result = report_texts(diff, first, second);
    else if (!result && strcmp(first, second) != 0)
        result = report_unequal(diff, first, second);
    buffer_free(&texts[0]);
    buffer_free(&texts[1]);
    return result;
}

/* In the order of the first side, then what only the second has. */
static int report_all(struct diff *diff, enum item_kind kind)
{
    int result = 0;

    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < diff->leaves[side].count && !result; i++) {
            const struct leaf *leaf = &diff->leaves[side].all[i];
            const struct item *items[2] = {NULL, leaf->partner ? leaf->partner->item : NULL};
            if (leaf->item->kind != kind || (side && leaf->partner))
                continue;
            items[side] = leaf->item;
            result = diff_name(diff, side, leaf->item);
            if (!result)
                result = (kind == ITEM_TENSOR ? report_tensor : report_value)(diff, items);
        }
    }
    return result;
}

int epochfs_diff(struct epochfs *fs, const char *first, const char *second, epochfs_diff_fn *each,
                 void *context)
{
    struct diff diff = {.each = each, .context = context};
    const char *paths[2] = {first, second};
    int result = 0;

    for (int side = 0; side < 2 && !result; side++) {
        result = side_open(fs, paths[side], &diff.subjects[side]);
        const char *flaw = result ? NULL : checkpoint_flaw(diff.subjects[side].checkpoint);
        if (flaw)
            warner_say(&fs->warner, "%s is incomplete: %s", paths[side], flaw);
        if (!result)
            result = leaves_collect(&diff, side, diff.subjects[side].item);
    }
    for (enum spelling spelling = BY_PATH; spelling < SPELLINGS && !result; spelling++)
        result = leaves_pair(diff.leaves, spelling);
    if (!result)
        result = report_all(&diff, ITEM_TENSOR);
    if (!result)
        result = report_all(&diff, ITEM_VALUE);
    for (int side = 0; side < 2; side++) {
        subject_close(&diff.subjects[side]);
        free(diff.leaves[side].all);
    }
    buffer_free(&diff.name);
    return result;
}
