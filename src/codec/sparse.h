/* METHOD_SPARSE: a delta that lists only the elements that changed, so that decoding it takes time
 * in proportion to their number. */
#pragma once

#include "codec/floats.h"

/* Working memory. At most half of a chunk's elements are listed. */
struct sparse_coder {
    uint8_t gaps[CODEC_INPUT_MAX + CODEC_SLACK];
    uint8_t values[CODEC_INPUT_MAX / 2 + CODEC_SLACK];
    uint8_t base_values[CODEC_INPUT_MAX / 2 + CODEC_SLACK];
};

/* Returns the coded size, or 0 if the input has no base from which only few elements differ. That
 * size is less than the input's. Like floats_plan(), it overwrites floats->sample. */
size_t sparse_encode(struct sparse_coder *sparse, struct float_coder *floats,
                     const struct codec_input *input, uint8_t *out);
/* `out` may be the base. It is written only if the result is true. */
bool sparse_decode(struct sparse_coder *sparse, struct float_coder *floats,
                   const struct codec_coded *coded, uint8_t *out, size_t size);
