/* Opening, committing and closing files. */
#include "tree/private.h"

static struct file *file_new(struct tree *tree, int flags)
{
    struct file *file = calloc(1, sizeof *file);

    if (file) {
        file->tree = tree;
        file->flags = flags;
        read_ahead_init(&file->ahead, tree->window, pool_threads(tree->pool) * CHUNK_MAX);
    }
    return file;
}

int file_open_content(struct tree *tree, struct content *content, struct file **result)
{
    struct file *file = file_new(tree, O_RDONLY);

    if (!file) {
        content_unref(content);
        return fail_memory();
    }
    file->content = content;
    *result = file;
    return 0;
}

void file_abandon(struct file *file)
{
    if (file->draft)
        draft_leave(file->draft, true);
    if (file->content)
        store_cancel_prefetch(file->content->store, &file->ahead);
    content_unref(file->content);
    if (file->ino)
        tree_forget(file->tree, file->ino, 1);
    read_ahead_free(&file->ahead);
    free(file);
}

static int file_attach(struct file *file, uint64_t ino)
{
    bool writes = (file->flags & O_ACCMODE) != O_RDONLY || file->flags & O_TRUNC;
    struct inode *inode;

    int error = inode_find(file->tree, ino, &inode);
    if (!error && !S_ISREG(inode->attrs.mode))
        error = fail_plain(S_ISDIR(inode->attrs.mode) ? -EISDIR : -EINVAL);
    /* The kernel may still have its pages, and would serve them without a read. */
    if (!error && (inode->state.unreadable == ESTALE || inode->displaced))
        error = fail(-ESTALE, "%s: this file's content was pruned or replaced",
                     file->tree->archives[inode->state.origin].path);
    if (!error && writes)
        error = tree_check_writable(file->tree);
    if (!error && writes)
        error = draft_join(file->tree, inode, &file->draft);
    if (error)
        return error;
    inode->holds++;
    file->ino = ino;
    file->versioned = !inode->state.size; /* An empty file leaves nothing to keep. */
    file->updates = (file->flags & (O_ACCMODE | O_TRUNC)) == O_RDWR && inode->state.size;
    file->found_checkpoints = inode->state.checkpoints;
    file->found_torn = inode->state.incomplete && inode->state.checkpoints == 1;
    return 0;
}

/* Finishes an open, after the lock is let go. */
static int file_deliver(struct file *file, int error, struct file **result)
{
    if (!error && file->flags & O_TRUNC)
        error = file_truncate(file, 0);
    if (error)
        file_abandon(file);
    else
        *result = file;
    return error;
}

int file_open(struct tree *tree, uint64_t ino, int flags, struct file **result)
{
    int error = archives_note_prunes(tree);
    if (error)
        return error;
    struct file *file = file_new(tree, flags);
    if (!file)
        return fail_memory();
    pthread_mutex_lock(&tree->lock);
    return file_deliver(file, tree_unlock(tree, file_attach(file, ino)), result);
}

int file_create(struct tree *tree, uint64_t folder, const char *name,
                const struct epochfs_new *what, int flags, struct epochfs_stat *stat,
                struct file **result)
{
    struct file *file = file_new(tree, flags | O_TRUNC); /* So that closing it commits it. */
    struct epochfs_new regular = *what;

    if (!file)
        return fail_memory();
    regular.mode = S_IFREG | (what->mode & ALLPERMS);
    pthread_mutex_lock(&tree->lock);
    int error = inode_make(tree, folder, name, &regular, APPLY_UNLOGGED, stat);
    bool made = !error;
    if (made)
        error = file_attach(file, stat->node);
    error = file_deliver(file, tree_unlock(tree, error), result);
    if (error && made)
        tree_forget(tree, stat->node, 1);
    return error ? error : tree_getattr(tree, stat->node, stat);
}

int file_create_source(struct tree *tree, struct file **result)
{
    struct file *file = file_new(tree, O_WRONLY | O_TRUNC);

    if (!file)
        return fail_memory();
    pthread_mutex_lock(&tree->lock);
    struct inode *inode = inode_add(tree->names, tree->names->next_ino);
    if (inode)
        inode->attrs.mode = S_IFREG;
    int error = inode ? file_attach(file, inode->ino) : fail_memory();
    if (file->draft)
        file->draft->is_source = true;
    return file_deliver(file, tree_unlock(tree, error), result);
}

int file_adopt_source(struct file *file)
{
    struct tree *tree = file->tree;

    int error = file_commit(file, false);
    pthread_mutex_lock(&tree->lock);
    if (!error)
        tree->source = file->draft->inode->state.manifest;
    pthread_mutex_unlock(&tree->lock);
    file_abandon(file);
    return error;
}

/* A failed write leaves what came before it, as on any filesystem, but its error comes first. */
static int commit_locked(struct file *file, bool wanted, bool midway)
{
    int error = wanted ? draft_commit(file->draft, midway) : 0;

    return file->failure.code ? failure_raise(&file->failure) : error;
}

int file_commit(struct file *file, bool midway)
{
    struct draft *draft = file->draft;

    if (!draft)
        return file->ino ? inode_commit(file->tree, file->ino, true) : 0;
    pthread_mutex_lock(&draft->lock);
    /* A mapping outlives its descriptor, and may be about to fill the holes. */
    midway |= (file->flags & O_ACCMODE) == O_RDWR && draft->holes;
    int error = commit_locked(file, !file->failure.code || file->round == draft->round, midway);
    pthread_mutex_unlock(&draft->lock);
    return error;
}

int file_close(struct file *file)
{
    int error = 0;

    if (!file)
        return 0;
    struct draft *draft = file->draft;
    /* A close can arrive after the next writer's open, and must not commit half of that save. */
    if (draft) {
        pthread_mutex_lock(&draft->lock);
        error = commit_locked(file, file->round == draft->round, false);
        pthread_mutex_unlock(&draft->lock);
    }
    file_abandon(file);
    return error;
}

void file_keep_whole(struct file *file)
{
    pthread_mutex_lock(&file->draft->lock);
    file->draft->whole = true;
    pthread_mutex_unlock(&file->draft->lock);
}

bool file_unfinished(struct file *file)
{
    if (!file->draft)
        return false;
    pthread_mutex_lock(&file->draft->lock);
    bool unfinished = chunker_unfinished(&file->draft->chunker);
    pthread_mutex_unlock(&file->draft->lock);
    return unfinished;
}
