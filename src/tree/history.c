/* Paths and their versions, as the views see them. */
#include "tree/private.h"

static uint64_t record_number(const struct path *path, uint64_t number)
{
    size_t at = path_version_index(path, number);
    bool after_current = path_has_current(path) && path->number < number;

    return number + (at ? path->versions[at - 1].surplus : 0) +
           (after_current ? max_u64(path->inode->state.checkpoints, 1) - 1 : 0);
}

/* `inode` is given for the current version. */
static void version_describe(const struct path *path, const struct version *version,
                             const struct inode *inode, struct version_info *info)
{
    const struct state *state = &version->state;

    *info = (struct version_info){
        .number = version->number,
        .stamp = state->stamp,
        .lineage = version->lineage,
        .size = state->size,
        .allocated = state->size - state->holes,
        .mode = version->attrs.mode,
        .uid = version->attrs.uid,
        .gid = version->attrs.gid,
        .mtime = time_from(version->attrs.mtime),
        .checkpoints = state->checkpoints,
        .record = record_number(path, version->number),
        .incomplete = state->incomplete,
        .thinned = state->thinned,
        .unclosed = inode && inode->draft && inode->draft->close == CLOSE_COMMITTED,
        .source =
            state->source.offset ? state_from_manifest(state->source, state->origin).stamp : 0,
    };
    if (!inode)
        info->retired = version->attrs.ctime > 0 ? version->attrs.ctime : 1;
}

static void path_describe(const struct path *path, struct path_info *info)
{
    const struct inode *inode = path->inode;

    info->id = path->id;
    info->parent = path->parent ? path->parent->id : 0;
    memcpy(info->name, path->name, strlen(path->name) + 1);
    info->ino = inode ? inode->ino : 0;
    info->mode = inode ? inode->attrs.mode : 0;
    info->writing = inode && inode->draft && inode->draft->close != CLOSE_DONE;
    info->has_children = !list_empty(&path->children);
    info->children = path->child_count;
    info->has_current = path_has_current(path);
    info->versions = path->count + info->has_current;
    info->current = (struct version_info){0};
    info->generation = path->generation;
    if (info->has_current) {
        struct version current = path_current(path);
        version_describe(path, &current, inode, &info->current);
    }
}

/* Takes the lock, also when it fails. */
static int path_lock(struct tree *tree, uint64_t id, struct path **path)
{
    pthread_mutex_lock(&tree->lock);
    *path = map_get(&tree->names->paths, id);
    return *path ? 0 : fail_plain(-ENOENT);
}

int path_get(struct tree *tree, uint64_t id, struct path_info *info)
{
    struct path *path;

    int error = path_lock(tree, id, &path);
    if (!error)
        path_describe(path, info);
    return tree_unlock(tree, error);
}

int path_lookup(struct tree *tree, uint64_t parent, const char *name, struct path_info *info)
{
    struct path *path;

    int error = path_lock(tree, parent, &path);
    if (!error && !(path = path_child(tree->names, path, name)))
        error = fail_plain(-ENOENT);
    if (!error)
        path_describe(path, info);
    return tree_unlock(tree, error);
}

int path_list(struct tree *tree, uint64_t parent, path_fn *each, void *context)
{
    struct path_info info;
    struct path *path;

    int error = path_lock(tree, parent, &path);
    if (error)
        return tree_unlock(tree, error);
    for (struct list *link = path->children.next; link != &path->children && !error;
         link = link->next) {
        path_describe(CONTAINER_OF(link, struct path, sibling), &info);
        error = each(context, &info);
    }
    return tree_unlock(tree, error);
}

int path_list_changed(struct tree *tree, uint64_t parent, uint64_t since, struct path_info *info,
                      path_fn *each, void *context)
{
    struct path_info child_info;
    struct path *path;

    int error = path_lock(tree, parent, &path);
    if (error)
        return tree_unlock(tree, error);
    path_describe(path, info);
    for (struct list *link = path->changed.previous; link != &path->changed && !error;
         link = link->previous) {
        const struct path *child = CONTAINER_OF(link, struct path, changed_link);
        if (child->generation <= since)
            break;
        path_describe(child, &child_info);
        error = each(context, &child_info);
    }
    return tree_unlock(tree, error);
}

