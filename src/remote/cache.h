/* Blocks of objects that were fetched, on this machine's disk, for all of a user's processes.
 *
 * Each object has a sparse file: a checksum for each block, and then the blocks. A block counts if
 * its checksum holds, so there is no lock and no sync, and any file may be deleted at any time.
 * Nothing here fails: without a folder or room, all blocks are missing. */
#pragma once

#include "base/util.h"

enum { CACHE_BLOCK = 64 << 10, CACHE_OBJECT_MAX = 64 << 20 };

struct object_cache {
    int folder; /* Or -1. */
    uint64_t limit;
    _Atomic uint64_t own;  /* If not 0, its files have this mark, and serve no one else. */
    _Atomic int64_t spare; /* Bytes to add before the size is next looked at. */
    atomic_bool trimming;
};

struct cached_object {
    struct object_cache *cache;
    int fd; /* Or -1. */
    uint64_t key;
};

void cache_start(struct object_cache *cache, uint64_t limit);
/* From now on it has only what is added from now on. */
void cache_isolate(struct object_cache *cache);
void cache_end(struct object_cache *cache);

struct cached_object cached_open(struct object_cache *cache, uint64_t key);
void cached_close(const struct cached_object *object);
/* Whether a block was written. It may still fail to read. */
bool cached_has(const struct cached_object *object, size_t block);
/* `size` is that of the whole block; an object's last one is short. */
bool cached_read(const struct cached_object *object, size_t block, uint8_t *data, size_t size);
void cached_write(const struct cached_object *object, size_t block, const uint8_t *data,
                  size_t size);
