#include "base/ticker.h"

#define PERIOD (NANOSECONDS / 4)

static bool ticker_wait(struct ticker *ticker)
{
    struct timespec until = time_from(clock_ns(CLOCK_MONOTONIC) + PERIOD);

    pthread_mutex_lock(&ticker->lock);
    while (!ticker->stopping && !pthread_cond_timedwait(&ticker->wake, &ticker->lock, &until))
        continue;
    bool running = !ticker->stopping;
    pthread_mutex_unlock(&ticker->lock);
    return running;
}

static void *ticker_run(void *context)
{
    struct ticker *ticker = context;

    while (ticker_wait(ticker))
        ticker->tick(ticker->context);
    return NULL;
}

int ticker_start(struct ticker *ticker, void (*tick)(void *context), void *context)
{
    pthread_condattr_t monotonic;

    *ticker = (struct ticker){tick, context, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&ticker->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    int error = thread_start(&ticker->thread, ticker_run, ticker);
    if (error)
        ticker->tick = NULL;
    return error;
}

bool ticker_stop(struct ticker *ticker)
{
    if (!ticker->tick)
        return false;
    pthread_mutex_lock(&ticker->lock);
    ticker->stopping = true;
    pthread_cond_signal(&ticker->wake);
    pthread_mutex_unlock(&ticker->lock);
    pthread_join(ticker->thread, NULL);
    ticker->tick = NULL;
    return true;
}
