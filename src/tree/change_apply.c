/* What each change does to the tree. Changes come from the disk, so each is checked first. */
#include "tree/namespace.h"

struct change {
    struct names *names;
    enum apply_mode mode;
    struct fields fields;
    uint64_t id;
    struct path *path; /* The one with that id, if any. */
};

#define fail_change(change)                                                                        \
    fail(-EDAMAGED, "a change to number %" PRIu64 " does not fit the tree", (change)->id)

static uint64_t number_of(const struct change *change, enum change_field tag)
{
    return field_number(&change->fields, tag);
}

static struct attrs attrs_take(const struct change *change)
{
    return (struct attrs){
        .atime = (int64_t)number_of(change, FIELD_ATIME),
        .mtime = (int64_t)number_of(change, FIELD_MTIME),
        .ctime = (int64_t)number_of(change, FIELD_CTIME),
        .mode = (uint32_t)number_of(change, FIELD_MODE) & (S_IFMT | ALLPERMS),
        .uid = (uint32_t)number_of(change, FIELD_UID),
        .gid = (uint32_t)number_of(change, FIELD_GID),
    };
}

/* The tail is the front of the one `before`, and then new bytes. */
static int tail_take(const struct change *change, const struct state *before, struct state *state)
{
    struct cursor added = field_bytes(&change->fields, FIELD_TAIL);
    uint64_t kept = number_of(change, FIELD_TAIL_KEPT);

    if (kept > TAIL_MAX || kept + added.left > min_u64(TAIL_MAX, state->size))
        return fail_change(change);
    if (kept && (!before || kept > before->tail_size ||
                 hash_crc(0, before->tail, kept) != number_of(change, FIELD_TAIL_SUM))) {
        state->unreadable = EDAMAGED;
        return change->mode == APPLY_AFTER_LOSS ? 0 : fail_change(change);
    }
    if (!(kept + added.left))
        return 0;
    state->tail = malloc(kept + added.left);
    if (!state->tail)
        return fail_memory();
    if (kept)
        memcpy(state->tail, before->tail, kept);
    memcpy(state->tail + kept, added.data, added.left);
    state->tail_size = (uint16_t)(kept + added.left);
    return 0;
}

static int state_take(const struct change *change, const struct state *before, struct state *state)
{
    *state = (struct state){
        .size = number_of(change, FIELD_SIZE),
        .holes = number_of(change, FIELD_HOLES),
        .checkpoints = number_of(change, FIELD_CHECKPOINTS),
        .incomplete = number_of(change, FIELD_INCOMPLETE),
        .thinned = number_of(change, FIELD_THINNED) & MARKS_ALL,
        .manifest = field_ref(&change->fields, FIELD_MANIFEST),
        .source = field_ref(&change->fields, FIELD_SOURCE),
        .origin = change->names->origin,
    };
    if (state->size > FILE_SIZE_MAX || max_u64(state->holes, state->checkpoints) > state->size)
        return fail_change(change);
    int error = tail_take(change, before, state);
    state_stamp(state);
    return error;
}

static int apply_inode(struct change *change)
{
    struct inode *inode = map_get(&change->names->inodes, change->id);
    struct attrs attrs = attrs_take(change);
    uint32_t type = attrs.mode & S_IFMT;
    struct state state;

    if (inode ? type != (inode->attrs.mode & S_IFMT)
              : type != S_IFREG && type != S_IFDIR && type != S_IFLNK && type != S_IFIFO &&
                    type != S_IFSOCK)
        return fail_change(change);
    int error = state_take(change, inode ? &inode->state : NULL, &state);
    if (error)
        return error;
    if (!inode && !(inode = inode_add(change->names, change->id))) {
        state_free(&state);
        return fail_memory();
    }
    inode->orphan |= !inode->lineage && !inode->links && change->mode == APPLY_AFTER_LOSS;
    if (!inode->lineage || !number_of(change, FIELD_CONTINUES))
        inode->lineage = ++*change->names->clock;
    state_free(&inode->state);
    inode->state = state;
    inode->attrs = attrs;
    inode->logged |= change->mode != APPLY_UNLOGGED;
    inode_touch(change->names, inode);
    return 0;
}

