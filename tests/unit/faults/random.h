/* Seeded numbers, so that a failure can be run again. */
#ifndef FAULTS_RANDOM_H
#define FAULTS_RANDOM_H

#include "base/hash.h"

static inline uint64_t random_below(uint64_t *seed, uint64_t limit)
{
    *seed = hash_64(seed, sizeof *seed, 0);
    return *seed % limit;
}

static inline bool random_one_in(uint64_t *seed, uint64_t count)
{
    return !random_below(seed, count);
}

static inline void random_fill(uint64_t *seed, uint8_t *data, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof *seed) {
        uint64_t bits = random_below(seed, UINT64_MAX);
        memcpy(data + at, &bits, min_u64(sizeof bits, size - at));
    }
}

#endif
