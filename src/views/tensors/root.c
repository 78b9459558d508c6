/* .tensors: the written tree, with each file that holds a checkpoint opened as a folder. */
#include "views/tensors/tensors.h"

static int tensors_lookup(struct views *views, const struct view_node *folder, const char *name,
                          struct view_node *found)
{
    struct path_info path;
    int error = path_lookup(views->tree, folder->path, name, &path);

    if (error)
        return error;
    if (path_has_checkpoint(&path))
        return node_for_checkpoint(views, path.id, &path.current, WHOLE_FILE, found);
    return node_for_path(views, &tensors_ops, &path, found);
}

static int list_path(void *listing, const struct path_info *path)
{
    uint32_t type = path_has_checkpoint(path) ? S_IFDIR : path_committed_type(path);

    return type ? view_listing_add(listing, path->name, type) : 0;
}

static int tensors_list(struct views *views, const struct view_node *folder,
                        const struct view_listing *listing)
{
    return path_list(views->tree, folder->path, list_path, (void *)listing);
}

const struct view_ops tensors_ops = {.lookup = tensors_lookup, .list = tensors_list};
