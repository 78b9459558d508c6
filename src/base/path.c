#include "base/path.h"

#include "cli/output.h"

#include <stdlib.h>
#include <unistd.h>

enum { LINK_HOPS_MAX = 40 }; /* As in the kernel. */

int trail_push(struct trail *trail, const char *name)
{
    bool slash = trail->size && trail->text[trail->size - 1] != '/';
    size_t size = strlen(name);

    if (trail->size + slash + size >= sizeof trail->text)
        return fail(-ENAMETOOLONG, "a path here is longer than %d bytes", PATH_MAX - 1);
    if (slash)
        trail->text[trail->size++] = '/';
    memcpy(trail->text + trail->size, name, size + 1);
    trail->size += size;
    return 0;
}

void trail_cut(struct trail *trail, size_t size)
{
    trail->size = size;
    trail->text[size] = '\0';
}

int path_last_name(const char *path, char name[NAME_MAX + 1])
{
    size_t end = strlen(path);

    while (end && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start && path[start - 1] != '/')
        start--;
    if (end - start > NAME_MAX)
        return fail_plain(-ENAMETOOLONG);
    memcpy(name, path + start, end - start);
    name[end - start] = '\0';
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        name[0] = '\0';
    return 0;
}

/* Adds one name to a path without links, and leaves it without links. */
static int resolve_step(struct trail *trail, const char *name)
{
    char resolved[PATH_MAX];

    if (strcmp(name, "..") == 0) {
        trail_cut(trail, max_u64((size_t)(strrchr(trail->text, '/') - trail->text), 1));
        return 0;
    }
    if (!name[0] || strcmp(name, ".") == 0)
        return 0;
    int error = trail_push(trail, name);
    if (error)
        return error;
    if (realpath(trail->text, resolved)) {
        trail_cut(trail, 0);
        return trail_push(trail, resolved);
    }
    /* A FUSE mount of another user refuses even root. */
    return errno == ENOENT || errno == ENOTCONN || errno == EACCES ? 0 : fail_errno();
}

int path_absolute(const char *path, char result[PATH_MAX])
{
    struct trail trail = {"/", 1}, given = {0};
    int error = path[0] ? trail_push(&given, path) : fail(-ENOENT, "the path is empty");

    if (!error && path[0] != '/') {
        if (!getcwd(trail.text, sizeof trail.text))
            return fail(-ENOENT, "the working folder is gone; change to another one");
        trail.size = strlen(trail.text);
    }
    for (char *rest = given.text; rest && !error;)
        error = resolve_step(&trail, strsep(&rest, "/"));
    memcpy(result, trail.text, trail.size + 1);
    return error;
}

int path_to_create(const char *path, char result[PATH_MAX])
{
    char target[PATH_MAX];
    int error = path_absolute(path, result);

    for (int hops = 0; !error && hops < LINK_HOPS_MAX; hops++) {
        ssize_t size = readlink(result, target, sizeof target - 1);
        struct trail trail = {0};
        if (size < 0)
            break;
        target[size] = '\0';
        strrchr(result, '/')[1] = '\0';
        error = trail_push(&trail, target[0] == '/' ? "" : result);
        if (!error)
            error = trail_push(&trail, target);
        if (!error)
            error = path_absolute(trail.text, result);
    }
    return error;
}

bool paths_name_one_file(const char *first, const char *second)
{
    struct stat a, b;

    return strcmp(first, second) == 0 ||
           (stat(first, &a) == 0 && stat(second, &b) == 0 && same_file(&a, &b));
}

bool path_within(const char *path, const char *folder)
{
    size_t size = strlen(folder);

    return strncmp(path, folder, size) == 0 && (size == 1 || !path[size] || path[size] == '/');
}

int write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)data + done, size - done);
        if (count < 0 && errno != EINTR)
            return fail_errno();
        done += count < 0 ? 0 : (size_t)count;
    }
    return 0;
}
