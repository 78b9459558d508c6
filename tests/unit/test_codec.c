/* The codec gives back every byte, its kernel sets agree, and its sizes are near the entropy. */
#include "base/error.h"
#include "elements.h"
#include "store/cdc.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <cmocka.h>

struct fixture {
    struct codec *fastest, *portable;
    uint64_t seed;
    unsigned methods; /* A bit for each that was decoded with a base. */
};

/* Exactly the promised slack, so that the sanitizer sees any access beyond it. */
static uint8_t *padded(size_t size)
{
    uint8_t *data = calloc(1, size + CODEC_SLACK);

    if (!data)
        abort();
    return data;
}

static uint8_t *chunk_make(struct fixture *f, enum element element, enum shape shape, size_t size)
{
    return elements_fill(&f->seed, element, shape, padded(size), size);
}

static uint8_t *chunk_move(struct fixture *f, enum element element, const uint8_t *base,
                           size_t size, unsigned percent, unsigned reach)
{
    return elements_move(&f->seed, element, memcpy(padded(size), base, size), size, percent, reach);
}

static struct codec_coded coded_of(const struct codec_input *input,
                                   const struct codec_output *output, const uint8_t *out)
{
    return (struct codec_coded){output->method,
                                input->element,
                                output->method == METHOD_RAW ? input->data : out,
                                output->size,
                                output->used_base ? input->base : NULL,
                                input->base_size};
}

/* Room for a chunk that ends at a page which cannot be touched, or else starts after one. Unlike a
 * sanitizer, that also watches libzstd. Each `index` has its own. */
