/* Writes and reads the fields of a METHOD_FLOAT chunk, and runs the kernels on its elements. */
#include "codec/floats.h"

enum {
    HEADER_SIZE = 10,
    COUNT_STRIDE = 11,       /* Few row lengths are multiples of 11, so all columns get counted. */
    LOSS_SHARE = 1500,       /* Coarser tables may cost one byte for this many of the input. */
    ESTIMATED_MIN = 1 << 16, /* With this many elements for each table, counts are estimated. */
};

/* More lanes hide more latency, and each costs about three bytes. */
static unsigned lanes_for(size_t coded_size)
{
    unsigned lanes = LANES_MIN;

    while (lanes < LANES_MAX && coded_size >= lanes * KIB / 2)
        lanes *= 2;
    return lanes;
}

/* Each symbol that occurs owns a slot, however rare it is. Returns how much more of the slots that
 * takes from the others if the precision drops by one, as a share of all keys times 1 << 16. */
static uint64_t coarsening_loss(const uint32_t *counts, unsigned contexts, unsigned precision)
{
    uint64_t lost = 0, all = 0;

    for (unsigned context = 0; context < contexts; context++, counts += SYMBOLS) {
        uint32_t total = 0, taken = 0;

        for (unsigned symbol = 0; symbol < SYMBOLS; symbol++)
            total += counts[symbol];
        for (unsigned symbol = 0; symbol < SYMBOLS; symbol++)
            taken += counts[symbol] - 1 < total >> precision;
        lost += (uint64_t)taken * total;
        all += total;
    }
    return (lost << (16 - precision)) / all;
}

/* Finer tables code closer to the entropy, but take longer to build and more of the cache. They get
 * one step coarser than their size calls for if that costs little. */
static unsigned precision_for(const uint32_t *counts, const struct float_mapping *mapping,
                              size_t count)
{
    unsigned bits = (unsigned)min_u64(bit_length(count / mapping->contexts / 4),
                                      mapping->contexts > 1 ? 11 : PRECISION_MAX);

    if (bits <= PRECISION_MIN)
        return PRECISION_MIN;
    /* Taking a share s of the slots costs s / ln 2 bits for each element. */
    uint64_t loss = coarsening_loss(counts, mapping->contexts, bits) * 3 / 2;
    return loss * LOSS_SHARE < (8U * mapping->width << 16) ? bits - 1 : bits;
}

/* Counts one key in COUNT_STRIDE. The others are only marked as present, which is much faster than
 * counting them and still gives every key that occurs a nonzero frequency. */
static void split_and_estimate(struct float_coder *floats, struct float_splitter *splitter,
                               size_t count, size_t kinds)
{
    const uint16_t *keys = floats->keys;
    uint32_t *counts = floats->counts[0], *occurs = floats->counts[1];
    struct key_marker marker = {.keys = keys, .occurs = occurs};

    floats->kernels->split(splitter, 0, count);
    memset(counts, 0, kinds * sizeof *counts);
    memset(occurs, 0, kinds * sizeof *occurs);
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += COUNT_STRIDE)
        counts[keys[i]]++;
    /* The counted keys around the commonest, which are nearly all, need no mark. */
    for (unsigned key = 0; key < kinds; key++)
        if (counts[key] > counts[marker.first])
            marker.first = marker.last = key;
    while (marker.first > 0 && counts[marker.first - 1])
        marker.first--;
    while (marker.last + 1 < kinds && counts[marker.last + 1])
        marker.last++;
    floats->kernels->mark(&marker, 0, count);
    for (size_t key = 0; key < kinds; key++)
        counts[key] = (uint32_t)max_u64(counts[key], occurs[key]);
}

/* Counts every key into counts[0]. */
static void split_and_count(struct float_coder *floats, struct float_splitter *splitter,
                            size_t count, size_t kinds)
{
    for (unsigned counter = 0; counter < COUNTERS; counter++)
        memset(floats->counts[counter], 0, kinds * sizeof(uint32_t));
    splitter->counts = floats->counts;
    floats->kernels->split(splitter, 0, count);
    size_t i = splitter->counted;
    for (; i + COUNTERS <= count; i += COUNTERS)
        keys_count(floats->counts, floats->keys + i, COUNTERS);
    keys_count(floats->counts, floats->keys + i, count - i);
    for (size_t key = 0; key < kinds; key++)
        floats->counts[0][key] +=
            floats->counts[1][key] + floats->counts[2][key] + floats->counts[3][key];
}

static void header_write(const struct float_mapping *mapping, const struct rans_encoder *encoder,
                         size_t noise_size, uint8_t *out)
{
    out[0] = (uint8_t)encoder->lanes;
    out[1] = (uint8_t)encoder->precision;
    out[2] = (uint8_t)mapping->shift;
    out[3] = (uint8_t)mapping->contexts;
    out[4] = (uint8_t)mapping->signs;
    out[5] = (uint8_t)mapping->noise;
    store_le32(out + 6, (uint32_t)noise_size);
}

/* Turns the counts into floats->ranges, and writes one table for each context. Returns the end. */
static uint8_t *tables_write(struct float_coder *floats, unsigned contexts, unsigned precision,
                             uint8_t *out)
{
    for (size_t key = 0; key < (size_t)contexts * SYMBOLS; key += SYMBOLS) {
        table_make(floats->counts[0] + key, precision, floats->ranges + key);
        out = table_write(floats->ranges + key, precision, out);
    }
    return out;
}

