/* The tree of a compacted archive. It is the old one, changed in memory, so every number stays. */
#include "audit/private.h"

enum { REFUGE_MODE = S_IFDIR | S_IRWXU }; /* Its files may come from private folders. */

int holding_copied(struct audit *audit, const struct holding *holding, struct state *state)
{
    struct ranges readable = {0}, unreadable = {0};
    struct content *content;

    *state = holding->state;
    state->manifest = holding->new_manifest;
    state->source = holding->new_source;
    state_stamp(state);
    if (!holding->lost)
        return 0;
    int error = content_share(&audit->tree->shelf, audit->store, &holding->state, &content);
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
static int inode_place(struct names *names, struct path *parent, char *name, struct inode *inode)
{
    struct path spare = {.id = names->next_path, .parent = parent, .name = name};
    struct path *path = path_child(names, parent, name);
    struct buffer changes = {0};

    inode->ino = names->next_ino;
    change_inode(&changes, inode, NULL, false);
    change_bind(&changes, path ? path : &spare, inode, clock_ns(CLOCK_REALTIME));
    return changes_apply(names, &changes);
}

static int refuge_add(struct audit *audit, const struct holding *holding)
{
    struct names *names = audit->tree->names;
    struct inode folder = {.attrs = names->root->inode->attrs}, file = {.attrs = holding->attrs};
    char name[NAME_SIZE_MAX + 1];
    int error = 0;

    folder.attrs.mode = REFUGE_MODE;
    if (!path_is_folder(path_child(names, names->root, audit->refuge)))
        error = inode_place(names, names->root, audit->refuge, &folder);
    if (!error)
        error = holding_copied(audit, holding, &file.state);
    holding_refuge_name(holding, name);
    return error ? error
                 : inode_place(names, path_child(names, names->root, audit->refuge), name, &file);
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
        const struct holding *holding = &audit->holdings[i];
        struct path *path = holding->path;
        if (holding->partly_readable)
            error = refuge_add(audit, holding);
        if (!path)
            continue;
        if (!holding->lost) {
            struct state *state = holding->current ? &path->inode->state
                                                   : &path_retired(path, holding->number)->state;
            state->manifest = holding->new_manifest;
            state->source = holding->new_source;
        } else if (holding->current) {
            change_path(&drops, path, 0, 0, path->next);
        } else {
            change_forget(&drops, path, holding->number);
        }
    }
    if (!error)
        error = changes_apply(names, &drops);
    buffer_free(&drops);
    numbers_mend(names);
    return error;
}
