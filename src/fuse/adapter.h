/* What the parts of the FUSE adapter share. They turn requests into calls of epochfs.h, and decide
 * only what the kernel may cache.
 *
 * The kernel's node numbers are the library's, and each lookup that it counts is one hold. No lock
 * of the adapter is held while another is taken, or while the library is called. */
#ifndef FUSE_ADAPTER_H
#define FUSE_ADAPTER_H

#define FUSE_USE_VERSION 35

#include "base/error.h"
#include "fuse/daemon.h"
#include "fuse/lease.h"
#include "fuse/messages.h"
#include "fuse/page_cache.h"

#include <fuse_lowlevel.h>
#include <stdatomic.h>

/* The most that one read or write request carries. */
#define REQUEST_DATA_MAX MIB

struct adapter {
    const struct daemon_config *config;
    struct epochfs *fs;
    struct fuse_session *session;
    struct journal journal;
    struct page_cache cache;
    struct leases leases;

    pthread_mutex_t lock;
    struct list handles;  /* lock: open files and folders, since unmounting may skip release. */
    atomic_uint writers;  /* How many of them are open for writing. */
    atomic_uint activity; /* Changes with every write. */
};

/* The start of an open file or folder. */
struct handle {
    struct list link;
    void (*free)(struct adapter *adapter, struct handle *handle);
};

extern const struct fuse_lowlevel_ops adapter_operations;

static inline struct adapter *adapter_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

static inline void *handle_of(const struct fuse_file_info *info)
{
    return (void *)(uintptr_t)info->fh; /* NOLINT(performance-no-int-to-ptr) */
}

/* ---- operations.c ---- */

void handle_add(struct adapter *adapter, struct handle *handle, struct fuse_file_info *info);
void handle_release(struct adapter *adapter, struct handle *handle);

/* Answers with `result`, 0 or a negative errno value, and logs the cause of an unusual one. */
void reply_status(fuse_req_t request, const char *operation, int result);
/* The same, for a request that may have changed what the views show. */
void reply_changed(fuse_req_t request, const char *operation, int result);
struct fuse_entry_param entry_from(struct adapter *adapter, const struct epochfs_stat *stat);

/* ---- names.c ---- */

/* Describes what the caller of `request` makes in `folder`. */
int new_from(fuse_req_t request, fuse_ino_t folder, mode_t mode, struct epochfs_new *what);

void op_lookup(fuse_req_t request, fuse_ino_t folder, const char *name);
void op_forget(fuse_req_t request, fuse_ino_t node, uint64_t count);
void op_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void op_setattr(fuse_req_t request, fuse_ino_t node, struct stat *values, int which,
                struct fuse_file_info *info);
void op_readlink(fuse_req_t request, fuse_ino_t node);
void op_mknod(fuse_req_t request, fuse_ino_t folder, const char *name, mode_t mode, dev_t device);
void op_mkdir(fuse_req_t request, fuse_ino_t folder, const char *name, mode_t mode);
void op_symlink(fuse_req_t request, const char *target, fuse_ino_t folder, const char *name);
void op_link(fuse_req_t request, fuse_ino_t node, fuse_ino_t folder, const char *name);
void op_unlink(fuse_req_t request, fuse_ino_t folder, const char *name);
void op_rmdir(fuse_req_t request, fuse_ino_t folder, const char *name);
void op_rename(fuse_req_t request, fuse_ino_t folder, const char *name, fuse_ino_t new_folder,
               const char *new_name, unsigned flags);
void op_statfs(fuse_req_t request, fuse_ino_t node);

/* ---- files.c ---- */

/* Sets a file's size, through its handle if `info` is given. */
int resize_node(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info, uint64_t size);

void op_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void op_create(fuse_req_t request, fuse_ino_t folder, const char *name, mode_t mode,
               struct fuse_file_info *info);
void op_read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
             struct fuse_file_info *info);
void op_write(fuse_req_t request, fuse_ino_t node, const char *data, size_t size, off_t offset,
              struct fuse_file_info *info);
void op_flush(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void op_fsync(fuse_req_t request, fuse_ino_t node, int data_only, struct fuse_file_info *info);
void op_fallocate(fuse_req_t request, fuse_ino_t node, int mode, off_t offset, off_t size,
                  struct fuse_file_info *info);
void op_copy_file_range(fuse_req_t request, fuse_ino_t from_node, off_t from_offset,
                        struct fuse_file_info *from, fuse_ino_t to_node, off_t to_offset,
                        struct fuse_file_info *to, size_t size, int flags);
void op_lseek(fuse_req_t request, fuse_ino_t node, off_t offset, int whence,
              struct fuse_file_info *info);

/* ---- control.c ---- */

void op_ioctl(fuse_req_t request, fuse_ino_t node, unsigned command, void *argument,
              struct fuse_file_info *info, unsigned flags, const void *data, size_t size,
              size_t reply_size);

/* ---- folders.c ---- */

void op_opendir(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void op_readdir(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                struct fuse_file_info *info);
void op_readdirplus(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                    struct fuse_file_info *info);
void op_fsyncdir(fuse_req_t request, fuse_ino_t node, int data_only, struct fuse_file_info *info);

#endif
