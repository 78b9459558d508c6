/* Makes and compares sketches: sixteen sampled elements for floats, eight min-hashes for bytes. */
#include "base/hash.h"
#include "codec/floats.h"

enum {
    HASHES = 8,
    SHINGLE = 16, /* The length of the overlapping runs of bytes that are hashed. */
    SAMPLES = 16,
    SAMPLE_SIGN = 0x8000,
    SAMPLE_MANTISSA = 7,
    CLOSE_COST = 6, /* Bits for each sample. Unrelated chunks almost never average so few. */
    FLIP_COST = 11, /* Bits for a flipped sign: about what a sample costs without a base. */
};

/* Each shingle's hash falls in one of eight buckets, which keeps its minimum. `bar` is the largest
 * of these minima, so one comparison with it dismisses nearly every shingle. */
static void sketch_bytes(const uint8_t *data, size_t size, struct sketch *sketch)
{
    uint64_t least[HASHES], bar = UINT64_MAX;

    memset(least, 0xff, sizeof least);
    for (size_t i = 0; i + SHINGLE <= size; i++) {
        uint64_t hash =
            (load_le64(data + i) + UINT64_C(0x2545f4914f6cdd1d)) * UINT64_C(0x9e3779b97f4a7c15) +
            load_le64(data + i + 8) * UINT64_C(0xd6e8feb86659fd93);

        if (__builtin_expect(hash >= bar, 1))
            continue;
        uint64_t *bucket = &least[(hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 61];
        if (hash >= *bucket)
            continue;
        *bucket = hash;
        bar = 0;
        for (size_t other = 0; other < HASHES; other++)
            bar = max_u64(bar, least[other]);
    }
    for (size_t i = 0; i < HASHES; i++) {
        uint8_t winner[8];

        /* An empty bucket must not make all short or monotonous chunks look alike. */
        store_le64(winner, least[i]);
        store_le32(sketch->bytes + 4 * i,
                   (uint32_t)(least[i] == UINT64_MAX ? hash_64(data, min_u64(size, 64), i)
                                                     : hash_64(winner, sizeof winner, i)));
    }
}

/* Reduces any float to its sign, the low 8 bits of its exponent and the top 7 of its mantissa. */
static uint16_t sample_of(uint64_t element, const struct float_mapping *mapping)
{
    uint64_t magnitude = element & magnitude_mask(mapping->width);
    uint64_t sign = magnitude == element ? 0 : SAMPLE_SIGN;

    if (mapping->mantissa > SAMPLE_MANTISSA)
        magnitude >>= mapping->mantissa - SAMPLE_MANTISSA;
    else
        magnitude <<= SAMPLE_MANTISSA - mapping->mantissa;
    return (uint16_t)(sign | magnitude % SAMPLE_SIGN);
}

void sketch_make(enum element element, const uint8_t *data, size_t size, struct sketch *sketch)
{
    if (element == ELEMENT_BYTES) {
        sketch_bytes(data, size, sketch);
        return;
    }
    struct float_mapping mapping = mapping_of(element);
    uint64_t count = size / mapping.width;

    *sketch = (struct sketch){0};
    for (size_t i = 0; i < SAMPLES && count; i++) {
        size_t index = (uint32_t)((i + 1) * 0x9e3779b9U) * count >> 32;

        store_le16(sketch->bytes + 2 * i,
                   sample_of(element_load(data, index, mapping.width), &mapping));
    }
}

static int sample_at(const struct sketch *sketch, size_t index)
{
    return load_le16(sketch->bytes + 2 * (index % SAMPLES));
}

static unsigned change_cost(int change)
{
    return change ? 1 + bit_length((uint64_t)(change < 0 ? -change : change)) : 0;
}

/* The bits needed to code every sample i of `a` against sample i + turn of `b` plus `growth`. */
static unsigned samples_cost(const struct sketch *a, const struct sketch *b, size_t turn,
                             int growth)
{
    unsigned cost = 0;

    for (size_t i = 0; i < SAMPLES; i++) {
        int ours = sample_at(a, i), theirs = sample_at(b, i + turn);

        cost += (ours ^ theirs) & SAMPLE_SIGN ? FLIP_COST : change_cost(ours - theirs - growth);
    }
    return cost;
}

/* The median change in magnitude. In Adam's second moment, all elements grow together. */
static int samples_growth(const struct sketch *a, const struct sketch *b)
{
    int sorted[SAMPLES];

    for (size_t i = 0; i < SAMPLES; i++) {
        int change = sample_at(a, i) % SAMPLE_SIGN - sample_at(b, i) % SAMPLE_SIGN;
        size_t at = i;

        for (; at && sorted[at - 1] > change; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = change;
    }
    return sorted[SAMPLES / 2];
}

unsigned sketch_distance(enum element element, const struct sketch *a, const struct sketch *b)
{
    unsigned distance = 0;

    if (element != ELEMENT_BYTES) {
        int growth = samples_growth(a, b);

        return (unsigned)min_u64(samples_cost(a, b, 0, 0),
                                 samples_cost(a, b, 0, growth) + 2 * change_cost(growth));
    }
    for (size_t i = 0; i < HASHES; i++)
        if (load_le32(a->bytes + 4 * i) != load_le32(b->bytes + 4 * i))
            distance += 256 / HASHES;
    return distance;
}

bool sketch_promising(enum element element, const struct sketch *a, const struct sketch *b)
{
    if (element == ELEMENT_BYTES)
        return sketch_distance(element, a, b) <= 256 - 2 * 256 / HASHES;
    if (samples_cost(a, b, 0, 0) <= CLOSE_COST * SAMPLES)
        return true;

    /* In related chunks, the sample at the same position predicts 1.5 bits better than others. */
    int growth = samples_growth(a, b);
    unsigned others = 0;

    for (size_t turn = 1; turn < SAMPLES; turn++)
        others += samples_cost(a, b, turn, growth);
    return samples_cost(a, b, 0, growth) + 3 * SAMPLES / 2 <= others / (SAMPLES - 1);
}
