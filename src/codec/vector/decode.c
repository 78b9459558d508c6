/* The first half of the vector decoder: from rANS states to symbols. join.c makes the elements. */
#include "codec/vector/common.h"

#ifdef VECTOR_SIZE

enum { CACHE_LINE = 64, WORDS_AHEAD = 512 };

/* Each element's slot is looked up half a round of the lanes before its state needs it, so that no
 * step waits for the one before. */
struct symbol_block {
    _Alignas(VECTOR_SIZE) uint32_t states[LANES_MAX];
    uint32_t indexes[LANES_MAX]; /* Of each lane's next slot. */
    uint32_t slots[BLOCK + LANES_MAX];
    uint16_t contexts[BLOCK]; /* Of the elements one round later, shifted by the precision. */
};

static inline size_t lookahead(size_t lanes)
{
    return max_u64(lanes / 2, PER_32);
}

/* An element's top 16 bits hold all of its exponent. */
VECTOR void contexts_find(const struct float_decoder *decoder, size_t from, size_t count,
                          uint16_t *contexts, unsigned width)
{
    const struct float_mapping *mapping = &decoder->mapping;
    const u16v lowest = short_splat(mapping->lowest), last = short_splat(mapping->contexts - 1);
    const u16v slots = short_splat(1U << decoder->precision);
    const unsigned mantissa = mapping->mantissa % 16;
    const uint8_t *base = decoder->base + from * width;

#pragma GCC unroll 2
    for (size_t i = 0; i < count; i += PER_16, base += PER_16 * width) {
        u16v tops = width == 1 ? short_load(base) : (u16v)vector_load(base);

        if (width == 4)
            tops = shorts_pack(vector_load(base) >> 16, vector_load(base + VECTOR_SIZE) >> 16);
        u16v exponents = (width == 1 ? tops & 0x7f : tops & 0x7fff) >> mantissa;
        vector_store(contexts + i, (u32v)(short_contexts(exponents, lowest, last) * slots));
    }
}

/* Reads whole vectors of the base. */
TARGET static void contexts_read(const struct float_decoder *decoder, size_t from, size_t count,
                                 uint16_t *contexts)
{
    FOR_NARROW_WIDTH(decoder->mapping.width, contexts_find, decoder, from, count, contexts);
}

/* Elements from `to` on get context 0, and are not read. */
TARGET static void contexts_fill(const struct float_decoder *decoder, size_t from, size_t count,
                                 size_t to, uint16_t *contexts)
{
    size_t known = from < to && decoder->mapping.contexts > 1 ? min_u64(to - from, count) : 0;

    if (known) {
        /* With the fewest lanes, the base may end within a vector, so the last may overlap. */
        size_t last = known > PER_16 ? known - PER_16 : 0;

        assert(from + last + PER_16 <= to);
        contexts_read(decoder, from, last, contexts);
        contexts_read(decoder, from + last, PER_16, contexts + last);
    }
    memset(contexts + known, 0, (count - known) * sizeof *contexts);
}

/* Takes a symbol from `vectors` of states, starting at `lane`, in the round that starts at element
 * `round` of the block. The look-ups come between the steps and the refills, to fill the wait. */
VECTOR void states_step(struct symbol_block *block, const struct float_decoder *decoder,
                        const uint8_t **words, size_t round, size_t lane, size_t lanes,
                        size_t vectors, bool contexts)
{
    const u32v precision = splat(decoder->precision), mask = splat(low_bits(decoder->precision));
    const size_t at = round + lane, ahead = lookahead(lanes), later = (lane + ahead) & (lanes - 1);
    u32v states[RUN];
    size_t sets[RUN];

    FOR_EACH (v, vectors) {
        u32v slots = vector_load(block->slots + at + v * PER_32);
        u32v rests = vector_load(block->states + lane + v * PER_32) >> precision;
        u32v stepped = (slots >> 20) * rests + (slots >> 8 & 0xfff);
        u32v empty = vector_below(stepped, splat(STATE_MIN));

        sets[v] = lanes_set(empty);
        states[v] = stepped << (empty & 16);
    }
    if (vectors > 1)
        FOR_EACH (v, vectors)
            vector_store(block->slots + at + ahead + v * PER_32,
                         table_gather(decoder->slots, block->indexes + later + v * PER_32, 4));
    FOR_EACH (v, vectors) {
        u32v refilled = states[v] | words_take(words, sets[v], vector_refills);
        u32v indexes = refilled & mask;

        if (contexts)
            indexes |= elements_load(block->contexts, at + v * PER_32, 2);
        vector_store(block->states + lane + v * PER_32, refilled);
        vector_store(block->indexes + lane + v * PER_32, indexes);
    }
    /* With the fewest lanes, the look-up needs this very refill. */
    if (vectors == 1)
        vector_store(block->slots + at + ahead,
                     table_gather(decoder->slots, block->indexes + later, 4));
}

