/* From a path to a node, through folders and symbolic links. */
#include "api/handle.h"
#include "base/buffer.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { HOPS_MAX = 40 };

struct trail {
    struct epochfs *fs;
    struct epochfs_stat *steps; /* All are held. The root is not among them. */
    size_t count, capacity;
    struct buffer path; /* What is left of it starts at `at`. */
    size_t at;
    unsigned hops;
};

static void trail_pop(struct trail *trail)
{
    epochfs_forget(trail->fs, trail->steps[--trail->count].node, 1);
}

/* Puts the target of the link that was just reached in its place. */
static int trail_follow(struct trail *trail)
{
    char target[PATH_MAX];
    struct buffer path = {0};

    int error = epochfs_readlink(trail->fs, trail->steps[trail->count - 1].node, target, PATH_MAX);
    if (error)
        return error;
    if (++trail->hops > HOPS_MAX)
        return fail_plain(-ELOOP);
    if (target[0] == '/')
        return fail(-EXDEV, "a link leads out of the archive, to %s", target);
    trail_pop(trail);
    buffer_printf(&path, "%s%s", target, (const char *)trail->path.data + trail->at);
    buffer_free(&trail->path);
    trail->path = path;
    trail->at = 0;
    return buffer_status(&path);
}

static int trail_step(struct trail *trail, const char *name, bool follow)
{
    epochfs_node folder = trail->count ? trail->steps[trail->count - 1].node : EPOCHFS_ROOT;

    if (!strcmp(name, "."))
        return 0;
    if (!strcmp(name, "..")) {
        if (!trail->count)
            return fail(-EXDEV, "the path leads out of the archive");
        trail_pop(trail);
        return 0;
    }
    int error =
        array_reserve(&trail->steps, &trail->capacity, trail->count + 1, sizeof *trail->steps);
    if (!error)
        error = epochfs_lookup(trail->fs, folder, name, &trail->steps[trail->count]);
    if (error)
        return error;
    uint32_t mode = trail->steps[trail->count++].mode;
    bool more = trail->path.data[trail->at];
    if (S_ISLNK(mode) && (more || follow))
        return trail_follow(trail);
    return more && !S_ISDIR(mode) ? fail_plain(-ENOTDIR) : 0;
}

int epochfs_resolve(struct epochfs *fs, const char *path, bool follow, struct epochfs_stat *stat)
{
    struct trail trail = {.fs = fs};
    char name[EPOCHFS_NAME_MAX + 1];

    buffer_printf(&trail.path, "/%s", path);
    int error = buffer_status(&trail.path);
    while (!error) {
        const char *rest = (const char *)trail.path.data + trail.at;
        size_t slashes = strspn(rest, "/"), size = strcspn(rest + slashes, "/");
        if (!size)
            break;
        if (size >= sizeof name) {
            error = fail_plain(-ENAMETOOLONG);
            break;
        }
        memcpy(name, rest + slashes, size);
        name[size] = 0;
        trail.at += slashes + size;
        error = trail_step(&trail, name, follow);
    }
    if (!error && trail.count)
        *stat = trail.steps[--trail.count];
    else if (!error)
        error = epochfs_getattr(fs, EPOCHFS_ROOT, stat);
    while (trail.count)
        trail_pop(&trail);
    free(trail.steps);
    buffer_free(&trail.path);
    return error;
}
