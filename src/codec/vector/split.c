/* The vector kernels that read elements: one gathers statistics, one makes keys and noise. */
#include "codec/vector/common.h"

#ifdef VECTOR_SIZE

/* Returns how many elements it covered. */
VECTOR size_t scan_width(struct float_stats *stats, const uint8_t *data, size_t count,
                         unsigned width)
{
    const u32v mask = splat(magnitude_mask(width) * (UINT32_MAX / low_bits(8 * width)));
    u32v ones = {0}, most = ones, least = ~ones, least_of_all = ~ones;
    size_t step = VECTOR_SIZE / width, done = 0;

    for (; done + step <= count; done += step) {
        u32v elements = vector_load(data + done * width), magnitudes = elements & mask;
        u32v lessened = width == 1   ? (u32v)((u8v)magnitudes - 1)
                        : width == 2 ? (u32v)((u16v)magnitudes - 1)
                                     : magnitudes - 1;

        ones |= elements;
        most = vector_max(most, magnitudes, width);
        least = vector_min(least, lessened, width);
        least_of_all = vector_min(least_of_all, magnitudes, width);
    }
    const u32v vectors[] = {ones, most, least, least_of_all};
    uint8_t found[COUNT_OF(vectors)][VECTOR_SIZE];

    memcpy(found, vectors, sizeof found);
    for (size_t i = 0; i < step; i++) {
        uint64_t lessened = element_load(found[2], i, width);

        stats->ones |= element_load(found[0], i, width);
        stats->most = max_u64(stats->most, element_load(found[1], i, width));
        if (lessened != low_bits(8 * width))
            stats->least = min_u64(stats->least, lessened);
        stats->zeros |= !element_load(found[3], i, width);
    }
    return done;
}

TARGET void vector_scan(struct float_stats *stats, const uint8_t *data, unsigned width, size_t from,
                        size_t to)
{
    if (width < 8)
        from = FOR_NARROW_WIDTH(width, scan_width, stats, data, to);
    kernels_portable.scan(stats, data, width, from, to);
}

/* A block's noise. That of two or four elements is concatenated, to save calls to bits_put(). */
struct noise_pieces {
    _Alignas(VECTOR_SIZE) uint64_t values[BLOCK / 2];
    uint64_t counts[BLOCK / 2];
};

/* Concatenates the bits of each pair of lanes. The first of each has `counts` bits. */
VECTOR u64v pairs_concatenate(u32v values, u32v counts)
{
    return ((u64v)values & UINT32_MAX) | (u64v)values >> 32 << ((u64v)counts & UINT32_MAX);
}

/* The same for the two 64-bit lanes of each row. */
VECTOR u32v rows_concatenate(u64v values, unsigned count)
{
    const u64v first = EACH_ROW(UINT64_MAX, 0), counts = (u64v)splat(count) >> 32;
    const u32v down = (u32v)EACH_ROW(0x0f0e0d0c0b0a0908, 0x8080808080808080);

    return (u32v)((values & first) | (values >> (-counts & 63) & ~first)) |
           rows_shuffle((u32v)(values << counts), down);
}

VECTOR void pieces_set(struct noise_pieces *pieces, size_t index, u32v values, u32v counts)
{
    vector_store(pieces->values + index, (u32v)pairs_concatenate(values, counts));
    vector_store(pieces->counts + index,
                 (u32v)(((u64v)counts & UINT32_MAX) + ((u64v)counts >> 32)));
}

/* If the pieces are `small`, four usually fit in one store. */
VECTOR void pieces_put(const struct noise_pieces *pieces, size_t count, bool small,
                       struct bit_writer *writer)
{
    struct bit_writer copy = *writer;

    for (size_t at = 0; at < count; at += 4) {
        const uint64_t *values = pieces->values + at, *counts = pieces->counts + at;
        uint64_t second = counts[0], third = second + counts[1], fourth = third + counts[2];

        if (small && __builtin_expect(fourth + counts[3] <= 56, true)) {
            bits_put(&copy,
                     values[0] | values[1] << second | values[2] << third | values[3] << fourth,
                     (unsigned)(fourth + counts[3]));
            continue;
        }
        FOR_EACH (i, 4)
            bits_put(&copy, values[i], (unsigned)counts[i]);
    }
    *writer = copy;
}

