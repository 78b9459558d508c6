/* A ring of the newest chunks, with hash chains that run from newer to older entries.
 *
 * Entries are numbered as they come, so a link to one that has dropped out is simply too old. An
 * entry is only a hint: whoever uses one reads and checks the chunk. */
#include "store/private.h"

enum {
    RING_SIZE = 1 << 17, /* 128 GiB of full chunks, in 11 MiB. */
    BUCKETS = 1 << 14,
    STEPS_MAX = 512,
    /* Sketches are samples. Among candidates so close to the nearest, the newest is the likelier
     * predecessor. */
    DISTANCE_NOISE = 24,
};

enum { BY_CONTENT, BY_KEY, BY_SECOND_KEY, LISTS };

struct base_entry {
    struct chunk_info info;
    uint32_t older[LISTS];
};

/* Tensors are found by their key, and other bytes by two of their min-hashes. */
static uint32_t list_key(const struct chunk_info *info, size_t list)
{
    if (list == BY_CONTENT)
        return (uint32_t)info->hash;
    if (info->element != ELEMENT_BYTES)
        return info->key;
    return load_le32(info->sketch.bytes + 4 * (list - BY_KEY));
}

static uint32_t *bucket_of(struct base_index *index, size_t list, uint32_t key)
{
    return &index->buckets[list * BUCKETS + (key * UINT32_C(0x9e3779b1) >> 16) % BUCKETS];
}

static const struct base_entry *entry_at(const struct base_index *index, uint32_t number)
{
    return number && index->newest - number < RING_SIZE ? &index->ring[number % RING_SIZE] : NULL;
}

void store_remember(struct store *store, const struct chunk_info *info)
{
    struct base_index *index = &store->bases;

    pthread_mutex_lock(&index->lock);
    uint32_t number = index->newest + 1;
    if (!index->buckets)
        index->buckets = calloc((size_t)LISTS * BUCKETS, sizeof *index->buckets);
    if (index->buckets && !array_reserve(&index->ring, &index->capacity, number % RING_SIZE + 1,
                                         sizeof *index->ring)) {
        struct base_entry *entry = &index->ring[number % RING_SIZE];
        entry->info = *info;
        for (size_t list = 0; list < LISTS; list++) {
            uint32_t *bucket = bucket_of(index, list, list_key(info, list));
            entry->older[list] = *bucket;
            *bucket = number;
        }
        index->newest = number;
    }
    pthread_mutex_unlock(&index->lock);
}

/* Collects the entries of one list that have `key`, newest first. */
static size_t list_collect(struct base_index *index, size_t list, uint32_t key,
                           const struct chunk_info **found, size_t most)
{
    size_t count = 0;

    if (!index->buckets)
        return 0;
    const struct base_entry *entry = entry_at(index, *bucket_of(index, list, key));
    for (size_t step = 0; entry && step < STEPS_MAX && count < most; step++) {
        if (list_key(&entry->info, list) == key)
            found[count++] = &entry->info;
        entry = entry_at(index, entry->older[list]);
    }
    return count;
}

bool base_index_find_equal(struct base_index *index, uint64_t hash, struct chunk_info *found)
{
    const struct chunk_info *newest;

    pthread_mutex_lock(&index->lock);
    bool equal = list_collect(index, BY_CONTENT, (uint32_t)hash, &newest, 1);
    if (equal)
        *found = *newest;
    pthread_mutex_unlock(&index->lock);
    return equal && found->hash == hash;
}

static unsigned distance_to(const struct chunk_info *info, const struct chunk_info *other)
{
    bool bytes = info->element == ELEMENT_BYTES;

    if (other->element != info->element || (!bytes && other->size != info->size))
        return UINT16_MAX;
    return sketch_distance(info->element, &info->sketch, &other->sketch);
}

bool base_index_find_similar(struct base_index *index, const struct chunk_info *info,
                             struct chunk_info *found)
{
    const struct chunk_info *candidates[STEPS_MAX / 2];
    unsigned distances[COUNT_OF(candidates)], nearest = UINT16_MAX;
    size_t most = COUNT_OF(candidates) / 2;
    bool any = false;

    pthread_mutex_lock(&index->lock);
    size_t count = list_collect(index, BY_KEY, list_key(info, BY_KEY), candidates, most);
    if (info->element == ELEMENT_BYTES)
        count += list_collect(index, BY_SECOND_KEY, list_key(info, BY_SECOND_KEY),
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
    pthread_mutex_unlock(&index->lock);
    return any;
}
