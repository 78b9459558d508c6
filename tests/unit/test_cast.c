/* Casts round as IEEE 754 does, and either twin is coded against the other at next to no cost. */
#include "base/error.h"
#include "codec/cast.h"
#include "elements.h"

#include <math.h>
#include <setjmp.h>

#include <cmocka.h>

enum { COUNT = 1 << 16, ROOM = 4 * COUNT + CODEC_SLACK };

static struct codec *codec;
static uint64_t seed = 1;
static uint8_t master[ROOM], copy[ROOM], bytes[ROOM], spare[ROOM];

static void twins_make(enum element narrow, enum shape shape, size_t count)
{
    elements_fill(&seed, ELEMENT_F32, shape, master, 4 * count);
    cast_elements(ELEMENT_F32, master, narrow, copy, count);
}

/* Codes the chunk of type `element` against its twin. The method is METHOD_RAW if that fails. */
static struct codec_coded round_trip(enum element element, enum element twin, size_t count)
{
    struct codec_input input = {element, copy, 2 * count, master, 4 * count, .min_gain = 0};
    struct codec_output output;

    if (element == ELEMENT_F32)
        input = (struct codec_input){element, master, 4 * count, copy, 2 * count, .min_gain = 0};
    assert_int_equal(codec_encode_twin(codec, &input, twin, spare, bytes, &output), 0);
    assert_in_range(output.size, 1, input.size);
    struct codec_coded coded = {output.method, element,    bytes,
                                output.size,   input.base, input.base_size};
    if (output.method != METHOD_RAW) {
        assert_int_equal(output.method, METHOD_CAST);
        memset(spare, 0x55, input.size);
        assert_int_equal(codec_decode(codec, &coded, spare, input.size), 0);
        assert_memory_equal(spare, input.data, input.size);
    }
    return coded;
}

static double value_of(enum element narrow, size_t magnitude)
{
    int mantissa = (int)mapping_of(narrow).mantissa, bias = narrow == ELEMENT_F16 ? 15 : 127;
    int exponent = (int)(magnitude >> mantissa);
    size_t whole = (magnitude & low_bits(mantissa)) | (size_t)(exponent != 0) << mantissa;

    return ldexp((double)whole, (exponent ? exponent : 1) - bias - mantissa);
}

static uint32_t bits_of(double value)
{
    float real = (float)value;
    uint32_t bits;

    memcpy(&bits, &real, sizeof bits);
    return bits;
}

static void every_number_widens_exactly_and_ties_go_to_even(void **state)
{
    (void)state;
    for (enum element narrow = ELEMENT_F16; narrow <= ELEMENT_BF16; narrow++) {
        size_t infinity = narrow == ELEMENT_F16 ? 0x7c00 : 0x7f80;

        for (size_t i = 0; i < COUNT; i++)
            store_le16(copy + 2 * i, (uint16_t)i);
        cast_elements(narrow, copy, ELEMENT_F32, master, COUNT);
        assert_int_equal(load_le32(master + 4 * infinity), 0x7f800000);
        for (size_t i = 0; i < infinity; i++) {
            assert_int_equal(load_le32(master + 4 * i), bits_of(value_of(narrow, i)));
            assert_int_equal(load_le32(master + 4 * (i + 0x8000)), bits_of(-value_of(narrow, i)));
        }
        /* The midpoint to the next number, and the float32 on either side of it. */
        for (int side = -1; side <= 1; side++) {
            for (size_t i = 0; i < infinity; i++)
                store_le32(master + 4 * i,
                           bits_of(-(value_of(narrow, i) + value_of(narrow, i + 1)) / 2) + side);
            cast_elements(ELEMENT_F32, master, narrow, copy, infinity);
            for (size_t i = 0; i < infinity; i++)
                assert_int_equal(load_le16(copy + 2 * i), 0x8000 + i + (side ? side > 0 : i % 2));
        }
    }
}

