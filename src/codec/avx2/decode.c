/* The first half of the AVX2 decoder: from rANS states to symbols. join.c makes the elements. */
#include "codec/avx2/common.h"

#ifdef __x86_64__

enum { CACHE_LINE = 64, FETCH_AHEAD = 2048 };

/* Row `set` is a shuffle that deals the next words to the lanes in that mask, and 0 to others. */
#define WORD(set, lane)                                                                            \
    ((set) >> (lane)&1 ? 0x80800100U + 0x0202U * __builtin_popcount((set) % (1 << (lane)))         \
                       : 0x80808080U)
#define REFILL(set)                                                                                \
    {                                                                                              \
        WORD(set, 0), WORD(set, 1), WORD(set, 2), WORD(set, 3), WORD(set, 4), WORD(set, 5),        \
            WORD(set, 6), WORD(set, 7)                                                             \
    }
static const u32x8 refills[256] = {ROWS_256(REFILL)};

/* Decodes one symbol from each of the first `count` states, which may then need a refill. */
VECTOR void states_step(struct float_decoder *decoder, size_t count, const uint32_t *indexes,
                        uint32_t *taken)
{
    const u32x8 precision = splat(decoder->precision);
    const uint32_t *table = decoder->slots;

#pragma GCC unroll 2
    for (size_t i = 0; i < count; i += 8) {
        u32x8 slots = table_gather(table, indexes + i, 4),
              states = vector_load(decoder->states + i);

        vector_store(taken + i, slots);
        vector_store(decoder->states + i,
                     (slots >> 20) * (states >> precision) + (slots >> 8 & 0xfff));
    }
}

/* Adds a word to each state below STATE_MIN, and stores each state's next slot in `indexes`. */
VECTOR void states_refill(struct float_decoder *decoder, size_t count, uint32_t *indexes)
{
    const u32x8 mask = splat(low_bits(decoder->precision)), least = splat(STATE_MIN);
    const uint8_t *words = decoder->words;

#pragma GCC unroll 2
    for (size_t i = 0; i < count; i += 8) {
        u32x8 states = vector_load(decoder->states + i), empty = vector_below(states, least);
        size_t set = lanes_set(empty);

        states = states << (empty & 16) | bytes_shuffle(words, refills[set]);
        words += 2 * (size_t)__builtin_popcountl(set);
        vector_store(decoder->states + i, states);
        vector_store(indexes + i, states & mask);
    }
    decoder->words = words;
}

VECTOR void contexts_add(const struct float_decoder *decoder, size_t from, size_t count,
                         uint32_t *indexes, unsigned width)
{
    const struct mapping_vectors m = mapping_splat(&decoder->mapping);
    const u32x8 precision = splat(decoder->precision);
    const uint8_t *base = decoder->base + from * width;

#pragma GCC unroll 2
    for (size_t i = 0; i < count; i += 8) {
        u32x8 contexts = contexts_of(&m, elements_load(base, i, width), width);

        vector_store(indexes + i, vector_load(indexes + i) | contexts << precision);
    }
}

/* Where to prefetch `size` bytes: FETCH_AHEAD past `at`, or earlier if the buffer would end. */
static inline size_t fetch_start(size_t at, size_t size, size_t end)
{
    return min_u64(at + FETCH_AHEAD + size, max_u64(end, size)) - size;
}

/* Prefetches what the join will use. It runs during the rANS loops, which touch little memory. */
VECTOR void memory_prepare(const struct float_decoder *decoder, size_t from, size_t count,
                           size_t to)
{
    size_t width = decoder->mapping.width, size = count * width;
    size_t elements = fetch_start(from * width, size, to * width);
    size_t noise =
        fetch_start(decoder->noise_at / 8 + from % BLOCK * width, size, decoder->noise_end / 8);

    for (size_t i = 0; i < size; i += CACHE_LINE)
        __builtin_prefetch(decoder->out + elements + i);
    for (size_t i = 0; i < size && size <= decoder->noise_end / 8; i += CACHE_LINE)
        __builtin_prefetch(decoder->noise + noise + i);
    for (size_t i = 0; i < size && decoder->base; i += CACHE_LINE)
        __builtin_prefetch(decoder->base + elements + i);
}

static_assert(2 * (size_t)LANES_MAX <= CODEC_SLACK, "one word for each lane may be read too far");

/* Stores each element's slot in `taken`. Returns false if the words run out. */
VECTOR bool symbols_take(struct float_decoder *decoder, size_t from, size_t to, uint32_t *indexes,
                         uint32_t *taken)
{
    for (size_t at = from; at < min_u64(from + BLOCK, to); at += decoder->lanes) {
        size_t count = min_u64(to - at, decoder->lanes);

        memory_prepare(decoder, at, count, to);
        if (decoder->mapping.contexts > 1)
            FOR_NARROW_WIDTH(decoder->mapping.width, contexts_add, decoder, at, count, indexes);
        states_step(decoder, count, indexes, taken + (at - from));
        states_refill(decoder, count, indexes);
        if (decoder->words > decoder->words_end)
            return false;
    }
    return true;
}

AVX2 void avx2_decode(struct float_decoder *decoder, size_t from, size_t to)
{
    _Alignas(32) uint32_t indexes[LANES_MAX], slots[BLOCK];
    size_t whole = decoder->mapping.width < 8 ? to / STEP * STEP : 0;

    for (size_t i = 0; i < LANES_MAX; i++)
        indexes[i] = decoder->states[i] & low_bits(decoder->precision);
    for (; from < whole; from += BLOCK)
        if (!symbols_take(decoder, from, whole, indexes, slots) ||
            !avx2_join(decoder, from, min_u64(whole - from, BLOCK), slots))
            return;
    kernels_portable.decode(decoder, whole, to);
}

#endif
