/* What the parts of the FUSE adapter share. They turn requests into calls of epochfs.h, and decide
 * only what the kernel may cache.
 *
 * The kernel's node numbers are the library's, and each lookup that it counts is one hold. No lock
 * of the adapter is held while another is taken, or while the library is called. */
#pragma once

#define FUSE_USE_VERSION 312

#include "base/mountinfo.h"
#include "base/path.h"
#include "fuse/daemon.h"
#include "fuse/lease.h"
#include "fuse/messages.h"
#include "fuse/page_cache.h"

#include <fuse_lowlevel.h>

/* The most that one read or write request carries. */
#define REQUEST_DATA_MAX MIB

struct adapter {
    const struct daemon_config *config;
    struct epochfs *fs;
    struct fuse_session *session;
    bool initialised;        /* libfuse has seen FUSE_INIT. */
    bool in_gvisor;          /* The kernel did not offer there what every Linux does. */
    atomic_bool saw_append;  /* An open of a folder has carried O_APPEND. */
    atomic_bool drops_flags; /* One that should have did not. */
    atomic_bool told_of_overwrites;
    bool nameless; /* The mount table does not name epochfs, and `mount` is the entry there. */
    bool gone;     /* That entry has left the table. */
    struct mount_entry mount;
    struct message_log messages;
    struct page_cache cache;
    struct leases leases;

    pthread_mutex_t notice_lock; /* Held while the kernel is told to drop a name. */
    bool stopping; /* notice_lock: the requests that this waits for may go unanswered. */

    pthread_mutex_t lock;
    struct list handles;  /* lock: open files and folders, since unmounting may skip release. */
    atomic_uint writers;  /* How many of them are open for writing. */
    atomic_uint activity; /* Changes with every write. */
};

/* The first member of an open file or folder. */
struct open_handle {
    struct list link;
    void (*free)(struct adapter *adapter, struct open_handle *handle);
    struct name_list to_forget; /* The adapter's lock: what CONTROL_FORGET has named so far. */
    _Atomic(struct epochfs_thinning *) thinning; /* Between two CONTROL_THIN. */
};

static inline struct adapter *adapter_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

static inline void *handle_of(const struct fuse_file_info *info)
{
    return (void *)(uintptr_t)info->fh; /* NOLINT(performance-no-int-to-ptr) */
}

/* ---- ops.c ---- */

struct fuse_lowlevel_ops ops_table(void);

void handle_add(struct adapter *adapter, struct open_handle *handle, struct fuse_file_info *info);
void handle_release(struct adapter *adapter, struct open_handle *handle);

/* Answers with `result`, 0 or a negative errno value, and logs the cause of an unusual one. */
void reply_status(fuse_req_t request, const char *operation, int result);
/* The same, for a request that may have changed what the views show. */
void reply_changed(fuse_req_t request, const char *operation, int result);
struct fuse_entry_param entry_from(struct adapter *adapter, const struct epochfs_stat *stat);

/* ---- init.c ---- */

void ops_add_init(struct fuse_lowlevel_ops *ops);
/* Returns when the first request of a mounted session has its answer. */
int init_answer(struct adapter *adapter);

/* ---- overwrite.c ---- */

/* Finds out whether the kernel drops the flags of an open. Requests must be being served. */
void overwrite_probe(struct adapter *adapter);
/* Whether the kernel may have dropped O_TRUNC from this open. */
bool overwrite_is_hidden(const struct adapter *adapter, const struct fuse_file_info *info);
/* Empties such a file, whose first change is a write at its start. */
int overwrite_begin(struct adapter *adapter, fuse_ino_t node, struct epochfs_file *file);

/* ---- ops_names.c, ops_files.c, ops_folders.c and ops_control.c ---- */

/* Each fills in the operations that its file implements. */
void ops_add_names(struct fuse_lowlevel_ops *ops);
void ops_add_files(struct fuse_lowlevel_ops *ops);
void ops_add_folders(struct fuse_lowlevel_ops *ops);
void ops_add_control(struct fuse_lowlevel_ops *ops);

/* Describes what the caller of `request` makes in `folder`. */
int new_from(fuse_req_t request, fuse_ino_t folder, mode_t mode, struct epochfs_new *what);
/* Sets a file's size, through its handle if `info` is given. */
int resize_node(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info, uint64_t size);
