/* Inodes by number and by name: finding, listing, making and removing them. */
#include "tree/private.h"

int inode_find(struct tree *tree, uint64_t ino, struct inode **inode)
{
    *inode = map_get(&tree->names->inodes, ino);
    return *inode ? 0 : fail(-ESTALE, "this file is no longer in %s", tree->archives[0].path);
}

static int folder_find(struct tree *tree, uint64_t ino, struct path **path)
{
    struct inode *inode;

    int error = inode_find(tree, ino, &inode);
    if (error)
        return error;
    if (!S_ISDIR(inode->attrs.mode))
        return fail_plain(-ENOTDIR);
    *path = inode->paths;
    return *path ? 0 : fail_plain(-ENOENT);
}

int path_find_or_plan(struct tree *tree, uint64_t folder, const char *name, struct path *planned,
                      struct path **path)
{
    struct path *parent;
    size_t size = strlen(name);

    int error = folder_find(tree, folder, &parent);
    if (error)
        return error;
    if (size > NAME_SIZE_MAX)
        return fail(-ENAMETOOLONG, "a name may have at most %d bytes", NAME_SIZE_MAX);
    if (!name_is_valid(name, size))
        return fail(-EINVAL, "\"%s\" cannot be a name", name);
    *path = path_child(tree->names, parent, name);
    if (*path)
        return 0;
    *planned = (struct path){.id = tree->names->next_path, .parent = parent, .name = (char *)name};
    *path = planned;
    return 0;
}

static int entry_find(struct tree *tree, uint64_t folder, const char *name, struct path **path)
{
    struct path planned, *found;

    int error = path_find_or_plan(tree, folder, name, &planned, &found);
    if (error)
        return error;
    if (found == &planned || !found->inode)
        return fail_plain(-ENOENT);
    *path = found;
    return 0;
}

static int depth_check(const struct path *path)
{
    if (path_depth(path->parent) >= NESTING_MAX)
        return fail(-ENAMETOOLONG, "folders may nest at most %d deep", NESTING_MAX);
    return 0;
}

static int free_name_find(struct tree *tree, uint64_t folder, const char *name,
                          struct path *planned, struct path **path)
{
    int error = path_find_or_plan(tree, folder, name, planned, path);
    if (!error)
        error = (*path)->inode ? fail_plain(-EEXIST) : depth_check(*path);
    return error ? error : tree_check_room(tree);
}

static void inode_stat(const struct tree *tree, const struct inode *inode,
                       struct epochfs_stat *stat)
{
    const struct draft *draft = inode_changed_draft(inode);
    uint64_t size = draft ? draft->size : inode->state.size;
    int64_t ctime = draft && draft->mtime > inode->attrs.ctime ? draft->mtime : inode->attrs.ctime;

    *stat = (struct epochfs_stat){
        .node = inode->ino,
        .size = size,
        .allocated = size - (draft ? draft->holes : inode->state.holes),
        .mode = inode->attrs.mode,
        .links = inode->links,
        .uid = inode->attrs.uid,
        .gid = inode->attrs.gid,
        .flags = (tree->follows ? 0 : EPOCHFS_STABLE_NAME | EPOCHFS_STABLE_NODE) |
                 (inode->state.incomplete && !draft ? EPOCHFS_INCOMPLETE : 0) |
                 (inode->state.thinned && !draft ? EPOCHFS_THINNED : 0) |
                 (inode->state.checkpoints && !draft ? EPOCHFS_CHECKPOINT : 0),
        .atime = time_from(inode->attrs.atime),
        .mtime = time_from(draft ? draft->mtime : inode->attrs.mtime),
        .ctime = time_from(ctime),
    };
}

static int inode_hold(struct tree *tree, uint64_t ino, struct epochfs_stat *stat)
{
    struct inode *inode;

    int error = inode_find(tree, ino, &inode);
    if (error)
        return error;
    inode->holds++;
    inode_stat(tree, inode, stat);
    return 0;
}

void inode_unhold(struct tree *tree, uint64_t ino, uint64_t count)
{
    struct inode *inode = map_get(&tree->names->inodes, ino);

    if (inode)
        inode->holds -= min_u64(count, inode->holds);
    inode_release(tree->names, inode);
}

int tree_lookup(struct tree *tree, uint64_t folder, const char *name, struct epochfs_stat *stat)
{
    struct path *path;

    pthread_mutex_lock(&tree->lock);
    int error = entry_find(tree, folder, name, &path);
    return tree_unlock(tree, error ? error : inode_hold(tree, path->inode->ino, stat));
}

void tree_forget(struct tree *tree, uint64_t ino, uint64_t count)
{
    pthread_mutex_lock(&tree->lock);
    inode_unhold(tree, ino, count);
    pthread_mutex_unlock(&tree->lock);
}

int tree_getattr(struct tree *tree, uint64_t ino, struct epochfs_stat *stat)
{
    struct inode *inode;

    pthread_mutex_lock(&tree->lock);
    int error = inode_find(tree, ino, &inode);
    if (!error)
        inode_stat(tree, inode, stat);
    return tree_unlock(tree, error);
}

