/* From a node to the checkpoint, or the part of one, that it shows. */
#include "diff/tensors.h"
#include "views/node.h"

#define fail_no_checkpoint() fail(-EINVAL, "not a checkpoint or a part of one")

static int subject_open_item(struct views *views, const struct place *place,
                             struct subject *subject)
{
    struct version_info version;
    struct parsed *parsed;

    if (place->kind == &several_kind)
        return fail(-EINVAL, "holds several checkpoints: name one, under .epochs or .tensors");
    int error = place_parse(views, place, &parsed, &subject->item);
    if (error)
        return error;
    subject->parsed = parsed;
    subject->checkpoint = parsed->checkpoint;
    error = content_open(views, &place->content, &version, &subject->stored);
    subject->origin = stored_origin(subject->stored);
    return error;
}

static int subject_open_stored(struct views *views, const struct place *place,
                               struct subject *subject)
{
    struct content content = place->content;
    struct version_info version;
    struct place opened;
    struct file *file;
    int error = content_open(views, &content, &version, &file);

    if (error)
        return error;
    error = version.checkpoints ? place_opened(views, content.path, &version, place->index, &opened)
                                : fail_no_checkpoint();
    if (!error)
        error = subject_open_item(views, &opened, subject);
    file_close(file);
    return error;
}

static int made_read_alone(void *file, void *data, size_t size, uint64_t offset)
{
    ssize_t done = view_file_read(file, data, size, offset);

    return done < 0 ? (int)done : 0;
}

static int made_read(void *file, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    (void)horizon;
    return made_read_alone(file, data, size, offset);
}

/* What is converted from a made file is only compared, so it needs no CRCs. */
static int made_crc(void *file, uint64_t offset, uint64_t size, uint32_t *crc)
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

static int subject_open_made(struct views *views, epochfs_node node, struct subject *subject)
{
    struct span span;
    int result = view_file_open(views, node, &subject->made);

    if (result)
        return result;
    struct reader reader = {view_file_size(subject->made), made_read_alone, subject->made};
    result = find_checkpoints(&reader, 0, take_span, &span);
    if (result <= 0)
        return result ? result : fail_no_checkpoint();
    result = checkpoint_open(&reader, &span, &subject->own);
    if (result)
        return result;
    subject->checkpoint = subject->own;
    subject->item = checkpoint_root(subject->own);
    subject->origin = (struct origin){made_read, made_crc, subject->made};
    return 0;
}

int subject_open(struct views *views, epochfs_node node, struct subject *subject)
{
    const struct place *place = views_place(views, node);

    if (!place)
        return -ESTALE;
    if (place->kind == &stored_kind)
        return subject_open_stored(views, place, subject);
    if (place->kind == &item_kind || place->kind == &several_kind ||
        (place->kind == &converted_kind && place->target.cast == CAST_NONE))
        return subject_open_item(views, place, subject);
    if (S_ISREG(place->stat.mode))
        return subject_open_made(views, node, subject);
    return fail(-EINVAL, "a folder, not a checkpoint: name a file in it");
}

void subject_close(struct subject *subject)
{
    if (subject->own)
        checkpoint_free(subject->own);
    if (subject->made)
        view_file_close(subject->made);
    if (subject->stored)
        file_close(subject->stored);
    memo_release(subject->parsed);
}
