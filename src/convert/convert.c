/* Lays out a converted file, and reads it by following the layout. */
#include "base/error.h"
#include "base/hash.h"
#include "checkpoint/joined.h"
#include "convert/layout.h"

struct conversion {
    struct file_layout layout;
    struct byte_source source;
    pthread_mutex_t lock;
    struct element_reader reader; /* Under `lock`. */
};

static int layout_elements(struct file_layout *layout, const struct graph *graph,
                           const struct item *item, enum target_cast cast)
{
    struct elements elements;

    (void)graph;
    if (item->kind != ITEM_TENSOR || item->tensor->layout != LAYOUT_DENSE)
        return fail(-ENOTSUP, "only a dense tensor has bare elements");
    int error = elements_of_tensor(item->tensor, cast_tensor(item->tensor, cast), &elements);
    if (!error)
        layout_add_elements(layout, &elements);
    return error;
}

static int conversion_lay_out(const struct checkpoint *checkpoint, const struct item *item,
                              struct target target, struct file_layout *layout)
{
    static layout_fn *const writers[] = {[TARGET_PT] = layout_pt,
                                         [TARGET_SAFETENSORS] = layout_safetensors,
                                         [TARGET_NPY] = layout_npy,
                                         [TARGET_ELEMENTS] = layout_elements,
                                         [TARGET_PICKLE] = layout_pickle};
    const struct graph *graph = checkpoint_graph(checkpoint);
    bool doubtful = graph->salvaged || (!item->parent && graph->torn);

    /* A file with a part left out would pass for a whole one. */
    if (!item->value || (doubtful && item->kind != ITEM_TENSOR))
        return fail(-ENOTSUP, "only parts of this checkpoint convert, since %s", graph->flaw);
    int error = writers[target.format](layout, graph, item, target.cast);
    if (error == -ENOTSUP && graph->flaw[0])
        return fail(error, "%s (the checkpoint is incomplete: %s)", error_text(), graph->flaw);
    return error ? error : buffer_status(&layout->text);
}

int conversion_size(const struct checkpoint *checkpoint, const struct item *item,
                    struct target target, uint64_t *size)
{
    struct file_layout layout = {0};
    int error = conversion_lay_out(checkpoint, item, target, &layout);

    *size = layout_size(&layout);
    layout_free(&layout);
    return error;
}

/* Takes over the layout, unless that failed with `error`. */
static int conversion_new(struct file_layout *layout, int error, const struct byte_source *source,
                          struct conversion **conversion)
{
    struct conversion *opened = error ? NULL : calloc(1, sizeof *opened);

    if (!opened) {
        layout_free(layout);
        return error ? error : fail_memory();
    }
    opened->layout = *layout;
    opened->source = opened->reader.ranges.source = *source;
    pthread_mutex_init(&opened->lock, NULL);
    *conversion = opened;
    return 0;
}

int conversion_open(const struct checkpoint *checkpoint, const struct item *item,
                    struct target target, const struct byte_source *source,
                    struct conversion **conversion)
{
    struct file_layout layout = {0};
    int error = conversion_lay_out(checkpoint, item, target, &layout);

    return conversion_new(&layout, error, source, conversion);
}

int conversion_open_range(const struct byte_source *source, uint64_t offset, uint64_t size,
                          struct conversion **conversion)
{
    struct elements bytes = elements_of_bytes(&(struct coded_range){NULL, offset, size});
    struct file_layout layout = {0};

    layout_add_elements(&layout, &bytes);
    return conversion_new(&layout, buffer_status(&layout.text), source, conversion);
}

uint64_t conversion_length(const struct conversion *conversion)
{
    return layout_size(&conversion->layout);
}

void conversion_close(struct conversion *conversion)
{
    if (!conversion)
        return;
    element_reader_release(&conversion->reader);
    layout_free(&conversion->layout);
    free(conversion);
}

static int range_visit(const struct coded_range *range, conversion_input_fn *each, void *context)
{
    while (range->in)
        range = &range->in->packed;
    return each(context, range->offset);
}

int conversion_inputs(const struct conversion *conversion, conversion_input_fn *each, void *context)
{
    int error = 0;

    for (size_t i = 0; i < conversion->layout.piece_count && !error; i++) {
        const struct elements *elements = &conversion->layout.pieces[i].elements;
        const struct tensor_part *part = elements->joined ? elements->joined->parts : NULL;

        if (!elements->joined)
            error = range_visit(&elements->range, each, context);
        for (; part && !error; part = part->next)
            error = range_visit(&part->saved, each, context);
    }
    return error;
}

