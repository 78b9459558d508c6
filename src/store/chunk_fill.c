/* Filling chunks with a writer's bytes, and the budget that bounds them.
 *
 * A chunk that the budget has no room for is filled in the spill file. Unlike one in memory, it may
 * be submitted by any writer who finds the disk full, since there is no bound on what such chunks
 * claim, or on how long their own writers stay away. */
#include "store/private.h"

enum {
    FILLING_MAX = 32 << 20,
    FIRST_CAPACITY = 4 << 10,
    /* Disk space claimed beyond a chunk's bytes: for its headers, manifest entry and commit. */
    CLAIM_EXTRA = 1 << 10,
};

size_t chunk_memory(const struct chunk *chunk)
{
    return chunk->spilled ? 0 : block_size(chunk->capacity);
}

/* Takes a reference, unless the last one has just gone. */
static bool chunk_try_ref(struct chunk *chunk)
{
    unsigned refs = chunk->refs;

    while (refs && !atomic_compare_exchange_weak(&chunk->refs, &refs, refs + 1))
        continue;
    return refs;
}

/* Submits all spilled chunks, to free their claims and the file, which may be on the same disk. */
static void spilled_submit(struct store *store)
{
    struct spill *spill = &store->spill;

    pthread_mutex_lock(&spill->lock);
    if (spill->taken)
        spill_rest(spill);
    for (size_t slot = 0; slot < spill->count; slot++) {
        struct chunk *chunk = spill_owner(spill, slot);
        if (!chunk || chunk->state != CHUNK_FILLING || chunk->busy || !chunk->info.size ||
            !chunk_try_ref(chunk))
            continue;
        chunk->state = CHUNK_SUBMITTED;
        pthread_mutex_unlock(&spill->lock);
        chunk_enqueue(chunk);
        chunk_unref(chunk);
        pthread_mutex_lock(&spill->lock);
    }
    pthread_mutex_unlock(&spill->lock);
}

/* Returns false if the workers have no chunk to finish. */
static bool workers_await(struct store *store)
{
    pthread_mutex_lock(&store->lock);
    bool busy = store->submitted;
    if (busy)
        pthread_cond_wait(&store->chunk_done, &store->lock);
    pthread_mutex_unlock(&store->lock);
    return busy;
}

/* A chunk claims its uncoded size, so the workers may still make room by finishing theirs. */
static int room_claim(struct store *store, size_t size)
{
    struct reclaimer reclaimer = store->options.reclaimer;

    int error = log_claim(store->log, size);
    if (error && reclaimer.reclaim && reclaimer.reclaim(reclaimer.context, error))
        error = log_claim(store->log, size);
    for (bool busy = true; busy && error_is_no_space(error);) {
        spilled_submit(store);
        busy = workers_await(store);
        error = log_claim(store->log, size);
    }
    return error;
}

/* Gives a chunk in memory another block, or none, and frees its own. */
static void block_replace(struct chunk *chunk, uint8_t *block)
{
    struct store *store = chunk->store;

    if (!chunk->data) {
        chunk->data = block; /* It is new, so nobody reads it. */
        return;
    }
    pthread_mutex_lock(&store->lock);
    block_give(store->options.blocks, chunk->data, chunk->capacity);
    chunk->data = block;
    pthread_mutex_unlock(&store->lock);
}

/* Takes `size` bytes from the budget for filling, if it has them. */
static bool budget_take(struct store *store, size_t size)
{
    for (uint64_t used = store->filling; used + size <= FILLING_MAX;)
        if (atomic_compare_exchange_weak(&store->filling, &used, used + size))
            return true;
    return false;
}

static int grow_in_memory(struct chunk *chunk, size_t capacity)
{
    uint8_t *block = block_take(chunk->store->options.blocks, capacity);

    if (!block)
        return fail_memory();
    if (chunk->data)
        memcpy(block, chunk->data, chunk->info.size);
    block_replace(chunk, block);
    chunk->capacity = (uint32_t)capacity;
    return 0;
}

