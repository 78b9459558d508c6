/* The second half of the AVX2 decoder: from a block of symbols and their noise to elements. */
#include "codec/avx2/common.h"

#ifdef __x86_64__

#define EACH_BYTE UINT64_C(0x0101010101010101)

/* Where the noise of each element in a block lies. A group of eight has fewer than 256 bits. */
struct noise_block {
    _Alignas(32) uint8_t symbols[BLOCK];
    uint8_t counts[BLOCK];      /* Bits of noise. */
    uint8_t offsets[BLOCK];     /* In bits, from the group's first byte. */
    uint32_t firsts[BLOCK / 8]; /* Each group's first byte. */
};

/* Sixteen slots' symbols, with the middle two quarters swapped. */
VECTOR __m256i symbols_pack(const uint32_t *slots)
{
    return _mm256_packus_epi32((__m256i)(vector_load(slots) & 0xff),
                               (__m256i)(vector_load(slots + 8) & 0xff));
}

VECTOR void symbols_narrow(struct noise_block *block, const uint32_t *slots, size_t count,
                           const struct float_mapping *mapping)
{
    const u32x8 order = {0, 4, 1, 5, 2, 6, 3, 7};
    const u8x32 noise = (u8x32)_mm256_set1_epi8((char)mapping->noise);
    const u32x8 detail = splat(class_detail(mapping->width));
    const bool delta = mapping->delta;

    for (size_t i = 0; i < count; i += STEP) {
        __m256i bytes = _mm256_packus_epi16(symbols_pack(slots + i), symbols_pack(slots + i + 16));
        u8x32 symbols = (u8x32)_mm256_permutevar8x32_epi32(bytes, (__m256i)order);
        u8x32 lengths = (u8x32)((u32x8)(symbols & SYMBOL_CLASS) >> detail) & SYMBOL_CLASS;
        u8x32 counts =
            delta ? lengths + (u8x32)(lengths != 0) : noise & (u8x32)(symbols >= SYMBOL_FIRST_BIN);

        vector_store(block->symbols + i, (u32x8)symbols);
        vector_store(block->counts + i, (u32x8)counts);
    }
}

/* Returns false if the noise runs out. */
VECTOR bool noise_locate(struct float_decoder *decoder, struct noise_block *block, size_t count)
{
    size_t at = decoder->noise_at;

#pragma GCC unroll 4
    for (size_t group = 0; group < count / 8; group++) {
        /* Multiplying by EACH_BYTE gives the prefix sums of the eight bytes. */
        uint64_t counts = load_le64(block->counts + 8 * group),
                 ends = (counts + at % 8) * EACH_BYTE;

        store_le64(block->offsets + 8 * group, ends - counts);
        block->firsts[group] = (uint32_t)(at / 8);
        at += counts * EACH_BYTE >> 56;
    }
    decoder->noise_at = at;
    return at <= decoder->noise_end;
}

/* The bits of `bytes` from each offset on: at least 25, and 32 for the widest elements. */
VECTOR u32x8 bits_at(const uint8_t *bytes, u32x8 offsets, unsigned width)
{
    if (width < 4) {
        const u32x8 spread = {0, 0x04040404, 0x08080808, 0x0c0c0c0c,
                              0, 0x04040404, 0x08080808, 0x0c0c0c0c};
        u32x8 order = (u32x8)_mm256_shuffle_epi8((__m256i)(offsets >> 3), (__m256i)spread);

        return bytes_shuffle(bytes, order + 0x03020100) >> (offsets & 7);
    }
    __m256i index = (__m256i)(offsets >> 5), rest = (__m256i)(offsets & 31);
    __m256i low = _mm256_permutevar8x32_epi32((__m256i)vector_load(bytes), index);
    __m256i high = _mm256_permutevar8x32_epi32((__m256i)vector_load(bytes + 4), index);

    return (u32x8)(_mm256_srlv_epi32(low, rest) |
                   _mm256_sllv_epi32(high, (__m256i)(32 - (u32x8)rest)));
}

VECTOR void elements_store(uint8_t *data, size_t index, u32x8 elements, unsigned width)
{
    void *at = data + index * width;

    if (width == 1)
        _mm_storel_epi64(at, _mm_packus_epi16(vector_narrow(elements & 0xff), _mm_setzero_si128()));
    else if (width == 2)
        _mm_storeu_si128(at, vector_narrow(elements));
    else
        vector_store(at, elements);
}