int tree_list(struct tree *tree, uint64_t folder, epochfs_list_fn *each, void *context)
{
    struct path *path;

    pthread_mutex_lock(&tree->lock);
    int error = folder_find(tree, folder, &path);
    if (error)
        return tree_unlock(tree, error);
    for (struct list *link = path->children.next; link != &path->children && !error;
         link = link->next) {
        const struct path *child = CONTAINER_OF(link, struct path, sibling);
        if (child->inode)
            error =
                each(context, child->name, child->inode->ino, child->inode->attrs.mode & S_IFMT);
    }
    return tree_unlock(tree, error);
}

int tree_readlink(struct tree *tree, uint64_t ino, char *target, size_t capacity)
{
    struct inode *inode;

    pthread_mutex_lock(&tree->lock);
    int error = inode_find(tree, ino, &inode);
    if (error)
        return tree_unlock(tree, error);
    const struct state *state = &inode->state;
    if (!S_ISLNK(inode->attrs.mode))
        return tree_unlock(tree, fail_plain(-EINVAL));
    if (!state->tail_size || state->tail_size == TAIL_MAX || state->tail_size != state->size)
        return tree_unlock(tree, fail(-EDAMAGED, "the target of this link is lost"));
    if (state->tail_size >= capacity)
        return tree_unlock(tree, fail_plain(-ENAMETOOLONG));
    memcpy(target, state->tail, state->tail_size);
    target[state->tail_size] = 0;
    return tree_unlock(tree, 0);
}

void name_bind(struct buffer *out, const struct path *path, const struct inode *inode, int64_t now)
{
    if (path->inode && path->inode->links > 1)
        change_touch(out, path->inode, now);
    change_bind(out, path, inode, now);
}

static int inode_fill(struct inode *inode, const struct epochfs_new *what, int64_t now)
{
    uint32_t type = what->mode & S_IFMT;

    inode->attrs =
        (struct attrs){now, now, now, what->mode & (S_IFMT | ALLPERMS), what->uid, what->gid};
    if (type == S_IFREG || type == S_IFDIR || type == S_IFIFO || type == S_IFSOCK)
        return 0;
    if (type != S_IFLNK)
        return fail(-EPERM, "an archive holds no devices");
    size_t size = what->target ? strlen(what->target) : 0;
    if (!size || size >= TAIL_MAX)
        return fail(size ? -ENAMETOOLONG : -ENOENT, "a link's target must have 1 to %d bytes",
                    TAIL_MAX - 1);
    inode->state.size = inode->state.tail_size = (uint16_t)size;
    inode->state.tail = (uint8_t *)what->target;
    return 0;
}

int inode_make(struct tree *tree, uint64_t folder, const char *name, const struct epochfs_new *what,
               enum apply_mode mode, struct epochfs_stat *stat)
{
    struct inode inode = {.ino = tree->names->next_ino};
    int64_t now = clock_ns(CLOCK_REALTIME);
    struct buffer changes = {0};
    struct path planned, *path;

    int error = free_name_find(tree, folder, name, &planned, &path);
    if (!error)
        error = inode_fill(&inode, what, now);
    if (error)
        return error;
    change_inode(&changes, &inode, NULL, false);
    if (mode == APPLY_LOGGED)
        change_bind(&changes, path, &inode, now);
    else
        change_path(&changes, path, inode.ino, 0, path->next);
    change_touch(&changes, path->parent->inode, now);
    error = tree_change(tree, &changes, mode);
    return error ? error : inode_hold(tree, inode.ino, stat);
}

int tree_make(struct tree *tree, uint64_t folder, const char *name, const struct epochfs_new *what,
              struct epochfs_stat *stat)
{
    pthread_mutex_lock(&tree->lock);
    return tree_unlock(tree, inode_make(tree, folder, name, what, APPLY_LOGGED, stat));
}

int tree_make_unnamed(struct tree *tree, const struct epochfs_new *what, struct epochfs_stat *stat)
{
    struct inode planned = {0};

    assert(!S_ISDIR(what->mode));
    int error = inode_fill(&planned, what, clock_ns(CLOCK_REALTIME));
    if (!error)
        error = tree_check_room(tree);
    if (error)
        return error;
    pthread_mutex_lock(&tree->lock);
    struct inode *inode = inode_add(tree->names, tree->names->next_ino);
    if (!inode)
        return tree_unlock(tree, fail_memory());
    inode->attrs = planned.attrs;
    error = state_copy(&inode->state, &planned.state);
    return tree_unlock(tree, error ? error : inode_hold(tree, inode->ino, stat));
}

static int link_over_locked(struct tree *tree, const struct inode *inode, const struct path *path)
{
    int64_t now = clock_ns(CLOCK_REALTIME);
    struct buffer changes = {0};
    struct inode linked = *inode;

    assert(!S_ISDIR(inode->attrs.mode));
    if (path->inode == inode)
        return 0;
    if (path_is_folder(path) || inode->links >= LINKS_MAX)
        return fail_plain(path_is_folder(path) ? -EISDIR : -EMLINK);
    int error = depth_check(path);
    if (!error && inode->logged) /* A new one has had this check, and its bytes are stored. */
        error = tree_check_room(tree);
    if (error)
        return error;
    linked.attrs.ctime = now;
    change_inode(&changes, &linked, inode->logged ? inode : NULL, inode->logged);
    name_bind(&changes, path, inode, now);
    change_touch(&changes, path->parent->inode, now);
    return tree_change(tree, &changes, APPLY_LOGGED);
}

