/* Bytes are judged eight at a time. A lane is the bytes at one offset modulo 8, and the top lanes
 * are those of the floats' last bytes. */
#include "content/float_runs.h"

enum {
    LANES = 8,
    SAMPLE = 512,
    SAMPLES_MAX = 16,
    WORDS = SAMPLE / LANES,
    LOOK_EVERY = RUN_HEAD / 2,
    /* A level is a byte without its sign. Levels from WILD on are 128 and more in fp16, and 2^49
     * in fp32. They include the lower-case letters, and 31% of random bytes. */
    WILD = 0x58,
    USUAL = 0x20, /* 2^-63 in fp32. Below it lie most bytes of integers. */
    STREAK = 4,   /* So many tame floats in a row start a run. Padding and lengths have zeros. */
    /* The levels of neighbours differ by about 1 in bf16 and fp32, and by 7 in fp16. */
    STEP_NARROW = 3,
    STEP_WIDE = 14,
    FOREIGN_SHARE = 8, /* With more integers than that among them, floats gain nothing. */
    SLOT_BITS = 10,
    PROBES = 4, /* In each sample, the words that are looked for elsewhere. */
};

static_assert(LOOK_EVERY + SAMPLE < RUN_HEAD, "a run's start is still among the recent bytes");

#define EACH_LANE UINT64_C(0x0101010101010101)

static unsigned level_of(uint8_t byte)
{
    return byte & 0x7f;
}

/* Has 1 in each lane whose level is at least `level`. */
static uint64_t lanes_from(uint64_t word, unsigned level)
{
    return ((word & 0x7f * EACH_LANE) + (0x80 - level) * EACH_LANE) >> 7 & EACH_LANE;
}

static unsigned lane_of(uint64_t lanes, size_t lane)
{
    return lanes >> lane % LANES * 8 & 0xff;
}

/* Each member has a count for each lane of a sample. */
struct census {
    uint64_t filled; /* Bytes with a level above 0. Those that are not wild are tame. */
    uint64_t usual, wild;
    uint64_t flips; /* From wild to not, or back. Noise has many, and an image few. */
};

static struct census census_of(const uint8_t *sample)
{
    struct census census = {0};
    uint64_t before = lanes_from(load_le64(sample), WILD);

    for (size_t at = 0; at < SAMPLE; at += LANES) {
        uint64_t word = load_le64(sample + at), wild = lanes_from(word, WILD);

        census.filled += lanes_from(word, 1);
        census.usual += lanes_from(word, USUAL);
        census.wild += wild;
        census.flips += wild ^ before;
        before = wild;
    }
    return census;
}

/* The width of floats that have `top` as a top lane: the least whose other top lanes are alike. */
static size_t census_width(const struct census *census, size_t top)
{
    size_t width = LANES;

    for (; width > 2; width /= 2)
        for (size_t lane = top + width / 2; lane < top + LANES; lane += width)
            if (lane_of(census->wild, lane) ||
                4 * lane_of(census->filled, lane) < lane_of(census->filled, top))
                return width;
    return width;
}

/* ---- Where runs start and end ---- */

/* Dismisses text, compressed bytes and zeros at little cost. */
static bool may_be_floats(const uint8_t *sample)
{
    uint64_t any = 0, wild = 0;

    for (size_t at = 0; at < SAMPLE && wild != EACH_LANE; at += LANES) {
        any |= load_le64(sample + at);
        wild |= lanes_from(load_le64(sample + at), WILD);
    }
    return any & 0x80 * EACH_LANE && lanes_from(any, USUAL) & ~wild;
}

/* The likeliest top lane, or LANES if there is none. */
static size_t census_top(const struct census *census)
{
    size_t top = LANES;
    unsigned best = 0;

    for (size_t lane = 0; lane < LANES; lane++) {
        unsigned filled = lane_of(census->filled, lane), usual = lane_of(census->usual, lane);

        if (!lane_of(census->wild, lane) && filled >= WORDS / 4 && filled + usual > best) {
            best = filled + usual;
            top = lane;
        }
    }
    return top;
}