size_t floats_encode(struct float_coder *floats, const struct codec_input *input,
                     const struct float_plan *plan, uint8_t *out)
{
    const struct float_mapping *mapping = &plan->mapping;
    size_t count = input->size / mapping->width, tail = input->size % mapping->width;
    size_t kinds = (size_t)mapping->contexts * SYMBOLS;
    uint8_t *words_end = floats->scratch + sizeof floats->scratch;
    struct float_splitter splitter = {.mapping = *mapping,
                                      .data = input->data,
                                      .base = input->base,
                                      .keys = floats->keys,
                                      .noise.next = out + HEADER_SIZE};
    struct rans_encoder encoder = {.lanes = lanes_for(plan->size),
                                   .keys = floats->keys,
                                   .ranges = floats->ranges,
                                   .words = words_end};
    uint8_t middle[16 + CONTEXTS_MAX * TABLE_SIZE_MAX + sizeof encoder.states];

    assert(kinds <= KEYS && (!mapping->delta || input->base_size == input->size));
    if (count / mapping->contexts >= ESTIMATED_MIN)
        split_and_estimate(floats, &splitter, count, kinds);
    else
        split_and_count(floats, &splitter, count, kinds);
    encoder.precision = precision_for(floats->counts[0], mapping, count);
    uint8_t *next = varint_put(middle, mapping->lowest);
    next = tables_write(floats, mapping->contexts, encoder.precision, next);

    for (unsigned lane = 0; lane < encoder.lanes; lane++)
        encoder.states[lane] = STATE_MIN;
    floats->kernels->encode(&encoder, 0, count);
    for (unsigned lane = 0; lane < encoder.lanes; lane++, next += 4)
        store_le32(next, encoder.states[lane]);

    uint8_t *end = splitter.noise.next + (splitter.noise.count != 0);
    size_t middle_size = (size_t)(next - middle), words_size = (size_t)(words_end - encoder.words);
    if ((size_t)(end - out) + tail + middle_size + words_size >= input->size)
        return 0;
    header_write(mapping, &encoder, (size_t)(end - out) - HEADER_SIZE, out);
    end = mempcpy(end, input->data + input->size - tail, tail);
    end = mempcpy(end, middle, middle_size);
    return (size_t)((uint8_t *)mempcpy(end, encoder.words, words_size) - out);
}

static bool header_valid(const struct float_decoder *decoder)
{
    const struct float_mapping *mapping = &decoder->mapping;
    unsigned bits = 8 * mapping->width;

    if (decoder->lanes < LANES_MIN || decoder->lanes > LANES_MAX ||
        (decoder->lanes & (decoder->lanes - 1)) || decoder->precision < PRECISION_MIN ||
        decoder->precision > PRECISION_MAX || mapping->shift >= bits)
        return false;
    if (mapping->delta)
        return mapping->contexts >= 1 && mapping->contexts <= CONTEXTS_MAX && !mapping->signs &&
               !mapping->noise && mapping->lowest <= low_bits(bits - 1 - mapping->mantissa);
    return mapping->contexts == 1 && mapping->signs <= 1 && mapping->noise <= bits - 7 &&
           bit_length(mapping->lowest) + mapping->noise <= bits;
}

/* Reads the fields before the tables, and copies the bytes after the last element to `out`. */
static bool header_read(struct cursor *cursor, struct float_decoder *decoder, size_t size)
{
    struct float_mapping *mapping = &decoder->mapping;
    size_t tail_size = size % mapping->width;

    decoder->lanes = cursor_u8(cursor);
    decoder->precision = cursor_u8(cursor);
    mapping->shift = cursor_u8(cursor);
    mapping->contexts = cursor_u8(cursor);
    mapping->signs = cursor_u8(cursor);
    mapping->noise = cursor_u8(cursor);
    size_t noise_size = cursor_u32(cursor);
    decoder->noise = cursor_take(cursor, noise_size);
    decoder->noise_end = 8 * noise_size;
    const uint8_t *tail = cursor_take(cursor, tail_size);
    mapping->lowest = cursor_varint(cursor);
    if (cursor->failed)
        return false;
    memcpy(decoder->out + size - tail_size, tail, tail_size);
    return header_valid(decoder);
}

static bool states_read(struct cursor *cursor, struct float_decoder *decoder)
{
    for (unsigned lane = 0; lane < decoder->lanes; lane++) {
        decoder->states[lane] = cursor_u32(cursor);
        if (decoder->states[lane] < STATE_MIN || decoder->states[lane] >> STATE_BITS)
            return false;
    }
    decoder->words = cursor->data;
    decoder->words_end = cursor->data + cursor->left;
    return true;
}

static bool decoder_finished(const struct float_decoder *decoder)
{
    for (unsigned lane = 0; lane < decoder->lanes; lane++)
        if (decoder->states[lane] != STATE_MIN)
            return false;
    return decoder->words == decoder->words_end &&
           round_up(decoder->noise_at, 8) == decoder->noise_end;
}

bool floats_decode(struct float_coder *floats, const struct codec_coded *coded, uint8_t *out,
                   size_t size)
{
    struct cursor cursor = cursor_over(coded->data, coded->size);
    struct float_decoder decoder = {
        .mapping = mapping_of(coded->element), .slots = floats->slots, .base = coded->base};

    decoder.out = out;
    decoder.mapping.delta = coded->base != NULL;
    if ((coded->base && coded->base_size != size) || !header_read(&cursor, &decoder, size))
        return false;
    for (size_t context = 0; context < decoder.mapping.contexts; context++)
        if (!table_read(&cursor, &decoder.mapping, decoder.precision,
                        floats->slots + (context << decoder.precision)))
            return false;
    if (!states_read(&cursor, &decoder))
        return false;
    floats->kernels->decode(&decoder, 0, size / decoder.mapping.width);
    return decoder_finished(&decoder);
}
