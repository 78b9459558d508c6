/* What each commit did, by path. The commits are replayed on names of their own, and the paths that
 * one mentions are compared before and after. */
#include "tree/private.h"

#include <stdlib.h>

/* A path as it was before a commit. */
struct sight {
    uint64_t id;
    char *path; /* NULL if it is yet to be made. */
    uint64_t ino, number, stamp, size;
    struct attrs attrs;
    bool moves; /* With all below it. */
    bool told;  /* As the old place of something renamed. */
};

struct telling {
    struct log *log;
    epochfs_event_fn *each;
    void *context;
    struct commit *commits; /* Newest first. Their changes lie in `changes`, in that order. */
    size_t commit_count, commit_capacity;
    struct buffer changes, scratch;

    _Atomic uint64_t clock;
    struct names *names;
    const struct commit *commit;
    struct sight *sights;
    size_t sight_count, sight_capacity;
    struct map sighted; /* By id. */
};

static int tell(struct telling *telling, const struct path *path, struct epochfs_event event)
{
    char *text = path ? path_text(path) : NULL;

    if (path && !text)
        return fail_memory();
    event.commit = telling->commit->sequence;
    event.time = telling->commit->time;
    event.path = path ? text : event.path;
    int error = telling->each(telling->context, &event);
    free(text);
    return error;
}

static int sight_add(struct telling *telling, uint64_t id, bool moves)
{
    const struct path *path = map_get(&telling->names->paths, id);
    const struct inode *inode = path ? path->inode : NULL;
    struct sight sight = {.id = id, .moves = moves};

    for (size_t i = 0; moves && i < telling->sight_count; i++)
        telling->sights[i].moves |= telling->sights[i].id == id;
    if (id == PATH_ROOT || map_get(&telling->sighted, id))
        return 0;
    if (array_reserve(&telling->sights, &telling->sight_capacity, telling->sight_count + 1,
                      sizeof sight) ||
        map_add(&telling->sighted, id, telling) || (path && !(sight.path = path_text(path))))
        return fail_memory();
    if (inode) {
        sight.ino = inode->ino;
        sight.number = path->number;
        sight.stamp = inode->state.stamp;
        sight.size = inode->state.size;
        sight.attrs = inode->attrs;
    }
    telling->sights[telling->sight_count++] = sight;
    return 0;
}

/* Notes the paths that a change may alter, and tells at once of what only alters history. */
static int change_look(struct telling *telling, unsigned type, const struct fields *fields)
{
    uint64_t id = field_number(fields, FIELD_ID);
    const struct path *path = map_get(&telling->names->paths, id);
    const struct inode *inode = map_get(&telling->names->inodes, id);
    struct epochfs_event event = {.type = S_IFREG, .number = field_number(fields, FIELD_NUMBER)};
    const struct version *version = path ? path_retired(path, event.number) : NULL;
    int error = 0;

    switch (type) {
    case CHANGE_INODE:
        for (path = inode ? inode->paths : NULL; path && !error; path = path->next_link)
            error = sight_add(telling, path->id, false);
        return error;
    case CHANGE_VERSION:
        event.action = EPOCHFS_LOG_PARKED;
        event.size = field_number(fields, FIELD_SIZE);
        return path && event.number != path->number ? tell(telling, path, event) : 0;
    case CHANGE_FORGET:
        event.action = EPOCHFS_LOG_PRUNED;
        event.size = version ? version->state.size : 0;
        return version ? tell(telling, path, event) : 0;
    case CHANGE_SWAP:
        error = sight_add(telling, field_number(fields, FIELD_NEXT), true);
        return error ? error : sight_add(telling, id, true);
    case CHANGE_MOVE:
    case CHANGE_PATH:
        return sight_add(telling, id, type == CHANGE_MOVE);
    default:
        return 0;
    }
}

static int changes_look(struct telling *telling, struct cursor in)
{
    int error = 0;

    while (in.left && !error) {
        struct fields fields;
        uint8_t type = cursor_u8(&in);
        size_t size = cursor_u16(&in);
        const uint8_t *bytes = cursor_take(&in, size);
        if (in.failed || !fields_parse(cursor_over(bytes, size), &fields))
            break; /* Applying it will say so. */
        error = change_look(telling, type, &fields);
    }
    return error;
}

/* Where the path is now. A moved folder may have been poured into the history at its new place. */
static const struct path *sight_path(const struct telling *telling, const struct sight *sight)
{
    const struct path *path = map_get(&telling->names->paths, sight->id);
    const struct inode *inode = map_get(&telling->names->inodes, sight->ino);

    return !path && sight->moves && inode ? inode->paths : path;
}

static bool sight_left(const struct telling *telling, const struct sight *sight)
{
    const struct path *path = sight_path(telling, sight);

    return sight->ino && (sight->moves || !path || !path->inode || path->inode->ino != sight->ino);
}

static bool attrs_differ(const struct attrs *a, const struct attrs *b)
{
    return a->mode != b->mode || a->uid != b->uid || a->gid != b->gid ||
           (!S_ISDIR(a->mode) && a->mtime != b->mtime);
}

