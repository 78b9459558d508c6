/* Keeps the kernel's page cache coherent: decides which opens bypass it, and drops stale pages.
 *
 * Writing past the cache (direct_io) saves a copy, and a write through it is only safe while no
 * other open fills it. So an open is direct if it writes to a file that is open, or if the file has
 * a writer. While cached opens remain, a direct write is answered once its pages have been dropped.
 *
 * The first load of a large checkpoint is streamed: its reads pass by the cache too, since filling
 * that costs as much as decoding. It may still map the file, so it counts as a cached open.
 *
 * Dropping pages waits for reads in flight, so a thread that holds no lock does it. It is kept
 * rare, because a daemon killed during that wait lingers until its connection is aborted. */
#pragma once

#include "base/map.h"
#include "base/pool.h"

#include <epochfs.h>

struct fuse_req;
struct fuse_session;

struct page_cache {
    /* What the kernel can do, set before the first request. */
    bool maps_direct;   /* Map a direct file. */
    bool takes_notices; /* Drop pages when told to. A notice would hang gVisor. */
    struct fuse_session *session;

    pthread_mutex_t lock;
    struct pool *dropper; /* lock: the thread, or NULL unless it takes work. */
    struct map nodes;     /* lock: the open files by node number. */
    /* lock: the files that were read lately. A second reader is a sign of more to come. */
    epochfs_node loaded[4096];
    size_t loaded_count;
    pid_t misfit; /* lock: the last thread to lose by streaming. */
};

/* One open of a file. The caller sets the first four, and counts the reads. */
struct page_cache_use {
    bool reads, writes;
    pid_t opener;
    bool wants_direct; /* Only direct writes would tell who makes them. */
    bool direct;       /* Bypass the cache. */
    bool streamed;     /* The same for a reader, to save time. */
    bool keep;         /* What is cached from earlier opens is still valid. */
    struct page_cache_node *node;
    uint64_t size; /* Of the file, at the open. */
    _Atomic uint64_t read_calls, read_bytes;
};

/* The cache starts zeroed, with its lock initialised. */
int page_cache_start(struct page_cache *cache, struct fuse_session *session);
/* Has the kernel write out its mapped pages, and ends the thread. Requests must still be served. */
void page_cache_stop(struct page_cache *cache);

int page_cache_enter(struct page_cache *cache, const struct epochfs_stat *stat,
                     struct page_cache_use *use);
void page_cache_leave(struct page_cache *cache, struct page_cache_use *use);

/* Answers a write that succeeded, as soon as no reader can see the bytes that it replaced. */
void page_cache_reply_write(struct page_cache *cache, const struct page_cache_use *use,
                            struct fuse_req *request, uint64_t offset, size_t size);

/* A file changed without a request. This never waits for one, so the caller may hold any lock. */
void page_cache_changed(struct page_cache *cache, epochfs_node node);
