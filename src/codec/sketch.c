/* Makes and compares sketches: sixteen sampled elements for floats, eight min-hashes for bytes. */
#include "base/hash.h"
#include "codec/cast.h"
#include "codec/floats.h"

#include <math.h>

enum {
    HASHES = 8,
    SHINGLE = 16, /* The length of the overlapping runs of bytes that are hashed. */
    SAMPLES = 16,
    SAMPLE_SIGN = 0x8000,
    SAMPLE_MANTISSA = 7,
    CLOSE_COST = 6, /* Bits for each sample. Unrelated chunks almost never average so few. */
    FLIP_COST = 11, /* Bits for a flipped sign: about what a sample costs without a base. */
    KINSHIP_PROMISING = 3 * SAMPLES / 2,
    ORDER_BITS = SAMPLES + SAMPLES / 2,
    UNSURE_BITS = 5,
    TWIN_MISSES_MAX = 1,
};

static_assert(SKETCH_ORDERS == 1 << UNSURE_BITS, "each choice of unsure bits is an order");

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

/* The loops over these have no branches, so that compilers make vector code of them. */
struct samples {
    int16_t signs[SAMPLES], magnitudes[SAMPLES];
};

static struct samples samples_of(const struct sketch *sketch)
{
    struct samples samples;

    for (size_t i = 0; i < SAMPLES; i++) {
        uint16_t sample = load_le16(sketch->bytes + 2 * i);

        samples.signs[i] = (int16_t)(sample / SAMPLE_SIGN);
        samples.magnitudes[i] = (int16_t)(sample % SAMPLE_SIGN);
    }
    return samples;
}

/* 0 for no change, and else one more than its length in bits, which a float's exponent tells. */
static int change_cost(int change)
{
    float real = (float)change;
    int32_t bits;

    memcpy(&bits, &real, sizeof bits);
    return ((bits >> 23 & 0xff) - 125) & -(change != 0);
}

/* The bits needed to code every sample of `a` against that of `b` plus `growth`. */
static int samples_cost(const struct samples *a, const struct samples *b, int growth)
{
    int cost = 0;

    for (size_t i = 0; i < SAMPLES; i++) {
        int flipped = -(a->signs[i] ^ b->signs[i]);

        cost += (FLIP_COST & flipped) |
                (change_cost(a->magnitudes[i] - b->magnitudes[i] - growth) & ~flipped);
    }
    return cost;
}

/* The median change in magnitude. In Adam's second moment, all elements grow together. */
static int samples_growth(const struct samples *a, const struct samples *b)
{
    int16_t changes[SAMPLES], below[SAMPLES] = {0};
    int16_t median = INT16_MIN;

    for (size_t i = 0; i < SAMPLES; i++)
        changes[i] = (int16_t)(a->magnitudes[i] - b->magnitudes[i]);
    for (size_t other = 0; other < SAMPLES; other++)
        for (size_t i = 0; i < SAMPLES; i++)
            below[i] = (int16_t)(below[i] + (changes[other] < changes[i]));
    for (size_t i = 0; i < SAMPLES; i++) {
        int16_t low = (int16_t)(below[i] <= SAMPLES / 2 ? changes[i] : INT16_MIN);

        median = (int16_t)(low > median ? low : median);
    }
    return median;
}

unsigned sketch_distance(enum element element, const struct sketch *a, const struct sketch *b)
{
    unsigned distance = 0;

    if (element != ELEMENT_BYTES) {
        struct samples ours = samples_of(a), theirs = samples_of(b);
        int growth = samples_growth(&ours, &theirs), plain = samples_cost(&ours, &theirs, 0);
        int grown = samples_cost(&ours, &theirs, growth) + 2 * change_cost(growth);

        return (unsigned)(plain < grown ? plain : grown);
    }
    for (size_t i = 0; i < HASHES; i++)
        if (load_le32(a->bytes + 4 * i) != load_le32(b->bytes + 4 * i))
            distance += SKETCH_DISTANCE_MAX / HASHES;
    return distance;
}

int sketch_kinship(const struct sketch *a, const struct sketch *b)
{
    struct samples ours = samples_of(a), theirs = samples_of(b);
    int growth = samples_growth(&ours, &theirs), others = 0;
    const struct sketch twice[] = {*b, *b};

    for (size_t turn = 1; turn < SAMPLES; turn++) {
        struct sketch turned;

        memcpy(&turned, (const uint8_t *)twice + 2 * turn, sizeof turned);
        struct samples shifted = samples_of(&turned);
        others += samples_cost(&ours, &shifted, growth);
    }
    return others / (SAMPLES - 1) - samples_cost(&ours, &theirs, growth);
}