static void twins_take_the_bits_that_the_other_lacks(void **state)
{
    (void)state;
    for (enum element narrow = ELEMENT_F16; narrow <= ELEMENT_BF16; narrow++) {
        size_t low = COUNT * (23 - mapping_of(narrow).mantissa) / 8;

        twins_make(narrow, WEIGHTS, COUNT);
        assert_in_range(round_trip(narrow, ELEMENT_F32, COUNT).size, 3, 32);
        assert_in_range(round_trip(ELEMENT_F32, narrow, COUNT).size, low, low + low / 100);

        for (size_t i = 0; i < 2 * (size_t)COUNT; i += 2000)
            copy[i] ^= 1;
        assert_in_range(round_trip(narrow, ELEMENT_F32, COUNT).size, 33, 400);
        elements_move(&seed, narrow, copy, 2 * (size_t)COUNT, 5, 0);
        assert_int_equal(round_trip(narrow, ELEMENT_F32, COUNT).method, METHOD_RAW);
        assert_int_equal(round_trip(ELEMENT_F32, narrow, COUNT).method, METHOD_RAW);
    }
}

static void every_shape_and_small_size_comes_back(void **state)
{
    (void)state;
    for (enum element narrow = ELEMENT_F16; narrow <= ELEMENT_BF16; narrow++) {
        for (enum shape shape = 0; shape < SHAPE_COUNT; shape++) {
            for (size_t count = 1; count < 5000; count += 1 + count / 8) {
                twins_make(narrow, shape, count);
                round_trip(narrow, ELEMENT_F32, count);
                round_trip(ELEMENT_F32, narrow, count);
            }
        }
    }
}

static void sketches_tell_twins_from_strangers(void **state)
{
    (void)state;
    for (enum element narrow = ELEMENT_F16; narrow <= ELEMENT_BF16; narrow++) {
        struct sketch wide, rounded, stranger = {0};

        for (size_t count = 600; count < 800; count++, stranger = rounded) {
            twins_make(narrow, WEIGHTS, count);
            sketch_make(ELEMENT_F32, master, 4 * count, &wide);
            sketch_make(narrow, copy, 2 * count, &rounded);
            assert_true(sketch_twins(ELEMENT_F32, &wide, narrow, &rounded));
            assert_true(sketch_twins(narrow, &rounded, ELEMENT_F32, &wide));
            assert_false(sketch_twins(ELEMENT_F32, &wide, narrow, &stranger));
        }
    }
}

static void assert_damaged(struct codec_coded coded, size_t size)
{
    assert_int_equal(codec_decode(codec, &coded, spare, size), -EDAMAGED);
}

static void each_rule_of_the_format_is_checked(void **state)
{
    (void)state;
    twins_make(ELEMENT_BF16, WEIGHTS, 1000);
    const struct codec_coded good = round_trip(ELEMENT_BF16, ELEMENT_F32, 1000);
    const struct codec_coded bad[] = {
        {METHOD_CAST, ELEMENT_BF16, bytes, 3, NULL, 4000},
        {METHOD_CAST, ELEMENT_BF16, bytes, 3, master, 2000},
        {METHOD_CAST, ELEMENT_BF16, bytes, 3, master, 4002},
        {METHOD_CAST, ELEMENT_BF16, bytes, 1, master, 4000},
        {METHOD_CAST, ELEMENT_BF16, bytes, 4, master, 4000},
        {METHOD_CAST, ELEMENT_F32, bytes, 3, master, 4000},
        {METHOD_CAST, ELEMENT_BYTES, bytes, 3, master, 0},
    };

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_damaged(bad[i], 2000);
    assert_damaged(good, 2001);
    for (size_t at = 0; at < 2; at++) {
        for (unsigned flip = 1; flip < 256; flip++) {
            bytes[at] ^= flip;
            assert_damaged(good, 2000);
            bytes[at] ^= flip;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_number_widens_exactly_and_ties_go_to_even),
        cmocka_unit_test(twins_take_the_bits_that_the_other_lacks),
        cmocka_unit_test(every_shape_and_small_size_comes_back),
        cmocka_unit_test(sketches_tell_twins_from_strangers),
        cmocka_unit_test(each_rule_of_the_format_is_checked),
    };

    if (!(codec = codec_new()))
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    codec_free(codec);
    return failed;
}
