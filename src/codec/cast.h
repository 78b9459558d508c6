/* Casts between float32 and the two types of 16 bits, as epochfs-codec(5) specifies them for
 * METHOD_CAST. They use only integers, so no rounding mode of the caller's can change a result. */
#pragma once

#include "codec/codec.h"

/* Magnitudes of float32: the least normal half, the first to round to a half's infinity (65520),
 * and what the exponents of the two types differ by. */
enum { HALF_LEAST = 0x38800000, HALF_OVERFLOW = 0x477ff000, HALF_REBIAS = 0x38000000 };

/* These two round the bits of a float32 to the nearest value, and ties to even. */
static inline uint16_t round_to_bfloat(uint32_t bits)
{
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline uint16_t round_to_half(uint32_t bits)
{
    uint32_t sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff, dropped = 13;

    if (rest >= HALF_OVERFLOW)
        return sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00);
    if (rest >= HALF_LEAST) {
        rest -= HALF_REBIAS;
    } else {
        dropped = (uint32_t)min_u64(126 - (rest >> 23), 31);
        rest = (rest & 0x7fffff) | 0x800000;
    }
    return sign | (rest + (1U << (dropped - 1)) - 1 + (rest >> dropped & 1)) >> dropped;
}

/* Casts `count` elements, for which cast_exists(). The buffers must not overlap. */
void cast_elements(enum element from, const uint8_t *in, enum element to, uint8_t *out,
                   size_t count);
/* Whether, by a sample, nearly every element of `copy` is that of the float32 `master`, rounded. */
bool cast_is_copy(const uint8_t *master, enum element element, const uint8_t *copy, size_t count);
