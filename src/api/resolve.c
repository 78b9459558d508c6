/* From a path to a node, through folders and symbolic links. */
#include "api/handle.h"
#include "base/buffer.h"

enum { HOPS_MAX = 40 };

struct path_walk {
    struct epochfs *fs;
    struct epochfs_stat *steps; /* All are held. The root is not among them. */
    size_t count, capacity;
    struct buffer path; /* What is left of it starts at `at`. */
    size_t at;
    unsigned hops;
    bool in_history; /* The first of the steps is .history. */
};

static void walk_pop(struct path_walk *walk)
{
    epochfs_forget(walk->fs, walk->steps[--walk->count].node, 1);
}

/* Puts the target of the link that was just reached in its place. */
static int walk_follow(struct path_walk *walk)
{
    char target[PATH_MAX];
    struct buffer path = {0};

    int error = epochfs_readlink(walk->fs, walk->steps[walk->count - 1].node, target, PATH_MAX);
    if (error)
        return error;
    if (++walk->hops > HOPS_MAX)
        return fail_plain(-ELOOP);
    if (target[0] == '/')
        return fail(-EXDEV, "a link leads out of the archive, to %s", target);
    walk_pop(walk);
    buffer_printf(&path, "%s%s", target, (const char *)walk->path.data + walk->at);
    buffer_free(&walk->path);
    walk->path = path;
    walk->at = 0;
    return buffer_status(&path);
}

static int walk_step(struct path_walk *walk, const char *name, bool follow)
{
    epochfs_node folder = walk->count ? walk->steps[walk->count - 1].node : EPOCHFS_ROOT;

    if (!strcmp(name, "."))
        return 0;
    if (!strcmp(name, "..")) {
        if (!walk->count)
            return fail(-EXDEV, "the path leads out of the archive");
        walk_pop(walk);
        return 0;
    }
    if (!walk->count)
        walk->in_history = !strcmp(name, ".history");
    int error = array_reserve(&walk->steps, &walk->capacity, walk->count + 1, sizeof *walk->steps);
    if (!error)
        error = epochfs_lookup(walk->fs, folder, name, &walk->steps[walk->count]);
    if (error)
        return error;
    uint32_t mode = walk->steps[walk->count++].mode;
    bool more = walk->path.data[walk->at];
    if (S_ISLNK(mode) && (more || follow))
        return walk_follow(walk);
    return more && !S_ISDIR(mode) ? fail_plain(-ENOTDIR) : 0;
}

int handle_resolve(struct epochfs *fs, const char *path, bool follow, struct epochfs_stat *stat,
                   bool *in_history)
{
    struct path_walk walk = {.fs = fs};
    char name[EPOCHFS_NAME_MAX + 1];

    buffer_printf(&walk.path, "/%s", path);
    int error = buffer_status(&walk.path);
    while (!error) {
        const char *rest = (const char *)walk.path.data + walk.at;
        size_t slashes = strspn(rest, "/"), size = strcspn(rest + slashes, "/");
        if (!size)
            break;
        if (size >= sizeof name) {
            error = fail_plain(-ENAMETOOLONG);
            break;
        }
        memcpy(name, rest + slashes, size);
        name[size] = 0;
        walk.at += slashes + size;
        error = walk_step(&walk, name, follow);
    }
    *in_history = walk.count && walk.in_history;
    if (!error && walk.count)
        *stat = walk.steps[--walk.count];
    else if (!error)
        error = epochfs_getattr(fs, EPOCHFS_ROOT, stat);
    while (walk.count)
        walk_pop(&walk);
    free(walk.steps);
    buffer_free(&walk.path);
    return error;
}

int epochfs_resolve(struct epochfs *fs, const char *path, bool follow, struct epochfs_stat *stat)
{
    return handle_resolve(fs, path, follow, stat, &(bool){false});
}

int handle_resolve_parsed(struct epochfs *fs, const char *path, struct epochfs_stat *stat)
{
    struct buffer parsed = {0};
    int error = epochfs_resolve(fs, path, true, stat);

    if (error || views_own(stat->node))
        return error;
    epochfs_forget(fs, stat->node, 1);
    buffer_printf(&parsed, ".tensors/%s", path);
    error = buffer_status(&parsed);
    if (!error)
        error = epochfs_resolve(fs, (const char *)parsed.data, true, stat);
    buffer_free(&parsed);
    return error;
}
