/* Nodes for written files, folders and links, and the attributes that the views give them.
 *
 * A node shows the owner, mode and time of what it is made from, write permission included. So it
 * grants no more access than the original does, and a copy of it is an ordinary file. */
#include "views/node.h"

uint32_t path_committed_type(const struct path_info *path)
{
    if (S_ISDIR(path->mode) || S_ISLNK(path->mode))
        return path->mode & S_IFMT;
    return path->has_current ? S_IFREG : 0;
}

static void node_set_type(struct view_node *node, const struct view_ops *ops, uint32_t mode,
                          uint64_t size)
{
    node->ops = ops;
    node->stat.mode = mode;
    node->stat.size = node->stat.allocated = size;
    node->stat.links = 1;
}

void node_become_folder(struct view_node *node, const struct view_ops *ops)
{
    uint32_t readers = node->stat.mode & 0444;

    node_set_type(node, ops, S_IFDIR | (node->stat.mode & 0666) | S_IWUSR | readers >> 2, 0);
}

void node_become_file(struct view_node *node, const struct view_ops *ops, uint64_t size)
{
    node_set_type(node, ops, S_IFREG | (node->stat.mode & 0666), size);
}

struct epochfs_stat version_attributes(const struct version_info *version)
{
    return (struct epochfs_stat){
        .size = version->size,
        .allocated = version->allocated,
        .mode = S_IFREG | (version->mode & 0777),
        .links = 1,
        .uid = version->uid,
        .gid = version->gid,
        .atime = version->mtime,
        .mtime = version->mtime,
        .ctime = version->mtime,
        .flags = (version->incomplete ? EPOCHFS_INCOMPLETE : 0) |
                 (version->thinned ? EPOCHFS_THINNED : 0) |
                 (version->checkpoints ? EPOCHFS_CHECKPOINT : 0),
    };
}

static int take_first_version(void *context, const struct version_info *version)
{
    *(struct epochfs_stat *)context = version_attributes(version);
    return 1;
}

static int take_first_with_versions(void *context, const struct path_info *path)
{
    *(uint64_t *)context = path->id;
    return path->versions > 0;
}

/* The mode of a deleted folder is not kept, so only the owner of a file in it may enter. */
static int deleted_folder_stat(struct views *views, uint64_t path, struct epochfs_stat *stat)
{
    uint64_t file;
    int result = paths_walk(views->tree, path, false, take_first_with_versions, &file);

    *stat = (struct epochfs_stat){.uid = geteuid(), .gid = getegid()};
    if (result > 0)
        result = path_versions(views->tree, file, take_first_version, stat);
    stat->mode = S_IFDIR | S_IRWXU;
    return result < 0 ? result : 0;
}

int node_for_folder(struct views *views, const struct view_ops *ops, const struct path_info *path,
                    struct view_node *node)
{
    int result = 0;

    *node = (struct view_node){0};
    node->path = path->id;
    if (S_ISDIR(path->mode))
        result = tree_getattr(views->tree, path->ino, &node->stat);
    else if (path->has_current)
        node->stat = version_attributes(&path->current);
    else if (path->versions)
        result = path_versions(views->tree, path->id, take_first_version, &node->stat);
    else
        result = deleted_folder_stat(views, path->id, &node->stat);
    node->stat.flags = 0;
    if (S_ISDIR(node->stat.mode))
        node_set_type(node, ops, S_IFDIR | (node->stat.mode & 0777), 0);
    else
        node_become_folder(node, ops);
    return result < 0 ? result : 0;
}

int stored_open(struct views *views, const struct view_node *node, struct view_file *file)
{
    file->offset = node->stored.offset;
    return version_ref_open(views->tree, &node->stored.version, NULL, &file->stored);
}

const struct view_ops stored_ops = {.open = stored_open};

int record_check(struct views *views, uint64_t path, const struct version_info *version,
                 uint64_t index)
{
    struct version_ref ref = version_ref_of(path, version);
    struct span span;

    if (!version->incomplete || !index)
        return 0;
    int error = version_ref_span(views->tree, &ref, index, &span);
    return error || span.format ? error : fail_missing();
}

int node_for_stored(struct views *views, uint64_t path, const struct version_info *version,
                    uint64_t index, struct view_node *node)
{
    struct span span;

    *node = (struct view_node){.ops = &stored_ops, .stat = version_attributes(version)};
    node->stored.version = version_ref_of(path, version);
    node->stored.index = version->checkpoints == 1 ? 0 : index;
    if (index == WHOLE_FILE || version->checkpoints <= 1)
        return 0;
    int error = version_ref_span(views->tree, &node->stored.version, index, &span);
    if (error || !span.format)
        return error ? error : fail_missing();
    node->stored.offset = span.offset;
    node->stat.size = node->stat.allocated = span.length;
    node->stat.flags = EPOCHFS_CHECKPOINT | (span.complete ? 0 : EPOCHFS_INCOMPLETE) |
                       (span.thinned ? EPOCHFS_THINNED : 0);
    return 0;
}

int link_copy(const char *text, size_t size, char *target, size_t capacity)
{
    if (size >= capacity)
        return fail(-ERANGE, "a link's target needs %zu bytes", size + 1);
    memcpy(target, text, size);
    target[size] = '\0';
    return 0;
}

static int written_readlink(struct views *views, const struct view_node *link, char *target,
                            size_t capacity)
{
    return tree_readlink(views->tree, link->link_ino, target, capacity);
}

int node_for_path(struct views *views, const struct view_ops *folder_ops,
                  const struct path_info *path, struct view_node *node)
{
    static const struct view_ops link_ops = {.readlink = written_readlink};

    if (S_ISDIR(path->mode))
        return node_for_folder(views, folder_ops, path, node);
    if (!S_ISLNK(path->mode))
        return path->has_current
                   ? node_for_stored(views, path->id, &path->current, WHOLE_FILE, node)
                   : fail_missing();
    *node = (struct view_node){.ops = &link_ops};
    node->link_ino = path->ino;
    int error = tree_getattr(views->tree, path->ino, &node->stat);
    node->stat.flags = 0;
    node->stat.links = 1;
    return error;
}

void node_become_link(struct view_node *node, const struct view_ops *ops, uint64_t size)
{
    node_set_type(node, ops, S_IFLNK | 0777, size);
}