/* Reads where a path is to be. Returns its parent, or NULL if there can be no such place. */
static struct path *location_take(const struct change *change, char name[NAME_SIZE_MAX + 1])
{
    struct cursor in = field_bytes(&change->fields, FIELD_NAME);
    struct path *parent = map_get(&change->names->paths, number_of(change, FIELD_PARENT));

    name[0] = 0;
    if (!name_is_valid((const char *)in.data, in.left))
        return NULL;
    memcpy(name, in.data, in.left);
    name[in.left] = 0;
    return parent && path_depth(parent) < NESTING_MAX ? parent : NULL;
}

static int path_make(struct change *change, bool living)
{
    struct names *names = change->names;
    char given[NAME_SIZE_MAX + 1], lost[NAME_SIZE_MAX + 1];
    struct path *parent = location_take(change, given);
    const char *name = given;

    if (!parent || (living && !path_is_folder(parent)) || path_child(names, parent, name)) {
        snprintf(lost, sizeof lost, "lost-%" PRIu64 "-%.200s", change->id, given);
        name = lost;
        parent = names->root;
        if (change->mode != APPLY_AFTER_LOSS || path_child(names, parent, name))
            return fail_change(change);
    }
    change->path = path_add(names, change->id, parent, name);
    return change->path ? 0 : fail_memory();
}

static bool may_bind(const struct path *path, const struct inode *inode)
{
    if (inode == path->inode)
        return true;
    if (!path->parent || path->living)
        return false;
    return !inode || (path_is_folder(path->parent) &&
                      inode->links < (S_ISDIR(inode->attrs.mode) ? 1 : LINKS_MAX));
}

static int apply_path(struct change *change)
{
    uint64_t ino = number_of(change, FIELD_INO);
    uint64_t number = number_of(change, FIELD_NUMBER), next = number_of(change, FIELD_NEXT);
    struct inode *inode = map_get(&change->names->inodes, ino);

    if ((ino && !inode) || number > next || next >= ID_LIMIT)
        return fail_change(change);
    int error = change->path ? 0 : path_make(change, inode);
    if (error)
        return error;
    if (!may_bind(change->path, inode)) {
        path_mark_unused(change->names, change->path);
        return fail_change(change);
    }
    path_bind(change->names, change->path, inode);
    change->path->number = number;
    change->path->next = next;
    return 0;
}

/* Most paths have one version or none, so the first gets no spare room. */
static int versions_reserve(struct path *path, size_t count)
{
    if (count == 1 && !path->capacity && (path->versions = malloc(sizeof *path->versions)))
        path->capacity = 1;
    return array_reserve(&path->versions, &path->capacity, count, sizeof *path->versions);
}

/* Thinning gives a retired version another state, for the same bytes or for thinned ones. */
static int version_rewrite(struct change *change, struct version *version)
{
    bool same = number_of(change, FIELD_CONTINUES);
    struct state state;

    if (!(same || number_of(change, FIELD_THINNED)) ||
        number_of(change, FIELD_CHECKPOINTS) != version->state.checkpoints)
        return fail_change(change);
    int error = state_take(change, NULL, &state);
    if (error)
        return error;
    state_free(&version->state);
    version->state = state;
    version->lineage = same ? version->lineage : ++*change->names->clock;
    path_touch(change->names, change->path);
    return 0;
}

