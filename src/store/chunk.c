/* A chunk's way from a writer's bytes to the log, and the budget that bounds it.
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
    NO_SLOT = UINT16_MAX,
};

static struct chunk *chunk_alloc(struct store *store, enum chunk_state state)
{
    struct chunk *chunk = calloc(1, sizeof *chunk);

    if (chunk) {
        chunk->store = store;
        chunk->refs = 1;
        chunk->state = state;
    }
    return chunk;
}

/* Large blocks have one size and are reused: fresh ones would cost a page fault for every 4 KiB. */
static size_t block_size(size_t size)
{
    return size > CHUNK_MAX / 2 ? CHUNK_MAX : size;
}

static uint8_t *block_take(struct store *store, size_t size)
{
    uint8_t *block = NULL;

    if (block_size(size) == CHUNK_MAX) {
        pthread_mutex_lock(&store->lock);
        block = store->spare_count ? store->spare_blocks[--store->spare_count] : NULL;
        pthread_mutex_unlock(&store->lock);
    }
    return block ? block : block_new(block_size(size));
}

/* With the lock. */
static void block_give(struct store *store, uint8_t *block, size_t size)
{
    if (block && block_size(size) == CHUNK_MAX && store->spare_count < SPARE_BLOCKS_MAX)
        store->spare_blocks[store->spare_count++] = block;
    else
        block_free(block);
}

/* Its share of the budget for filling. */
static size_t chunk_memory(const struct chunk *chunk)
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

static void chunk_enqueue(struct chunk *chunk);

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
    for (bool busy = true; busy && (error == -ENOSPC || error == -EDQUOT);) {
        spilled_submit(store);
        busy = workers_await(store);
        error = log_claim(store->log, size);
    }
    return error;
}

/* Gives a chunk in memory another block, or none, and frees its own. */
static void block_replace(struct chunk *chunk, uint8_t *block, size_t size)
{
    struct store *store = chunk->store;

    if (!chunk->data) {
        chunk->data = block; /* It is new, so nobody reads it. */
        return;
    }
    pthread_mutex_lock(&store->lock);
    block_give(store, chunk->data, size);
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
    uint8_t *block = block_take(chunk->store, capacity);

    if (!block)
        return fail_memory();
    if (chunk->data)
        memcpy(block, chunk->data, chunk->info.size);
    block_replace(chunk, block, chunk->capacity);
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
        block_replace(chunk, NULL, chunk->capacity);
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

/* Copies bytes of a chunk that is not stored yet. Returns 1 if they have been dropped meanwhile. */
static int unstored_read(struct chunk *chunk, void *data, size_t size, size_t offset)
{
    struct store *store = chunk->store;

    pthread_mutex_lock(&store->lock);
    bool in_memory = chunk->data;
    if (in_memory)
        memcpy(data, chunk->data + offset, size);
    pthread_mutex_unlock(&store->lock);
    if (in_memory)
        return 0;
    pthread_mutex_lock(&store->spill.lock);
    int result = chunk->spilled && chunk->slot != NO_SLOT
                     ? spill_read(&store->spill, chunk->slot, data, size, offset)
                     : 1;
    pthread_mutex_unlock(&store->spill.lock);
    return result;
}

/* Drops the bytes in memory or in the spill file, with their claim on the disk. */
static void chunk_empty(struct chunk *chunk, bool submitted, enum chunk_state state)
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
    block_give(store, chunk->data, chunk->capacity);
    chunk->data = NULL;
    chunk->state = state;
    if (submitted)
        store->submitted -= block_size(chunk->capacity);
    else
        store->filling -= chunk_memory(chunk);
    pthread_cond_broadcast(&store->chunk_done);
    pthread_mutex_unlock(&store->lock);
}

static int chunk_store(struct chunk *chunk, uint8_t *data)
{
    struct store *store = chunk->store;
    struct place bases[DEPTH_MAX];

    store_hold(store);
    int error = chunk_encode(store, data, &chunk->info, bases);
    if (!error) {
        chunk_bases_set(chunk, bases);
        chunk->state = CHUNK_STORED; /* Within the hold, so that prune counts it. */
    }
    store_release(store);
    return error;
}