static uint8_t *guarded(unsigned index, size_t size, bool at_end)
{
    static uint8_t *rooms[2];

    if (!rooms[index]) {
        uint8_t *pages =
            mmap(NULL, 3 * CODEC_INPUT_MAX, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_true(pages != MAP_FAILED);
        rooms[index] = pages + CODEC_INPUT_MAX;
        assert_int_equal(mprotect(rooms[index], CODEC_INPUT_MAX, PROT_READ | PROT_WRITE), 0);
    }
    return rooms[index] + (at_end ? CODEC_INPUT_MAX - size : 0);
}

/* Decodes with no slack around the output or the base, and in place too. */
static void decode_guarded(struct codec *codec, struct codec_coded coded, bool at_end,
                           const uint8_t *expected, size_t size, int error)
{
    uint8_t *outs[] = {guarded(0, size, at_end), guarded(1, coded.base_size, at_end)};
    bool in_place = coded.base && coded.base_size == size && codec_decodes_in_place(coded.method);

    if (coded.base)
        coded.base = memcpy(outs[1], coded.base, coded.base_size);
    for (size_t i = 0; i <= in_place; i++) {
        assert_int_equal(codec_decode(codec, &coded, outs[i], size), error);
        assert_true(error || memcmp(outs[i], expected, size) == 0);
    }
}

/* Both kernel sets must give the same verdict and bytes. Leaves them in `out`. */
static int decode_both(struct fixture *f, struct codec_coded coded, uint8_t *out, size_t size)
{
    uint8_t *copy = memcpy(padded(coded.size), coded.data, coded.size);

    coded.data = copy;
    int error = codec_decode(f->fastest, &coded, out, size);
    assert_true(!error || error == -EDAMAGED);
    decode_guarded(f->portable, coded, true, out, size, error);
    decode_guarded(f->fastest, coded, true, out, size, error);
    decode_guarded(f->fastest, coded, false, out, size, error);
    f->methods |= coded.base ? 1U << coded.method : 0;
    free(copy);
    return error;
}

static struct codec_output round_trip(struct fixture *f, struct codec_input input)
{
    uint8_t *first = padded(input.size), *second = padded(input.size);
    struct codec_output output, other;

    assert_int_equal(codec_encode(f->fastest, &input, first, &output), 0);
    assert_int_equal(codec_encode(f->portable, &input, second, &other), 0);
    assert_in_range(output.size, 1, output.size_alone);
    assert_in_range(output.size_alone, 1, input.size);
    assert_int_equal(output.method, other.method);
    assert_int_equal(output.size, other.size);
    assert_true(output.method == METHOD_RAW || memcmp(first, second, output.size) == 0);
    assert_int_equal(decode_both(f, coded_of(&input, &output, first), second, input.size), 0);
    assert_true(memcmp(second, input.data, input.size) == 0);
    free(first);
    free(second);
    return output;
}

static struct codec_input input_of(enum element element, const uint8_t *data, const uint8_t *base,
                                   size_t size)
{
    return (struct codec_input){element, data, size, base, base ? size : 0, .min_gain = 2};
}

static void shape_round_trip(struct fixture *f, enum element element, enum shape shape, size_t size)
{
    unsigned reach = random_next(&f->seed) % (8 * (uint64_t)mapping_for(element).width);
    uint8_t *base = chunk_make(f, element, shape, size);
    uint8_t *data = chunk_move(f, element, base, size, 1 + random_next(&f->seed) % 100, reach);

    round_trip(f, input_of(element, base, NULL, size));
    round_trip(f, input_of(element, data, base, size));
    round_trip(f, input_of(element, base, data, size));
    free(base);
    free(data);
}

static void test_every_element_shape_and_size_comes_back(void **state)
{
    struct fixture *f = *state;

    for (enum element element = 0; element < ELEMENT_COUNT; element++) {
        for (enum shape shape = 0; shape < SHAPE_COUNT; shape++)
            for (unsigned bits = 0; bits <= 16; bits++)
                shape_round_trip(f, element, shape,
                                 (1U << bits) + (random_next(&f->seed) & low_bits(bits)));
        /* With these, the vector kernels go to the very end. */
        for (enum shape shape = 0; shape < SHAPE_COUNT; shape++)
            for (size_t size = 256; size <= 256 * KIB; size *= 4)
                shape_round_trip(f, element, shape, size);
        shape_round_trip(f, element, SPECIAL, CODEC_INPUT_MAX);
    }
    assert_int_equal(f->methods, 1 << METHOD_ZSTD | 1 << METHOD_FLOAT | 1 << METHOD_SPARSE);
}

static void test_every_16_bit_pattern_comes_back(void **state)
{
    struct fixture *f = *state;
    const size_t size = 512 * KIB;

    for (enum element element = ELEMENT_F16; element <= ELEMENT_BF16; element++) {
        uint8_t *base = chunk_make(f, element, WEIGHTS, size);
        uint8_t *data = chunk_move(f, element, base, size, 50, 2);

        for (size_t pattern = 0; pattern <= UINT16_MAX; pattern++)
            element_set(data, 4 * pattern, 2, pattern);
        assert_int_equal(round_trip(f, input_of(element, data, NULL, size)).method, METHOD_FLOAT);
        assert_true(round_trip(f, input_of(element, data, base, size)).used_base);
        assert_true(round_trip(f, input_of(element, base, data, size)).used_base);
        free(base);
        free(data);
    }
}

static void test_sizes_are_near_the_entropy(void **state)
{
    static const struct {
        enum element element;
        enum shape shape;
        double bits; /* For each element. */
    } cases[] = {
        {ELEMENT_F8_E4M3, WEIGHTS, 6.0}, {ELEMENT_F8_E5M2, WEIGHTS, 5.0},
        {ELEMENT_F16, WEIGHTS, 13.0},    {ELEMENT_BF16, WEIGHTS, 10.0},
        {ELEMENT_F32, WEIGHTS, 26.0},    {ELEMENT_F64, WEIGHTS, 55.0},
        {ELEMENT_F32, POSITIVE, 25.0},   {ELEMENT_F32, ROUNDED, 10.0},
        {ELEMENT_F32, SPARSE, 7.35},     {ELEMENT_F32, CONSTANT, 0.01},
    };
    const size_t size = 256 * KIB;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint8_t *data = chunk_make(*state, cases[i].element, cases[i].shape, size);
        size_t count = size / mapping_of(cases[i].element).width;

        assert_in_range(round_trip(*state, input_of(cases[i].element, data, NULL, size)).size, 1,
                        (size_t)(cases[i].bits * 1.015 * (double)count / 8));
        free(data);
    }
}

static void test_a_causal_mask_costs_next_to_nothing(void **state)
{
    const size_t side = 256, size = 4 * side * side;
    uint8_t *data = padded(size);

    for (size_t i = 0; i < side * side; i++)
        element_set(data, i, 4, i % side > i / side ? 0xff800000 : 0);
    assert_in_range(round_trip(*state, input_of(ELEMENT_F32, data, NULL, size)).size, 1,
                    size / 100);
    free(data);
}

