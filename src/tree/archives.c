/* From archives to names: at open, and again whenever a reader sees that a writer has moved on. */
#include "tree/private.h"

#include <stdlib.h>

static int member_apply(void *context, struct cursor changes, bool after_loss)
{
    struct member *member = context;
    bool lenient = after_loss || member->lost || member->salvaging;
    int error = names_apply(member->names, changes, lenient ? APPLY_AFTER_LOSS : APPLY_LOGGED);

    if (error == -EDAMAGED)
        return fail(error, "%s: %s; `epochfs compact --salvage` saves what is readable",
                    member->path, error_text());
    return error ? fail(error, "%s: %s", member->path, error_text()) : 0;
}

static int member_replay(struct tree *tree, struct member *member)
{
    struct log *log = store_log(member->store);
    struct replay replay = {
        .since = member->reached,
        .until_sequence = tree->options.at_commit,
        .until_time = tree->options.at_time,
        .apply = member_apply,
        .context = member,
    };

    if (replay.until_sequence > log_head(log).sequence)
        return fail(-ERANGE, "%s has no commit %" PRIu64 "; `epochfs log` lists them",
                    log_path(log), replay.until_sequence);
    int error = log_replay(log, &replay);
    if (error)
        return error;
    if ((replay.until_sequence || replay.until_time) && !replay.reached.offset)
        return fail(-ERANGE, "%s has no commit that early; `epochfs log` lists them",
                    log_path(log));
    member->reached = replay.reached;
    member->lost |= replay.lost;
    return 0;
}

/* Fills in a member that has only its path. `path` is the same, as the user wrote it. */
static int member_open(struct tree *tree, struct member *member, const char *path, size_t origin)
{
    const struct epochfs_options *options = &tree->options;
    struct store_options storing = {tree->pool,
                                    options->compress,
                                    options->delta,
                                    options->cache / tree->count,
                                    {tree->setup.rescue, tree->setup.context}};
    struct log_options logging = {
        .io = tree->setup.io,
        .mode = options->create ? IO_CREATE : IO_WRITE,
        .local_lock = options->local_lock,
        .salvage = tree->setup.salvage,
        .sequence = tree->setup.sequence,
        .warner = tree->warner,
    };
    struct log *log;

    if (options->read_only)
        logging.mode = IO_READ;
    member->salvaging = tree->setup.salvage;
    int error = log_open(path, &logging, &log);
    if (!error)
        error = store_new(log, &storing, &member->store);
    if (!error)
        error = names_new(&tree->clock, (uint16_t)origin, &member->names);
    if (!error)
        error = member_replay(tree, member);
    /* Closing must not seal an archive that was refused or has lost commits. */
    if (member->store && (error || member->lost))
        log_demote(log);
    return error;
}

static void member_close(struct member *member)
{
    names_free(member->names);
    store_unref(member->store);
}

/* Moves the holds to new names. What is held and has no place there stays on without a path. */
static int holds_carry(struct names *to, const struct names *from, bool readable)
{
    const struct inode *old;

    for (size_t step = 0; from && (old = map_next(&from->inodes, &step));) {
        struct inode *inode = old->holds ? map_get(&to->inodes, old->ino) : NULL;
        if (old->holds && !inode) {
            inode = inode_add(to, old->ino);
            if (!inode || state_copy(&inode->state, &old->state))
                return fail_memory();
            inode->attrs = old->attrs;
            if (!readable)
                inode->state.unreadable = ESTALE;
        }
        if (inode)
            inode->holds = old->holds;
    }
    return names_sweep(to);
}

static int members_merge(struct tree *tree, bool reloaded)
{
    struct names *merged = NULL;

    int error = names_new(&tree->clock, 0, &merged);
    for (size_t i = 0; i < tree->count && !error; i++)
        error = names_merge(merged, tree->members[i].names);
    pthread_mutex_lock(&tree->lock);
    if (!error)
        error = holds_carry(merged, tree->names, !reloaded);
    struct names *unused = error ? merged : tree->names;
    if (!error)
        tree->names = merged;
    pthread_mutex_unlock(&tree->lock);
    names_free(unused);
    tree->merge_due = error;
    return error;
}

int members_load(struct tree *tree, const char *const *archives)
{
    tree->members = calloc(tree->count, sizeof *tree->members);
    if (!tree->members)
        return fail_memory();
    for (size_t i = 0; i < tree->count; i++) {
        struct member *member = &tree->members[i];
        /* A reader opens it again later, perhaps from another working folder. */
        member->path = tree->follows ? realpath(archives[i], NULL) : NULL;
        if (!member->path && !(member->path = strdup(archives[i])))
            return fail_memory();
        int error = member_open(tree, member, archives[i], i);
        if (error)
            return error;
    }
    if (tree->count > 1)
        return members_merge(tree, false);
    tree->names = tree->members[0].names;
    if (!tree->options.read_only && !tree->members[0].lost)
        tree->writer = tree->members[0].store;
    return 0;
}

void members_free(struct tree *tree)
{
    if (tree->count > 1)
        names_free(tree->names);
    for (size_t i = 0; tree->members && i < tree->count; i++) {
        member_close(&tree->members[i]);
        free(tree->members[i].path);
    }
    free(tree->members);
}

/* After a compact, or a crash that took back commits. Open files go on with the old store. */
static int member_reload(struct tree *tree, struct member *member)
{
    struct member fresh = {.path = member->path};

    int error = member_open(tree, &fresh, member->path, (size_t)(member - tree->members));
    pthread_mutex_lock(&tree->lock);
    if (!error && tree->count == 1)
        error = holds_carry(fresh.names, member->names, false);
    struct member unused = error ? fresh : *member;
    if (!error) {
        member->store = fresh.store;
        member->names = fresh.names;
        member->reached = fresh.reached;
        member->lost = fresh.lost;
        tree->names = tree->count == 1 ? fresh.names : tree->names;
    }
    pthread_mutex_unlock(&tree->lock);
    member_close(&unused);
    shelf_clear(&tree->shelf);
    return error;
}

static int member_catch_up(struct tree *tree, struct member *member)
{
    struct log *log = store_log(member->store);

    int error = log_find_head(log);
    if (error || ref_equal(log_head(log).ref, member->reached))
        return error;
    tree->merge_due = true;
    pthread_mutex_lock(&tree->lock);
    return tree_unlock(tree, member_replay(tree, member));
}

int members_follow(struct tree *tree)
{
    bool reloaded = false;
    int result = 0;

    pthread_mutex_lock(&tree->upkeep);
    for (size_t i = 0; i < tree->count; i++) {
        struct member *member = &tree->members[i];
        if (!member->stale && !member_catch_up(tree, member))
            continue;
        int error = member_reload(tree, member);
        member->stale = error;
        reloaded |= !error;
        result = error ? error : result;
    }
    if (tree->count > 1 && (tree->merge_due || reloaded)) {
        int error = members_merge(tree, reloaded);
        result = error ? error : result;
    }
    pthread_mutex_unlock(&tree->upkeep);
    return result;
}
