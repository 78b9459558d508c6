/* What a writer does about space unasked: it prunes as options.history says, and warns once when
 * the disk runs low. That has a thread of its own, so that no sync waits for it. */
#ifndef PRUNE_AUTO_H
#define PRUNE_AUTO_H

#include "base/util.h"

#include <pthread.h>

struct epochfs;

/* When a look at the tree is worth its cost again. */
struct pace {
    uint64_t generation; /* Of the root, at the last look. */
    int64_t rested;      /* Monotonic. */
};

struct pruner {
    pthread_t thread;
    bool started;

    pthread_mutex_t lock; /* Guards this group. Held across a prune; only a draft's comes before. */
    struct pace pruning, reclaiming;
    int64_t expiry; /* As in struct retention_choice. */
    int failure;    /* The last one that was told. */
    bool forgot;    /* Versions were forgotten. If they were open, they still take space. */

    struct pace watching; /* The thread's own, as is `warned`. */
    bool warned;
};

/* For a writable archive. */
int pruner_start(struct epochfs *fs);
/* Once the archive is closing and its files are closed: waits for the thread and prunes. */
void pruner_finish(struct epochfs *fs);
/* Prunes now if `error` is a full disk. Returns whether to try again. It keeps the error's text. */
bool pruner_reclaim(void *fs, int error);
/* The same ahead of a change that needs room but makes no chunk. */
void pruner_make_room(struct epochfs *fs);

#endif
