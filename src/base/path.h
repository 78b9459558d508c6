/* Paths and folders of the local filesystem, and what a walk over any tree of folders needs. */
#pragma once

#include "base/error.h"

/* Makes errno this thread's error, and returns it negated. */
static inline int fail_errno(void)
{
    int code = -errno;

    return fail_plain(code < 0 ? code : -EIO);
}

enum { PATH_MESSAGE_MAX = PATH_MAX + ERROR_TEXT_MAX };

/* Writes this thread's error as "PATH: TEXT", or as it is if it already starts with `path`. */
void path_describe_error(const char *path, char message[PATH_MESSAGE_MAX]);

/* The path that a walk has reached. Its limit also bounds the walk's depth. Zeroed, it is empty. */
struct path_buffer {
    char text[PATH_MAX];
    size_t size;
};

/* Adds a name. To take it off again, give path_cut() the size from before. */
int path_push(struct path_buffer *buffer, const char *name);
void path_cut(struct path_buffer *buffer, size_t size);
/* Takes the last name off an absolute path. The root stays as it is. */
void path_pop(struct path_buffer *buffer);

/* Copies the last name of a path. It is empty for "/", "." and "..", which name no entry. */
int path_last_name(const char *path, char name[NAME_MAX + 1]);
/* Whether a name is "", "." or "..". */
bool name_is_dots(const char *name);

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

/* A growing array of strings, which it owns. Zeroed, it is empty. */
struct name_list {
    char **names;
    size_t count, capacity;
};

int name_list_add(struct name_list *list, const char *name);
/* Sorts numbers by value: epoch9 comes before epoch10. */
void name_list_sort(struct name_list *list);
/* Sets `list` to the sorted names in a local folder. After a failure it is empty. */
int name_list_read(const char *folder, struct name_list *list);
void name_list_free(struct name_list *list);
