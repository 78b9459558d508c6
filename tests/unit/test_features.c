/* Features in the log, and the other ways in which the format and the interface leave room to grow.
 *
 * The writer here plays a later release, which knows two features that this one does not. */
#include "faults/trial.h"
#include "prune/prune.h"
#include "tree/internal.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const struct feature later_features[] = {
    {FEATURE_PARITY, true}, {FEATURE_CODEC2, false}, {"coding", false}, {"notes", true}, {0}};

static struct trial trial;
static struct disk_file before;

static int open_with(const struct feature *features, bool read_only)
{
    struct tree_setup setup = {.io = &trial.disk.io, .features = features};
    struct epochfs_options options = trial.options;
    const char *path = TRIAL_PATH;

    options.read_only = read_only;
    return handle_open(&path, 1, &options, &setup, &trial.fs);
}

static struct log *writer_log(void)
{
    return store_log(trial.fs->tree->writer);
}

static void step(enum step which)
{
    assert_int_equal(trial_step(&trial, which), 0);
}

/* Starts an archive with one file, and leaves it open in the later release. */
static void archive_begin(void)
{
    trial_reset(&trial, 1);
    assert_int_equal(open_with(later_features, false), 0);
    step(STEP_SAVE);
}

static void archive_end(void)
{
    assert_int_equal(trial_close(&trial), 0);
    before = *disk_find(&trial.disk, TRIAL_PATH);
}

static void assert_refused(int error, const char *feature, const char *why)
{
    const struct disk_file *now = disk_find(&trial.disk, TRIAL_PATH);

    assert_int_equal(error, -EPROTONOSUPPORT);
    assert_non_null(strstr(epochfs_error(), feature));
    assert_non_null(strstr(epochfs_error(), why));
    assert_int_equal(now->size, before.size);
    assert_memory_equal(now->data, before.data, before.size);
}

static void an_archive_gains_a_feature_at_its_first_use_only(void **state)
{
    (void)state;
    archive_begin();
    archive_end();
    assert_int_equal(open_with(NULL, false), 0);
    archive_end();

    assert_int_equal(open_with(later_features, false), 0);
    uint64_t sequence = log_head(writer_log()).sequence;
    assert_int_equal(log_use_feature(writer_log(), "coding"), 0);
    assert_int_equal(log_use_feature(writer_log(), "coding"), 0);
    assert_int_equal(log_head(writer_log()).sequence, sequence + 1);
    archive_end();

    assert_int_equal(open_with(later_features, false), 0);
    sequence = log_head(writer_log()).sequence;
    assert_int_equal(log_use_feature(writer_log(), "coding"), 0);
    assert_int_equal(log_head(writer_log()).sequence, sequence);
    archive_end();
}

static void an_unknown_feature_forbids_reading(void **state)
{
    struct epochfs_verdict verdict;

    (void)state;
    archive_begin();
    assert_int_equal(log_use_feature(writer_log(), "coding"), 0);
    step(STEP_SAVE);
    archive_end();
    assert_refused(open_with(NULL, true), "\"coding\"", "does not know");
    assert_refused(open_with(NULL, false), "\"coding\"", "does not know");
    assert_refused(trial_verify(&trial, &verdict), "\"coding\"", "does not know");
    assert_refused(trial_compact(&trial, true), "\"coding\"", "does not know");
}

static void a_readable_one_forbids_only_writing_and_pruning(void **state)
{
    struct epochfs_retention nothing = {.keep = 0, .seconds = -1};
    struct epochfs_pruned pruned;

    (void)state;
    archive_begin();
    assert_int_equal(log_use_feature(writer_log(), "notes"), 0);
    step(STEP_SAVE);
    archive_end();
    assert_refused(open_with(NULL, false), "\"notes\"", "can only read");
    assert_refused(trial_compact(&trial, false), "\"notes\"", "can only read");
    assert_int_equal(open_with(NULL, true), 0);
    assert_true(trial_settle(&trial, false));
    assert_refused(epochfs_prune(trial.fs, &nothing, EPOCHFS_DRY_RUN, &pruned, NULL, NULL),
                   "\"notes\"", "can only read");
    archive_end();
}

static void indexes_keep_a_feature_after_its_commit_is_pruned(void **state)
{
    (void)state;
    archive_begin();
    assert_int_equal(log_use_feature(writer_log(), "coding"), 0);
    uint64_t stated_at = log_head(writer_log()).ref.offset;
    /* The second round has learnt of the feature from an index alone. */
    for (int round = 0; round < 2; round++) {
        step(STEP_SAVE);
        for (int i = 0; i < 40; i++) /* Enough that the old ones are worth freeing. */
            step(STEP_INDEX);
        trial.disk.may_punch = true;
        assert_int_equal(prune_tree(trial.fs->tree, &(struct prune_request){.commits_kept = 1}), 0);
        assert_true(log_is_freed(writer_log(), stated_at));
        archive_end();
        assert_refused(open_with(NULL, true), "\"coding\"", "does not know");
        assert_int_equal(open_with(later_features, false), 0);
    }
    archive_end();
}

