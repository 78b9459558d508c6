/* Making, sharing and freeing contents. Unused ones stay for a while, so that opening a file again
 * reads nothing. */
#include "content/content.h"

enum { IDLE_BYTES_MAX = 12 << 20 };

void content_cache_init(struct content_cache *cache)
{
    pthread_mutex_init(&cache->lock, NULL);
    list_init(&cache->all);
    lru_init(&cache->lru);
}

static uint64_t content_weight(const struct content *content)
{
    return sizeof *content + TAIL_MAX + content->notes.capacity +
           content->span_capacity * sizeof(struct span) +
           content->capacity * sizeof(struct extent) + content->count * sizeof(struct chunk);
}

static void content_free(struct content *content)
{
    for (size_t i = 0; i < content->count; i++)
        chunk_unref(content->extents[i].chunk);
    free(content->extents);
    free(content->spans);
    buffer_free(&content->notes);
    store_unref(content->store);
    free(content);
}

/* Frees idle contents down to `limit`, but stops at `spared`, if given. Unlocks the cache. */
static void cache_shrink(struct content_cache *cache, uint64_t limit, const struct content *spared)
{
    struct list evicted;

    list_init(&evicted);
    while (cache->lru.idle_bytes > limit &&
           !(spared && cache->lru.idle.next == &spared->cached.link)) {
        struct content *content = CONTAINER_OF(lru_evict(&cache->lru), struct content, cached);
        list_remove(&content->link);
        list_append(&evicted, &content->link);
    }
    pthread_mutex_unlock(&cache->lock);
    while (!list_empty(&evicted))
        content_free(CONTAINER_OF(list_pop(&evicted), struct content, link));
}

void content_cache_clear(struct content_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    cache_shrink(cache, 0, NULL);
}

void content_cache_destroy(struct content_cache *cache)
{
    content_cache_clear(cache);
    lru_free(&cache->lru);
}

int content_new(struct content_cache *cache, struct store *store, struct content **result)
{
    struct content *content = calloc(1, sizeof *content);

    if (!content)
        return fail_memory();
    content->cache = cache;
    content->store = store_ref(store);
    content->refs = 1;
    pthread_mutex_init(&content->lock, NULL);
    pthread_mutex_lock(&cache->lock);
    list_append(&cache->all, &content->link);
    pthread_mutex_unlock(&cache->lock);
    *result = content;
    return 0;
}

struct content *content_ref(struct content *content)
{
    pthread_mutex_lock(&content->cache->lock);
    content->refs++;
    pthread_mutex_unlock(&content->cache->lock);
    return content;
}

void content_unref(struct content *content)
{
    if (!content)
        return;
    struct content_cache *cache = content->cache;
    pthread_mutex_lock(&cache->lock);
    assert(content->refs);
    bool unused = !--content->refs;
    if (unused && content->cached.key) {
        lru_touch(&cache->lru, &content->cached);
        cache_shrink(cache, IDLE_BYTES_MAX, content);
        return;
    }
    if (unused)
        list_remove(&content->link);
    pthread_mutex_unlock(&cache->lock);
    if (unused)
        content_free(content);
}

/* With the lock. After a reload, the old store and the new may each have one under a stamp. */
static struct content *cache_find(struct content_cache *cache, struct store *store, uint64_t stamp)
{
    struct lru_entry *found;

    for (size_t step = 0; (found = map_find(&cache->lru.entries, stamp, &step));)
        if (CONTAINER_OF(found, struct content, cached)->store == store)
            return CONTAINER_OF(found, struct content, cached);
    return NULL;
}

void content_publish(struct content *content, uint64_t stamp)
{
    struct content_cache *cache = content->cache;

    pthread_mutex_lock(&cache->lock);
    assert(stamp && !content->cached.key);
    if (!cache_find(cache, content->store, stamp) &&
        lru_add(&cache->lru, &content->cached, stamp, content_weight(content)))
        content->cached.key = 0; /* Without memory it is merely not shared. */
    pthread_mutex_unlock(&cache->lock);
}

static struct content *cache_take(struct content_cache *cache, struct store *store, uint64_t stamp)
{
    pthread_mutex_lock(&cache->lock);
    struct content *content = cache_find(cache, store, stamp);
    if (content && !content->refs++)
        lru_pin(&cache->lru, &content->cached);
    pthread_mutex_unlock(&cache->lock);
    return content;
}

static int spans_check(struct content *content)
{
    struct byte_source source = content_source(content);
    int error = refute_false_spans(&source, content->spans, content->span_count);

    return error == -EDAMAGED ? 0 : error; /* The rest of a damaged file must stay readable. */
}

