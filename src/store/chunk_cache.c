/* Decoded chunks. Each is decoded once, however many threads want it; failures are not kept. */
#include "store/private.h"

enum { ENTRY_OVERHEAD = 512 };

struct cache_entry {
    struct store *store;
    struct chunk_info info;
    enum { ENTRY_EMPTY, ENTRY_DECODING, ENTRY_READY } state;
    unsigned users;
    bool unread;
    size_t ahead, capacity;
    struct lru_entry cached;
    struct job job;
    uint8_t data[];
};

static void entry_mark_read(struct chunk_cache *cache, struct cache_entry *entry)
{
    if (entry->unread)
        cache->unread -= entry->capacity;
    entry->unread = false;
}

/* Evicts until `size` more fits, and returns an evicted entry that can hold it, if any. */
static struct cache_entry *cache_make_room(struct chunk_cache *cache, uint64_t limit, size_t size)
{
    struct cache_entry *kept = NULL;

    for (struct lru_entry *old;
         cache->lru.bytes + size > limit && (old = lru_evict(&cache->lru));) {
        struct cache_entry *entry = CONTAINER_OF(old, struct cache_entry, cached);
        entry_mark_read(cache, entry);
        if (!kept && entry->capacity >= size && entry->capacity / 2 <= size)
            kept = entry;
        else
            free(entry);
    }
    return kept;
}

static struct cache_entry *entry_find(struct chunk_cache *cache, const struct chunk_info *info)
{
    struct lru_entry *found;

    for (size_t step = 0; (found = map_find(&cache->lru.entries, info->ref.offset, &step));) {
        struct cache_entry *entry = CONTAINER_OF(found, struct cache_entry, cached);
        if (entry->info.hash == info->hash && entry->info.size == info->size)
            return entry;
    }
    return NULL;
}

/* Adds an empty entry with one user. */
static struct cache_entry *entry_new(struct store *store, const struct chunk_info *info)
{
    struct chunk_cache *cache = &store->cache;
    struct cache_entry *entry = cache_make_room(cache, store->options.cache, info->size);
    size_t capacity = entry ? entry->capacity : info->size;

    if (!entry)
        entry = malloc(sizeof *entry + capacity + CODEC_SLACK);
    if (!entry)
        return NULL;
    *entry = (struct cache_entry){.store = store, .info = *info, .users = 1, .capacity = capacity};
    if (!lru_add(&cache->lru, &entry->cached, info->ref.offset, capacity + ENTRY_OVERHEAD))
        return entry;
    free(entry);
    return NULL;
}

static void entry_leave(struct chunk_cache *cache, struct cache_entry *entry)
{
    assert(entry->users);
    if (--entry->users)
        return;
    if (entry->state == ENTRY_READY) {
        lru_touch(&cache->lru, &entry->cached);
    } else {
        entry_mark_read(cache, entry);
        lru_remove(&cache->lru, &entry->cached);
        free(entry);
    }
}

/* Decodes an empty entry, letting go of the lock meanwhile. */
static int entry_decode(struct chunk_cache *cache, struct cache_entry *entry)
{
    assert(entry->state == ENTRY_EMPTY);
    entry->state = ENTRY_DECODING;
    pthread_mutex_unlock(&cache->lock);
    int error = chunk_decode(entry->store, &entry->info, entry->ahead, entry->data);
    pthread_mutex_lock(&cache->lock);
    entry->state = error ? ENTRY_EMPTY : ENTRY_READY;
    pthread_cond_broadcast(&cache->changed);
    return error;
}

int cache_read(struct store *store, const struct chunk_info *info, void *data, size_t size,
               size_t offset)
{
    struct chunk_cache *cache = &store->cache;
    int error = 0;

    pthread_mutex_lock(&cache->lock);
    struct cache_entry *entry = entry_find(cache, info);
    if (entry) {
        entry->users++;
        lru_pin(&cache->lru, &entry->cached);
        entry_mark_read(cache, entry);
    } else if (!(entry = entry_new(store, info))) {
        pthread_mutex_unlock(&cache->lock);
        return fail_memory();
    }
    while (entry->state == ENTRY_DECODING)
        pthread_cond_wait(&cache->changed, &cache->lock);
    if (entry->state == ENTRY_EMPTY)
        error = entry_decode(cache, entry);
    pthread_mutex_unlock(&cache->lock);

    if (!error)
        memcpy(data, entry->data + offset, size);
    pthread_mutex_lock(&cache->lock);
    entry_leave(cache, entry);
    pthread_mutex_unlock(&cache->lock);
    return error;
}

static void entry_prefetch(struct job *job)
{
    struct cache_entry *entry = CONTAINER_OF(job, struct cache_entry, job);
    struct chunk_cache *cache = &entry->store->cache;

    pthread_mutex_lock(&cache->lock);
    if (entry->state == ENTRY_EMPTY)
        entry_decode(cache, entry); /* The read that needs it will meet the error again. */
    entry_leave(cache, entry);
    if (!--cache->jobs)
        pthread_cond_broadcast(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
}

void chunk_prefetch(struct chunk *chunk, size_t ahead)
{
    struct store *store = chunk->store;
    struct chunk_cache *cache = &store->cache;
    struct cache_entry *entry = NULL;

    if (chunk->state != CHUNK_STORED)
        return;
    pthread_mutex_lock(&cache->lock);
    /* Past half of the cache, prefetches would only push each other out. */
    if (cache->unread + chunk->info.size <= store->options.cache / 2 &&
        !entry_find(cache, &chunk->info) && (entry = entry_new(store, &chunk->info))) {
        entry->ahead = ahead;
        entry->unread = true;
        entry->job.run = entry_prefetch;
        cache->unread += entry->capacity;
        cache->jobs++;
    }
    pthread_mutex_unlock(&cache->lock);
    if (entry)
        pool_submit(store->options.pool, &entry->job);
}

void cache_drain(struct chunk_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    while (cache->jobs)
        pthread_cond_wait(&cache->changed, &cache->lock);
    free(cache_make_room(cache, 0, 0));
    lru_free(&cache->lru);
    pthread_mutex_unlock(&cache->lock);
}
