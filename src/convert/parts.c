/* Reads a tensor that was saved in parts, a tile at a time.
 *
 * A tile is a range of the whole, and takes one forward read from each part that it touches. It
 * grows with the parts that lie side by side, so that a stored chunk is not decoded for many tiles.
 */
#include "base/error.h"
#include "base/hash.h"
#include "checkpoint/joined.h"
#include "checkpoint/tensor.h"
#include "convert/elements.h"
#include "formats/formats.h"

#define TILE_SIZE_PER_PART MIB
#define TILE_SIZE_MAX (32 * MIB)
/* A compressed part is decoded from its start again whenever its reader has read another. So those
 * that lie side by side have a reader each, of some 5 MiB, and only any further ones share one. */
enum { READERS = 8 };

struct parts_reader {
    const struct joined_tensor *joined;
    struct element_reader inner[READERS];
    size_t compressed; /* How many such parts the tile has had. */
    uint64_t tile_first, tile_count;
    uint8_t *tile, *piece;
    size_t tile_capacity, piece_capacity;
    struct checkpoint *opened[]; /* Of each part that has been read from a checkpoint of its own. */
};

void parts_reader_free(struct parts_reader *reader)
{
    if (!reader)
        return;
    for (size_t i = 0; i < reader->joined->count; i++)
        checkpoint_free(reader->opened[i]);
    for (size_t i = 0; i < READERS; i++)
        element_reader_release(&reader->inner[i]);
    free(reader->tile);
    free(reader->piece);
    free(reader);
}

/* Opens the part's checkpoint into `*opened`, if it has one and that is still NULL. */
static int part_elements(const struct tensor_part *part, const struct byte_source *source,
                         struct checkpoint **opened, struct elements *elements)
{
    const struct span span = {part->saved.offset, part->saved.size, FORMAT_TORCH_ZIP,
                              .complete = true};
    const struct tensor *tensor = part->tensor;

    if (!tensor->storage) {
        int error = *opened ? 0 : checkpoint_open(source, &span, opened);
        if (error)
            return error;
        tensor = checkpoint_flaw(*opened) ? NULL : value_tensor(checkpoint_root(*opened)->value);
    }
    if (!tensor || tensor->layout != LAYOUT_DENSE || !tensor_same_form(tensor, part->tensor) ||
        elements_of_tensor(tensor, tensor->dtype, elements))
        return fail(-EIO, "a shard does not hold the part of a tensor that the metadata says");
    return 0;
}

static int tile_take(struct parts_reader *reader, const struct tensor_part *part, size_t index,
                     uint64_t first, uint64_t count)
{
    const struct tensor *whole = reader->joined->whole;
    const size_t each = whole->dtype->size;
    const uint64_t start = part_elements_before(whole, part, first),
                   end = part_elements_before(whole, part, first + count);
    struct elements elements;

    if (start == end)
        return 0;
    size_t size = (end - start) * each;
    int error =
        part_elements(part, &reader->inner->ranges.source, &reader->opened[index], &elements);
    if (!error)
        error = array_reserve(&reader->piece, &reader->piece_capacity, size, 1);
    if (error)
        return error;
    size_t slot = elements.range.in ? min_u64(reader->compressed++, READERS - 1) : 0;
    error = elements_read(&elements, &reader->inner[slot], reader->piece, size, start * each);
    const uint64_t run = part_run_length(whole, part);
    for (uint64_t at = start, length; at < end && !error; at += length) {
        length = min_u64(run - at % run, end - at);
        memcpy(reader->tile + (part_element_in_whole(whole, part, at) - first) * each,
               reader->piece + (at - start) * each, length * each);
    }
    return error;
}

static int tile_fill(struct parts_reader *reader, uint64_t element)
{
    const struct joined_tensor *joined = reader->joined;
    const size_t each = joined->whole->dtype->size;
    uint64_t room = min_u64(max_u64(joined->abreast, 1) * TILE_SIZE_PER_PART, TILE_SIZE_MAX) / each;
    uint64_t first = element - element % room, count = min_u64(room, joined->whole->count - first);
    size_t index = 0;
    int error = array_reserve(&reader->tile, &reader->tile_capacity, count * each, 1);

    if (error)
        return error;
    /* The check of the parts rests on hashes, so forged ones must not expose old memory. */
    memset(reader->tile, 0, count * each);
    reader->compressed = 0;
    for (const struct tensor_part *part = joined->parts; part && !error; part = part->next)
        error = tile_take(reader, part, index++, first, count);
    reader->tile_first = first;
    reader->tile_count = error ? 0 : count;
    return error;
}

int parts_read(const struct joined_tensor *joined, struct element_reader *outer, uint8_t *out,
               uint64_t first, uint64_t count)
{
    const size_t each = joined->whole->dtype->size;
    struct parts_reader *reader = outer->parts;

    if (!reader || reader->joined != joined) {
        parts_reader_free(reader);
        reader = outer->parts = calloc(1, sizeof *reader + joined->count * sizeof(void *));
        if (!reader)
            return fail_memory();
        reader->joined = joined;
        /* What is fetched ahead in many shards at once is evicted before it is read. */
        for (size_t i = 0; i < READERS; i++)
            reader->inner[i].ranges = (struct range_reader){.source = outer->ranges.source,
                                                            .no_prefetch = joined->abreast > 2};
    }
    for (uint64_t done = 0, length; done < count; done += length) {
        uint64_t at = first + done;
        int error = at - reader->tile_first < reader->tile_count ? 0 : tile_fill(reader, at);

        if (error)
            return error;
        length = min_u64(count - done, reader->tile_first + reader->tile_count - at);
        memcpy(out + done * each, reader->tile + (at - reader->tile_first) * each, length * each);
    }
    return 0;
}

/* Whether the parts follow each other in the whole. */
static bool parts_are_in_line(const struct joined_tensor *joined)
{
    uint64_t done = 0;

    for (const struct tensor_part *part = joined->parts; part; part = part->next) {
        if (part_element_in_whole(joined->whole, part, 0) != done ||
            part_run_length(joined->whole, part) != part->tensor->count)
            return false;
        done += part->tensor->count;
    }
    return true;
}

int parts_crc(const struct joined_tensor *joined, const struct byte_source *source, uint32_t *total)
{
    bool raw = parts_are_in_line(joined);
    int error = 0;

    *total = 0;
    for (const struct tensor_part *part = joined->parts; part && raw; part = part->next) {
        struct checkpoint *opened = NULL;
        struct elements elements = {0};
        uint32_t crc = 0;

        error = part_elements(part, source, &opened, &elements);
        raw = !error && elements_is_raw(&elements);
        if (raw)
            error = source->crc(source->context, elements.range.offset, elements.range.size, &crc);
        raw = raw && !error;
        *total = raw ? hash_crc_join(*total, crc, elements.range.size) : 0;
        checkpoint_free(opened);
    }
    return error;
}