/* Takes off what was appended after `state`. A checkpoint that this cuts was still incomplete. */
static int content_rewind(struct content *content, const struct state *state)
{
    uint64_t size = state->size - state->tail_size, count = state->checkpoints;

    if (content->size < size || content->span_count < count ||
        (count && content->spans[count - 1].offset >= size))
        return fail(-ESTALE, "%s: this content was pruned", log_path(store_log(content->store)));
    content_resize(content, size);
    content->span_count = count;
    struct span *last = count ? &content->spans[count - 1] : NULL;
    if (last && last->length > size - last->offset) {
        last->length = size - last->offset;
        last->complete = false;
    }
    return 0;
}

static int content_load(struct content *content, const struct state *state)
{
    int error = state->manifest.offset ? manifest_load(content, state->manifest, NULL) : 0;

    if (!error && state->outgrown)
        error = content_rewind(content, state);
    if (!error)
        error = spans_check(content);
    if (error || state->size == SIZE_UNKNOWN)
        return error;
    if (content->size + state->tail_size != state->size ||
        content->span_count != state->checkpoints)
        return fail(-EDAMAGED, "%s: the manifest at offset %" PRIu64 " does not fit its file",
                    log_path(store_log(content->store)), state->manifest.offset);
    if (!state->tail_size)
        return 0;
    struct chunk *tail = chunk_inline(content->store, state->tail, state->tail_size);
    error = tail ? content_put(content, content->size, state->tail_size, tail, 0) : fail_memory();
    chunk_unref(tail);
    return error;
}

/* Hands over the content, or drops it if `error` says that it is not whole. */
static int content_deliver(struct content *content, int error, struct content **result)
{
    if (error)
        content_unref(content);
    else
        *result = content;
    return error;
}

int content_from_manifest(struct content_cache *cache, struct store *store, struct ref manifest,
                          struct ranges *used, struct content **result)
{
    struct content *content;

    int error = content_new(cache, store, &content);
    return error ? error : content_deliver(content, manifest_load(content, manifest, used), result);
}

int content_share(struct content_cache *cache, struct store *store, const struct state *state,
                  struct content **result)
{
    int refusal = -state->unreadable;

    if (refusal)
        return fail(refusal, "%s: this file's content %s", log_path(store_log(store)),
                    refusal == -ESTALE ? "was pruned or replaced" : "was in a lost commit");
    struct content *content = cache_take(cache, store, state->stamp);
    if (content)
        return content_deliver(content, 0, result);
    int error = content_new(cache, store, &content);
    if (!error)
        error = content_load(content, state);
    if (!error)
        content_publish(content, state->stamp);
    return content_deliver(content, error, result);
}

static int content_copy(struct content *to, const struct content *from)
{
    int error = 0;

    for (size_t i = 0; i < from->count && !error; i++) {
        const struct extent *extent = &from->extents[i];
        error = content_put(to, extent->offset, extent->length, extent->chunk, extent->skip);
        if (!error)
            to->extents[to->count - 1].level =
                max_u64(to->extents[to->count - 1].level, extent->level);
    }
    for (size_t i = 0; i < from->span_count && !error; i++)
        error = content_add_span(to, &from->spans[i]);
    buffer_put(&to->notes, from->notes.data, from->notes.size);
    pthread_mutex_lock(&to->lock);
    memcpy(to->levels, from->levels, sizeof to->levels);
    to->depth = from->depth;
    to->size = from->size;
    to->manifest_size = from->manifest_size;
    to->manifest_spans = from->manifest_spans;
    to->saved = from->saved;
    to->kept = from->kept;
    to->spans_saved = from->spans_saved;
    pthread_mutex_unlock(&to->lock);
    return error;
}

int content_edit(struct content_cache *cache, struct store *store, const struct state *state,
                 struct content **result)
{
    struct content *shared, *copy = NULL;

    int error = content_share(cache, store, state, &shared);
    if (error)
        return error;
    pthread_mutex_lock(&cache->lock);
    bool alone = shared->refs == 1;
    if (alone && shared->cached.key) {
        lru_remove(&cache->lru, &shared->cached);
        shared->cached.key = 0;
    }
    pthread_mutex_unlock(&cache->lock);
    if (alone)
        return content_deliver(shared, 0, result);
    error = content_new(cache, store, &copy);
    if (!error)
        error = content_copy(copy, shared);
    content_unref(shared);
    return content_deliver(copy, error, result);
}
