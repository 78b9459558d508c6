/* Puts the elements of a strided tensor in row-major order, a tile at a time.
 *
 * A few rows of a transposed matrix touch all of its storage. So a tile is large, and is filled in
 * the order of the storage, which takes one forward pass over the storage for each tile. */
#include "convert/elements.h"

#define TILE_SIZE (8 * MIB)
#define WINDOW_SIZE (16 * KIB)

struct tile_axis {
    uint64_t length, at;
    uint64_t from_step, to_step; /* In bytes. */
};

struct tile {
    struct tile_axis axes[RANK_MAX + 1];
    size_t rank;
    uint64_t first, count; /* In row-major order. */
    uint64_t offset;       /* Of the first, within the range of the elements. */
};

static int axis_compare(const void *a, const void *b)
{
    return compare_u64(((const struct tile_axis *)a)->from_step,
                       ((const struct tile_axis *)b)->from_step);
}

/* Finds the tile with an element. It spans the last axes whole and a part of the one before. */
static void tile_around(const struct tensor *tensor, uint64_t element, struct tile *tile)
{
    const uint64_t each = tensor->dtype->size;
    uint64_t room = max_u64(TILE_SIZE / each, 1), step = 1;

    *tile = (struct tile){.count = 1};
    for (size_t i = tensor->rank; i--; step *= tensor->shape[i]) {
        uint64_t place = element / step % tensor->shape[i], start = place - place % room;
        uint64_t length = min_u64(room, tensor->shape[i] - start);

        if (length > 1)
            tile->axes[tile->rank++] = (struct tile_axis){
                .length = length, .from_step = tensor->stride[i] * each, .to_step = step * each};
        tile->first += start * step;
        tile->offset += start ? start * tensor->stride[i] * each : 0;
        tile->count *= length;
        room = max_u64(room / tensor->shape[i], 1);
    }
    qsort(tile->axes, tile->rank, sizeof *tile->axes, axis_compare);
}

/* Moves to the next element in the order of the storage. */
static void tile_step(struct tile *tile, uint64_t *from, uint64_t *to)
{
    for (struct tile_axis *axis = tile->axes; axis < tile->axes + tile->rank; axis++) {
        *from += axis->from_step;
        *to += axis->to_step;
        if (++axis->at < axis->length)
            return;
        *from -= axis->length * axis->from_step;
        *to -= axis->length * axis->to_step;
        axis->at = 0;
    }
}

static int tile_fill(const struct elements *elements, struct element_reader *reader,
                     uint64_t element)
{
    const size_t each = elements->from->size;
    uint64_t start = 0, end = 0; /* What the window holds. */
    struct tile tile;

    tile_around(elements->strided, element, &tile);
    size_t window_size = tile.axes[0].from_step < WINDOW_SIZE ? max_u64(WINDOW_SIZE, each) : each;
    reader->tile_count = 0;
    int error =
        array_reserve(&reader->tile, &reader->tile_capacity, tile.count * each + window_size, 1);
    if (error)
        return error;
    uint8_t *window = reader->tile + tile.count * each;
    for (uint64_t i = 0, from = tile.offset, to = 0; i < tile.count; i++) {
        if (from < start || from + each > end) {
            start = from;
            end = min_u64(start + window_size, elements->range.size);
            error = range_read(&reader->ranges, &elements->range, window, end - start, start);
            if (error)
                return error;
        }
        memcpy(reader->tile + to, window + (from - start), each);
        tile_step(&tile, &from, &to);
    }
    reader->tiled = elements->strided;
    reader->tile_first = tile.first;
    reader->tile_count = tile.count;
    return 0;
}

int strided_read(const struct elements *elements, struct element_reader *reader, uint8_t *out,
                 uint64_t first, uint64_t count)
{
    const size_t each = elements->from->size;

    while (count) {
        bool held =
            reader->tiled == elements->strided && first - reader->tile_first < reader->tile_count;
        int error = held ? 0 : tile_fill(elements, reader, first);

        if (error)
            return error;
        uint64_t skip = first - reader->tile_first;
        uint64_t part = min_u64(count, reader->tile_count - skip);
        memcpy(out, reader->tile + skip * each, part * each);
        out += part * each;
        first += part;
        count -= part;
    }
    return 0;
}
