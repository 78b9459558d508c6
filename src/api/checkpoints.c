/* The calls that open a checkpoint by path, and find its tensors by name. */
#include "api/handle.h"
#include "checkpoint/tensor.h"
#include "views/tensors/opened.h"
#include "views/tensors/tensors.h"

enum { NAMES_SHOWN = 8 };

struct epochfs_checkpoint {
    struct epochfs *fs;
    struct opened_checkpoint opened;
};

/* ---- Which checkpoint a folder stands for ---- */

static bool is_opened(struct epochfs *fs, epochfs_node id)
{
    const struct view_node *node = views_node(fs->views, id);

    return node && (node->ops == &item_ops || node->ops == &multi_checkpoint_ops);
}

struct candidates {
    size_t count;
    struct epochfs_stat first; /* It is held, if there is one. */
    struct buffer names;
};

static void candidate_add(struct epochfs *fs, struct candidates *found, const char *name,
                          const struct epochfs_stat *stat)
{
    if (found->count < NAMES_SHOWN)
        buffer_printf(&found->names, "%s%s", found->count ? ", " : "", name);
    else if (found->count == NAMES_SHOWN)
        buffer_printf(&found->names, " and more");
    if (found->count++)
        epochfs_forget(fs, stat->node, 1);
    else
        found->first = *stat;
}

/* A view lists a checkpoint as a file, as an opened folder, or as both. */
static int candidates_find(struct epochfs *fs, epochfs_node folder, const struct name_list *listing,
                           bool files, struct candidates *found)
{
    struct epochfs_stat stat;

    for (size_t i = 0; i < listing->count; i++) {
        int error = epochfs_lookup(fs, folder, listing->names[i], &stat);
        if (error && error != -ENOENT)
            return error;
        if (error)
            continue;
        if (files ? S_ISREG(stat.mode) && stat.flags & EPOCHFS_CHECKPOINT
                  : is_opened(fs, stat.node))
            candidate_add(fs, found, listing->names[i], &stat);
        else
            epochfs_forget(fs, stat.node, 1);
    }
    return 0;
}

/* Holds what the folder's view calls `checkpoint`, or else the only checkpoint in it. */
static int folder_choose(struct epochfs *fs, epochfs_node folder, struct epochfs_stat *chosen)
{
    struct candidates found = {0};
    struct name_list listing;
    int error = epochfs_lookup(fs, folder, "checkpoint", chosen);

    if (error ? error != -ENOENT : is_opened(fs, chosen->node))
        return error;
    if (!error)
        epochfs_forget(fs, chosen->node, 1);
    error = name_list_of_node(fs, folder, &listing);
    if (!error)
        error = candidates_find(fs, folder, &listing, true, &found);
    if (!error && !found.count)
        error = candidates_find(fs, folder, &listing, false, &found);
    if (!error && !(error = buffer_status(&found.names)) && found.count != 1)
        error = found.count ? fail(-EISDIR, "it has several checkpoints, so name one of them: %s",
                                   (const char *)found.names.data)
                            : fail(-EISDIR, "it is a folder in which no checkpoint was found");
    if (error && found.count)
        epochfs_forget(fs, found.first.node, 1);
    *chosen = found.first;
    name_list_free(&listing);
    buffer_free(&found.names);
    return error;
}

int epochfs_checkpoint_open(struct epochfs *fs, const char *path, struct epochfs_stat *stat,
                            struct epochfs_checkpoint **result)
{
    struct epochfs_stat found;
    int error = handle_resolve_parsed(fs, path, &found);

    if (!error && S_ISDIR(found.mode) && !is_opened(fs, found.node)) {
        epochfs_node folder = found.node;
        error = folder_choose(fs, folder, &found);
        epochfs_forget(fs, folder, 1);
    }
    if (error)
        return error;
    struct epochfs_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    error = checkpoint ? opened_open(fs->views, found.node, OPENED_TO_LOAD, &checkpoint->opened)
                       : fail_memory();
    epochfs_forget(fs, found.node, 1);
    if (error) {
        epochfs_checkpoint_close(checkpoint);
        return error;
    }
    checkpoint->fs = fs;
    if (stat)
        *stat = found;
    *result = checkpoint;
    return 0;
}

