/* Content-defined chunking: where to cut bytes that belong to no tensor.
 *
 * A cut depends on the bytes just before it and not on their offset, so an insertion changes only
 * the chunks around it and the others are still deduplicated. Pieces are 64 KiB to CODEC_INPUT_MAX
 * long, about 256 KiB on average, and do not depend on how the bytes are divided among calls. */
#pragma once

#include "base/util.h"

/* All zeros at the start of a piece. */
struct cutter {
    uint64_t hash;
    size_t size; /* The length of the current piece so far. */
};

/* Returns how many of the bytes belong to the current piece, and sets `*cut` if it ends there. */
size_t cutter_feed(struct cutter *cutter, const uint8_t *data, size_t size, bool *cut);
