#include "store/base_table.h"

enum { BUCKETS_MIN = 256, BUCKET_LOAD_MAX = 4 };

static_assert(sizeof(struct base_entry) == 80, "the manual states the memory for each chunk");

struct base_entry base_entry_of(const struct chunk_info *info)
{
    return (struct base_entry){.offset = info->ref.offset,
                               .hash = info->hash,
                               .tag = info->ref.tag,
                               .stored = info->stored,
                               .size = info->size,
                               .key = info->key,
                               .sketch = info->sketch,
                               .element = info->element,
                               .depth = info->depth};
}

struct chunk_info base_entry_info(const struct base_entry *entry)
{
    return (struct chunk_info){.ref = {entry->offset, entry->tag},
                               .hash = entry->hash,
                               .stored = entry->stored,
                               .size = entry->size,
                               .key = entry->key,
                               .element = entry->element,
                               .depth = entry->depth,
                               .sketch = entry->sketch};
}

uint32_t base_order_key(const struct base_entry *entry, uint32_t order)
{
    return order ^ (entry->size * ELEMENT_COUNT + entry->element) * UINT32_C(0x85ebca6b);
}

uint32_t base_entry_key(const struct base_entry *entry, enum base_list list)
{
    if (list == BY_CONTENT)
        return (uint32_t)entry->hash;
    if (entry->element == ELEMENT_BYTES)
        return load_le32(entry->sketch.bytes + 4 * (size_t)(list - BY_KEY));
    return list == BY_KEY ? entry->key : base_order_key(entry, sketch_order(&entry->sketch));
}

static uint32_t *bucket_of(const struct base_table *table, enum base_list list, uint32_t key)
{
    uint64_t mixed = key * UINT64_C(0x9e3779b97f4a7c15) >> 32;

    return &table->buckets[mixed * table->bucket_count >> 32][list];
}

static void entry_link(struct base_table *table, size_t index)
{
    struct base_entry *entry = &table->entries[index];

    for (enum base_list list = 0; list < BASE_LISTS; list++) {
        uint32_t *bucket = bucket_of(table, list, base_entry_key(entry, list));
        entry->older[list] = *bucket;
        *bucket = (uint32_t)index + 1;
    }
}

void base_table_relink(struct base_table *table)
{
    if (table->buckets)
        memset(table->buckets, 0, table->bucket_count * sizeof *table->buckets);
    for (size_t i = 0; i < table->count; i++)
        entry_link(table, i);
}

int base_table_reserve(struct base_table *table, size_t more)
{
    size_t needed = table->count + more;

    if (needed > UINT32_MAX ||
        array_reserve(&table->entries, &table->capacity, needed, sizeof *table->entries))
        return fail_memory();
    if (needed <= table->bucket_count * BUCKET_LOAD_MAX)
        return 0;
    size_t count = max_u64(BUCKETS_MIN, 2 * needed / BUCKET_LOAD_MAX);
    void *buckets = realloc(table->buckets, count * sizeof *table->buckets);
    if (!buckets)
        return fail_memory();
    table->buckets = buckets;
    table->bucket_count = count;
    base_table_relink(table);
    return 0;
}

void base_table_add(struct base_table *table, const struct chunk_info *info)
{
    assert(table->count < table->capacity && table->buckets);
    table->entries[table->count] = base_entry_of(info);
    table->elements |= 1U << info->element;
    entry_link(table, table->count++);
}

void base_table_free(struct base_table *table)
{
    free(table->entries);
    free(table->buckets);
}

const struct base_entry *base_table_first(const struct base_table *table, enum base_list list,
                                          uint32_t key)
{
    uint32_t number = table->buckets ? *bucket_of(table, list, key) : 0;

    return number ? &table->entries[number - 1] : NULL;
}
