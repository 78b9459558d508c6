/* The AVX2 kernels that read elements: one gathers statistics, one makes keys and noise. */
#include "codec/avx2/common.h"

#ifdef __x86_64__

#define BY_WIDTH(width, operation, a, b)                                                           \
    ((width) == 1 ? operation##8(a, b) : (width) == 2 ? operation##16(a, b) : operation##32(a, b))

/* Returns how many elements it covered. */
VECTOR size_t scan_width(struct float_stats *stats, const uint8_t *data, size_t count,
                         unsigned width)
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
    const __m256i vectors[] = {ones, most, least, least_of_all};
    uint8_t found[COUNT_OF(vectors)][sizeof ones];

    memcpy(found, vectors, sizeof found);
    for (size_t i = 0; i < step; i++) {
        uint64_t lessened = element_load(found[2], i, width);

        stats->ones |= element_load(found[0], i, width);
        stats->most = max_u64(stats->most, element_load(found[1], i, width));
        if (lessened != low_bits(8 * width))
            stats->least = min_u64(stats->least, lessened);
        stats->zeros |= !element_load(found[3], i, width);
    }
    return done;
}

AVX2 void avx2_scan(struct float_stats *stats, const uint8_t *data, unsigned width, size_t from,
                    size_t to)
{
    if (width < 8)
        from = FOR_NARROW_WIDTH(width, scan_width, stats, data, to);
    kernels_portable.scan(stats, data, width, from, to);
}

/* A block's noise. That of two or four elements is concatenated, to save calls to bits_put(). */
struct noise_pieces {
    _Alignas(32) uint64_t values[BLOCK / 2];
    uint64_t counts[BLOCK / 2];
};

/* Concatenates the bits of each pair of lanes, and stores the four pieces from `index` on. */
VECTOR void pieces_set(struct noise_pieces *pieces, size_t index, u32x8 values, u32x8 counts)
{
    u64x4 pairs = (u64x4)values, first = (u64x4)counts & UINT32_MAX;

    vector_store(pieces->values + index, (u32x8)((pairs & UINT32_MAX) | (pairs >> 32) << first));
    vector_store(pieces->counts + index, (u32x8)(first + ((u64x4)counts >> 32)));
}

VECTOR void pieces_put(const struct noise_pieces *pieces, size_t count, struct bit_writer *writer)
{
    struct bit_writer copy = *writer;

#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++)
        bits_put(&copy, pieces->values[i], (unsigned)pieces->counts[i]);
    *writer = copy;
}

/* Both return the keys, and leave the noise in the low `counts` bits of `values`. */
VECTOR u32x8 split_alone(const struct mapping_vectors *m, u32x8 elements, u32x8 *values,
                         u32x8 *counts, unsigned width)
{
    u32x8 signs = elements >> (8 * width - 1);
    u32x8 magnitudes = (elements & splat(magnitude_mask(width))) >> m->shift;
    u32x8 zero = (u32x8)(magnitudes == 0);

    *values = magnitudes << m->signs | signs;
    *counts = m->noise & ~zero;
    return (((*values >> m->noise) - (m->lowest - SYMBOL_FIRST_BIN)) & ~zero) | (signs & zero);
}

VECTOR u32x8 split_delta(const struct mapping_vectors *m, u32x8 elements, u32x8 base, u32x8 *values,
                         u32x8 *counts, unsigned width)
{
    const u32x8 mask = splat(magnitude_mask(width));
    const unsigned detail = class_detail(width);
    u32x8 change = ((elements & mask) >> m->shift) - ((base & mask) >> m->shift);
    u32x8 shrank = (u32x8)((i32x8)(change << (33 - 8 * width)) >> 31);
    u32x8 flipped = (elements ^ base) >> (8 * width - 8);
    u32x8 size = (change ^ shrank) & mask;
    /* As a float, its exponent is the bit length. Clearing a bit keeps it from rounding up. */
    u32x8 rounded = (u32x8)_mm256_cvtepi32_ps((__m256i)(width == 4 ? size & ~(size >> 8) : size));

    *values = size;
    *counts = vector_excess(rounded >> 23, splat(127 + detail));
    return contexts_of(m, base, width) * SYMBOLS + (flipped & SYMBOL_FLIPPED) +
           (shrank & SYMBOL_SHRANK) + (*counts << detail) + (size >> *counts);
}

VECTOR void split_block(struct float_splitter *splitter, size_t from, size_t count, bool delta,
                        unsigned width)
{
    const struct float_splitter s = *splitter;
    const struct mapping_vectors m = mapping_splat(&s.mapping);
    struct noise_pieces pieces;

    for (size_t i = 0; i < count; i += 8) {
        u32x8 elements = elements_load(s.data, from + i, width), values, counts;
        u32x8 keys = delta ? split_delta(&m, elements, elements_load(s.base, from + i, width),
                                         &values, &counts, width)
                           : split_alone(&m, elements, &values, &counts, width);

        _mm_storeu_si128((void *)(s.keys + from + i), vector_narrow(keys));
        pieces_set(&pieces, i / 2, vector_low_bits(values, counts), counts);
    }
    pieces_put(&pieces, count / 2, &splitter->noise);
}

/* The common cases of 16-bit elements follow, sixteen at a time. */

