/* The vector kernels give the bytes of the portable ones, also in place and on damaged input.
 *
 * It prints digests of all results, which must be the same on every processor. It uses no library,
 * so that scripts/test can build it for Arm. */
#include "elements.h"

#include <sys/mman.h>

#define REQUIRE(condition) ((condition) ? (void)0 : failure(#condition, __LINE__))

enum { DAMAGES = 12 };

/* Each buffer ends before a page that cannot be touched, as no sanitizer runs under qemu. */
enum buffer_name { BASE, DATA, CODED, FIRST, SECOND, BUFFER_COUNT };

static struct {
    struct float_coder portable, vector;
    uint8_t *ends[BUFFER_COUNT];
    uint64_t seed, digest;
    unsigned deltas, refusals;
} test;

static void failure(const char *condition, int line)
{
    fprintf(stderr, "test_kernels.c:%d: %s is false at seed %" PRIx64 "\n", line, condition,
            test.seed);
    exit(1);
}

static void buffers_map(void)
{
    for (size_t i = 0; i < BUFFER_COUNT; i++) {
        uint8_t *pages = mmap(NULL, 3 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        REQUIRE(pages != MAP_FAILED && !mprotect(pages, 2 * MIB, PROT_READ | PROT_WRITE));
        test.ends[i] = pages + 2 * MIB;
    }
}

static uint8_t *buffer_of(enum buffer_name name, size_t size)
{
    return test.ends[name] - CODEC_SLACK - size;
}

static size_t pick(size_t count)
{
    return random_next(&test.seed) % count;
}

static void digest_add(const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        test.digest = (test.digest ^ bytes[i]) * UINT64_C(0x100000001b3);
}

/* The decoder's output and base have no slack. */
static uint8_t *tight_buffer_of(enum buffer_name name, size_t size)
{
    return test.ends[name] - size;
}

/* Leaves the result in the tight buffer of FIRST. */
static bool decode_all_ways(struct codec_coded coded, size_t size)
{
    uint8_t *first = tight_buffer_of(FIRST, size), *second = tight_buffer_of(SECOND, size);
    const uint8_t *base = coded.base;
    bool whole = floats_decode(&test.portable, &coded, first, size);

    for (unsigned way = 0; way < (base ? 3 : 1); way++) {
        if (way)
            coded.base = memcpy(second, base, size);
        else
            memset(second, 0x55, size);
        REQUIRE(floats_decode(way < 2 ? &test.vector : &test.portable, &coded, second, size) ==
                whole);
        REQUIRE(!whole || memcmp(first, second, size) == 0);
    }
    digest_add(first, whole ? size : 0);
    test.refusals += !whole;
    return whole;
}

/* Varies what the writer is free to choose: the lanes, and the width of the bins. */
static void plan_vary(struct float_plan *plan)
{
    struct float_mapping *mapping = &plan->mapping;

    plan->size = (2 * KIB) << pick(7);
    if (!mapping->delta && pick(2)) {
        unsigned more = (unsigned)pick(8 * mapping->width - 6 - mapping->noise);

        mapping->noise += more;
        mapping->lowest >>= more;
    }
}

static void damage_try(struct codec_coded coded, size_t size)
{
    uint8_t *bytes = buffer_of(CODED, coded.size);
    size_t place = pick(pick(4) ? coded.size : 10), cut = pick(coded.size);
    uint8_t flips = (uint8_t)(1 + pick(255));

    bytes[place] ^= flips;
    decode_all_ways(coded, size);
    bytes[place] ^= flips;

    coded.data = memcpy(buffer_of(DATA, cut), bytes, cut);
    coded.size = cut;
    REQUIRE(!decode_all_ways(coded, size));
}

/* Overwrites DATA. */
static void input_try(const struct codec_input *input)
{
    uint8_t *first = buffer_of(FIRST, input->size), *second = buffer_of(SECOND, input->size);
    struct float_plan plan, other;

    floats_plan(&test.portable, input, &plan);
    floats_plan(&test.vector, input, &other);
    REQUIRE(plan.size == other.size && plan.size_alone == other.size_alone);
    REQUIRE(plan.mapping.zeros == other.mapping.zeros &&
            plan.mapping.lowest == other.mapping.lowest);
    plan_vary(&plan);
    size_t size = floats_encode(&test.portable, input, &plan, first);
    REQUIRE(floats_encode(&test.vector, input, &plan, second) == size);
    REQUIRE(memcmp(first, second, size) == 0);
    if (!size)
        return;
    digest_add(first, size);
    test.deltas += plan.mapping.delta;

    struct codec_coded coded = {METHOD_FLOAT,
                                input->element,
                                memcpy(buffer_of(CODED, size), first, size),
                                size,
                                plan.mapping.delta ? input->base : NULL,
                                input->size};
    REQUIRE(decode_all_ways(coded, input->size));
    REQUIRE(memcmp(tight_buffer_of(FIRST, input->size), input->data, input->size) == 0);
    for (size_t i = 0; i < DAMAGES && i * input->size < 64 * KIB; i++)
        damage_try(coded, input->size);
}

/* Tries a chunk alone, and then as the base of one that moved. Some have a stretch of unrelated
 * elements, which have the longest noise. */
static void shape_try(enum element element, enum shape shape, size_t size)
{
    uint8_t *base = elements_fill(&test.seed, element, shape, buffer_of(BASE, size), size);
    uint8_t *data = buffer_of(DATA, size);
    unsigned percent = 1 + (unsigned)pick(100), bits = 8 * mapping_of(element).width;
    unsigned reach = (unsigned)pick(bits - 2);

    input_try(&(struct codec_input){element, base, size, NULL, 0, .min_gain = 0});
    elements_move(&test.seed, element, memcpy(data, base, size), size, percent, reach);
    if (size > 4 * KIB && pick(2))
        elements_fill(&test.seed, element, NOISE, data + pick(size - 256), 200);
    input_try(&(struct codec_input){element, data, size, base, size, .min_gain = 0});
}

int main(void)
{
    buffers_map();
    test.portable.kernels = &kernels_portable;
    test.vector.kernels = kernels_vector();
#ifdef __aarch64__
    REQUIRE(test.vector.kernels);
#endif
    if (!test.vector.kernels)
        test.vector.kernels = &kernels_portable;

    for (enum element element = ELEMENT_BYTES + 1; element < ELEMENT_COUNT; element++) {
        for (enum shape shape = 0; shape < SHAPE_COUNT; shape++)
            for (size_t size = 64; size <= 64 * KIB; size *= 2)
                shape_try(element, shape, size + pick(size));
        shape_try(element, WEIGHTS, CODEC_INPUT_MAX);
        REQUIRE(test.deltas >= 30 * element && test.refusals >= 500 * element);
        printf("element %d: %016" PRIx64 ", %u deltas, %u refusals\n", element, test.digest,
               test.deltas, test.refusals);
    }
    return 0;
}
