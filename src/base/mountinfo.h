/* Finds mounts in /proc/self/mountinfo, without touching them: they may be stale. */
#ifndef FUSE_MOUNTS_H
#define FUSE_MOUNTS_H

#include <limits.h>
#include <stdbool.h>

struct mount_entry {
    char folder[PATH_MAX];
    char source[PATH_MAX]; /* For epochfs, the archive; the first one, if it merges several. */
    char device[32];       /* MAJOR:MINOR */
    bool is_epochfs;
    bool read_only;
};

/* The topmost mount at `folder`, an absolute path without links. */
bool mounts_find_folder(const char *folder, struct mount_entry *entry);

/* The mount that writes to the archive at `path`. */
bool mounts_find_writer(const char *path, struct mount_entry *entry);

#endif
