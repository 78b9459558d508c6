#include "base/blocks.h"

#include <sys/mman.h>

enum {
    BIN_MIN = 64 << 10,   /* The blocks of each bin are twice as large as those before. */
    BIN_EXTRA = 16 << 10, /* So that a power of two and some padding still fit its bin. */
    READ_WRITE = PROT_READ | PROT_WRITE,
    ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS,
};

static size_t bin_size(unsigned bin)
{
    return min_u64(((size_t)BIN_MIN << bin) + BIN_EXTRA, BLOCK_MAX);
}

/* BLOCK_BINS for a size that is left to malloc(). */
static unsigned bin_of(size_t size)
{
    unsigned bin = size <= BIN_MIN / 2 ? BLOCK_BINS : 0;

    while (bin < BLOCK_BINS && bin_size(bin) < size)
        bin++;
    return bin;
}

size_t block_size(size_t size)
{
    unsigned bin = bin_of(size);

    return bin < BLOCK_BINS ? bin_size(bin) : size;
}

/* A huge page must be aligned, so twice as much is mapped and the rest given back. */
static uint8_t *huge_page_map(void)
{
    uint8_t *area = mmap(NULL, 2 * (size_t)HUGE_PAGE, READ_WRITE, ANONYMOUS, -1, 0);

    if (area == MAP_FAILED)
        return area;
    size_t before = -(uintptr_t)area % HUGE_PAGE;
    if (before)
        munmap(area, before);
    munmap(area + before + HUGE_PAGE, HUGE_PAGE - before);
    madvise(area + before, HUGE_PAGE, MADV_HUGEPAGE);
    return area + before;
}

/* Those of a bin are mappings of their own. Freed into malloc()'s arenas, they would leave gaps
 * that add up to more than all the blocks in use. */
static uint8_t *block_new(size_t size)
{
    size_t whole = BLOCK_HEADROOM + block_size(size) + BLOCK_SLACK;
    uint8_t *memory;

    if (bin_of(size) == BLOCK_BINS)
        return (memory = malloc(whole)) ? memory + BLOCK_HEADROOM : NULL;
    memory = whole == HUGE_PAGE ? huge_page_map()
                                : mmap(NULL, whole, READ_WRITE, ANONYMOUS | MAP_POPULATE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory + BLOCK_HEADROOM;
}

static void block_free(uint8_t *block, unsigned bin)
{
    if (bin == BLOCK_BINS)
        free(block - BLOCK_HEADROOM);
    else
        munmap(block - BLOCK_HEADROOM, BLOCK_HEADROOM + bin_size(bin) + BLOCK_SLACK);
}

/* With the lock. */
static uint8_t *spare_pop(struct block_pool *pool, unsigned bin)
{
    uint8_t *block = pool->spares[bin];

    if (block) {
        pool->spares[bin] = *(uint8_t **)(void *)block;
        pool->room += bin_size(bin);
    }
    return block;
}

/* With the lock. Frees the spares of all bins but `kept`, until there is room for `size`. */
static bool room_make(struct block_pool *pool, uint64_t size, unsigned kept)
{
    for (unsigned bin = 0; bin < BLOCK_BINS; bin++)
        while (pool->room < size && bin != kept && pool->spares[bin])
            block_free(spare_pop(pool, bin), bin);
    return pool->room >= size;
}

void block_pool_init(struct block_pool *pool, uint64_t room)
{
    *pool = (struct block_pool){.lock = PTHREAD_MUTEX_INITIALIZER, .room = room};
}

void block_pool_free(struct block_pool *pool)
{
    room_make(pool, UINT64_MAX, BLOCK_BINS);
}

uint8_t *block_take(struct block_pool *pool, size_t size)
{
    unsigned bin = bin_of(size);
    uint8_t *block = NULL;

    if (bin < BLOCK_BINS) {
        pthread_mutex_lock(&pool->lock);
        block = spare_pop(pool, bin);
        pthread_mutex_unlock(&pool->lock);
    }
    return block ? block : block_new(size);
}

void block_give(struct block_pool *pool, uint8_t *block, size_t size)
{
    unsigned bin = bin_of(size);

    if (block && bin < BLOCK_BINS) {
        pthread_mutex_lock(&pool->lock);
        if (room_make(pool, bin_size(bin), bin)) {
            *(uint8_t **)(void *)block = pool->spares[bin];
            pool->spares[bin] = block;
            pool->room -= bin_size(bin);
            block = NULL;
        }
        pthread_mutex_unlock(&pool->lock);
    }
    if (block)
        block_free(block, bin);
}
