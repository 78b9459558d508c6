/* Decoded chunks, and those on their way. Each is decoded once, however many threads want it;
 * failures are not kept.
 *
 *            planned               arrived            a worker, or a reader
 *   EMPTY ------------> FETCHING ----------> EMPTY ----------> DECODING ----------> READY
 *
 * A planned entry counts against the budget for reading ahead until it is first read. After that it
 * counts against the cache's size, unless it is part of a stream, which the cache does not keep. */
#include "store/fetch.h"
#include "store/private.h"

enum {
    ENTRY_OVERHEAD = 1024,
    LENT_MIN = 32 << 10,     /* Less is as quick to copy. */
    LOAN_HELD_MAX = 3 << 20, /* Of the chunks that one loan keeps in memory. */
    ABANDONED_AFTER = 2,     /* Times the budget, read from other entries since it was planned. */
};

struct cache_entry {
    struct store *store;
    struct chunk_info info;
    enum { ENTRY_EMPTY, ENTRY_FETCHING, ENTRY_DECODING, ENTRY_READY } state;
    unsigned users; /* Readers, loans, its fetch, its job, and its place in cache->planned. */
    bool wanted;    /* A worker is to decode it as soon as it can. */
    bool queued;    /* Its job is. */
    bool streamed;
    const void *reader; /* For whom it was prefetched. */
    size_t served;      /* Bytes that were read from it. */
    uint8_t *data;
    struct chunk_request *target; /* If not NULL, it is decoded for this one alone, in place. */
    struct list planned;
    uint64_t weight, planned_at; /* In cache->planned_bytes, and by cache->served. */
    struct lru_entry cached;
    struct job job;
    struct fetch fetch;
};

static_assert(sizeof(struct cache_entry) <= ENTRY_OVERHEAD, "the cache counts all its memory");

static struct cache_entry *entry_find(struct chunk_cache *cache, const struct chunk_info *info)
{
    struct lru_entry *found;

    for (size_t step = 0; (found = map_find(&cache->lru.entries, info->ref.offset, &step));) {
        struct cache_entry *entry = CONTAINER_OF(found, struct cache_entry, cached);
        if (entry->info.hash == info->hash && entry->info.size == info->size)
            return entry;
    }
    return NULL;
}

/* Adds an empty entry. The caller gives it a user. */
static struct cache_entry *entry_new(struct store *store, const struct chunk_info *info)
{
    struct cache_entry *entry = malloc(sizeof *entry);

    if (!entry)
        return NULL;
    *entry = (struct cache_entry){.store = store, .info = *info};
    list_init(&entry->planned);
    if (!lru_add(&store->cache.lru, &entry->cached, info->ref.offset,
                 block_size(info->size) + ENTRY_OVERHEAD))
        return entry;
    free(entry);
    return NULL;
}

static void entry_free(struct cache_entry *entry)
{
    fetch_release(&entry->fetch);
    block_give(entry->store->options.blocks, entry->data, entry->info.size);
    free(entry);
}

/* Evicts until the idle entries take at most `limit` bytes. */
static void cache_shrink(struct chunk_cache *cache, uint64_t limit)
{
    while (cache->lru.idle_bytes > limit)
        entry_free(CONTAINER_OF(lru_evict(&cache->lru), struct cache_entry, cached));
}

static void entry_enter(struct chunk_cache *cache, struct cache_entry *entry)
{
    entry->users++;
    lru_pin(&cache->lru, &entry->cached);
}

static void entry_leave(struct chunk_cache *cache, struct cache_entry *entry)
{
    uint64_t limit = entry->store->options.cache;

    assert(entry->users);
    if (--entry->users)
        return;
    if (entry->state != ENTRY_READY || (entry->streamed && entry->served >= entry->info.size)) {
        lru_remove(&cache->lru, &entry->cached);
        entry_free(entry);
        return;
    }
    /* The newest stays whatever the limit, so that small reads do not decode it again and again. */
    cache_shrink(cache, limit - min_u64(limit, entry->cached.bytes));
    lru_touch(&cache->lru, &entry->cached);
}

/* The plan's place among its users passes to the caller. */
static struct cache_entry *entry_unplan(struct chunk_cache *cache, struct cache_entry *entry)
{
    list_remove(&entry->planned);
    cache->planned_bytes -= entry->weight;
    entry->wanted = false;
    return entry;
}

/* Decodes an empty entry, letting go of the lock meanwhile. */
static int entry_decode(struct chunk_cache *cache, struct cache_entry *entry)
{
    struct chunk_request *target = entry->target;

    assert(entry->state == ENTRY_EMPTY);
    entry->state = ENTRY_DECODING;
    entry->wanted = false;
    pthread_mutex_unlock(&cache->lock);
    if (!target && !entry->data)
        entry->data = block_take(entry->store->options.blocks, entry->info.size);
    uint8_t *out = target ? target->data : entry->data;
    int error = out ? chunk_decode(entry->store, &entry->info, &entry->fetch, out) : fail_memory();
    fetch_release(&entry->fetch);
    pthread_mutex_lock(&cache->lock);
    entry->state = error || target ? ENTRY_EMPTY : ENTRY_READY;
    if (target)
        target->filled = !error;
    entry->target = NULL;
    pthread_cond_broadcast(&cache->changed);
    return error;
}

