/* The kernels in plain C. The loops have no branch that depends on the data, and work on copies of
 * their arguments, which stores through byte pointers would otherwise force out of registers. */
#include "codec/kernels.h"

#define FOR_WIDTH(width, body, ...)                                                                \
    ((width) == 1   ? body(__VA_ARGS__, 1)                                                         \
     : (width) == 2 ? body(__VA_ARGS__, 2)                                                         \
     : (width) == 4 ? body(__VA_ARGS__, 4)                                                         \
                    : body(__VA_ARGS__, 8))

SPECIALISED void element_store(uint8_t *data, size_t index, uint64_t value, unsigned width)
{
    value = htole64(value);
    memcpy(data + index * width, &value, width);
}

SPECIALISED void survey_width(struct survey *survey, const uint8_t *data, size_t from, size_t to,
                              unsigned width)
{
    struct survey seen = *survey;

    for (size_t i = from; i < to; i++) {
        uint64_t element = element_load(data, i, width);
        uint64_t magnitude = element & magnitude_mask(width);

        seen.ones |= element;
        seen.least = min_u64(seen.least, magnitude - 1);
        seen.most = max_u64(seen.most, magnitude);
        seen.zeros |= magnitude == 0;
    }
    *survey = seen;
}

static void portable_survey(struct survey *survey, const uint8_t *data, unsigned width, size_t from,
                            size_t to)
{
    FOR_WIDTH(width, survey_width, survey, data, from, to);
}

SPECIALISED unsigned context_of(const struct mapping *mapping, uint64_t base, unsigned width)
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

SPECIALISED void split_alone(struct splitter *splitter, size_t from, size_t to, unsigned width)
{
    struct splitter s = *splitter;

    for (size_t i = from; i < to; i++) {
        uint64_t element = element_load(s.data, i, width);
        uint64_t sign = element >> (8 * width - 1);
        uint64_t magnitude = (element & magnitude_mask(width)) >> s.mapping.shift;
        uint64_t value = magnitude << s.mapping.signs | sign;
        uint64_t symbol = (value >> s.mapping.noise) - s.mapping.lowest + SYMBOL_FIRST_BIN;
        uint64_t nonzero = -(uint64_t)(magnitude != 0);

        s.keys[i] = (uint16_t)((symbol & nonzero) | (sign & ~nonzero));
        noise_put(&s.noise, value, s.mapping.noise & (unsigned)nonzero, width);
    }
    splitter->noise = s.noise;
}

SPECIALISED void split_delta(struct splitter *splitter, size_t from, size_t to, unsigned width)
{
    const uint64_t mask = magnitude_mask(width);
    const unsigned detail = class_detail(width);
    struct splitter s = *splitter;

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

static void portable_split(struct splitter *splitter, size_t from, size_t to)
{
    if (splitter->mapping.delta)
        FOR_WIDTH(splitter->mapping.width, split_delta, splitter, from, to);
    else
        FOR_WIDTH(splitter->mapping.width, split_alone, splitter, from, to);
}

static void portable_encode(struct encoder *encoder, size_t from, size_t to)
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

SPECIALISED unsigned symbol_take(struct decoder *d, uint32_t *lane, unsigned context)
{
    uint32_t slot = d->slots[context << d->precision | (*lane & low_bits(d->precision))];
    uint32_t state = (slot >> 20) * (*lane >> d->precision) + (slot >> 8 & 0xfff);
    uint32_t empty = -(uint32_t)(state < STATE_MIN);

    *lane = state << (empty & 16) | (load_le16(d->words) & empty);
    d->words += empty & 2;
    return slot & 0xff;
}

SPECIALISED uint64_t bits_take(struct decoder *d, unsigned count)
{
    uint64_t value = load_le64(d->noise + d->noise_at / 8) >> d->noise_at % 8;

    d->noise_at += count;
    return value & low_bits(count);
}

SPECIALISED uint64_t noise_take(struct decoder *d, unsigned count, unsigned width)
{
    if (width < 8)
        return bits_take(d, count);
    uint64_t low = bits_take(d, count / 2);
    return bits_take(d, count - count / 2) << count / 2 | low;
}

SPECIALISED uint64_t join_alone(struct decoder *d, uint32_t *lane, unsigned width)
{
    const struct mapping *mapping = &d->mapping;
    uint64_t symbol = symbol_take(d, lane, 0);
    uint64_t nonzero = -(uint64_t)(symbol >= SYMBOL_FIRST_BIN);
    uint64_t value = (symbol - SYMBOL_FIRST_BIN + mapping->lowest) << mapping->noise |
                     noise_take(d, mapping->noise & (unsigned)nonzero, width);
    uint64_t sign = (value & mapping->signs & nonzero) | (symbol & ~nonzero);

    return sign << (8 * width - 1) |
           (value >> mapping->signs << mapping->shift & magnitude_mask(width) & nonzero);
}

SPECIALISED uint64_t join_delta(struct decoder *d, uint32_t *lane, uint64_t base, unsigned width)
{
    const uint64_t mask = magnitude_mask(width);
    const unsigned detail = class_detail(width), shift = d->mapping.shift;
    unsigned symbol = symbol_take(d, lane, context_of(&d->mapping, base, width));
    unsigned class = symbol & SYMBOL_CLASS;
    unsigned noise = (class >> detail) - (class >> detail != 0);
    uint64_t size = (uint64_t)(class - (noise << detail)) << noise | noise_take(d, noise, width);
    uint64_t change = size ^ -(uint64_t)(symbol / SYMBOL_SHRANK & 1);
    uint64_t sign = (base & ~mask) ^ (uint64_t)(symbol / SYMBOL_FLIPPED) << (8 * width - 1);

    return sign | ((((base & mask) >> shift) + change) << shift & mask);
}

SPECIALISED void decode_width(struct decoder *decoder, size_t from, size_t to, bool delta,
                              unsigned width)
{
    struct decoder d = *decoder;

    for (size_t i = from; i < to && d.words <= d.words_end && d.noise_at <= d.noise_end; i++) {
        uint32_t *lane = &decoder->states[i & (d.lanes - 1)];
        uint64_t element = delta ? join_delta(&d, lane, element_load(d.base, i, width), width)
                                 : join_alone(&d, lane, width);

        element_store(d.out, i, element, width);
    }
    decoder->words = d.words;
    decoder->noise_at = d.noise_at;
}

static void portable_decode(struct decoder *decoder, size_t from, size_t to)
{
    if (decoder->mapping.delta)
        FOR_WIDTH(decoder->mapping.width, decode_width, decoder, from, to, true);
    else
        FOR_WIDTH(decoder->mapping.width, decode_width, decoder, from, to, false);
}

const struct kernels kernels_portable = {
    .survey = portable_survey,
    .split = portable_split,
    .encode = portable_encode,
    .decode = portable_decode,
};
