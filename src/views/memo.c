#include "views/memo.h"

void memo_cache_init(struct memo_cache *cache, size_t budget)
{
    cache->budget = budget;
    pthread_mutex_init(&cache->lock, NULL);
    lru_init(&cache->lru);
}

static struct memo *memo_of(struct lru_entry *entry)
{
    return entry ? CONTAINER_OF(entry, struct memo, entry) : NULL;
}

void memo_cache_destroy(struct memo_cache *cache)
{
    for (struct lru_entry *entry; (entry = lru_evict(&cache->lru));)
        memo_release(memo_of(entry));
    lru_free(&cache->lru);
    pthread_mutex_destroy(&cache->lock);
}

void *memo_find(struct memo_cache *cache, struct digest key, uint64_t generation)
{
    pthread_mutex_lock(&cache->lock);
    struct memo *memo = memo_of(map_get(&cache->lru.entries, key.low));
    if (memo && memo->key.high == key.high && memo->generation == generation) {
        memo->holds++;
        lru_touch(&cache->lru, &memo->entry);
    } else {
        memo = NULL;
    }
    pthread_mutex_unlock(&cache->lock);
    return memo;
}

void memo_keep(struct memo_cache *cache, struct digest key, uint64_t generation, struct memo *memo)
{
    struct list evicted; /* They are released once the lock is let go. */

    list_init(&evicted);
    memo->key = key;
    memo->generation = generation;
    atomic_init(&memo->holds, 1);

    pthread_mutex_lock(&cache->lock);
    struct lru_entry *old = map_get(&cache->lru.entries, key.low);
    if (old) {
        lru_remove(&cache->lru, old);
        list_append(&evicted, &old->link);
    }
    while (cache->lru.bytes + memo->bytes > cache->budget && (old = lru_evict(&cache->lru)))
        list_append(&evicted, &old->link);
    if (!lru_add(&cache->lru, &memo->entry, key.low, memo->bytes)) {
        memo->holds++;
        lru_touch(&cache->lru, &memo->entry);
    }
    pthread_mutex_unlock(&cache->lock);
    while (!list_empty(&evicted))
        memo_release(CONTAINER_OF(list_pop(&evicted), struct memo, entry.link));
}

void memo_release(void *entry)
{
    struct memo *memo = entry;

    if (memo && --memo->holds == 0)
        memo->destroy(memo);
}
