/* From the tensors of one parsed checkpoint to the changes that thin it. */
#include "base/text.h"
#include "checkpoint/tensor.h"
#include "formats/joined/joiner.h"
#include "thin/private.h"

struct span_planner {
    struct span_plan *plan;
    unsigned wanted;
    bool may_omit;
};

void span_plan_free(struct span_plan *plan)
{
    conversion_close(plan->converted);
    checkpoint_free(plan->checkpoint);
    free(plan->edits.all);
    *plan = (struct span_plan){0};
}

/* Its keys from the root down, or as many of the last as fit. */
static void item_name(const struct item *item, char name[NAME_SIZE])
{
    char longer[NAME_SIZE];

    snprintf(name, NAME_SIZE, "%s", item->key);
    while ((item = item->parent)->parent &&
           snprintf(longer, sizeof longer, "%s/%s", item->key, name) < NAME_SIZE)
        memcpy(name, longer, NAME_SIZE);
}

/* Whether its elements, and no others, fill a range of the file, and are little-endian. */
static bool tensor_is_editable(const struct tensor *tensor)
{
    const struct storage *storage = tensor->storage;

    return tensor->layout == LAYOUT_DENSE && storage && !storage->range.in && !storage->joined &&
           storage->swap_unit <= 1 && tensor_reach(tensor) == tensor->count &&
           tensor_end(tensor) <= storage->present;
}

static enum edit_kind edit_for(const struct span_planner *planner, const struct tensor *tensor,
                               enum tensor_role role)
{
    if (role == TENSOR_MOMENT && planner->wanted & MARK_MOMENTS_ROUNDED)
        return EDIT_MOMENTS;
    if (role == TENSOR_WEIGHT && planner->wanted & MARK_WEIGHTS_ROUNDED &&
        tensor->dtype->number >= NUMBER_F32)
        return EDIT_WEIGHTS;
    return EDIT_NONE;
}

/* Every tensor gets an edit, if only one that protects it from those of others in its storage. */
static int tensor_plan(const struct span_planner *planner, const struct item *item,
                       struct name_clues names, bool goes)
{
    const struct tensor *tensor = item->tensor;
    enum tensor_role role = tensor_role(names, tensor);
    struct edit edit = {.kind = goes ? EDIT_BLANK : edit_for(planner, tensor, role)};
    bool matters =
        planner->wanted & MARK_WEIGHTS_ROUNDED || names.optimizer || names.optimizer_file;
    bool stuck = edit.kind != EDIT_NONE && !tensor_is_editable(tensor);

    if (stuck && goes && !planner->may_omit)
        return fail(-ENOTSUP, "its tensors are compressed, or cannot be changed in place");
    if (!goes && (stuck || (role == TENSOR_UNKNOWN && matters)) && !planner->plan->unknown++)
        item_name(item, planner->plan->first_unknown);
    if (stuck)
        edit.kind = EDIT_NONE;
    if (edit.kind == EDIT_MOMENTS || edit.kind == EDIT_WEIGHTS)
        edit.element = dtype_element(tensor->dtype);
    item_place(item, &edit.start, &edit.end);
    edit.end += edit.start;
    return edit.start < edit.end ? edits_add(&planner->plan->edits, edit) : 0;
}

/* The checkpoint is the plan's alone, so its values may be changed. */
static int value_omit(struct span_plan *plan, const struct value *value)
{
    if (value->shared)
        return fail(-ENOTSUP, "other values in it refer to the optimizer's state");
    ((struct value *)value)->omitted = plan->omits = true;
    return 0;
}

/* A torch optimizer loses its whole state, so that it loads as a new one. Of any other, only the
 * moments go. It recurses no deeper than the parsers let a checkpoint nest. */
static int children_plan(const struct span_planner *planner, const struct item *folder,
                         struct name_clues above, bool gone)
{
    /* Only the entries of a dict can be left out. */
    bool empties =
        planner->may_omit && item_is_optimizer_state(folder) && folder->value->kind >= VALUE_DICT;
    int error = 0;

    for (size_t i = 0; i < folder->child_count && !error; i++) {
        const struct item *item = &folder->children[i];
        struct name_clues names = names_with_item(above, item);
        bool goes = gone || (planner->wanted & MARK_NO_OPTIMIZER && item->kind != ITEM_VALUE &&
                             (names_mean_moment(names) || empties));
        if (goes && !gone && planner->may_omit)
            error = value_omit(planner->plan, item->value);
        if (!error)
            error = item->kind == ITEM_TENSOR ? tensor_plan(planner, item, names, goes)
                                              : children_plan(planner, item, names, goes);
    }
    return error;
}

int span_plan_make(struct span_plan *plan, unsigned wanted, struct name_clues names, bool may_omit)
{
    struct span_planner planner = {plan, wanted, may_omit};
    int error = children_plan(&planner, checkpoint_root(plan->checkpoint), names, false);

    if (edits_settle(&plan->edits) && !plan->omits && !plan->unknown++)
        snprintf(plan->first_unknown, NAME_SIZE, "a storage that unlike tensors share");
    return error;
}

/* Each of the three dicts has an entry for a tensor or a part of it, under its flattened name. */
int span_plan_metadata(struct span_plan *plan, struct name_clues names)
{
    static const char *const fields[] = {"state_dict_metadata", "storage_data", "planner_data"};
    const struct value *root = checkpoint_graph(plan->checkpoint)->root;
    int error = 0;

    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const struct value *dict = dataclass_field(root, fields[i]);
        for (size_t at = 0; value_has(dict, VALUE_DICT) && at < dict->count && !error; at += 2) {
            const struct value *key = dict->items[at];
            const char *name =
                value_text(key->kind == VALUE_TEXT ? key : dataclass_field(key, "fqn"));
            if (name && names_mean_moment(names_with_key(names, name)))
                error = value_omit(plan, dict->items[at + 1]);
        }
    }
    return error;
}
