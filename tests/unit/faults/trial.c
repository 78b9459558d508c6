#include "trial.h"

#include <malloc.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

uint64_t trial_setting(const char *name, uint64_t usual)
{
    const char *text = getenv(name);

    return text ? strtoull(text, NULL, 10) : usual;
}

uint64_t trial_slowness(void)
{
    return max_u64(1, trial_setting("EPOCHFS_SLOWNESS", UNDER_TSAN ? 32 : UNDER_ASAN ? 16 : 1));
}

static void warning_count(void *context, const char *message)
{
    struct trial *trial = context;

    (void)message;
    trial->warnings++;
}

void trial_reset(struct trial *trial, uint64_t seed)
{
    /* Otherwise most of the time goes to mapping the same few large blocks again. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    memset(trial, 0, offsetof(struct trial, timeline));
    trial->seed = seed;
    disk_reset(&trial->disk, ~seed);
    epochfs_options_init(&trial->options);
    trial->options.create = true;
    trial->options.threads = 1; /* So that a seed gives the same archive each time. */
    trial->options.warn = warning_count;
    trial->options.context = trial;
    trial->noise_max = 10000;
    for (size_t i = 0; i < WEIGHTS; i++)
        trial->weights[i] = (uint16_t)(0x3c00 + random_below(&trial->seed, 0x200));
    trial->timeline[trial->count++] = (struct model){.folders = {true}};
}

/* The threads of a trial mostly take turns, and waking one on another core costs more than its
 * work. So they share a core, except in a part of each round: then they can run at the same time,
 * and the scheduler can move them to a core that is idle. */
static void cores_choose(void)
{
    enum { ROUND = 64, FREE = 8 }; /* In opens. */
    static cpu_set_t all;
    static unsigned opens;
    unsigned turn = opens++ % ROUND;
    int core = sched_getcpu();

    if (core < 0 || (!CPU_COUNT(&all) && sched_getaffinity(0, sizeof all, &all)))
        return;
    if (turn == 0) {
        sched_setaffinity(0, sizeof all, &all);
    } else if (turn == FREE) {
        cpu_set_t one = {0};
        CPU_SET(core, &one);
        sched_setaffinity(0, sizeof one, &one);
    }
}

int trial_open(struct trial *trial)
{
    const char *path = TRIAL_PATH;

    cores_choose();
    return handle_open(&path, 1, &trial->options, &(struct tree_setup){.io = &trial->disk.io},
                       &trial->fs);
}

int trial_close(struct trial *trial)
{
    int error = trial->fs ? epochfs_close(trial->fs) : 0;

    trial->fs = NULL;
    return error;
}

/* Naming the damage is part of the work, so it is asked for. */
static int damage_ignore(void *context, const struct epochfs_damage *damage)
{
    (void)context, (void)damage;
    return 0;
}

int trial_verify(struct trial *trial, struct epochfs_verdict *verdict)
{
    struct tree_setup setup = {.io = &trial->disk.io};
    struct audit_request request = {TRIAL_PATH, .options = &trial->options, .setup = &setup};

    return handle_audit(request, audit_verify, damage_ignore, NULL, verdict);
}

int trial_repair(struct trial *trial)
{
    struct tree_setup setup = {.io = &trial->disk.io};
    struct audit_request request = {TRIAL_PATH, .options = &trial->options, .setup = &setup};

    trial->disk.may_repair = true;
    int error = handle_audit(request, audit_repair, damage_ignore, NULL, NULL);
    trial->disk.may_repair = false;
    trial->damaged &= error != 0;
    return error;
}

int trial_compact(struct trial *trial, bool salvage)
{
    struct tree_setup setup = {.io = &trial->disk.io, .salvage = salvage};
    struct audit_request request = {TRIAL_PATH, .options = &trial->options, .setup = &setup};

    return handle_audit(request, audit_compact, damage_ignore, NULL, NULL);
}

bool trial_fail(struct trial *trial, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(trial->problem, sizeof trial->problem, format, arguments);
    va_end(arguments);
    trial_close(trial);
    return false;
}

static void timeline_restart(struct trial *trial)
{
    if (trial->count > 1)
        trial->timeline[0] = *trial_present(trial);
    trial->count = 1;
}

int trial_step(struct trial *trial, enum step step)
{
    if (trial->count + 1 == TIMELINE_MAX)
        step = STEP_SYNC;
    struct model *before = trial_present(trial), *next = &trial->timeline[trial->count++];

    *next = *before;
    int result = step_take(trial, step, next);
    trial->step_failed = result < 0;
    if (result < 0)
        return result;
    if (!result && !model_matches(next, before, false))
        trial->torn_count = 0;
    else
        trial->count--;
    if (!result && step >= STEP_SYNC)
        timeline_restart(trial);
    return 0;
}

enum step trial_any_step(struct trial *trial)
{
    return random_one_in(&trial->seed, 4) ? STEP_SAVE
                                          : (enum step)random_below(&trial->seed, STEP_COUNT);
}

static bool trial_mismatch(struct trial *trial, size_t first)
{
    if (!trial->quiet) {
        model_print("Shown", &trial->shown);
        for (size_t i = first; i < trial->count; i++)
            model_print("Allowed", &trial->timeline[i]);
    }
    return trial_fail(trial, "the archive shows none of the states that it may");
}

bool trial_settle(struct trial *trial, bool power_lost)
{
    size_t first = power_lost ? 0 : trial->count - 1 - trial->step_failed, kept = 0;
    const struct model *found = NULL;

    model_read(trial->fs, &trial->shown);
    for (size_t i = 0; i < trial->torn_count; i++)
        if (model_matches(&trial->shown, &trial->torn[i], false))
            found = &trial->torn[i];
    for (size_t i = first; i < trial->count; i++) {
        if (!model_matches(&trial->shown, &trial->timeline[i], false))
            continue;
        kept = i + 1;
        if (kept < trial->count && trial->torn_count < TIMELINE_MAX)
            trial->torn[trial->torn_count++] = trial->timeline[kept];
    }
    if (!kept && !found)
        return trial_mismatch(trial, first);
    if (kept)
        trial->count = kept;
    else if (trial->step_failed)
        *trial_present(trial) = *found;
    else
        trial->timeline[trial->count++] = *found;
    trial->step_failed = false;
    if (power_lost)
        timeline_restart(trial);
    return !trial->disk.overwritten || trial_fail(trial, "written bytes were changed");
}

bool trial_recover(struct trial *trial, bool lose_power)
{
    trial_close(trial);
    disk_set_fault(&trial->disk, FAULT_NONE, 0);
    if (lose_power)
        disk_lose_power(&trial->disk);
    if (trial->damaged && trial_repair(trial))
        return trial_fail(trial, "a second repair fails: %s", epochfs_error());
    trial->warnings = 0;
    if (trial_open(trial))
        return trial_fail(trial, "it does not open: %s", epochfs_error());
    if (!epochfs_writable(trial->fs))
        return trial_fail(trial, "it is not writable: %s", epochfs_error());
    if (trial->warnings)
        return trial_fail(trial, "it warns of damage");
    if (trial_verify(trial, NULL))
        return trial_fail(trial, "it does not verify: %s", epochfs_error());
    return trial_settle(trial, lose_power);
}

bool trial_takes_writes(struct trial *trial)
{
    if (trial_step(trial, STEP_SAVE) || trial_step(trial, STEP_REOPEN))
        return trial_fail(trial, "it takes no further writes: %s", epochfs_error());
    return trial_recover(trial, true);
}
