/* Requests about open files. */
#include "fuse/adapter.h"
#include "fuse/authors.h"
#include "fuse/loop.h"

struct open_file {
    struct open_handle handle;
    struct epochfs_file *file;
    atomic_bool may_overwrite; /* overwrite_is_hidden(), until the first change. */
    struct page_cache_use use;
    bool emptied;  /* The open itself created or truncated the file. */
    bool replaces; /* It truncated one that was there. */
    struct authors authors;
};

static void open_file_free(struct adapter *adapter, struct open_handle *handle)
{
    struct open_file *open = CONTAINER_OF(handle, struct open_file, handle);

    /* Closing can take long. Leaving first lets the next open of the file use the cache. */
    page_cache_leave(&adapter->cache, &open->use);
    if (open->file && epochfs_file_close(open->file))
        messages_say(&adapter->messages, "close: %s", epochfs_error());
    adapter->writers -= open->use.writes;
    free(open);
}

static int open_file_new(fuse_req_t request, struct fuse_file_info *info, struct open_file **result)
{
    struct open_file *open = calloc(1, sizeof *open);

    if (!open)
        return fail_memory();
    open->handle.free = open_file_free;
    open->use.reads = (info->flags & O_ACCMODE) != O_WRONLY;
    open->use.writes = (info->flags & O_ACCMODE) != O_RDONLY;
    open->use.opener = fuse_req_ctx(request)->pid;
    open->emptied = info->flags & (O_CREAT | O_TRUNC);
    if (open->use.writes || open->emptied)
        authors_start(&open->authors, fuse_req_ctx(request)->pid);
    open->use.wants_direct = open->use.writes && !open->authors.last.thread;
    adapter_of(request)->writers += open->use.writes;
    handle_add(adapter_of(request), &open->handle, info);
    open->may_overwrite = overwrite_is_hidden(adapter_of(request), info);
    *result = open;
    return 0;
}

/* O_APPEND is left to op_write(): fcntl() can change it, and mapped pages must ignore it. */
static int library_flags(const struct fuse_file_info *info)
{
    return info->flags & (O_ACCMODE | O_TRUNC);
}

static int choose_caching(struct adapter *adapter, struct open_file *open,
                          const struct epochfs_stat *stat, struct fuse_file_info *info)
{
    int error = page_cache_enter(&adapter->cache, stat, &open->use);

    info->direct_io = open->use.direct || open->use.streamed;
    info->keep_cache = open->use.keep;
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 11)
    info->noflush = !open->use.writes && !open->emptied;
#endif
    return error;
}

/* The kernel does this itself, except for O_TRUNC and for writes that bypass its cache. */
static int clear_setuid(fuse_req_t request, fuse_ino_t node)
{
    struct epochfs *fs = adapter_of(request)->fs;
    struct epochfs_stat stat;

    if (fuse_req_ctx(request)->uid == 0)
        return 0;
    int error = epochfs_getattr(fs, node, &stat);
    if (error)
        return error;
    uint32_t bits = stat.mode & (stat.mode & S_IXGRP ? S_ISUID | S_ISGID : S_ISUID);
    stat.mode &= ~bits;
    return bits ? epochfs_setattr(fs, node, &stat, EPOCHFS_SET_MODE) : 0;
}

static void op_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct adapter *adapter = adapter_of(request);
    struct open_file *open = NULL;
    struct epochfs_stat stat;
    int error = open_file_new(request, info, &open);

    if (!error)
        error = epochfs_file_open(adapter->fs, node, library_flags(info), &open->file);
    if (!error && (open->replaces = info->flags & O_TRUNC))
        error = clear_setuid(request, node);
    if (!error)
        error = epochfs_getattr(adapter->fs, node, &stat);
    if (!error)
        error = choose_caching(adapter, open, &stat, info);
    if (error)
        reply_status(request, "open", error);
    else if (fuse_reply_open(request, info) == 0)
        return;
    if (!open)
        return;
    /* An open that failed must not truncate. */
    if (open->file)
        epochfs_file_abandon(open->file);
    open->file = NULL;
    handle_release(adapter, &open->handle);
}

static void op_create(fuse_req_t request, fuse_ino_t folder, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    struct adapter *adapter = adapter_of(request);
    struct open_file *open = NULL;
    struct epochfs_new what;
    struct epochfs_stat stat;
    int error = new_from(request, folder, mode, &what);

    if (!error)
        error = open_file_new(request, info, &open);
    if (!error)
        error = epochfs_file_create(adapter->fs, folder, name, &what, library_flags(info), &stat,
                                    &open->file);
    bool held = !error;
    if (!error)
        error = choose_caching(adapter, open, &stat, info);
    if (error) {
        reply_status(request, "create", error);
    } else {
        struct fuse_entry_param entry = entry_from(adapter_of(request), &stat);
        if (fuse_reply_create(request, &entry, info) == 0)
            return;
    }
    if (open)
        handle_release(adapter, &open->handle);
    if (held)
        epochfs_forget(adapter->fs, stat.node, 1);
}

static int reply_parts(void *request, const struct iovec *parts, int count)
{
    fuse_reply_iov(request, parts, count);
    return 0;
}

static void op_read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    struct open_file *open = handle_of(info);
    char *data = loop_reply_space();
    ssize_t count = data ? 0 : fail_memory();

    (void)node;
    if (size > REQUEST_DATA_MAX)
        count = fail(-EIO, "the kernel asked for more than was agreed");
    open->use.read_calls++; /* Now, since the release may follow the reply at once. */
    open->use.read_bytes += size;
    if (!count)
        count = epochfs_file_lend(open->file, data, size, (uint64_t)offset, reply_parts, request);
    if (count < 0)
        reply_status(request, "read", (int)count);
}