/* Tells of what stands at a path now. */
static int arrival_tell(struct telling *telling, const struct sight *sight, const struct path *path)
{
    const struct inode *inode = path->inode;
    struct epochfs_event event = {
        .type = inode->attrs.mode & S_IFMT, .number = path->number, .size = inode->state.size};
    bool arrived = sight->moves || inode->ino != sight->ino;

    for (size_t i = 0; arrived && !event.from && i < telling->sight_count; i++) {
        struct sight *old = &telling->sights[i];
        if (old->ino == inode->ino && !old->told && sight_left(telling, old)) {
            old->told = true;
            event.from = old->path;
        }
    }
    if (event.from)
        event.action = EPOCHFS_LOG_RENAMED;
    else if (!sight->ino)
        event.action = EPOCHFS_LOG_ADDED;
    else if (arrived || path->number != sight->number)
        event.action = EPOCHFS_LOG_REPLACED;
    else if (inode->state.stamp != sight->stamp)
        event.action = EPOCHFS_LOG_WRITTEN;
    else if (attrs_differ(&inode->attrs, &sight->attrs))
        event.action = EPOCHFS_LOG_TOUCHED;
    else
        return 0;
    return tell(telling, path, event);
}

static int sights_tell(struct telling *telling)
{
    int error = 0;

    for (size_t i = 0; i < telling->sight_count && !error; i++) {
        const struct path *path = sight_path(telling, &telling->sights[i]);
        if (path && path->inode)
            error = arrival_tell(telling, &telling->sights[i], path);
    }
    for (size_t i = 0; i < telling->sight_count && !error; i++) {
        const struct sight *sight = &telling->sights[i];
        const struct path *path = sight_path(telling, sight);
        if (sight->ino && !sight->told && !(path && path->inode))
            error = tell(telling, NULL,
                         (struct epochfs_event){.action = EPOCHFS_LOG_REMOVED,
                                                .path = sight->path,
                                                .type = sight->attrs.mode & S_IFMT,
                                                .number = sight->number,
                                                .size = sight->size});
    }
    return error;
}

static int changes_apply(struct telling *telling, struct cursor changes)
{
    int error = names_apply(telling->names, changes, APPLY_LOGGED);

    return error ? fail(error, "%s: %s", log_path(telling->log), error_text()) : 0;
}

static int commit_tell(struct telling *telling, struct cursor changes)
{
    int error = changes_look(telling, changes);

    if (!error)
        error = changes_apply(telling, changes);
    if (!error)
        error = sights_tell(telling);
    while (telling->sight_count)
        free(telling->sights[--telling->sight_count].path);
    map_free(&telling->sighted);
    return error;
}

/* Reads back to the first commit, or fails at one that is pruned or damaged. */
static int commits_read(struct telling *telling)
{
    struct commit commit = log_head(telling->log);
    int error = 0;

    for (struct ref next = commit.ref; next.offset && !error; next = commit.parent) {
        error = log_read_commit(telling->log, next, &telling->scratch, &commit, NULL);
        if (error || !(commit.changes.left || commit.index.offset))
            continue;
        if (commit.changes.left)
            buffer_put(&telling->changes, commit.changes.data, commit.changes.left);
        if (buffer_status(&telling->changes) ||
            array_reserve(&telling->commits, &telling->commit_capacity, telling->commit_count + 1,
                          sizeof commit))
            return fail_memory();
        telling->commits[telling->commit_count++] = commit;
    }
    return error;
}

/* Unless `whole`, the first commits are gone, and the telling starts at the oldest index. */
static int commits_tell(struct telling *telling, bool whole)
{
    size_t at = telling->changes.size;
    int error = 0;

    for (size_t i = telling->commit_count; i-- > 0 && !error;) {
        const struct commit *commit = telling->commit = &telling->commits[i];
        struct buffer *index = &telling->scratch;
        at -= commit->changes.left;
        if (whole && commit->changes.left) {
            error =
                commit_tell(telling, cursor_over(telling->changes.data + at, commit->changes.left));
        } else if (!whole && commit->index.offset) {
            whole = !log_read_blob(telling->log, commit->index, RECORD_INDEX, index, NULL);
            error = whole ? changes_apply(telling, cursor_over(index->data, index->size)) : 0;
        }
    }
    return error;
}

int tree_log(struct tree *tree, epochfs_event_fn *each, void *context)
{
    struct telling telling = {.each = each, .context = context};
    struct failure loss = {0};

    if (tree->count > 1)
        return fail(-EINVAL, "each of the merged archives has a log of its own");
    pthread_mutex_lock(&tree->lock);
    struct store *store = store_ref(tree->members[0].store);
    pthread_mutex_unlock(&tree->lock);
    telling.log = store_log(store);

    int error = commits_read(&telling);
    bool whole = !error;
    if (error == -EDAMAGED)
        failure_keep(&loss, fail(error, "%s. Commits before it are not shown", error_text()));
    if (whole || error == -EDAMAGED || error == -ESTALE)
        error = names_new(&telling.clock, 0, &telling.names);
    if (!error)
        error = commits_tell(&telling, whole);
    names_free(telling.names);
    free(telling.commits);
    free(telling.sights);
    buffer_free(&telling.changes);
    buffer_free(&telling.scratch);
    store_unref(store);
    return error ? error : failure_raise(&loss);
}
