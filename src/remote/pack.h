/* Copies of some ranges of a log, in one piece. A head has one, and names others that are objects.
 * They hold what opening an archive reads, which would otherwise take a request for each commit. */
#pragma once

#include "base/ranges.h"

/* The most that a head or a pack may unpack to. */
#define PACKED_MAX (256 * MIB)

/* A zeroed one is empty. */
struct range_pack {
    struct ranges ranges;
    uint64_t *positions; /* Of each range, in `bytes`. */
    size_t capacity;
    struct buffer bytes;
};

/* Adds a range after the last, and returns the room for its bytes, or NULL for lack of memory. */
uint8_t *pack_extend(struct range_pack *pack, struct byte_range range);
/* Copies as much as it has at `offset`, and returns how much that is. */
size_t pack_read(const struct range_pack *pack, void *data, size_t size, uint64_t offset);
void pack_put(struct buffer *out, const struct range_pack *pack);
int pack_take(struct cursor *in, struct range_pack *pack);
void pack_free(struct range_pack *pack);

/* Adds `plain` to `out` as a zstd frame with a checksum, and the reverse. */
int frame_put(struct buffer *out, const struct buffer *plain);
int frame_take(struct cursor in, struct buffer *plain);