VECTOR u32x8 join_alone(const struct mapping_vectors *m, u32x8 symbols, u32x8 noise, u32x8 zero,
                        unsigned width)
{
    u32x8 values = ((symbols + (m->lowest - SYMBOL_FIRST_BIN)) << m->noise | noise) & ~zero;
    u32x8 signs = (values & m->signs) | (symbols & zero);

    return signs << (8 * width - 1) |
           (values >> m->signs << m->shift & splat(magnitude_mask(width)));
}

VECTOR u32x8 join_delta(const struct mapping_vectors *m, u32x8 symbols, u32x8 noise, u32x8 counts,
                        u32x8 base, unsigned width)
{
    const u32x8 mask = splat(magnitude_mask(width));
    u32x8 size = ((symbols & SYMBOL_CLASS) - (counts << class_detail(width))) << counts | noise;
    u32x8 change = size ^ (u32x8)((i32x8)(symbols << 25) >> 31);
    u32x8 signs = (base ^ symbols << (8 * width - 8)) & ~mask;

    return signs | (((base >> m->shift) + change) << m->shift & mask);
}

VECTOR void join_uneven(const struct float_decoder *decoder, const struct noise_block *block,
                        size_t from, size_t count, bool delta, unsigned width)
{
    const struct mapping_vectors m = mapping_splat(&decoder->mapping);
    const uint8_t *bytes = decoder->noise, *base = decoder->base;
    uint8_t *out = decoder->out;

    for (size_t i = 0; i < count; i += 8) {
        u32x8 symbols = elements_load(block->symbols, i, 1);
        u32x8 counts = elements_load(block->counts, i, 1);
        u32x8 bits =
            bits_at(bytes + block->firsts[i / 8], elements_load(block->offsets, i, 1), width);
        u32x8 noise = vector_low_bits(bits, counts);
        u32x8 elements = delta ? join_delta(&m, symbols, noise, counts,
                                            elements_load(base, from + i, width), width)
                               : join_alone(&m, symbols, noise,
                                            vector_below(symbols, splat(SYMBOL_FIRST_BIN)), width);

        elements_store(out, from + i, elements, width);
    }
}

VECTOR u16x16 halves_shuffle(const uint8_t *first, const uint8_t *second, u16x16 order)
{
    __m256i bytes = _mm256_loadu2_m128i((const void *)second, (const void *)first);

    return (u16x16)_mm256_shuffle_epi8(bytes, (__m256i)order);
}

/* If all noise has the same length, eight elements take whole bytes, and four fit in 16 bytes.
 * With a dense mapping, rotating a value right by one bit moves the sign into place. */
VECTOR void join_even(const struct float_decoder *decoder, const uint8_t *bytes,
                      const uint32_t *slots, size_t from, size_t count, bool dense, unsigned width)
{
    const struct mapping_vectors m = mapping_splat(&decoder->mapping);
    const size_t step = decoder->mapping.noise;
    const u32x8 offsets =
        m.noise * (u32x8){0, 1, 2, 3, 0, 1, 2, 3} + (m.noise & 1) * (u32x8){0, 0, 0, 0, 4, 4, 4, 4};
    const u16x16 order = (u16x16)((offsets >> 3) * 0x01010101 + 0x03020100);
    uint8_t *out = decoder->out;

#pragma GCC unroll 2
    for (size_t i = 0; i < count; i += 8, bytes += step) {
        u32x8 bits = (u32x8)halves_shuffle(bytes, bytes + step / 2, order) >> (offsets & 7);
        u32x8 noise = vector_low_bits(bits, m.noise), symbols = vector_load(slots + i) & 0xff;
        u32x8 values = (symbols + (m.lowest - SYMBOL_FIRST_BIN)) << m.noise | noise;

        elements_store(out, from + i,
                       dense ? values >> 1 | values << 31
                             : join_alone(&m, symbols, noise, (u32x8){0}, width),
                       width);
    }
}

/* The common cases of 16-bit elements follow, sixteen at a time. AVX2 cannot shift such lanes by
 * different amounts, so these multiply by powers of two. */

