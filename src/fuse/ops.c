/* The table of operations, and what their replies have in common. */
#include "fuse/adapter.h"

/* How long the kernel may keep what changes only through this mount. */
static const double STABLE_SECONDS = 24 * 60 * 60;

void handle_add(struct adapter *adapter, struct open_handle *handle, struct fuse_file_info *info)
{
    pthread_mutex_lock(&adapter->lock);
    list_append(&adapter->handles, &handle->link);
    pthread_mutex_unlock(&adapter->lock);
    info->fh = (uintptr_t)handle;
}

void handle_release(struct adapter *adapter, struct open_handle *handle)
{
    pthread_mutex_lock(&adapter->lock);
    list_remove(&handle->link);
    pthread_mutex_unlock(&adapter->lock);
    name_list_free(&handle->to_forget);
    if (handle->thinning)
        epochfs_thin_close(handle->thinning);
    handle->free(adapter, handle);
}

/* Whether an error is about the request and not the archive, and so needs no line in the log. */
static bool is_ordinary(int number)
{
    switch (number) {
    case ENOENT:
    case EEXIST:
    case ENOTEMPTY:
    case ENOTDIR:
    case EISDIR:
    case ENAMETOOLONG:
    case ENXIO:
    case ENOTTY:
    case EXDEV:
    case EOPNOTSUPP:
        return true;
    default:
        return false;
    }
}

void reply_status(fuse_req_t request, const char *operation, int result)
{
    if (result < 0 && !is_ordinary(-result))
        messages_say(&adapter_of(request)->messages, "%s: %s", operation, epochfs_error());
    fuse_reply_err(request, result == -EBADMSG ? EIO : -result);
}

void reply_changed(fuse_req_t request, const char *operation, int result)
{
    leases_wait_out(&adapter_of(request)->leases);
    reply_status(request, operation, result);
}

struct fuse_entry_param entry_from(struct adapter *adapter, const struct epochfs_stat *stat)
{
    bool leasable = S_ISDIR(stat->mode) && !(stat->flags & EPOCHFS_STABLE_NAME);
    double lease = leasable ? lease_ask(&adapter->leases) : 0;

    return (struct fuse_entry_param){
        .ino = stat->node,
        .entry_timeout = stat->flags & EPOCHFS_STABLE_NAME ? STABLE_SECONDS : lease,
        .attr_timeout = stat->flags & EPOCHFS_STABLE_NODE ? STABLE_SECONDS : lease,
        .attr.st_ino = stat->node,
        .attr.st_mode = stat->mode,
        .attr.st_nlink = stat->links,
        .attr.st_uid = adapter->config->sole_user ? adapter->config->sole_user : stat->uid,
        .attr.st_gid = stat->gid,
        .attr.st_size = (off_t)stat->size,
        .attr.st_blocks = (blkcnt_t)(round_up(stat->allocated, 512) / 512),
        /* Clients size their buffers by this, and each buffer costs a request. */
        .attr.st_blksize = S_ISREG(stat->mode) ? 64 * KIB : 4 * KIB,
        .attr.st_atim = stat->atime,
        .attr.st_mtim = stat->mtime,
        .attr.st_ctim = stat->ctime,
    };
}

static void op_release(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    (void)node;
    handle_release(adapter_of(request), handle_of(info));
    fuse_reply_err(request, 0);
}

/* Extended attributes are left out, since they would add a request to each cached write. So are
 * locks, which the kernel then keeps by itself. */
struct fuse_lowlevel_ops ops_table(void)
{
    struct fuse_lowlevel_ops ops = {.release = op_release, .releasedir = op_release};

    ops_add_init(&ops);
    ops_add_names(&ops);
    ops_add_files(&ops);
    ops_add_folders(&ops);
    ops_add_control(&ops);
    return ops;
}
