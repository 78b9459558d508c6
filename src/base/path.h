/* Paths: the one that a walk has reached, and those of the local filesystem. */
#ifndef CLI_PATHS_H
#define CLI_PATHS_H

#include "base/util.h"

#include <limits.h>
#include <sys/stat.h>

/* The path of a walk. Its limit also bounds how deep the walk can go. A zeroed trail is empty. */
struct trail {
    char text[PATH_MAX];
    size_t size;
};

/* Adds a name. To take it off again, give trail_cut() the size from before. */
int trail_push(struct trail *trail, const char *name);
void trail_cut(struct trail *trail, size_t size);

/* Copies the last name of a path. It is empty for "/", "." and "..", which name no entry. */
int path_last_name(const char *path, char name[NAME_MAX + 1]);

/* Makes a path absolute and free of links. Its end may be missing, or be a stale mount. */
int path_absolute(const char *path, char result[PATH_MAX]);
/* The same, but it also follows a dangling link at the end, as O_CREAT does. */
int path_to_create(const char *path, char result[PATH_MAX]);
/* Whether two such paths are equal, or hard links to one file. */
bool paths_name_one_file(const char *first, const char *second);

/* Whether `path` is `folder` or lies below it. Both come from path_absolute(). */
bool path_within(const char *path, const char *folder);

static inline bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Writes all of `data`. */
int write_all(int fd, const void *data, size_t size);

#endif