/* The sixteen bits from each offset on, in the groups at `first` and `second`. */
VECTOR u16x16 short_bits_at(const uint8_t *first, const uint8_t *second, u16x16 offsets)
{
    u16x16 order = short_double(offsets >> 3), scale = short_power(8 - (offsets & 7));
    u16x16 low = halves_shuffle(first, second, order);

    return (u16x16)_mm256_mulhi_epu16((__m256i)low, (__m256i)scale) |
           halves_shuffle(first, second, order + 0x0201) * scale;
}

VECTOR u16x16 short_load(const uint8_t *bytes)
{
    return (u16x16)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)bytes));
}

VECTOR void join_short_delta(const struct float_decoder *decoder, const struct noise_block *block,
                             size_t from, size_t count)
{
    const uint8_t *bytes = decoder->noise, *bases = decoder->base + 2 * from;
    uint8_t *out = decoder->out + 2 * from;

    for (size_t i = 0; i < count; i += 16) {
        u16x16 symbols = short_load(block->symbols + i), counts = short_load(block->counts + i);
        u16x16 bits = short_bits_at(bytes + block->firsts[i / 8], bytes + block->firsts[i / 8 + 1],
                                    short_load(block->offsets + i));
        u16x16 scale = short_power(counts), base = (u16x16)vector_load(bases + 2 * i);
        u16x16 size =
            ((symbols & SYMBOL_CLASS) - (counts << class_detail(2))) * scale | (bits & (scale - 1));
        u16x16 change = size ^ (u16x16)((i16x16)(symbols << 9) >> 15);

        vector_store(out + 2 * i,
                     (u32x8)(((base ^ symbols << 8) & 0x8000) | ((base + change) & 0x7fff)));
    }
}

/* Without a base, an element has at most nine bits of noise, so they lie within two bytes. */
VECTOR void join_short_even(const struct float_decoder *decoder, const uint8_t *bytes,
                            const uint32_t *slots, size_t from, size_t count)
{
    const size_t step = decoder->mapping.noise;
    const u16x16 counts = short_splat(step), scale = short_power(counts);
    const u16x16 offsets = counts * (u16x16){0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7};
    const u16x16 order = short_double(offsets >> 3) + 0x0100;
    const u16x16 to_top = short_power((16 - counts - (offsets & 7)) & 15);
    const u16x16 lowest = short_splat(decoder->mapping.lowest - SYMBOL_FIRST_BIN);
    uint8_t *out = decoder->out + 2 * from;

#pragma GCC unroll 2
    for (size_t i = 0; i < count; i += 16, bytes += 2 * step) {
        u16x16 symbols = (u16x16)_mm256_permute4x64_epi64(symbols_pack(slots + i), 0xd8);
        u16x16 top = halves_shuffle(bytes, bytes + step, order) * to_top;
        u16x16 values =
            (symbols + lowest) * scale | (u16x16)_mm256_mulhi_epu16((__m256i)top, (__m256i)scale);

        vector_store(out + 2 * i, (u32x8)(values >> 1 | values << 15));
    }
}

AVX2 bool avx2_join(struct float_decoder *decoder, size_t from, size_t count, const uint32_t *slots)
{
    const struct float_mapping *mapping = &decoder->mapping;
    struct noise_block block;

    if (!mapping->delta && !mapping->zeros) {
        const uint8_t *bytes = decoder->noise + decoder->noise_at / 8;

        decoder->noise_at += count * mapping->noise;
        if (decoder->noise_at > decoder->noise_end)
            return false;
        if (mapping_short(mapping))
            join_short_even(decoder, bytes, slots, from, count);
        else if (mapping->width == 4 && mapping_dense(mapping))
            join_even(decoder, bytes, slots, from, count, true, 4);
        else
            FOR_NARROW_WIDTH(mapping->width, join_even, decoder, bytes, slots, from, count, false);
        return true;
    }
    symbols_narrow(&block, slots, count, mapping);
    if (!noise_locate(decoder, &block, count))
        return false;
    if (mapping_short(mapping))
        join_short_delta(decoder, &block, from, count);
    else if (mapping->delta)
        FOR_NARROW_WIDTH(mapping->width, join_uneven, decoder, &block, from, count, true);
    else
        FOR_NARROW_WIDTH(mapping->width, join_uneven, decoder, &block, from, count, false);
    return true;
}

#endif