/* Moves the chunk to the spill file, unless it is there. False if it cannot grow there. */
static bool grow_in_spill(struct chunk *chunk, size_t capacity)
{
    struct spill *spill = &chunk->store->spill;
    size_t memory = chunk_memory(chunk);

    pthread_mutex_lock(&spill->lock);
    if (!chunk->spilled && spill_take(spill, chunk, chunk->data, chunk->info.size, &chunk->slot)) {
        chunk->spilled = true;
        block_replace(chunk, NULL);
        chunk->store->filling -= memory;
    }
    bool grown = chunk->spilled && chunk->state == CHUNK_FILLING;
    if (grown)
        chunk->capacity = (uint32_t)capacity;
    pthread_mutex_unlock(&spill->lock);
    return grown;
}

static int chunk_grow(struct chunk *chunk, size_t capacity)
{
    struct store *store = chunk->store;
    size_t claim = capacity - chunk->capacity + (chunk->capacity ? 0 : CLAIM_EXTRA);

    int error = room_claim(store, claim);
    if (error)
        return error;
    size_t more = block_size(capacity) - chunk_memory(chunk);
    if (chunk->spilled || !budget_take(store, more)) {
        if (grow_in_spill(chunk, capacity))
            return 0;
        if (chunk->spilled) {
            log_unclaim(store->log, claim);
            return -EAGAIN;
        }
        store->filling += more; /* The store is crowded now. */
    }
    error = grow_in_memory(chunk, capacity);
    if (error) {
        store->filling -= more;
        log_unclaim(store->log, claim);
    }
    return error;
}

int chunk_new(struct store *store, enum element element, uint32_t key, size_t expected,
              struct chunk **result)
{
    struct chunk *chunk = chunk_alloc(store, CHUNK_FILLING);

    if (!chunk)
        return fail_memory();
    chunk->info.element = (uint8_t)element;
    chunk->info.key = key;
    int error = chunk_grow(chunk, expected ? expected : FIRST_CAPACITY);
    if (error) {
        free(chunk);
        return error;
    }
    *result = chunk;
    return 0;
}

static int spilled_fill(struct chunk *chunk, const void *data, size_t size)
{
    struct spill *spill = &chunk->store->spill;

    pthread_mutex_lock(&spill->lock);
    bool taken = chunk->state == CHUNK_FILLING && spill_append(spill, chunk->slot, data, size);
    if (taken)
        chunk->info.size += (uint32_t)size;
    chunk->busy = taken;
    pthread_mutex_unlock(&spill->lock);
    return taken ? 0 : -EAGAIN;
}

int chunk_fill(struct chunk *chunk, const void *data, size_t size)
{
    size_t needed = chunk->info.size + size;

    assert((chunk->spilled || chunk->state == CHUNK_FILLING) && needed <= CHUNK_MAX);
    if (needed > chunk->capacity) {
        int error = chunk_grow(chunk, min_u64(CHUNK_MAX, 4 * needed));
        if (error)
            return error;
    }
    if (chunk->spilled)
        return spilled_fill(chunk, data, size);
    if (data)
        memcpy(chunk->data + chunk->info.size, data, size);
    else
        memset(chunk->data + chunk->info.size, 0, size);
    chunk->info.size = (uint32_t)needed;
    return 0;
}

void chunk_filled(struct chunk *chunk)
{
    if (chunk->spilled)
        chunk->busy = false;
}

void chunk_empty(struct chunk *chunk, bool submitted, enum chunk_state state)
{
    struct store *store = chunk->store;

    if (chunk->spilled) {
        pthread_mutex_lock(&store->spill.lock);
        spill_give(&store->spill, chunk->slot);
        chunk->slot = NO_SLOT;
        pthread_mutex_unlock(&store->spill.lock);
    }
    log_unclaim(store->log, chunk->capacity + CLAIM_EXTRA);
    pthread_mutex_lock(&store->lock);
    block_give(store->options.blocks, chunk->data, chunk->capacity);
    chunk->data = NULL;
    chunk->state = state;
    if (submitted)
        store->submitted -= block_size(chunk->capacity);
    else
        store->filling -= chunk_memory(chunk);
    pthread_cond_broadcast(&store->chunk_done);
    pthread_mutex_unlock(&store->lock);
}

bool store_crowded(struct store *store)
{
    return store->filling > FILLING_MAX;
}
