/* The primitives of the vector kernels, for AVX2. neon.h has the same ones, and says what each
 * does: the comments here say only how. */
#pragma once

#include "codec/kernels.h"

#include <immintrin.h>

#define VECTOR_SIZE 32
#define TARGET __attribute__((target("avx2,bmi,bmi2,popcnt")))
#include "codec/vector/types.h"

#define LANE_NUMBERS ((u32v){0, 1, 2, 3, 4, 5, 6, 7})
#define EACH_ROW(low, high) ((u64v){low, high, low, high})

#define BY_WIDTH(width, operation, a, b)                                                           \
    ((u32v)((width) == 1   ? operation##8((__m256i)(a), (__m256i)(b))                              \
            : (width) == 2 ? operation##16((__m256i)(a), (__m256i)(b))                             \
                           : operation##32((__m256i)(a), (__m256i)(b))))

static inline bool vectors_supported(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt");
}

/* The empty asm keeps the compiler from using slower scalar operands. */
VECTOR u32v splat(uint64_t value)
{
    u32v vector = (u32v)_mm256_set1_epi32((int)value);

    __asm__("" : "+x"(vector));
    return vector;
}

VECTOR u32v vector_min(u32v a, u32v b, unsigned width)
{
    return BY_WIDTH(width, _mm256_min_epu, a, b);
}

VECTOR u32v vector_max(u32v a, u32v b, unsigned width)
{
    return BY_WIDTH(width, _mm256_max_epu, a, b);
}

VECTOR u32v vector_excess(u32v a, u32v b, unsigned width)
{
    return (u32v)(width == 1 ? _mm256_subs_epu8((__m256i)a, (__m256i)b)
                             : _mm256_subs_epu16((__m256i)a, (__m256i)b));
}

VECTOR bool vector_any(u32v vector)
{
    return !_mm256_testz_si256((__m256i)vector, (__m256i)vector);
}

VECTOR u32v vector_top_bits(u32v values, u32v counts)
{
    return (u32v)_mm256_srlv_epi32((__m256i)values, (__m256i)(32 - counts));
}

/* As a float, its exponent is the bit length. Clearing a bit keeps it from rounding up. */
VECTOR u32v vector_length_over(u32v values, unsigned least)
{
    u32v rounded = (u32v)_mm256_cvtepi32_ps((__m256i)(values & ~(values >> 8)));

    return vector_excess(rounded >> 23, splat(126 + least), 2);
}

VECTOR u32v rows_shuffle(u32v rows, u32v order)
{
    return (u32v)_mm256_shuffle_epi8((__m256i)rows, (__m256i)order);
}

VECTOR u32v rows_load(const uint8_t *first, const uint8_t *second)
{
    return (u32v)_mm256_loadu2_m128i((const void *)second, (const void *)first);
}

/* The same 16 bytes in both rows. */
VECTOR u32v row_repeat(const uint8_t *bytes)
{
    return (u32v)_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)bytes));
}

VECTOR void row_store(void *to, u32v rows, size_t row)
{
    _mm_storeu_si128(to, row ? _mm256_extracti128_si256((__m256i)rows, 1)
                             : _mm256_castsi256_si128((__m256i)rows));
}

VECTOR u32v elements_load(const void *data, size_t index, unsigned width)
{
    const void *at = (const uint8_t *)data + index * width;

    if (width == 1)
        return (u32v)_mm256_cvtepu8_epi32(_mm_loadl_epi64(at));
    return width == 2 ? (u32v)_mm256_cvtepu16_epi32(_mm_loadu_si128(at)) : vector_load(at);
}

VECTOR void elements_store(void *data, size_t index, u32v elements, unsigned width)
{
    void *at = (uint8_t *)data + index * width;
    u32v rows =
        rows_shuffle(elements, (u32v)EACH_ROW(width == 1 ? 0x0c080400 : 0x0d0c090805040100, 0));
    __m128i low = _mm256_castsi256_si128((__m256i)rows);
    __m128i high = _mm256_extracti128_si256((__m256i)rows, 1);

    if (width == 1)
        _mm_storel_epi64(at, _mm_unpacklo_epi32(low, high));
    else if (width == 2)
        _mm_storeu_si128(at, _mm_unpacklo_epi64(low, high));
    else
        vector_store(at, elements);
}

VECTOR u16v shorts_pack(u32v first, u32v second)
{
    return (u16v)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)first, (__m256i)second),
                                          0xd8);
}

VECTOR u8v low_bytes_load(const uint32_t *values)
{
#define LOW(part) (__m256i)(vector_load(values + 8 * (part)) & 0xff)
    __m256i bytes = _mm256_packus_epi16(_mm256_packus_epi32(LOW(0), LOW(1)),
                                        _mm256_packus_epi32(LOW(2), LOW(3)));
#undef LOW
    return (u8v)_mm256_permutevar8x32_epi32(bytes, (__m256i)(u32v){0, 4, 1, 5, 2, 6, 3, 7});
}

/* Separate loads beat the gather instruction on AMD, and on Intel with current microcode. They are
 * the bottleneck, so each fetches two indexes. */
VECTOR u32v table_gather(const uint32_t *table, const void *indexes, unsigned width)
{
#define PAIR(lane) element_load(indexes, (lane) / 2, 2 * width)
#define ENTRY(lane)                                                                                \
    (int)table[(lane) % 2 ? PAIR(lane) >> 8 * width : PAIR(lane) & low_bits(8 * width)]
    __m128i low = _mm_cvtsi32_si128(ENTRY(0)), high = _mm_cvtsi32_si128(ENTRY(4));

    low = _mm_insert_epi32(low, ENTRY(1), 1);
    high = _mm_insert_epi32(high, ENTRY(5), 1);
    low = _mm_insert_epi32(low, ENTRY(2), 2);
    high = _mm_insert_epi32(high, ENTRY(6), 2);
    low = _mm_insert_epi32(low, ENTRY(3), 3);
    high = _mm_insert_epi32(high, ENTRY(7), 3);
#undef ENTRY
#undef PAIR
    return (u32v)_mm256_set_m128i(high, low);
}

