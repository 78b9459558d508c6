#include "tree/rewrite.h"

struct rewriting {
    struct buffer changes;
    int64_t now;
    uint64_t next_ino, top;
    struct map leaving; /* Of size_t, by the id of a folder: how many of its entries are dropped. */
    struct displaced_names *displaced;
};

void displaced_names_free(struct displaced_names *displaced)
{
    name_list_free(&displaced->names);
    free(displaced->folders.ids);
    free(displaced->inodes.ids);
    *displaced = (struct displaced_names){0};
}

static int displaced_add(struct displaced_names *displaced, const struct path *path)
{
    int error = name_list_add(&displaced->names, path->name);

    if (!error)
        error = id_list_add(&displaced->folders, path->parent->inode->ino);
    if (!error && path_has_current(path) && path->inode->links == 1)
        error = id_list_add(&displaced->inodes, path->inode->ino);
    return error;
}

static int name_drop(struct rewriting *rewriting, const struct path *path)
{
    const struct path *parent = path->parent;
    size_t *leaving = map_get(&rewriting->leaving, parent->id);

    if (!leaving && !(leaving = map_add_new(&rewriting->leaving, parent->id, sizeof *leaving)))
        return fail_memory();
    change_bind(&rewriting->changes, path, NULL, rewriting->now);
    if (path_has_current(path))
        change_forget(&rewriting->changes, path, path->number);
    int error = displaced_add(rewriting->displaced, path);
    bool emptied = ++*leaving == parent->living && parent->parent && parent->id != rewriting->top;
    return !error && emptied ? name_drop(rewriting, parent) : error;
}

static struct state state_rewritten(const struct state *old, const struct content *content)
{
    struct state state = {.source = old->source};

    state_describe(&state, content);
    return state;
}

static int current_rewrite(struct rewriting *rewriting, const struct path *path,
                           const struct version_rewrite *version)
{
    struct inode inode = *path->inode;

    if (!version->content)
        return name_drop(rewriting, path);
    inode.state = state_rewritten(&inode.state, version->content);
    if (version->same_bytes) {
        change_inode(&rewriting->changes, &inode, NULL, true);
        return 0;
    }
    if (inode.links > 1)
        return fail(-ESTALE, "%s has a hard link, which keeps its exact bytes", path->name);
    inode.ino = rewriting->next_ino++;
    inode.attrs.ctime = rewriting->now;
    change_inode(&rewriting->changes, &inode, NULL, false);
    change_path(&rewriting->changes, path, inode.ino, path->number, path->next);
    return displaced_add(rewriting->displaced, path);
}

static int version_rewrite_plan(struct rewriting *rewriting, const struct names *names,
                                const struct version_rewrite *version)
{
    const struct path *path = map_get(&names->paths, version->path);
    const struct version *retired = path ? path_retired(path, version->number) : NULL;

    if (path && path_has_current(path) && path->number == version->number &&
        path->inode->state.stamp == version->stamp && !path->inode->draft)
        return current_rewrite(rewriting, path, version);
    if (!retired || retired->state.stamp != version->stamp)
        return fail(-ESTALE, "a file of it has changed meanwhile, or is open for writing");
    if (!version->content) {
        change_forget(&rewriting->changes, path, version->number);
        return 0;
    }
    struct version rewritten = *retired;
    rewritten.state = state_rewritten(&retired->state, version->content);
    change_rewritten(&rewriting->changes, path, &rewritten, version->same_bytes);
    return 0;
}

int tree_rewrite(struct tree *tree, const struct version_rewrite *versions, size_t count,
                 uint64_t top, struct displaced_names *displaced)
{
    struct rewriting rewriting = {
        .now = clock_ns(CLOCK_REALTIME), .top = top, .displaced = displaced};
    int error = tree_check_writable(tree);

    if (!error && versions->content)
        error = log_use_feature(store_log(tree->writer), FEATURE_THIN);
    pthread_mutex_lock(&tree->lock);
    rewriting.next_ino = tree->names->next_ino;
    for (size_t i = 0; i < count && !error; i++)
        error = version_rewrite_plan(&rewriting, tree->names, &versions[i]);
    if (!error)
        error = tree_change(tree, &rewriting.changes, APPLY_LOGGED);
    for (size_t i = 0; i < displaced->inodes.count && !error; i++) {
        struct inode *held = map_get(&tree->names->inodes, displaced->inodes.ids[i]);
        if (held)
            held->displaced = true;
    }
    pthread_mutex_unlock(&tree->lock);
    if (error)
        displaced_names_free(displaced);
    buffer_free(&rewriting.changes);
    map_free_with_values(&rewriting.leaving);
    return error;
}
