/* The tree of a compacted archive. It is the old one, changed in memory, so every number stays. */
#include "audit/private.h"

enum { LOST_FOUND_MODE = S_IFDIR | S_IRWXU }; /* Its files may come from private folders. */

int version_copied(struct audit *audit, const struct audited_version *audited, struct state *state)
{
    struct ranges readable = {0}, unreadable = {0};
    struct content *content;

    *state = audited->state;
    state->manifest = audited->new_manifest;
    state->source = audited->new_source;
    state_stamp(state);
    if (!audited->lost)
        return 0;
    int error = content_share(&audit->tree->contents, audit->store, &audited->state, &content);
    if (error)
        return error;
    error = audit_sort_bytes(audit, content, &readable, &unreadable);
    state->holes = state->size - ranges_size(&readable);
    for (size_t i = 0; i < content->span_count; i++)
        state->incomplete |= ranges_overlap(&unreadable, content->spans[i].offset,
                                            content->spans[i].offset + content->spans[i].length);
    content_unref(content);
    ranges_free(&readable);
    ranges_free(&unreadable);
    return error;
}

/* Applies the changes, and frees them. */
static int changes_apply(struct names *names, struct buffer *changes)
{
    int error = buffer_status(changes);

    if (!error)
        error = names_apply(names, cursor_over(changes->data, changes->size), APPLY_LOGGED);
    buffer_free(changes);
    return error;
}

/* Gives a new inode a name that has none. */
static int inode_name(struct names *names, struct path *parent, char *name, struct inode *inode)
{
    struct path planned = {.id = names->next_path, .parent = parent, .name = name};
    struct path *path = path_child(names, parent, name);
    struct buffer changes = {0};

    inode->ino = names->next_ino;
    change_inode(&changes, inode, NULL, false);
    change_bind(&changes, path ? path : &planned, inode, clock_ns(CLOCK_REALTIME));
    return changes_apply(names, &changes);
}

static int lost_found_add(struct audit *audit, const struct audited_version *audited)
{
    struct names *names = audit->tree->names;
    struct inode folder = {.attrs = names->root->inode->attrs}, file = {.attrs = audited->attrs};
    char name[NAME_SIZE_MAX + 1];
    int error = 0;

    folder.attrs.mode = LOST_FOUND_MODE;
    if (!path_is_folder(path_child(names, names->root, audit->lost_found)))
        error = inode_name(names, names->root, audit->lost_found, &folder);
    if (!error)
        error = version_copied(audit, audited, &file.state);
    lost_found_name(audited, name);
    return error
               ? error
               : inode_name(names, path_child(names, names->root, audit->lost_found), name, &file);
}

/* After a loss, a path may have missed the change that went with retiring a version. */
static void numbers_mend(struct names *names)
{
    for (struct path *path = names->root; path; path = path_after(path, names->root)) {
        if (path->count)
            path->next = max_u64(path->next, path->versions[path->count - 1].number + 1);
        if (path_has_current(path) && path_retired(path, path->number))
            path->number = path->next++;
    }
}

int names_carry_over(struct audit *audit)
{
    struct names *names = audit->tree->names;
    struct buffer drops = {0};
    int error = 0;

    names->root->inode->logged = true;
    for (size_t i = 0; i < audit->count && !error; i++) {
        const struct audited_version *audited = &audit->versions[i];
        struct path *path = audited->path;
        if (audited->partly_readable)
            error = lost_found_add(audit, audited);
        if (!path)
            continue;
        if (!audited->lost) {
            struct state *state = audited->current ? &path->inode->state
                                                   : &path_retired(path, audited->number)->state;
            state->manifest = audited->new_manifest;
            state->source = audited->new_source;
        } else if (audited->current) {
            change_path(&drops, path, 0, 0, path->next);
        } else {
            change_forget(&drops, path, audited->number);
        }
    }
    if (!error)
        error = changes_apply(names, &drops);
    buffer_free(&drops);
    numbers_mend(names);
    return error;
}
