/* The bookkeeping of a cache: entries by key, their sizes, and which was used least recently.
 *
 * An entry is pinned or idle, and only idle ones are evicted. The cache's owner has the lock, sets
 * the budget and frees the entries. A key may stand several times, so a hash serves as one. */
#pragma once

#include "base/list.h"
#include "base/map.h"

/* A member of whatever is cached. */
struct lru_entry {
    uint64_t key, bytes;
    struct list link; /* In `idle`, unless it is pinned. */
};

struct lru {
    struct map entries; /* Of struct lru_entry. Look them up with map_find(). */
    struct list idle;   /* Least recently used first. */
    uint64_t bytes, idle_bytes;
};

void lru_init(struct lru *lru);
/* Adds an entry, pinned. */
int lru_add(struct lru *lru, struct lru_entry *entry, uint64_t key, uint64_t bytes);
void lru_remove(struct lru *lru, struct lru_entry *entry);
void lru_pin(struct lru *lru, struct lru_entry *entry);
/* Makes an entry idle, and the most recently used. */
void lru_touch(struct lru *lru, struct lru_entry *entry);
/* Removes the least recently used idle entry and returns it, or NULL if none is idle. */
struct lru_entry *lru_evict(struct lru *lru);
/* Every entry must have been removed. */
void lru_free(struct lru *lru);
