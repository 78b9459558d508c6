/* Spots the runs in one reader's requests, and keeps the store working ahead of them.
 *
 * A run is a series of reads in which each follows the one before, but for what the reader has had
 * already: the kernel does not ask twice for a page, and a mapped load visits the start of every
 * tensor before it reads the rest. */
#pragma once

#include "content/content.h"

enum {
    RUNS = 4,
    RUN_MIN = 256 << 10, /* The kernel's own readahead for one small read is no run. */
};

struct read_ahead {
    uint64_t window; /* The furthest to go ahead. */
    uint64_t lead;   /* Enough to give each worker a chunk. */

    pthread_mutex_t lock; /* Guards the rest. */
    uint64_t first;       /* The lowest offset that was read. */
    /* It asks for more than a chunk at once. Chunks can be decoded straight into its memory, so
     * of those with no base, only the `lead` is decoded before it asks. */
    bool takes_tensors;
    struct ranges served;
    size_t headers; /* How many runs in a row began with a small read at a tensor's header. */
    uint64_t headers_fetched;
    struct sequential_read {
        uint64_t start, at; /* `at` is where it should go on. */
        uint64_t length;    /* What was read of that. */
        uint64_t fetched;
        uint64_t requested;       /* From a remote store, to the disk. */
        uint64_t expected;        /* Its likely length. Past that, it has to earn its lead anew. */
    } runs[RUNS];                 /* The latest first. */
    struct sequential_read sweep; /* Its `at` is UINT64_MAX once the reader has done otherwise. */
    size_t touched;               /* The runs in that. */
};

void read_ahead_init(struct read_ahead *ahead, uint64_t window, uint64_t lead);
void read_ahead_free(struct read_ahead *ahead);

/* Notes that `range` is about to be read, as part of a request that ends at `asked`. Nothing past
 * `horizon` will be wanted. */
void read_ahead_note(struct read_ahead *ahead, struct content *content, struct byte_range range,
                     uint64_t asked, uint64_t horizon);
/* remote_ahead.c: the part of that for a remote store, with the lock, once the read is in its run.
 */
void remote_ahead_note(struct read_ahead *ahead, struct content *content, struct byte_range range,
                       uint64_t asked, uint64_t horizon);