/* Describes one of all the versions by rising number. The current one need not be the last. */
static void version_describe_at(const struct path *path, size_t index, struct version_info *info)
{
    size_t current_at = path_has_current(path) ? path_version_index(path, path->number) : SIZE_MAX;

    if (index == current_at) {
        struct version current = path_current(path);
        version_describe(path, &current, path->inode, info);
    } else {
        version_describe(path, &path->versions[index - (index > current_at)], NULL, info);
    }
}

static int versions_visit(struct tree *tree, uint64_t id, bool backward, version_fn *each,
                          void *context)
{
    struct version_info info;
    struct path *path;

    int error = path_lock(tree, id, &path);
    size_t count = error ? 0 : path->count + path_has_current(path);
    for (size_t i = 0; i < count && !error; i++) {
        version_describe_at(path, backward ? count - 1 - i : i, &info);
        error = each(context, &info);
    }
    return tree_unlock(tree, error);
}

int path_versions(struct tree *tree, uint64_t id, version_fn *each, void *context)
{
    return versions_visit(tree, id, false, each, context);
}

int path_versions_backward(struct tree *tree, uint64_t id, version_fn *each, void *context)
{
    return versions_visit(tree, id, true, each, context);
}

int path_version_by_record(struct tree *tree, uint64_t id, uint64_t record,
                           struct version_info *info)
{
    struct path *path;

    int error = path_lock(tree, id, &path);
    size_t low = 0, high = error ? 0 : path->count + path_has_current(path);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        version_describe_at(path, middle, info);
        if (info->record <= record)
            low = middle + 1;
        else
            high = middle;
    }
    if (low)
        version_describe_at(path, low - 1, info);
    return tree_unlock(tree, low ? 0 : fail_plain(-ENOENT));
}

struct version_query {
    uint64_t id, number;
    bool source;
    struct version_info *info; /* Optional. */
};

static int version_state(struct tree *tree, void *context, struct state *state)
{
    const struct version_query *query = context;
    const struct path *path = map_get(&tree->names->paths, query->id);
    bool current = path && path_has_current(path) && path->number == query->number;
    const struct version *retired = path ? path_retired(path, query->number) : NULL;

    if (!current && !retired)
        return fail_plain(-ENOENT);
    struct version version = current ? path_current(path) : *retired;
    if (query->source && !version.state.source.offset)
        return fail_plain(-ENOENT);
    *state = query->source ? state_from_manifest(version.state.source, version.state.origin)
                           : version.state;
    if (query->info)
        version_describe(path, &version, current ? path->inode : NULL, query->info);
    return 0;
}

int path_version(struct tree *tree, uint64_t id, uint64_t number, struct version_info *info)
{
    struct version_query query = {id, number, false, info};
    struct state unused;

    pthread_mutex_lock(&tree->lock);
    return tree_unlock(tree, version_state(tree, &query, &unused));
}

static int version_content(struct tree *tree, struct version_query query, struct content **content)
{
    int error = archives_note_prunes(tree);

    return error ? error : tree_content(tree, version_state, &query, false, content);
}

int tree_version_content(struct tree *tree, uint64_t id, uint64_t number, struct version_info *info,
                         struct content **content)
{
    return version_content(tree, (struct version_query){id, number, false, info}, content);
}

static int version_open(struct tree *tree, struct version_query query, struct file **result)
{
    struct content *content;
    int error = version_content(tree, query, &content);

    return error ? error : file_open_content(tree, content, result);
}

int file_open_version(struct tree *tree, uint64_t id, uint64_t number, struct version_info *info,
                      struct file **file)
{
    return version_open(tree, (struct version_query){id, number, false, info}, file);
}

int file_open_source(struct tree *tree, uint64_t id, uint64_t number, struct file **file)
{
    return version_open(tree, (struct version_query){id, number, true, NULL}, file);
}