/* A part of the converted file that is all text, or all within one piece. */
struct layout_segment {
    const uint8_t *text;
    const struct elements *elements;
    uint64_t offset, size; /* Within the piece. */
};

static struct layout_segment segment_at(const struct file_layout *layout, uint64_t offset,
                                        uint64_t most)
{
    const uint8_t *text = layout->text.data;
    size_t next = ARRAY_SEARCH(layout->pieces, layout->piece_count, end, offset + 1);

    if (next == layout->piece_count)
        return (struct layout_segment){.text = text + (offset - layout->pieces_size), .size = most};
    const struct layout_piece *piece = &layout->pieces[next];
    uint64_t start = piece->end - piece->size;
    if (offset < start)
        return (struct layout_segment){.text = text + (piece->text_before - (start - offset)),
                                       .size = min_u64(most, start - offset)};
    return (struct layout_segment){NULL, &piece->elements, offset - start,
                                   min_u64(most, piece->end - offset)};
}

static int segment_read(struct conversion *conversion, const struct layout_segment *segment,
                        void *data)
{
    struct element_reader own = {.ranges.source = conversion->source};

    if (!segment->elements) {
        memcpy(data, segment->text, segment->size);
        return 0;
    }
    if (!elements_needs_memory(segment->elements))
        return elements_read(segment->elements, &own, data, segment->size, segment->offset);
    pthread_mutex_lock(&conversion->lock);
    int error =
        elements_read(segment->elements, &conversion->reader, data, segment->size, segment->offset);
    pthread_mutex_unlock(&conversion->lock);
    return error;
}

/* The CRC of data that is not copied as it is would take converting all of it, so it is left 0. */
static int checksum_compute(const struct conversion *conversion, struct layout_checksum *checksum)
{
    const struct byte_source *source = &conversion->source;
    uint32_t total = 0;

    for (uint64_t done = 0; done < checksum->size;) {
        struct layout_segment next =
            segment_at(&conversion->layout, checksum->offset + done, checksum->size - done);
        uint32_t crc;

        if (!next.elements) {
            total = hash_crc(total, next.text, next.size);
        } else if (elements_is_raw(next.elements)) {
            int error = source->crc(source->context, next.elements->range.offset, next.size, &crc);
            if (error)
                return error;
            total = done ? hash_crc_join(total, crc, next.size) : crc;
        } else if (next.elements->joined && next.elements->from == next.elements->to) {
            /* A joined tensor is always a whole member of the zip. */
            int error = parts_crc(next.elements->joined, source, &total);
            if (error)
                return error;
        } else {
            total = 0;
            break;
        }
        done += next.size;
    }
    checksum->known = (uint64_t)total + 1;
    return 0;
}

/* Writes the CRCs that lie within `data`, which holds the converted file from `offset` on. */
static int checksums_fill(struct conversion *conversion, uint8_t *data, size_t size,
                          uint64_t offset)
{
    struct layout_checksum *all = conversion->layout.checksums;
    const size_t count = conversion->layout.checksum_count;
    uint8_t field[4];

    for (size_t n = ARRAY_SEARCH(all, count, end, offset + 1);
         n < count && all[n].end - sizeof field < offset + size; n++) {
        struct layout_checksum *original = &all[all[n].original];
        int error = original->known ? 0 : checksum_compute(conversion, original);

        if (error)
            return error;
        store_le32(field, (uint32_t)(original->known - 1));
        for (uint64_t i = 0, at = all[n].end - sizeof field; i < sizeof field; i++, at++)
            if (at - offset < size)
                data[at - offset] = field[i];
    }
    return 0;
}

int conversion_read(struct conversion *conversion, void *data, size_t size, uint64_t offset)
{
    assert(!size || offset + size <= layout_size(&conversion->layout));
    for (size_t done = 0; done < size;) {
        struct layout_segment next = segment_at(&conversion->layout, offset + done, size - done);
        int error = segment_read(conversion, &next, (uint8_t *)data + done);

        if (error)
            return error;
        done += next.size;
    }
    return checksums_fill(conversion, data, size, offset);
}
