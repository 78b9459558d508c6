/* What stands behind the public handles. This layer checks arguments, routes each call to the tree
 * or the views, and runs the background threads. */
#pragma once

#include "audit/audit.h"
#include "base/path.h"
#include "io/watch.h"
#include "prune/auto.h"
#include "views/views.h"

struct epochfs {
    struct epochfs_options options;
    struct warner warner;
    char archive[PATH_MAX]; /* The first one, absolute, so that chdir() does not matter. */
    size_t count;           /* Of the archives. */
    int64_t opened;         /* Nanoseconds since 1970. */
    struct tree *tree;
    struct views *views;
    /* For finding bases. The views have their own, so that no write waits for a view. */
    struct saves *saves;

    struct io_watch watch; /* Warns of a disk that stalls. */
    struct pruner pruner;
    struct ticker syncer;    /* Commits idle files and syncs, or follows the writer. */
    int sync_failure;        /* The syncer's last result. */
    struct ticker protector; /* Adds parity, which may take too long for the syncer. */

    pthread_mutex_t lock;
    struct list files; /* lock */
};

/* Exactly one of `stored` and `view` is set. */
struct epochfs_file {
    struct epochfs *fs;
    struct list link;
    struct file *stored;
    struct view_file *view;

    /* For a writer from epochfs_open_path(). */
    bool whole; /* Only epochfs_file_close() commits it. */
    struct file_target {
        epochfs_node node, folder; /* Both are held, or 0 if the file has a name already. */
        char name[EPOCHFS_NAME_MAX + 1];
        bool replaces;
    } target;
};

/* Opens one archive, or several read-only, with a set-up that programs cannot choose. */
int handle_open(const char *const *paths, size_t count, const struct epochfs_options *options,
                const struct tree_setup *setup, struct epochfs **fs);

/* Runs audit_verify(), audit_repair() or audit_compact() as the public calls do, with the request's
 * set-up. */
int handle_audit(struct audit_request request, int (*run)(struct audit_request *request),
                 epochfs_damage_fn *each, void *context, struct epochfs_verdict *verdict);

/* Records source that source_find() chose before the archive was open. `scan` is its scan. */
int handle_record_source(void *scan, struct epochfs *fs);

/* Refuses options that make no sense for `count` archives. */
int handle_check_options(const struct epochfs_options *options, size_t count);
/* Refuses a name that nothing may be written to: one in a view, or that of a view. */
int handle_check_name(epochfs_node folder, const char *name);
/* Checks the name and the description of something new, and prunes first if the disk is full. */
int handle_prepare_new(struct epochfs *fs, epochfs_node folder, const char *name,
                       const struct epochfs_new *what);
/* Refuses to remove `path`, at which something of that mode stands, as epochfs_remove() does. */
int handle_check_removal(const char *path, uint32_t mode, unsigned flags);

/* As epochfs_resolve(), and tells whether the path ends in .history, whichever way it got there. */
int handle_resolve(struct epochfs *fs, const char *path, bool follow, struct epochfs_stat *stat,
                   bool *in_history);
/* As epochfs_resolve(), but for a written path it gives the same in .tensors, which is committed
 * and parsed. */
int handle_resolve_parsed(struct epochfs *fs, const char *path, struct epochfs_stat *stat);
/* Finds the path id of a written folder, which may have been deleted, and its path with no needless
 * slashes. */
int handle_find_folder(struct epochfs *fs, const char *given, uint64_t *id, struct buffer *text);
/* Makes the folders in the first `size` bytes of `path`, and holds the last. */
int handle_make_folders(struct epochfs *fs, const char *path, size_t size, uint32_t mode,
                        epochfs_node *folder);
/* Finishes an open: hands out the malloc()ed `file`, or with an `error` frees it. */
int handle_add_file(struct epochfs *fs, struct epochfs_file *file, int error,
                    struct epochfs_file **result);
/* Copies `bytes` to `out` if they fit, frees them, and returns their size. */
ssize_t handle_give(struct buffer *bytes, char *out, size_t capacity);
/* Whether a held node is made from checkpoints, and not from files as they were written: an opened
 * checkpoint or a part of one, a conversion, or a folder of .tensors. */
bool handle_is_derived(struct epochfs *fs, epochfs_node node);
/* Sets `list` to the sorted names in a folder of the archive. After a failure it is empty. */
int name_list_of_node(struct epochfs *fs, epochfs_node folder, struct name_list *list);
