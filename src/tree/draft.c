/* The life of a draft: from the first writer's open to the last one's close. */
#include "tree/private.h"

#define COMMIT_AFTER (5 * NANOSECONDS)
#define TEXT_SAMPLE (4 * KIB)

int draft_join(struct tree *tree, struct inode *inode, struct draft **result)
{
    struct draft *draft = inode->draft;

    if (!draft) {
        draft = calloc(1, sizeof *draft);
        if (!draft)
            return fail_memory();
        draft->tree = tree;
        draft->inode = inode;
        draft->same = draft->committed = inode->state.size;
        draft->fresh = !inode->state.size;
        draft->round = 1;
        pthread_mutex_init(&draft->lock, NULL);
        list_append(&tree->drafts, &draft->link);
        inode->draft = draft;
        inode->holds++;
    }
    draft->refs++;
    draft->writers++;
    *result = draft;
    return 0;
}

/* With both locks. Once the last writer has left, the file is what its inode says. */
static void draft_detach(struct draft *draft)
{
    struct tree *tree = draft->tree;
    struct inode *inode = draft->inode;

    assert(inode->draft == draft && draft->state != DRAFT_DETACHED);
    inode->draft = NULL;
    list_remove(&draft->link);
    inode_touch(tree->names, inode);
    if (draft->state != DRAFT_CLEAN && tree->options.changed)
        tree->options.changed(tree->options.context, inode->ino);
    if (draft->state == DRAFT_CLEAN && draft->content)
        content_publish(draft->content, inode->state.stamp);
    draft->state = DRAFT_DETACHED;
    inode_unhold(tree, inode->ino, 1);
}

void draft_leave(struct draft *draft, bool writer)
{
    struct tree *tree = draft->tree;

    pthread_mutex_lock(&draft->lock);
    pthread_mutex_lock(&tree->lock);
    assert(draft->refs && draft->writers >= writer);
    if (writer && !--draft->writers)
        draft_detach(draft);
    pthread_mutex_unlock(&draft->lock);
    bool last = !--draft->refs;
    pthread_mutex_unlock(&tree->lock);
    if (!last)
        return;
    chunker_free(&draft->chunker);
    content_unref(draft->content);
    free(draft);
}

int draft_begin(struct draft *draft, uint64_t offset, bool empty)
{
    struct tree *tree = draft->tree;
    struct content *content = NULL, *old = draft->content;

    int error = tree_check_writable(tree);
    if (!error && empty)
        error = content_new(&tree->contents, tree->writer, &content);
    else if (!error && !old)
        error = tree_content(tree, inode_state, &(struct inode_query){.ino = draft->inode->ino},
                             true, &content);
    if (error)
        return error;
    if (content) {
        chunker_free(&draft->chunker);
        draft->chunker.content = content;
        pthread_mutex_lock(&tree->lock);
        draft->content = content;
        if (draft->state == DRAFT_WRITTEN) /* Emptying it has wiped out the writes. */
            draft->state = DRAFT_RESIZED;
        pthread_mutex_unlock(&tree->lock);
        content_unref(old);
    }
    if (empty) {
        draft->round++;
        draft->parked = 0;
        draft->writes = WRITES_TEXT;
        draft->write_failure.code = 0;
    }
    draft->same = min_u64(draft->same, offset);
    if (offset < draft->committed && draft->edit == EDIT_APPEND)
        draft->edit = EDIT_IN_PLACE;
    return 0;
}

void draft_show(struct draft *draft, bool wrote)
{
    struct tree *tree = draft->tree;

    pthread_mutex_lock(&tree->lock);
    assert(draft->content && draft->state != DRAFT_DETACHED);
    if (!draft_is_dirty(draft))
        inode_touch(tree->names, draft->inode);
    if (!draft->due)
        draft->due = clock_ns(CLOCK_MONOTONIC) + COMMIT_AFTER;
    draft->state = wrote || draft->state == DRAFT_WRITTEN ? DRAFT_WRITTEN : DRAFT_RESIZED;
    if (draft->close == CLOSE_DONE)
        draft->close = CLOSE_DUE;
    draft->size = draft->content->size;
    draft->holes = draft->size - draft->content->filled;
    draft->mtime = clock_ns(CLOCK_REALTIME);
    pthread_mutex_unlock(&tree->lock);
}

