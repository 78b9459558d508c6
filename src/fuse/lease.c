#include "fuse/lease.h"

/* A lease is given only after so long without a change, and after BURST lookups since then. */
#define QUIET NANOSECONDS
#define LEASE (NANOSECONDS / 200)
/* The kernel rounds a lease up to clock ticks of up to 10 ms, and may add one. */
#define LEASE_OVER (6 * LEASE)

enum { BURST = 256 };

double lease_ask(struct leases *leases)
{
    int64_t now = clock_ns(CLOCK_MONOTONIC);

    pthread_mutex_lock(&leases->lock);
    bool given = ++leases->asked > BURST && now - leases->changed > QUIET;
    if (given)
        leases->over = now + LEASE_OVER;
    pthread_mutex_unlock(&leases->lock);
    return given ? (double)LEASE / NANOSECONDS : 0;
}

void leases_wait_out(struct leases *leases)
{
    int64_t now = clock_ns(CLOCK_MONOTONIC);

    pthread_mutex_lock(&leases->lock);
    leases->asked = 0;
    leases->changed = now;
    int64_t over = leases->over;
    pthread_mutex_unlock(&leases->lock);
    for (; now < over; now = clock_ns(CLOCK_MONOTONIC))
        nanosleep(&(struct timespec){.tv_nsec = over - now}, NULL);
}
