/* Chooses a chunk's mapping by trying the candidates on a sample. The arithmetic is in integers,
 * so that every machine makes the same choice. */
#include "codec/floats.h"

enum {
    RUN = 16, /* Neighbouring elements sampled together. */
    SAMPLE_MIN = 512,
    BIT = 1 << 16,       /* The cost of one bit: costs are fixed-point numbers. */
    CONTEXT_MIN = 768,   /* A context with fewer elements would not pay for its table. */
    EXPONENTS = 1 << 11, /* How many exponents the widest type has. */
    FRAME_COST = 40,     /* Roughly the fewest bytes that the header and the states take. */
};

struct float_sample {
    struct float_coder *floats;
    size_t count, total; /* Elements in the sample, and in the chunk. */
};

/* Copies RUN elements from each equal part of the chunk. Offsets vary, to cover every column. */
static void sample_take(const struct float_sample *sample, const uint8_t *data, size_t width,
                        uint8_t *out)
{
    size_t runs = sample->count / RUN;

    if (sample->count == sample->total) {
        memcpy(out, data, sample->count * width);
        return;
    }
    for (size_t run = 0, stretch = sample->total / runs; run < runs; run++) {
        uint64_t place = (uint64_t)(uint32_t)(run * 0x9e3779b9U) * (stretch - RUN + 1) >> 32;

        memcpy(out + run * RUN * width, data + (run * stretch + place) * width, RUN * width);
    }
}

/* Returns value * log2(value) * BIT. The logarithm is accurate to about a thousandth. */
static uint64_t weighted_log(uint64_t value)
{
    if (!value)
        return 0;
    uint64_t whole = bit_length(value) - 1, part = (value * BIT >> whole) - BIT;
    uint64_t bend = part * (BIT - part) / BIT * (27720 - part * 10440 / BIT) / BIT;

    return value * (whole * BIT + part + bend);
}

/* Estimates the bytes that the whole chunk's symbols and tables would take, from the entropy of the
 * sample's keys. Only the bits of a key that are in `mask` count. */
static size_t keys_cost(const struct float_sample *sample, unsigned contexts, unsigned mask)
{
    uint32_t *counts = sample->floats->counts[0];
    const uint16_t *keys = sample->floats->keys;
    uint64_t cost = 0, used = 0;

    memset(counts, 0, sizeof *counts * contexts * SYMBOLS);
    for (size_t i = 0; i < sample->count; i++)
        counts[keys[i] & mask]++;
    for (unsigned context = 0; context < contexts; context++, counts += SYMBOLS) {
        uint64_t sum = 0, within = 0;
        uint32_t found[SYMBOLS];
        size_t kinds = 0;

        /* A branch on each count would mispredict. */
#pragma GCC unroll 4
        for (unsigned symbol = 0; symbol < SYMBOLS; symbol++) {
            found[kinds] = counts[symbol];
            kinds += counts[symbol] != 0;
        }
        for (size_t i = 0; i < kinds; i++) {
            sum += found[i];
            within += weighted_log(found[i]);
        }
        used += kinds;
        cost += max_u64(weighted_log(sum), within) - within;
    }
    /* A sample underestimates the entropy, by about 7/8 of a bit for each key that it uses. */
    cost = cost * sample->total + used * BIT * (sample->total - sample->count) * 7 / 8;
    return cost / sample->count / BIT / 8 + used * 3 / 2;
}

/* Splits the sample into floats->keys, and estimates the bytes of the chunk's noise and header. */
static size_t sample_split(const struct float_sample *sample, const struct float_mapping *mapping)
{
    struct float_coder *floats = sample->floats;
    struct float_splitter splitter = {.mapping = *mapping,
                                      .data = floats->sample,
                                      .base = floats->base_sample,
                                      .keys = floats->keys,
                                      .noise.next = floats->scratch};

    floats->kernels->split(&splitter, 0, sample->count);
    return (size_t)(splitter.noise.next - floats->scratch) * sample->total / sample->count +
           FRAME_COST;
}

/* Bins are a fraction of an exponent wide if the chunk is large enough to pay for their table, and
 * wider if the range of values needs that. */
static void bins_choose(struct float_mapping *mapping, const struct float_stats *stats,
                        size_t count)
{
    unsigned detail = count >= 32 * KIB ? 2 : count >= 2 * KIB ? 1 : 0;

    mapping->zeros = stats->zeros;
    mapping->signs = (unsigned)(stats->ones >> (8 * mapping->width - 1));
    if (!stats->most)
        return;
    uint64_t least = (stats->least + 1) >> mapping->shift << mapping->signs;
    uint64_t most = stats->most >> mapping->shift << mapping->signs | mapping->signs;
    unsigned above = mapping->mantissa + mapping->signs, below = mapping->shift + detail;

    mapping->noise = (unsigned)min_u64(above > below ? above - below : 0, 8 * mapping->width - 7);
    while ((most >> mapping->noise) - (least >> mapping->noise) >= BINS)
        mapping->noise++;
    mapping->lowest = least >> mapping->noise;
}