int inode_commit(struct tree *tree, uint64_t ino, bool midway)
{
    pthread_mutex_lock(&tree->lock);
    const struct inode *inode = map_get(&tree->names->inodes, ino);
    struct draft *draft = inode ? inode->draft : NULL;
    if (draft)
        draft->refs++;
    pthread_mutex_unlock(&tree->lock);
    if (!draft)
        return 0;
    pthread_mutex_lock(&draft->lock);
    int error = draft->whole ? 0 : draft_commit(draft, midway);
    pthread_mutex_unlock(&draft->lock);
    draft_leave(draft, false);
    return error;
}

/* Takes a reference to a draft that is due. */
static struct draft *draft_due(struct tree *tree, int64_t now)
{
    struct draft *found = NULL;

    pthread_mutex_lock(&tree->lock);
    for (struct list *link = tree->drafts.next; link != &tree->drafts && !found;
         link = link->next) {
        struct draft *draft = CONTAINER_OF(link, struct draft, link);
        if (draft->due && draft->due <= now && draft->inode->links)
            found = draft;
    }
    if (found)
        found->refs++;
    pthread_mutex_unlock(&tree->lock);
    return found;
}

/* Whether the inode's bytes start as text does. What cannot be read does not. */
static bool committed_is_text(const struct draft *draft)
{
    struct inode_query query = {.ino = draft->inode->ino};
    struct content *content;
    char sample[TEXT_SAMPLE];

    if (tree_content(draft->tree, inode_state, &query, false, &content))
        return false;
    ssize_t size = content_read(content, sample, sizeof sample, 0);
    content_unref(content);
    return size >= 0 && !memchr(sample, 0, (size_t)size);
}

/* JSON has lines, but is no log. */
static bool is_named_json(const struct draft *draft)
{
    pthread_mutex_lock(&draft->tree->lock);
    const struct path *path = draft->inode->paths;
    const char *extension = path ? strrchr(path->name, '.') : NULL;
    bool json = extension && strcmp(extension, ".json") == 0;
    pthread_mutex_unlock(&draft->tree->lock);
    return json;
}

/* With draft->lock: whether the timer should commit. Half a save is worth less than the old file,
 * in any format. So a file may grow, but only a text log may take the place of older text. */
static bool timer_commits(const struct draft *draft)
{
    if (draft->state != DRAFT_WRITTEN || draft->whole || draft->write_failure.code ||
        chunker_unfinished(&draft->chunker))
        return false;
    if (draft->fresh || (draft->edit == EDIT_APPEND && draft->writes != WRITES_UPDATE))
        return true;
    return draft->writes == WRITES_LINES && !is_named_json(draft) && committed_is_text(draft);
}

bool drafts_tick(struct tree *tree)
{
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    bool any = false;

    for (struct draft *draft; (draft = draft_due(tree, now)); draft_leave(draft, false)) {
        pthread_mutex_lock(&draft->lock);
        bool wanted = timer_commits(draft); /* If not, the next write sets the timer again. */
        bool fresh = draft->fresh;
        int error = wanted ? draft_commit(draft, true) : 0;
        draft->fresh = fresh;
        if (error)
            warner_say(&tree->warner, "%s", error_text());
        any |= wanted;
        pthread_mutex_lock(&tree->lock);
        draft->due = error ? now + COMMIT_AFTER : 0;
        pthread_mutex_unlock(&tree->lock);
        pthread_mutex_unlock(&draft->lock);
    }
    return any;
}
