/* Chooses the plan of a converted file, and reads by it. */
#include "base/error.h"
#include "base/hash.h"
#include "convert/layout.h"

#include <pthread.h>
#include <stdlib.h>

struct conversion {
    struct file_layout layout;
    struct origin origin;
    pthread_mutex_t lock;
    struct element_reader reader; /* Under `lock`. */
};

static int conversion_lay_out(const struct checkpoint *checkpoint, const struct item *item,
                              struct target target, struct file_layout *layout)
{
    static layout_fn *const writers[] = {[TARGET_PT] = layout_pt,
                                         [TARGET_SAFETENSORS] = layout_safetensors,
                                         [TARGET_NPY] = layout_npy};
    bool doubtful = checkpoint->graph.salvaged || (!item->parent && checkpoint->torn);

    /* A file with a part left out would pass for a whole one. */
    if (!item->value || (doubtful && item->kind != ITEM_TENSOR))
        return fail(-ENOTSUP, "only parts of this checkpoint convert, since %s",
                    checkpoint->graph.flaw);
    int error = writers[target.format](layout, checkpoint, item, target.cast);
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

int conversion_open(const struct checkpoint *checkpoint, const struct item *item,
                    struct target target, const struct origin *origin,
                    struct conversion **conversion)
{
    struct conversion *opened = calloc(1, sizeof *opened);

    if (!opened)
        return fail_memory();
    opened->origin = opened->reader.ranges.origin = *origin;
    pthread_mutex_init(&opened->lock, NULL);
    int error = conversion_lay_out(checkpoint, item, target, &opened->layout);
    if (error)
        conversion_close(opened);
    else
        *conversion = opened;
    return error;
}

void conversion_close(struct conversion *conversion)
{
    if (!conversion)
        return;
    element_reader_release(&conversion->reader);
    pthread_mutex_destroy(&conversion->lock);
    layout_free(&conversion->layout);
    free(conversion);
}

/* A stretch of the converted file that is all text or all of one slice. */
struct layout_segment {
    const uint8_t *text;
    const struct elements *elements;
    uint64_t offset, size; /* Within the slice. */
};

static struct layout_segment segment_at(const struct file_layout *layout, uint64_t offset,
                                        uint64_t most)
{
    size_t low = 0;

    for (size_t high = layout->piece_count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (layout->pieces[middle].offset + layout->pieces[middle].size <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == layout->piece_count)
        return (struct layout_segment){.text = layout->text.data + (offset - layout->pieces_size),
                                       .size = most};
    const struct layout_piece *piece = &layout->pieces[low];
    if (offset < piece->offset)
        return (struct layout_segment){.text = layout->text.data +
                                               (piece->text_before - (piece->offset - offset)),
                                       .size = min_u64(most, piece->offset - offset)};
    offset -= piece->offset;
    return (struct layout_segment){NULL, &piece->elements, offset,
                                   min_u64(most, piece->size - offset)};
}

static int segment_read(struct conversion *conversion, const struct layout_segment *segment,
                        void *data)
{
    struct element_reader own = {.ranges.origin = conversion->origin};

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

/* It is 0 where it could be had only by converting all the data. */
static int checksum_compute(const struct conversion *conversion, struct layout_checksum *checksum)
{
    const struct origin *origin = &conversion->origin;
    uint32_t total = 0;

    for (uint64_t done = 0; done < checksum->size;) {
        struct layout_segment next =
            segment_at(&conversion->layout, checksum->offset + done, checksum->size - done);
        uint32_t crc;

        if (!next.elements) {
            total = hash_crc(total, next.text, next.size);
        } else if (elements_is_raw(next.elements)) {
            int error = origin->crc(origin->context, next.elements->range.offset, next.size, &crc);
            if (error)
                return error;
            total = done ? hash_crc_join(total, crc, next.size) : crc;
        } else {
            total = 0;
            break;
        }
        done += next.size;
    }
    checksum->known = (uint64_t)total + 1;
    return 0;
}

static int checksums_fill(struct conversion *conversion, uint8_t *data, size_t size,
                          uint64_t offset)
{
    const struct file_layout *layout = &conversion->layout;
    uint8_t field[4];
    size_t low = 0;

    for (size_t high = layout->checksum_count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (layout->checksums[middle].at + sizeof field <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < layout->checksum_count && layout->checksums[low].at < offset + size; low++) {
        struct layout_checksum *original = &layout->checksums[layout->checksums[low].original];
        int error = original->known ? 0 : checksum_compute(conversion, original);

        if (error)
            return error;
        store_le32(field, (uint32_t)(original->known - 1));
        for (uint64_t i = 0, at = layout->checksums[low].at; i < sizeof field; i++, at++)
            if (at - offset < size)
                data[at - offset] = field[i];
    }
    return 0;
}

int conversion_read(struct conversion *conversion, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        struct layout_segment next = segment_at(&conversion->layout, offset + done, size - done);
        int error = segment_read(conversion, &next, (uint8_t *)data + done);

        if (error)
            return error;
        done += next.size;
    }
    return checksums_fill(conversion, data, size, offset);
}
