/* Open files and their drafts, and what else only the files of this folder share. */
#pragma once

#include "content/chunker.h"
#include "content/read_ahead.h"
#include "tree/internal.h"

/* How a draft's content stands to its inode's. epochfs-design(7) has a diagram. */
enum draft_state {
    DRAFT_CLEAN,    /* They are the same. */
    DRAFT_RESIZED,  /* Truncated or extended only. A close commits that, but the timer does not. */
    DRAFT_WRITTEN,  /* It has writes to commit. */
    DRAFT_PARKED,   /* Committed to history as an unfinished save. The inode keeps the whole one. */
    DRAFT_DETACHED, /* The last writer has left, and what was not committed is dropped. */
};

/* What the next commit does to the inode's bytes. It only rises until then. */
enum draft_edit {
    EDIT_APPEND,      /* It keeps them all. */
    EDIT_IN_PLACE,    /* It changes some, within the same version. */
    EDIT_NEW_VERSION, /* It changes some, and retires the old version to history. */
};

/* Whether the writer may be in the middle of a save. `latest` skips such files and versions. */
enum draft_close {
    CLOSE_DONE,      /* A close() has followed the last change. */
    CLOSE_DUE,       /* None has yet. */
    CLOSE_COMMITTED, /* None has yet, and the inode shows a commit that was made in mid-write. */
};

/* What the changes since the last commit, or since the file was emptied, look like. It only rises
 * until then. The timer tells a log from a save by it. */
enum draft_writes {
    WRITES_TEXT,   /* Each wrote bytes other than NUL, and left no hole. */
    WRITES_LINES,  /* The same, and they hold a line's end. */
    WRITES_BINARY, /* Any others. */
    WRITES_UPDATE, /* Such others, by one who opened a file with content to read and write it. */
};

/* The changes to a file that is open for writing. They reach its inode with a commit. */
struct draft {
    struct tree *tree;
    struct inode *inode;
    bool is_source; /* It holds recorded source, which must all be under its manifest. */

    pthread_mutex_t lock; /* Guards this group. Held across a write or a commit. */
    struct chunker chunker;
    enum draft_edit edit;
    enum draft_writes writes;
    bool fresh;         /* The file was empty, and only the timer has committed it since. */
    bool whole;         /* Only its writers commit it. */
    uint64_t same;      /* Bytes at the start that are as at the last chunker_commit(). */
    uint64_t committed; /* The size in the inode. */
    uint64_t round;     /* Counts the times that earlier changes were committed or wiped out. */
    uint64_t parked;    /* The lineage of the unfinished save that was put in history, or 0. */
    struct failure write_failure; /* Why this overwrite must never replace the file. */

    /* Changed under both locks, so read under either. */
    enum draft_state state;
    enum draft_close close;
    struct content *content; /* NULL until the first change. */
    uint64_t size, holes;
    int64_t due; /* If not 0, when the timer is to commit. */

    struct list link; /* tree->lock, as are the rest. */
    unsigned refs, writers;
    int64_t mtime;
};

/* Whether there is something to commit. */
static inline bool draft_is_dirty(const struct draft *draft)
{
    return draft->state == DRAFT_RESIZED || draft->state == DRAFT_WRITTEN;
}

/* With tree->lock: the inode's draft, if that shows other bytes than the inode. */
static inline struct draft *inode_changed_draft(const struct inode *inode)
{
    return inode->draft && inode->draft->state != DRAFT_CLEAN ? inode->draft : NULL;
}

struct file {
    struct tree *tree;
    uint64_t ino; /* 0 for a version, whose content never changes. */
    int flags;
    struct content *content; /* tree->lock: the inode's, when it was last read. */
    uint64_t stamp;          /* tree->lock */

    struct draft *draft;    /* For a writer. Its lock guards this group. */
    uint64_t round;         /* Of the draft, at this file's last change. */
    bool versioned;         /* This open has made its one version. */
    bool updates;           /* It was opened with O_RDWR, and kept content that was there. */
    bool found_torn;        /* At the open, the file held one unfinished checkpoint. */
    struct failure failure; /* Of a write. */

    bool found_checkpoints;   /* At the open, the file held some. */
    _Atomic uint64_t written; /* Bytes, through this open. */

    struct read_ahead ahead;
};

/* ---- archives.c ---- */

int archives_load(struct tree *tree, const char *const *archives);
void archives_free(struct tree *tree);
int archives_follow(struct tree *tree, bool now);
/* In a tree of the past, allows for all that has been pruned by now. */
int archives_note_prunes(struct tree *tree);

/* ---- inodes.c, with the lock ---- */

int inode_find(struct tree *tree, uint64_t ino, struct inode **inode);
/* Finds the path for a name in a folder. If there is none, `*path` is `planned`, filled in for one
 * that a change can make. */
int path_find_or_plan(struct tree *tree, uint64_t folder, const char *name, struct path *planned,
                      struct path **path);
/* As change_bind(). A file that loses this name and keeps others gets a new ctime. */
void name_bind(struct buffer *out, const struct path *path, const struct inode *inode, int64_t now);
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
/* With draft->lock: shows readers and the timer what has changed since. `wrote` is false for a mere
 * change of size. */
void draft_show(struct draft *draft, bool wrote);
/* Commits what any writer has written to an inode. */
int inode_commit(struct tree *tree, uint64_t ino, bool midway);
/* Commits the drafts that have waited long enough. Returns whether there were any. */
bool drafts_tick(struct tree *tree);

/* ---- draft_commit.c, with draft->lock ---- */

/* `midway` means that the writer may have more to write. */
int draft_commit(struct draft *draft, bool midway);

/* ---- file_read.c ---- */

/* Opens the content of the state that `find` gives under the lock, with no prune in between. */
typedef int state_finder(struct tree *tree, void *context, struct state *state);
int tree_content(struct tree *tree, state_finder *find, void *context, bool edit,
                 struct content **content);
/* A state_finder for the inode `ino`. It sets `stamp`. */
struct inode_query {
    uint64_t ino, stamp;
};
state_finder inode_state;
/* What the file shows now. The caller gets a reference. */
int file_content(struct file *file, struct content **content);

/* ---- base_index_load.c ---- */

/* Before a write of `size` bytes, with no lock: makes known the chunks that it may follow. */
void file_load_bases(struct file *file, size_t size);
