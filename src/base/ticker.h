/* A thread that calls a function four times a second. A zeroed ticker is stopped. */
#pragma once

#include "base/pool.h"

struct ticker {
    void (*tick)(void *context); /* NULL while it is stopped. */
    void *context;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping; /* lock */
};

int ticker_start(struct ticker *ticker, void (*tick)(void *context), void *context);
/* Waits for a call in progress, and ends the thread. Returns whether it was running. */
bool ticker_stop(struct ticker *ticker);
