/* A delta with few changes is coded sparsely, decodes in place, and survives damage. */
#include "base/error.h"
#include "codec/floats.h"
#include "faults/random.h"

#include <setjmp.h>
#include <sys/mman.h>

#include <cmocka.h>

enum { ROOM = CODEC_INPUT_MAX + CODEC_SLACK };

static struct codec *fastest, *portable;
static uint64_t seed = 1;
static uint8_t base[ROOM], data[ROOM], bytes[ROOM], other[ROOM];
static struct codec_input input;
static unsigned width;

/* Starts an input that equals its base. Two bits of each element are clear, so it compresses. */
static void input_begin(enum element element, size_t size)
{
    input = (struct codec_input){element, data, size, base, size, .min_gain = 2};
    width = mapping_of(element).width;
    random_fill(&seed, base, size);
    for (size_t top = width - 1; top < size; top += width)
        base[top] &= 0x9f;
    memcpy(data, base, size);
}

static void element_move(size_t index)
{
    data[index * width] ^= 1;
}

static void elements_move(unsigned one_in)
{
    for (size_t i = 0; i < input.size / width; i++)
        if (random_one_in(&seed, one_in))
            element_move(i);
}

/* Decodes into another buffer and in place, which must agree. Leaves the bytes in `other`. */
static int decode_both_ways(struct codec_coded coded, size_t size)
{
    static uint8_t patched[ROOM];

    int error = codec_decode(portable, &coded, other, size);
    if (coded.base && coded.method == METHOD_SPARSE) {
        coded.base = memcpy(patched, base, size);
        assert_int_equal(codec_decode(fastest, &coded, patched, size), error);
        assert_true(memcmp(patched, error ? base : other, size) == 0);
    }
    assert_true(!error || error == -EDAMAGED);
    return error;
}

static struct codec_coded round_trip(void)
{
    struct codec_output output, again;

    assert_int_equal(codec_encode(fastest, &input, bytes, &output), 0);
    assert_int_equal(codec_encode(portable, &input, other, &again), 0);
    assert_int_equal(output.size, again.size);
    assert_in_range(output.size, 1, output.size_alone);
    struct codec_coded coded = {
        output.method, input.element, bytes, output.size, output.used_base ? base : NULL,
        input.size};
    if (output.method == METHOD_RAW)
        coded.data = data;
    else
        assert_memory_equal(bytes, other, output.size);
    assert_int_equal(decode_both_ways(coded, input.size), 0);
    assert_true(memcmp(other, data, input.size) == 0);
    return coded;
}

static struct codec_coded sparse_trip(void)
{
    struct codec_coded coded = round_trip();

    assert_int_equal(coded.method, METHOD_SPARSE);
    return coded;
}

static void few_changes_are_listed_and_many_are_not(void **state)
{
    (void)state;
    for (enum element element = ELEMENT_F8_E4M3; element < ELEMENT_COUNT; element++) {
        for (unsigned one_in = 1000; one_in; one_in /= 10) {
            input_begin(element, 256 * KIB + 3);
            data[input.size - 1] ^= 1;
            elements_move(one_in);
            assert_int_equal(round_trip().method, one_in > 1 ? METHOD_SPARSE : METHOD_FLOAT);
        }
        input_begin(element, 64 * KIB);
        elements_move(7);
        assert_int_equal(round_trip().method, METHOD_FLOAT);
    }
}

static void every_small_size_comes_back(void **state)
{
    (void)state;
    for (enum element element = ELEMENT_F8_E4M3; element < ELEMENT_COUNT; element++) {
        for (size_t size = 1; size < 600; size++) {
            input_begin(element, size);
            for (size_t i = random_below(&seed, size / width / 4 + 1); i > 0; i--)
                data[random_below(&seed, size)] ^= (uint8_t)random_below(&seed, 256);
            round_trip();
        }
    }
}

static void gaps_may_have_any_length(void **state)
{
    (void)state;
    input_begin(ELEMENT_F8_E4M3, CODEC_INPUT_MAX);
    assert_in_range(sparse_trip().size, 1, 100);
    element_move(0);
    element_move(CODEC_INPUT_MAX - 1);
    assert_in_range(sparse_trip().size, 1, 100);
    for (size_t gap = UINT16_MAX - 130; gap < UINT16_MAX + 70; gap++) {
        input_begin(ELEMENT_F8_E4M3, 70 * KIB);
        element_move(gap % 3);
        element_move(gap % 3 + 1 + gap);
        sparse_trip();
    }
}

static void sizes_are_near_the_entropy(void **state)
{
    (void)state;
    /* 0.081 bits for each element tell which moved, and one more for each of those, which way. */
    input_begin(ELEMENT_BF16, CODEC_INPUT_MAX);
    elements_move(100);
    assert_in_range(sparse_trip().size, 5600, 6600);

    /* Of whole rows, only the one bit. */
    input_begin(ELEMENT_BF16, CODEC_INPUT_MAX);
    for (size_t i = 0; i < CODEC_INPUT_MAX / 2; i++)
        if (i / 1024 % 16 == 5)
            element_move(i);
    assert_in_range(sparse_trip().size, 4000, 5200);
}

