/* What the views have computed and may want again, least recently used out first.
 *
 * An entry never changes once it is in a cache, and holds no open file. It stays usable until it is
 * released, in the cache or not. Entries are made with no lock held, so two threads may both make
 * one; the later replaces the earlier. */
#ifndef VIEWS_MEMO_H
#define VIEWS_MEMO_H

#include "base/hash.h"
#include "base/lru.h"

#include <pthread.h>
#include <stdatomic.h>

/* The first member of whatever is cached. Its maker sets the first two fields. */
struct memo {
    void (*destroy)(struct memo *memo);
    size_t bytes;

    struct digest key;
    uint64_t generation;
    atomic_size_t holds;
    struct lru_entry entry; /* The cache's lock. It is always idle, since a hold outlasts it. */
};

struct memo_cache {
    pthread_mutex_t lock;
    size_t budget;  /* The newest entry stays even if it is larger. */
    struct lru lru; /* lock */
};

enum memo_type { MEMO_CHECKPOINT, MEMO_META, MEMO_PACK, MEMO_RUN, MEMO_MEMBERS, MEMO_RECORDS };

/* A key from a memo_type and the numbers that say which one. */
#define MEMO_KEY(...) hash_128((const uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}))

void memo_cache_init(struct memo_cache *cache, size_t budget);
void memo_cache_destroy(struct memo_cache *cache);

/* Holds and returns the entry made at that generation, or NULL. */
void *memo_find(struct memo_cache *cache, struct digest key, uint64_t generation);
/* Takes in a new entry, which the caller then holds. Short of memory, it only is not kept. */
void memo_keep(struct memo_cache *cache, struct digest key, uint64_t generation, struct memo *memo);
/* Takes NULL too. */
void memo_release(void *entry);

#endif