int tree_link_over(struct tree *tree, uint64_t ino, uint64_t folder, const char *name, bool replace)
{
    struct path planned, *path;
    struct inode *inode;

    pthread_mutex_lock(&tree->lock);
    int error = inode_find(tree, ino, &inode);
    if (!error)
        error = path_find_or_plan(tree, folder, name, &planned, &path);
    if (!error && path->inode && !replace)
        error = fail(-EEXIST, "another file of that name was made meanwhile");
    return tree_unlock(tree, error ? error : link_over_locked(tree, inode, path));
}

static int link_locked(struct tree *tree, uint64_t ino, uint64_t folder, const char *name)
{
    int64_t now = clock_ns(CLOCK_REALTIME);
    struct buffer changes = {0};
    struct path planned, *path;
    struct inode *inode;

    int error = inode_find(tree, ino, &inode);
    if (!error)
        error = free_name_find(tree, folder, name, &planned, &path);
    if (error)
        return error;
    if (S_ISDIR(inode->attrs.mode))
        return fail_plain(-EPERM);
    if (!inode->links || inode->links >= LINKS_MAX)
        return fail_plain(inode->links ? -EMLINK : -ENOENT);
    change_touch(&changes, inode, now);
    if (!inode->logged)
        change_bind(&changes, inode->paths, inode, now);
    change_bind(&changes, path, inode, now);
    change_touch(&changes, path->parent->inode, now);
    return tree_change(tree, &changes, APPLY_LOGGED);
}

int tree_link(struct tree *tree, uint64_t ino, uint64_t folder, const char *name,
              struct epochfs_stat *stat)
{
    int error = inode_commit(tree, ino, false);
    if (error)
        return error;
    pthread_mutex_lock(&tree->lock);
    error = link_locked(tree, ino, folder, name);
    return tree_unlock(tree, error ? error : inode_hold(tree, ino, stat));
}

int tree_remove(struct tree *tree, uint64_t folder, const char *name, bool is_folder)
{
    int64_t now = clock_ns(CLOCK_REALTIME);
    struct buffer changes = {0};
    struct path *path;

    pthread_mutex_lock(&tree->lock);
    int error = entry_find(tree, folder, name, &path);
    if (error)
        return tree_unlock(tree, error);
    if (path_is_folder(path) != is_folder)
        return tree_unlock(tree, fail_plain(is_folder ? -ENOTDIR : -EISDIR));
    if (path->living)
        return tree_unlock(tree, fail_plain(-ENOTEMPTY));
    name_bind(&changes, path, NULL, now);
    change_touch(&changes, path->parent->inode, now);
    return tree_unlock(tree, tree_change(tree, &changes, APPLY_LOGGED));
}

/* Times from 1678 to 2262 fit; others become the nearest that does. */
static int64_t time_clamped(struct timespec time)
{
    int64_t limit = INT64_MAX / NANOSECONDS - 1;

    if (time.tv_sec < -limit || time.tv_sec > limit)
        return (time.tv_sec < 0 ? -limit : limit) * NANOSECONDS;
    return time.tv_sec * NANOSECONDS + time.tv_nsec % NANOSECONDS;
}

int tree_setattr(struct tree *tree, uint64_t ino, const struct epochfs_stat *values, unsigned which)
{
    struct buffer changes = {0};
    struct inode *inode;

    pthread_mutex_lock(&tree->lock);
    int error = inode_find(tree, ino, &inode);
    if (!error)
        error = tree_check_room(tree);
    if (error)
        return tree_unlock(tree, error);
    struct inode changed = *inode;
    struct attrs *attrs = &changed.attrs;
    attrs->ctime = clock_ns(CLOCK_REALTIME);
    if (which & EPOCHFS_SET_MODE)
        attrs->mode = (attrs->mode & S_IFMT) | (values->mode & ALLPERMS);
    if (which & EPOCHFS_SET_UID)
        attrs->uid = values->uid;
    if (which & EPOCHFS_SET_GID)
        attrs->gid = values->gid;
    if (which & EPOCHFS_SET_ATIME)
        attrs->atime = time_clamped(values->atime);
    /* The time belongs to the bytes that the caller sees, and is committed with them. */
    int64_t *mtime = inode_changed_draft(inode) ? &inode->draft->mtime : &attrs->mtime;
    if (which & EPOCHFS_SET_MTIME)
        *mtime = time_clamped(values->mtime);
    change_inode(&changes, &changed, inode, true);
    bool logged = inode->logged && inode->links;
    return tree_unlock(tree, tree_change(tree, &changes, logged ? APPLY_LOGGED : APPLY_UNLOGGED));
}
