/* A chunk's way from a writer's bytes to the log, and the budget that bounds it. */
#include "store/private.h"

enum {
    FILLING_MAX = 40 << 20,
    FIRST_CAPACITY = 4 << 10,
    /* Disk space claimed beyond a chunk's bytes: for its headers, manifest entry and commit. */
    CLAIM_EXTRA = 1 << 10,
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

/* Full-sized blocks are reused, since fresh ones would cost a page fault for every 4 KiB. */
static uint8_t *block_take(struct store *store, size_t size)
{
    if (size == CHUNK_MAX && store->spare_count)
        return store->spare_blocks[--store->spare_count];
    return block_new(size);
}

static void block_give(struct store *store, uint8_t *block, size_t size)
{
    if (size == CHUNK_MAX && store->spare_count < SPARE_BLOCKS_MAX)
        store->spare_blocks[store->spare_count++] = block;
    else
        block_free(block);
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
        busy = workers_await(store);
        error = log_claim(store->log, size);
    }
    return error;
}

static int chunk_grow(struct chunk *chunk, size_t capacity)
{
    struct store *store = chunk->store;
    size_t claim = capacity - chunk->capacity + (chunk->capacity ? 0 : CLAIM_EXTRA);

    int error = room_claim(store, claim);
    if (error)
        return error;
    pthread_mutex_lock(&store->lock);
    uint8_t *data = block_take(store, capacity);
    if (data) {
        if (chunk->data) {
            memcpy(data, chunk->data, chunk->info.size);
            block_give(store, chunk->data, chunk->capacity);
        }
        store->filling += capacity - chunk->capacity;
        chunk->data = data;
        chunk->capacity = (uint32_t)capacity;
    }
    pthread_mutex_unlock(&store->lock);
    if (data)
        return 0;
    log_unclaim(store->log, claim);
    return fail_memory();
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

int chunk_fill(struct chunk *chunk, const void *data, size_t size)
{
    size_t needed = chunk->info.size + size;

    assert(chunk->state == CHUNK_FILLING && needed <= CHUNK_MAX);

    if (needed > chunk->capacity) {
        int error = chunk_grow(chunk, min_u64(CHUNK_MAX, 4 * needed));
        if (error)
            return error;
    }
    if (data)
        memcpy(chunk->data + chunk->info.size, data, size);
    else
        memset(chunk->data + chunk->info.size, 0, size);
    chunk->info.size = (uint32_t)needed;
    return 0;
}

/* Drops the bytes in memory, with their share of `budget` and their claim on the disk. */
static void chunk_empty(struct chunk *chunk, uint64_t *budget, enum chunk_state state)
{
    struct store *store = chunk->store;

    log_unclaim(store->log, chunk->capacity + CLAIM_EXTRA);
    pthread_mutex_lock(&store->lock);
    block_give(store, chunk->data, chunk->capacity);
    chunk->data = NULL;
    chunk->state = state;
    *budget -= chunk->capacity;
    pthread_cond_broadcast(&store->chunk_done);
    pthread_mutex_unlock(&store->lock);
}

static void chunk_work(struct job *job)
{
    struct chunk *chunk = CONTAINER_OF(job, struct chunk, job);
    struct store *store = chunk->store;
    struct place bases[DEPTH_MAX];

    store_hold(store);
    int error = chunk_encode(store, chunk->data, &chunk->info, bases);
    if (error) {
        pthread_mutex_lock(&store->lock);
        store->failure.code = 0;
        failure_keep(&store->failure, error);
        pthread_mutex_unlock(&store->lock);
    } else {
        chunk_bases_set(chunk, bases);
        chunk->state = CHUNK_STORED; /* Within the hold, so that prune counts it. */
    }
    store_release(store);
    chunk_empty(chunk, &store->submitted, error ? CHUNK_FAILED : CHUNK_STORED);
    chunk_unref(chunk);
}

void chunk_submit(struct chunk *chunk)
{
    struct store *store = chunk->store;
    /* Enough to keep every worker busy, and few enough to stay in the processor's cache. */
    uint64_t limit = min_u64(2 * pool_threads(store->options.pool) + 4, 64) * CHUNK_MAX;

    assert(chunk->state == CHUNK_FILLING && chunk->info.size);
    pthread_mutex_lock(&store->lock);
    while (store->submitted >= limit)
        pthread_cond_wait(&store->chunk_done, &store->lock);
    store->filling -= chunk->capacity;
    store->submitted += chunk->capacity;
    chunk->state = CHUNK_SUBMITTED;
    pthread_mutex_unlock(&store->lock);
    chunk->job.run = chunk_work;
    pool_submit(store->options.pool, &chunk_ref(chunk)->job);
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
    pthread_mutex_lock(&store->lock);
    bool crowded = store->filling > FILLING_MAX;
    pthread_mutex_unlock(&store->lock);
    return crowded;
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
        chunk_empty(chunk, &chunk->store->filling, CHUNK_FAILED);
    block_free(chunk->data);
    free(chunk->bases);
    free(chunk);
}

int chunk_read(struct chunk *chunk, void *data, size_t size, size_t offset)
{
    struct store *store = chunk->store;

    if (chunk->state != CHUNK_STORED) {
        pthread_mutex_lock(&store->lock);
        bool in_memory = chunk->data;
        if (in_memory)
            memcpy(data, chunk->data + offset, size);
        pthread_mutex_unlock(&store->lock);
        int error = in_memory ? 0 : chunk_wait(chunk);
        if (in_memory || error)
            return error;
    }
    struct chunk_request request = {.chunk = chunk, .data = data, .size = size, .skip = offset};
    return chunks_read(store, &request, 1, NULL);
}
