/* Every crash leaves a prefix. Each seed is the life of one archive, which crashes again and again.
 * EPOCHFS_CRASHES sets how many crashes there are in all, and EPOCHFS_SEED the first seed. */
#include "faults/trial.h"
#include "log/layout.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>

#undef fail
#include <cmocka.h>

enum { CRASHES_PER_LIFE = 10 };

static struct trial trial;

/* Takes steps until the process dies. The syncs of `careless` steps are left out. */
static bool run_until_death(enum step careless)
{
    /* Many die early, while they still step over what the last crash left. */
    uint64_t calls = random_one_in(&trial.seed, 3) ? 8 : 50;

    disk_set_fault(&trial.disk, FAULT_DEATH, random_below(&trial.seed, calls));
    int error = trial.fs ? 0 : trial_open(&trial);
    while (!error) {
        enum step step = trial_any_step(&trial);
        trial.disk.skips_syncs = step == careless;
        error = trial_step(&trial, step);
        trial.disk.skips_syncs = false;
    }
    return trial.disk.struck || trial_fail(&trial, "a step failed: %s", epochfs_error());
}

static bool life_holds(uint64_t seed, enum step careless)
{
    trial_reset(&trial, seed);
    trial.quiet = careless != STEP_COUNT;
    trial.prunes_in_saves = true;
    trial.options.compress = !random_one_in(&trial.seed, 8);
    trial.options.parity *= !random_one_in(&trial.seed, 4);
    /* A process that is killed leaves unsynced bytes for a later power loss to take. */
    for (int i = 0; i < CRASHES_PER_LIFE;) {
        bool lose_power = !random_one_in(&trial.seed, 5);
        if (!run_until_death(careless) || !trial_recover(&trial, lose_power))
            return false;
        i += lose_power;
    }
    return trial_takes_writes(&trial) && !trial_close(&trial);
}

static void every_crash_leaves_a_prefix(void **state)
{
    uint64_t crashes = trial_setting("EPOCHFS_CRASHES", 3000 / trial_slowness());
    uint64_t first = trial_setting("EPOCHFS_SEED", 1), lives = 0;

    (void)state;
    for (; lives * CRASHES_PER_LIFE < crashes; lives++)
        if (!life_holds(first + lives, STEP_COUNT))
            fail_msg("seed %" PRIu64 ": %s", first + lives, trial.problem);
    print_message("%" PRIu64 " power losses\n", lives * CRASHES_PER_LIFE);
}

/* Whole commits lie past the first tear, and the second may take the commit that abandons them. */
static void a_crash_in_recovery_revives_nothing(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 100 / trial_slowness(); seed++) {
        trial_reset(&trial, seed);
        assert_int_equal(trial_open(&trial), 0);
        for (int crash = 0; crash < CRASHES_PER_LIFE; crash++) {
            for (int i = 0; i < 3; i++)
                assert_int_equal(trial_step(&trial, STEP_SAVE), 0);
            disk_set_fault(&trial.disk, FAULT_DEATH, 0);
            if (!trial_recover(&trial, true))
                fail_msg("seed %" PRIu64 ": %s", seed, trial.problem);
        }
        assert_int_equal(trial_close(&trial), 0);
    }
}

/* Whole commits may lie past a tear. Verify leaves them out, so salvage must too. */
static void salvage_finds_no_loss_where_verify_finds_none(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 200 / trial_slowness(); seed++) {
        struct tree_setup setup = {.io = &trial.disk.io, .salvage = true};
        struct audit_request request = {TRIAL_PATH, .options = &trial.options, .setup = &setup};
        struct epochfs_verdict verified, salvaged;
        trial_reset(&trial, seed);
        assert_int_equal(trial_open(&trial), 0);
        for (int i = 0; i < 8; i++)
            assert_int_equal(trial_step(&trial, i == 2 ? STEP_SYNC : STEP_SAVE), 0);
        disk_set_fault(&trial.disk, FAULT_DEATH, 0);
        trial_close(&trial);
        disk_set_fault(&trial.disk, FAULT_NONE, 0);
        disk_lose_power(&trial.disk);
        assert_int_equal(trial_verify(&trial, &verified), 0);
        assert_int_equal(handle_audit(request, audit_compact, NULL, NULL, &salvaged), 0);
        assert_int_equal(salvaged.damage, 0);
        assert_int_equal(salvaged.commit, verified.commit);
    }
}

static int copy_sync(const char *copy)
{
    struct audit_request request = {TRIAL_PATH, copy, .options = &trial.options,
                                    .setup = &(struct tree_setup){.io = &trial.disk.io},
                                    .synced = &(struct epochfs_synced){0}};

    return audit_sync(&request);
}

/* Returns the copy's last commit. */
static uint64_t copy_verify(const char *copy)
{
    struct audit_request request = {copy, .options = &trial.options,
                                    .setup = &(struct tree_setup){.io = &trial.disk.io}};
    const struct disk_file *file = disk_find(&trial.disk, copy);
    struct epochfs_verdict verdict = {0};

    if (file && file->size > FIRST_RECORD_AT &&
        handle_audit(request, audit_verify, NULL, NULL, &verdict))
        fail_msg("%s", epochfs_error());
    assert_int_equal(verdict.damage, 0);
    return verdict.commit;
}

static void a_power_loss_during_a_sync_damages_no_copy(void **state)
{
    static const char copy[] = "/in-memory/copy.epochs";

    (void)state;
    for (uint64_t seed = 1; seed <= trial_setting("EPOCHFS_SYNCS", 60 / trial_slowness()); seed++) {
        trial_reset(&trial, seed);
        for (int round = 0; round < 4; round++) {
            assert_int_equal(trial_open(&trial), 0);
            assert_int_equal(trial_step(&trial, STEP_SAVE), 0);
            for (int i = 0; i < 4; i++)
                assert_int_equal(trial_step(&trial, trial_any_step(&trial)), 0);
            assert_int_equal(trial_close(&trial), 0);
            trial.disk.may_punch = trial.disk.may_resize = true;
            disk_lose_power(&trial.disk);
            uint64_t reached = copy_verify(copy);
            for (uint64_t calls = 0, died = true; died; calls += 1 + random_below(&trial.seed, 3)) {
                disk_set_fault(&trial.disk, FAULT_DEATH, calls);
                if (copy_sync(copy) && !trial.disk.struck)
                    fail_msg("seed %" PRIu64 ": %s", seed, epochfs_error());
                died = trial.disk.struck;
                disk_set_fault(&trial.disk, FAULT_NONE, 0);
                disk_lose_power(&trial.disk);
                assert_true(copy_verify(copy) >= reached);
            }
            assert_int_equal(copy_verify(copy), copy_verify(TRIAL_PATH));
        }
    }
}

static void a_removed_sync_is_noticed(void **state)
{
    static const enum step steps[] = {STEP_SYNC, STEP_REOPEN, STEP_PRUNE, STEP_COMPACT};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        uint64_t seed = 1;
        while (life_holds(seed, steps[i]))
            assert_in_range(++seed, 0, 500);
        print_message("step %d, seed %" PRIu64 ": %s\n", steps[i], seed, trial.problem);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_crash_leaves_a_prefix),
        cmocka_unit_test(a_crash_in_recovery_revives_nothing),
        cmocka_unit_test(salvage_finds_no_loss_where_verify_finds_none),
        cmocka_unit_test(a_power_loss_during_a_sync_damages_no_copy),
        cmocka_unit_test(a_removed_sync_is_noticed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
