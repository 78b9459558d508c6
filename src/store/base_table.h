/* Hints at stored chunks, in the order they came, with hash chains from newer to older ones.
 *
 * An entry takes 80 bytes, and its share of the buckets up to 6. The table has no lock. */
#pragma once

#include "store/store.h"

/* Each entry is in three lists. Floats are listed by their key and by the order of their samples,
 * and other bytes by two of their min-hashes. */
enum base_list { BY_CONTENT, BY_KEY, BY_SKETCH, BASE_LISTS };

struct base_entry {
    uint64_t offset, hash;
    uint32_t tag, stored, size, key;
    struct sketch sketch;
    uint32_t older[BASE_LISTS]; /* One more than the index of the next entry, or 0. */
    uint8_t element, depth;
    bool freed;
};

/* A zeroed table is empty. */
struct base_table {
    struct base_entry *entries;
    size_t count, capacity;
    uint32_t (*buckets)[BASE_LISTS];
    size_t bucket_count;
    unsigned elements; /* A bit for each type that an entry has had. */
};

struct base_entry base_entry_of(const struct chunk_info *info);
/* All but the CRC, which entries lack. */
struct chunk_info base_entry_info(const struct base_entry *entry);
uint32_t base_entry_key(const struct base_entry *entry, enum base_list list);
/* The key in BY_SKETCH of floats like `entry` whose samples are in that order. */
uint32_t base_order_key(const struct base_entry *entry, uint32_t order);

/* Makes room for `more` entries, which base_table_add() needs. */
int base_table_reserve(struct base_table *table, size_t more);
void base_table_add(struct base_table *table, const struct chunk_info *info);
/* Makes the lists anew, after the owner has moved entries down and lowered the count. */
void base_table_relink(struct base_table *table);
void base_table_free(struct base_table *table);

/* The newest entry in the bucket of `key`, or NULL. Entries with other keys may share it. */
const struct base_entry *base_table_first(const struct base_table *table, enum base_list list,
                                          uint32_t key);

static inline const struct base_entry *
base_table_next(const struct base_table *table, enum base_list list, const struct base_entry *entry)
{
    return entry->older[list] ? &table->entries[entry->older[list] - 1] : NULL;
}
