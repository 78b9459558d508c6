/* Asks a daemon to prune its archive, by an ioctl on the root of its mount. This side needs no
 * libfuse. The daemon may be of another release, so a message that changes needs a new number. */
#pragma once

#include "base/error.h"
#include "base/mountinfo.h"

#include <epochfs.h>
#include <sys/ioctl.h>

struct prune_message {
    struct epochfs_retention retention;
    struct epochfs_pruned pruned;
    int64_t error;
    char text[ERROR_TEXT_MAX];
};

#define CONTROL_PRUNE _IOWR(0xe9, 1, struct prune_message)

/* As epochfs_prune(). Only the mount's owner and root may. */
int control_prune(const struct mount_entry *mount, const struct epochfs_retention *retention,
                  struct epochfs_pruned *pruned);
