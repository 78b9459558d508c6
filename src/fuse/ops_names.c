/* Requests about names and attributes. */
#include "fuse/adapter.h"

static void reply_entry(fuse_req_t request, const char *operation, int error,
                        const struct epochfs_stat *stat)
{
    struct epochfs *fs = adapter_of(request)->fs;

    if (error) {
        reply_status(request, operation, error);
        return;
    }
    struct fuse_entry_param entry = entry_from(adapter_of(request), stat);
    /* If the reply is lost, the kernel will send no FORGET for this lookup. */
    if (fuse_reply_entry(request, &entry))
        epochfs_forget(fs, stat->node, 1);
}

static void op_lookup(fuse_req_t request, fuse_ino_t folder, const char *name)
{
    struct epochfs_stat stat;
    int error = epochfs_lookup(adapter_of(request)->fs, folder, name, &stat);

    reply_entry(request, "lookup", error, &stat);
}

static void op_forget(fuse_req_t request, fuse_ino_t node, uint64_t count)
{
    epochfs_forget(adapter_of(request)->fs, node, count);
    fuse_reply_none(request);
}

static void op_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct epochfs_stat stat;
    int error = epochfs_getattr(adapter_of(request)->fs, node, &stat);

    (void)info;
    if (error) {
        reply_status(request, "stat", error);
        return;
    }
    struct fuse_entry_param entry = entry_from(adapter_of(request), &stat);
    fuse_reply_attr(request, &entry.attr, entry.attr_timeout);
}

static int set_attributes(struct epochfs *fs, fuse_ino_t node, const struct stat *from, int asked)
{
    struct timespec now = time_from(clock_ns(CLOCK_REALTIME));
    struct epochfs_stat values = {
        .mode = from->st_mode,
        .uid = from->st_uid,
        .gid = from->st_gid,
        .atime = asked & FUSE_SET_ATTR_ATIME_NOW ? now : from->st_atim,
        .mtime = asked & FUSE_SET_ATTR_MTIME_NOW ? now : from->st_mtim,
    };
    unsigned which = (asked & FUSE_SET_ATTR_MODE ? EPOCHFS_SET_MODE : 0) |
                     (asked & FUSE_SET_ATTR_UID ? EPOCHFS_SET_UID : 0) |
                     (asked & FUSE_SET_ATTR_GID ? EPOCHFS_SET_GID : 0) |
                     (asked & FUSE_SET_ATTR_ATIME ? EPOCHFS_SET_ATIME : 0) |
                     (asked & FUSE_SET_ATTR_MTIME ? EPOCHFS_SET_MTIME : 0);

    return which ? epochfs_setattr(fs, node, &values, which) : 0;
}

static void op_setattr(fuse_req_t request, fuse_ino_t node, struct stat *values, int which,
                       struct fuse_file_info *info)
{
    int error = 0;

    if (which & FUSE_SET_ATTR_SIZE)
        error = resize_node(request, node, info, (uint64_t)values->st_size);
    if (!error)
        error = set_attributes(adapter_of(request)->fs, node, values, which);
    leases_wait_out(&adapter_of(request)->leases);
    if (error)
        reply_status(request, "setattr", error);
    else
        op_getattr(request, node, info);
}

static void op_readlink(fuse_req_t request, fuse_ino_t node)
{
    char target[PATH_MAX];
    int error = epochfs_readlink(adapter_of(request)->fs, node, target, sizeof target);

    if (error < 0)
        reply_status(request, "readlink", error);
    else
        fuse_reply_readlink(request, target);
}

int new_from(fuse_req_t request, fuse_ino_t folder, mode_t mode, struct epochfs_new *what)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    struct epochfs_stat parent;
    int error = epochfs_getattr(adapter_of(request)->fs, folder, &parent);

    *what = (struct epochfs_new){.mode = mode, .uid = caller->uid, .gid = caller->gid};
    if (!error && parent.mode & S_ISGID) {
        what->gid = parent.gid;
        what->mode |= S_ISDIR(mode) ? S_ISGID : 0;
    }
    return error;
}