static void test_rare_small_steps_cost_their_entropy(void **state)
{
    uint8_t *base = chunk_make(*state, ELEMENT_BF16, WEIGHTS, MIB);
    uint8_t *data = chunk_move(*state, ELEMENT_BF16, base, MIB, 1, 0);
    struct codec_output output = round_trip(*state, input_of(ELEMENT_BF16, data, base, MIB));

    assert_in_range(output.size, 1, MIB * 62 / 10000); /* The entropy is 0.57%. */
    assert_in_range(output.size_alone, MIB * 61 / 100, MIB * 64 / 100);
    free(base);
    free(data);
}

static void test_a_base_is_used_only_if_it_gains_enough(void **state)
{
    const size_t size = 64 * KIB;
    uint8_t *base = chunk_make(*state, ELEMENT_F32, WEIGHTS, size);
    uint8_t *near = chunk_move(*state, ELEMENT_F32, base, size, 100, 18);
    uint8_t *unrelated = chunk_make(*state, ELEMENT_F32, WEIGHTS, size);
    struct codec_input input = input_of(ELEMENT_F32, near, base, size);

    assert_true(round_trip(*state, input).used_base);
    input.min_gain = 40;
    assert_false(round_trip(*state, input).used_base);
    input.min_gain = 0;
    input.base_size--;
    assert_false(round_trip(*state, input).used_base);
    assert_false(round_trip(*state, input_of(ELEMENT_F32, unrelated, base, size)).used_base);
    assert_false(round_trip(*state, input_of(ELEMENT_BYTES, unrelated, base, size)).used_base);
    free(base);
    free(near);
    free(unrelated);
}

static void test_edited_bytes_cost_their_differences(void **state)
{
    for (size_t size = 4 * KIB; size <= MIB; size *= 4) {
        uint8_t *base = chunk_make(*state, ELEMENT_BYTES, NOISE, size), *data = padded(size);
        struct sketch ours, theirs;

        /* It starts like a zstd dictionary, and must still be taken as plain bytes. */
        store_le32(base, 0xec30a437);
        /* Of every 4000 bytes the last 40 are new, and each insertion moves what follows. */
        for (size_t i = 0, from = 0; i < size; i++)
            data[i] = i % 4000 < 3960 ? base[from++]
                                      : (uint8_t)random_next(&((struct fixture *)*state)->seed);
        assert_in_range(round_trip(*state, input_of(ELEMENT_BYTES, data, base, size)).size, 1,
                        size / 60 + 20);
        sketch_make(ELEMENT_BYTES, data, size, &ours);
        sketch_make(ELEMENT_BYTES, base, size, &theirs);
        assert_in_range(sketch_distance(ELEMENT_BYTES, &ours, &theirs), 0, 64);
        assert_true(sketch_promising(ELEMENT_BYTES, &ours, &theirs));
        free(base);
        free(data);
    }
}

static void damage_try(struct fixture *f, struct codec_input input)
{
    uint8_t *bytes = padded(input.size), *out = padded(input.size);
    struct codec_output output;

    assert_int_equal(codec_encode(f->fastest, &input, bytes, &output), 0);
    assert_int_not_equal(output.method, METHOD_RAW);
    struct codec_coded coded = coded_of(&input, &output, bytes);
    for (unsigned round = 0; round < 300; round++) {
        size_t place = random_next(&f->seed) % (round % 4 ? output.size : 10);
        uint8_t old = bytes[place];

        bytes[place] = (uint8_t)(random_next(&f->seed) >> (56 + round % 7));
        decode_both(f, coded, out, input.size);
        bytes[place] = old;
    }
    for (coded.size = 0; coded.size < output.size; coded.size += 1 + coded.size / 8)
        assert_int_equal(decode_both(f, coded, out, input.size), -EDAMAGED);
    coded.size = output.size + 2;
    assert_int_equal(decode_both(f, coded, out, input.size), -EDAMAGED);
    coded.size = output.size;
    assert_int_equal(decode_both(f, coded, out, input.size / 2), -EDAMAGED);
    coded.method = METHOD_COUNT;
    assert_int_equal(decode_both(f, coded, out, input.size), -EDAMAGED);
    free(bytes);
    free(out);
}