/* Without contexts, the join is too quick for the processor's own prefetching. This fetches what it
 * will need for one round of all the lanes. */
VECTOR void join_prepare(const struct float_decoder *decoder, size_t from, size_t round)
{
    const size_t width = decoder->mapping.width, size = LANES_MAX * width;
    const size_t noise = decoder->noise_at / 8 + round * width;

    for (size_t i = 0; i < size; i += CACHE_LINE) {
        __builtin_prefetch(decoder->out + (from + round) * width + i);
        if (noise + size <= decoder->noise_end / 8)
            __builtin_prefetch(decoder->noise + noise + i);
    }
}

static_assert(2 * (size_t)LANES_MAX <= CODEC_SLACK, "one word for each lane may be read too far");

/* Returns false if the words run out. */
VECTOR bool rounds_take(struct symbol_block *block, struct float_decoder *decoder, size_t from,
                        size_t count, size_t lanes, size_t vectors, bool contexts)
{
    /* Unlike the original, this cannot be aliased by the stores, and so stays in registers. */
    const struct float_decoder copy = {.precision = decoder->precision, .slots = decoder->slots};
    const uint8_t *words = decoder->words;

    for (size_t round = 0; round < count && words <= decoder->words_end; round += lanes) {
        __builtin_prefetch(words + min_u64(WORDS_AHEAD, (size_t)(decoder->words_end - words)));
        if (!contexts)
            join_prepare(decoder, from, round);
        if (vectors == 1)
            for (size_t lane = 0; lane < lanes; lane += PER_32)
                states_step(block, &copy, &words, round, lane, lanes, 1, contexts);
        else
            FOR_EACH (run, lanes / (vectors * PER_32))
                states_step(block, &copy, &words, round, run * vectors * PER_32, lanes, vectors,
                            contexts);
    }
    decoder->words = words;
    return words <= decoder->words_end;
}

/* Out of line, so that its loops have all the registers. */
__attribute__((noinline)) TARGET static bool symbols_take(struct symbol_block *block,
                                                          struct float_decoder *decoder,
                                                          size_t from, size_t count, size_t to)
{
    if (decoder->lanes == LANES_MAX && decoder->mapping.contexts == 1)
        return rounds_take(block, decoder, from, count, LANES_MAX, RUN, false);
    contexts_fill(decoder, from + decoder->lanes, count, to, block->contexts);
    if (decoder->lanes == LANES_MAX)
        return rounds_take(block, decoder, from, count, LANES_MAX, RUN, true);
    if (decoder->lanes == LANES_MAX / 2)
        return rounds_take(block, decoder, from, count, LANES_MAX / 2, RUN, true);
    return rounds_take(block, decoder, from, count, decoder->lanes, 1, true);
}

TARGET void vector_decode(struct float_decoder *decoder, size_t from, size_t to)
{
    const size_t lanes = decoder->lanes;
    const size_t whole = decoder->mapping.width < 8 ? to - to % max_u64(lanes, STEP) : 0;
    struct symbol_block block;

    contexts_fill(decoder, 0, lanes, whole, block.contexts);
    for (size_t i = 0; i < lanes; i++) {
        block.states[i] = decoder->states[i];
        block.indexes[i] = (block.states[i] & low_bits(decoder->precision)) | block.contexts[i];
        block.slots[i] = decoder->slots[block.indexes[i]];
    }
    for (; from < whole; from += BLOCK) {
        size_t count = min_u64(whole - from, BLOCK);

        if (!symbols_take(&block, decoder, from, count, whole) ||
            !vector_join(decoder, from, count, block.slots))
            return;
        for (size_t i = 0; i < lookahead(lanes); i += PER_32)
            vector_store(block.slots + i, vector_load(block.slots + count + i));
    }
    memcpy(decoder->states, block.states, lanes * sizeof *block.states);
    kernels_portable.decode(decoder, whole, to);
}

#endif
