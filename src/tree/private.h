/* What the files of this layer share.
 *
 * Lock order: tree->upkeep, draft->lock, the store's hold or freeze, tree->lock, the shelf, a
 * content, and then the locks of the store and the log. Nothing waits for a worker while it has the
 * hold or tree->lock. */
#ifndef TREE_PRIVATE_H
#define TREE_PRIVATE_H

#include "content/chunker.h"
#include "tree/namespace.h"
#include "tree/tree.h"

/* One archive. Only a reader's `store` and `names` are ever replaced, under both of the locks. */
struct archive {
    char *path;
    struct store *store;
    struct names *names;
    struct ref reached; /* upkeep: the last commit that a reader applied. */
    bool stale;         /* upkeep: it must be opened again. */
    bool salvaging;     /* Changes that do not fit are passed over. */
    bool lost;          /* Commits are missing. */
};

struct tree {
    struct epochfs_options options;
    struct tree_setup setup;
    struct warner warner;
    struct pool *pool;
    struct content_cache contents;
    struct archive *archives;
    size_t count;
    struct store *writer; /* NULL if read-only. */
    bool follows;
    _Atomic uint64_t clock;

    pthread_mutex_t upkeep; /* One at a time follows, or prunes. */
    bool merge_due;         /* upkeep */

    pthread_mutex_t base_index_lock;
    atomic_bool base_index_loaded;

    pthread_mutex_t lock; /* Guards this group, and all in the names. */
    struct names *names;  /* The archive's own, or a merged copy. */
    struct list drafts;
    struct ref source;
};

/* The changes to a file that is open for writing. They reach its inode with a commit. */
struct draft {
    struct tree *tree;
    struct inode *inode;

    pthread_mutex_t lock; /* Guards this group. Held across a write or a commit. */
    struct chunker chunker;
    uint64_t same;      /* Bytes at the start that are as at the last chunker_commit(). */
    uint64_t committed; /* The size in the inode. */
    uint64_t round;     /* Counts the times that earlier changes were committed or wiped out. */
    uint64_t parked;    /* The lineage of the unfinished save that was put in history, or 0. */
    bool rewritten;     /* Committed bytes have changed. */
    bool retires;       /* ... so the next commit starts a new version. */
    bool has_writes;    /* Since the last commit, as opposed to mere truncation. */
    bool is_source;
    struct failure write_failure; /* Why this overwrite must never replace the file. */

    /* Changed under both locks, so read under either. */
    struct content *content; /* NULL until the first change. */
    uint64_t size, holes;
    int64_t due;     /* If not 0, when the timer is to commit. */
    bool dirty;      /* There is something to commit. */
    bool ahead;      /* The content is not the inode's. */
    bool unflushed;  /* No close has followed the last change. */
    bool unclosed;   /* Nor the commit that the inode shows. */
    bool in_service; /* The inode's content came from this draft. */

    struct list link; /* tree->lock, as are the rest. */
    unsigned refs, writers;
    int64_t mtime;
};

enum { RUNS = 4 };

struct file {
    struct tree *tree;
    uint64_t ino; /* 0 for a version, whose content never changes. */
    int flags;
    struct content *content; /* tree->lock: the inode's, when it was last read. */
    uint64_t stamp;          /* tree->lock */

    struct draft *draft;    /* For a writer. Its lock guards this group. */
    uint64_t round;         /* Of the draft, at this file's last change. */
    bool versioned;         /* This open has made its one version. */
    bool found_torn;        /* At the open, the file held one unfinished checkpoint. */
    struct failure failure; /* Of a write. */

    pthread_mutex_t lock;
    struct sequential_read {
        uint64_t at, length, fetched;
    } runs[RUNS]; /* lock: sequential reads, the latest first. */
};

static inline int tree_unlock(struct tree *tree, int result)
{
    pthread_mutex_unlock(&tree->lock);
    return result;
}

/* ---- tree.c ---- */

/* With the lock: commits the changes unless APPLY_UNLOGGED, applies them, and frees them. */
int tree_change(struct tree *tree, struct buffer *changes, enum apply_mode mode);
int tree_check_writable(struct tree *tree);

/* ---- load.c ---- */

int archives_load(struct tree *tree, const char *const *archives);
void archives_free(struct tree *tree);
int archives_follow(struct tree *tree);

/* ---- inodes.c, with the lock ---- */

int inode_find(struct tree *tree, uint64_t ino, struct inode **inode);
/* Finds the path for a name in a folder. If there is none, `*path` is `planned`, filled in for one
 * that a change can make. */
int path_find_or_plan(struct tree *tree, uint64_t folder, const char *name, struct path *planned,
                      struct path **path);
/* Makes a new inode at a free name, and holds it. */
int inode_make(struct tree *tree, uint64_t folder, const char *name, const struct epochfs_new *what,
               enum apply_mode mode, struct epochfs_stat *stat);
void inode_unhold(struct tree *tree, uint64_t ino, uint64_t count);

/* ---- draft.c ---- */

/* With tree->lock: the inode's draft, with one more writer. */
int draft_join(struct tree *tree, struct inode *inode, struct draft **draft);
void draft_leave(struct draft *draft, bool writer);
/* With draft->lock: gets the content ready to change from `offset` on, or empties it. */
int draft_begin(struct draft *draft, uint64_t offset, bool empty);
/* With draft->lock: shows what has changed since. */
void draft_show(struct draft *draft);
/* Commits what any writer has written to an inode. */
int inode_commit(struct tree *tree, uint64_t ino, bool midway);
/* Commits the drafts that have waited long enough. Returns whether there were any. */
bool drafts_tick(struct tree *tree);

/* ---- commit.c, with draft->lock ---- */

/* `midway` means that the writer may have more to write. */
int draft_commit(struct draft *draft, bool midway);

/* ---- read.c ---- */

/* Opens the content of the state that `find` gives under the lock, with no prune in between. */
typedef int state_finder(struct tree *tree, void *context, struct state *state);
int tree_content(struct tree *tree, state_finder *find, void *context, bool edit,
                 struct content **content);
/* What the file shows now. The caller gets a reference. */
int file_content(struct file *file, struct content **content);

/* ---- file.c ---- */

/* Returns NULL for lack of memory. */
struct file *file_new(struct tree *tree, int flags);

/* ---- refill.c ---- */

/* Once: makes the chunks of the newest files known for dedup and as bases. */
void tree_load_base_index(struct tree *tree);

#endif
