/* METHOD_FLOAT: planning how to code a chunk, and the frame around what the kernels make. */
#ifndef CODEC_FLOATS_H
#define CODEC_FLOATS_H

#include "codec/rans_table.h"

enum { SAMPLE_MAX = 4096, WIDTH_MAX = 8, COUNTERS = 4 };

/* Working memory. It is large, but a page costs nothing until a chunk needs it. */
struct floats {
    const struct kernels *kernels;
    uint32_t slots[(CONTEXTS_MAX << PRECISION_MAX) + TABLE_SLACK];
    uint32_t counts[COUNTERS][KEYS + 16]; /* Padded, so that equal keys fall in different sets. */
    uint32_t ranges[KEYS];
    uint8_t sample[(size_t)SAMPLE_MAX * WIDTH_MAX + CODEC_SLACK];
    uint8_t base_sample[(size_t)SAMPLE_MAX * WIDTH_MAX + CODEC_SLACK];
    uint16_t keys[CODEC_INPUT_MAX];
    uint8_t scratch[2 * CODEC_INPUT_MAX + CODEC_SLACK];
};

struct plan {
    struct mapping mapping;
    size_t size, size_alone; /* Estimates. */
    size_t sample_size;      /* Bytes in floats->sample. */
    bool repetitive;         /* Values recur, so zstd may do better. */
};

static inline bool base_pays(const struct codec_input *input, uint64_t size, uint64_t size_alone)
{
    return size < size_alone && (size_alone - size) * 100 >= size_alone * input->min_gain;
}

/* The width and mantissa of an element other than ELEMENT_BYTES. */
static inline struct mapping mapping_of(enum element element)
{
    switch (element) {
    case ELEMENT_F8_E4M3:
        return (struct mapping){.width = 1, .mantissa = 3, .contexts = 1};
    case ELEMENT_F8_E5M2:
        return (struct mapping){.width = 1, .mantissa = 2, .contexts = 1};
    case ELEMENT_F16:
        return (struct mapping){.width = 2, .mantissa = 10, .contexts = 1};
    case ELEMENT_BF16:
        return (struct mapping){.width = 2, .mantissa = 7, .contexts = 1};
    case ELEMENT_F32:
        return (struct mapping){.width = 4, .mantissa = 23, .contexts = 1};
    default:
        return (struct mapping){.width = 8, .mantissa = 52, .contexts = 1};
    }
}

/* The input holds at least one element. */
void floats_plan(struct floats *floats, const struct codec_input *input, struct plan *plan);
/* Returns the coded size, or 0 if that would not be less than the input's. */
size_t floats_encode(struct floats *floats, const struct codec_input *input,
                     const struct plan *plan, uint8_t *out);
bool floats_decode(struct floats *floats, const struct codec_coded *coded, uint8_t *out,
                   size_t size);

#endif