/* Counting leaves the vector units idle, so the slower splits count the keys of the block before as
 * they go. Returns `count` keys for that, or NULL. */
static inline const uint16_t *keys_claim(struct float_splitter *splitter, size_t from, size_t count)
{
    if (!splitter->counts || !from)
        return NULL;
    splitter->counted += count;
    return splitter->keys + splitter->counted - count;
}

/* Both return the keys, and leave the noise in the low `counts` bits of `values`. */
VECTOR u32v split_alone(const struct mapping_vectors *m, u32v elements, u32v *values, u32v *counts,
                        bool zeros, unsigned width)
{
    u32v signs = elements >> (8 * width - 1);
    u32v magnitudes = (elements & splat(magnitude_mask(width))) >> m->shift;
    u32v zero = zeros ? (u32v)(magnitudes == 0) : (u32v){0};

    *values = magnitudes << m->signs | signs;
    *counts = m->noise & ~zero;
    return (((*values >> m->noise) - (m->lowest - SYMBOL_FIRST_BIN)) & ~zero) | (signs & zero);
}

VECTOR u32v split_delta(const struct mapping_vectors *m, u32v elements, u32v base, u32v *values,
                        u32v *counts, unsigned width)
{
    const u32v mask = splat(magnitude_mask(width));
    const unsigned detail = class_detail(width);
    u32v change = ((elements & mask) >> m->shift) - ((base & mask) >> m->shift);
    u32v shrank = (u32v)((i32v)(change << (33 - 8 * width)) >> 31);
    u32v flipped = (elements ^ base) >> (8 * width - 8);
    u32v size = (change ^ shrank) & mask;
    u16v contexts = short_contexts((u16v)((base & mask) >> m->mantissa), (u16v)m->lowest,
                                   (u16v)m->last_context);

    *values = size;
    *counts = vector_length_over(size, detail + 1);
    return (u32v)contexts * SYMBOLS + (flipped & SYMBOL_FLIPPED) + (shrank & SYMBOL_SHRANK) +
           (*counts << detail) + (size >> *counts);
}

VECTOR void split_uneven(struct float_splitter *splitter, size_t from, size_t count, bool delta,
                         bool dense, unsigned width)
{
    const struct float_splitter s = *splitter;
    const struct mapping_vectors m = mapping_splat(&s.mapping, dense);
    const uint16_t *earlier = keys_claim(splitter, from, count);
    struct noise_pieces pieces;

    for (size_t i = 0; i < count; i += PER_32) {
        u32v elements = elements_load(s.data, from + i, width), values, counts;
        u32v keys = delta ? split_delta(&m, elements, elements_load(s.base, from + i, width),
                                        &values, &counts, width)
                          : split_alone(&m, elements, &values, &counts, true, width);

        elements_store(s.keys, from + i, keys, 2);
        pieces_set(&pieces, i / 2, vector_low_bits(values, counts), counts);
        if (earlier)
            keys_count(s.counts, earlier + i, PER_32);
    }
    pieces_put(&pieces, count / 2, width == 1, &splitter->noise);
}

/* Eight elements fill whole bytes, so no bit stays pending. Their two rows may share a byte. */
VECTOR void split_even(struct float_splitter *splitter, size_t from, size_t count, bool dense,
                       unsigned width)
{
    const struct float_splitter s = *splitter;
    const struct mapping_vectors m = mapping_splat(&s.mapping, dense);
    const unsigned bits = s.mapping.noise;
    uint8_t *next = s.noise.next;

    for (size_t at = from; at < from + count; at += 8, next += bits) {
        u32v rows[8 / PER_32];

        FOR_EACH (part, COUNT_OF(rows)) {
            size_t i = at + part * PER_32;
            u32v values, counts;
            u32v keys =
                split_alone(&m, elements_load(s.data, i, width), &values, &counts, false, width);
            u64v pairs = pairs_concatenate(vector_low_bits(values, counts), counts);

            elements_store(s.keys, i, keys, 2);
            rows[part] =
                rows_concatenate(pairs << ((u64v)row_phases(counts, part) >> 32), 2 * bits);
        }
        row_store(next, rows[0], 0);
        uint8_t shared = next[bits / 2];
        row_store(next + bits / 2, rows[1 / ROWS], 1 % ROWS);
        next[bits / 2] |= shared;
    }
    splitter->noise.next = next;
}

