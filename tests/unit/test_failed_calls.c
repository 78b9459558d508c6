/* One run of steps, again and again, each time with another I/O call or allocation failing.
 * EPOCHFS_STRIDE=1 fails every one in turn; by default only every so many are tried. */
#include "faults/contents.h"
#include "faults/mappings.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>

#undef fail
#include <cmocka.h>

static struct trial trial;

static const enum step steps[] = {
    STEP_SAVE,    STEP_MKDIR,  STEP_SAVE,          STEP_SAVE,  STEP_APPEND,
    STEP_SYNC,    STEP_SAVE,   STEP_RENAME,        STEP_INDEX, STEP_SAVE,
    STEP_COPY,    STEP_REOPEN, STEP_TRUNCATE,      STEP_SAVE,  STEP_OVERWRITE,
    STEP_ABANDON, STEP_UNLINK, STEP_RENAME_FOLDER, STEP_IDLE,  STEP_PRUNE,
    STEP_THIN,    STEP_REPAIR, STEP_COMPACT,       STEP_SAVE,  STEP_REOPEN,
};

/* ---- The linker sends the library's allocations here. ---- */

static atomic_long allocations_left = -1; /* The one that brings it below 0 fails. */

static bool allocation_fails(void)
{
    return !allocations_left--;
}

#define WRAP(type, name, failure, parameters, ...)                                                 \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return allocation_fails() ? (errno = ENOMEM, failure) : __real_##name(__VA_ARGS__);        \
    }

WRAP(void *, malloc, NULL, (size_t size), size)
WRAP(void *, calloc, NULL, (size_t count, size_t size), count, size)
WRAP(void *, realloc, NULL, (void *old, size_t size), old, size)
WRAP(char *, strdup, NULL, (const char *text), text)
WRAP(int, pthread_create, ENOMEM,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *context),
     thread, attributes, run, context)

/* ---- The runs. FAULT_NONE stands for a failed allocation. ---- */

static bool fault_clear(enum fault fault)
{
    bool struck = fault ? trial.disk.struck : allocations_left < 0;

    allocations_left = -1;
    disk_set_fault(&trial.disk, FAULT_NONE, 0);
    return struck;
}

static bool error_fits(enum fault fault, int error)
{
    switch (fault) {
    case FAULT_NONE:
        return error == -ENOMEM;
    case FAULT_IO: /* To verify and compact, what the disk cannot read is damage. */
        return error == -EIO || (error == -EDAMAGED && strstr(epochfs_error(), "compact")) ||
               (error == -EROFS && trial.disk.sync_failed);
    case FAULT_FULL:
        return error == -ENOSPC;
    default:
        return false;
    }
}

static bool stopped_and_says_why(void)
{
    struct epochfs_stat stat;

    int error = epochfs_make(trial.fs, EPOCHFS_ROOT, "new",
                             &(struct epochfs_new){.mode = 0755 | S_IFDIR}, &stat);
    return error == -EROFS && !epochfs_writable(trial.fs) && trial.warnings &&
           strstr(epochfs_error(), trial.disk.sync_failed ? "syncing" : "out of memory");
}

/* Takes the steps and reads all back, until something fails. */
static int steps_take(size_t *taken)
{
    int error = trial.fs ? 0 : trial_open(&trial);

    while (!error && *taken < COUNT_OF(steps))
        error = trial_step(&trial, steps[(*taken)++]);
    if (!error)
        error = trial_verify(&trial, NULL);
    if (error)
        return error;
    model_read(trial.fs, &trial.shown);
    return model_matches(&trial.shown, trial_present(&trial), true) ? model_error(&trial.shown)
                                                                    : -EILSEQ;
}

static bool run_holds(uint64_t seed, enum fault fault, uint64_t call, bool *struck)
{
    size_t taken = 0;

    trial_reset(&trial, seed);
    disk_set_fault(&trial.disk, fault, call);
    allocations_left = fault ? -1 : (long)call;
    int error = steps_take(&taken);
    *struck = fault_clear(fault);
    bool stopped = trial.fs && !epochfs_writable(trial.fs);
    if (error && !error_fits(fault, error) && !(stopped && error == -EROFS))
        return trial_fail(&trial, "step %zu gives %d: %s", taken, error, epochfs_error());
    if (trial.disk.sync_failed && !error)
        return trial_fail(&trial, "a failed sync was passed over");
    if (trial.fs && (stopped || trial.disk.sync_failed) && !stopped_and_says_why())
        return trial_fail(&trial, "step %zu leaves it in a wrong state", taken);

    /* After a failed sync the kernel may have dropped what it was to write. */
    if (!trial.fs || stopped ? !trial_recover(&trial, trial.disk.sync_failed)
                             : steps_tidy(&trial) || !trial_settle(&trial, false))
        return false;
    if (steps_take(&taken))
        return trial_fail(&trial, "step %zu fails after the fault: %s", taken, epochfs_error());
    return trial_takes_writes(&trial) && !trial_close(&trial);
}

static uint64_t stride_chosen(void)
{
    /* Each failure has its own way out of the locks, so ThreadSanitizer gets no fewer of them. */
    return max_u64(1, trial_setting("EPOCHFS_STRIDE", trial_slowness() > 1 ? 65 : 5));
}