static void damage_to_its_commit_does_not_hide_a_feature(void **state)
{
    (void)state;
    archive_begin();
    assert_int_equal(log_use_feature(writer_log(), "coding"), 0);
    uint64_t payload = log_head(writer_log()).ref.offset + sizeof(struct disk_record);
    step(STEP_SAVE);
    assert_int_equal(trial_close(&trial), 0);
    disk_find(&trial.disk, TRIAL_PATH)->data[payload] ^= 1;
    archive_end();
    assert_refused(open_with(NULL, true), "\"coding\"", "does not know");
    assert_refused(trial_compact(&trial, true), "\"coding\"", "does not know");
}

/* Saves the trial's weights, after moving one of them. */
static int weights_save(void)
{
    static const char header[] =
        "{\"w\":{\"dtype\":\"BF16\",\"shape\":[1100],\"data_offsets\":[0,2200]}}";
    static uint8_t save[8 + sizeof header - 1 + sizeof trial.weights];

    trial.weights[random_below(&trial.seed, WEIGHTS)]++;
    store_le64(save, sizeof header - 1);
    memcpy(mempcpy(save + 8, header, sizeof header - 1), trial.weights, sizeof trial.weights);
    trial.given = save;
    trial.given_size = sizeof save;
    return trial_step(&trial, STEP_SAVE);
}

/* Returns whether the fault struck. */
static bool first_sparse_delta_fails(enum fault fault, uint64_t call)
{
    static const struct feature earlier_features[] = {{FEATURE_PARITY, true}, {0}};

    trial_reset(&trial, 1);
    assert_int_equal(trial_open(&trial), 0);
    assert_int_equal(weights_save(), 0);
    step(STEP_SYNC);
    disk_set_fault(&trial.disk, fault, call);
    weights_save();
    bool struck = trial.disk.struck;
    if (fault == FAULT_DEATH) {
        assert_true(trial_recover(&trial, true));
    } else {
        disk_set_fault(&trial.disk, FAULT_NONE, 0);
        assert_int_equal(steps_tidy(&trial), 0);
        assert_true(trial_settle(&trial, false));
    }
    assert_int_equal(weights_save(), 0);
    assert_true(trial_recover(&trial, false));
    archive_end();
    assert_refused(open_with(earlier_features, true), FEATURE_CODEC2, "does not know");
    return struck;
}

static void no_fault_leaves_a_sparse_delta_without_its_feature(void **state)
{
    (void)state;
    for (enum fault fault = FAULT_DEATH; fault <= FAULT_FULL; fault++) {
        uint64_t call = 0;

        while (first_sparse_delta_fails(fault, call))
            call++;
        assert_in_range(call, 3, 100);
    }
}

static void a_back_end_that_only_reads_serves_readers_and_refuses_writers(void **state)
{
    struct epochfs_verdict verdict;

    (void)state;
    archive_begin();
    archive_end();
    trial.disk.io.writer = NULL;
    trial.disk.io.names = NULL;
    assert_int_equal(open_with(NULL, false), -EROFS);
    assert_int_equal(trial_compact(&trial, false), -EROFS);
    assert_int_equal(trial_verify(&trial, &verdict), 0);
    assert_int_equal(open_with(NULL, true), 0);
    assert_true(trial_settle(&trial, false));
    assert_int_equal(epochfs_statfs(trial.fs, &(struct epochfs_space){0}), 0);
    archive_end();
}

static void reserved_members_of_a_new_node_must_be_zero(void **state)
{
    struct epochfs_file *file;
    struct epochfs_stat stat;

    (void)state;
    archive_begin();
    for (size_t i = 0; i < 2; i++) {
        struct epochfs_new what = {.mode = S_IFREG | S_IRUSR};
        what.reserved[i] = 1;
        assert_int_equal(epochfs_make(trial.fs, EPOCHFS_ROOT, "new", &what, &stat), -EINVAL);
        assert_int_equal(
            epochfs_file_create(trial.fs, EPOCHFS_ROOT, "new", &what, O_WRONLY, &stat, &file),
            -EINVAL);
    }
    assert_int_equal(epochfs_lookup(trial.fs, EPOCHFS_ROOT, "new", &stat), -ENOENT);
    archive_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_archive_gains_a_feature_at_its_first_use_only),
        cmocka_unit_test(an_unknown_feature_forbids_reading),
        cmocka_unit_test(a_readable_one_forbids_only_writing_and_pruning),
        cmocka_unit_test(indexes_keep_a_feature_after_its_commit_is_pruned),
        cmocka_unit_test(damage_to_its_commit_does_not_hide_a_feature),
        cmocka_unit_test(no_fault_leaves_a_sparse_delta_without_its_feature),
        cmocka_unit_test(a_back_end_that_only_reads_serves_readers_and_refuses_writers),
        cmocka_unit_test(reserved_members_of_a_new_node_must_be_zero),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
