/* The calls that take a path where the others take a node, for programs that keep no nodes. */
#include "api/handle.h"

static struct epochfs_new new_here(uint32_t type, uint32_t mode)
{
    return (struct epochfs_new){.mode = type | (mode & 0777), .uid = geteuid(), .gid = getegid()};
}

ssize_t handle_give(struct buffer *bytes, char *out, size_t capacity)
{
    ssize_t size = bytes->failed ? fail_memory() : (ssize_t)bytes->size;

    if (size > 0 && (size_t)size <= capacity)
        memcpy(out, bytes->data, bytes->size);
    buffer_free(bytes);
    return size;
}

ssize_t epochfs_read_folder(struct epochfs *fs, const char *path, char *names, size_t capacity)
{
    struct epochfs_stat folder;
    struct name_list listing;
    struct buffer all = {0};
    int error = epochfs_resolve(fs, path, true, &folder);

    if (error)
        return error;
    error = name_list_of_node(fs, folder.node, &listing);
    epochfs_forget(fs, folder.node, 1);
    for (size_t i = 0; i < listing.count; i++)
        buffer_put(&all, listing.names[i], strlen(listing.names[i]) + 1);
    name_list_free(&listing);
    return error ? error : handle_give(&all, names, capacity);
}

/* Steps from the held `folder` to `name`, which ends `path`, and holds that instead. */
static int folder_enter(struct epochfs *fs, const char *path, const char *name, uint32_t mode,
                        epochfs_node *folder)
{
    struct epochfs_new what = new_here(S_IFDIR, mode);
    struct epochfs_stat stat;
    int error = epochfs_resolve(fs, path, true, &stat);

    if (error == -ENOENT)
        error = epochfs_make(fs, *folder, name, &what, &stat);
    if (error == -EEXIST) /* Another thread was faster, or it is a link to nothing. */
        error = epochfs_resolve(fs, path, true, &stat);
    if (error)
        return error;
    epochfs_forget(fs, *folder, 1);
    *folder = stat.node;
    return S_ISDIR(stat.mode) ? 0 : fail(-ENOTDIR, "%s in the archive is not a folder", path);
}

int handle_make_folders(struct epochfs *fs, const char *path, size_t size, uint32_t mode,
                        epochfs_node *folder)
{
    char part[PATH_MAX];
    int error = size < sizeof part ? 0 : fail_plain(-ENAMETOOLONG);

    *folder = EPOCHFS_ROOT;
    for (size_t start, end = 0; !error && (start = end + strspn(path + end, "/")) < size;) {
        end = start + strcspn(path + start, "/");
        snprintf(part, sizeof part, "%.*s", (int)end, path);
        error = folder_enter(fs, part, part + start, mode, folder);
    }
    if (error) {
        epochfs_forget(fs, *folder, 1);
        *folder = EPOCHFS_ROOT;
    }
    return error;
}

int epochfs_make_folders(struct epochfs *fs, const char *path, uint32_t mode)
{
    epochfs_node folder;
    int error = handle_make_folders(fs, path, strlen(path), mode, &folder);

    epochfs_forget(fs, folder, 1);
    return error;
}

/* Opens a new file, which has no name until it is closed. `old` is what has that now, or NULL. */
static int replacement_open(struct epochfs *fs, const char *path, int flags, uint32_t mode,
                            const struct epochfs_stat *old, struct epochfs_stat *stat,
                            struct epochfs_file **result)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    struct epochfs_new what = new_here(S_IFREG, old ? old->mode : mode & 0666);
    epochfs_node folder;

    if (name_is_dots(name) || (old && S_ISDIR(old->mode)))
        return fail_plain(-EISDIR);
    if (strlen(name) > EPOCHFS_NAME_MAX)
        return fail_plain(-ENAMETOOLONG);
    int error = handle_make_folders(fs, path, (size_t)(name - path), mode, &folder);
    if (!error)
        error = handle_prepare_new(fs, folder, name, &what);
    if (!error && !(error = tree_make_unnamed(fs->tree, &what, stat)) &&
        (error = epochfs_file_open(fs, stat->node, flags | O_TRUNC, result)))
        epochfs_forget(fs, stat->node, 1);
    if (error) {
        epochfs_forget(fs, folder, 1);
        return error;
    }
    (*result)->target = (struct file_target){
        .node = stat->node, .folder = folder, .replaces = (flags & (O_TRUNC | O_EXCL)) == O_TRUNC};
    memcpy((*result)->target.name, name, strlen(name) + 1);
    return 0;
}

int epochfs_open_path(struct epochfs *fs, const char *path, int flags, uint32_t mode,
                      struct epochfs_stat *stat, struct epochfs_file **result)
{
    bool writes = (flags & O_ACCMODE) != O_RDONLY;
    struct epochfs_stat old, own;

    stat = stat ? stat : &own;
    if (flags & ~(O_ACCMODE | (writes ? O_CREAT | O_EXCL | O_TRUNC | O_APPEND : 0)))
        return fail(-EINVAL, "these flags make no sense together, or need a newer libepochfs");
    int error = epochfs_resolve(fs, path, true, &old);
    bool exists = !error;
    if (!exists && (error != -ENOENT || !(flags & O_CREAT)))
        return error;
    if (exists && flags & O_EXCL) {
        error = fail_plain(-EEXIST);
    } else if (!exists || flags & O_TRUNC) {
        error = replacement_open(fs, path, flags, mode, exists ? &old : NULL, stat, result);
    } else {
        *stat = old;
        error = epochfs_file_open(fs, old.node, flags, result);
    }
    if (exists)
        epochfs_forget(fs, old.node, 1);
    if (!error && writes) {
        (*result)->whole = true;
        file_keep_whole((*result)->stored);
    }
    return error;
}
