#include "disk.h"

#include "log/layout.h"
#include "random.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { SECTOR = 512, BLOCK = DISK_BLOCK };
enum call { CALL_LOOKS, CALL_CHANGES, CALL_GROWS };

/* Takes the lock. Returns the call's error, or 1 if it is to do only a part. */
static int call_begin(struct disk *disk, enum call call)
{
    pthread_mutex_lock(&disk->lock);
    bool counts = disk->fault && (disk->fault != FAULT_DEATH || call != CALL_LOOKS);
    bool strikes = counts && !disk->struck && !disk->countdown--;

    disk->struck |= strikes;
    if (disk->fault == FAULT_DEATH && disk->struck)
        return -EIO;
    if (disk->fault == FAULT_FULL && disk->struck)
        return call == CALL_GROWS ? -ENOSPC : 0;
    return !strikes ? 0 : disk->fault == FAULT_IO ? -EIO : 1;
}

static int64_t call_end(struct disk *disk, int64_t result)
{
    pthread_mutex_unlock(&disk->lock);
    return result;
}

struct disk_file *disk_find(struct disk *disk, const char *name)
{
    for (size_t i = 0; i < DISK_FILES; i++)
        if (!strcmp(disk->files[i].name, name))
            return &disk->files[i];
    return NULL;
}

static void file_sync(struct disk_file *file)
{
    memcpy(file->stable + file->changed, file->data + file->changed, file->size - file->changed);
    file->changed = file->synced = file->size;
}

static struct disk_file *file_unused(struct disk *disk)
{
    for (struct disk_file *file = disk->files; file < disk->files + DISK_FILES; file++) {
        bool used = file->name[0];
        for (size_t i = 0; i < DISK_OPENS; i++)
            used |= disk->opens[i].file == file;
        if (!used)
            return file;
    }
    return NULL;
}

struct disk_file *disk_put(struct disk *disk, const char *name, const void *data, size_t size)
{
    struct disk_file *file = disk_find(disk, name);

    if ((!file && !(file = file_unused(disk))) || size > DISK_FILE_MAX)
        abort();
    snprintf(file->name, sizeof file->name, "%s", name);
    memcpy(file->data, data, size);
    file->size = size;
    file->changed = 0;
    memset(file->unreadable, 0, sizeof file->unreadable);
    file_sync(file);
    return file;
}

static int memory_open(const struct io *io, const char *path, enum io_mode mode, void **result)
{
    struct disk *disk = (struct disk *)io;
    struct disk_open *unused = NULL;

    int error = call_begin(disk, CALL_LOOKS);
    if (error < 0)
        return (int)call_end(disk, error);
    struct disk_file *file = disk_find(disk, path);
    if (!file && mode != IO_CREATE)
        return (int)call_end(disk, -ENOENT);
    for (struct disk_open *open = disk->opens; open < disk->opens + DISK_OPENS; open++) {
        if (!open->file)
            unused = open;
        else if (open->file == file && open->writes && mode != IO_READ)
            return (int)call_end(disk, -EBUSY);
    }
    if (!unused)
        return (int)call_end(disk, -EMFILE);
    *unused = (struct disk_open){disk, file ? file : disk_put(disk, path, "", 0), mode != IO_READ};
    *result = unused;
    return (int)call_end(disk, 0);
}

static void memory_close(void *context)
{
    struct disk_open *open = context;

    pthread_mutex_lock(&open->disk->lock);
    open->file = NULL;
    pthread_mutex_unlock(&open->disk->lock);
}

static ssize_t memory_read(void *context, void *data, size_t size, uint64_t offset)
{
    struct disk_open *open = context;

    int fault = call_begin(open->disk, CALL_LOOKS);
    if (fault < 0 || offset >= open->file->size)
        return call_end(open->disk, fault < 0 ? fault : 0);
    size = min_u64(size, open->file->size - offset);
    if (fault && size)
        size = 1 + random_below(&open->disk->seed, size);
    for (uint64_t at = offset; at < offset + size; at = round_up(at + 1, BLOCK))
        if (open->file->unreadable[at / BLOCK])
            size = at - offset;
    memcpy(data, open->file->data + offset, size);
    return call_end(open->disk,
                    size || !open->file->unreadable[offset / BLOCK] ? (ssize_t)size : -EIO);
}

