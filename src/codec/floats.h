/* METHOD_FLOAT: floats_plan() chooses how to code a chunk, and floats_encode() follows that plan.
 * Its estimates come from a sample. A poor one costs space, but never changes the decoded bytes. */
#pragma once

#include "codec/rans_table.h"

enum { SAMPLE_MAX = 4096, WIDTH_MAX = 8 };

/* Working memory. It is large, but the pages that no chunk touches never become resident. */
struct float_coder {
    const struct codec_kernels *kernels;
    uint32_t slots[(CONTEXTS_MAX << PRECISION_MAX) + TABLE_SLACK];
    uint32_t counts[COUNTERS][COUNTER_SIZE];
    uint32_t ranges[KEYS];
    uint8_t sample[(size_t)SAMPLE_MAX * WIDTH_MAX + CODEC_SLACK];
    uint8_t base_sample[(size_t)SAMPLE_MAX * WIDTH_MAX + CODEC_SLACK];
    uint16_t keys[CODEC_INPUT_MAX];
    uint8_t scratch[2 * CODEC_INPUT_MAX + CODEC_SLACK];
};

struct float_plan {
    struct float_mapping mapping;
    size_t size, size_alone; /* Estimated coded sizes: as planned, and without a base. */
    size_t sample_size;      /* Bytes in floats->sample. */
    bool repetitive;         /* Values recur, so zstd may do better. */
};

static inline bool base_pays(const struct codec_input *input, uint64_t size, uint64_t size_alone)
{
    return size < size_alone && (size_alone - size) * 100 >= size_alone * input->min_gain;
}

/* Starts a mapping with the width and the mantissa of a float type. */
static inline struct float_mapping mapping_of(enum element element)
{
    static const uint8_t layouts[ELEMENT_COUNT][2] = {
        [ELEMENT_F8_E4M3] = {1, 3}, [ELEMENT_F8_E5M2] = {1, 2}, [ELEMENT_F16] = {2, 10},
        [ELEMENT_BF16] = {2, 7},    [ELEMENT_F32] = {4, 23},    [ELEMENT_F64] = {8, 52}};

    assert(element > ELEMENT_BYTES && element < ELEMENT_COUNT);
    return (struct float_mapping){
        .width = layouts[element][0], .mantissa = layouts[element][1], .contexts = 1};
}

/* The input must hold at least one whole element. */
void floats_plan(struct float_coder *floats, const struct codec_input *input,
                 struct float_plan *plan);
/* Returns the coded size, or 0 if that would not be less than the input's. */
size_t floats_encode(struct float_coder *floats, const struct codec_input *input,
                     const struct float_plan *plan, uint8_t *out);
/* `out` may be the base, which a failure then leaves partly overwritten. */
bool floats_decode(struct float_coder *floats, const struct codec_coded *coded, uint8_t *out,
                   size_t size);
