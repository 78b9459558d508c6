/* What each commit did, by path. The commits are replayed on names of their own, and the paths that
 * one mentions are compared before and after. */
#include "audit/private.h"

/* A path as it was before a commit. */
struct path_before {
    uint64_t id;
    char *path; /* NULL if it is yet to be made. */
    uint64_t ino, number, stamp, lineage, size;
    struct attrs attrs;
    bool moves;    /* With all below it. */
    bool reported; /* As the old place of something renamed. */
};

struct event_walk {
    struct log *log;
    epochfs_event_fn *each;
    void *context;
    struct commit *commits; /* Newest first. Their changes lie in `changes`, in that order. */
    size_t commit_count, commit_capacity;
    struct buffer changes, scratch;

    _Atomic uint64_t clock;
    struct names *names;
    const struct commit *commit;
    struct path_before *befores;
    size_t before_count, before_capacity;
    struct map noted; /* By id. */
};

static int report(struct event_walk *walk, const struct path *path, struct epochfs_event event)
{
    char *text = path ? path_text(path) : NULL;

    if (path && !text)
        return fail_memory();
    event.commit = walk->commit->sequence;
    event.time = walk->commit->time;
    event.path = path ? text : event.path;
    int error = walk->each(walk->context, &event);
    free(text);
    return error;
}

static int before_add(struct event_walk *walk, uint64_t id, bool moves)
{
    const struct path *path = map_get(&walk->names->paths, id);
    const struct inode *inode = path ? path->inode : NULL;
    struct path_before before = {.id = id, .moves = moves};

    for (size_t i = 0; moves && i < walk->before_count; i++)
        walk->befores[i].moves |= walk->befores[i].id == id;
    if (id == PATH_ROOT || map_get(&walk->noted, id))
        return 0;
    if (array_reserve(&walk->befores, &walk->before_capacity, walk->before_count + 1,
                      sizeof before) ||
        map_add(&walk->noted, id, walk) || (path && !(before.path = path_text(path))))
        return fail_memory();
    if (inode) {
        before.ino = inode->ino;
        before.number = path->number;
        before.stamp = inode->state.stamp;
        before.lineage = inode->lineage;
        before.size = inode->state.size;
        before.attrs = inode->attrs;
    }
    walk->befores[walk->before_count++] = before;
    return 0;
}

/* Notes the paths that a change may alter, and reports at once what only alters history. */
static int change_note(struct event_walk *walk, unsigned type, const struct fields *fields)
{
    uint64_t id = field_number(fields, FIELD_ID);
    const struct path *path = map_get(&walk->names->paths, id);
    const struct inode *inode = map_get(&walk->names->inodes, id);
    struct epochfs_event event = {.type = S_IFREG, .number = field_number(fields, FIELD_NUMBER)};
    const struct version *version = path ? path_retired(path, event.number) : NULL;
    int error = 0;

    switch (type) {
    case CHANGE_INODE:
        for (path = inode ? inode->paths : NULL; path && !error; path = path->next_link)
            error = before_add(walk, path->id, false);
        return error;
    case CHANGE_VERSION:
        event.action = EPOCHFS_LOG_PARKED;
        event.size = field_number(fields, FIELD_SIZE);
        if (field_number(fields, FIELD_CONTINUES))
            return 0;
        if (version && field_number(fields, FIELD_THINNED)) {
            event.action = EPOCHFS_LOG_THINNED;
            return report(walk, path, event);
        }
        return path && event.number != path->number ? report(walk, path, event) : 0;
    case CHANGE_FORGET:
        event.action = EPOCHFS_LOG_PRUNED;
        event.size = version ? version->state.size : 0;
        return version ? report(walk, path, event) : 0;
    case CHANGE_SWAP:
        error = before_add(walk, field_number(fields, FIELD_NEXT), true);
        return error ? error : before_add(walk, id, true);
    case CHANGE_MOVE:
    case CHANGE_PATH:
        return before_add(walk, id, type == CHANGE_MOVE);
    default:
        return 0;
    }
}

static int changes_note(struct event_walk *walk, struct cursor in)
{
    int error = 0;

    while (in.left && !error) {
        struct fields fields;
        struct cursor bytes;
        unsigned type = change_take(&in, &bytes);
        if (type && fields_parse(bytes, &fields)) /* Applying it will refuse or skip any other. */
            error = change_note(walk, type, &fields);
    }
    return error;
}

/* Where the path is now. A moved folder may have been joined with the history at its new name. */
static const struct path *before_path(const struct event_walk *walk,
                                      const struct path_before *before)
{
    const struct path *path = map_get(&walk->names->paths, before->id);
    const struct inode *inode = map_get(&walk->names->inodes, before->ino);

    return !path && before->moves && inode ? inode->paths : path;
}

static bool before_left(const struct event_walk *walk, const struct path_before *before)
{
    const struct path *path = before_path(walk, before);

    return before->ino &&
           (before->moves || !path || !path->inode || path->inode->ino != before->ino);
}

static bool attrs_differ(const struct attrs *a, const struct attrs *b)
{
    return a->mode != b->mode || a->uid != b->uid || a->gid != b->gid ||
           (!S_ISDIR(a->mode) && a->mtime != b->mtime);
}

