/* Chooses the plan of a converted file, and reads by it. */
#include "base/error.h"
#include "base/hash.h"
#include "convert/layout.h"

#include <pthread.h>
#include <stdlib.h>

struct conversion {
    struct plan plan;
    struct origin origin;
    pthread_mutex_t lock;
    struct slice_reader reader; /* Under `lock`. */
};

static int conversion_plan(const struct checkpoint *checkpoint, const struct item *item,
                           struct target target, struct plan *plan)
{
    static plan_fn *const planners[] = {
        [TARGET_PT] = plan_pt, [TARGET_SAFETENSORS] = plan_safetensors, [TARGET_NPY] = plan_npy};
    bool doubtful = checkpoint->graph.salvaged || (!item->parent && checkpoint->torn);

    /* A file with a part left out would pass for a whole one. */
    if (!item->value || (doubtful && item->kind != ITEM_TENSOR))
        return fail(-ENOTSUP, "only parts of this checkpoint convert, since %s",
                    checkpoint->graph.flaw);
    int error = planners[target.format](plan, checkpoint, item, target.cast);
    return error ? error : buffer_status(&plan->text);
}

int conversion_size(const struct checkpoint *checkpoint, const struct item *item,
                    struct target target, uint64_t *size)
{
    struct plan plan = {0};
    int error = conversion_plan(checkpoint, item, target, &plan);

    *size = plan_size(&plan);
    plan_free(&plan);
    return error;
}

int conversion_open(const struct checkpoint *checkpoint, const struct item *item,
                    struct target target, const struct origin *origin,
                    struct conversion **conversion)
{
    struct conversion *opened = calloc(1, sizeof *opened);

    if (!opened)
        return fail_memory();
    opened->origin = opened->reader.stream.origin = *origin;
    pthread_mutex_init(&opened->lock, NULL);
    int error = conversion_plan(checkpoint, item, target, &opened->plan);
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
    slice_reader_release(&conversion->reader);
    pthread_mutex_destroy(&conversion->lock);
    plan_free(&conversion->plan);
    free(conversion);
}

/* A stretch of the converted file that is all text or all of one slice. */
struct stretch {
    const uint8_t *text;
    const struct slice *slice;
    uint64_t offset, size; /* Within the slice. */
};

static struct stretch stretch_at(const struct plan *plan, uint64_t offset, uint64_t most)
{
    size_t low = 0;

    for (size_t high = plan->piece_count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (plan->pieces[middle].offset + plan->pieces[middle].size <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == plan->piece_count)
        return (struct stretch){.text = plan->text.data + (offset - plan->pieces_size),
                                .size = most};
    const struct piece *piece = &plan->pieces[low];
    if (offset < piece->offset)
        return (struct stretch){.text = plan->text.data +
                                        (piece->text_before - (piece->offset - offset)),
                                .size = min_u64(most, piece->offset - offset)};
    offset -= piece->offset;
    return (struct stretch){NULL, &piece->slice, offset, min_u64(most, piece->size - offset)};
}

static int stretch_read(struct conversion *conversion, const struct stretch *stretch, void *data)
{
    struct slice_reader own = {.stream.origin = conversion->origin};

    if (!stretch->slice) {
        memcpy(data, stretch->text, stretch->size);
        return 0;
    }
    if (!slice_needs_memory(stretch->slice))
        return slice_read(stretch->slice, &own, data, stretch->size, stretch->offset);
    pthread_mutex_lock(&conversion->lock);
    int error =
        slice_read(stretch->slice, &conversion->reader, data, stretch->size, stretch->offset);
    pthread_mutex_unlock(&conversion->lock);
    return error;
}

/* It is 0 where it could be had only by converting all the data. */
static int checksum_compute(const struct conversion *conversion, struct checksum *checksum)
{
    const struct origin *origin = &conversion->origin;
    uint32_t total = 0;

    for (uint64_t done = 0; done < checksum->size;) {
        struct stretch next =
            stretch_at(&conversion->plan, checksum->offset + done, checksum->size - done);
        uint32_t crc;

        if (!next.slice) {
            total = hash_crc(total, next.text, next.size);
        } else if (slice_is_raw(next.slice)) {
            int error = origin->crc(origin->context, next.slice->range.offset, next.size, &crc);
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
    const struct plan *plan = &conversion->plan;
    uint8_t field[4];
    size_t low = 0;

    for (size_t high = plan->checksum_count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (plan->checksums[middle].at + sizeof field <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < plan->checksum_count && plan->checksums[low].at < offset + size; low++) {
        struct checksum *original = &plan->checksums[plan->checksums[low].original];
        int error = original->known ? 0 : checksum_compute(conversion, original);

        if (error)
            return error;
        store_le32(field, (uint32_t)(original->known - 1));
        for (uint64_t i = 0, at = plan->checksums[low].at; i < sizeof field; i++, at++)
            if (at - offset < size)
                data[at - offset] = field[i];
    }
    return 0;
}

int conversion_read(struct conversion *conversion, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        struct stretch next = stretch_at(&conversion->plan, offset + done, size - done);
        int error = stretch_read(conversion, &next, (uint8_t *)data + done);

        if (error)
            return error;
        done += next.size;
    }
    return checksums_fill(conversion, data, size, offset);
}
