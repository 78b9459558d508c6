/* Encoding the changes to a tree. A field that is 0 is left out. */
#include "tree/namespace.h"

static size_t change_start(struct buffer *out, enum change_type type, uint64_t id)
{
    size_t start = change_begin(out, type);
    field_put(out, FIELD_ID, id);
    return start;
}

static void number_put(struct buffer *out, enum change_field tag, uint64_t value)
{
    if (value)
        field_put(out, tag, value);
}

static void attrs_put(struct buffer *out, const struct attrs *attrs)
{
    number_put(out, FIELD_MODE, attrs->mode);
    number_put(out, FIELD_UID, attrs->uid);
    number_put(out, FIELD_GID, attrs->gid);
    number_put(out, FIELD_ATIME, (uint64_t)attrs->atime);
    number_put(out, FIELD_MTIME, (uint64_t)attrs->mtime);
    number_put(out, FIELD_CTIME, (uint64_t)attrs->ctime);
}

static void state_put(struct buffer *out, const struct state *state, const struct state *before)
{
    enum { KEPT_MIN = 64 }; /* A shorter tail is written again, so that it stands alone. */
    size_t kept = before && before->tail_size <= state->tail_size ? before->tail_size : 0;

    number_put(out, FIELD_SIZE, state->size);
    number_put(out, FIELD_HOLES, state->holes);
    number_put(out, FIELD_CHECKPOINTS, state->checkpoints);
    number_put(out, FIELD_INCOMPLETE, state->incomplete);
    number_put(out, FIELD_THINNED, state->thinned);
    field_put_ref(out, FIELD_MANIFEST, state->manifest);
    field_put_ref(out, FIELD_SOURCE, state->source);
    if (kept >= KEPT_MIN && !memcmp(before->tail, state->tail, kept)) {
        field_put(out, FIELD_TAIL_KEPT, kept);
        field_put(out, FIELD_TAIL_SUM, hash_crc(0, state->tail, kept));
    } else {
        kept = 0;
    }
    if (state->tail_size > kept)
        field_put_bytes(out, FIELD_TAIL, state->tail + kept, state->tail_size - kept);
}

void change_inode(struct buffer *out, const struct inode *inode, const struct inode *before,
                  bool continues)
{
    size_t start = change_start(out, CHANGE_INODE, inode->ino);

    attrs_put(out, &inode->attrs);
    state_put(out, &inode->state, before ? &before->state : NULL);
    number_put(out, FIELD_CONTINUES, continues && S_ISREG(inode->attrs.mode));
    change_end(out, start);
}

void change_touch(struct buffer *out, const struct inode *inode, int64_t now)
{
    struct inode touched = *inode;

    touched.attrs.ctime = now;
    if (S_ISDIR(inode->attrs.mode))
        touched.attrs.mtime = now;
    change_inode(out, &touched, inode, true);
}

static void location_put(struct buffer *out, const struct path *parent, const char *name)
{
    field_put(out, FIELD_PARENT, parent->id);
    field_put_bytes(out, FIELD_NAME, name, strlen(name));
}

void change_path(struct buffer *out, const struct path *path, uint64_t ino, uint64_t number,
                 uint64_t next)
{
    size_t start = change_start(out, CHANGE_PATH, path->id);

    location_put(out, path->parent, path->name);
    number_put(out, FIELD_INO, ino);
    number_put(out, FIELD_NUMBER, number);
    number_put(out, FIELD_NEXT, next);
    change_end(out, start);
}

void change_rewritten(struct buffer *out, const struct path *path, const struct version *version,
                      bool same_bytes)
{
    size_t start = change_start(out, CHANGE_VERSION, path->id);

    number_put(out, FIELD_NUMBER, version->number);
    attrs_put(out, &version->attrs);
    state_put(out, &version->state, NULL);
    number_put(out, FIELD_CONTINUES, same_bytes);
    change_end(out, start);
}

void change_version(struct buffer *out, const struct path *path, const struct version *version)
{
    change_rewritten(out, path, version, false);
}

void change_bind(struct buffer *out, const struct path *path, const struct inode *inode,
                 int64_t now)
{
    bool counts = inode && S_ISREG(inode->attrs.mode);

    if (path_has_current(path)) {
        struct version version = path_current(path);
        version.attrs.ctime = now;
        change_version(out, path, &version);
    }
    change_path(out, path, inode ? inode->ino : 0, counts ? path->next : 0, path->next + counts);
}

void change_forget(struct buffer *out, const struct path *path, uint64_t number)
{
    size_t start = change_start(out, CHANGE_FORGET, path->id);

    number_put(out, FIELD_NUMBER, number);
    change_end(out, start);
}

void change_move(struct buffer *out, const struct path *path, const struct path *parent,
                 const char *name)
{
    size_t start = change_start(out, CHANGE_MOVE, path->id);

    location_put(out, parent, name);
    change_end(out, start);
}

void change_swap(struct buffer *out, const struct path *first, const struct path *second)
{
    size_t start = change_start(out, CHANGE_SWAP, first->id);

    field_put(out, FIELD_NEXT, second->id);
    change_end(out, start);
}

void change_setting(struct buffer *out, enum setting which, const struct buffer *value)
{
    size_t start = change_start(out, CHANGE_SETTING, which);

    if (value->size)
        field_put_bytes(out, FIELD_VALUE, value->data, value->size);
    change_end(out, start);
}

void change_all(struct buffer *out, const struct names *names)
{
    size_t start = change_start(out, CHANGE_COUNTERS, names->next_path);

    field_put(out, FIELD_INO, names->next_ino);
    change_end(out, start);
    for (enum setting which = 0; which < SETTING_END; which++)
        if (names->settings[which].size)
            change_setting(out, which, &names->settings[which]);
    for (const struct path *path = names->root; path; path = path_after(path, names->root)) {
        const struct inode *inode = path->inode && path->inode->logged ? path->inode : NULL;
        if (inode)
            change_inode(out, inode, NULL, false);
        if (path->parent)
            change_path(out, path, inode ? inode->ino : 0, path->number, path->next);
        for (size_t i = 0; i < path->count; i++)
            change_version(out, path, &path->versions[i]);
    }
}
