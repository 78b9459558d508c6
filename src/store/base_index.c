/* What the base index holds: the newest chunks, and those of the files that it is told to keep.
 *
 * The first are a fixed number, and serve small runs and whatever is no save. The others are the
 * last save of each series, however large or old. An entry is only a hint: whoever uses one reads
 * and checks the chunk. */
#include "store/private.h"

enum {
    RECENT_SLACK = RECENT_CHUNKS / 4, /* The oldest go in batches, as that moves all the others. */
    FORGOTTEN_SHARE = 8,              /* So do forgotten files, once they are an eighth. */
    /* A sample of the dropped hashes shows when chunks are stored again for lack of an entry. */
    GHOSTS = 8192,
    GHOST_SAMPLING = 256,
    GHOST_HITS_MIN = 4,
};

/* A run of entries in the kept table. */
struct kept_file {
    struct list link;
    uint64_t id;
    size_t first, count;
};

void base_index_init(struct base_index *index)
{
    *index = (struct base_index){.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    list_init(&index->file_order);
}

void base_index_free(struct base_index *index)
{
    base_table_free(&index->tables[BASES_RECENT]);
    base_table_free(&index->tables[BASES_KEPT]);
    map_free_with_values(&index->files);
    free(index->ghosts);
}

/* ---- The newest chunks ---- */

static uint64_t *ghost_of(const struct base_index *index, uint64_t hash)
{
    return index->ghosts && !(hash % GHOST_SAMPLING)
               ? &index->ghosts[hash / GHOST_SAMPLING % GHOSTS]
               : NULL;
}

static void recent_trim(struct base_index *index)
{
    struct base_table *table = &index->tables[BASES_RECENT];

    if (!index->ghosts)
        index->ghosts = calloc(GHOSTS, sizeof *index->ghosts);
    for (size_t i = 0; i < RECENT_SLACK; i++) {
        uint64_t *ghost = ghost_of(index, table->entries[i].hash);
        if (ghost)
            *ghost = table->entries[i].hash;
    }
    table->count -= RECENT_SLACK;
    memmove(table->entries, table->entries + RECENT_SLACK, table->count * sizeof *table->entries);
    base_table_relink(table);
    index->outgrown = true;
}

void store_remember(struct store *store, const struct chunk_info *info)
{
    struct base_index *index = &store->bases;
    struct base_table *table = &index->tables[BASES_RECENT];

    pthread_rwlock_wrlock(&index->lock);
    if (table->count == RECENT_CHUNKS + RECENT_SLACK)
        recent_trim(index);
    if (base_table_reserve(table, 1))
        index->outgrown = true;
    else
        base_table_add(table, info);
    pthread_rwlock_unlock(&index->lock);
}

bool store_outgrew_recent(struct store *store)
{
    return store->bases.outgrown;
}

bool store_missed_equals(struct store *store)
{
    return store->bases.ghost_hits >= GHOST_HITS_MIN;
}

/* ---- Kept files ---- */

static void file_forget(struct base_index *index, struct kept_file *file)
{
    index->forgotten += file->count;
    list_remove(&file->link);
    map_remove(&index->files, file->id, file);
    free(file);
}

/* Closes the gaps that forgotten files have left, if they are enough. */
static void kept_compact(struct base_index *index)
{
    struct base_table *table = &index->tables[BASES_KEPT];

    if (index->forgotten <= table->count / FORGOTTEN_SHARE)
        return;
    table->count = 0;
    for (struct list *link = index->file_order.next; link != &index->file_order;
         link = link->next) {
        struct kept_file *file = CONTAINER_OF(link, struct kept_file, link);
        memmove(table->entries + table->count, table->entries + file->first,
                file->count * sizeof *table->entries);
        file->first = table->count;
        table->count += file->count;
    }
    index->forgotten = 0;
    base_table_relink(table);
}

int store_keep(struct store *store, uint64_t id, struct chunk *const *chunks, size_t count)
{
    struct base_index *index = &store->bases;
    struct base_table *table = &index->tables[BASES_KEPT];

    if (!count)
        return 0;
    pthread_rwlock_wrlock(&index->lock);
    struct kept_file *file = map_get(&index->files, id);
    if (file)
        file_forget(index, file);
    kept_compact(index);
    file = base_table_reserve(table, count) ? NULL : map_add_new(&index->files, id, sizeof *file);
    if (file) {
        *file = (struct kept_file){.id = id, .first = table->count, .count = count};
        list_append(&index->file_order, &file->link);
        for (size_t i = 0; i < count; i++)
            base_table_add(table, &chunks[i]->info);
    }
    pthread_rwlock_unlock(&index->lock);
    return file ? 0 : fail_memory();
}

bool store_keeps(struct store *store, uint64_t id)
{
    pthread_rwlock_rdlock(&store->bases.lock);
    bool kept = map_get(&store->bases.files, id);
    pthread_rwlock_unlock(&store->bases.lock);
    return kept;
}

void store_keep_only(struct store *store, const struct map *ids)
{
    struct base_index *index = &store->bases;

    pthread_rwlock_wrlock(&index->lock);
    for (struct list *link = index->file_order.next; link != &index->file_order;) {
        struct kept_file *file = CONTAINER_OF(link, struct kept_file, link);
        link = link->next;
        if (!map_get(ids, file->id))
            file_forget(index, file);
    }
    kept_compact(index);
    pthread_rwlock_unlock(&index->lock);
}

void store_forget_freed(struct store *store)
{
    struct base_index *index = &store->bases;
    struct ranges freed = {0};

    if (log_freed(store->log, &freed))
        return; /* That only costs a search which finds the chunk gone. */
    pthread_rwlock_wrlock(&index->lock);
    for (struct base_table *table = index->tables; table < index->tables + BASE_TABLES; table++)
        for (size_t i = 0; i < table->count; i++)
            table->entries[i].freed = ranges_find(&freed, table->entries[i].offset);
    pthread_rwlock_unlock(&index->lock);
    ranges_free(&freed);
}

void store_forget_all(struct store *store)
{
    struct base_index *index = &store->bases;

    store_keep_only(store, &(struct map){0});
    pthread_rwlock_wrlock(&index->lock);
    index->tables[BASES_RECENT].count = 0;
    base_table_relink(&index->tables[BASES_RECENT]);
    pthread_rwlock_unlock(&index->lock);
}

/* ---- Equal chunks ---- */

bool base_index_find_equal(struct base_index *index, uint64_t hash, struct chunk_info *found)
{
    const struct base_entry *entry = NULL;

    pthread_rwlock_rdlock(&index->lock);
    for (size_t i = 0; i < BASE_TABLES && !entry; i++) {
        entry = base_table_first(&index->tables[i], BY_CONTENT, (uint32_t)hash);
        while (entry && (entry->hash != hash || entry->freed))
            entry = base_table_next(&index->tables[i], BY_CONTENT, entry);
    }
    const uint64_t *ghost = ghost_of(index, hash);
    if (entry)
        *found = base_entry_info(entry);
    else if (ghost && *ghost == hash)
        index->ghost_hits++;
    pthread_rwlock_unlock(&index->lock);
    return entry;
}
