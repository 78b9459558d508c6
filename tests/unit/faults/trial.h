/* One archive on a disk in memory, random steps that change it, and all that it may show.
 *
 * Functions that return bool give false when a promise is broken, and `problem` then says which.
 * Nothing here allocates. */
#ifndef FAULTS_TRIAL_H
#define FAULTS_TRIAL_H

#include "disk.h"
#include "model.h"
#include "random.h"

#include <stdatomic.h>

#define TRIAL_PATH "/in-memory/run.epochs"

enum step {
    STEP_SAVE,
    STEP_APPEND,
    STEP_OVERWRITE,
    STEP_TRUNCATE,
    STEP_ABANDON,
    STEP_COPY,
    STEP_RENAME,
    STEP_UNLINK,
    STEP_MKDIR,
    STEP_RMDIR,
    STEP_RENAME_FOLDER,
    STEP_INDEX,
    STEP_IDLE, /* For as long as parity waits. */
    STEP_SYNC, /* From here on, a step makes all before it durable. */
    STEP_REOPEN,
    STEP_PRUNE,
    STEP_THIN, /* It only codes files anew, so the model stays as it is. */
    STEP_COMPACT,
    STEP_REPAIR, /* After damage to what has parity. */
    STEP_COUNT,
};

enum { TIMELINE_MAX = 128, WEIGHTS = 1100, ARENA_SIZE = 4 << 20 };

struct trial {
    uint64_t seed;
    struct epochfs_options options;
    struct epochfs *fs; /* NULL while closed. */
    atomic_uint warnings;
    bool quiet; /* Problems are expected, so they are not printed. */
    char problem[2 * ERROR_TEXT_MAX];

    bool prunes_in_saves;
    bool damaged;         /* By a step that did not get to repair it. */
    const uint8_t *given; /* If set, what the next save writes. */
    size_t given_size;
    size_t noise_max; /* The size of the largest file that does not compress. */
    uint16_t weights[WEIGHTS];
    size_t arena_used;

    /* The timeline runs from the last synced state to the present one. After a failed step, the
     * state that it was to make comes last. */
    size_t count;
    bool step_failed;
    /* A commit that was cut within its last zeros is whole again once the file grows, until a later
     * commit has abandoned it. */
    size_t torn_count;
    struct model timeline[TIMELINE_MAX], torn[TIMELINE_MAX];
    struct model shown;

    uint8_t arena[ARENA_SIZE];
    struct disk disk;
};

static inline struct model *trial_present(struct trial *trial)
{
    return &trial->timeline[trial->count - 1];
}

/* The number in an environment variable, or else `usual`. */
uint64_t trial_setting(const char *name, uint64_t usual);
/* How many times less work a test should do by default, under a sanitizer or an emulator. */
uint64_t trial_slowness(void);

/* Starts with an empty disk. */
void trial_reset(struct trial *trial, uint64_t seed);
int trial_open(struct trial *trial);
int trial_close(struct trial *trial);
int trial_verify(struct trial *trial, struct epochfs_verdict *verdict);
int trial_repair(struct trial *trial);
/* Compacts the closed archive in place. */
int trial_compact(struct trial *trial, bool salvage);
__attribute__((format(printf, 2, 3))) bool trial_fail(struct trial *trial, const char *format, ...);

/* Takes a step, unless the tree has nothing to take it on. Returns what the library did. */
int trial_step(struct trial *trial, enum step step);
enum step trial_any_step(struct trial *trial);

/* Checks that the open archive shows all that was acknowledged, or after a power loss all that was
 * synced, and goes on from what it shows. */
bool trial_settle(struct trial *trial, bool power_lost);
/* Closes the archive and cuts the power if asked. It must then open, settle and verify clean. */
bool trial_recover(struct trial *trial, bool lose_power);
/* Saves, closes, loses power and recovers. */
bool trial_takes_writes(struct trial *trial);

/* steps.c: changes `next` as the step should change the archive, then takes it. Returns 1 if there
 * is nothing to take it on. */
int step_take(struct trial *trial, enum step step, struct model *next);
/* Removes the empty files that abandoned first saves leave in memory. */
int steps_tidy(struct trial *trial);

#endif
