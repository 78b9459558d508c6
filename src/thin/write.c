/* Writing one version anew, checkpoint by checkpoint, and reading it back. */
#include "content/chunker.h"
#include "thin/private.h"

struct version_writer {
    struct chunker chunker;
    uint64_t at;
    struct ranges written;
    uint32_t crc; /* Of those ranges. */
};

static const struct edit_list NO_EDITS;

static int writer_put(void *context, const uint8_t *data, size_t size)
{
    struct version_writer *writer = context;
    int error = chunker_write(&writer->chunker, data, size, writer->at);

    writer->crc = hash_crc(writer->crc, data, size);
    writer->at += size;
    return error;
}

static int range_write(struct version_writer *writer, const struct edit_list *edits,
                       const struct byte_source *source, uint64_t start, uint64_t end)
{
    int error =
        start < end ? ranges_add(&writer->written, writer->at, writer->at + end - start) : 0;

    return error ? error : edits_read(edits, source, start, end, writer_put, writer);
}

/* Holes stay holes. */
static int range_copy(struct version_writer *writer, const struct file_plan *plan, uint64_t at,
                      uint64_t end)
{
    int error = 0;

    while (at < end && !error) {
        uint64_t data = min_u64(content_seek(plan->content, at, false), end);
        writer->at += data - at;
        at = min_u64(content_seek(plan->content, data, true), end);
        error = range_write(writer, &NO_EDITS, &plan->source, data, at);
    }
    return error;
}

static int converted_read(void *conversion, void *data, size_t size, uint64_t offset,
                          uint64_t horizon)
{
    (void)horizon;
    return conversion_read(conversion, data, size, offset);
}

static int span_write_thinned(struct version_writer *writer, struct byte_source source,
                              struct span span, struct span_plan *plan)
{
    bool is_zip = span.format == FORMAT_TORCH_ZIP || span.format == FORMAT_NPZ;

    if (plan->converted) {
        source = (struct byte_source){conversion_length(plan->converted), converted_read,
                                      .context = plan->converted};
        span.offset = plan->edits.count = 0;
        span.length = source.size;
    }
    int error = is_zip ? edits_mend_zip(&plan->edits, &source, span.offset, span.length) : 0;
    return error
               ? error
               : range_write(writer, &plan->edits, &source, span.offset, span.offset + span.length);
}

static int span_write(struct version_writer *writer, struct file_plan *file, size_t index)
{
    const struct span *old = &file->content->spans[index];
    struct span span = *old;
    struct span_plan plan = {0};
    int error = file->version->fate == FATE_THINNED ? file_plan_span(file, index, &plan) : 0;

    /* Each checkpoint gets a new scanner, as the one before may be torn. */
    chunker_restart(&writer->chunker);
    content_resize(writer->chunker.content, writer->at);
    span.offset = writer->at;
    span.thinned |= plan.marks;
    if (!error)
        error = plan.marks ? span_write_thinned(writer, file->source, *old, &plan)
                           : range_copy(writer, file, old->offset, old->offset + old->length);
    span.length = writer->at - span.offset;
    span_plan_free(&plan);
    return error ? error : content_add_span(writer->chunker.content, &span);
}

static int file_write_anew(struct version_writer *writer, struct file_plan *file)
{
    const struct content *old = file->content;
    uint64_t done = 0;
    int error = 0;

    for (size_t i = 0; i < old->span_count && !error; i++) {
        error = range_copy(writer, file, done, old->spans[i].offset);
        if (!error)
            error = span_write(writer, file, i);
        done = old->spans[i].offset + old->spans[i].length;
    }
    if (!error)
        error = range_copy(writer, file, done, old->size);
    if (!error)
        error = chunker_resize(&writer->chunker, writer->at);
    chunker_seal(&writer->chunker);
    return error ? error : manifest_save(writer->chunker.content);
}

/* The old bytes are about to be freed, so the new ones are decoded once from their records. */
static int written_check(struct tree *tree, const struct version_writer *writer)
{
    struct file *file = NULL;
    uint32_t crc = 0;
    int error = file_open_content(tree, content_ref(writer->chunker.content), &file);
    struct byte_source source = stored_source(file, writer->at);

    for (size_t i = 0; i < writer->written.count && !error; i++)
        error = edits_read(&NO_EDITS, &source, writer->written.items[i].start,
                           writer->written.items[i].end, edited_crc_add, &crc);
    file_close(file);
    if (error == -EDAMAGED || (!error && crc != writer->crc))
        return fail(-EIO, "%s does not read back as it was written; run `epochfs verify`",
                    tree->archives[0].path);
    return error;
}

int version_write(struct epochfs_thinning *thinning, const struct thin_version *version,
                  struct content **content)
{
    struct tree *tree = thinning->tree;
    struct version_writer writer = {0};
    struct file_plan file;

    int error = file_plan_open(&file, thinning, version);
    if (!error)
        error = content_new(&tree->contents, tree->writer, &writer.chunker.content);
    if (!error)
        error = file_write_anew(&writer, &file);
    file_plan_close(&file);
    ranges_sort(&writer.written);
    if (!error)
        error = written_check(tree, &writer);
    *content = error ? NULL : content_ref(writer.chunker.content);
    struct content *written = writer.chunker.content;
    chunker_free(&writer.chunker);
    content_unref(written);
    ranges_free(&writer.written);
    return error;
}
