/* The primitives of the vector kernels, for NEON, which every 64-bit Arm processor has. avx2.h has
 * the same ones. A `width` is that of a lane or an element in bytes: 1, 2 or 4, and a constant. */
#pragma once

#include "codec/kernels.h"

#include <arm_neon.h>

#define VECTOR_SIZE 16
#define TARGET
#include "codec/vector/types.h"

#define LANE_NUMBERS ((u32v){0, 1, 2, 3})
#define EACH_ROW(low, high) ((u64v){low, high})

#define BY_WIDTH(width, operation, a, b)                                                           \
    ((width) == 1   ? (u32v)operation##_u8((uint8x16_t)(a), (uint8x16_t)(b))                       \
     : (width) == 2 ? (u32v)operation##_u16((uint16x8_t)(a), (uint16x8_t)(b))                      \
                    : (u32v)operation##_u32((uint32x4_t)(a), (uint32x4_t)(b)))

static inline bool vectors_supported(void)
{
    return true;
}

/* The low 32 bits of a value, in every lane. */
VECTOR u32v splat(uint64_t value)
{
    return vdupq_n_u32((uint32_t)value);
}

VECTOR u32v vector_min(u32v a, u32v b, unsigned width)
{
    return BY_WIDTH(width, vminq, a, b);
}

VECTOR u32v vector_max(u32v a, u32v b, unsigned width)
{
    return BY_WIDTH(width, vmaxq, a, b);
}

/* a - b, or 0 if that is negative. The width is 1 or 2. */
VECTOR u32v vector_excess(u32v a, u32v b, unsigned width)
{
    return BY_WIDTH(width, vqsubq, a, b);
}

VECTOR bool vector_any(u32v vector)
{
    return vmaxvq_u32(vector) != 0;
}

/* The highest `counts` bits of each lane, which may be none. */
VECTOR u32v vector_top_bits(u32v values, u32v counts)
{
    return vshlq_u32(values, (int32x4_t)(counts - 32));
}

/* By how many bits each value, which is below 1 << 31, is longer than `least`. */
VECTOR u32v vector_length_over(u32v values, unsigned least)
{
    return vqsubq_u32(splat(32 - least), vclzq_u32(values));
}

/* Each byte of `order` picks one from its own row, or 0 if it is 0x80. */
VECTOR u32v rows_shuffle(u32v rows, u32v order)
{
    return (u32v)vqtbl1q_u8((uint8x16_t)rows, (uint8x16_t)order);
}

/* The second address is for the second row, if there is one. */
VECTOR u32v rows_load(const uint8_t *first, const uint8_t *second)
{
    (void)second;
    return vector_load(first);
}

VECTOR void row_store(void *to, u32v rows, size_t row)
{
    (void)row;
    vector_store(to, rows);
}

/* One element in each 32-bit lane. */
VECTOR u32v elements_load(const void *data, size_t index, unsigned width)
{
    const uint8_t *at = (const uint8_t *)data + index * width;

    if (width == 1)
        return rows_shuffle(splat(load_le32(at)), LANE_NUMBERS + 0x80808000);
    return width == 2 ? (u32v)vmovl_u16((uint16x4_t)vld1_u8(at)) : vector_load(at);
}

VECTOR void elements_store(void *data, size_t index, u32v elements, unsigned width)
{
    uint8_t *at = (uint8_t *)data + index * width;

    if (width == 1)
        store_le32(at, rows_shuffle(elements, splat(0x0c080400))[0]);
    else if (width == 2)
        vst1_u8(at, (uint8x8_t)vmovn_u32(elements));
    else
        vector_store(at, elements);
}

/* The lanes of both, in order. All are below 1 << 16. */
VECTOR u16v shorts_pack(u32v first, u32v second)
{
    return vuzp1q_u16((uint16x8_t)first, (uint16x8_t)second);
}

/* The low byte of each of PER_8 values. */
VECTOR u8v low_bytes_load(const uint32_t *values)
{
    u16v first = shorts_pack(vector_load(values), vector_load(values + 4));
    u16v second = shorts_pack(vector_load(values + 8), vector_load(values + 12));

    return vuzp1q_u8((uint8x16_t)first, (uint8x16_t)second);
}

/* The entries at PER_32 indexes, which are in memory. */
VECTOR u32v table_gather(const uint32_t *table, const void *indexes, unsigned width)
{
#define ENTRY(lane) (uint64_t) table[element_load(indexes, lane, width)]
    uint64_t low = ENTRY(0) | ENTRY(1) << 32, high = ENTRY(2) | ENTRY(3) << 32;
#undef ENTRY

    /* Keeps the compiler from pairing the entries in the vector units, which are the busier. */
    __asm__("" : "+r"(low), "+r"(high));
    return (u32v)(u64v){low, high};
}

/* Which lanes of a mask are set, in a form for words_take() and words_put(). Here the low byte is
 * the offset of the set's shuffle, and the rest is the size of the set's words. */
VECTOR size_t lanes_set(u32v mask)
{
    return vaddvq_u32(mask & (u32v){0x210, 0x220, 0x240, 0x280});
}

/* Gives each lane in the set the next word, and the others 0. Reads PER_32 words. */
VECTOR u32v words_take(const uint8_t **words, size_t set, const u32v *refills)
{
    u32v next = (u32v)vcombine_u8(vld1_u8(*words), vdup_n_u8(0));

    *words += set >> 8;
    return rows_shuffle(next, vector_load((const char *)refills + (set & 0xff)));
}

/* Puts the low word of each state that is not `kept` before `words`. Writes PER_32 words. */
VECTOR void words_put(uint8_t **words, u32v states, size_t kept, const u32v *spills)
{
    *words -= 8;
    vst1_u8(*words,
            vqtbl1_u8((uint8x16_t)states, vld1_u8((const uint8_t *)spills + (kept & 0xff))));
    *words += kept >> 8;
}

/* The 32 bits of `bytes` that end with bit *start + offset, for PER_32 offsets below 240. Reads
 * from 4 bytes before the start to 32 after it. */
VECTOR u32v bits_until(const uint8_t *bytes, const uint16_t *start, const uint8_t *offsets)
{
    u32v places = elements_load(offsets, 0, 1) + (*start & 7U), up = ~places & 31;
    uint8x16_t order = (uint8x16_t)((places >> 5) * 0x04040404 + 0x03020100);

    bytes += *start / 8;
    return vector_top_bits((u32v)vqtbl2q_u8(vld1q_u8_x2(bytes - 4), order), up) |
           (u32v)vqtbl2q_u8(vld1q_u8_x2(bytes), order) << up;
}

/* The rest are for 16-bit lanes. Counts are below 16. */

/* One byte in each lane. */
VECTOR u16v short_load(const uint8_t *bytes)
{
    return vmovl_u8(vld1_u8(bytes));
}

VECTOR u16v short_shift_left(u16v values, u16v counts)
{
    return vshlq_u16(values, (int16x8_t)counts);
}

/* The values are below 1 << 15. */
VECTOR u16v short_shift_right(u16v values, u16v counts)
{
    return short_shift_left(values, -counts);
}

VECTOR u16v short_top_bits(u16v values, u16v counts)
{
    return short_shift_left(values, counts - 16);
}

/* The values are below 1 << (least + 12). */
VECTOR u16v short_length_over(u16v values, unsigned least)
{
    return vqsubq_u16(vdupq_n_u16((uint16_t)(16 - least)), vclzq_u16(values));
}

/* The sum of each pair of lanes, which are below 1 << 15. */
VECTOR u32v short_sums(u16v values)
{
    return vpaddlq_u16(values);
}

/* Concatenates the low `counts` bits, at most 14, of each pair of lanes. */
VECTOR u32v short_pairs(u16v values, u16v counts)
{
    u32v pairs = (u32v)(values & ~short_shift_left(vdupq_n_u16(UINT16_MAX), counts));

    /* A shift takes its count from the lane's low byte. */
    return (pairs & 0xffff) | vshlq_u32(pairs >> 16, (int32x4_t)counts);
}

/* As bits_until(), for 16 bits and PER_16 offsets of at most 112. */
VECTOR u16v short_bits_until(const uint8_t *bytes, const uint16_t *start, const uint8_t *offsets)
{
    u16v places = short_load(offsets) + (uint16_t)(*start & 7), up = ~places & 7;
    u32v order = (u32v)((places >> 3) * 0x0101 + 0x0100);

    bytes += *start / 8;
    return short_shift_left((u16v)rows_shuffle(vector_load(bytes - 2), order), up - 8) |
           short_shift_left((u16v)rows_shuffle(vector_load(bytes), order), up + 8);
}
