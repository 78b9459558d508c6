/* Making, reading and freeing chunks. chunk_fill.c and chunk_submit.c take them to the log. */
#include "store/private.h"

struct chunk *chunk_alloc(struct store *store, enum chunk_state state)
{
    struct chunk *chunk = calloc(1, sizeof *chunk);

    if (chunk) {
        chunk->store = store;
        chunk->refs = 1;
        chunk->state = state;
    }
    return chunk;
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

    if (chunk && (chunk->data = block_take(store->options.blocks, size))) {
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
    if (chunk->state == CHUNK_INLINE)
        block_give(chunk->store->options.blocks, chunk->data, chunk->info.size);
    free(chunk->bases);
    free(chunk);
}

int unstored_read(struct chunk *chunk, void *data, size_t size, size_t offset)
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
