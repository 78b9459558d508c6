/* The kernels in plain C. The loops have no branch that depends on the data. They work on local
 * copies of their arguments, since a store through a byte pointer could alias the originals. */
#include "codec/kernels.h"

/* Passes whether the mapping is dense, then the width, as constants. */
#define FOR_MAPPING(mapping, body, ...)                                                            \
    (mapping_dense(mapping) ? FOR_WIDTH((mapping)->width, body, __VA_ARGS__, true)                 \
                            : FOR_WIDTH((mapping)->width, body, __VA_ARGS__, false))

/* Sets the fields that are constant in a dense mapping, so that the compiler can fold them. */
SPECIALISED void mapping_fix(struct float_mapping *mapping, bool delta, bool dense)
{
    if (dense) {
        mapping->shift = 0;
        mapping->signs = !delta;
        mapping->zeros = false;
    }
}

SPECIALISED void element_store(uint8_t *data, size_t index, uint64_t value, unsigned width)
{
    value = htole64(value);
    memcpy(data + index * width, &value, width);
}

SPECIALISED void scan_width(struct float_stats *stats, const uint8_t *data, size_t from, size_t to,
                            unsigned width)
{
    struct float_stats seen = *stats;

    for (size_t i = from; i < to; i++) {
        uint64_t element = element_load(data, i, width);
        uint64_t magnitude = element & magnitude_mask(width);

        seen.ones |= element;
        seen.least = min_u64(seen.least, magnitude - 1);
        seen.most = max_u64(seen.most, magnitude);
        seen.zeros |= magnitude == 0;
    }
    *stats = seen;
}

static void portable_scan(struct float_stats *stats, const uint8_t *data, unsigned width,
                          size_t from, size_t to)
{
    FOR_WIDTH(width, scan_width, stats, data, from, to);
}

SPECIALISED unsigned context_of(const struct float_mapping *mapping, uint64_t base, unsigned width)
{
    uint64_t exponent = (base & magnitude_mask(width)) >> mapping->mantissa;

    return (unsigned)min_u64(max_u64(exponent, mapping->lowest) - mapping->lowest,
                             mapping->contexts - 1);
}

SPECIALISED void noise_put(struct bit_writer *writer, uint64_t value, unsigned count,
                           unsigned width)
{
    if (width == 8) {
        unsigned half = count / 2;

        bits_put(writer, value & low_bits(half), half);
        value >>= half;
        count -= half;
    }
    bits_put(writer, value & low_bits(count), count);
}

SPECIALISED void split_alone(struct float_splitter *splitter, size_t from, size_t to, bool dense,
                             unsigned width)
{
    struct float_splitter s = *splitter;

    mapping_fix(&s.mapping, false, dense);
    for (size_t i = from; i < to; i++) {
        uint64_t element = element_load(s.data, i, width);
        uint64_t sign = element >> (8 * width - 1);
        uint64_t magnitude = (element & magnitude_mask(width)) >> s.mapping.shift;
        uint64_t value = magnitude << s.mapping.signs | sign;
        uint64_t symbol = (value >> s.mapping.noise) - s.mapping.lowest + SYMBOL_FIRST_BIN;
        uint64_t nonzero = s.mapping.zeros ? -(uint64_t)(magnitude != 0) : UINT64_MAX;

        s.keys[i] = (uint16_t)((symbol & nonzero) | (sign & ~nonzero));
        noise_put(&s.noise, value, s.mapping.noise & (unsigned)nonzero, width);
    }
    splitter->noise = s.noise;
}

SPECIALISED void split_delta(struct float_splitter *splitter, size_t from, size_t to, bool dense,
                             unsigned width)
{
    const uint64_t mask = magnitude_mask(width);
    const unsigned detail = class_detail(width);
    struct float_splitter s = *splitter;

    mapping_fix(&s.mapping, true, dense);
    for (size_t i = from; i < to; i++) {
        uint64_t element = element_load(s.data, i, width), base = element_load(s.base, i, width);
        uint64_t change =
            ((element & mask) >> s.mapping.shift) - ((base & mask) >> s.mapping.shift);
        uint64_t shrank = change >> (8 * width - 2) & 1;
        uint64_t flipped = (element ^ base) >> (8 * width - 1);
        uint64_t size = (change ^ -shrank) & mask;
        unsigned noise = bit_length(size >> detail | 1) - 1;

        s.keys[i] = (uint16_t)((uint64_t)context_of(&s.mapping, base, width) * SYMBOLS +
                               flipped * SYMBOL_FLIPPED + shrank * SYMBOL_SHRANK +
                               (noise << detail) + (size >> noise));
        noise_put(&s.noise, size, noise, width);
    }
    splitter->noise = s.noise;
}

static void portable_split(struct float_splitter *splitter, size_t from, size_t to)
{
    if (splitter->mapping.delta)
        FOR_MAPPING(&splitter->mapping, split_delta, splitter, from, to);
    else
        FOR_MAPPING(&splitter->mapping, split_alone, splitter, from, to);
}

static void portable_mark(const struct key_marker *marker, size_t from, size_t to)
{
    const uint16_t *keys = marker->keys;
    uint32_t *occurs = marker->occurs;

#pragma GCC unroll 8
    for (size_t i = from; i < to; i++)
        occurs[keys[i]] = 1;
}