bool sketch_promising(enum element element, const struct sketch *a, const struct sketch *b)
{
    if (element == ELEMENT_BYTES)
        return sketch_distance(element, a, b) <= SKETCH_DISTANCE_MAX / HASHES * (HASHES - 2);
    struct samples ours = samples_of(a), theirs = samples_of(b);

    return samples_cost(&ours, &theirs, 0) <= CLOSE_COST * SAMPLES ||
           sketch_kinship(a, b) >= KINSHIP_PROMISING;
}

/* A master's sample lacks the bits that decide its rounding, so the copy's may be one more. */
bool sketch_twins(enum element element, const struct sketch *a, enum element twin,
                  const struct sketch *b)
{
    const struct sketch *master = element == ELEMENT_F32 ? a : b, *copy = master == a ? b : a;
    enum element narrow = element == ELEMENT_F32 ? twin : element;
    struct float_mapping mapping = mapping_of(narrow);
    unsigned misses = 0;

    for (size_t i = 0; i < SAMPLES; i++) {
        uint32_t bits = (uint32_t)load_le16(master->bytes + 2 * i) << 16;
        uint16_t rounded = narrow == ELEMENT_F16 ? round_to_half(bits) : round_to_bfloat(bits);

        misses += (uint16_t)(load_le16(copy->bytes + 2 * i) - sample_of(rounded, &mapping)) > 1;
    }
    /* Equal samples, as of zeros, are common among strangers, and such chunks are small anyway. */
    return misses <= TWIN_MISSES_MAX && sketch_order(master);
}

/* A sample as an integer that rises with its value. */
static int16_t sample_level(const struct sketch *sketch, size_t index)
{
    int sample = load_le16(sketch->bytes + 2 * index);

    return (int16_t)((sample % SAMPLE_SIGN) ^ -(sample / SAMPLE_SIGN));
}

/* For each sample, how many are lower less how many are higher. */
static void samples_rank(const struct sketch *sketch, int16_t *restrict ranks)
{
    int16_t values[SAMPLES];

    for (size_t i = 0; i < SAMPLES; i++) {
        values[i] = sample_level(sketch, i);
        ranks[i] = 0;
    }
    for (size_t other = 0; other < SAMPLES; other++)
        for (size_t i = 0; i < SAMPLES; i++)
            ranks[i] =
                (int16_t)(ranks[i] + (values[other] < values[i]) - (values[other] > values[i]));
}

int sketch_correlation(const struct sketch *a, const struct sketch *b)
{
    int16_t ours[SAMPLES], theirs[SAMPLES];
    int sum = 0;

    samples_rank(a, ours);
    samples_rank(b, theirs);
    for (size_t i = 0; i < SAMPLES; i++)
        sum += ours[i] * theirs[i];
    return 100 * sum / (SAMPLES * (SAMPLES * SAMPLES - 1) / 3);
}

/* Each bit of an order compares a sample with the next, or with the opposite one. Unlike their
 * signs, that also tells positive tensors apart, and growth does not change it. */
static size_t order_rival(size_t bit)
{
    return (bit + (bit < SAMPLES ? 1 : SAMPLES / 2)) % SAMPLES;
}

uint32_t sketch_order(const struct sketch *sketch)
{
    uint32_t order = 0;

#pragma GCC unroll 24
    for (size_t bit = 0; bit < ORDER_BITS; bit++) {
        bool greater = sample_level(sketch, bit % SAMPLES) > sample_level(sketch, order_rival(bit));

        order |= (uint32_t)greater << bit;
    }
    return order;
}

/* A sample as a number, up to a factor that all share. */
static double sample_value(const struct sketch *sketch, size_t index)
{
    uint64_t sample = load_le16(sketch->bytes + 2 * index);
    uint64_t bits = sample / SAMPLE_SIGN << 63 | UINT64_C(1) << 62 |
                    sample % SAMPLE_SIGN << (52 - SAMPLE_MANTISSA);
    double value;

    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The comparisons with the smallest gaps are the likeliest to have gone the other way. */
void sketch_near_orders(const struct sketch *sketch, uint32_t orders[SKETCH_ORDERS])
{
    double gaps[ORDER_BITS];

    for (size_t bit = 0; bit < ORDER_BITS; bit++)
        gaps[bit] =
            fabs(sample_value(sketch, bit % SAMPLES) - sample_value(sketch, order_rival(bit)));
    orders[0] = sketch_order(sketch);
    for (size_t count = 1; count < SKETCH_ORDERS; count *= 2) {
        size_t least = 0;

        for (size_t bit = 1; bit < ORDER_BITS; bit++)
            least = gaps[bit] < gaps[least] ? bit : least;
        gaps[least] = INFINITY;
        for (size_t i = 0; i < count; i++)
            orders[count + i] = orders[i] ^ UINT32_C(1) << least;
    }
}
