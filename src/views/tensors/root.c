/* .tensors: the written tree, with each file that holds a checkpoint opened as a folder. */
#include "views/node.h"

/* The type that a path has here, or 0 if it does not show. */
static uint32_t shown_type(const struct path_info *path)
{
    if (S_ISDIR(path->mode) || S_ISLNK(path->mode))
        return path->mode & S_IFMT;
    if (!path->has_current)
        return 0;
    return path->current.checkpoints ? S_IFDIR : S_IFREG;
}

static int tensors_lookup(struct views *views, const struct place *folder, const char *name,
                          struct place *found)
{
    struct path_info path;
    int error = path_lookup(views->tree, folder->path, name, &path);

    if (error)
        return error;
    if (S_ISDIR(path.mode))
        return place_following(views, &tensors_kind, &path, found);
    switch (shown_type(&path)) {
    case S_IFLNK:
        return place_link(views, &path, found);
    case S_IFDIR:
        return place_opened(views, path.id, &path.current, WHOLE_FILE, found);
    case S_IFREG:
        return place_stored(views, path.id, &path.current, WHOLE_FILE, found);
    default:
        return fail_missing();
    }
}

static int list_path(void *lister, const struct path_info *path)
{
    uint32_t type = shown_type(path);

    return type ? lister_add(lister, path->name, type) : 0;
}

static int tensors_list(struct views *views, const struct place *folder,
                        const struct lister *lister)
{
    return path_list(views->tree, folder->path, list_path, (void *)lister);
}

const struct kind tensors_kind = {.lookup = tensors_lookup, .list = tensors_list};