/* Reports how the inode at a path came to be there, or what changed about it. */
static int arrival_report(struct event_walk *walk, const struct path_before *before,
                          const struct path *path)
{
    const struct inode *inode = path->inode;
    struct epochfs_event event = {
        .type = inode->attrs.mode & S_IFMT, .number = path->number, .size = inode->state.size};
    bool arrived = before->moves || inode->ino != before->ino;
    bool recoded = inode->lineage == before->lineage && inode->state.size == before->size;

    for (size_t i = 0; arrived && !event.from && i < walk->before_count; i++) {
        struct path_before *old = &walk->befores[i];
        if (old->ino == inode->ino && !old->reported && before_left(walk, old)) {
            old->reported = true;
            event.from = old->path;
        }
    }
    if (event.from)
        event.action = EPOCHFS_LOG_RENAMED;
    else if (!before->ino)
        event.action = EPOCHFS_LOG_ADDED;
    else if (arrived && path->number == before->number && inode->state.thinned)
        event.action = EPOCHFS_LOG_THINNED;
    else if (arrived || path->number != before->number)
        event.action = EPOCHFS_LOG_REPLACED;
    else if (inode->state.stamp != before->stamp && !recoded)
        event.action = EPOCHFS_LOG_WRITTEN;
    else if (attrs_differ(&inode->attrs, &before->attrs))
        event.action = EPOCHFS_LOG_TOUCHED;
    else
        return 0;
    return report(walk, path, event);
}

static int changed_paths_report(struct event_walk *walk)
{
    int error = 0;

    for (size_t i = 0; i < walk->before_count && !error; i++) {
        const struct path *path = before_path(walk, &walk->befores[i]);
        if (path && path->inode)
            error = arrival_report(walk, &walk->befores[i], path);
    }
    for (size_t i = 0; i < walk->before_count && !error; i++) {
        const struct path_before *before = &walk->befores[i];
        const struct path *path = before_path(walk, before);
        if (before->ino && !before->reported && !(path && path->inode))
            error = report(walk, NULL,
                           (struct epochfs_event){.action = EPOCHFS_LOG_REMOVED,
                                                  .path = before->path,
                                                  .type = before->attrs.mode & S_IFMT,
                                                  .number = before->number,
                                                  .size = before->size});
    }
    return error;
}

static int changes_apply(struct event_walk *walk, struct cursor changes)
{
    int error = log_read_features(walk->log, changes);

    if (error)
        return error;
    error = names_apply(walk->names, changes, APPLY_LOGGED);
    return error ? fail(error, "%s: %s", log_path(walk->log), error_text()) : 0;
}

static int commit_report(struct event_walk *walk, struct cursor changes)
{
    int error = changes_note(walk, changes);

    if (!error)
        error = changes_apply(walk, changes);
    if (!error)
        error = changed_paths_report(walk);
    while (walk->before_count)
        free(walk->befores[--walk->before_count].path);
    map_free(&walk->noted);
    return error;
}

/* Reads back to the first commit, or fails at one that is pruned or damaged. */
static int commits_read(struct event_walk *walk)
{
    struct commit commit = log_head(walk->log);
    int error = 0;

    for (struct ref next = commit.ref; next.offset && !error; next = commit.parent) {
        error = log_read_commit(walk->log, next, &walk->scratch, &commit, NULL);
        if (error || !(commit.changes.left || commit.index.offset))
            continue;
        if (commit.changes.left)
            buffer_put(&walk->changes, commit.changes.data, commit.changes.left);
        if (buffer_status(&walk->changes) ||
            ARRAY_APPEND(walk->commits, walk->commit_count, walk->commit_capacity, commit))
            return fail_memory();
    }
    return error;
}

/* Unless `whole`, the first commits are gone, and the walk starts at the oldest index. */
static int commits_report(struct event_walk *walk, bool whole)
{
    size_t at = walk->changes.size;
    int error = 0;

    for (size_t i = walk->commit_count; i-- > 0 && !error;) {
        const struct commit *commit = walk->commit = &walk->commits[i];
        struct buffer *index = &walk->scratch;
        at -= commit->changes.left;
        if (whole && commit->changes.left) {
            error = commit_report(walk, cursor_over(walk->changes.data + at, commit->changes.left));
        } else if (!whole && commit->index.offset) {
            whole = !log_read_blob(walk->log, commit->index, RECORD_INDEX, index, NULL);
            error = whole ? changes_apply(walk, cursor_over(index->data, index->size)) : 0;
        }
    }
    return error;
}

int audit_events(struct tree *tree, epochfs_event_fn *each, void *context)
{
    struct event_walk walk = {.each = each, .context = context};
    struct failure loss = {0};

    if (tree->count > 1)
        return fail(-EINVAL, "each of the merged archives has a log of its own");
    pthread_mutex_lock(&tree->lock);
    struct store *store = store_ref(tree->archives[0].store);
    pthread_mutex_unlock(&tree->lock);
    walk.log = store_log(store);

    int error = commits_read(&walk);
    bool whole = !error;
    if (error == -EDAMAGED)
        failure_keep(&loss, fail(error, "%s. Commits before it are not shown", error_text()));
    if (whole || error == -EDAMAGED || error == -ESTALE)
        error = names_new(&walk.clock, 0, &walk.names);
    if (!error)
        error = commits_report(&walk, whole);
    names_free(walk.names);
    free(walk.commits);
    free(walk.befores);
    buffer_free(&walk.changes);
    buffer_free(&walk.scratch);
    store_unref(store);
    return error ? error : failure_raise(&loss);
}
