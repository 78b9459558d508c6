/* Seeded numbers, so that a failure can be run again. */
#ifndef FAULTS_RANDOM_H
#define FAULTS_RANDOM_H

#include "../sanitizers.h"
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

/* For many mebibytes. It is several times faster, and far more so under a sanitizer. */
UNCHECKED static inline void random_words(uint64_t *seed, uint64_t *words, size_t count)
{
    uint64_t start = random_below(seed, UINT64_MAX);

    for (size_t i = 0; i < count; i++) {
        uint64_t value = start + i * UINT64_C(0x9e3779b97f4a7c15);
        value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
        value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
        words[i] = value ^ value >> 31;
    }
}

#endif
