/* The life of contents. Idle ones stay for a while, so that opening a file again reads nothing. */
#include "content/content.h"

#include <stdlib.h>

enum { IDLE_BYTES_MAX = 12 << 20 };

void state_stamp(struct state *state)
{
    uint64_t facts[] = {state->manifest.offset, state->manifest.tag, state->size, state->origin};

    state->stamp = hash_64(state->tail, state->tail_size, hash_64(facts, sizeof facts, 0)) | 1;
}

int state_copy(struct state *to, const struct state *from)
{
    *to = *from;
    to->tail = from->tail_size ? malloc(from->tail_size) : NULL;
    if (to->tail)
        memcpy(to->tail, from->tail, from->tail_size);
    return to->tail || !from->tail_size ? 0 : fail_memory();
}

void state_free(struct state *state)
{
    free(state->tail);
    state->tail = NULL;
}

void content_cache_init(struct content_cache *cache)
{
    pthread_mutex_init(&cache->lock, NULL);
    list_init(&cache->all);
    list_init(&cache->idle);
}

static uint64_t content_weight(const struct content *content)
{
    return sizeof *content + TAIL_MAX + content->span_capacity * sizeof(struct span) +
           content->capacity * sizeof(struct extent) + content->count * sizeof(struct chunk);
}

static void content_free(struct content *content)
{
    for (size_t i = 0; i < content->count; i++)
        chunk_unref(content->extents[i].chunk);
    free(content->extents);
    free(content->spans);
    store_unref(content->store);
    pthread_mutex_destroy(&content->lock);
    free(content);
}

static void content_withdraw(struct content_cache *cache, struct content *content)
{
    if (content->stamp)
        map_remove(&cache->by_stamp, content->stamp, content);
    content->stamp = 0;
}

/* Frees idle contents down to `limit`, sparing the one used last if asked. Unlocks the cache. */
static void cache_shrink(struct content_cache *cache, uint64_t limit, const struct content *spared)
{
    struct list doomed;

    list_init(&doomed);
    while (cache->idle_bytes > limit && !(spared && cache->idle.next == &spared->idle)) {
        struct content *content = CONTAINER_OF(list_pop(&cache->idle), struct content, idle);
        cache->idle_bytes -= content_weight(content);
        content_withdraw(cache, content);
        list_remove(&content->all);
        list_append(&doomed, &content->idle);
    }
    pthread_mutex_unlock(&cache->lock);
    while (!list_empty(&doomed))
        content_free(CONTAINER_OF(list_pop(&doomed), struct content, idle));
}

void content_cache_clear(struct content_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    cache_shrink(cache, 0, NULL);
}

void content_cache_destroy(struct content_cache *cache)
{
    content_cache_clear(cache);
    map_free(&cache->by_stamp);
    pthread_mutex_destroy(&cache->lock);
}

int content_new(struct content_cache *cache, struct store *store, struct content **result)
{
    struct content *content = calloc(1, sizeof *content);

    if (!content)
        return fail_memory();
    content->cache = cache;
    content->store = store_ref(store);
    content->refs = 1;
    list_init(&content->idle);
    pthread_mutex_init(&content->lock, NULL);
    pthread_mutex_lock(&cache->lock);
    list_append(&cache->all, &content->all);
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
    bool unused = !--content->refs;
    if (unused && content->stamp) {
        list_append(&cache->idle, &content->idle);
        cache->idle_bytes += content_weight(content);
        cache_shrink(cache, IDLE_BYTES_MAX, content);
        return;
    }
    if (unused)
        list_remove(&content->all);
    pthread_mutex_unlock(&cache->lock);
    if (unused)
        content_free(content);
}

void content_publish(struct content *content, uint64_t stamp)
{
    struct content_cache *cache = content->cache;

    pthread_mutex_lock(&cache->lock);
    if (!map_get(&cache->by_stamp, stamp) && !map_add(&cache->by_stamp, stamp, content))
        content->stamp = stamp;
    pthread_mutex_unlock(&cache->lock);
}

static struct content *cache_take(struct content_cache *cache, struct store *store, uint64_t stamp)
{
    pthread_mutex_lock(&cache->lock);
    struct content *content = map_get(&cache->by_stamp, stamp);
    if (content && content->store != store) {
        content_withdraw(cache, content);
        content = NULL;
    }
    if (content && !content->refs++) {
        list_remove(&content->idle);
        cache->idle_bytes -= content_weight(content);
    }
    pthread_mutex_unlock(&cache->lock);
    return content;
}

static int content_load(struct content *content, const struct state *state)
{
    int error = state->manifest.offset ? manifest_load(content, state->manifest, NULL) : 0;

    if (error || state->size == UINT64_MAX) /* A source is as long as its manifest says. */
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

int content_share(struct content_cache *cache, struct store *store, const struct state *state,
                  struct content **result)
{
    int refusal = -state->unreadable;

    if (refusal)
        return fail(refusal, "%s: this file's content %s", log_path(store_log(store)),
                    refusal == -ESTALE ? "is no longer there" : "was in a lost commit");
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
    if (alone)
        content_withdraw(cache, shared);
    pthread_mutex_unlock(&cache->lock);
    if (alone)
        return content_deliver(shared, 0, result);
    error = content_new(cache, store, &copy);
    if (!error)
        error = content_copy(copy, shared);
    content_unref(shared);
    return content_deliver(copy, error, result);
}