/* Gives each common exponent of the base a context. Rare ones share the first or the last. */
static void contexts_choose(struct float_mapping *mapping, const struct float_sample *sample)
{
    uint16_t counts[EXPONENTS] = {0};
    size_t enough = max_u64(CONTEXT_MIN * sample->count / sample->total, sample->count / 256);
    size_t low = EXPONENTS - 1, high = 0;

    for (size_t i = 0; i < sample->count; i++) {
        uint64_t base = element_load(sample->floats->base_sample, i, mapping->width);
        size_t exponent = (base & magnitude_mask(mapping->width)) >> mapping->mantissa;

        counts[exponent]++;
        low = min_u64(low, exponent);
        high = max_u64(high, exponent);
    }
    for (; high > low && counts[high] < enough; high--)
        counts[high - 1] += counts[high];
    for (; low < high && (counts[low] < enough || high - low >= CONTEXTS_MAX); low++)
        counts[low + 1] += counts[low];
    mapping->lowest = low;
    mapping->contexts = (unsigned)(high - low + 1);
}

/* Plans a delta, with several contexts only if they pay. Returns the estimated size. */
static size_t delta_choose(struct float_mapping *mapping, const struct float_sample *sample)
{
    mapping->delta = true;
    contexts_choose(mapping, sample);
    size_t rest = sample_split(sample, mapping);
    size_t apart = keys_cost(sample, mapping->contexts, KEYS - 1);
    size_t together = keys_cost(sample, 1, SYMBOLS - 1);

    if (together <= apart)
        mapping->contexts = 1;
    return rest + min_u64(apart, together);
}

/* Whether at least a quarter of the sample's 4- or 8-byte words repeat an earlier one. Shorter
 * words would repeat by chance. */
static bool sample_repeats(const uint8_t *sample, size_t size, const struct float_mapping *mapping)
{
    unsigned width = mapping->width == 4 && !mapping->shift ? 4 : 8;
    size_t count = min_u64(size / width, 1024), step = count ? size / width / count : 0;
    uint32_t seen[512] = {0};
    size_t repeats = 0;

    for (size_t i = 0; i < count; i++) {
        uint64_t hash = element_load(sample, i * step, width) * UINT64_C(0x9e3779b97f4a7c15);

        repeats += seen[hash >> 55] == (uint32_t)(hash >> 23);
        seen[hash >> 55] = (uint32_t)(hash >> 23);
    }
    return repeats >= count / 4;
}

/* Plans to code the chunk without a base, if it has these statistics. */
static void alone_choose(struct float_plan *plan, const struct codec_input *input,
                         const struct float_sample *sample, const struct float_stats *stats)
{
    struct float_mapping *mapping = &plan->mapping;

    *mapping = mapping_of(input->element);
    mapping->shift = (unsigned)__builtin_ctzll(stats->ones | (magnitude_mask(mapping->width) + 1));
    bins_choose(mapping, stats, sample->total);
    plan->size = sample_split(sample, mapping);
    plan->size = min_u64(plan->size + keys_cost(sample, 1, SYMBOLS - 1), input->size);
    plan->size_alone = plan->size;
}

void floats_plan(struct float_coder *floats, const struct codec_input *input,
                 struct float_plan *plan)
{
    struct float_mapping mapping = mapping_of(input->element);
    struct float_sample sample = {.floats = floats, .total = input->size / mapping.width};
    struct float_stats stats = {.least = UINT64_MAX};
    bool based = input->base && input->base_size == input->size;

    assert(sample.total);
    sample.count = min_u64(max_u64(sample.total / 64 / RUN * RUN, SAMPLE_MIN), SAMPLE_MAX);
    sample.count = min_u64(sample.count, sample.total);
    sample_take(&sample, input->data, mapping.width, floats->sample);
    /* All that a delta needs of the statistics is the shift, and one odd element settles that. */
    if (based)
        floats->kernels->scan(&stats, floats->sample, mapping.width, 0, sample.count);
    bool scanned = !(stats.ones & 1);
    if (scanned)
        floats->kernels->scan(&stats, input->data, mapping.width, 0, sample.total);

    *plan = (struct float_plan){.sample_size = sample.count * mapping.width};
    alone_choose(plan, input, &sample, &stats);
    mapping.shift = plan->mapping.shift;
    plan->repetitive = sample_repeats(floats->sample, plan->sample_size, &mapping);
    if (!based)
        return;

    sample_take(&sample, input->base, mapping.width, floats->base_sample);
    size_t size = delta_choose(&mapping, &sample);
    if (base_pays(input, size, plan->size_alone)) {
        plan->mapping = mapping;
        plan->size = size;
    } else if (!scanned) {
        floats->kernels->scan(&stats, input->data, mapping.width, 0, sample.total);
        alone_choose(plan, input, &sample, &stats);
    }
}
