#include "base/blocks.h"

enum {
    CLASS_MIN = 64 << 10,   /* Each size is twice the one before. */
    CLASS_EXTRA = 16 << 10, /* So that a power of two and its padding stay in that size. */
};

static size_t class_size(unsigned bin)
{
    return ((size_t)CLASS_MIN << bin) + CLASS_EXTRA;
}

/* BLOCK_CLASSES for a size that is left to malloc(). */
static unsigned class_of(size_t size)
{
    unsigned bin = size <= CLASS_MIN / 2 ? BLOCK_CLASSES : 0;

    while (bin < BLOCK_CLASSES && class_size(bin) < size)
        bin++;
    return bin;
}

static uint8_t *spare_pop(struct block_pool *pool, unsigned bin)
{
    pthread_mutex_lock(&pool->lock);
    uint8_t *block = pool->spares[bin];
    if (block) {
        memcpy(&pool->spares[bin], block, sizeof block);
        pool->room += class_size(bin);
    }
    pthread_mutex_unlock(&pool->lock);
    return block;
}

static bool spare_push(struct block_pool *pool, unsigned bin, uint8_t *block)
{
    pthread_mutex_lock(&pool->lock);
    bool fits = pool->room >= class_size(bin);
    if (fits) {
        memcpy(block, &pool->spares[bin], sizeof block);
        pool->spares[bin] = block;
        pool->room -= class_size(bin);
    }
    pthread_mutex_unlock(&pool->lock);
    return fits;
}

void block_pool_init(struct block_pool *pool, uint64_t room)
{
    *pool = (struct block_pool){.lock = PTHREAD_MUTEX_INITIALIZER, .room = room};
}

void block_pool_free(struct block_pool *pool)
{
    for (unsigned bin = 0; bin < BLOCK_CLASSES; bin++)
        for (uint8_t *block; (block = spare_pop(pool, bin));)
            free(block - BLOCK_HEADROOM);
}

uint8_t *block_pool_take(struct block_pool *pool, size_t size)
{
    unsigned bin = class_of(size);
    uint8_t *block = bin < BLOCK_CLASSES ? spare_pop(pool, bin) : NULL;

    if (block)
        return block;
    block = malloc(BLOCK_HEADROOM + (bin < BLOCK_CLASSES ? class_size(bin) : size) + BLOCK_SLACK);
    return block ? block + BLOCK_HEADROOM : NULL;
}

void block_pool_give(struct block_pool *pool, uint8_t *block, size_t size)
{
    unsigned bin = class_of(size);

    if (block && (bin == BLOCK_CLASSES || !spare_push(pool, bin, block)))
        free(block - BLOCK_HEADROOM);
}
