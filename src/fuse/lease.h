/* A lease lets the kernel cache, for 5 ms, the name of a folder that may change at any time, as
 * those of the views do.
 *
 * Without one, each is looked up again for every path through it, which makes `ls -l` of an opened
 * checkpoint crawl. Telling the kernel to drop a name can deadlock, so instead a change waits until
 * the last lease has run out. Leases are given only in a burst of lookups, well after the last
 * change, so few changes ever wait. */
#pragma once

#include "base/util.h"

struct leases {
    pthread_mutex_t lock;  /* Guards the rest. */
    uint64_t asked;        /* Lookups since the last change. */
    int64_t changed, over; /* When the last change was, and when the last lease runs out. */
};

/* For how many seconds the kernel may keep such a name. Mostly 0. */
double lease_ask(struct leases *leases);
/* Waits until every lease has run out. Call it between making a change and acknowledging it. */
void leases_wait_out(struct leases *leases);
