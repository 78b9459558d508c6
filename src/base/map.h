/* A hash table from 64-bit keys to non-NULL pointers. A key may stand several times, so a hash of
 * a longer key serves too. A zeroed map is empty. It has no lock of its own. */
#pragma once

#include "base/util.h"

struct map {
    struct map_slot {
        uint64_t key;
        void *value;
    } * slots;
    size_t capacity, count;
};

int map_add(struct map *map, uint64_t key, void *value);
/* Adds a new, zeroed value of `size` bytes. Returns it, or NULL for lack of memory. */
void *map_add_new(struct map *map, uint64_t key, size_t size);
void *map_get(const struct map *map, uint64_t key);
/* Each value under `key` in turn, then NULL. `*step` starts at 0. */
void *map_find(const struct map *map, uint64_t key, size_t *step);
void map_remove(struct map *map, uint64_t key, const void *value);
/* Each value in turn, then NULL. `*step` starts at 0, and the map must not change meanwhile. */
void *map_next(const struct map *map, size_t *step);
void map_free(struct map *map);
void map_free_with_values(struct map *map);
