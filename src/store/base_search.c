/* Finding the chunk that a new one most likely follows.
 *
 * A chunk's namesakes are those with its key: the same piece of a tensor in other saves, ranks and
 * runs. The search has three steps, and ends once it is sure:
 *   1. The newest namesakes, which in most runs are all of them.
 *   2. The chunks whose samples are in nearly the same order, whatever their key. That finds a near
 *      predecessor among any number of namesakes, or under another name, in constant time.
 *   3. Every namesake in the kept files, for a predecessor that has moved further.
 *
 * A chunk's twin is found as in step 2, since rounding keeps the order of the samples too. */
#include "store/private.h"

enum {
    NEWEST_NAMESAKES = 128,
    ALIKE_MAX = 256, /* Constant tensors all have one order, and so do runs from one start. */
    /* Sketches are samples. Among candidates so close to the nearest, the newest is the likelier
     * predecessor. */
    DISTANCE_NOISE = 24,
    /* A stranger seldom seems so related, even the best of a million. */
    KINSHIP_SURE = 52,
    CORRELATION_SURE = 95,
    CORRELATION_NOISE = 8,
    CORRELATION_MIN = 75, /* One stranger in 2,000 has more. */
};

/* The newest candidate at each distance. */
struct ranking {
    uint64_t newest[SKETCH_DISTANCE_MAX + 1]; /* A rank, or 0. */
    unsigned nearest;
};

struct base_search {
    const struct base_index *index;
    struct base_entry chunk; /* Candidates have its type and, if they are floats, its size. */
    void (*rank)(struct base_search *search, size_t table, const struct base_entry *entry);
    struct ranking namesakes, others;
    const struct base_entry *correlated; /* The namesake that is most so, if any is enough. */
    int correlation;
    enum element twin_of; /* In the search for a twin, the type that the sketch is of. */
    uint64_t twin;        /* The rank of the newest, or 0. */
};

/* Ranks rise from older to newer entries, and all recent ones are above the kept. */
static uint64_t rank_of(const struct base_index *index, size_t table,
                        const struct base_entry *entry)
{
    return (uint64_t)(BASE_TABLES - table) << 32 | (uint64_t)(entry - index->tables[table].entries);
}

static const struct base_entry *rank_entry(const struct base_index *index, uint64_t rank)
{
    return &index->tables[BASE_TABLES - (rank >> 32)].entries[(uint32_t)rank];
}

static void candidate_rank(struct base_search *search, size_t table, const struct base_entry *entry)
{
    const struct base_entry *chunk = &search->chunk;
    bool bytes = chunk->element == ELEMENT_BYTES, namesake = bytes || entry->key == chunk->key;
    struct ranking *ranking = namesake ? &search->namesakes : &search->others;
    unsigned distance = sketch_distance(chunk->element, &chunk->sketch, &entry->sketch);

    assert(distance <= SKETCH_DISTANCE_MAX);
    ranking->newest[distance] =
        max_u64(ranking->newest[distance], rank_of(search->index, table, entry));
    ranking->nearest = (unsigned)min_u64(ranking->nearest, distance);
    int correlation = namesake && !bytes ? sketch_correlation(&chunk->sketch, &entry->sketch) : 0;
    if (correlation > search->correlation) {
        search->correlated = entry;
        search->correlation = correlation;
    }
}

/* Ranks up to `*budget` entries of a list. Returns false if it had to leave some. */
static bool list_rank(struct base_search *search, size_t table, enum base_list list, uint32_t key,
                      size_t *budget)
{
    const struct base_table *entries = &search->index->tables[table];
    const struct base_entry *chunk = &search->chunk;
    bool bytes = chunk->element == ELEMENT_BYTES;

    for (const struct base_entry *entry = base_table_first(entries, list, key); entry;
         entry = base_table_next(entries, list, entry)) {
        if (entry->freed || entry->element != chunk->element ||
            (!bytes && entry->size != chunk->size) || base_entry_key(entry, list) != key)
            continue;
        if (!*budget)
            return false;
        --*budget;
        search->rank(search, table, entry);
    }
    return true;
}

/* Ranks up to `most` entries with any of the keys in each table. Returns false if it left some. */
static bool lists_rank(struct base_search *search, enum base_list list, const uint32_t *keys,
                       size_t count, size_t most)
{
    bool all = true;

    for (size_t table = 0; table < BASE_TABLES; table++) {
        size_t budget = most, done = 0;
        while (done < count && list_rank(search, table, list, keys[done], &budget))
            done++;
        all &= done == count;
    }
    return all;
}

static bool is_promising(const struct base_entry *chunk, const struct base_entry *entry)
{
    return sketch_promising(chunk->element, &chunk->sketch, &entry->sketch);
}

static bool is_surely_related(const struct base_entry *chunk, const struct base_entry *entry)
{
    return sketch_kinship(&chunk->sketch, &entry->sketch) >= KINSHIP_SURE ||
           sketch_correlation(&chunk->sketch, &entry->sketch) >= CORRELATION_SURE;
}

