/* Asking a daemon to prune its archive: an ioctl on the root of its mount. */
#ifndef FUSE_CONTROL_H
#define FUSE_CONTROL_H

#include "base/mountinfo.h"

#include <epochfs.h>

/* As epochfs_prune(). Only the mount's owner and root may. */
int control_prune(const struct mount_entry *mount, const struct epochfs_retention *retention,
                  struct epochfs_pruned *pruned);

#endif