static void test_damage_is_survived(void **state)
{
    const size_t size = 6001;

    for (enum element element = 0; element < ELEMENT_COUNT; element++) {
        uint8_t *base = chunk_make(*state, element, element % 2 ? WEIGHTS : SPARSE, size);
        uint8_t *data = chunk_move(*state, element, base, size, 20, 4);

        damage_try(*state, input_of(element, base, NULL, size));
        damage_try(*state, input_of(element, data, base, size));
        free(base);
        free(data);
    }
}

static void test_sketches_tell_a_predecessor_from_a_stranger(void **state)
{
    const size_t size = 4 * KIB;

    for (enum element element = 0; element < ELEMENT_COUNT; element++) {
        unsigned false_hopes = 0;

        for (unsigned round = 0; round < 50; round++) {
            uint8_t *base = chunk_make(*state, element, WEIGHTS, size);
            uint8_t *next = chunk_move(*state, element, base, size, element ? 50 : 1,
                                       mapping_for(element).mantissa / 2 - 1);
            uint8_t *stranger = chunk_make(*state, element, WEIGHTS, size);
            struct sketch a, b, c;

            sketch_make(element, next, size, &a);
            sketch_make(element, base, size, &b);
            sketch_make(element, stranger, size, &c);
            assert_int_equal(sketch_distance(element, &a, &a), 0);
            assert_in_range(sketch_distance(element, &a, &c), sketch_distance(element, &a, &b) + 1,
                            256);
            assert_true(sketch_promising(element, &a, &b));
            false_hopes += sketch_promising(element, &a, &c);
            free(base);
            free(next);
            free(stranger);
        }
        assert_in_range(false_hopes, 0, 5);
    }
}

/* Feeds at most `most` bytes at a time. Returns the number of cuts. */
static size_t cuts_find(struct fixture *f, const uint8_t *data, size_t size, size_t most,
                        size_t *cuts)
{
    struct cutter cutter = {0};
    size_t count = 0;

    for (size_t at = 0; at < size;) {
        bool cut;

        at += cutter_feed(&cutter, data + at, min_u64(1 + random_next(&f->seed) % most, size - at),
                          &cut);
        if (cut) {
            assert_in_range(at - (count ? cuts[count - 1] : 0), 64 * KIB, CODEC_INPUT_MAX);
            cuts[count++] = at;
            cutter = (struct cutter){0};
        }
    }
    return count;
}

static void test_cuts_follow_the_content_alone(void **state)
{
    const size_t size = 8 * MIB, skipped = 12345;
    uint8_t *data = chunk_make(*state, ELEMENT_F64, NOISE, size);
    size_t cuts[128] = {0}, others[128] = {0};
    size_t count = cuts_find(*state, data, size, SIZE_MAX, cuts);

    assert_in_range(count, 22, 44);
    for (size_t most = 20; most < size; most *= 100) {
        assert_int_equal(cuts_find(*state, data, size, most, others), count);
        assert_memory_equal(cuts, others, sizeof cuts);
    }
    size_t later = cuts_find(*state, data + skipped, size - skipped, SIZE_MAX, others);
    for (size_t back = 1; back < count - 3; back++)
        assert_int_equal(others[later - back] + skipped, cuts[count - back]);
    memset(data, 0, size);
    assert_int_equal(cuts_find(*state, data, size, SIZE_MAX, cuts), size / CODEC_INPUT_MAX);
    free(data);
}

static int fixture_start(void **state)
{
    static struct fixture fixture;

    fixture = (struct fixture){codec_new(), codec_new(), 1, 0};
    if (!fixture.fastest || !fixture.portable)
        return -1;
    codec_use_kernels(fixture.portable, &kernels_portable);
    *state = &fixture;
    return 0;
}

static int fixture_stop(void **state)
{
    struct fixture *f = *state;

    codec_free(f->fastest);
    codec_free(f->portable);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, fixture_start, fixture_stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_every_element_shape_and_size_comes_back),
        TEST(test_every_16_bit_pattern_comes_back),
        TEST(test_sizes_are_near_the_entropy),
        TEST(test_a_causal_mask_costs_next_to_nothing),
        TEST(test_rare_small_steps_cost_their_entropy),
        TEST(test_a_base_is_used_only_if_it_gains_enough),
        TEST(test_edited_bytes_cost_their_differences),
        TEST(test_damage_is_survived),
        TEST(test_sketches_tell_a_predecessor_from_a_stranger),
        TEST(test_cuts_follow_the_content_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
