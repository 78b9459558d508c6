/* The AVX2 kernels that encode. */
#include "codec/avx2.h"

#ifdef __x86_64__

#define BY_WIDTH(width, operation, a, b)                                                           \
    ((width) == 1 ? operation##8(a, b) : (width) == 2 ? operation##16(a, b) : operation##32(a, b))

/* Returns how many elements it covered. */
VECTOR size_t survey_width(struct survey *survey, const uint8_t *data, size_t count, unsigned width)
{
    const uint32_t each = (uint32_t)(UINT32_MAX / low_bits(8 * width));
    __m256i ones = _mm256_setzero_si256(), most = ones, least = ~ones, least_of_all = ~ones;
    size_t step = sizeof ones / width, done = 0;

    for (; done + step <= count; done += step) {
        __m256i elements = (__m256i)vector_load(data + done * width);
        __m256i magnitudes = elements & (__m256i)splat(magnitude_mask(width) * each);
        __m256i lessened = BY_WIDTH(width, _mm256_sub_epi, magnitudes, (__m256i)splat(each));

        ones |= elements;
        most = BY_WIDTH(width, _mm256_max_epu, most, magnitudes);
        least = BY_WIDTH(width, _mm256_min_epu, least, lessened);
        least_of_all = BY_WIDTH(width, _mm256_min_epu, least_of_all, magnitudes);
    }
    const __m256i found[] = {ones, most, least, least_of_all};
    for (size_t i = 0; i < step; i++) {
        uint64_t lessened = element_load((const uint8_t *)&found[2], i, width);

        survey->ones |= element_load((const uint8_t *)&found[0], i, width);
        survey->most = max_u64(survey->most, element_load((const uint8_t *)&found[1], i, width));
        if (lessened != low_bits(8 * width))
            survey->least = min_u64(survey->least, lessened);
        survey->zeros |= !element_load((const uint8_t *)&found[3], i, width);
    }
    return done;
}

AVX2 static void avx2_survey(struct survey *survey, const uint8_t *data, unsigned width,
                             size_t from, size_t to)
{
    if (width < 8)
        from = width == 1   ? survey_width(survey, data, to, 1)
               : width == 2 ? survey_width(survey, data, to, 2)
                            : survey_width(survey, data, to, 4);
    kernels_portable.survey(survey, data, width, from, to);
}

/* Joins neighbours' noise for as long as it is sure to fit in one bits_put(). */
VECTOR void noise_put(struct bit_writer *writer, u32x8 values, u32x8 counts, unsigned width)
{
    u64x4 pairs = (u64x4)vector_low_bits(values, counts), first = (u64x4)counts & UINT32_MAX;
    u64x4 sums = first + ((u64x4)counts >> 32);

    pairs = (pairs & UINT32_MAX) | (pairs >> 32) << first;
    if (width < 4) {
        pairs |= (u64x4)_mm256_srli_si256((__m256i)pairs, 8) << sums;
        sums += (u64x4)_mm256_srli_si256((__m256i)sums, 8);
    }
    __asm__("" : "+m"(pairs), "+m"(sums)); /* Loads are cheaper than taking vectors apart. */
#pragma GCC unroll 4
    for (unsigned i = 0; i < 4; i += width < 4 ? 2 : 1)
        bits_put(writer, pairs[i], (unsigned)sums[i]);
}

VECTOR u32x8 split_alone(struct splitter *s, const struct mapping_vectors *m, size_t index,
                         bool zeros, unsigned width)
{
    u32x8 elements = elements_load(s->data, index, width), signs = elements >> (8 * width - 1);
    u32x8 magnitudes = (elements & splat(magnitude_mask(width))) >> m->shift;
    u32x8 values = magnitudes << m->signs | signs;
    u32x8 symbols = (values >> m->noise) - (m->lowest - SYMBOL_FIRST_BIN);
    u32x8 zero = zeros ? (u32x8)(magnitudes == 0) : splat(0);

    noise_put(&s->noise, values, m->noise & ~zero, width);
    return (symbols & ~zero) | (signs & zero);
}

VECTOR u32x8 split_delta(struct splitter *s, const struct mapping_vectors *m, size_t index,
                         unsigned width)
{
    const u32x8 mask = splat(magnitude_mask(width));
    const unsigned detail = class_detail(width);
    u32x8 elements = elements_load(s->data, index, width);
    u32x8 base = elements_load(s->base, index, width);
    u32x8 change = ((elements & mask) >> m->shift) - ((base & mask) >> m->shift);
    u32x8 shrank = (u32x8)((i32x8)(change << (33 - 8 * width)) >> 31);
    u32x8 flipped = (elements ^ base) >> (8 * width - 8);
    u32x8 size = (change ^ shrank) & mask;
    /* A float's exponent tells the length, once a cleared bit keeps rounding from raising it. */
    u32x8 rounded = (u32x8)_mm256_cvtepi32_ps((__m256i)(width == 4 ? size & ~(size >> 8) : size));
    u32x8 noise = vector_excess(rounded >> 23, splat(127 + detail));

    noise_put(&s->noise, size, noise, width);
    return contexts_of(m, base, width) * SYMBOLS + (flipped & SYMBOL_FLIPPED) +
           (shrank & SYMBOL_SHRANK) + (noise << detail) + (size >> noise);
}

VECTOR void split_width(struct splitter *splitter, size_t count, bool delta, bool zeros,
                        unsigned width)
{
    struct splitter s = *splitter;
    const struct mapping_vectors m = mapping_splat(&s.mapping);

    for (size_t i = 0; i < count; i += 8) {
        u32x8 keys = delta ? split_delta(&s, &m, i, width) : split_alone(&s, &m, i, zeros, width);

        _mm_storeu_si128((void *)(s.keys + i), vector_narrow(keys));
    }
    splitter->noise = s.noise;
}

VECTOR void split_any(struct splitter *splitter, size_t count, unsigned width)
{
    if (splitter->mapping.delta)
        split_width(splitter, count, true, false, width);
    else if (splitter->mapping.zeros)
        split_width(splitter, count, false, true, width);
    else
        split_width(splitter, count, false, false, width);
}

AVX2 static void avx2_split(struct splitter *splitter, size_t from, size_t to)
{
    if (splitter->mapping.width < 8) {
        from = to / 8 * 8;
        FOR_NARROW_WIDTH(splitter->mapping.width, split_any, splitter, from);
    }
    kernels_portable.split(splitter, from, to);
}

/* Byte i of a row names the lane that goes to place i, so that the set's lanes come last. */
#define PLACE(set, lane)                                                                           \
    ((uint64_t)((set) >> (lane)&1) * (lane) << (64 - 8 * __builtin_popcount((set) >> (lane) | 1)))
#define SPILL(set)                                                                                 \
    (PLACE(set, 1) | PLACE(set, 2) | PLACE(set, 3) | PLACE(set, 4) | PLACE(set, 5) |               \
     PLACE(set, 6) | PLACE(set, 7))
static const uint64_t spills[256] = {ROWS_256(SPILL)};

AVX2 static void avx2_encode(struct encoder *encoder, size_t from, size_t to)
{
    size_t whole = to / 8 * 8;

    kernels_portable.encode(encoder, whole, to);
    const u32x8 slots = splat(1U << encoder->precision), precision = splat(encoder->precision);
    const u32x8 headroom = splat(STATE_BITS - encoder->precision);
    const size_t lane_mask = encoder->lanes - 1;
    const uint32_t *table = encoder->ranges;
    const uint16_t *keys = encoder->keys;
    uint8_t *words = encoder->words;

    for (size_t i = whole; i > from;) {
        i -= 8;
        uint32_t *lanes = encoder->states + (i & lane_mask);
        u32x8 ranges = table_gather(table, keys + i, 2), frequencies = ranges >> 16;
        u32x8 states = vector_load(lanes), last = frequencies - 1;
        u32x8 full = vector_below(last, states >> headroom);
        unsigned set = lanes_set(full);
        u32x8 order = elements_load((const uint8_t *)&spills[set], 0, 1);

        _mm_storeu_si128((void *)(words - 16), vector_narrow((u32x8)_mm256_permutevar8x32_epi32(
                                                   (__m256i)states, (__m256i)order)));
        words -= 2 * (size_t)__builtin_popcount(set);
        states >>= full & 16;

        /* The quotient has at most 21 bits, so this is right or one short. */
        u32x8 quotients = (u32x8)_mm256_cvttps_epi32(
            _mm256_cvtepi32_ps((__m256i)states) / _mm256_cvtepi32_ps((__m256i)frequencies) - 0.5F);
        u32x8 rests = states - quotients * frequencies;
        u32x8 carry = vector_below(last, rests) & (slots - frequencies);

        vector_store(lanes, (quotients << precision) + (ranges & 0xffff) + rests + carry);
    }
    encoder->words = words;
}

const struct kernels *kernels_avx2(void)
{
    static const struct kernels kernels = {avx2_survey, avx2_split, avx2_encode, avx2_decode};

    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
        __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt"))
        return &kernels;
    return NULL;
}

#else

const struct kernels *kernels_avx2(void)
{
    return NULL;
}

#endif
