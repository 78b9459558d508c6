/* Chooses a chunk's mapping by trying the candidates on a sample. The arithmetic is in integers,
 * so that every machine makes the same choice. */
#include "codec/floats.h"

#include <assert.h>

enum {
    RUN = 16, /* Neighbouring elements sampled together. */
    SAMPLE_MIN = 512,
    BIT = 1 << 16,       /* Costs are in fractions of a bit. */
    CONTEXT_MIN = 768,   /* Elements that make a table of their own worth its bytes. */
    EXPONENTS = 1 << 11, /* Of the widest element. */
    FRAME_COST = 40,     /* Bytes of header and states, at the least. */
};

struct sample {
    struct floats *floats;
    size_t count, total; /* Elements in the sample, and in the chunk. */
};

/* Takes a run from each stretch of the chunk, at a varying place so as to miss no column. */
static void sample_take(const struct sample *sample, const uint8_t *data, size_t width,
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

/* value * log2(value), to about a thousandth of a bit for each. */
static uint64_t weighted_log(uint64_t value)
{
    if (!value)
        return 0;
    uint64_t whole = bit_length(value) - 1, part = (value * BIT >> whole) - BIT;
    uint64_t bend = part * (BIT - part) / BIT * (27720 - part * 10440 / BIT) / BIT;

    return value * (whole * BIT + part + bend);
}

/* The bytes that the whole chunk's symbols and tables would take, judging by the sample's keys
 * with only the bits of `mask`. */
static size_t keys_cost(const struct sample *sample, unsigned contexts, unsigned mask)
{
    uint32_t *counts = sample->floats->counts[0];
    const uint16_t *keys = sample->floats->keys;
    uint64_t cost = 0, used = 0;

    memset(counts, 0, sizeof *counts * contexts * SYMBOLS);
    for (size_t i = 0; i < sample->count; i++)
        counts[keys[i] & mask]++;
    for (unsigned context = 0; context < contexts; context++, counts += SYMBOLS) {
        uint64_t sum = 0, within = 0;

        for (unsigned symbol = 0; symbol < SYMBOLS; symbol++) {
            if (!counts[symbol])
                continue;
            sum += counts[symbol];
            within += weighted_log(counts[symbol]);
            used++;
        }
        cost += max_u64(weighted_log(sum), within) - within;
    }
    /* A sample fits its own counts better than the chunk will, by most of a bit for each count. */
    cost = cost * sample->total + used * BIT * (sample->total - sample->count) * 7 / 8;
    return cost / sample->count / BIT / 8 + used * 3 / 2;
}

/* Leaves the sample's keys, and returns the bytes that the chunk would take besides symbols. */
static size_t sample_split(const struct sample *sample, const struct mapping *mapping)
{
    struct floats *floats = sample->floats;
    struct splitter splitter = {
        *mapping, floats->sample, floats->base_sample, floats->keys, {.next = floats->scratch}};

    floats->kernels->split(&splitter, 0, sample->count);
    return (size_t)(splitter.noise.next - floats->scratch) * sample->total / sample->count +
           FRAME_COST;
}

/* Bins are a fraction of an exponent wide if the chunk is large enough to pay for their table, and
 * wider if the range of values needs that. */
static void bins_choose(struct mapping *mapping, const struct survey *survey, size_t count)
{
    unsigned detail = count >= 32 * KIB ? 2 : count >= 2 * KIB ? 1 : 0;

    mapping->zeros = survey->zeros;
    mapping->signs = (unsigned)(survey->ones >> (8 * mapping->width - 1));
    if (!survey->most)
        return;
    uint64_t least = (survey->least + 1) >> mapping->shift << mapping->signs;
    uint64_t most = survey->most >> mapping->shift << mapping->signs | mapping->signs;
    unsigned above = mapping->mantissa + mapping->signs, below = mapping->shift + detail;

    mapping->noise = (unsigned)min_u64(above > below ? above - below : 0, 8 * mapping->width - 7);
    while ((most >> mapping->noise) - (least >> mapping->noise) >= BINS)
        mapping->noise++;
    mapping->lowest = least >> mapping->noise;
}

/* One context for each of the base's common exponents. The rare ones join the first or the last. */
static void contexts_choose(struct mapping *mapping, const struct sample *sample)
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

/* Returns the estimated size. */
static size_t delta_choose(struct mapping *mapping, const struct sample *sample)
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

/* Whether a quarter of the sample's words were seen before in it. A word is long enough that noise
 * does not recur by chance. */
static bool sample_repeats(const uint8_t *sample, size_t size, const struct mapping *mapping)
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

void floats_plan(struct floats *floats, const struct codec_input *input, struct plan *plan)
{
    struct mapping mapping = mapping_of(input->element);
    struct sample sample = {.floats = floats, .total = input->size / mapping.width};
    struct survey survey = {.least = UINT64_MAX};

    assert(sample.total);
    sample.count = min_u64(max_u64(sample.total / 64 / RUN * RUN, SAMPLE_MIN), SAMPLE_MAX);
    sample.count = min_u64(sample.count, sample.total);
    floats->kernels->survey(&survey, input->data, mapping.width, 0, sample.total);
    mapping.shift = (unsigned)__builtin_ctzll(survey.ones | (magnitude_mask(mapping.width) + 1));
    sample_take(&sample, input->data, mapping.width, floats->sample);

    *plan = (struct plan){.mapping = mapping, .sample_size = sample.count * mapping.width};
    plan->repetitive = sample_repeats(floats->sample, plan->sample_size, &mapping);
    bins_choose(&plan->mapping, &survey, sample.total);
    plan->size = sample_split(&sample, &plan->mapping);
    plan->size = min_u64(plan->size + keys_cost(&sample, 1, SYMBOLS - 1), input->size);
    plan->size_alone = plan->size;
    if (!input->base || input->base_size != input->size)
        return;

    sample_take(&sample, input->base, mapping.width, floats->base_sample);
    size_t size = delta_choose(&mapping, &sample);
    if (base_pays(input, size, plan->size_alone)) {
        plan->mapping = mapping;
        plan->size = size;
    }
}