static int spilled_store(struct chunk *chunk)
{
    struct store *store = chunk->store;
    uint8_t *block = block_take(store, chunk->capacity);

    int error = block ? unstored_read(chunk, block, chunk->info.size, 0) : fail_memory();
    assert(error <= 0);
    if (!error)
        error = chunk_store(chunk, block);
    pthread_mutex_lock(&store->lock);
    block_give(store, block, chunk->capacity);
    pthread_mutex_unlock(&store->lock);
    return error;
}

static void chunk_work(struct job *job)
{
    struct chunk *chunk = CONTAINER_OF(job, struct chunk, job);
    struct store *store = chunk->store;

    int error = chunk->spilled ? spilled_store(chunk) : chunk_store(chunk, chunk->data);
    if (error) {
        pthread_mutex_lock(&store->lock);
        store->failure.code = 0;
        failure_keep(&store->failure, error);
        pthread_mutex_unlock(&store->lock);
    }
    chunk_empty(chunk, true, error ? CHUNK_FAILED : CHUNK_STORED);
    chunk_unref(chunk);
}

/* Ends the filling. False if another thread has done so. */
static bool chunk_close(struct chunk *chunk)
{
    if (chunk->spilled)
        pthread_mutex_lock(&chunk->store->spill.lock);
    bool open = chunk->state == CHUNK_FILLING;
    assert(chunk->info.size && (open || chunk->spilled));
    if (open)
        chunk->state = CHUNK_SUBMITTED;
    if (chunk->spilled)
        pthread_mutex_unlock(&chunk->store->spill.lock);
    return open;
}

static void chunk_enqueue(struct chunk *chunk)
{
    struct store *store = chunk->store;
    /* Enough to keep every worker busy, and few enough to stay in the processor's cache. */
    uint64_t limit = min_u64(2 * pool_threads(store->options.pool) + 4, 64) * CHUNK_MAX;

    pthread_mutex_lock(&store->lock);
    while (store->submitted >= limit)
        pthread_cond_wait(&store->chunk_done, &store->lock);
    store->filling -= chunk_memory(chunk);
    store->submitted += block_size(chunk->capacity);
    pthread_mutex_unlock(&store->lock);
    chunk->job.run = chunk_work;
    pool_submit(store->options.pool, &chunk_ref(chunk)->job);
}

void chunk_submit(struct chunk *chunk)
{
    if (chunk_close(chunk))
        chunk_enqueue(chunk);
}

int chunk_wait(struct chunk *chunk)
{
    struct store *store = chunk->store;

    assert(chunk->state != CHUNK_FILLING && chunk->state != CHUNK_INLINE);
    if (chunk->state == CHUNK_STORED)
        return 0;
    pthread_mutex_lock(&store->lock);
    while (chunk->state == CHUNK_SUBMITTED)
        pthread_cond_wait(&store->chunk_done, &store->lock);
    int error = chunk->state == CHUNK_FAILED ? failure_raise(&store->failure) : 0;
    pthread_mutex_unlock(&store->lock);
    return error;
}

bool store_crowded(struct store *store)
{
    return store->filling > FILLING_MAX;
}

struct chunk *chunk_stored(struct store *store, const struct chunk_info *info)
{
    struct chunk *chunk = chunk_alloc(store, CHUNK_STORED);

    if (chunk)
        chunk->info = *info;
    return chunk;
}

struct chunk *chunk_inline(struct store *store, const void *data, size_t size)
{
    struct chunk *chunk = chunk_alloc(store, CHUNK_INLINE);

    if (chunk && (chunk->data = block_new(size))) {
        memcpy(chunk->data, data, size);
        chunk->info.size = (uint32_t)size;
        return chunk;
    }
    free(chunk);
    return NULL;
}

struct chunk *chunk_ref(struct chunk *chunk)
{
    chunk->refs++;
    return chunk;
}

void chunk_unref(struct chunk *chunk)
{
    if (!chunk || --chunk->refs)
        return;
    if (chunk->state == CHUNK_FILLING)
        chunk_empty(chunk, false, CHUNK_FAILED);
    block_free(chunk->data);
    free(chunk->bases);
    free(chunk);
}

int chunk_read(struct chunk *chunk, void *data, size_t size, size_t offset)
{
    struct store *store = chunk->store;

    if (chunk->state != CHUNK_STORED) {
        int result = unstored_read(chunk, data, size, offset);
        if (result <= 0 || (result = chunk_wait(chunk)))
            return result;
    }
    struct chunk_request request = {.chunk = chunk, .data = data, .size = size, .skip = offset};
    return chunks_read(store, &request, 1, NULL);
}
