/* Sketches: sixteen sampled elements of floats, eight min-hashes of other bytes. */
#include "base/hash.h"
#include "codec/floats.h"

enum {
    HASHES = 8,
    SHINGLE = 16,
    SAMPLES = 16,
    SAMPLE_SIGN = 0x8000,
    SAMPLE_MANTISSA = 7,
    CLOSE_COST = 6, /* Unrelated samples hardly ever average so few bits. */
    FLIP_COST = 11, /* About what a sample costs with no base at all. */
};

/* Each shingle is hashed once and competes in one of eight buckets. Once all have a small value,
 * nearly every shingle is dismissed with a single comparison. */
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

/* The sign, the exponent's low eight bits and seven of the mantissa, whatever the element. */
static uint16_t sample_of(uint64_t element, const struct mapping *mapping)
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
    struct mapping mapping = mapping_of(element);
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

/* The bits to code each sample of `a` from the one `turn` places on in `b`, grown by `growth`. */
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

/* The median change in magnitude: Adam's second moment grows as a whole. */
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

    /* A sample's own partner must tell it better, by a bit and a half, than the others do. */
    int growth = samples_growth(a, b);
    unsigned others = 0;

    for (size_t turn = 1; turn < SAMPLES; turn++)
        others += samples_cost(a, b, turn, growth);
    return samples_cost(a, b, 0, growth) + 3 * SAMPLES / 2 <= others / (SAMPLES - 1);
}
