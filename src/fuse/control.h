/* Asks things of a daemon, by ioctls on the root of its mount. This side needs no libfuse. The
 * daemon may be of another release, so a message that changes needs a new number. */
#pragma once

#include "base/mountinfo.h"
#include "base/path.h"

#include <epochfs.h>
#include <sys/ioctl.h>

struct prune_reply {
    struct epochfs_pruned pruned;
    int64_t error;
    char text[ERROR_TEXT_MAX];
};

struct prune_message {
    struct epochfs_retention retention;
    struct prune_reply reply;
};

/* One message holds one path. The open folder gathers them, and the last starts the work. */
struct forget_message {
    char path[PATH_MAX];
    uint32_t flags, is_last;
    struct prune_reply reply;
};

/* The caller sets `index`, and the daemon the rest. */
struct describe_message {
    uint64_t index, count; /* Of the mount's archives. */
    uint64_t at_commit;
    int64_t at_time;
    char archive[PATH_MAX];
};

struct lock_message {
    char path[PATH_MAX];
};

/* The first on an open folder starts a thinning, and each takes a step as epochfs_thin_next() does.
 * Closing the folder ends it. An empty text stands for NULL. */
struct thin_message {
    char rest[32], folder[PATH_MAX], best[PATH_MAX];
    uint64_t last, every;

    int64_t result;
    char label[PATH_MAX], becomes[32], text[ERROR_TEXT_MAX]; /* That is the note, or the error. */
    uint64_t number, before, after;
    uint32_t changed, retired;
    struct epochfs_thinned totals;
};

#define CONTROL_PRUNE _IOWR(0xe9, 1, struct prune_message)
#define CONTROL_FORGET _IOWR(0xe9, 2, struct forget_message)
#define CONTROL_DESCRIBE _IOWR(0xe9, 3, struct describe_message)
#define CONTROL_LOCK _IOWR(0xe9, 4, struct lock_message)
#define CONTROL_THIN _IOWR(0xe9, 5, struct thin_message)

/* As epochfs_prune(). Only the mount's owner and root may. */
int control_prune(const struct mount_entry *mount, const struct epochfs_retention *retention,
                  struct epochfs_pruned *pruned);
/* As epochfs_remove() with EPOCHFS_HISTORY_ONLY, for the same users. */
int control_forget(const struct mount_entry *mount, const struct name_list *paths, unsigned flags,
                   struct epochfs_pruned *pruned);
/* A whole thinning, for the same users. */
typedef int thinned_save_fn(void *context, const struct epochfs_thinned_save *save);
int control_thin(const struct mount_entry *mount, const struct epochfs_thin_rules *rules,
                 thinned_save_fn *each, void *context, struct epochfs_thinned *totals);
/* Adds the archives of a mount to the list, and sets the `at` options that it was mounted with. */
int control_describe(const struct mount_entry *mount, struct name_list *archives,
                     struct epochfs_options *options);
/* The file that a writer keeps locked until it has closed its archive. */
int control_lock_path(const struct mount_entry *mount, struct lock_message *lock);
/* Fails unless the mount's folder leads to that very mount. */
int control_check(const struct mount_entry *mount);