static void make(fuse_req_t request, const char *operation, fuse_ino_t folder, const char *name,
                 mode_t mode, const char *target)
{
    struct epochfs_new what;
    struct epochfs_stat stat;
    int error = new_from(request, folder, mode, &what);

    what.target = target;
    if (!error)
        error = epochfs_make(adapter_of(request)->fs, folder, name, &what, &stat);
    leases_wait_out(&adapter_of(request)->leases);
    reply_entry(request, operation, error, &stat);
}

static void op_mknod(fuse_req_t request, fuse_ino_t folder, const char *name, mode_t mode,
                     dev_t device)
{
    (void)device;
    make(request, "mknod", folder, name, mode, NULL);
}

static void op_mkdir(fuse_req_t request, fuse_ino_t folder, const char *name, mode_t mode)
{
    make(request, "mkdir", folder, name, S_IFDIR | mode, NULL);
}

static void op_symlink(fuse_req_t request, const char *target, fuse_ino_t folder, const char *name)
{
    make(request, "symlink", folder, name, S_IFLNK | 0777, target);
}

static void op_link(fuse_req_t request, fuse_ino_t node, fuse_ino_t folder, const char *name)
{
    struct epochfs_stat stat;
    int error = epochfs_link(adapter_of(request)->fs, node, folder, name, &stat);

    leases_wait_out(&adapter_of(request)->leases);
    reply_entry(request, "link", error, &stat);
}

static void op_unlink(fuse_req_t request, fuse_ino_t folder, const char *name)
{
    reply_changed(request, "unlink", epochfs_unlink(adapter_of(request)->fs, folder, name));
}

static void op_rmdir(fuse_req_t request, fuse_ino_t folder, const char *name)
{
    reply_changed(request, "rmdir", epochfs_rmdir(adapter_of(request)->fs, folder, name));
}

static void op_rename(fuse_req_t request, fuse_ino_t folder, const char *name,
                      fuse_ino_t new_folder, const char *new_name, unsigned flags)
{
    struct epochfs *fs = adapter_of(request)->fs;

    if (flags & ~(unsigned)(EPOCHFS_NOREPLACE | EPOCHFS_EXCHANGE))
        fuse_reply_err(request, EINVAL);
    else
        reply_changed(request, "rename",
                      epochfs_rename(fs, folder, name, new_folder, new_name, flags));
}

static void op_statfs(fuse_req_t request, fuse_ino_t node)
{
    /* There is no table of inodes to fill up, so the free ones are a guess from the free bytes. */
    enum { BLOCK = 4096, BYTES_PER_FILE = 256 };
    struct epochfs_space space;
    int error = epochfs_statfs(adapter_of(request)->fs, &space);

    (void)node;
    if (error) {
        reply_status(request, "statfs", error);
        return;
    }
    struct statvfs answer = {
        .f_bsize = BLOCK,
        .f_frsize = BLOCK,
        .f_blocks = space.total / BLOCK,
        .f_bfree = space.free / BLOCK,
        .f_bavail = space.available / BLOCK,
        .f_files = space.files + space.available / BYTES_PER_FILE,
        .f_ffree = space.available / BYTES_PER_FILE,
        .f_namemax = EPOCHFS_NAME_MAX,
    };
    fuse_reply_statfs(request, &answer);
}

void ops_add_names(struct fuse_lowlevel_ops *ops)
{
    ops->lookup = op_lookup;
    ops->forget = op_forget;
    ops->getattr = op_getattr;
    ops->setattr = op_setattr;
    ops->readlink = op_readlink;
    ops->mknod = op_mknod;
    ops->mkdir = op_mkdir;
    ops->symlink = op_symlink;
    ops->link = op_link;
    ops->unlink = op_unlink;
    ops->rmdir = op_rmdir;
    ops->rename = op_rename;
    ops->statfs = op_statfs;
}
