/* A ring of the newest chunks, with hash chains that run from newer to older entries.
 *
 * Entries are numbered as they come, so a link to one that has dropped out is simply too old. It is
 * all advice: whoever uses an entry reads and checks the chunk. */
#include "store/private.h"

#include <stdlib.h>

enum {
    RING_SIZE = 1 << 17, /* 128 GiB of full chunks, in 11 MiB. */
    BUCKETS = 1 << 14,
    STEPS_MAX = 512,
    /* Sketches are samples. Among candidates so close to the nearest, the newest is the likelier
     * predecessor. */
    DISTANCE_NOISE = 24,
};

enum { BY_CONTENT, BY_KEY, BY_SECOND_KEY, CHAINS };

struct recent_entry {
    struct chunk_info info;
    uint32_t older[CHAINS];
};

/* Tensors are found by their key, and other bytes by two of their min-hashes. */
static uint32_t chain_key(const struct chunk_info *info, size_t chain)
{
    if (chain == BY_CONTENT)
        return (uint32_t)info->hash;
    if (info->element != ELEMENT_BYTES)
        return info->key;
    return load_le32(info->sketch.bytes + 4 * (chain - BY_KEY));
}

static uint32_t *bucket_of(struct recent *recent, size_t chain, uint32_t key)
{
    return &recent->buckets[chain * BUCKETS + (key * UINT32_C(0x9e3779b1) >> 16) % BUCKETS];
}

static const struct recent_entry *entry_at(const struct recent *recent, uint32_t number)
{
    return number && recent->newest - number < RING_SIZE ? &recent->ring[number % RING_SIZE] : NULL;
}

void store_remember(struct store *store, const struct chunk_info *info)
{
    struct recent *recent = &store->recent;

    pthread_mutex_lock(&recent->lock);
    uint32_t number = recent->newest + 1;
    if (!recent->buckets)
        recent->buckets = calloc((size_t)CHAINS * BUCKETS, sizeof *recent->buckets);
    if (recent->buckets && !array_reserve(&recent->ring, &recent->capacity, number % RING_SIZE + 1,
                                          sizeof *recent->ring)) {
        struct recent_entry *entry = &recent->ring[number % RING_SIZE];
        entry->info = *info;
        for (size_t chain = 0; chain < CHAINS; chain++) {
            uint32_t *bucket = bucket_of(recent, chain, chain_key(info, chain));
            entry->older[chain] = *bucket;
            *bucket = number;
        }
        recent->newest = number;
    }
    pthread_mutex_unlock(&recent->lock);
}

/* Collects the entries of one chain that have `key`, newest first. */
static size_t chain_collect(struct recent *recent, size_t chain, uint32_t key,
                            const struct chunk_info **found, size_t most)
{
    size_t count = 0;

    if (!recent->buckets)
        return 0;
    const struct recent_entry *entry = entry_at(recent, *bucket_of(recent, chain, key));
    for (size_t step = 0; entry && step < STEPS_MAX && count < most; step++) {
        if (chain_key(&entry->info, chain) == key)
            found[count++] = &entry->info;
        entry = entry_at(recent, entry->older[chain]);
    }
    return count;
}

bool recent_equal(struct recent *recent, uint64_t hash, struct chunk_info *found)
{
    const struct chunk_info *newest;

    pthread_mutex_lock(&recent->lock);
    bool equal = chain_collect(recent, BY_CONTENT, (uint32_t)hash, &newest, 1);
    if (equal)
        *found = *newest;
    pthread_mutex_unlock(&recent->lock);
    return equal && found->hash == hash;
}

static unsigned distance_to(const struct chunk_info *info, const struct chunk_info *other)
{
    bool bytes = info->element == ELEMENT_BYTES;

    if (other->element != info->element || (!bytes && other->size != info->size))
        return UINT16_MAX;
    return sketch_distance(info->element, &info->sketch, &other->sketch);
}

bool recent_similar(struct recent *recent, const struct chunk_info *info, struct chunk_info *found)
{
    const struct chunk_info *candidates[STEPS_MAX / 2];
    unsigned distances[COUNT_OF(candidates)], nearest = UINT16_MAX;
    size_t most = COUNT_OF(candidates) / 2;
    bool any = false;

    pthread_mutex_lock(&recent->lock);
    size_t count = chain_collect(recent, BY_KEY, chain_key(info, BY_KEY), candidates, most);
    if (info->element == ELEMENT_BYTES)
        count += chain_collect(recent, BY_SECOND_KEY, chain_key(info, BY_SECOND_KEY),
                               candidates + count, most);
    for (size_t i = 0; i < count; i++) {
        distances[i] = distance_to(info, candidates[i]);
        nearest = distances[i] < nearest ? distances[i] : nearest;
    }
    for (size_t i = 0; i < count && nearest < UINT16_MAX && !any; i++) {
        *found = *candidates[i];
        any = distances[i] <= nearest + DISTANCE_NOISE &&
              sketch_promising(info->element, &info->sketch, &found->sketch);
    }
    pthread_mutex_unlock(&recent->lock);
    return any;
}