/* The newest of the nearest candidates that `suits`, or NULL. */
static const struct base_entry *
ranking_choose(const struct base_search *search, const struct ranking *ranking,
               bool (*suits)(const struct base_entry *chunk, const struct base_entry *entry))
{
    uint64_t best = 0, last = min_u64(ranking->nearest + DISTANCE_NOISE, SKETCH_DISTANCE_MAX);

    for (size_t distance = ranking->nearest; distance <= last; distance++) {
        uint64_t rank = ranking->newest[distance];
        if (rank > best && suits(&search->chunk, rank_entry(search->index, rank)))
            best = rank;
    }
    return best ? rank_entry(search->index, best) : NULL;
}

static const struct base_entry *bytes_search(struct base_search *search)
{
    for (enum base_list list = BY_KEY; list <= BY_SKETCH; list++)
        lists_rank(search, list, &(uint32_t){base_entry_key(&search->chunk, list)}, 1,
                   NEWEST_NAMESAKES);
    return ranking_choose(search, &search->namesakes, is_promising);
}

static bool is_sure(const struct base_search *search)
{
    return ranking_choose(search, &search->namesakes, is_surely_related);
}

/* Among hundreds of strangers, some are as near as a predecessor that has moved far. So the nearest
 * yields to one whose correlation falls short by well under half as much. */
static const struct base_entry *namesake_choose(const struct base_search *search)
{
    const struct base_entry *near = ranking_choose(search, &search->namesakes, is_promising);
    int lack = near ? 100 - sketch_correlation(&search->chunk.sketch, &near->sketch) : 100;

    return search->correlated && 2 * (100 - search->correlation) + CORRELATION_NOISE < lack
               ? search->correlated
               : near;
}

/* Ranks the chunks whose samples are in nearly the same order. Returns false if it left some. */
static bool alike_rank(struct base_search *search)
{
    uint32_t keys[SKETCH_ORDERS];

    sketch_near_orders(&search->chunk.sketch, keys);
    for (size_t i = 0; i < SKETCH_ORDERS; i++)
        keys[i] = base_order_key(&search->chunk, keys[i]);
    return lists_rank(search, BY_SKETCH, keys, SKETCH_ORDERS, ALIKE_MAX);
}

/* Sets `*crowded` if the predecessor may be a recent namesake that it has not seen. */
static const struct base_entry *floats_search(struct base_search *search, bool *crowded)
{
    const struct base_entry *chunk = &search->chunk;

    bool all = lists_rank(search, BY_KEY, &chunk->key, 1, NEWEST_NAMESAKES);
    if (all && is_sure(search))
        return namesake_choose(search);

    bool all_alike = alike_rank(search);
    *crowded = !all && !(all_alike && is_sure(search));
    if (*crowded)
        list_rank(search, BASES_KEPT, BY_KEY, chunk->key, &(size_t){SIZE_MAX});
    const struct base_entry *renamed = NULL;
    if (search->others.nearest + DISTANCE_NOISE < search->namesakes.nearest && !is_sure(search))
        renamed = ranking_choose(search, &search->others, is_surely_related);
    return renamed ? renamed : namesake_choose(search);
}

bool base_index_find_similar(struct base_index *index, const struct chunk_info *info,
                             struct chunk_info *found)
{
    struct base_search search = {index,
                                 base_entry_of(info),
                                 candidate_rank,
                                 .namesakes.nearest = UINT16_MAX,
                                 .others.nearest = UINT16_MAX,
                                 .correlation = CORRELATION_MIN};
    bool crowded = false;

    pthread_rwlock_rdlock(&index->lock);
    const struct base_entry *entry =
        info->element == ELEMENT_BYTES ? bytes_search(&search) : floats_search(&search, &crowded);
    if (entry)
        *found = base_entry_info(entry);
    pthread_rwlock_unlock(&index->lock);
    if (crowded)
        index->outgrown = true;
    return entry;
}

static void twin_rank(struct base_search *search, size_t table, const struct base_entry *entry)
{
    if (sketch_twins(search->twin_of, &search->chunk.sketch, entry->element, &entry->sketch))
        search->twin = max_u64(search->twin, rank_of(search->index, table, entry));
}

bool base_index_find_twin(struct base_index *index, const struct chunk_info *info,
                          struct chunk_info *found)
{
    struct base_search search = {index, base_entry_of(info), twin_rank, .twin_of = info->element};

    pthread_rwlock_rdlock(&index->lock);
    unsigned known = index->tables[BASES_RECENT].elements | index->tables[BASES_KEPT].elements;
    for (enum element twin = 0; twin < ELEMENT_COUNT; twin++) {
        search.chunk.element = (uint8_t)twin;
        search.chunk.size = (uint32_t)twin_size(info->element, info->size, twin);
        if (search.chunk.size && known >> twin & 1)
            alike_rank(&search);
    }
    if (search.twin)
        *found = base_entry_info(rank_entry(index, search.twin));
    pthread_rwlock_unlock(&index->lock);
    return search.twin;
}
