/* Opens the checkpoint, or the part of one, that a node of a view shows. */
#include "diff/diff.h"
#include "views/tensors/tensors.h"

#define fail_no_checkpoint() fail(-EINVAL, "not a checkpoint or a part of one")

static int operand_open_item(struct views *views, const struct view_node *node,
                             struct diff_operand *operand)
{
    if (node->ops == &multi_checkpoint_ops)
        return fail(-EINVAL, "holds several checkpoints: name one, under .epochs or .tensors");
    int error = node_item(views, node, &operand->cached, &operand->item);
    if (error)
        return error;
    operand->checkpoint = operand->cached->checkpoint;
    return node_open_source(views, node, operand->cached, &operand->stored, &operand->shards,
                            &operand->source);
}

static int operand_open_stored(struct views *views, const struct view_node *node,
                               struct diff_operand *operand)
{
    const struct version_ref *ref = &node->stored.version;
    struct version_info version;
    struct view_node opened;
    struct file *file;
    int error = version_ref_open(views->tree, ref, &version, &file);

    if (error)
        return error;
    error = version.checkpoints
                ? node_for_checkpoint(views, ref->path, &version, node->stored.index, &opened)
                : fail_no_checkpoint();
    if (!error)
        error = operand_open_item(views, &opened, operand);
    file_close(file);
    return error;
}

static int view_read(void *file, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    ssize_t done = view_file_lend(file, data, size, offset, NULL);

    (void)horizon;
    return done < 0 ? (int)done : 0;
}

/* Conversions of this file are only compared with each other, so any CRC will do. */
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

static int operand_open_view_file(struct views *views, epochfs_node id,
                                  struct diff_operand *operand)
{
    struct span span;
    int result = view_file_open(views, id, &operand->view);

    if (result)
        return result;
    operand->source =
        (struct byte_source){view_file_size(operand->view), view_read, operand->view, view_crc};
    result = find_checkpoints(&operand->source, 0, take_span, &span);
    if (result <= 0)
        return result ? result : fail_no_checkpoint();
    result = checkpoint_open(&operand->source, &span, &operand->parsed);
    if (result)
        return result;
    operand->checkpoint = operand->parsed;
    operand->item = checkpoint_root(operand->parsed);
    return 0;
}

int diff_operand_open(struct views *views, epochfs_node id, struct diff_operand *operand)
{
    const struct view_node *node = views_node(views, id);

    if (!node)
        return -ESTALE;
    if (node->ops == &stored_ops)
        return operand_open_stored(views, node, operand);
    if (node->ops == &item_ops || node->ops == &multi_checkpoint_ops ||
        (node->ops == &converted_ops && node->item.target.cast == CAST_NONE))
        return operand_open_item(views, node, operand);
    if (S_ISREG(node->stat.mode))
        return operand_open_view_file(views, id, operand);
    return fail(-EINVAL, "a folder, not a checkpoint: name a file in it");
}

void diff_operand_close(struct diff_operand *operand)
{
    checkpoint_free(operand->parsed);
    view_file_close(operand->view);
    file_close(operand->stored);
    shard_files_free(operand->shards);
    memo_release(operand->cached);
}
