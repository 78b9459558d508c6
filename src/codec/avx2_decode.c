/* The AVX2 kernel that decodes. Each block of elements goes through two short loops, from states
 * to symbols and from those to elements, so that the processor can overlap many turns of each. */
#include "codec/avx2.h"

#ifdef __x86_64__

/* A block reads at most this many words, and 28 bits of noise for each, before the next check. */
enum { BLOCK = 1024 };

/* A row shuffles the next words into the set's lanes, and zeros into the others. */
#define WORD(set, lane)                                                                            \
    ((set) >> (lane)&1 ? 0x80800100U + 0x0202U * __builtin_popcount((set) % (1 << (lane)))         \
                       : 0x80808080U)
#define REFILL(set)                                                                                \
    {                                                                                              \
        WORD(set, 0), WORD(set, 1), WORD(set, 2), WORD(set, 3), WORD(set, 4), WORD(set, 5),        \
            WORD(set, 6), WORD(set, 7)                                                             \
    }
static const u32x8 refills[256] = {ROWS_256(REFILL)};

VECTOR u32x8 bytes_shuffle(const uint8_t *sixteen, u32x8 order)
{
    __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)sixteen));

    return (u32x8)_mm256_shuffle_epi8(both, (__m256i)order);
}

/* Leaves each element's slot, whose low byte is the symbol. */
VECTOR void symbols_take(struct decoder *decoder, size_t from, size_t count, u32x8 *taken,
                         bool contexts, unsigned width)
{
    const struct mapping_vectors m = mapping_splat(&decoder->mapping);
    const u32x8 precision = splat(decoder->precision), mask = splat(low_bits(decoder->precision));
    const uint8_t *words = decoder->words, *end = decoder->words_end, *base = decoder->base;
    const size_t lane_mask = decoder->lanes - 1;
    const uint32_t *table = decoder->slots;

    for (size_t i = 0; i < count && words <= end; i += 8) {
        uint32_t *lanes = decoder->states + (i & lane_mask);
        u32x8 states = vector_load(lanes), indexes = states & mask;

        if (contexts)
            indexes |= contexts_of(&m, elements_load(base, from + i, width), width) << precision;
        __asm__("" : "+m"(indexes)); /* Loads are cheaper than taking the vector apart. */
        u32x8 slots = table_gather(table, &indexes, 4);

        *taken++ = slots;
        states = (slots >> 20) * (states >> precision) + (slots >> 8 & 0xfff);
        u32x8 empty = vector_below(states, splat(STATE_MIN));
        unsigned set = lanes_set(empty);

        vector_store(lanes, states << (empty & 16) | bytes_shuffle(words, refills[set]));
        words += 2 * (size_t)__builtin_popcount(set);
    }
    decoder->words = words;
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

VECTOR u32x8 noise_take(struct decoder *d, u32x8 counts, unsigned width)
{
    /* The counts add up to less than 256, so one multiplication sums the bytes before each. */
    __m256i halves = _mm256_shuffle_epi8((__m256i)counts, (__m256i)splat(0x0c080400));
    uint64_t packed = (uint64_t)_mm_cvtsi128_si64(
        _mm_blend_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1), 2));
    uint64_t ends = packed * UINT64_C(0x0101010101010101);
    uint64_t starts = (ends << 8) + d->noise_at % 8 * UINT64_C(0x0101010101010101);
    u32x8 offsets = (u32x8)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)starts));
    u32x8 bits = bits_at(d->noise + d->noise_at / 8, offsets, width);

    d->noise_at += ends >> 56;
    return vector_low_bits(bits, counts);
}

/* With equal counts, eight elements take whole bytes. */
VECTOR u32x8 noise_take_even(struct decoder *d, u32x8 counts, unsigned width)
{
    u32x8 bits =
        bits_at(d->noise + d->noise_at / 8, counts * (u32x8){0, 1, 2, 3, 4, 5, 6, 7}, width);

    d->noise_at += 8 * (size_t)d->mapping.noise;
    return vector_low_bits(bits, counts);
}

VECTOR u32x8 join_alone(struct decoder *d, const struct mapping_vectors *m, u32x8 symbols,
                        bool zeros, unsigned width)
{
    u32x8 zero = zeros ? vector_below(symbols, splat(SYMBOL_FIRST_BIN)) : splat(0);
    u32x8 noise =
        zeros ? noise_take(d, m->noise & ~zero, width) : noise_take_even(d, m->noise, width);
    u32x8 values = ((symbols + (m->lowest - SYMBOL_FIRST_BIN)) << m->noise | noise) & ~zero;
    u32x8 signs = (values & m->signs) | (symbols & zero);

    return signs << (8 * width - 1) |
           (values >> m->signs << m->shift & splat(magnitude_mask(width)));
}

VECTOR u32x8 join_delta(struct decoder *d, const struct mapping_vectors *m, u32x8 slots, u32x8 base,
                        unsigned width)
{
    const u32x8 mask = splat(magnitude_mask(width));
    const unsigned detail = class_detail(width);
    u32x8 classes = slots & SYMBOL_CLASS, noise = vector_excess(classes >> detail, splat(1));
    u32x8 size = (classes - (noise << detail)) << noise | noise_take(d, noise, width);
    u32x8 change = size ^ (u32x8)((i32x8)(slots << 25) >> 31);
    u32x8 signs = (base ^ slots << (8 * width - 8)) & ~mask;

    return signs | ((((base & mask) >> m->shift) + change) << m->shift & mask);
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

VECTOR void elements_join(struct decoder *decoder, size_t from, size_t count, const u32x8 *slots,
                          bool delta, bool zeros, unsigned width)
{
    struct decoder d = *decoder;
    const struct mapping_vectors m = mapping_splat(&d.mapping);

    for (size_t i = from; i < from + count && d.noise_at <= d.noise_end; i += 8, slots++) {
        u32x8 elements = delta ? join_delta(&d, &m, *slots, elements_load(d.base, i, width), width)
                               : join_alone(&d, &m, *slots & 0xff, zeros, width);

        elements_store(d.out, i, elements, width);
    }
    decoder->noise_at = d.noise_at;
}

VECTOR void decode_width(struct decoder *decoder, size_t to, unsigned width)
{
    u32x8 slots[BLOCK / 8];

    for (size_t from = 0; from < to; from += BLOCK) {
        size_t count = min_u64(to - from, BLOCK);

        if (decoder->mapping.contexts > 1)
            symbols_take(decoder, from, count, slots, true, width);
        else
            symbols_take(decoder, from, count, slots, false, width);
        if (decoder->words > decoder->words_end)
            return;
        if (decoder->mapping.delta)
            elements_join(decoder, from, count, slots, true, false, width);
        else if (decoder->mapping.zeros)
            elements_join(decoder, from, count, slots, false, true, width);
        else
            elements_join(decoder, from, count, slots, false, false, width);
    }
}

AVX2 void avx2_decode(struct decoder *decoder, size_t from, size_t to)
{
    if (decoder->mapping.width < 8) {
        from = to / 8 * 8;
        FOR_NARROW_WIDTH(decoder->mapping.width, decode_width, decoder, from);
    }
    kernels_portable.decode(decoder, from, to);
}

#endif
