/* A run of elements from a checkpoint's file, as they are to appear in another: row-major,
 * little-endian, and perhaps rounded. */
#ifndef CONVERT_ELEMENTS_H
#define CONVERT_ELEMENTS_H

#include "checkpoint/graph.h"

struct slice {
    struct range range;           /* From its first element to its last. */
    const struct tensor *strided; /* Where they lie in that, unless end to end. */
    const struct dtype *from, *to;
    uint8_t swap_unit;
    bool conjugate, negative;
};

/* What reading by offset remembers. For one thread at a time, and zeroed but for the origin. */
struct slice_reader {
    struct stream stream;
    /* The elements of a strided tensor that were gathered last. */
    const struct tensor *tiled;
    uint64_t tile_first, tile_count;
    uint8_t *tile;
    size_t tile_capacity;
};

struct slice slice_of_bytes(const struct range *range);
/* `size` bytes of a storage, which hold elements of type `from`. */
struct slice slice_of_storage(const struct storage *storage, uint64_t offset, uint64_t size,
                              const struct dtype *from, const struct dtype *to);
/* The elements that a tensor stands for, or -ENOTSUP if the file does not have them. */
int slice_of_tensor(const struct tensor *tensor, const struct dtype *to, struct slice *slice);
/* -ENOTSUP unless the file has a storage up to `end`. */
int slice_check_present(const struct storage *storage, uint64_t end);
/* The type that a cast gives to elements. */
const struct dtype *slice_cast(const struct dtype *dtype, enum target_cast cast);

uint64_t slice_size(const struct slice *slice);
/* Whether it is bytes of the file as they are. */
bool slice_is_raw(const struct slice *slice);
/* Whether one read makes the next cheaper, so that it pays to keep the reader. */
bool slice_needs_memory(const struct slice *slice);

int slice_read(const struct slice *slice, struct slice_reader *reader, void *data, size_t size,
               uint64_t offset);
void slice_reader_release(struct slice_reader *reader);

/* ---- gather.c ---- */

/* Copies elements of a strided slice, as stored, in row-major order. */
int gather_read(const struct slice *slice, struct slice_reader *reader, uint8_t *out,
                uint64_t first, uint64_t count);

#endif
