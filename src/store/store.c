/* Making and freeing a store, and the workspaces in which chunks are coded. */
#include "store/private.h"

enum { EXTRA_WORKSPACES = 2 }; /* For readers that decode while all workers are busy. */

int store_new(struct log *log, const struct store_options *options, struct store **result)
{
    struct store *store = calloc(1, sizeof *store);
    pthread_rwlockattr_t kind;

    if (!store) {
        log_close(log);
        return fail_memory();
    }
    store->refs = 1;
    store->log = log;
    store->options = *options;
    /* Otherwise busy workers would keep prune waiting for ever. */
    pthread_rwlockattr_init(&kind);
    pthread_rwlockattr_setkind_np(&kind, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&store->reuse, &kind);
    pthread_rwlockattr_destroy(&kind);
    pthread_mutex_init(&store->lock, NULL);
    pthread_cond_init(&store->chunk_done, NULL);
    pthread_cond_init(&store->workspace_free, NULL);
    pthread_mutex_init(&store->bases.lock, NULL);
    pthread_mutex_init(&store->cache.lock, NULL);
    pthread_cond_init(&store->cache.changed, NULL);
    lru_init(&store->cache.lru);
    *result = store;
    return 0;
}

struct store *store_ref(struct store *store)
{
    store->refs++;
    return store;
}

uint8_t *block_new(size_t size)
{
    uint8_t *memory = malloc(CHUNK_HEADROOM + size + CODEC_SLACK);

    return memory ? memory + CHUNK_HEADROOM : NULL;
}

void block_free(uint8_t *block)
{
    if (block)
        free(block - CHUNK_HEADROOM);
}

static void workspace_free(struct workspace *workspace)
{
    if (workspace->codec)
        codec_free(workspace->codec);
    for (size_t i = 0; i < COUNT_OF(workspace->records); i++)
        buffer_free(&workspace->records[i]);
    block_free(workspace->planes[0]);
    block_free(workspace->planes[1]);
    free(workspace);
}

static struct workspace *workspace_new(void)
{
    struct workspace *workspace = calloc(1, sizeof *workspace);

    if (!workspace)
        return NULL;
    workspace->codec = codec_new();
    workspace->planes[0] = block_new(CHUNK_MAX);
    workspace->planes[1] = block_new(CHUNK_MAX);
    if (workspace->codec && workspace->planes[0] && workspace->planes[1])
        return workspace;
    workspace_free(workspace);
    return NULL;
}

int workspace_take(struct store *store, struct workspace **result)
{
    unsigned limit = pool_threads(store->options.pool) + EXTRA_WORKSPACES;

    pthread_mutex_lock(&store->lock);
    while (!store->idle_workspaces && store->workspaces >= limit)
        pthread_cond_wait(&store->workspace_free, &store->lock);
    *result = store->idle_workspaces;
    if (*result)
        store->idle_workspaces = (*result)->next;
    else if ((*result = workspace_new()))
        store->workspaces++;
    pthread_mutex_unlock(&store->lock);
    return *result ? 0 : fail_memory();
}

void workspace_give(struct store *store, struct workspace *workspace)
{
    pthread_mutex_lock(&store->lock);
    workspace->next = store->idle_workspaces;
    store->idle_workspaces = workspace;
    pthread_cond_signal(&store->workspace_free);
    pthread_mutex_unlock(&store->lock);
}

int store_unref(struct store *store)
{
    if (!store || --store->refs)
        return 0;
    pthread_mutex_lock(&store->lock);
    while (store->submitted)
        pthread_cond_wait(&store->chunk_done, &store->lock);
    pthread_mutex_unlock(&store->lock);
    cache_drain(&store->cache);
    int error = log_close(store->log);

    while (store->idle_workspaces) {
        struct workspace *workspace = store->idle_workspaces;
        store->idle_workspaces = workspace->next;
        workspace_free(workspace);
    }
    while (store->spare_count)
        block_free(store->spare_blocks[--store->spare_count]);
    free(store->bases.ring);
    free(store->bases.buckets);
    pthread_rwlock_destroy(&store->reuse);
    pthread_mutex_destroy(&store->lock);
    pthread_cond_destroy(&store->chunk_done);
    pthread_cond_destroy(&store->workspace_free);
    pthread_mutex_destroy(&store->bases.lock);
    pthread_mutex_destroy(&store->cache.lock);
    pthread_cond_destroy(&store->cache.changed);
    free(store);
    return error;
}

struct log *store_log(struct store *store)
{
    return store->log;
}

void store_hold(struct store *store)
{
    pthread_rwlock_rdlock(&store->reuse);
}

void store_freeze(struct store *store)
{
    pthread_rwlock_wrlock(&store->reuse);
}

void store_release(struct store *store)
{
    pthread_rwlock_unlock(&store->reuse);
}
