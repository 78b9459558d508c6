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

void shelf_init(struct shelf *shelf)
{
    pthread_mutex_init(&shelf->lock, NULL);
    list_init(&shelf->all);
    list_init(&shelf->idle);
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

static void content_withdraw(struct shelf *shelf, struct content *content)
{
    if (content->stamp)
        map_remove(&shelf->by_stamp, content->stamp, content);
    content->stamp = 0;
}

/* Frees idle contents down to `limit`, sparing the one used last if asked. Unlocks the shelf. */
static void shelf_shrink(struct shelf *shelf, uint64_t limit, const struct content *spared)
{
    struct list doomed;

    list_init(&doomed);
    while (shelf->idle_bytes > limit && !(spared && shelf->idle.next == &spared->idle)) {
        struct content *content = CONTAINER_OF(list_pop(&shelf->idle), struct content, idle);
        shelf->idle_bytes -= content_weight(content);
        content_withdraw(shelf, content);
        list_remove(&content->all);
        list_append(&doomed, &content->idle);
    }
    pthread_mutex_unlock(&shelf->lock);
    while (!list_empty(&doomed))
        content_free(CONTAINER_OF(list_pop(&doomed), struct content, idle));
}

void shelf_clear(struct shelf *shelf)
{
    pthread_mutex_lock(&shelf->lock);
    shelf_shrink(shelf, 0, NULL);
}

void shelf_destroy(struct shelf *shelf)
{
    shelf_clear(shelf);
    map_free(&shelf->by_stamp);
    pthread_mutex_destroy(&shelf->lock);
}

int content_new(struct shelf *shelf, struct store *store, struct content **result)
{
    struct content *content = calloc(1, sizeof *content);

    if (!content)
        return fail_memory();
    content->shelf = shelf;
    content->store = store_ref(store);
    content->refs = 1;
    list_init(&content->idle);
    pthread_mutex_init(&content->lock, NULL);
    pthread_mutex_lock(&shelf->lock);
    list_append(&shelf->all, &content->all);
    pthread_mutex_unlock(&shelf->lock);
    *result = content;
    return 0;
}

struct content *content_ref(struct content *content)
{
    pthread_mutex_lock(&content->shelf->lock);
    content->refs++;
    pthread_mutex_unlock(&content->shelf->lock);
    return content;
}

void content_unref(struct content *content)
{
    if (!content)
        return;
    struct shelf *shelf = content->shelf;
    pthread_mutex_lock(&shelf->lock);
    bool unused = !--content->refs;
    if (unused && content->stamp) {
        list_append(&shelf->idle, &content->idle);
        shelf->idle_bytes += content_weight(content);
        shelf_shrink(shelf, IDLE_BYTES_MAX, content);
        return;
    }
    if (unused)
        list_remove(&content->all);
    pthread_mutex_unlock(&shelf->lock);
    if (unused)
        content_free(content);
}

void content_publish(struct content *content, uint64_t stamp)
{
    struct shelf *shelf = content->shelf;

    pthread_mutex_lock(&shelf->lock);
    if (!map_get(&shelf->by_stamp, stamp) && !map_add(&shelf->by_stamp, stamp, content))
        content->stamp = stamp;
    pthread_mutex_unlock(&shelf->lock);
}

static struct content *shelf_take(struct shelf *shelf, struct store *store, uint64_t stamp)
{
    pthread_mutex_lock(&shelf->lock);
    struct content *content = map_get(&shelf->by_stamp, stamp);
    if (content && content->store != store) {
        content_withdraw(shelf, content);
        content = NULL;
    }
    if (content && !content->refs++) {
        list_remove(&content->idle);
        shelf->idle_bytes -= content_weight(content);
    }
    pthread_mutex_unlock(&shelf->lock);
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

int content_share(struct shelf *shelf, struct store *store, const struct state *state,
                  struct content **result)
{
    int refusal = -state->unreadable;

    if (refusal)
        return fail(refusal, "%s: this file's content %s", log_path(store_log(store)),
                    refusal == -ESTALE ? "is no longer there" : "was in a lost commit");
    struct content *content = shelf_take(shelf, store, state->stamp);
    if (content)
        return content_deliver(content, 0, result);
    int error = content_new(shelf, store, &content);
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

int content_edit(struct shelf *shelf, struct store *store, const struct state *state,
                 struct content **result)
{
    struct content *shared, *copy = NULL;

    int error = content_share(shelf, store, state, &shared);
    if (error)
        return error;
    pthread_mutex_lock(&shelf->lock);
    bool alone = shared->refs == 1;
    if (alone)
        content_withdraw(shelf, shared);
    pthread_mutex_unlock(&shelf->lock);
    if (alone)
        return content_deliver(shared, 0, result);
    error = content_new(shelf, store, &copy);
    if (!error)
        error = content_copy(copy, shared);
    content_unref(shared);
    return content_deliver(copy, error, result);
}