static ssize_t memory_append(void *context, const struct iovec *parts, int count)
{
    struct disk_open *open = context;
    struct disk *disk = open->disk;
    struct disk_file *file = open->file;
    size_t size = 0;

    pthread_mutex_lock(&disk->lock);
    bool sound = !disk->struck;
    int fault = call_begin(disk, CALL_GROWS);
    pthread_mutex_unlock(&disk->lock);
    if (fault < 0 && !sound)
        return call_end(disk, fault);
    for (int i = 0; i < count; size += parts[i++].iov_len) {
        if (parts[i].iov_len > DISK_FILE_MAX - file->size - size)
            abort();
        memcpy(file->data + file->size + size, parts[i].iov_base, parts[i].iov_len);
    }
    if (fault && size)
        size = (fault > 0) + random_below(&disk->seed, size);
    file->size += size;
    return call_end(disk, fault < 0 && (fault != -ENOSPC || !size) ? fault : (ssize_t)size);
}

static ssize_t memory_overwrite(void *context, const void *data, size_t size, uint64_t offset)
{
    struct disk_open *open = context;
    struct disk_file *file = open->file;

    int fault = call_begin(open->disk, CALL_CHANGES);
    if (fault < 0)
        return call_end(open->disk, fault);
    if (offset + size > file->size || offset / BLOCK != (offset + size - 1) / BLOCK)
        abort();
    if (file->unreadable[offset / BLOCK] &&
        size < min_u64(BLOCK, file->size - offset / BLOCK * BLOCK))
        return call_end(open->disk, -EIO);
    if (fault && !file->unreadable[offset / BLOCK])
        size = 1 + random_below(&open->disk->seed, size);
    memcpy(file->data + offset, data, size);
    file->unreadable[offset / BLOCK] = false;
    file->changed = min_u64(file->changed, offset / BLOCK * BLOCK);
    open->disk->overwritten |= !open->disk->may_repair;
    return call_end(open->disk, (ssize_t)size);
}

static int64_t memory_size(void *context)
{
    struct disk_open *open = context;
    int error = call_begin(open->disk, CALL_LOOKS);

    return call_end(open->disk, error < 0 ? error : (int64_t)open->file->size);
}

static int memory_sync(void *context)
{
    struct disk_open *open = context;
    int error = call_begin(open->disk, CALL_CHANGES);

    open->disk->sync_failed |= error < 0;
    if (error >= 0 && !open->disk->skips_syncs)
        file_sync(open->file);
    return (int)call_end(open->disk, error < 0 ? error : 0);
}

static int memory_reserve(void *context, uint64_t offset, uint64_t size)
{
    struct disk_open *open = context;
    int error = call_begin(open->disk, CALL_GROWS);

    (void)offset, (void)size;
    return (int)call_end(open->disk, error < 0                      ? error
                                     : open->disk->reserves_nothing ? -ENOSPC
                                                                    : 0);
}

/* A cut is durable at once. */
static void file_resize(struct disk_file *file, size_t size)
{
    if (size > file->size)
        memset(file->data + file->size, 0, size - file->size);
    file->changed = min_u64(file->changed, min_u64(size, file->size));
    file->synced = min_u64(file->synced, size);
    file->size = size;
}

static int memory_unreserve(void *context, uint64_t size)
{
    struct disk_open *open = context;
    struct disk_file *file = open->file;

    int error = call_begin(open->disk, CALL_CHANGES);
    if (error < 0)
        return (int)call_end(open->disk, error);
    if (!size && file->size <= FIRST_RECORD_AT) /* A header that never was whole. */
        file->size = file->synced = file->changed = 0;
    if (open->disk->may_resize && size <= DISK_FILE_MAX)
        file_resize(file, size);
    open->disk->overwritten |= size != file->size;
    return (int)call_end(open->disk, 0);
}

static int memory_punch(void *context, uint64_t offset, uint64_t size)
{
    struct disk_open *open = context;
    struct disk_file *file = open->file;

    int error = call_begin(open->disk, CALL_CHANGES);
    if (error >= 0 && offset < file->size) {
        memset(file->data + offset, 0, min_u64(size, file->size - offset));
        file->changed = min_u64(file->changed, offset);
        open->disk->overwritten |= !open->disk->may_punch;
    }
    return (int)call_end(open->disk, error < 0 ? error : 0);
}

static void memory_advise(void *context, enum io_advice advice, uint64_t offset, uint64_t size)
{
    (void)context, (void)advice, (void)offset, (void)size;
}

static void memory_write_back(void *context, uint64_t offset, uint64_t size)
{
    (void)context, (void)offset, (void)size;
}

static int memory_space(void *context, struct io_space *space)
{
    struct disk_open *open = context;
    int error = call_begin(open->disk, CALL_LOOKS);
    uint64_t room = open->disk->fault == FAULT_FULL && open->disk->struck ? 0 : 1024 * MIB;

    *space = (struct io_space){1024 * MIB, room, room};
    return (int)call_end(open->disk, error < 0 ? error : 0);
}

static bool memory_replaced(void *context)
{
    struct disk_open *open = context;

    pthread_mutex_lock(&open->disk->lock);
    return call_end(open->disk, !open->file->name[0]);
}

