#include "base/pool.h"

#include "base/error.h"

#include <sched.h>
#include <signal.h>

enum { DEFAULT_THREADS_MAX = 64 };

struct pool {
    unsigned most;
    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t wake;
    struct list jobs;
    size_t unfinished; /* Jobs that wait or run. */
    bool ending;
    unsigned count;
    pthread_t threads[];
};

static int thread_create(pthread_t *thread, void *(*run)(void *), void *context)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *context)
{
    int error = thread_create(thread, run, context);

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
        pool->unfinished--;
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
    pool->most = threads;
    int error = thread_start(pool->threads, pool_work, pool);
    if (error) {
        pool_free(pool);
        return error;
    }
    pool->count = 1;
    *result = pool;
    return 0;
}

unsigned pool_threads(const struct pool *pool)
{
    return pool->most;
}

void pool_submit(struct pool *pool, struct job *job)
{
    pthread_mutex_lock(&pool->lock);
    list_append(&pool->jobs, &job->link);
    /* If no more can be started, those that run do the work. */
    if (++pool->unfinished > pool->count && pool->count < pool->most && !pool->ending &&
        !thread_create(&pool->threads[pool->count], pool_work, pool))
        pool->count++;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->wake);
}

struct pool_loop {
    int (*run)(void *context, size_t index);
    void *context;
    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t done;
    size_t next, count, working;
    struct failure failure;
};

struct loop_job {
    struct job job;
    struct pool_loop *loop;
};

static void loop_work(struct job *job)
{
    struct pool_loop *loop = CONTAINER_OF(job, struct loop_job, job)->loop;

    pthread_mutex_lock(&loop->lock);
    while (loop->next < loop->count && !loop->failure.code) {
        size_t index = loop->next++;
        pthread_mutex_unlock(&loop->lock);
        int error = loop->run(loop->context, index);
        pthread_mutex_lock(&loop->lock);
        failure_keep(&loop->failure, error);
    }
    loop->working--;
    pthread_cond_signal(&loop->done);
    pthread_mutex_unlock(&loop->lock);
}

int pool_each(struct pool *pool, size_t count, int (*run)(void *context, size_t index),
              void *context)
{
    struct pool_loop loop = {.run = run, .context = context, .count = count, .working = pool->most};
    struct loop_job *jobs = calloc(pool->most, sizeof *jobs);

    if (!jobs)
        return fail_memory();
    pthread_mutex_init(&loop.lock, NULL);
    pthread_cond_init(&loop.done, NULL);
    for (unsigned i = 0; i < pool->most; i++) {
        jobs[i] = (struct loop_job){.job.run = loop_work, .loop = &loop};
        pool_submit(pool, &jobs[i].job);
    }
    pthread_mutex_lock(&loop.lock);
    while (loop.working)
        pthread_cond_wait(&loop.done, &loop.lock);
    pthread_mutex_unlock(&loop.lock);
    pthread_cond_destroy(&loop.done);
    pthread_mutex_destroy(&loop.lock);
    free(jobs);
    return failure_raise(&loop.failure);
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
    free(pool);
}
