#include "codec/cast.h"

#include "codec/kernels.h"

enum {
    BLOCK = 16, /* Compilers make vector code of a loop whose length they know. */
    PROBES = 1024,
    /* The same tensor in the previous save must not pass for a twin. Where it does, it is a base
     * that costs next to nothing all the same. */
    MISSES_MAX = PROBES / 64,
};

static inline uint32_t widen_half(uint32_t bits)
{
    uint32_t sign = bits >> 15 << 31, rest = bits & 0x7fff;

    if (rest >= 0x400)
        return sign | ((rest << 13) + (rest >= 0x7c00 ? 2 : 1) * HALF_REBIAS);
    unsigned length = bit_length(rest);
    return rest ? sign | ((rest << (24 - length)) + ((101 + length) << 23)) : sign;
}

SPECIALISED void element_cast(enum element from, const uint8_t *in, enum element to, uint8_t *out,
                              size_t index)
{
    if (from == ELEMENT_F32) {
        uint32_t bits = load_le32(in + 4 * index);
        store_le16(out + 2 * index,
                   to == ELEMENT_F16 ? round_to_half(bits) : round_to_bfloat(bits));
    } else {
        uint32_t bits = load_le16(in + 2 * index);
        store_le32(out + 4 * index, from == ELEMENT_F16 ? widen_half(bits) : bits << 16);
    }
}

/* These two cast a block as if it held only zeros and normal halves, which takes no branch. They
 * return whether it did. */
SPECIALISED bool usual_halves_round(const uint8_t *restrict in, uint8_t *restrict out)
{
    uint32_t unusual = 0;

    for (size_t i = 0; i < BLOCK; i++) {
        uint32_t bits = load_le32(in + 4 * i), rest = bits & 0x7fffffff, nonzero = -(rest != 0);
        uint32_t rounded = (rest - HALF_REBIAS + 0xfff + (rest >> 13 & 1)) >> 13;

        unusual |= nonzero & (rest - HALF_LEAST >= HALF_OVERFLOW - HALF_LEAST);
        store_le16(out + 2 * i, (uint16_t)((bits >> 16 & 0x8000) | (rounded & nonzero)));
    }
    return !unusual;
}

SPECIALISED bool usual_halves_widen(const uint8_t *restrict in, uint8_t *restrict out)
{
    uint32_t unusual = 0;

    for (size_t i = 0; i < BLOCK; i++) {
        uint32_t bits = load_le16(in + 2 * i), rest = bits & 0x7fff, nonzero = -(rest != 0);

        unusual |= nonzero & (rest - 0x400 >= 0x7c00 - 0x400);
        store_le32(out + 4 * i, bits >> 15 << 31 | (((rest << 13) + HALF_REBIAS) & nonzero));
    }
    return !unusual;
}

SPECIALISED void blocks_cast(enum element from, const uint8_t *restrict in, enum element to,
                             uint8_t *restrict out, size_t count)
{
    size_t done = 0;

    for (; done + BLOCK <= count; done += BLOCK) {
        if ((to == ELEMENT_F16 && usual_halves_round(in + 4 * done, out + 2 * done)) ||
            (from == ELEMENT_F16 && usual_halves_widen(in + 2 * done, out + 4 * done)))
            continue;
        for (size_t i = 0; i < BLOCK; i++)
            element_cast(from, in, to, out, done + i);
    }
    for (; done < count; done++)
        element_cast(from, in, to, out, done);
}

void cast_elements(enum element from, const uint8_t *restrict in, enum element to,
                   uint8_t *restrict out, size_t count)
{
    assert(cast_exists(from, to));
    if (from == ELEMENT_BF16)
        blocks_cast(ELEMENT_BF16, in, ELEMENT_F32, out, count);
    else if (from == ELEMENT_F16)
        blocks_cast(ELEMENT_F16, in, ELEMENT_F32, out, count);
    else if (to == ELEMENT_BF16)
        blocks_cast(ELEMENT_F32, in, ELEMENT_BF16, out, count);
    else
        blocks_cast(ELEMENT_F32, in, ELEMENT_F16, out, count);
}

bool cast_is_copy(const uint8_t *master, enum element element, const uint8_t *copy, size_t count)
{
    unsigned misses = 0;

    for (uint32_t probe = 0; probe < PROBES && misses <= MISSES_MAX; probe++) {
        size_t index = (uint64_t)(uint32_t)(probe * 0x9e3779b9U) * count >> 32;
        uint8_t rounded[2];

        element_cast(ELEMENT_F32, master + 4 * index, element, rounded, 0);
        misses += load_le16(rounded) != load_le16(copy + 2 * index);
    }
    return misses <= MISSES_MAX;
}
