/* Committing a draft: what becomes of the file, and of the version that it replaces. */
#include "tree/private.h"

/* Takes back the unfinished save that this draft put in history, and returns the path as it will
 * then be. */
static struct path unpark(struct buffer *out, const struct draft *draft, const struct path *path)
{
    const struct version *last = path->count ? &path->versions[path->count - 1] : NULL;
    struct path after = *path;

    if (last && last->lineage == draft->parked) {
        change_forget(out, path, last->number);
        after.next = last->number + 1 == path->next ? last->number : path->next;
    }
    return after;
}

/* With atomic_saves, an unfinished save never replaces a complete checkpoint. */
static bool must_park(const struct draft *draft, const struct state *state)
{
    const struct inode *inode = draft->inode;
    bool unfinished = state->checkpoints
                          ? state->incomplete
                          : state->size == state->holes || chunker_unfinished(&draft->chunker) ||
                                chunker_undecided(&draft->chunker);

    return draft->tree->options.atomic_saves && draft->edit == EDIT_NEW_VERSION && unfinished &&
           inode->links && inode->state.checkpoints && !inode->state.incomplete;
}

static int park(struct draft *draft, const struct inode *saved)
{
    struct path *path = draft->inode->paths;
    struct buffer changes = {0};
    struct path after = unpark(&changes, draft, path);
    struct version version = {after.next, .attrs = saved->attrs, .state = saved->state};

    change_version(&changes, path, &version);
    change_path(&changes, path, saved->ino, path->number, after.next + 1);
    int error = tree_change(draft->tree, &changes, APPLY_LOGGED);
    if (error)
        return error;
    draft->parked = path->versions[path->count - 1].lineage;
    draft->state = DRAFT_PARKED;
    return 0;
}

static int replace(struct draft *draft, const struct inode *saved)
{
    const struct inode *inode = draft->inode;
    struct buffer changes = {0};

    /* A version is retired while its inode still shows it, and a path needs its inode first. */
    if (!inode->logged)
        change_inode(&changes, saved, NULL, false);
    for (const struct path *path = inode->paths; path; path = path->next_link) {
        struct path after = unpark(&changes, draft, path);
        if (draft->edit == EDIT_NEW_VERSION || !inode->logged)
            change_bind(&changes, &after, saved, saved->attrs.ctime);
        if (!inode->logged)
            change_inode(&changes, path->parent->inode, NULL, false);
    }
    if (inode->logged)
        change_inode(&changes, saved, inode, draft->edit == EDIT_APPEND);
    int error = tree_change(draft->tree, &changes, inode->links ? APPLY_LOGGED : APPLY_UNLOGGED);
    if (error)
        return error;
    draft->committed = saved->state.size;
    draft->parked = 0;
    draft->state = DRAFT_CLEAN;
    draft->edit = EDIT_APPEND;
    draft->writes = WRITES_TEXT;
    draft->close = CLOSE_COMMITTED;
    return 0;
}

static uint64_t checkpoints_complete(const struct state *state)
{
    return state->checkpoints - (state->checkpoints && state->incomplete);
}

int draft_commit(struct draft *draft, bool midway)
{
    struct tree *tree = draft->tree;
    bool dirty = draft_is_dirty(draft);
    struct state state = {0};

    assert(!dirty || draft->close != CLOSE_DONE);
    draft->fresh &= !(dirty ? draft->content->size : draft->committed);
    if (!dirty && (midway || draft->close == CLOSE_DONE))
        return 0;
    int error = failure_raise(&draft->write_failure);
    if (!error && !dirty) /* What the timer has committed may be gone with the archive. */
        error = log_check_named(store_log(tree->writer));
    if (!error && dirty)
        error = chunker_commit(&draft->chunker, draft->same, !draft->is_source, &state);
    if (error)
        return error;

    pthread_mutex_lock(&tree->lock);
    if (dirty) {
        struct inode saved = *draft->inode;
        draft->same = state.size;
        if (state.checkpoints)
            state.source = tree->source.offset || draft->edit == EDIT_NEW_VERSION
                               ? tree->source
                               : saved.state.source;
        if (checkpoints_complete(&state) > max_u64(checkpoints_complete(&saved.state), 1))
            tree->bases.save_began = true; /* The next may be appended through the same handle. */
        saved.state = state;
        saved.attrs.mtime = draft->mtime;
        saved.attrs.ctime = clock_ns(CLOCK_REALTIME);
        error = must_park(draft, &state) ? park(draft, &saved) : replace(draft, &saved);
    }
    if (!error) {
        draft->round++;
        draft->due = 0;
        if (!midway)
            draft->close = CLOSE_DONE;
        if (draft->writers)
            inode_touch(tree->names, draft->inode);
    }
    pthread_mutex_unlock(&tree->lock);
    state_free(&state);
    return error;
}
