/* Worker threads that start jobs in the order given. A job must never wait for another to start. */
#pragma once

#include "base/list.h"

struct pool;

/* Embedded in the object that the job works on, so that submitting allocates nothing and cannot
 * fail. `run` may free that object. */
struct job {
    struct list link;
    void (*run)(struct job *job);
};

/* One thread starts now, and the others when jobs would have to wait. 0 threads means one per
 * processor that this process may use, up to 64. */
int pool_new(unsigned threads, struct pool **pool);
unsigned pool_threads(const struct pool *pool);
void pool_submit(struct pool *pool, struct job *job);
/* Calls `run` for each index below `count`, on the workers, and waits. The first failure stops it,
 * and becomes this thread's. Not for a worker to call. */
int pool_each(struct pool *pool, size_t count, int (*run)(void *context, size_t index),
              void *context);
/* Runs the jobs that are left, then ends the threads. */
void pool_free(struct pool *pool);

/* Starts a thread that takes no signals: those belong to the program. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *context);