/* As in a pruned model, where the base tells which elements move. */
static void a_much_smaller_dense_delta_is_preferred(void **state)
{
    (void)state;
    input_begin(ELEMENT_BF16, CODEC_INPUT_MAX);
    for (size_t i = 0; i < CODEC_INPUT_MAX / 2; i++) {
        bool kept = random_one_in(&seed, 10);

        store_le16(base + 2 * i, (uint16_t)((kept ? 0x3f80 : 0x3f00) | (base[2 * i] & 0x7f)));
        store_le16(data + 2 * i, (uint16_t)(load_le16(base + 2 * i) + kept));
    }
    assert_int_equal(round_trip().method, METHOD_FLOAT);
}

static void decoding_in_place_touches_only_pages_that_changed(void **state)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), size = 8 * page;
    uint8_t *pages = mmap(NULL, size + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint8_t *open = pages + page;

    (void)state;
    input_begin(ELEMENT_F64, size);
    for (size_t i = page / 8; i < 2 * page / 8; i += 3)
        element_move(i);
    struct codec_coded coded = sparse_trip();
    assert_int_equal(mprotect(open, page, PROT_READ | PROT_WRITE), 0);
    memcpy(open, base + page, page);
    coded.base = pages;
    assert_int_equal(codec_decode(fastest, &coded, pages, size), 0);
    assert_memory_equal(open, data + page, page);
    munmap(pages, size + page);
}

static void damage_is_survived(void **state)
{
    (void)state;
    for (enum element element = ELEMENT_F8_E4M3; element < ELEMENT_COUNT; element++) {
        input_begin(element, 32 * KIB + 1);
        elements_move(element % 2 ? 20 : 1000);
        struct codec_coded whole = sparse_trip(), coded = whole;

        for (unsigned round = 0; round < 500; round++) {
            size_t place = random_below(&seed, round % 4 ? whole.size : 16);
            uint8_t old = bytes[place];

            bytes[place] = (uint8_t)random_below(&seed, 256 >> round % 7);
            decode_both_ways(whole, input.size);
            bytes[place] = old;
        }
        for (coded.size = 0; coded.size < whole.size + 9; coded.size++)
            assert_int_equal(!decode_both_ways(coded, input.size), coded.size == whole.size);
    }
}

static void each_rule_of_the_format_is_checked(void **state)
{
    /* Two of four elements: gaps of 1 and 1 lead to the second and the last. */
    static const uint8_t sound[] = {2, 0, 4, 0, 0, 0, 1, 0, 1, 0, 0, 2, 0, 0, 0, 'b', 'd'};
    static const uint8_t faults[][2] = {{0, 1}, {1, 3}, {2, 3}, {6, 2}, {9, 255}, {10, 3}};
    static const uint8_t too_many[] = {1, 0, 2, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 'a'};
    const struct codec_coded coded = {METHOD_SPARSE, ELEMENT_F8_E4M3, bytes, sizeof sound, base, 4};
    struct codec_coded wrong[] = {coded, coded, coded, coded};

    (void)state;
    memcpy(base, "ABCD", 5);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        memcpy(bytes, sound, sizeof sound);
        assert_int_equal(decode_both_ways(coded, 4), 0);
        assert_memory_equal(other, "AbCd", 4);
        bytes[faults[i][0]] = faults[i][1];
        assert_int_equal(decode_both_ways(coded, 4), -EDAMAGED);
    }
    memcpy(bytes, sound, sizeof sound);
    wrong[0].base = NULL;
    wrong[1].base_size = 5;
    wrong[2].element = ELEMENT_BYTES;
    wrong[3].element = ELEMENT_COUNT;
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(decode_both_ways(wrong[i], 4), -EDAMAGED);

    memcpy(bytes, too_many, sizeof too_many);
    wrong[1].size = sizeof too_many;
    for (wrong[1].base_size = 1; wrong[1].base_size <= 2; wrong[1].base_size++)
        assert_int_equal(!decode_both_ways(wrong[1], wrong[1].base_size), wrong[1].base_size == 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(few_changes_are_listed_and_many_are_not),
        cmocka_unit_test(every_small_size_comes_back),
        cmocka_unit_test(gaps_may_have_any_length),
        cmocka_unit_test(sizes_are_near_the_entropy),
        cmocka_unit_test(a_much_smaller_dense_delta_is_preferred),
        cmocka_unit_test(decoding_in_place_touches_only_pages_that_changed),
        cmocka_unit_test(damage_is_survived),
        cmocka_unit_test(each_rule_of_the_format_is_checked),
    };

    fastest = codec_new();
    portable = codec_new();
    if (!fastest || !portable)
        return 1;
    codec_use_kernels(portable, &kernels_portable);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    codec_free(fastest);
    codec_free(portable);
    return failed;
}