/* Records who is writing. Call it before any change that a process makes through a handle. `owner`
 * is the request's lock owner, or 0. */
static int begin_change(fuse_req_t request, fuse_ino_t node, struct open_file *open, uint64_t owner)
{
    authors_add(&open->authors, (struct author){fuse_req_ctx(request)->pid, owner});
    adapter_of(request)->activity++;
    return open->use.direct ? clear_setuid(request, node) : 0;
}

static void op_write(fuse_req_t request, fuse_ino_t node, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    struct adapter *adapter = adapter_of(request);
    struct open_file *open = handle_of(info);
    struct epochfs_stat end = {.size = (uint64_t)offset};
    bool mapped = info->writepage;
    int error = mapped ? 0 : begin_change(request, node, open, info->lock_owner);

    if (mapped)
        authors_add_unknown(&open->authors);
    /* The kernel serialises appends, but computes their offset from a size that may be stale. */
    if (!error && !mapped && info->flags & O_APPEND)
        error = epochfs_getattr(adapter->fs, node, &end);
    if (!error && atomic_exchange(&open->may_overwrite, false) && offset == 0)
        error = overwrite_begin(adapter, node, open->file);
    if (!error)
        error = epochfs_file_write(open->file, data, size, end.size);
    if (error)
        reply_status(request, "write", error);
    else if (mapped)
        fuse_reply_write(request, size);
    else
        page_cache_reply_write(&adapter->cache, &open->use, request, end.size, size);
}

int resize_node(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info, uint64_t size)
{
    struct epochfs_file *file;

    if (info) {
        struct open_file *open = handle_of(info);
        int error = begin_change(request, node, open, 0);
        open->may_overwrite = false;
        return error ? error : epochfs_file_truncate(open->file, size);
    }
    int error = epochfs_file_open(adapter_of(request)->fs, node, O_WRONLY, &file);
    if (error)
        return error;
    error = epochfs_file_truncate(file, size);
    if (!error)
        return epochfs_file_close(file);
    epochfs_file_abandon(file);
    return error;
}

/* Half of a save must not be committed by a forked child that closes an inherited descriptor, nor
 * by a handle that wrote nothing. The writer's own close is still to come. */
static bool close_skips_commit(struct open_file *open, struct author closer)
{
    if (!open->use.writes && !open->emptied)
        return true;
    switch (authors_judge(&open->authors, closer)) {
    case CLOSER_WROTE:
        return false;
    case CLOSER_MAY_HAVE_WRITTEN:
        return epochfs_file_unfinished(open->file);
    case CLOSER_OPENED:
        /* A shell and dd close a copy of the descriptor before the save. If it was the last one,
         * the release commits the empty file. */
        if (open->replaces && open->use.writes)
            return true;
        /* The pages that it changed through a mapping may have come by another handle. */
        return open->use.writes &&
               (!(open->emptied || open->use.reads) || epochfs_file_unfinished(open->file));
    default:
        return true;
    }
}

static void op_flush(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct open_file *open = handle_of(info);

    (void)node;
    if (close_skips_commit(open, (struct author){fuse_req_ctx(request)->pid, info->lock_owner}))
        fuse_reply_err(request, 0);
    else
        reply_changed(request, "close", epochfs_file_commit(open->file));
}

static void op_fsync(fuse_req_t request, fuse_ino_t node, int data_only,
                     struct fuse_file_info *info)
{
    struct open_file *open = handle_of(info);

    (void)node, (void)data_only;
    reply_changed(request, "fsync", epochfs_file_sync(open->file));
}

/* This only extends the file. Space cannot be reserved, since the coded size is unknown. */
static void op_fallocate(fuse_req_t request, fuse_ino_t node, int mode, off_t offset, off_t size,
                         struct fuse_file_info *info)
{
    uint64_t end = (uint64_t)offset + (uint64_t)size;
    struct epochfs_stat stat;
    int error = mode ? -EOPNOTSUPP : epochfs_getattr(adapter_of(request)->fs, node, &stat);

    if (!error && end > stat.size)
        error = resize_node(request, node, info, end);
    reply_status(request, "fallocate", error);
}

static void op_copy_file_range(fuse_req_t request, fuse_ino_t from_node, off_t from_offset,
                               struct fuse_file_info *from, fuse_ino_t to_node, off_t to_offset,
                               struct fuse_file_info *to, size_t size, int flags)
{
    const size_t most = 1024 * MIB; /* The reply counts in 32 bits. */
    struct open_file *source = handle_of(from), *target = handle_of(to);
    ssize_t count = begin_change(request, to_node, target, 0);

    (void)from_node, (void)flags;
    if (!count)
        count = epochfs_file_copy(source->file, (uint64_t)from_offset, target->file,
                                  (uint64_t)to_offset, min_u64(size, most));
    if (count < 0)
        reply_status(request, "copy_file_range", (int)count);
    else
        fuse_reply_write(request, (size_t)count);
}

static void op_lseek(fuse_req_t request, fuse_ino_t node, off_t offset, int whence,
                     struct fuse_file_info *info)
{
    struct open_file *open = handle_of(info);
    int64_t found = epochfs_file_seek(open->file, (uint64_t)offset, whence == SEEK_HOLE);

    (void)node;
    if (found < 0)
        reply_status(request, "lseek", (int)found);
    else
        fuse_reply_lseek(request, found);
}

void ops_add_files(struct fuse_lowlevel_ops *ops)
{
    ops->open = op_open;
    ops->create = op_create;
    ops->read = op_read;
    ops->write = op_write;
    ops->flush = op_flush;
    ops->fsync = op_fsync;
    ops->fallocate = op_fallocate;
    ops->copy_file_range = op_copy_file_range;
    ops->lseek = op_lseek;
}