static void fail_each_call(enum fault fault)
{
    uint64_t stride = stride_chosen(), runs = 0;
    uint64_t seed = trial_setting("EPOCHFS_SEED", 1);
    bool struck = true;

    for (uint64_t call = 0; struck; call += stride, runs += struck)
        if (!run_holds(seed, fault, call, &struck))
            fail_msg("call %" PRIu64 ": %s", call, trial.problem);
    assert_true(runs * stride > 5 * COUNT_OF(steps));
    print_message("%" PRIu64 " calls failed\n", runs);
}

static void an_io_error_loses_nothing(void **state)
{
    (void)state;
    fail_each_call(FAULT_IO);
}

static void a_full_disk_loses_nothing(void **state)
{
    (void)state;
    fail_each_call(FAULT_FULL);
}

static void a_short_count_fails_nothing(void **state)
{
    (void)state;
    fail_each_call(FAULT_SHORT);
}

static void a_failed_allocation_loses_nothing(void **state)
{
    (void)state;
    fail_each_call(FAULT_NONE);
}

/* ---- The calls that take paths ---- */

static int path_save(const char *path, const struct saved *saved)
{
    struct epochfs_file *file;
    int error = epochfs_open_path(trial.fs, path, O_WRONLY | O_CREAT | O_TRUNC, 0755, NULL, &file);

    if (error)
        return error;
    error = epochfs_file_write(file, saved->bytes, saved->size, 0);
    if (error)
        epochfs_file_abandon(file);
    return error ? error : epochfs_file_close(file);
}

/* Reads the only tensor of a checkpoint. */
static int tensor_read(const char *path, uint16_t weights[WEIGHTS])
{
    struct epochfs_checkpoint *checkpoint;
    struct epochfs_file *file;
    char name[8];
    int error = epochfs_checkpoint_open(trial.fs, path, NULL, &checkpoint);

    if (error)
        return error;
    ssize_t result = epochfs_checkpoint_names(checkpoint, name, sizeof name);
    if (result > 0 &&
        !(result = epochfs_checkpoint_file(checkpoint, name, EPOCHFS_AS_ELEMENTS, &file))) {
        result = epochfs_file_read(file, weights, WEIGHTS * sizeof *weights, 0);
        epochfs_file_abandon(file);
    }
    epochfs_checkpoint_close(checkpoint);
    return result < 0 ? (int)result : 0;
}

/* Saves, sees the save come, and reads it in three ways. */
static int paths_use(const struct saved *saved, uint16_t got[3][WEIGHTS])
{
    const struct epochfs_save_info *save;
    struct epochfs_save_list *list;
    char path[PATH_MAX];
    int result = epochfs_saves_open(trial.fs, NULL, EPOCHFS_FOLLOW, &list);

    if (result)
        return result;
    result = path_save("job/step-1/model.safetensors", saved);
    if (!result && (result = epochfs_saves_next(list, &save)) > 0)
        result = tensor_read(save->lasting, got[0]);
    epochfs_saves_close(list);
    if (!result && !(result = epochfs_find_save(trial.fs, 1, path, sizeof path)))
        result = tensor_read(path, got[1]);
    if (!result)
        result = tensor_read("job/step-1", got[2]);
    ssize_t size = result ? result : epochfs_read_folder(trial.fs, "job", NULL, 0);
    return size < 0 ? (int)size : 0;
}

static void a_failed_allocation_leaves_a_path_old_or_new(void **state)
{
    uint16_t old[WEIGHTS], got[3][WEIGHTS];
    bool struck = true;

    (void)state;
    for (long call = 0; struck; call += (long)stride_chosen()) {
        trial_reset(&trial, 1);
        assert_int_equal(trial_open(&trial), 0);
        struct saved saved = contents_checkpoint(&trial);
        assert_int_equal(path_save("job/step-1/model.safetensors", &saved), 0);
        memcpy(old, trial.weights, sizeof old);
        trial.weights[0]++;
        saved = contents_checkpoint(&trial);
        memset(got, 0, sizeof got);
        allocations_left = call;
        int error = paths_use(&saved, got);
        struck = fault_clear(FAULT_NONE);
        assert_true(!error || (struck && error == -ENOMEM));
        for (size_t i = 0; i < COUNT_OF(got) && !error; i++)
            assert_memory_equal(got[i], trial.weights, sizeof old);
        trial_close(&trial);
        assert_int_equal(trial_open(&trial), 0);
        assert_int_equal(tensor_read(".epochs/job/latest", got[0]), 0);
        assert_true(!memcmp(got[0], trial.weights, sizeof old) ||
                    (error && !memcmp(got[0], old, sizeof old)));
        assert_int_equal(trial_close(&trial), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_io_error_loses_nothing),
        cmocka_unit_test(a_full_disk_loses_nothing),
        cmocka_unit_test(a_short_count_fails_nothing),
        cmocka_unit_test(a_failed_allocation_loses_nothing),
        cmocka_unit_test(a_failed_allocation_leaves_a_path_old_or_new),
    };

    mapping_fails = allocation_fails;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