/* Starts a run if `recent` ends within one. */
static void run_look(struct run_finder *finder, const uint8_t recent[RUN_HEAD])
{
    const uint8_t *sample = recent + RUN_HEAD - SAMPLE;

    finder->done = 0;
    if (!may_be_floats(sample))
        return;
    struct census census = census_of(sample);
    size_t top = census_top(&census);
    if (top == LANES)
        return;
    size_t width = census_width(&census, top), at = RUN_HEAD - SAMPLE + top, streak = 0;
    while (at >= 2 * width && level_of(recent[at - width]) < WILD)
        at -= width;
    for (; at < RUN_HEAD && streak < STREAK; at += width)
        streak = level_of(recent[at]) ? streak + 1 : 0;
    if (streak < STREAK)
        return;
    finder->done = RUN_HEAD - (at + 1 - (STREAK + 1) * width);
    /* Only every other 16-bit float is watched, so that fp32 among them does not end the run. The
     * edges of that would be found at other places in each save. */
    finder->stride = (unsigned)max_u64(width, sizeof(float));
}

static void recent_add(uint8_t recent[RUN_HEAD], const uint8_t *data, size_t size)
{
    size_t added = min_u64(size, RUN_HEAD);

    memmove(recent, recent + added, RUN_HEAD - added);
    memcpy(recent + RUN_HEAD - added, data + size - added, added);
}

/* Returns how many bytes it passed: all, unless it has found a run. */
static size_t run_seek(struct run_finder *finder, const uint8_t *data, size_t size)
{
    size_t at = 0, noted = 0;

    while (at < size && !finder->stride) {
        size_t count = min_u64(size - at, LOOK_EVERY - finder->done);

        at += count;
        finder->done += count;
        if (finder->done < LOOK_EVERY)
            break;
        if (at < RUN_HEAD) {
            recent_add(finder->recent, data + noted, at - noted);
            noted = at;
        }
        run_look(finder, at < RUN_HEAD ? finder->recent : data + at - RUN_HEAD);
    }
    recent_add(finder->recent, data + noted, at - noted);
    return at;
}

/* Returns how many bytes come before the first wild one that is watched. */
static size_t run_follow(const struct run_finder *finder, const uint8_t *data, size_t size)
{
    const size_t stride = finder->stride;
    const uint64_t watched = stride == LANES ? 1 : UINT64_C(1) << 32 | 1;
    size_t at = stride - 1 - finder->done % stride;

    while (at + LANES <= size && !(lanes_from(load_le64(data + at), WILD) & watched))
        at += LANES;
    while (at < size && level_of(data[at]) < WILD)
        at += stride;
    return min_u64(at, size);
}

struct run_part run_finder_feed(struct run_finder *finder, const uint8_t *data, size_t size)
{
    assert(size);
    if (finder->stride) {
        struct run_part part = {.body = finder->done >= RUN_HEAD};

        part.done = part.body ? (finder->done - RUN_HEAD) % CHUNK_MAX : finder->done;
        size_t room = (part.body ? CHUNK_MAX : RUN_HEAD) - part.done;
        part.size = run_follow(finder, data, min_u64(size, room));
        if (part.size) {
            finder->done += part.size;
            recent_add(finder->recent, data, part.size);
            return part;
        }
        finder->stride = 0;
        finder->done = 0;
    }
    return (struct run_part){.size = run_seek(finder, data, size)};
}

/* ---- What a run holds ---- */

/* Whether the bytes below the top look like a mantissa: noise, perhaps with zeros for its end. The
 * first and the last byte of it may be anything, unless there is no other. */
static bool has_mantissa(const struct census *census, size_t width)
{
    size_t lowest = LANES - width, noisy = 0;

    while (lowest < LANES - 2 && !lane_of(census->filled, lowest))
        lowest++;
    for (size_t lane = lowest; lane < LANES - 1; lane++) {
        if (8 * lane_of(census->flips, lane) > lane_of(census->filled, LANES - 1))
            noisy++;
        else if (lane > lowest && lane < LANES - 2)
            return false;
    }
    return noisy;
}

static enum element sample_element(const uint8_t *sample, const struct census *census)
{
    size_t width = census_width(census, LANES - 1), count = 0, steps = 0, negative = 0;
    unsigned before = 0;

