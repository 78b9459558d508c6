/* Seeded floats for the tests of the codec: the same on every processor. */
#pragma once

#include "codec/floats.h"

/* What a chunk is filled with. */
enum shape { WEIGHTS, POSITIVE, SPARSE, ROUNDED, SPECIAL, CONSTANT, NOISE, SHAPE_COUNT };

static inline uint64_t random_next(uint64_t *seed)
{
    uint64_t value = *seed += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

static inline struct float_mapping mapping_for(enum element element)
{
    return mapping_of(element == ELEMENT_BYTES ? ELEMENT_F16 : element);
}

static inline void element_set(uint8_t *data, size_t index, unsigned width, uint64_t value)
{
    value = htole64(value);
    memcpy(data + index * width, &value, width);
}

static inline uint64_t element_make(uint64_t *seed, const struct float_mapping *mapping,
                                    enum shape shape)
{
    uint64_t bits = random_next(seed), pick = random_next(seed);
    uint64_t all = magnitude_mask(mapping->width), sign = bits & (all + 1);
    uint64_t mantissa = low_bits(mapping->mantissa), one = all >> 1 & ~mantissa;
    /* Each lower exponent is half as common: two bits of entropy. */
    uint64_t weight =
        one - ((uint64_t)__builtin_ctzll(pick | 0x80) << mapping->mantissa) + (bits & mantissa);
    const uint64_t special[] = {0, 1, mantissa, all & ~mantissa, all, all ^ (bits & mantissa), one};

    switch (shape) {
    case WEIGHTS:
        return sign | weight;
    case POSITIVE:
        return weight;
    case SPARSE:
        return pick >> 62 ? 0 : sign | weight;
    case ROUNDED:
        return (sign | weight) & ~low_bits(4 * mapping->width);
    case SPECIAL:
        return sign | (pick >> 62 ? weight : special[(pick >> 8) % COUNT_OF(special)]);
    case CONSTANT:
        return one;
    default:
        return bits;
    }
}

/* Returns `data`. It may write a whole last element past the size. */
static inline uint8_t *elements_fill(uint64_t *seed, enum element element, enum shape shape,
                                     uint8_t *data, size_t size)
{
    struct float_mapping mapping = mapping_for(element);

    for (size_t i = 0; i * mapping.width < size; i++)
        element_set(data, i, mapping.width, element_make(seed, &mapping, shape));
    return data;
}

/* Moves `percent` of the elements up or down by at most 1 << reach. Returns `data`. */
static inline uint8_t *elements_move(uint64_t *seed, enum element element, uint8_t *data,
                                     size_t size, unsigned percent, unsigned reach)
{
    unsigned width = mapping_for(element).width;

    for (size_t i = 0; i < size / width; i++) {
        uint64_t pick = random_next(seed), old = element_load(data, i, width);

        if (pick % 100 < percent) {
            uint64_t step = 1 + (random_next(seed) & low_bits(reach));

            element_set(data, i, width, pick >> 63 ? old + step : old - step);
        }
    }
    return data;
}