/* Concatenates the bits of each pair of lanes. `scale` is 1 << a lane's bit count, at most 14. */
VECTOR u32x8 short_pairs(u16x16 values, u16x16 scale)
{
    return (u32x8)_mm256_madd_epi16((__m256i)(values & (scale - 1)),
                                    (__m256i)((u32x8)scale << 16 | 1));
}

/* The bits of noise in each size, which is below 1 << 14. */
VECTOR u16x16 short_counts(u16x16 size)
{
    const u64x4 lengths = {0x0303030302020100, 0x0404040404040404, 0x0303030302020100,
                           0x0404040404040404};
    u16x16 rest = size >> 3, high = (u16x16)((i16x16)rest > 0xff),
           middle = (u16x16)((i16x16)rest > 0xf);
    __m256i nibble = _mm256_blendv_epi8((__m256i)rest, (__m256i)(rest >> 4), (__m256i)middle);

    nibble = _mm256_blendv_epi8(nibble, (__m256i)(rest >> 8), (__m256i)high);
    return (u16x16)_mm256_shuffle_epi8((__m256i)lengths, nibble) - ((high + middle) << 2);
}

VECTOR void split_short_delta(struct float_splitter *splitter, size_t from, size_t count)
{
    const struct float_splitter s = *splitter;
    const u16x16 lowest = short_splat(s.mapping.lowest), last = short_splat(s.mapping.contexts - 1);
    struct noise_pieces pieces;

    for (size_t i = 0; i < count; i += 16) {
        u16x16 elements = (u16x16)vector_load(s.data + 2 * (from + i));
        u16x16 base = (u16x16)vector_load(s.base + 2 * (from + i));
        u16x16 shrank = (u16x16)((i16x16)((elements - base) << 1) >> 15);
        u16x16 size = ((elements - base) ^ shrank) & 0x7fff, counts = short_counts(size);
        u16x16 heads =
            (u16x16)_mm256_mulhi_epu16((__m256i)(size << 1), (__m256i)short_power(counts ^ 15));
        __m256i exponents = (__m256i)((base & 0x7fff) >> s.mapping.mantissa);
        u16x16 contexts =
            (u16x16)_mm256_min_epu16(_mm256_subs_epu16(exponents, (__m256i)lowest), (__m256i)last);

        vector_store(s.keys + from + i,
                     (u32x8)(contexts * SYMBOLS + ((elements ^ base) >> 8 & SYMBOL_FLIPPED) +
                             (shrank & SYMBOL_SHRANK) + (counts << class_detail(2)) + heads));
        pieces_set(&pieces, i / 4, short_pairs(size, short_power(counts)),
                   (u32x8)_mm256_madd_epi16((__m256i)counts, _mm256_set1_epi16(1)));
    }
    pieces_put(&pieces, count / 4, &splitter->noise);
}

/* If all noise has the same length, eight elements fill whole bytes, and no bit stays pending. */
VECTOR void split_short_even(struct float_splitter *splitter, size_t from, size_t count)
{
    const struct float_splitter s = *splitter;
    const size_t bits = s.mapping.noise;
    const u16x16 scale = short_splat(1U << bits);
    const u16x16 lowest = short_splat(s.mapping.lowest - SYMBOL_FIRST_BIN);
    /* In AVX2, a shift by 64 gives 0. */
    const u64x4 up = {4 * bits, 64, 4 * bits, 64}, down = {64, 64 - 4 * bits, 64, 64 - 4 * bits};
    uint8_t *next = s.noise.next;

    for (size_t i = from; i < from + count; i += 16, next += 2 * bits) {
        u16x16 elements = (u16x16)vector_load(s.data + 2 * i),
               values = elements << 1 | elements >> 15;
        u64x4 pairs = (u64x4)short_pairs(values, scale);
        __m256i fours = (__m256i)((pairs & UINT32_MAX) | (pairs >> 32) << 2 * bits);
        __m256i second = _mm256_unpackhi_epi64(fours, fours);
        __m256i eights = _mm256_unpacklo_epi64(fours, _mm256_setzero_si256()) |
                         _mm256_sllv_epi64(second, (__m256i)up) |
                         _mm256_srlv_epi64(second, (__m256i)down);

        vector_store(s.keys + i, (u32x8)((values >> bits) - lowest));
        _mm_storeu_si128((void *)next, _mm256_castsi256_si128(eights));
        _mm_storeu_si128((void *)(next + bits), _mm256_extracti128_si256(eights, 1));
    }
    splitter->noise.next = next;
}

AVX2 void avx2_split(struct float_splitter *splitter, size_t from, size_t to)
{
    const struct float_mapping *mapping = &splitter->mapping;
    size_t whole = mapping->width < 8 ? to / STEP * STEP : 0;

    for (; from < whole; from += BLOCK) {
        size_t count = min_u64(whole - from, BLOCK);

        if (mapping_short(mapping) && mapping->delta)
            split_short_delta(splitter, from, count);
        else if (mapping_short(mapping))
            split_short_even(splitter, from, count);
        else if (mapping->delta)
            FOR_NARROW_WIDTH(mapping->width, split_block, splitter, from, count, true);
        else
            FOR_NARROW_WIDTH(mapping->width, split_block, splitter, from, count, false);
    }
    kernels_portable.split(splitter, whole, to);
}

#endif
