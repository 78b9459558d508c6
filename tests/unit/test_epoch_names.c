/* Which number a name gives, what is left of the name, and which series a path is in. */
#include "saves/names.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static void numbers_come_out_of_names(void **state)
{
    static const struct {
        const char *name;
        uint64_t epoch;
        const char *rest;
    } cases[] = {
        {"checkpoint007.pt", 7, "checkpoint.pt"},
        {"model_100.pt", 100, "model.pt"},
        {"epoch=3-step=400.ckpt", 3, "checkpoint.ckpt"},
        {"step=400-epoch=3.ckpt", 3, "checkpoint.ckpt"},
        {"step0400.pt", 400, "checkpoint.pt"},
        {"ckpt_5.pt", 5, "ckpt.pt"},
        {"CKPT-5.PT", 5, "CKPT.PT"},
        {"Model_Epoch_12_ema.pth", 12, "Model_ema.pth"},
        {"epoch3_model.pt", 3, "model.pt"},
        {"epoch=3-val_loss=0.25.ckpt", 3, "val_loss=0.25.ckpt"},
        {"ckpt_2_epoch5.pt", 5, "ckpt_2.pt"},
        {"resnet50_step7.pt", 7, "resnet50.pt"},
        {"iter_0001000", 1000, "checkpoint"},
        {"modelIter9_a.pt", 9, "model_a.pt"},
        {"writer3_8.pt", 8, "writer3.pt"},
        {"model_5.pth.tar", 5, "model.pth.tar"},
        {"model.5.pt", 5, "model.pt"},
        {"model.ckpt-1000", 1000, "model.ckpt"},
        {"100.pt", 100, "checkpoint.pt"},
        {"state_0", 0, "state"},
        {"..epoch3", 3, "checkpoint."},
        {"step0000000000000000000000001.pt", 1, "checkpoint.pt"},
        {"step999999999999999999.pt", 999999999999999999, "checkpoint.pt"},
    };
    char rest[NAME_SIZE];
    uint64_t epoch;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (!name_epoch(cases[i].name, true, &epoch, rest))
            fail_msg("%s has no number", cases[i].name);
        assert_string_equal(rest, cases[i].rest);
        assert_int_equal(epoch, cases[i].epoch);
    }
}

static void other_digits_are_no_epoch(void **state)
{
    static const char *const names[] = {
        "best.pt",
        "loss=0.25.ckpt",
        "model-00001-of-00002.safetensors",
        "epoch=0.5.pt",
        "lr=1e-3.pt",
        "model.bf16.pt",
        "model_fp16.pt",
        "__0_0.distcp",
        ".tmpAb3412",
        "epoch.pt",
        "",
        "step18446744073709551617.pt",
    };
    uint64_t epoch;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (name_epoch(names[i], true, &epoch, NULL))
            fail_msg("%s has a number", names[i]);
    assert_false(name_epoch("notes_3.txt", false, &epoch, NULL));
    assert_true(name_epoch("epoch3.txt", false, &epoch, NULL));
}

static void a_name_too_long_to_rebuild_stays(void **state)
{
    char name[NAME_SIZE] = "1.", rest[NAME_SIZE];
    uint64_t epoch;

    (void)state;
    memset(name + 2, 'x', EPOCHFS_NAME_MAX - 2);
    assert_true(name_epoch(name, true, &epoch, rest));
    assert_string_equal(rest, name);
}

static void temporary_names_are_known(void **state)
{
    (void)state;
    assert_true(name_temporary(".tmpAb3412"));
    assert_true(name_temporary("ckpt_5.pt.tmp"));
    assert_true(name_temporary(".ckpt_5.pt.Ab3412"));
    assert_true(name_temporary("tmp-checkpoint-5"));
    assert_false(name_temporary(".metadata"));
    assert_false(name_temporary("temperature_5.pt"));
}

static void a_series_is_a_path_without_its_number(void **state)
{
    static const char *const cases[][2] = {
        {"model_100.pt", "model.pt"},
        {"run1/ckpt_5.pt", "run1/ckpt.pt"},
        {"42/checkpoint-500/rank0.pt", "42/checkpoint/rank0.pt"},
        {"42/1000/state.pt", "42/checkpoint/state.pt"},
        {"42/state_7.pt", "42/state.pt"},
        {"a/best.pt", "a/best.pt"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *series = name_series(cases[i][0], true);
        assert_string_equal(series, cases[i][1]);
        free(series);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_come_out_of_names),
        cmocka_unit_test(other_digits_are_no_epoch),
        cmocka_unit_test(a_name_too_long_to_rebuild_stays),
        cmocka_unit_test(temporary_names_are_known),
        cmocka_unit_test(a_series_is_a_path_without_its_number),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
