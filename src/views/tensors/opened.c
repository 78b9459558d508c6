#include "views/tensors/opened.h"

#include "views/tensors/tensors.h"

#define fail_no_checkpoint() fail(-EINVAL, "not a checkpoint or a part of one")

static int item_open(struct views *views, const struct view_node *node,
                     struct opened_checkpoint *opened)
{
    const struct checkpoint_ref *ref = &node->item.checkpoint;
    int error = node_item(views, node, &opened->cached, &opened->item);

    if (error)
        return error;
    opened->checkpoint = opened->cached->checkpoint;
    error = node_open_source(views, node, opened->cached, &opened->stored, &opened->shards,
                             &opened->source);
    if (error || opened->item->parent || !opened->stored || ref->metadata.path)
        return error;
    opened->is_record = !file_span(opened->stored, 1, &opened->span);
    opened->span = (struct span){.offset = ref->offset, .length = ref->length};
    return ref->length ? 0 : file_span(opened->stored, ref->index, &opened->span);
}

/* Turns the node of a file of several checkpoints into that of its last complete one. */
static int node_become_last(struct views *views, uint64_t path, const struct version_info *version,
                            struct view_node *node)
{
    uint64_t ready;
    int error = version_count_ready(views->tree, path, version, &ready);

    if (!error && !ready)
        return fail(-EINVAL, "none of its checkpoints is complete");
    return error ? error : node_for_checkpoint(views, path, version, ready - 1, node);
}

static int version_open(struct views *views, const struct version_ref *ref, uint64_t index,
                        enum opened_purpose purpose, struct opened_checkpoint *opened)
{
    struct version_info version;
    struct view_node node;
    struct file *file;
    int error = version_ref_open(views->tree, ref, &version, &file);

    if (error)
        return error;
    error = version.checkpoints ? node_for_checkpoint(views, ref->path, &version, index, &node)
                                : fail_no_checkpoint();
    if (!error && node.ops == &multi_checkpoint_ops)
        error =
            purpose == OPENED_TO_LOAD
                ? node_become_last(views, ref->path, &version, &node)
                : fail(-EINVAL, "holds several checkpoints: name one, under .epochs or .tensors");
    if (!error)
        error = item_open(views, &node, opened);
    file_close(file);
    return error;
}

static int view_read(void *file, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    ssize_t done = view_file_lend(file, data, size, offset, NULL);

    (void)horizon;
    return done < 0 ? (int)done : 0;
}

/* As in a cast, the true CRC would take converting all of the data. No loader checks it. */
static int view_crc(void *file, uint64_t offset, uint64_t size, uint32_t *crc)
{
    (void)file, (void)offset, (void)size;
    *crc = 0;
    return 0;
}

static int take_span(void *first, const struct span *span)
{
    *(struct span *)first = *span;
    return 1;
}

static int view_parse(struct views *views, epochfs_node id, struct opened_checkpoint *opened)
{
    int result = view_file_open(views, id, &opened->view);

    if (result)
        return result;
    opened->source =
        (struct byte_source){view_file_size(opened->view), view_read, opened->view, view_crc};
    result = find_checkpoints(&opened->source, 0, take_span, &opened->span);
    if (result <= 0)
        return result ? result : fail_no_checkpoint();
    result = checkpoint_open(&opened->source, &opened->span, &opened->parsed);
    if (result)
        return result;
    opened->checkpoint = opened->parsed;
    opened->item = checkpoint_root(opened->parsed);
    return 0;
}

int opened_open(struct views *views, epochfs_node id, enum opened_purpose purpose,
                struct opened_checkpoint *opened)
{
    const struct view_node *node = views_node(views, id);

    if (!node)
        return -ESTALE;
    if (node->ops == &stored_ops)
        return version_open(views, &node->stored.version, node->stored.index, purpose, opened);
    if (node->ops == &multi_checkpoint_ops)
        return version_open(views, &node->item.checkpoint.version, WHOLE_FILE, purpose, opened);
    if (node->ops == &item_ops || (node->ops == &converted_ops && purpose == OPENED_TO_COMPARE &&
                                   node->item.target.cast == CAST_NONE))
        return item_open(views, node, opened);
    if (S_ISREG(node->stat.mode))
        return view_parse(views, id, opened);
    return fail(-EINVAL, "a folder, not a checkpoint: name a file in it");
}

void opened_close(struct opened_checkpoint *opened)
{
    checkpoint_free(opened->parsed);
    view_file_close(opened->view);
    file_close(opened->stored);
    shard_files_free(opened->shards);
    memo_release(opened->cached);
}

/* ---- Its items as files ---- */

/* Who reads a whole checkpoint will want the tensors after this one too. */
static int whole_read(void *context, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    const struct opened_checkpoint *opened = context;

    return opened->source.read(opened->source.context, data, size, offset,
                               max_u64(horizon, opened->span.offset + opened->span.length));
}

static int whole_crc(void *context, uint64_t offset, uint64_t size, uint32_t *crc)
{
    const struct opened_checkpoint *opened = context;

    return opened->source.crc(opened->source.context, offset, size, crc);
}

static int conversion_of(const struct opened_checkpoint *opened, const struct item *item,
                         enum epochfs_form form, struct conversion **conversion)
{
    static const enum target_format formats[] = {[EPOCHFS_AS_PT] = TARGET_PT,
                                                 [EPOCHFS_AS_NPY] = TARGET_NPY,
                                                 [EPOCHFS_AS_ELEMENTS] = TARGET_ELEMENTS};
    const struct byte_source whole = {opened->source.size, whole_read, (void *)opened, whole_crc};

    if ((size_t)form >= COUNT_OF(formats))
        return fail(-EINVAL, "this form needs a newer libepochfs");
    if (form != EPOCHFS_AS_SAVED)
        return conversion_open(opened->checkpoint, item, (struct target){formats[form], CAST_NONE},
                               item->parent ? &opened->source : &whole, conversion);
    if (item->parent || !opened->span.length)
        return fail(-ENOTSUP, "it was not saved as a file of its own");
    return conversion_open_range(&opened->source, opened->span.offset, opened->span.length,
                                 conversion);
}

int opened_file(const struct opened_checkpoint *opened, const struct item *item,
                enum epochfs_form form, struct view_file **result)
{
    struct view_file *file = calloc(1, sizeof *file);

    if (!file)
        return fail_memory();
    int error = conversion_of(opened, item, form, &file->conversion);
    if (!error && opened->shards)
        error = conversion_inputs(file->conversion, shard_files_hold, opened->shards);
    if (error) {
        view_file_close(file);
        return error;
    }
    file->size = conversion_length(file->conversion);
    *result = file;
    return 0;
}