/* Ends what a fetch or a job had to do with an entry, and unlocks. */
static void task_end(struct chunk_cache *cache, struct cache_entry *entry)
{
    entry_leave(cache, entry);
    if (!--cache->tasks)
        pthread_cond_broadcast(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
}

static void entry_work(struct job *job)
{
    struct cache_entry *entry = CONTAINER_OF(job, struct cache_entry, job);
    struct chunk_cache *cache = &entry->store->cache;

    pthread_mutex_lock(&cache->lock);
    entry->queued = false;
    if (entry->state == ENTRY_EMPTY && entry->wanted)
        entry_decode(cache, entry); /* The read that needs it will meet the error again. */
    task_end(cache, entry);
}

/* Hands an entry to the workers, if it is theirs and its records are there. */
static void entry_queue(struct chunk_cache *cache, struct cache_entry *entry)
{
    if (entry->state != ENTRY_EMPTY || !entry->wanted || entry->queued)
        return;
    entry->queued = true;
    entry->users++;
    cache->tasks++;
    entry->job.run = entry_work;
    pool_submit(entry->store->options.pool, &entry->job);
}

static void entry_arrived(struct fetch *fetch)
{
    struct cache_entry *entry = CONTAINER_OF(fetch, struct cache_entry, fetch);
    struct chunk_cache *cache = &entry->store->cache;

    pthread_mutex_lock(&cache->lock);
    entry->state = ENTRY_EMPTY;
    entry_queue(cache, entry);
    pthread_cond_broadcast(&cache->changed);
    task_end(cache, entry);
}

/* Drops what was planned for readers that have stopped, or gone elsewhere. */
static void abandoned_drop(struct chunk_cache *cache, uint64_t age)
{
    while (!list_empty(&cache->planned)) {
        struct cache_entry *oldest = CONTAINER_OF(cache->planned.next, struct cache_entry, planned);
        if (cache->served - oldest->planned_at < age)
            break;
        entry_leave(cache, entry_unplan(cache, oldest));
    }
}

/* The fetches that one call is going to start. */
struct fetch_list {
    struct fetch *items[CHUNK_BATCH];
    size_t count;
};

/* Finds a chunk's entry, or plans one if the budget allows. */
static struct cache_entry *entry_plan(const struct chunk *chunk, struct fetch_list *fetches)
{
    struct store *store = chunk->store;
    struct chunk_cache *cache = &store->cache;
    struct cache_entry *entry = entry_find(cache, &chunk->info);

    if (entry)
        return entry;
    abandoned_drop(cache, ABANDONED_AFTER * store->options.ahead);
    if (cache->planned_bytes >= store->options.ahead || !(entry = entry_new(store, &chunk->info)))
        return NULL;
    entry->state = ENTRY_FETCHING;
    entry->users = 2; /* The fetch and the plan. */
    /* It holds its records, and then its bytes. */
    entry->weight = max_u64(fetch_init(&entry->fetch, chunk, entry_arrived), entry->cached.bytes);
    entry->planned_at = cache->served;
    list_append(&cache->planned, &entry->planned);
    cache->planned_bytes += entry->weight;
    cache->tasks++;
    fetches->items[fetches->count++] = &entry->fetch;
    return entry;
}

bool store_outsizes_cache(const struct store *store, uint64_t size)
{
    return size > store->options.cache;
}

size_t chunks_prefetch(struct store *store, struct chunk *const *chunks, size_t count,
                       struct prefetch how)
{
    struct chunk_cache *cache = &store->cache;
    struct fetch_list fetches = {.count = 0};
    size_t taken = 0;

    assert(count <= CHUNK_BATCH);
    pthread_mutex_lock(&cache->lock);
    for (; taken < count; taken++) {
        size_t before = fetches.count;
        struct cache_entry *entry = entry_plan(chunks[taken], &fetches);
        if (!entry)
            break;
        if (fetches.count > before) {
            entry->wanted = how.decode || (how.decode_deltas && entry->info.depth);
            entry->streamed = how.streamed;
            entry->reader = how.reader;
        } else if (entry->reader && entry->reader != how.reader) {
            entry->streamed = false;
        } else if (how.decode && !list_empty(&entry->planned)) {
            entry->wanted = true;
            entry_queue(cache, entry);
        }
    }
    pthread_mutex_unlock(&cache->lock);
    fetches_start(store, fetches.items, fetches.count, false);
    return taken;
}

void store_cancel_prefetch(struct store *store, const void *reader)
{
    struct chunk_cache *cache = &store->cache;

    pthread_mutex_lock(&cache->lock);
    for (struct list *link = cache->planned.next; link != &cache->planned;) {
        struct cache_entry *entry = CONTAINER_OF(link, struct cache_entry, planned);
        link = link->next;
        if (entry->reader == reader)
            entry_leave(cache, entry_unplan(cache, entry));
    }
    pthread_mutex_unlock(&cache->lock);
}

/* Starts what the requests need. The first that is not ready is left for this thread to decode. */
static void requests_start(struct store *store, struct chunk_request *requests, size_t count,
                           bool in_place)
{
    struct chunk_cache *cache = &store->cache;
    struct fetch_list fetches = {.count = 0};
    bool first = true;

    pthread_mutex_lock(&cache->lock);
    for (struct chunk_request *request = requests; request < requests + count; request++) {
        size_t before = fetches.count;
        struct cache_entry *entry = entry_plan(request->chunk, &fetches);
        if (fetches.count > before)
            entry->streamed = request->streamed;
        if (!entry || entry->state == ENTRY_READY || entry->state == ENTRY_DECODING)
            continue;
        request->entry = entry;
        entry_enter(cache, entry);
        if (in_place && entry->streamed && !entry->target && request->size == entry->info.size)
            entry->target = request;
        entry->wanted |= !first;
        entry_queue(cache, entry);
        first = false;
    }
    pthread_mutex_unlock(&cache->lock);
    fetches_start(store, fetches.items, fetches.count, true);
}

/* Waits until the request's entry is ready or has filled it, decoding if nobody else does. */
static int request_await(struct store *store, struct chunk_request *request)
{
    struct chunk_cache *cache = &store->cache;
    const struct chunk_info *info = &request->chunk->info;
    struct cache_entry *entry = request->entry;
    int error = 0;

    if (!entry) {
        if (!(entry = entry_find(cache, info)) && !(entry = entry_new(store, info)))
            return fail_memory();
        entry_enter(cache, request->entry = entry);
    }
    while (!error && !request->filled && entry->state != ENTRY_READY) {
        if (entry->state == ENTRY_EMPTY)
            error = entry_decode(cache, entry);
        else
            pthread_cond_wait(&cache->changed, &cache->lock);
    }
    return error;
}

/* Lends the bytes of a request whose entry is ready, or else copies them. */
static void request_serve(struct chunk_cache *cache, struct chunk_request *request,
                          struct loan *loan)
{
    struct cache_entry *entry = request->entry;
    const uint8_t *bytes = entry->data + request->skip;

    entry->served += request->size;
    if (loan && request->size >= LENT_MIN && loan->count < COUNT_OF(loan->parts) &&
        loan->held + entry->info.size <= LOAN_HELD_MAX) {
        loan->parts[loan->count++] = (struct lent_part){request->data, bytes, request->size, entry};
        loan->held += entry->info.size;
        entry->users++;
        store_ref(entry->store);
        return;
    }
    pthread_mutex_unlock(&cache->lock);
    memcpy(request->data, bytes, request->size);
    pthread_mutex_lock(&cache->lock);
}

/* Also after a failure, no worker may go on writing to the request's buffer. */
static void request_end(struct chunk_cache *cache, struct chunk_request *request)
{
    struct cache_entry *entry = request->entry;

    while (entry->target == request && entry->state == ENTRY_DECODING)
        pthread_cond_wait(&cache->changed, &cache->lock);
    if (entry->target == request)
        entry->target = NULL;
    cache->served += request->size;
    if (!list_empty(&entry->planned))
        entry_unplan(cache, entry)->users--;
    entry_leave(cache, entry);
}

int chunks_read(struct store *store, struct chunk_request *requests, size_t count,
                struct loan *loan)
{
    struct chunk_cache *cache = &store->cache;
    int error = 0;

    assert(count <= CHUNK_BATCH);
    requests_start(store, requests, count, !loan);
    pthread_mutex_lock(&cache->lock);
    for (struct chunk_request *request = requests; request < requests + count; request++) {
        if (!error)
            error = request_await(store, request);
        if (!error && !request->filled)
            request_serve(cache, request, loan);
        if (request->entry)
            request_end(cache, request);
    }
    pthread_mutex_unlock(&cache->lock);
    return error;
}

void loan_return(struct loan *loan)
{
    for (; loan->count; loan->count--) {
        struct cache_entry *entry = loan->parts[loan->count - 1].entry;
        struct store *store = entry->store;
        pthread_mutex_lock(&store->cache.lock);
        entry_leave(&store->cache, entry);
        pthread_mutex_unlock(&store->cache.lock);
        store_unref(store);
    }
    loan->held = 0;
}

void cache_drain(struct chunk_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    abandoned_drop(cache, 0);
    while (cache->tasks)
        pthread_cond_wait(&cache->changed, &cache->lock);
    cache_shrink(cache, 0);
    lru_free(&cache->lru);
    pthread_mutex_unlock(&cache->lock);
}
