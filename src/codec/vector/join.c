/* The second half of the vector decoder: from a block of symbols and their noise to elements. */
#include "codec/vector/common.h"

#ifdef VECTOR_SIZE

/* Elements whose noise is taken from one stretch of bytes, and the most bits that it may have. */
enum { GROUP = 8, SHORT_GROUP = 16, SHORT_GROUP_BITS = 112 };

/* Where the noise of each element in a block lies. Its last bit is bit start + end of `bytes`. */
struct noise_block {
    /* The symbols. With a base, the class is replaced by the change's bits above the noise. */
    _Alignas(VECTOR_SIZE) uint8_t heads[BLOCK];
    uint8_t counts[BLOCK];          /* Bits of noise. */
    uint8_t ends[BLOCK];            /* The sum of the group's counts up to this one. */
    uint16_t starts[BLOCK / GROUP]; /* For each group. */
    const uint8_t *bytes;
};

static_assert(32 * BLOCK <= UINT16_MAX, "a block's noise must fit the starts");

/* Returns whether no group has more than SHORT_GROUP_BITS. */
VECTOR bool noise_measure(struct noise_block *block, const uint32_t *slots, size_t count,
                          const struct float_mapping *mapping, bool delta, unsigned detail,
                          size_t group)
{
    const u8v noise = (u8v)splat(mapping->noise * 0x01010101U);
    const u32v carry = (u32v)EACH_ROW(0x8080808080808080, 0x0707070707070707);
    const uint32_t unit = 0x01010101U << detail;
    u32v most = {0};

    for (size_t i = 0; i < count; i += PER_8) {
        u8v heads = low_bytes_load(slots + i), counts = noise & (u8v)(heads >= SYMBOL_FIRST_BIN);

        if (delta) {
            u32v scaled = vector_excess((u32v)heads & (0x40404040 - unit), splat(unit), 1);

            heads -= (u8v)scaled;
            counts = (u8v)(scaled >> detail);
        }
        u64v ends = (u64v)counts;
        ends += ends << 8;
        ends += ends << 16;
        ends += ends << 32;
        if (group == SHORT_GROUP)
            ends += (u64v)rows_shuffle((u32v)ends, carry);
        most = vector_max(most, (u32v)ends, 1);
        vector_store(block->heads + i, (u32v)heads);
        vector_store(block->counts + i, (u32v)counts);
        vector_store(block->ends + i, (u32v)ends);
    }
    return !vector_any((u32v)((u8v)most > SHORT_GROUP_BITS));
}

/* Returns false if the noise runs out. The joins read up to five bytes of the header before it. */
VECTOR bool noise_locate(struct float_decoder *decoder, struct noise_block *block, size_t count,
                         size_t group)
{
    const size_t first = decoder->noise_at % 8 + 7;
    size_t at = first;

    block->bytes = decoder->noise + decoder->noise_at / 8 - 1;
#pragma GCC unroll 4
    for (size_t i = 0; i < count / group; i++) {
        block->starts[i] = (uint16_t)at;
        at += block->ends[i * group + group - 1];
    }
    decoder->noise_at += at - first;
    return decoder->noise_at <= decoder->noise_end;
}

VECTOR u32v join_alone(const struct mapping_vectors *m, u32v symbols, u32v noise, u32v zero,
                       unsigned width)
{
    u32v values = ((symbols + (m->lowest - SYMBOL_FIRST_BIN)) << m->noise | noise) & ~zero;
    u32v signs = (values & m->signs) | (symbols & zero);

    return signs << (8 * width - 1) |
           (values >> m->signs << m->shift & splat(magnitude_mask(width)));
}

VECTOR u32v join_delta(const struct mapping_vectors *m, u32v heads, u32v noise, u32v counts,
                       u32v base, unsigned width)
{
    u32v size = (heads & SYMBOL_CLASS) << counts | noise;
    u32v change = size ^ (u32v)((i32v)(heads << 25) >> 31);
    u32v signs = base ^ heads << (8 * width - 8);

    return signs ^
           ((signs ^ ((base >> m->shift) + change) << m->shift) & splat(magnitude_mask(width)));
}

VECTOR bool join_uneven(struct float_decoder *decoder, const uint32_t *slots, size_t from,
                        size_t count, bool delta, bool dense, unsigned width)
{
    const struct mapping_vectors m = mapping_splat(&decoder->mapping, dense);
    const uint8_t *base = delta ? decoder->base + from * width : NULL;
    uint8_t *out = decoder->out + from * width;
    struct noise_block block;

    noise_measure(&block, slots, count, &decoder->mapping, delta, class_detail(width), GROUP);
    if (!noise_locate(decoder, &block, count, GROUP))
        return false;
    const uint8_t *bytes = block.bytes;
    for (size_t group = 0; group < count / GROUP; group++) {
        FOR_EACH (part, GROUP / PER_32) {
            size_t i = group * GROUP + part * PER_32;
            u32v heads = elements_load(block.heads, i, 1),
                 counts = elements_load(block.counts, i, 1);
            u32v noise =
                vector_top_bits(bits_until(bytes, block.starts + group, block.ends + i), counts);
            u32v elements =
                delta ? join_delta(&m, heads, noise, counts, elements_load(base, i, width), width)
                      : join_alone(&m, heads, noise, vector_below(heads, splat(SYMBOL_FIRST_BIN)),
                                   width);

            elements_store(out, i, elements, width);
        }
    }
    return true;
}

