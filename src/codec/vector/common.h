/* What the vector kernels share. They are written once, over the primitives of avx2.h or neon.h,
 * and hand the last few elements of a chunk, and 64-bit elements, to the portable kernels.
 *
 * Each block of elements passes through several short loops, with the results between them in the
 * L1 cache. A single loop is slower, as its long dependency chain stalls out-of-order execution. */
#pragma once

#include "codec/kernels.h"

#if defined(__x86_64__)
#include "codec/vector/avx2.h"
#elif defined(__AARCH64EL__)
#include "codec/vector/neon.h"
#endif

#ifdef VECTOR_SIZE

#define FOR_NARROW_WIDTH(width, body, ...)                                                         \
    ((width) == 1   ? body(__VA_ARGS__, 1)                                                         \
     : (width) == 2 ? body(__VA_ARGS__, 2)                                                         \
                    : body(__VA_ARGS__, 4))

/* A loop of a small, constant length, unrolled so that arrays which it indexes can be registers. */
#define FOR_EACH(index, count)                                                                     \
    _Pragma("GCC unroll 16") for (size_t index = 0; (index) != (count); (index)++)

enum {
    BLOCK = 1024, /* A block has up to this many elements, in multiples of STEP. */
    STEP = 32,
    RUN = 4, /* Vectors of rANS states that take each stage of a step together. */
};
static_assert(BLOCK % LANES_MAX == 0, "every block must start at the first rANS state");

/* A shuffle for each set of lanes, which gives 0 wherever it puts no word. A refill deals words to
 * the lanes in the set. A spill gathers those of the other lanes, as the last of PER_32 words. */
extern u32v vector_refills[1 << PER_32], vector_spills[1 << PER_32];

TARGET void vector_scan(struct float_stats *stats, const uint8_t *data, unsigned width, size_t from,
                        size_t to);
TARGET void vector_split(struct float_splitter *splitter, size_t from, size_t to);
TARGET void vector_mark(const struct key_marker *marker, size_t from, size_t to);
TARGET void vector_encode(struct rans_encoder *encoder, size_t from, size_t to);
TARGET void vector_decode(struct float_decoder *decoder, size_t from, size_t to);
/* A slot's low byte is the element's symbol. Returns false if the noise runs out. */
TARGET bool vector_join(struct float_decoder *decoder, size_t from, size_t count,
                        const uint32_t *slots);

/* Whether the fast paths for 16-bit elements, whose names have "short" in them, apply. */
static inline bool mapping_short(const struct float_mapping *mapping)
{
    return mapping->width == 2 && mapping_dense(mapping);
}

/* A mask of the lanes where a < b. Both are below 1 << 31. */
VECTOR u32v vector_below(u32v a, u32v b)
{
    return (u32v)((i32v)a < (i32v)b);
}

VECTOR u32v vector_low_bits(u32v values, u32v counts)
{
    return values & ~(UINT32_MAX << counts);
}

VECTOR u16v short_splat(uint64_t value)
{
    return (u16v)splat((value & 0xffff) * 0x10001);
}

/* The fields of a mapping, each broadcast to every lane. */
struct mapping_vectors {
    u32v mantissa, shift, last_context, lowest, signs, noise;
};

/* If `dense`, the fields that are then constant can be folded. */
VECTOR struct mapping_vectors mapping_splat(const struct float_mapping *mapping, bool dense)
{
    return (struct mapping_vectors){splat(mapping->mantissa),
                                    dense ? (u32v){0} : splat(mapping->shift),
                                    splat(mapping->contexts - 1),
                                    splat(mapping->lowest),
                                    dense ? (u32v){0} + 1 : splat(mapping->signs),
                                    splat(mapping->noise)};
}

VECTOR u16v short_contexts(u16v exponents, u16v lowest, u16v last)
{
    return (u16v)vector_min(vector_excess((u32v)exponents, (u32v)lowest, 2), (u32v)last, 2);
}

/* If all noise has the same length, eight elements take whole bytes, and four fit in a row. This
 * is the bit at which the row of each lane starts, for the eight's vector number `part`. */
VECTOR u32v row_phases(u32v noise, size_t part)
{
    return (LANE_NUMBERS + (uint32_t)part * PER_32) & (noise & 1) << 2;
}

#endif
