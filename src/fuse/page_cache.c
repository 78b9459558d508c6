#include "fuse/page_cache.h"

#include "fuse/adapter.h"

enum {
    STREAMED_MIN = 32 << 20, /* A smaller file gains little, and is more often read again. */
    PIECE_MIN = 32 << 10,    /* Smaller reads lose more in round trips than they save in copies. */
    LOAD_MIN = 2 << 20,      /* Who reads less has only looked at the headers. */
};

/* A file that is open. The cache's lock guards every field. */
struct page_cache_node {
    epochfs_node number;
    unsigned opens, cached, writers, direct_writers;
    unsigned mappers; /* Opens that can leave dirty pages. */
    bool mixed;       /* A cached open has overlapped a direct writer. */
};

struct page_drop {
    struct job job;
    struct fuse_session *session;
    epochfs_node node;
    uint64_t offset;
    size_t size;      /* 0 for the whole file. */
    fuse_req_t write; /* To answer afterwards, or NULL. */
};

static void drop_pages(struct job *job)
{
    struct page_drop *drop = CONTAINER_OF(job, struct page_drop, job);

    fuse_lowlevel_notify_inval_inode(drop->session, drop->node, (off_t)drop->offset,
                                     (off_t)drop->size);
    if (drop->write)
        fuse_reply_write(drop->write, drop->size);
    free(drop);
}

/* Needs the lock. If it fails, the kernel still drops the pages when it sees the new mtime. */
static bool drop_queue(struct page_cache *cache, struct page_drop wanted)
{
    struct page_drop *drop = cache->dropper ? malloc(sizeof *drop) : NULL;

    if (!drop)
        return false;
    *drop = wanted;
    drop->job.run = drop_pages;
    drop->session = cache->session;
    pool_submit(cache->dropper, &drop->job);
    return true;
}

int page_cache_start(struct page_cache *cache, struct fuse_session *session)
{
    pthread_mutex_lock(&cache->lock);
    cache->session = session;
    int error = cache->takes_notices ? pool_new(1, &cache->dropper) : 0;
    pthread_mutex_unlock(&cache->lock);
    return error;
}

void page_cache_stop(struct page_cache *cache)
{
    const struct page_cache_node *node;
    size_t step = 0;

    pthread_mutex_lock(&cache->lock);
    while ((node = map_next(&cache->nodes, &step)))
        if (node->mappers)
            drop_queue(cache, (struct page_drop){.node = node->number});
    struct pool *dropper = cache->dropper;
    cache->dropper = NULL;
    pthread_mutex_unlock(&cache->lock);
    pool_free(dropper);
}

static bool goes_direct(const struct page_cache *cache, const struct page_cache_node *node,
                        const struct epochfs_stat *stat, const struct page_cache_use *use)
{
    if (use->reads && !cache->maps_direct)
        return false;
    if (use->wants_direct)
        return true;
    /* Cached pages would stay as they were, or dirty ones would later undo a direct write. */
    if (node->cached && (!cache->takes_notices || (node->mappers && !cache->maps_direct)))
        return false;
    /* The kernel unlocks a page before it sends a cached write. Another open could drop that page,
     * and fill it again with the old bytes. */
    if (node->writers || (use->writes && node->opens))
        return true;
    /* With O_RDWR, an empty file is taken for a save. Any other gains more from the cache. */
    return use->writes && (!use->reads || stat->size == 0);
}

static bool was_loaded(const struct page_cache *cache, epochfs_node number)
{
    for (size_t i = 0; i < min_u64(cache->loaded_count, COUNT_OF(cache->loaded)); i++)
        if (cache->loaded[i] == number)
            return true;
    return false;
}

static bool goes_streamed(const struct page_cache *cache, const struct page_cache_node *node,
                          const struct epochfs_stat *stat, const struct page_cache_use *use)
{
    if (!cache->maps_direct || use->writes || !(stat->flags & EPOCHFS_CHECKPOINT) ||
        stat->size < STREAMED_MIN || (use->opener && use->opener == cache->misfit))
        return false;
    return !node->opens && !(use->keep && was_loaded(cache, stat->node));
}