static int apply_version(struct change *change)
{
    struct path *path = change->path;
    struct version version = {number_of(change, FIELD_NUMBER), .attrs = attrs_take(change)};

    if (!path || !path->parent || !S_ISREG(version.attrs.mode) || version.number >= ID_LIMIT)
        return fail_change(change);
    if (path_retired(path, version.number))
        return version_rewrite(change, path_retired(path, version.number));
    int error = versions_reserve(path, path->count + 1);
    if (!error)
        error = state_take(change, NULL, &version.state);
    if (error)
        return error;
    bool current = path_has_current(path) && path->inode->state.stamp == version.state.stamp &&
                   path->number == version.number;
    version.lineage = current ? path->inode->lineage : ++*change->names->clock;
    size_t at = path_version_index(path, version.number);
    memmove(path->versions + at + 1, path->versions + at, (path->count++ - at) * sizeof version);
    path->versions[at] = version;
    path_count_surplus(path, at);
    path_touch(change->names, path);
    return 0;
}

static int apply_forget(struct change *change)
{
    struct path *path = change->path;
    struct version *version = path ? path_retired(path, number_of(change, FIELD_NUMBER)) : NULL;

    if (!version)
        return fail_change(change);
    state_free(&version->state);
    memmove(version, version + 1,
            (size_t)(path->versions + --path->count - version) * sizeof *version);
    path_count_surplus(path, (size_t)(version - path->versions));
    path_touch(change->names, path);
    path_mark_unused(change->names, path);
    return 0;
}

/* Gives `to` the versions of `from`, after its own, and removes `from`, which has no children. */
static int history_join(struct names *names, struct path *from, struct path *to)
{
    int error = versions_reserve(to, to->count + from->count);
    if (error)
        return error;
    for (size_t i = 0; i < from->count; i++) {
        to->versions[to->count] = from->versions[i];
        to->versions[to->count++].number += to->next;
    }
    path_count_surplus(to, to->count - from->count);
    from->count = 0;
    to->number = to->next + from->number;
    to->next += from->next;
    struct inode *inode = from->inode;
    path_bind(names, from, NULL);
    path_bind(names, to, inode);
    path_remove(names, from);
    return 0;
}

/* Moves a subtree onto one that holds only history. The versions already there keep their numbers.
 */
static int subtree_join(struct names *names, struct path *from, struct path *to)
{
    const struct path *above = from->parent;
    int error = 0;

    while (from != above && !error) {
        if (list_empty(&from->children)) {
            struct path *parent = from->parent;
            error = history_join(names, from, to);
            from = parent;
            to = to->parent;
            continue;
        }
        struct path *child = CONTAINER_OF(from->children.next, struct path, sibling);
        struct path *twin = path_child(names, to, child->name);
        if (twin) {
            from = child;
            to = twin;
        } else {
            error = path_move(names, child, to, child->name);
        }
    }
    return error;
}

static int apply_move(struct change *change)
{
    char name[NAME_SIZE_MAX + 1];
    struct path *path = change->path, *parent = location_take(change, name);

    if (!path_is_folder(path) || !path_is_folder(parent) || path_under(parent, path))
        return fail_change(change);
    struct path *there = path_child(change->names, parent, name);
    if (there && (there == path || there->living))
        return fail_change(change);
    return there ? subtree_join(change->names, path, there)
                 : path_move(change->names, path, parent, name);
}

static int apply_swap(struct change *change)
{
    struct path *first = change->path;
    struct path *second = map_get(&change->names->paths, number_of(change, FIELD_NEXT));
    char name[NAME_SIZE_MAX + 1];

    if (!first || !second || !first->inode || !second->inode ||
        max_u64(path_depth(first->parent ? first->parent : first),
                path_depth(second->parent ? second->parent : second)) >= NESTING_MAX ||
        path_under(first, second) || path_under(second, first))
        return fail_change(change);
    struct path *parent = first->parent;
    snprintf(name, sizeof name, "%s", first->name);
    int error = path_move(change->names, first, second->parent, second->name);
    return error ? error : path_move(change->names, second, parent, name);
}