void epochfs_checkpoint_close(struct epochfs_checkpoint *checkpoint)
{
    if (checkpoint)
        opened_close(&checkpoint->opened);
    free(checkpoint);
}

/* ---- Items by name ---- */

static int item_named(const struct epochfs_checkpoint *checkpoint, const char *name,
                      const struct item **found)
{
    const char *flaw = checkpoint_flaw(checkpoint->opened.checkpoint);
    const struct item *item = checkpoint->opened.item;
    char stem[NAME_SIZE];

    for (const char *rest = *name ? name : NULL; rest && item;) {
        size_t size = strcspn(rest, "/");
        snprintf(stem, sizeof stem, "%.*s", (int)min_u64(size, sizeof stem), rest);
        item = size < sizeof stem ? item_by_stem(item, stem) : NULL;
        rest = rest[size] ? rest + size + 1 : NULL;
    }
    *found = item;
    if (!item && flaw)
        return fail(-ENODATA, "%s was not found, and the checkpoint is incomplete: %s", name, flaw);
    return item ? 0 : fail(-ENOENT, "the checkpoint has nothing named %s", name);
}

int epochfs_checkpoint_item(struct epochfs_checkpoint *checkpoint, const char *name,
                            struct epochfs_item *result)
{
    const struct opened_checkpoint *opened = &checkpoint->opened;
    const struct item *item;
    int error = item_named(checkpoint, name, &item);

    if (error)
        return error;
    const struct tensor *tensor = item->kind == ITEM_TENSOR ? item->tensor : NULL;
    *result = (struct epochfs_item){
        .format = checkpoint_format(opened->checkpoint),
        .flaw = checkpoint_flaw(opened->checkpoint),
        .key = item->key,
        .key_size = item->key_size,
        .dtype = tensor ? item->dtype : NULL,
        .shape = item->shape,
        .rank = item->rank,
        .whole = !item->parent && opened->span.length,
        .plain = tensor && tensor->layout == LAYOUT_DENSE && !tensor->dtype->numpy_only &&
                 tensor->dtype->number != NUMBER_OPAQUE,
        .array = tensor && tensor->is_array,
        .record = opened->is_record,
    };
    return 0;
}

/* It recurses no deeper than the parsers let a checkpoint nest. */
static void names_put(const struct item *folder, struct buffer *path, struct buffer *names)
{
    size_t size = path->size;
    char stem[NAME_SIZE];

    for (const struct item *item = folder->children; item < folder->children + folder->child_count;
         item++) {
        if (item->kind == ITEM_VALUE)
            continue;
        item_stem(item, stem);
        buffer_printf(path, "%s%s", size ? "/" : "", stem);
        names->failed |= path->failed;
        if (item->kind == ITEM_FOLDER)
            names_put(item, path, names);
        else if (!path->failed)
            buffer_put(names, path->data, path->size + 1);
        path->size = size;
    }
}

ssize_t epochfs_checkpoint_names(struct epochfs_checkpoint *checkpoint, char *names,
                                 size_t capacity)
{
    struct buffer path = {0}, all = {0};

    names_put(checkpoint->opened.item, &path, &all);
    buffer_free(&path);
    return handle_give(&all, names, capacity);
}

int epochfs_checkpoint_file(struct epochfs_checkpoint *checkpoint, const char *name,
                            enum epochfs_form form, struct epochfs_file **result)
{
    const struct item *item;
    int error = item_named(checkpoint, name, &item);

    if (error)
        return error;
    struct epochfs_file *file = calloc(1, sizeof *file);
    if (!file)
        return fail_memory();
    error = opened_file(&checkpoint->opened, item, form, &file->view);
    return handle_add_file(checkpoint->fs, file, error, result);
}

const char *epochfs_safetensors_dtype(const char *dtype)
{
    const struct dtype *known = dtype_named(dtype);

    /* safetensors counts each half of a packed byte, so the shape would not hold. */
    return known && known->number != NUMBER_OPAQUE ? known->safetensors : NULL;
}
