#include "remote/cache.h"

#include "base/buffer.h"
#include "base/hash.h"
#include "remote/settings.h"

#include <dirent.h>
#include <sys/statvfs.h>

enum {
    SUMS_SIZE = CACHE_OBJECT_MAX / CACHE_BLOCK * sizeof(uint64_t),
    DIGITS = 16,
    NAME_SIZE = 2 * DIGITS + 1, /* The mark and the key. */
    DISK_SHARE = 4,             /* Of the room that it could have, it takes at most a quarter. */
    TRIM_SHARE = 8,
};

struct cache_file {
    int64_t used;
    uint64_t size;
    char name[NAME_SIZE];
};

struct cache_listing {
    struct cache_file *files;
    size_t count, capacity;
    uint64_t size;
};

static void listing_read(const struct object_cache *cache, struct cache_listing *listing)
{
    int fd = openat(cache->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    struct stat status;

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (strlen(entry->d_name) != NAME_SIZE - 1 || fstatat(fd, entry->d_name, &status, 0))
            continue;
        struct cache_file file = {time_ns(status.st_mtim), (uint64_t)status.st_blocks * S_BLKSIZE,
                                  ""};
        memcpy(file.name, entry->d_name, NAME_SIZE);
        if (!ARRAY_APPEND(listing->files, listing->count, listing->capacity, file))
            listing->size += file.size;
    }
    if (folder)
        closedir(folder);
    else if (fd >= 0)
        close(fd);
}

static int older_first(const void *a, const void *b)
{
    return compare_u64(((const struct cache_file *)a)->used, ((const struct cache_file *)b)->used);
}

/* Deletes the files that were used least recently, to make room until the next time. */
static void cache_trim(struct object_cache *cache)
{
    struct cache_listing listing = {0};
    struct statvfs disk;
    uint64_t limit = cache->limit;

    listing_read(cache, &listing);
    if (!fstatvfs(cache->folder, &disk) && disk.f_blocks)
        limit = min_u64(limit, (listing.size + disk.f_bavail * disk.f_frsize) / DISK_SHARE);
    if (listing.count)
        qsort(listing.files, listing.count, sizeof *listing.files, older_first);
    for (size_t i = 0; i < listing.count && listing.size > limit - limit / TRIM_SHARE; i++) {
        unlinkat(cache->folder, listing.files[i].name, 0);
        listing.size -= listing.files[i].size;
    }
    cache->spare = (int64_t)max_u64(limit / TRIM_SHARE, MIB);
    free(listing.files);
}

void cache_start(struct object_cache *cache, uint64_t limit)
{
    char path[PATH_MAX];

    *cache = (struct object_cache){.folder = -1, .limit = limit};
    if (!home_path("XDG_CACHE_HOME", ".cache", "epochfs/objects", path) &&
        !private_folder_make(path))
        cache->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

void cache_isolate(struct object_cache *cache)
{
    cache->own = HASH_OF(clock_ns(CLOCK_REALTIME), getpid(), (uintptr_t)cache) | 1;
}

void cache_end(struct object_cache *cache)
{
    struct cache_listing listing = {0};
    char mark[DIGITS + 1];

    if (cache->folder < 0)
        return;
    snprintf(mark, sizeof mark, "%016" PRIx64, (uint64_t)cache->own);
    if (cache->own)
        listing_read(cache, &listing);
    for (size_t i = 0; i < listing.count; i++)
        if (strncmp(listing.files[i].name, mark, DIGITS) == 0)
            unlinkat(cache->folder, listing.files[i].name, 0);
    free(listing.files);
    close(cache->folder);
}

struct cached_object cached_open(struct object_cache *cache, uint64_t key)
{
    char name[NAME_SIZE];

    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64, (uint64_t)cache->own, key);
    int fd = openat(cache->folder, name, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd >= 0)
        futimens(fd, NULL);
    return (struct cached_object){cache, fd, key};
}

void cached_close(const struct cached_object *object)
{
    if (object->fd >= 0)
        close(object->fd);
}

/* 0 for none. */
static uint64_t sum_read(const struct cached_object *object, size_t block)
{
    uint64_t sum;

    return pread(object->fd, &sum, sizeof sum, (off_t)(block * sizeof sum)) == sizeof sum ? sum : 0;
}

static uint64_t sum_of(const struct cached_object *object, size_t block, const uint8_t *data,
                       size_t size)
{
    return hash_64(data, size, object->key + block) | 1;
}

bool cached_has(const struct cached_object *object, size_t block)
{
    return sum_read(object, block);
}

bool cached_read(const struct cached_object *object, size_t block, uint8_t *data, size_t size)
{
    uint64_t sum = sum_read(object, block);

    return sum &&
           pread(object->fd, data, size, (off_t)(SUMS_SIZE + block * CACHE_BLOCK)) ==
               (ssize_t)size &&
           sum_of(object, block, data, size) == sum;
}

void cached_write(const struct cached_object *object, size_t block, const uint8_t *data,
                  size_t size)
{
    struct object_cache *cache = object->cache;

    if (object->fd < 0)
        return;
    uint64_t sum = sum_of(object, block, data, size);
    if (atomic_fetch_sub(&cache->spare, size) < (int64_t)size &&
        !atomic_exchange(&cache->trimming, true)) {
        cache_trim(cache);
        cache->trimming = false;
    }
    if (pwrite(object->fd, data, size, (off_t)(SUMS_SIZE + block * CACHE_BLOCK)) == (ssize_t)size &&
        pwrite(object->fd, &sum, sizeof sum, (off_t)(block * sizeof sum)) < 0)
        cache->spare = 0; /* The disk may be full. */
}
