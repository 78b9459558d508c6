#include "base/pool.h"

#include "base/error.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>

enum { DEFAULT_THREADS_MAX = 8 };

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list jobs; /* lock */
    bool ending;      /* lock */
    unsigned count;
    pthread_t threads[];
};

int thread_start(pthread_t *thread, void *(*run)(void *), void *context)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? fail(-error, "cannot start a thread: %s", error_name(error)) : 0;
}

static void *pool_work(void *context)
{
    struct pool *pool = context;

    pthread_mutex_lock(&pool->lock);
    while (!pool->ending || !list_empty(&pool->jobs)) {
        if (list_empty(&pool->jobs)) {
            pthread_cond_wait(&pool->wake, &pool->lock);
            continue;
        }
        struct job *job = CONTAINER_OF(list_pop(&pool->jobs), struct job, link);
        pthread_mutex_unlock(&pool->lock);
        job->run(job);
        pthread_mutex_lock(&pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static unsigned default_threads(void)
{
    cpu_set_t set;

    if (sched_getaffinity(0, sizeof set, &set))
        return DEFAULT_THREADS_MAX;
    return (unsigned)min_u64((unsigned)CPU_COUNT(&set), DEFAULT_THREADS_MAX);
}

int pool_new(unsigned threads, struct pool **result)
{
    if (!threads)
        threads = default_threads();
    struct pool *pool = calloc(1, sizeof *pool + threads * sizeof(pthread_t));
    if (!pool)
        return fail_memory();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    list_init(&pool->jobs);
    for (; pool->count < threads; pool->count++) {
        int error = thread_start(&pool->threads[pool->count], pool_work, pool);
        if (error) {
            pool_free(pool);
            return error;
        }
    }
    *result = pool;
    return 0;
}

unsigned pool_threads(const struct pool *pool)
{
    return pool->count;
}

void pool_submit(struct pool *pool, struct job *job)
{
    pthread_mutex_lock(&pool->lock);
    list_append(&pool->jobs, &job->link);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->wake);
}

struct share {
    int (*run)(void *context, size_t index);
    void *context;
    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t done;
    size_t next, count, working;
    struct failure failure;
};

struct sharer {
    struct job job;
    struct share *share;
};

static void share_work(struct job *job)
{
    struct share *share = CONTAINER_OF(job, struct sharer, job)->share;

    pthread_mutex_lock(&share->lock);
    while (share->next < share->count && !share->failure.code) {
        size_t index = share->next++;
        pthread_mutex_unlock(&share->lock);
        int error = share->run(share->context, index);
        pthread_mutex_lock(&share->lock);
        failure_keep(&share->failure, error);
    }
    share->working--;
    pthread_cond_signal(&share->done);
    pthread_mutex_unlock(&share->lock);
}

int pool_each(struct pool *pool, size_t count, int (*run)(void *context, size_t index),
              void *context)
{
    struct share share = {.run = run, .context = context, .count = count, .working = pool->count};
    struct sharer *sharers = calloc(pool->count, sizeof *sharers);

    if (!sharers)
        return fail_memory();
    pthread_mutex_init(&share.lock, NULL);
    pthread_cond_init(&share.done, NULL);
    for (unsigned i = 0; i < pool->count; i++) {
        sharers[i] = (struct sharer){.job.run = share_work, .share = &share};
        pool_submit(pool, &sharers[i].job);
    }
    pthread_mutex_lock(&share.lock);
    while (share.working)
        pthread_cond_wait(&share.done, &share.lock);
    pthread_mutex_unlock(&share.lock);
    pthread_cond_destroy(&share.done);
    pthread_mutex_destroy(&share.lock);
    free(sharers);
    return failure_raise(&share.failure);
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->ending = true;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
