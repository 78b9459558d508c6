/* Making and freeing a store, and the workspaces in which chunks are coded. */
#include "store/private.h"

enum { EXTRA_WORKSPACES = 2 }; /* For readers that decode while all workers are busy. */

int store_new(struct log *log, const struct store_options *options, struct store **result)
{
    struct store *store = malloc(sizeof *store);

    if (!store) {
        log_close(log);
        return fail_memory();
    }
    *store = (struct store){
        .refs = 1,
        .log = log,
        .options = *options,
        /* It prefers writers. Otherwise busy workers would keep prune waiting for ever. */
        .reuse = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
        .cache = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .chunk_done = PTHREAD_COND_INITIALIZER,
        .workspace_free = PTHREAD_COND_INITIALIZER,
        .turn_ended = PTHREAD_COND_INITIALIZER,
    };
    base_index_init(&store->bases);
    list_init(&store->turns);
    lru_init(&store->cache.lru);
    list_init(&store->cache.planned);
    *result = store;
    return 0;
}

struct store *store_ref(struct store *store)
{
    store->refs++;
    return store;
}

static void workspace_free(struct store *store, struct workspace *workspace)
{
    codec_free(workspace->codec);
    for (size_t i = 0; i < COUNT_OF(workspace->records); i++)
        buffer_free(&workspace->records[i]);
    for (size_t i = 0; i < COUNT_OF(workspace->planes); i++)
        block_give(store->options.blocks, workspace->planes[i], CHUNK_MAX);
    free(workspace);
}

static struct workspace *workspace_new(struct store *store)
{
    struct workspace *workspace = calloc(1, sizeof *workspace);

    if (!workspace)
        return NULL;
    workspace->codec = codec_new();
    workspace->planes[0] = block_take(store->options.blocks, CHUNK_MAX);
    workspace->planes[1] = block_take(store->options.blocks, CHUNK_MAX);
    if (workspace->codec && workspace->planes[0] && workspace->planes[1])
        return workspace;
    workspace_free(store, workspace);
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
    else if ((*result = workspace_new(store)))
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
        workspace_free(store, workspace);
    }
    base_index_free(&store->bases);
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
