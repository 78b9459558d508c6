#include "views/memo.h"

void memo_cache_init(struct memo_cache *cache, size_t budget)
{
    *cache = (struct memo_cache){.budget = budget};
    pthread_mutex_init(&cache->lock, NULL);
    list_init(&cache->order);
}

static void memo_release_all(struct list *memos)
{
    while (!list_empty(memos))
        memo_release(CONTAINER_OF(list_pop(memos), struct memo, link));
}

void memo_cache_destroy(struct memo_cache *cache)
{
    memo_release_all(&cache->order);
    map_free(&cache->entries);
    pthread_mutex_destroy(&cache->lock);
}

void *memo_find(struct memo_cache *cache, struct digest key, uint64_t generation)
{
    pthread_mutex_lock(&cache->lock);
    struct memo *memo = map_get(&cache->entries, key.low);
    if (memo && memo->key.high == key.high && memo->generation == generation) {
        memo->holds++;
        list_remove(&memo->link);
        list_append(&cache->order, &memo->link);
    } else {
        memo = NULL;
    }
    pthread_mutex_unlock(&cache->lock);
    return memo;
}

static void memo_evict(struct memo_cache *cache, struct memo *memo, struct list *evicted)
{
    map_remove(&cache->entries, memo->key.low, memo);
    cache->bytes -= memo->bytes;
    list_remove(&memo->link);
    list_append(evicted, &memo->link);
}

void memo_keep(struct memo_cache *cache, struct digest key, uint64_t generation, struct memo *memo)
{
    struct list evicted;

    list_init(&evicted);
    memo->key = key;
    memo->generation = generation;
    atomic_init(&memo->holds, 1);

    pthread_mutex_lock(&cache->lock);
    struct memo *earlier = map_get(&cache->entries, key.low);
    if (earlier)
        memo_evict(cache, earlier, &evicted);
    while (cache->bytes + memo->bytes > cache->budget && !list_empty(&cache->order))
        memo_evict(cache, CONTAINER_OF(cache->order.next, struct memo, link), &evicted);
    if (!map_add(&cache->entries, key.low, memo)) {
        memo->holds++;
        cache->bytes += memo->bytes;
        list_append(&cache->order, &memo->link);
    }
    pthread_mutex_unlock(&cache->lock);
    memo_release_all(&evicted);
}

void memo_release(void *entry)
{
    struct memo *memo = entry;

    if (memo && --memo->holds == 0)
        memo->destroy(memo);
}