/* With a dense mapping, rotating a value right by one bit moves the sign into place. */
VECTOR void join_even(const struct float_decoder *decoder, const uint8_t *bytes,
                      const uint32_t *slots, size_t from, size_t count, bool dense, unsigned width)
{
    const struct mapping_vectors m = mapping_splat(&decoder->mapping, false);
    const size_t step = decoder->mapping.noise;
    uint8_t *out = decoder->out + from * width;

#pragma GCC unroll 2
    for (size_t at = 0; at < count; at += 8, bytes += step) {
        FOR_EACH (part, 8 / PER_32) {
            size_t i = at + part * PER_32;
            u32v offsets = m.noise * (LANE_NUMBERS & 3) + row_phases(m.noise, part);
            u32v rows = rows_load(bytes + part * step / 2, bytes + step / 2);
            u32v bits =
                rows_shuffle(rows, (offsets >> 3) * 0x01010101 + 0x03020100) >> (offsets & 7);
            u32v noise = vector_low_bits(bits, m.noise), symbols = vector_load(slots + i) & 0xff;
            u32v values = (symbols + (m.lowest - SYMBOL_FIRST_BIN)) << m.noise | noise;

            elements_store(out, i,
                           dense ? values >> 1 | values << 31
                                 : join_alone(&m, symbols, noise, (u32v){0}, width),
                           width);
        }
    }
}

/* The common cases of 16-bit elements follow, with twice as many in a vector. */

VECTOR void join_short_delta(const struct float_decoder *decoder, const struct noise_block *block,
                             size_t from, size_t count)
{
    const uint8_t *bytes = block->bytes, *bases = decoder->base + 2 * from;
    uint8_t *out = decoder->out + 2 * from;

    for (size_t group = 0; group < count / SHORT_GROUP; group++) {
        FOR_EACH (part, SHORT_GROUP / PER_16) {
            size_t i = group * SHORT_GROUP + part * PER_16;
            u16v heads = short_load(block->heads + i), counts = short_load(block->counts + i);
            u16v bits = short_bits_until(bytes, block->starts + group, block->ends + i);
            u16v size =
                short_shift_left(heads & SYMBOL_CLASS, counts) | short_top_bits(bits, counts);
            u16v change = size ^ (u16v)((i16v)(heads << 9) >> 15);
            u16v base = (u16v)vector_load(bases + 2 * i), signs = base ^ heads << 8;

            vector_store(out + 2 * i, (u32v)(signs ^ ((signs ^ (base + change)) & 0x7fff)));
        }
    }
}

/* Without a base, an element has at most nine bits of noise, so they lie within two bytes. */
VECTOR void join_short_even(const struct float_decoder *decoder, const uint8_t *bytes,
                            const uint32_t *slots, size_t from, size_t count)
{
    const size_t step = decoder->mapping.noise;
    const u16v counts = short_splat(step);
    const u16v offsets = counts * (u16v)EACH_ROW(0x0003000200010000, 0x0007000600050004);
    const u16v order = (offsets >> 3) * 0x0101 + 0x0100,
               to_top = (16 - counts - (offsets & 7)) & 15;
    const u16v lowest = short_splat(decoder->mapping.lowest - SYMBOL_FIRST_BIN);
    uint8_t *out = decoder->out + 2 * from;

#pragma GCC unroll 2
    for (size_t i = 0; i < count; i += PER_16, bytes += ROWS * step) {
        u16v symbols =
            shorts_pack(vector_load(slots + i) & 0xff, vector_load(slots + i + PER_32) & 0xff);
        u16v bits = (u16v)rows_shuffle(rows_load(bytes, bytes + step), (u32v)order);
        u16v values = short_shift_left(symbols + lowest, counts) |
                      short_top_bits(short_shift_left(bits, to_top), counts);

        vector_store(out + 2 * i, (u32v)(values >> 1 | values << 15));
    }
}

TARGET bool vector_join(struct float_decoder *decoder, size_t from, size_t count,
                        const uint32_t *slots)
{
    const struct float_mapping *mapping = &decoder->mapping;
    bool dense_32 = mapping->width == 4 && mapping_dense(mapping);
    struct noise_block block;

    if (!mapping->delta && !mapping->zeros) {
        const uint8_t *bytes = decoder->noise + decoder->noise_at / 8;

        decoder->noise_at += count * mapping->noise;
        if (decoder->noise_at > decoder->noise_end)
            return false;
        if (mapping_short(mapping))
            join_short_even(decoder, bytes, slots, from, count);
        else if (dense_32)
            join_even(decoder, bytes, slots, from, count, true, 4);
        else
            FOR_NARROW_WIDTH(mapping->width, join_even, decoder, bytes, slots, from, count, false);
        return true;
    }
    if (mapping_short(mapping) &&
        noise_measure(&block, slots, count, mapping, true, class_detail(2), SHORT_GROUP)) {
        if (!noise_locate(decoder, &block, count, SHORT_GROUP))
            return false;
        join_short_delta(decoder, &block, from, count);
        return true;
    }
    if (dense_32)
        return join_uneven(decoder, slots, from, count, true, true, 4);
    if (mapping->delta)
        return FOR_NARROW_WIDTH(mapping->width, join_uneven, decoder, slots, from, count, true,
                                false);
    return FOR_NARROW_WIDTH(mapping->width, join_uneven, decoder, slots, from, count, false, false);
}

#endif
