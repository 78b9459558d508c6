/* Large buffers that are used again, the last one freed first. A fresh one costs a page fault for
 * every 4 KiB, which takes longer than decoding into it. */
#pragma once

#include "base/util.h"

enum {
    BLOCK_HEADROOM = 64, /* Usable before a block, so that a header in front of it needs no copy. */
    BLOCK_SLACK = 256,   /* Usable after it. */
    BLOCK_BINS = 6,
    HUGE_PAGE = 2 << 20,
    /* The largest that is used again. It lies in one huge page, if the kernel has one. */
    BLOCK_MAX = HUGE_PAGE - BLOCK_HEADROOM - BLOCK_SLACK,
};

struct block_pool {
    pthread_mutex_t lock;
    uint8_t *spares[BLOCK_BINS]; /* lock: a list for each size, linked through the blocks. */
    uint64_t room;               /* lock: for more bytes of them. */
};

/* The pool keeps up to `room` bytes of spare blocks. */
void block_pool_init(struct block_pool *pool, uint64_t room);
void block_pool_free(struct block_pool *pool);

/* The memory that a block of `size` bytes takes. */
size_t block_size(size_t size);
/* Returns NULL for lack of memory. */
uint8_t *block_take(struct block_pool *pool, size_t size);
/* `size` is what was asked for. The block may be NULL. */
void block_give(struct block_pool *pool, uint8_t *block, size_t size);
