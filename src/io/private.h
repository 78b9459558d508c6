/* What the files of the system's back end share. */
#pragma once

#include "base/list.h"
#include "io/io.h"

struct system_file {
    int fd;
    int direct;          /* The same file with O_DIRECT, or -1. */
    uint64_t inode;      /* Its number. */
    char path[PATH_MAX]; /* Absolute: a daemon leaves its working folder. */
    bool writes;         /* It is an archive, opened to write. */
    struct list link;    /* Among those, for fork.c. */
};

static inline int status_of(int result)
{
    return result < 0 ? -errno : 0;
}

/* lock.c: takes the writer's lock. Gives -EBUSY if another has it, or -ENOLCK if there is none. */
int system_lock(int fd);
void system_unlock(int fd);
const char *system_local_lock(const char *path);

/* fork.c: a child of fork() closes the `fd` of each writer. No fork() happens between these two, so
 * open the descriptor there. `writer` is NULL if that failed. */
int fork_postpone(void);
void fork_allow(struct system_file *writer);
void fork_forget(struct system_file *writer);

/* probe.c */
int system_probe(const char *path);

/* rescue.c */
bool system_deleted(void *file, char alias[IO_ALIAS_MAX]);
int system_rescue(void *file, char copy[PATH_MAX]);