static const char *memory_local_lock(const char *path)
{
    (void)path;
    return NULL;
}

/* A call that fails may have had its effect, since the sync of the folder comes last. */
static int name_change(const struct io *io, const char *from, const char *to, bool replace,
                       bool keep)
{
    struct disk *disk = (struct disk *)io;

    pthread_mutex_lock(&disk->lock);
    bool sound = !disk->struck;
    int error = call_begin(disk, CALL_CHANGES);
    pthread_mutex_unlock(&disk->lock);
    if (error < 0 && (!sound || random_one_in(&disk->seed, 2)))
        return (int)call_end(disk, error);
    struct disk_file *file = disk_find(disk, from), *there = *to ? disk_find(disk, to) : NULL;
    if (!file || (there && !replace))
        return (int)call_end(disk, file ? -EEXIST : -ENOENT);
    if (there)
        there->name[0] = 0;
    if (keep)
        disk_put(disk, to, file->data, file->size);
    else
        snprintf(file->name, sizeof file->name, "%s", to);
    return (int)call_end(disk, error < 0 ? error : 0);
}

static int memory_rename(const struct io *io, const char *from, const char *to, bool replace)
{
    return name_change(io, from, to, replace, false);
}

static int memory_link(const struct io *io, const char *from, const char *to)
{
    return name_change(io, from, to, false, true);
}

static int memory_remove(const struct io *io, const char *path)
{
    return name_change(io, path, "", false, false);
}

static int memory_inherit(void *context, void *model, mode_t also)
{
    (void)context, (void)model, (void)also;
    return 0;
}

static const struct io_writer memory_writer = {
    .append = memory_append,
    .overwrite = memory_overwrite,
    .write_back = memory_write_back,
    .sync = memory_sync,
    .reserve = memory_reserve,
    .unreserve = memory_unreserve,
    .punch = memory_punch,
    .space = memory_space,
    .local_lock = memory_local_lock,
};

static const struct io_names memory_names = {
    .rename = memory_rename,
    .link = memory_link,
    .remove = memory_remove,
    .inherit = memory_inherit,
};

void disk_reset(struct disk *disk, uint64_t seed)
{
    memset(disk, 0, offsetof(struct disk, files));
    for (size_t i = 0; i < DISK_FILES; i++)
        memset(&disk->files[i], 0, offsetof(struct disk_file, data));
    disk->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    disk->seed = seed;
    disk->io = (struct io){
        .open = memory_open,
        .close = memory_close,
        .read = memory_read,
        .size = memory_size,
        .advise = memory_advise,
        .replaced = memory_replaced,
        .writer = &memory_writer,
        .names = &memory_names,
    };
}

void disk_set_fault(struct disk *disk, enum fault fault, uint64_t countdown)
{
    pthread_mutex_lock(&disk->lock);
    disk->fault = fault;
    disk->countdown = countdown;
    disk->struck = false;
    pthread_mutex_unlock(&disk->lock);
}

/* A sector that did not reach the disk shows an earlier state of itself, or someone else's data. */
static void sector_lose(uint64_t *seed, struct disk_file *file, size_t from, size_t to)
{
    bool is_new = !file->synced; /* A header of noise could not be told from any other file. */

    if (!is_new && random_one_in(seed, 3))
        from += random_below(seed, to - from);
    if (!is_new && random_one_in(seed, 4))
        random_fill(seed, file->data + from, to - from);
    else
        memset(file->data + from, 0, to - from);
}

static void file_lose_power(uint64_t *seed, struct disk_file *file)
{
    static const uint64_t odds[] = {UINT64_MAX, 30, 8, 2};
    uint64_t one_in = odds[random_below(seed, COUNT_OF(odds))];

    for (size_t at = file->changed; at < file->synced; at += BLOCK)
        if (random_one_in(seed, 2))
            memcpy(file->data + at, file->stable + at, min_u64(BLOCK, file->synced - at));
    if (random_one_in(seed, 2))
        file->size = file->synced + random_below(seed, file->size - file->synced + 1);
    /* A few zeros could not be told from any other file, so a part of a header stays as it is. */
    for (size_t at = file->synced, end; at < file->size && file->size >= FIRST_RECORD_AT;
         at = end) {
        end = min_u64(file->size, round_up(at + 1, SECTOR));
        if (random_one_in(seed, one_in))
            sector_lose(seed, file, at, end);
    }
    file_sync(file);
}

void disk_lose_power(struct disk *disk)
{
    for (size_t i = 0; i < DISK_FILES; i++)
        file_lose_power(&disk->seed, &disk->files[i]);
    disk->sync_failed = false;
}
