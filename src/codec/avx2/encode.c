/* The AVX2 kernel that turns keys into rANS words, and the choice of the AVX2 set. */
#include "codec/avx2/common.h"

#ifdef __x86_64__

/* Row `set` is a permutation, one byte for each place, that moves the lanes in that mask last. */
#define PLACE(set, lane)                                                                           \
    ((uint64_t)((set) >> (lane)&1) * (lane) << (64 - 8 * __builtin_popcount((set) >> (lane) | 1)))
#define SPILL(set)                                                                                 \
    (PLACE(set, 1) | PLACE(set, 2) | PLACE(set, 3) | PLACE(set, 4) | PLACE(set, 5) |               \
     PLACE(set, 6) | PLACE(set, 7))
static const uint64_t spills[256] = {ROWS_256(SPILL)};

/* Moves a word out of each of the first `count` states that has no room for its symbol. */
VECTOR void states_spill(struct rans_encoder *encoder, size_t count, const uint32_t *ranges)
{
    const u32x8 headroom = splat(STATE_BITS - encoder->precision);
    uint8_t *words = encoder->words;

#pragma GCC unroll 2
    for (size_t i = count; i; i -= 8) {
        u32x8 states = vector_load(encoder->states + i - 8);
        u32x8 room = vector_below(states >> headroom, vector_load(ranges + i - 8) >> 16);
        size_t set = lanes_set(room) ^ 0xff;
        u32x8 order = elements_load((const uint8_t *)&spills[set], 0, 1);
        u32x8 spilled = (u32x8)_mm256_permutevar8x32_epi32((__m256i)states, (__m256i)order);

        _mm_storeu_si128((void *)(words - 16), vector_narrow(spilled));
        words -= 2 * (size_t)__builtin_popcountl(set);
        vector_store(encoder->states + i - 8, states >> (~room & 16));
    }
    encoder->words = words;
}

VECTOR void states_step(struct rans_encoder *encoder, size_t count, const uint32_t *ranges)
{
    const u32x8 slots = splat(1U << encoder->precision), precision = splat(encoder->precision);

#pragma GCC unroll 2
    for (size_t i = count; i; i -= 8) {
        u32x8 states = vector_load(encoder->states + i - 8), range = vector_load(ranges + i - 8);
        u32x8 frequencies = range >> 16;
        /* The quotient has at most 21 bits, so this is right or one short. */
        u32x8 quotients = (u32x8)_mm256_cvttps_epi32(
            _mm256_cvtepi32_ps((__m256i)states) / _mm256_cvtepi32_ps((__m256i)frequencies) - 0.5F);
        u32x8 rests = states - quotients * frequencies;
        u32x8 carry = ~vector_below(rests, frequencies) & (slots - frequencies);

        vector_store(encoder->states + i - 8,
                     (quotients << precision) + (range & 0xffff) + rests + carry);
    }
}

AVX2 static void avx2_encode(struct rans_encoder *encoder, size_t from, size_t to)
{
    const uint32_t *table = encoder->ranges;
    _Alignas(32) uint32_t ranges[LANES_MAX];
    size_t left = to / 8 * 8;

    kernels_portable.encode(encoder, left, to);
    while (left > from) {
        size_t count = ((left - 1) & (encoder->lanes - 1)) + 1;
        const uint16_t *keys = encoder->keys + (left -= count);

        for (size_t i = count; i; i -= 8)
            vector_store(ranges + i - 8, table_gather(table, keys + i - 8, 2));
        states_spill(encoder, count, ranges);
        states_step(encoder, count, ranges);
    }
}

#endif

const struct codec_kernels *kernels_avx2(void)
{
#ifdef __x86_64__
    static const struct codec_kernels kernels = {avx2_scan, avx2_split, avx2_encode, avx2_decode};

    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
        __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt"))
        return &kernels;
#endif
    return NULL;
}
