/* The vector kernels that read keys: one marks those that occur, one turns them into rANS words. */
#include "codec/vector/common.h"

#ifdef VECTOR_SIZE

TARGET void vector_mark(const struct key_marker *marker, size_t from, size_t to)
{
    const u16v first = short_splat(marker->first), span = short_splat(marker->last - marker->first);
    const uint16_t *keys = marker->keys;

    for (; from + 2 * STEP <= to; from += 2 * STEP) {
        u32v most = {0};

        FOR_EACH (v, 2 * STEP / PER_16)
            most = vector_max(most, (u32v)((u16v)vector_load(keys + from + v * PER_16) - first), 2);
        if (vector_any(vector_excess(most, (u32v)span, 2)))
            kernels_portable.mark(marker, from, from + 2 * STEP);
    }
    kernels_portable.mark(marker, from, to);
}

/* Codes `count` keys, `vectors` at a time. While the divisions run, it looks up the next ranges. */
VECTOR void keys_encode(struct rans_encoder *encoder, size_t count, size_t vectors)
{
    const u32v slots = splat(1U << encoder->precision), precision = splat(encoder->precision);
    const u32v headroom = splat(STATE_BITS - encoder->precision);
    const size_t lane_mask = encoder->lanes - 1, run = vectors * PER_32;
    const uint32_t *table = encoder->ranges;
    const uint16_t *keys = encoder->keys;
    uint8_t *words = encoder->words;
    u32v next[RUN];

    FOR_EACH (v, vectors)
        next[v] = table_gather(table, keys + count - run + v * PER_32, 2);
    while (count) {
        count -= run;
        uint32_t *lanes = encoder->states + (count & lane_mask);
        const uint16_t *next_keys = keys + (count ? count - run : 0);
        u32v ranges[RUN], states[RUN];
        f32v ratios[RUN];
        size_t kept[RUN];

        FOR_EACH (v, vectors) {
            ranges[v] = next[v];
            states[v] = vector_load(lanes + v * PER_32);
            u32v room = vector_below(states[v] >> headroom, ranges[v] >> 16);

            kept[v] = lanes_set(room);
            states[v] >>= ~room & 16;
            ratios[v] = __builtin_convertvector((i32v)states[v], f32v) /
                        __builtin_convertvector((i32v)(ranges[v] >> 16), f32v);
        }
        FOR_EACH (v, vectors)
            next[v] = table_gather(table, next_keys + v * PER_32, 2);
        FOR_EACH (back, vectors) {
            size_t v = vectors - 1 - back;
            /* The quotient has at most 21 bits, so this is right or one short. */
            u32v quotients = (u32v) __builtin_convertvector(ratios[v] - 0.5F, i32v);
            u32v frequencies = ranges[v] >> 16, rests = states[v] - quotients * frequencies;
            u32v carry = ~vector_below(rests, frequencies) & (slots - frequencies);

            words_put(&words, vector_load(lanes + v * PER_32), kept[v], vector_spills);
            vector_store(lanes + v * PER_32,
                         (quotients << precision) + (ranges[v] & 0xffff) + rests + carry);
        }
    }
    encoder->words = words;
}

TARGET void vector_encode(struct rans_encoder *encoder, size_t from, size_t to)
{
    size_t whole = to / STEP * STEP;

    kernels_portable.encode(encoder, whole, to);
    if (whole > from && encoder->lanes >= RUN * PER_32)
        keys_encode(encoder, whole, RUN);
    else if (whole > from)
        keys_encode(encoder, whole, 1);
}

#endif
