/* Vector types and helpers for the AVX2 kernels. These hand the last few elements of a chunk, and
 * 64-bit elements, to the portable kernels.
 *
 * Each block of elements passes through several short loops, with the results between them in the
 * L1 cache. A single loop is slower, as its long dependency chain stalls out-of-order execution. */
#pragma once

#include "codec/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define VECTOR AVX2 SPECIALISED

/* Operators work lane by lane, and a comparison gives all ones or zero. */
typedef uint8_t u8x32 __attribute__((vector_size(32)));
typedef uint16_t u16x16 __attribute__((vector_size(32)));
typedef int16_t i16x16 __attribute__((vector_size(32)));
typedef uint32_t u32x8 __attribute__((vector_size(32)));
typedef int32_t i32x8 __attribute__((vector_size(32)));
typedef uint64_t u64x4 __attribute__((vector_size(32)));

#define FOR_NARROW_WIDTH(width, body, ...)                                                         \
    ((width) == 1   ? body(__VA_ARGS__, 1)                                                         \
     : (width) == 2 ? body(__VA_ARGS__, 2)                                                         \
                    : body(__VA_ARGS__, 4))

/* ROWS_256(row) expands to row(0), ..., row(255): a table indexed by a mask of eight lanes. */
#define ROWS_4(row, m) row(m), row((m) + 1), row((m) + 2), row((m) + 3)
#define ROWS_16(row, m)                                                                            \
    ROWS_4(row, m), ROWS_4(row, (m) + 4), ROWS_4(row, (m) + 8), ROWS_4(row, (m) + 12)
#define ROWS_64(row, m)                                                                            \
    ROWS_16(row, m), ROWS_16(row, (m) + 16), ROWS_16(row, (m) + 32), ROWS_16(row, (m) + 48)
#define ROWS_256(row) ROWS_64(row, 0), ROWS_64(row, 64), ROWS_64(row, 128), ROWS_64(row, 192)

enum { BLOCK = 512, STEP = 32 }; /* A block has up to BLOCK elements, in multiples of STEP. */
static_assert(BLOCK % LANES_MAX == 0, "every block must start at the first rANS state");

AVX2 void avx2_scan(struct float_stats *stats, const uint8_t *data, unsigned width, size_t from,
                    size_t to);
AVX2 void avx2_split(struct float_splitter *splitter, size_t from, size_t to);
AVX2 void avx2_decode(struct float_decoder *decoder, size_t from, size_t to);
/* A slot's low byte is the element's symbol. Returns false if the noise runs out. */
AVX2 bool avx2_join(struct float_decoder *decoder, size_t from, size_t count,
                    const uint32_t *slots);

/* Whether the fast paths for 16-bit elements, whose names have "short" in them, apply. */
static inline bool mapping_short(const struct float_mapping *mapping)
{
    return mapping->width == 2 && mapping_dense(mapping);
}

/* Broadcasts a value. The empty asm keeps the compiler from using slower scalar operands. */
VECTOR u32x8 splat(uint64_t value)
{
    u32x8 vector = (u32x8)_mm256_set1_epi32((int)value);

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

/* A mask of the lanes where a < b. Both are below 1 << 31. */
VECTOR u32x8 vector_below(u32x8 a, u32x8 b)
{
    return (u32x8)((i32x8)a < (i32x8)b);
}

VECTOR u32x8 vector_low_bits(u32x8 value, u32x8 count)
{
    return value & ~(UINT32_MAX << count);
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

VECTOR u32x8 bytes_shuffle(const uint8_t *sixteen, u32x8 order)
{
    __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)sixteen));

    return (u32x8)_mm256_shuffle_epi8(both, (__m256i)order);
}

VECTOR u16x16 short_splat(uint64_t value)
{
    return (u16x16)splat((value & 0xffff) * 0x10001);
}

/* Copies each lane's low byte into its high byte. */
VECTOR u16x16 short_double(u16x16 value)
{
    const u64x4 order = {0x0606040402020000, 0x0e0e0c0c0a0a0808, 0x0606040402020000,
                         0x0e0e0c0c0a0a0808};

    return (u16x16)_mm256_shuffle_epi8((__m256i)value, (__m256i)order);
}

/* 1 << exponent, for exponents below 16. */
VECTOR u16x16 short_power(u16x16 exponent)
{
    const u64x4 powers = {0x8040201008040201, 0, 0x8040201008040201, 0};

    return (u16x16)_mm256_shuffle_epi8((__m256i)powers, (__m256i)(short_double(exponent) ^ 0x0800));
}

/* Eight loads beat the gather instruction on AMD, and on Intel with current microcode. */
VECTOR u32x8 table_gather(const uint32_t *table, const void *indexes, unsigned width)
{
#define ENTRY(lane) (int)table[element_load(indexes, lane, width)]
    __m128i low = _mm_cvtsi32_si128(ENTRY(0)), high = _mm_cvtsi32_si128(ENTRY(4));

    low = _mm_insert_epi32(low, ENTRY(1), 1);
    high = _mm_insert_epi32(high, ENTRY(5), 1);
    low = _mm_insert_epi32(low, ENTRY(2), 2);
    high = _mm_insert_epi32(high, ENTRY(6), 2);
    low = _mm_insert_epi32(low, ENTRY(3), 3);
    high = _mm_insert_epi32(high, ENTRY(7), 3);
#undef ENTRY
    return (u32x8)_mm256_set_m128i(high, low);
}

/* The fields of a mapping, each broadcast to every lane. */
struct mapping_vectors {
    u32x8 mantissa, shift, last_context, lowest, signs, noise;
};

VECTOR struct mapping_vectors mapping_splat(const struct float_mapping *mapping)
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