/* As tar does, with its small pieces, and one who maps the file many times: the kernel drops all of
 * a streamed file's pages at each mmap(). */
static bool lost_by_streaming(const struct page_cache_use *use)
{
    return use->streamed && use->read_bytes >= use->size / 4 &&
           (use->read_bytes / use->read_calls < PIECE_MIN || use->read_bytes > 2 * use->size);
}

/* Learns from an open that has ended. */
static void reads_note(struct page_cache *cache, const struct page_cache_use *use)
{
    if (use->size < STREAMED_MIN || use->read_bytes < LOAD_MIN)
        return;
    if (!was_loaded(cache, use->node->number))
        cache->loaded[cache->loaded_count++ % COUNT_OF(cache->loaded)] = use->node->number;
    if (lost_by_streaming(use))
        cache->misfit = use->opener;
}

/* `step` is 1 for an open, and -1U for a close. */
static void node_count(struct page_cache_node *node, const struct page_cache_use *use,
                       unsigned step)
{
    assert(step == 1 || node->opens > 0);
    node->opens += step;
    node->cached += use->direct ? 0 : step;
    node->writers += use->writes ? step : 0;
    node->direct_writers += use->direct && use->writes ? step : 0;
    node->mappers += use->reads && use->writes ? step : 0;
}

int page_cache_enter(struct page_cache *cache, const struct epochfs_stat *stat,
                     struct page_cache_use *use)
{
    pthread_mutex_lock(&cache->lock);
    struct page_cache_node *node = map_get(&cache->nodes, stat->node);
    if (node || (node = map_add_new(&cache->nodes, stat->node, sizeof *node))) {
        node->number = stat->node;
        use->node = node;
        use->direct = goes_direct(cache, node, stat, use);
        use->keep = !use->direct && stat->flags & EPOCHFS_STABLE_NODE;
        use->streamed = goes_streamed(cache, node, stat, use);
        use->size = stat->size;
        node_count(node, use, 1);
        node->mixed |= node->cached && node->direct_writers;
    }
    pthread_mutex_unlock(&cache->lock);
    return node ? 0 : fail_memory();
}

void page_cache_leave(struct page_cache *cache, struct page_cache_use *use)
{
    struct page_cache_node *node = use->node;

    if (!node)
        return;
    pthread_mutex_lock(&cache->lock);
    reads_note(cache, use);
    node_count(node, use, -1U);
    if (!node->opens) {
        map_remove(&cache->nodes, node->number, node);
        free(node);
    }
    pthread_mutex_unlock(&cache->lock);
}

void page_cache_reply_write(struct page_cache *cache, const struct page_cache_use *use,
                            fuse_req_t request, uint64_t offset, size_t size)
{
    struct page_drop drop = {.offset = offset, .size = size, .write = request};

    pthread_mutex_lock(&cache->lock);
    drop.node = use->node->number;
    bool queued = use->direct && use->node->mixed && drop_queue(cache, drop);
    pthread_mutex_unlock(&cache->lock);
    if (!queued)
        fuse_reply_write(request, size);
}

void page_cache_changed(struct page_cache *cache, epochfs_node number)
{
    pthread_mutex_lock(&cache->lock);
    /* Expiring the attributes alone touches no page. Done here, it precedes the reply to whatever
     * caused the change, and the next open or read finds the new size or mtime and drops them. */
    if (cache->dropper)
        fuse_lowlevel_notify_inval_inode(cache->session, number, -1, 0);
    /* Access through a mapping never checks the attributes, so its pages must be dropped. */
    const struct page_cache_node *node = map_get(&cache->nodes, number);
    if (node && node->cached)
        drop_queue(cache, (struct page_drop){.node = number});
    pthread_mutex_unlock(&cache->lock);
}
