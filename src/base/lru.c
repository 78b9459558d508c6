#include "base/lru.h"

void lru_init(struct lru *lru)
{
    *lru = (struct lru){0};
    list_init(&lru->idle);
}

int lru_add(struct lru *lru, struct lru_entry *entry, uint64_t key, uint64_t bytes)
{
    int error = map_add(&lru->entries, key, entry);

    *entry = (struct lru_entry){.key = key, .bytes = bytes};
    list_init(&entry->link);
    lru->bytes += error ? 0 : bytes;
    return error;
}

void lru_remove(struct lru *lru, struct lru_entry *entry)
{
    assert(lru->bytes >= entry->bytes);
    lru_pin(lru, entry);
    map_remove(&lru->entries, entry->key, entry);
    lru->bytes -= entry->bytes;
}

void lru_pin(struct lru *lru, struct lru_entry *entry)
{
    lru->idle_bytes -= list_empty(&entry->link) ? 0 : entry->bytes;
    list_remove(&entry->link);
}

void lru_touch(struct lru *lru, struct lru_entry *entry)
{
    lru_pin(lru, entry);
    list_append(&lru->idle, &entry->link);
    lru->idle_bytes += entry->bytes;
}

struct lru_entry *lru_evict(struct lru *lru)
{
    if (list_empty(&lru->idle))
        return NULL;
    struct lru_entry *entry = CONTAINER_OF(lru->idle.next, struct lru_entry, link);
    lru_remove(lru, entry);
    return entry;
}

void lru_free(struct lru *lru)
{
    assert(!lru->entries.count);
    map_free(&lru->entries);
}