static void portable_encode(struct rans_encoder *encoder, size_t from, size_t to)
{
    const unsigned precision = encoder->precision, lane_mask = encoder->lanes - 1;
    const uint32_t *ranges = encoder->ranges;
    const uint16_t *keys = encoder->keys;
    uint8_t *words = encoder->words;

    for (size_t i = to; i-- > from;) {
        uint32_t range = ranges[keys[i]], frequency = range >> 16;
        uint32_t state = encoder->states[i & lane_mask];
        size_t full = state >> (STATE_BITS - precision) >= frequency;

        store_le16(words - 2, (uint16_t)state);
        words -= 2 * full;
        state >>= 16 * full;
        encoder->states[i & lane_mask] =
            (state / frequency << precision) + state % frequency + (range & 0xffff);
    }
    encoder->words = words;
}

/* Decodes the symbols of `count` elements in consecutive lanes. Refilling the states is a separate
 * loop, because it is the only step in which an element depends on the one before. */
SPECIALISED void symbols_take(struct float_decoder *decoder, size_t from, size_t count,
                              uint8_t *symbols, bool delta, unsigned width)
{
    const struct float_mapping mapping = decoder->mapping;
    const unsigned precision = decoder->precision;
    const uint32_t *slots = decoder->slots, mask = (uint32_t)low_bits(precision);
    const uint8_t *base = decoder->base, *words = decoder->words;
    uint32_t *states = decoder->states + (from & (decoder->lanes - 1));

    for (size_t i = 0; i < count; i++) {
        unsigned context =
            delta ? context_of(&mapping, element_load(base, from + i, width), width) : 0;
        uint32_t slot = slots[context << precision | (states[i] & mask)];

        states[i] = (slot >> 20) * (states[i] >> precision) + (slot >> 8 & 0xfff);
        symbols[i] = (uint8_t)slot;
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t state = states[i], empty = -(uint32_t)(state < STATE_MIN);

        states[i] = state ^ ((state ^ (state << 16 | load_le16(words))) & empty);
        words += empty & 2;
    }
    decoder->words = words;
}

/* The part of a decoder needed to join symbols and noise into elements. It fits in registers. */
struct float_joiner {
    struct float_mapping mapping;
    const uint8_t *noise;
    size_t noise_at;
};

SPECIALISED uint64_t bits_take(struct float_joiner *d, unsigned count)
{
    uint64_t value = load_le64(d->noise + d->noise_at / 8) >> d->noise_at % 8;

    d->noise_at += count;
    return value & low_bits(count);
}

SPECIALISED uint64_t noise_take(struct float_joiner *d, unsigned count, unsigned width)
{
    if (width < 8)
        return bits_take(d, count);
    uint64_t low = bits_take(d, count / 2);
    return bits_take(d, count - count / 2) << count / 2 | low;
}

SPECIALISED uint64_t join_alone(struct float_joiner *d, uint64_t symbol, unsigned width)
{
    const struct float_mapping *mapping = &d->mapping;
    uint64_t nonzero = mapping->zeros ? -(uint64_t)(symbol >= SYMBOL_FIRST_BIN) : UINT64_MAX;
    uint64_t value = (symbol - SYMBOL_FIRST_BIN + mapping->lowest) << mapping->noise |
                     noise_take(d, mapping->noise & (unsigned)nonzero, width);
    uint64_t sign = (value & mapping->signs & nonzero) | (symbol & ~nonzero);

    return sign << (8 * width - 1) |
           (value >> mapping->signs << mapping->shift & magnitude_mask(width) & nonzero);
}

SPECIALISED uint64_t join_delta(struct float_joiner *d, unsigned symbol, uint64_t base,
                                unsigned width)
{
    const uint64_t mask = magnitude_mask(width);
    const unsigned detail = class_detail(width), shift = d->mapping.shift;
    unsigned class = symbol & SYMBOL_CLASS;
    unsigned noise = (class >> detail) - (class >> detail != 0);
    uint64_t size = (uint64_t)(class - (noise << detail)) << noise | noise_take(d, noise, width);
    uint64_t change = size ^ -(uint64_t)(symbol / SYMBOL_SHRANK & 1);
    uint64_t sign = (base & ~mask) ^ (uint64_t)(symbol / SYMBOL_FLIPPED) << (8 * width - 1);

    return sign | ((((base & mask) >> shift) + change) << shift & mask);
}

SPECIALISED void decode_width(struct float_decoder *decoder, size_t from, size_t to, bool delta,
                              bool dense, unsigned width)
{
    struct float_joiner joiner = {decoder->mapping, decoder->noise, decoder->noise_at};
    const size_t noise_end = decoder->noise_end;
    const uint8_t *base = decoder->base;
    uint8_t *out = decoder->out, symbols[LANES_MAX];

    mapping_fix(&joiner.mapping, delta, dense);
    while (from < to && decoder->words <= decoder->words_end && joiner.noise_at <= noise_end) {
        size_t count = min_u64(to - from, decoder->lanes - (from & (decoder->lanes - 1)));

        symbols_take(decoder, from, count, symbols, delta, width);
        for (size_t i = 0; i < count && joiner.noise_at <= noise_end; i++, from++)
            element_store(
                out, from,
                delta ? join_delta(&joiner, symbols[i], element_load(base, from, width), width)
                      : join_alone(&joiner, symbols[i], width),
                width);
    }
    decoder->noise_at = joiner.noise_at;
}

static void portable_decode(struct float_decoder *decoder, size_t from, size_t to)
{
    if (decoder->mapping.delta)
        FOR_MAPPING(&decoder->mapping, decode_width, decoder, from, to, true);
    else
        FOR_MAPPING(&decoder->mapping, decode_width, decoder, from, to, false);
}

const struct codec_kernels kernels_portable = {
    .scan = portable_scan,
    .split = portable_split,
    .mark = portable_mark,
    .encode = portable_encode,
    .decode = portable_decode,
};
