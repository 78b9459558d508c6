/* Handing filled chunks to the workers, who store them, and waiting for that. */
#include "store/private.h"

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
    uint8_t *block = block_take(store->options.blocks, chunk->capacity);

    int error = block ? unstored_read(chunk, block, chunk->info.size, 0) : fail_memory();
    assert(error <= 0);
    if (!error)
        error = chunk_store(chunk, block);
    block_give(store->options.blocks, block, chunk->capacity);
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

void chunk_enqueue(struct chunk *chunk)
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
