/* The inside of a tree, for prune/ and audit/, which work on all of it at once.
 *
 * Lock order, first to last: tree->bases.lock, draft->lock, the pruner's lock, tree->upkeep, the
 * store's hold or freeze, tree->lock, the content cache, a content, the store's other locks, and
 * the log's. A write that meets a full disk prunes while it holds its draft, so nothing may take a
 * draft's lock while it has a later one. Nothing waits for a worker while it has the hold or
 * tree->lock. */
#pragma once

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

    struct pruned_since *pruned; /* upkeep. NULL unless the tree is one of the past. */
};

/* When to fill the base index from manifests. Writers wait at the lock meanwhile. */
struct base_loader {
    pthread_mutex_t lock;
    atomic_bool started;        /* The newest files were loaded. */
    atomic_bool partial;        /* It has more than those, and no last saves were loaded. */
    atomic_bool save_began;     /* One may have, since the last saves were loaded. */
    _Atomic int64_t not_before; /* The monotonic time from which they may be loaded again. */
    atomic_bool warned;
    bool steered; /* lock: see tree_steer_bases(). */
};

struct tree {
    struct epochfs_options options;
    struct tree_setup setup;
    struct warner warner;
    struct pool *pool, *readers; /* With `blocks`, as in store_options. */
    struct block_pool blocks;
    uint64_t window; /* The furthest that one reader is read ahead of. */
    struct content_cache contents;
    struct archive *archives;
    size_t count;
    struct store *writer; /* NULL if read-only. */
    bool follows;
    _Atomic uint64_t clock;

    pthread_mutex_t upkeep; /* One at a time follows, or prunes. */
    bool merge_due;         /* upkeep */

    struct base_loader bases;
    atomic_bool thinning; /* One thinning at a time. */

    pthread_mutex_t lock; /* Guards this group, and all in the names. */
    struct names *names;  /* The archive's own, or a merged copy. */
    struct list drafts;
    struct ref source;
    struct buffer overrides[SETTING_END]; /* A reader's own settings. */
    bool overridden[SETTING_END];
};

static inline int tree_unlock(struct tree *tree, int result)
{
    pthread_mutex_unlock(&tree->lock);
    return result;
}

/* With the lock: commits the changes unless APPLY_UNLOGGED, applies them, and frees them. */
int tree_change(struct tree *tree, struct buffer *changes, enum apply_mode mode);
int tree_check_writable(struct tree *tree);
/* States in a new log the features that the settings in `names` need. */
int settings_declare(const struct names *names, struct log *log);

/* Keeps the last save under a manifest in the base index, as store_keep() does. */
int tree_keep_bases(struct tree *tree, struct ref manifest, uint64_t id);

/* Empties the base index. While `steered`, it gains only new chunks and those that are offered, so
 * that nothing comes to depend on old ones that are to be freed. */
void tree_steer_bases(struct tree *tree, bool steered);
/* Makes a content's chunks known. With an `id` it is also kept, as by tree_keep_bases(). */
int tree_offer_bases(const struct content *content, uint64_t id);
/* The content of a version, as file_open_version() would read it. */
int tree_version_content(struct tree *tree, uint64_t id, uint64_t number, struct version_info *info,
                         struct content **content);

/* Opens a content for reading, with readahead. It takes over the reference, also when it fails. */
int file_open_content(struct tree *tree, struct content *content, struct file **file);