    if (!has_mantissa(census, width))
        return ELEMENT_BYTES;
    for (size_t at = width - 1; at < SAMPLE; at += width) {
        unsigned level = level_of(sample[at]);

        if (!level)
            continue;
        steps += count++ ? (size_t)abs((int)level - (int)before) : 0;
        negative += sample[at] != level;
        before = level;
    }
    if (steps >= STEP_WIDE * count)
        return ELEMENT_BYTES;
    /* Only the signs tell fp16 from small unsigned integers. */
    if (width == 2 && steps >= STEP_NARROW * count)
        return negative ? ELEMENT_F16 : ELEMENT_BYTES;
    if (2 * lane_of(census->usual, LANES - 1) < lane_of(census->filled, LANES - 1))
        return ELEMENT_BYTES;
    return width == 2 ? ELEMENT_BF16 : width == 4 ? ELEMENT_F32 : ELEMENT_F64;
}

static enum element samples_element(const uint8_t *samples, size_t count)
{
    size_t votes[ELEMENT_COUNT] = {0}, voters = 0, foreign = 0;
    enum element best = ELEMENT_F32;

    for (size_t i = 0; i < count; i++) {
        const uint8_t *sample = samples + i * SAMPLE;
        struct census census = census_of(sample);

        if (!census.filled)
            continue; /* Zeros suit any type. */
        enum element element = sample_element(sample, &census);
        voters++;
        votes[element]++;
        foreign += !lane_of(census.filled, LANES - 1);
        if (element != ELEMENT_BYTES && votes[element] > votes[best])
            best = element;
    }
    return 2 * votes[ELEMENT_BYTES] < voters && FOREIGN_SHARE * foreign <= voters ? best
                                                                                  : ELEMENT_BYTES;
}

static size_t slot_of(uint64_t word)
{
    return word * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SLOT_BITS);
}

/* Whether over half of the words come more than once, as in a table whose rows repeat. zstd finds
 * those and the float coder does not. Words with zeros repeat by chance, so they are passed over.
 */
static bool range_repeats(struct chunk *chunk, size_t skip, size_t size, const uint8_t *samples,
                          size_t count)
{
    uint64_t probes[1 << SLOT_BITS] = {0};
    uint32_t found[1 << SLOT_BITS] = {0};
    uint8_t block[16 * KIB];
    size_t probed = 0, repeated = 0;

    for (size_t at = 0; at < count * SAMPLE; at += SAMPLE / PROBES) {
        uint64_t word = load_le64(samples + at);
        if (__builtin_popcountll(lanes_from(word, 1)) >= LANES - 1)
            probes[slot_of(word)] = word;
    }
    for (size_t done = 0, part; done < size; done += part) {
        part = min_u64(size - done, sizeof block);
        if (chunk_read(chunk, block, part, skip + done))
            return true;
        for (size_t at = 0; at + LANES <= part; at += LANES) {
            uint64_t word = load_le64(block + at);
            if (probes[slot_of(word)] == word)
                found[slot_of(word)]++;
        }
    }
    for (size_t slot = 0; slot < COUNT_OF(probes); slot++) {
        probed += probes[slot] != 0;
        repeated += probes[slot] && found[slot] > 1;
    }
    return probed >= count && 2 * repeated > probed;
}

enum element run_element(struct chunk *chunk, size_t skip, size_t size)
{
    uint8_t samples[SAMPLES_MAX * SAMPLE];
    size_t count = min_u64(size / RUN_HEAD, SAMPLES_MAX), part = size / count;

    for (size_t i = 0; i < count; i++) {
        /* The places vary, or they would all lie in the same columns of a matrix. */
        size_t place = i * part + (part - SAMPLE) * (i * 7 % count) / count;
        if (chunk_read(chunk, samples + i * SAMPLE, SAMPLE, skip + place - place % LANES))
            return ELEMENT_BYTES;
    }
    enum element element = samples_element(samples, count);
    return element == ELEMENT_BYTES || range_repeats(chunk, skip, size, samples, count)
               ? ELEMENT_BYTES
               : element;
}
