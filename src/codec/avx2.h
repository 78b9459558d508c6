/* What the AVX2 kernels share. They take eight elements at a time, one in each 32-bit lane, and
 * leave the rest of a chunk, and 64-bit elements, to the portable kernels. */
#ifndef CODEC_AVX2_H
#define CODEC_AVX2_H

#include "codec/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define VECTOR AVX2 SPECIALISED

/* Operators work lane by lane, and a comparison gives all ones or zero. */
typedef uint32_t u32x8 __attribute__((vector_size(32)));
typedef int32_t i32x8 __attribute__((vector_size(32)));
typedef uint64_t u64x4 __attribute__((vector_size(32)));

#define FOR_NARROW_WIDTH(width, body, ...)                                                         \
    ((width) == 1   ? body(__VA_ARGS__, 1)                                                         \
     : (width) == 2 ? body(__VA_ARGS__, 2)                                                         \
                    : body(__VA_ARGS__, 4))

/* A table with a row for each set of lanes. */
#define ROWS_4(row, m) row(m), row((m) + 1), row((m) + 2), row((m) + 3)
#define ROWS_16(row, m)                                                                            \
    ROWS_4(row, m), ROWS_4(row, (m) + 4), ROWS_4(row, (m) + 8), ROWS_4(row, (m) + 12)
#define ROWS_64(row, m)                                                                            \
    ROWS_16(row, m), ROWS_16(row, (m) + 16), ROWS_16(row, (m) + 32), ROWS_16(row, (m) + 48)
#define ROWS_256(row) ROWS_64(row, 0), ROWS_64(row, 64), ROWS_64(row, 128), ROWS_64(row, 192)

AVX2 void avx2_decode(struct decoder *decoder, size_t from, size_t to);

/* Shifts by a vector of counts take one step on every processor; by a number, two on some. */
VECTOR u32x8 splat(uint64_t value)
{
    u32x8 vector = (u32x8)_mm256_set1_epi32((int)value);

    if (!__builtin_constant_p(value))
        __asm__("" : "+x"(vector));
    return vector;
}

VECTOR u32x8 vector_load(const void *from)
{
    return (u32x8)_mm256_loadu_si256(from);
}

VECTOR void vector_store(void *to, u32x8 value)
{
    _mm256_storeu_si256(to, (__m256i)value);
}

VECTOR u32x8 vector_min(u32x8 a, u32x8 b)
{
    return (u32x8)_mm256_min_epu32((__m256i)a, (__m256i)b);
}

VECTOR u32x8 vector_max(u32x8 a, u32x8 b)
{
    return (u32x8)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

/* a - b, or 0 if that is negative. Both are below 1 << 16. */
VECTOR u32x8 vector_excess(u32x8 a, u32x8 b)
{
    return (u32x8)_mm256_subs_epu16((__m256i)a, (__m256i)b);
}

/* Both are below 1 << 31. */
VECTOR u32x8 vector_below(u32x8 a, u32x8 b)
{
    return (u32x8)((i32x8)a < (i32x8)b);
}

VECTOR u32x8 vector_low_bits(u32x8 value, u32x8 count)
{
    return value & ~(splat(UINT32_MAX) << count);
}

VECTOR unsigned lanes_set(u32x8 mask)
{
    return (unsigned)_mm256_movemask_ps((__m256)mask);
}

/* The low 16 bits of each lane. */
VECTOR __m128i vector_narrow(u32x8 value)
{
    __m256i halves = _mm256_shuffle_epi8((__m256i)value, _mm256_set1_epi64x(0x0d0c090805040100));

    return _mm256_castsi256_si128(_mm256_permute4x64_epi64(halves, 0x08));
}

VECTOR u32x8 elements_load(const uint8_t *data, size_t index, unsigned width)
{
    const void *at = data + index * width;

    if (width == 1)
        return (u32x8)_mm256_cvtepu8_epi32(_mm_loadl_epi64(at));
    return width == 2 ? (u32x8)_mm256_cvtepu16_epi32(_mm_loadu_si128(at)) : vector_load(at);
}

/* Eight loads beat the gather instruction on AMD, and on Intel with current microcode. */
VECTOR u32x8 table_gather(const uint32_t *table, const void *indexes, unsigned width)
{
#define ENTRY(lane) _mm256_set1_epi32((int)table[element_load(indexes, lane, width)])
    __m256i a = _mm256_blend_epi32(ENTRY(0), ENTRY(1), 0x02);
    __m256i b = _mm256_blend_epi32(ENTRY(2), ENTRY(3), 0x08);
    __m256i c = _mm256_blend_epi32(ENTRY(4), ENTRY(5), 0x20);
    __m256i d = _mm256_blend_epi32(ENTRY(6), ENTRY(7), 0x80);
#undef ENTRY
    return (u32x8)_mm256_blend_epi32(_mm256_blend_epi32(a, b, 0x0c), _mm256_blend_epi32(c, d, 0xc0),
                                     0xf0);
}

/* A mapping, in every lane. */
struct mapping_vectors {
    u32x8 mantissa, shift, last_context, lowest, signs, noise;
};

VECTOR struct mapping_vectors mapping_splat(const struct mapping *mapping)
{
    return (struct mapping_vectors){splat(mapping->mantissa),     splat(mapping->shift),
                                    splat(mapping->contexts - 1), splat(mapping->lowest),
                                    splat(mapping->signs),        splat(mapping->noise)};
}

VECTOR u32x8 contexts_of(const struct mapping_vectors *m, u32x8 base, unsigned width)
{
    u32x8 exponent = (base & splat(magnitude_mask(width))) >> m->mantissa;

    return vector_min(vector_excess(exponent, m->lowest), m->last_context);
}

#endif
#endif