/* The common cases of 16-bit elements follow, with twice as many in a vector. */

VECTOR void split_short_delta(struct float_splitter *splitter, size_t from, size_t count)
{
    const struct float_splitter s = *splitter;
    const u16v lowest = short_splat(s.mapping.lowest), last = short_splat(s.mapping.contexts - 1);
    const unsigned detail = class_detail(2);
    const uint16_t *earlier = keys_claim(splitter, from, count);
    struct noise_pieces pieces;

    for (size_t i = 0; i < count; i += PER_16) {
        u16v elements = (u16v)vector_load(s.data + 2 * (from + i));
        u16v base = (u16v)vector_load(s.base + 2 * (from + i));
        u16v shrank = (u16v)((i16v)((elements - base) << 1) >> 15);
        u16v size = ((elements - base) ^ shrank) & 0x7fff;
        u16v counts = short_length_over(size, detail + 1);
        u16v contexts = short_contexts((base & 0x7fff) >> s.mapping.mantissa, lowest, last);

        vector_store(s.keys + from + i,
                     (u32v)(contexts * SYMBOLS + ((elements ^ base) >> 8 & SYMBOL_FLIPPED) +
                            (shrank & SYMBOL_SHRANK) + (counts << detail) +
                            short_shift_right(size, counts)));
        pieces_set(&pieces, i / 4, short_pairs(size, counts), short_sums(counts));
        if (earlier)
            keys_count(s.counts, earlier + i, PER_16);
    }
    pieces_put(&pieces, count / 4, true, &splitter->noise);
}

VECTOR void split_short_even(struct float_splitter *splitter, size_t from, size_t count)
{
    const struct float_splitter s = *splitter;
    const unsigned bits = s.mapping.noise;
    const u16v counts = short_splat(bits),
               lowest = short_splat(s.mapping.lowest - SYMBOL_FIRST_BIN);
    uint8_t *next = s.noise.next;

    for (size_t i = from; i < from + count; i += PER_16, next += ROWS * bits) {
        u16v elements = (u16v)vector_load(s.data + 2 * i), values = elements << 1 | elements >> 15;
        u64v fours = pairs_concatenate(short_pairs(values, counts), short_sums(counts));
        u32v rows = rows_concatenate(fours, 4 * bits);

        vector_store(s.keys + i, (u32v)((values >> bits) - lowest));
        FOR_EACH (row, ROWS)
            row_store(next + row * bits, rows, row);
    }
    splitter->noise.next = next;
}

TARGET void vector_split(struct float_splitter *splitter, size_t from, size_t to)
{
    const struct float_mapping *mapping = &splitter->mapping;
    bool dense_32 = mapping->width == 4 && mapping_dense(mapping);
    size_t whole = mapping->width < 8 ? to / STEP * STEP : 0;

    for (; from < whole; from += BLOCK) {
        size_t count = min_u64(whole - from, BLOCK);

        if (mapping_short(mapping) && mapping->delta)
            split_short_delta(splitter, from, count);
        else if (mapping_short(mapping))
            split_short_even(splitter, from, count);
        else if (dense_32 && mapping->delta)
            split_uneven(splitter, from, count, true, true, 4);
        else if (dense_32)
            split_even(splitter, from, count, true, 4);
        else if (mapping->delta)
            FOR_NARROW_WIDTH(mapping->width, split_uneven, splitter, from, count, true, false);
        else if (mapping->zeros)
            FOR_NARROW_WIDTH(mapping->width, split_uneven, splitter, from, count, false, false);
        else
            FOR_NARROW_WIDTH(mapping->width, split_even, splitter, from, count, false);
    }
    kernels_portable.split(splitter, whole, to);
}

#endif