/* A set is the offset of its entry in a table of vectors. */
VECTOR size_t lanes_set(u32v mask)
{
    return (unsigned)_mm256_movemask_ps((__m256)mask) * sizeof mask;
}

VECTOR u32v words_take(const uint8_t **words, size_t set, const u32v *refills)
{
    u32v taken = rows_shuffle(row_repeat(*words), *(const u32v *)((const char *)refills + set));

    *words += 2 * (size_t)__builtin_popcountl(set);
    return taken;
}

VECTOR void words_put(uint8_t **words, u32v states, size_t kept, const u32v *spills)
{
    __m256i rows = (__m256i)rows_shuffle(states, *(const u32v *)((const char *)spills + kept));

    *words -= 16;
    _mm_storeu_si128((void *)*words,
                     _mm256_castsi256_si128(rows) | _mm256_extracti128_si256(rows, 1));
    *words += 2 * (size_t)__builtin_popcountl(kept);
}

VECTOR u32v bits_until(const uint8_t *bytes, const uint16_t *start, const uint8_t *offsets)
{
    u32v places = elements_load(offsets, 0, 1) + ((u32v)_mm256_set1_epi16((short)*start) & 7);
    __m256i index = (__m256i)(places >> 5);
    u32v up = ~places & 31;

    bytes += *start / 8;
    u32v low = (u32v)_mm256_permutevar8x32_epi32((__m256i)vector_load(bytes - 4), index);
    u32v high = (u32v)_mm256_permutevar8x32_epi32((__m256i)vector_load(bytes), index);
    return vector_top_bits(low, up) | high << up;
}

VECTOR u16v short_load(const uint8_t *bytes)
{
    return (u16v)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)bytes));
}

/* Copies each lane's low byte into its high byte. */
VECTOR u16v short_double(u16v values)
{
    return (u16v)rows_shuffle((u32v)values, (u32v)EACH_ROW(0x0606040402020000, 0x0e0e0c0c0a0a0808));
}

/* AVX2 cannot shift 16-bit lanes by different amounts, so they are multiplied by powers of two. */
VECTOR u16v short_power(u16v exponents)
{
    return (u16v)rows_shuffle((u32v)EACH_ROW(0x8040201008040201, 0),
                              (u32v)(short_double(exponents) ^ 0x0800));
}

VECTOR u16v short_multiply_high(u16v a, u16v b)
{
    return (u16v)_mm256_mulhi_epu16((__m256i)a, (__m256i)b);
}

VECTOR u16v short_shift_left(u16v values, u16v counts)
{
    return values * short_power(counts);
}

VECTOR u16v short_shift_right(u16v values, u16v counts)
{
    u32v reversed = (u32v)EACH_ROW(0, 0x0102040810204080);

    return short_multiply_high(values << 1,
                               (u16v)rows_shuffle(reversed, (u32v)(short_double(counts) ^ 0x0800)));
}

VECTOR u16v short_top_bits(u16v values, u16v counts)
{
    return short_multiply_high(values, short_power(counts));
}

/* The greatest of what three nibbles say. A shuffle's index with its top bit set gives 0, but then
 * a higher nibble is not 0. */
VECTOR u16v short_length_over(u16v values, unsigned least)
{
#define NIBBLE(place, add)                                                                         \
    rows_shuffle((u32v)EACH_ROW(0x0303030302020100 + 0x0101010101010100 * (add),                   \
                                0x0404040404040404 + 0x0101010101010101 * (add)),                  \
                 (u32v)(values >> (place)))
    u32v lower = vector_max(NIBBLE(least, 0), NIBBLE(least + 4, 4), 1);

    return (u16v)vector_max(lower, NIBBLE(least + 8, 8), 1) & 0xff;
#undef NIBBLE
}

VECTOR u32v short_sums(u16v values)
{
    return (u32v)_mm256_madd_epi16((__m256i)values, _mm256_set1_epi16(1));
}

VECTOR u32v short_pairs(u16v values, u16v counts)
{
    u16v scale = short_power(counts);

    return (u32v)_mm256_madd_epi16((__m256i)(values & (scale - 1)),
                                   (__m256i)((u32v)scale << 16 | 1));
}

/* Two pairs of bytes hold the bits. One power of two moves the first down and the second up. */
VECTOR u16v short_bits_until(const uint8_t *bytes, const uint16_t *start, const uint8_t *offsets)
{
    const u64v twice = {0x0303020201010000, 0x0707060605050404, 0x0b0b0a0a09090808,
                        0x0f0f0e0e0d0d0c0c};
    u16v places = (u16v)rows_shuffle(row_repeat(offsets), (u32v)twice) +
                  ((u16v)_mm256_set1_epi8(*(const char *)start) & 0x0707);
    u32v order = (u32v)((places >> 3 & 0x0f0f) + 0x0100);
    u16v scale = (u16v)rows_shuffle((u32v)EACH_ROW(0, 0x0102040810204080), (u32v)(places | 0x0880));

    bytes += *start / 8;
    return short_multiply_high((u16v)rows_shuffle(row_repeat(bytes - 2), order), scale) |
           (u16v)rows_shuffle(row_repeat(bytes), order) * scale;
}