static int apply_counters(struct change *change)
{
    struct names *names = change->names;

    if (number_of(change, FIELD_INO) >= ID_LIMIT)
        return fail_change(change);
    names->next_path = max_u64(names->next_path, change->id);
    names->next_ino = max_u64(names->next_ino, number_of(change, FIELD_INO));
    return 0;
}

/* A setting bears on how every folder is read, so all of them count as changed. */
static int apply_setting(struct change *change)
{
    struct names *names = change->names;
    struct cursor value = field_bytes(&change->fields, FIELD_VALUE);
    uint64_t which = number_of(change, FIELD_ID), generation = ++*names->clock;
    struct path *path;

    if (which >= SETTING_END)
        return 0;
    buffer_free(&names->settings[which]);
    buffer_put(&names->settings[which], value.data, value.left);
    for (size_t step = 0; (path = map_next(&names->paths, &step));)
        path->generation = generation;
    return buffer_status(&names->settings[which]);
}

static int apply_next(struct change *change, struct cursor *in)
{
    static int (*const appliers[])(struct change *) = {
        [CHANGE_INODE] = apply_inode,       [CHANGE_PATH] = apply_path,
        [CHANGE_VERSION] = apply_version,   [CHANGE_FORGET] = apply_forget,
        [CHANGE_MOVE] = apply_move,         [CHANGE_SWAP] = apply_swap,
        [CHANGE_COUNTERS] = apply_counters,
    };
    struct cursor fields;
    unsigned type = change_take(in, &fields);

    if (type == CHANGE_FEATURE || (type & CHANGE_MAY_SKIP && type != CHANGE_SETTING))
        return 0;
    if (!type || !fields_parse(fields, &change->fields))
        return fail(-EDAMAGED, "a change is malformed");
    if (type == CHANGE_SETTING)
        return apply_setting(change);
    if (type >= COUNT_OF(appliers))
        return fail(-EPROTONOSUPPORT, "changes of type %u need a newer epochfs", type);
    change->id = number_of(change, FIELD_ID);
    if (!change->id || change->id >= ID_LIMIT)
        return fail_change(change);
    change->path = type == CHANGE_INODE ? NULL : map_get(&change->names->paths, change->id);
    return appliers[type](change);
}

/* Applies what fits, and puts in `unfit` the paths and versions that do not. */
static int apply_what_fits(struct change *change, struct cursor changes, struct buffer *unfit)
{
    while (changes.left && !changes.failed) {
        const uint8_t *start = changes.data;
        int error = apply_next(change, &changes);
        if (error && error != -EDAMAGED)
            return error;
        if (error && !changes.failed && (*start == CHANGE_PATH || *start == CHANGE_VERSION))
            buffer_put(unfit, start, (size_t)(changes.data - start));
    }
    return buffer_status(unfit);
}

/* An overwrite retires a version, binds the path, and then sets the inode. If the commit that made
 * the file is lost, each of these fits only once the next one has been applied. */
static int apply_after_loss(struct change *change, struct cursor changes)
{
    struct buffer unfit[3] = {0};
    int error = 0;

    for (size_t i = 0; i < COUNT_OF(unfit) && !error; i++) {
        error = apply_what_fits(change, changes, &unfit[i]);
        changes = cursor_over(unfit[i].data, unfit[i].size);
    }
    for (size_t i = 0; i < COUNT_OF(unfit); i++)
        buffer_free(&unfit[i]);
    return error;
}

int names_apply(struct names *names, struct cursor changes, enum apply_mode mode)
{
    struct change change = {.names = names, .mode = mode};
    int error = 0;

    if (mode == APPLY_AFTER_LOSS)
        error = apply_after_loss(&change, changes);
    while (mode != APPLY_AFTER_LOSS && changes.left && !changes.failed && !error)
        error = apply_next(&change, &changes);
    int swept = names_sweep(names);
    return error ? error : swept;
}
