/* The tree in memory: inodes, and the paths that name them and keep their history.
 *
 * What the log records is applied by names_apply(), whether the changes are new or replayed, so a
 * writer sees what the next reader will. Only holds, merging and compact edit a tree directly.
 * Whatever the changes are, these hold: a path with an inode lies in one with a folder, a folder
 * has one path, and an inode keeps its type. Nothing here locks. */
#pragma once

#include "content/content.h"
#include "tree/tree.h"

#define ID_LIMIT (UINT64_C(1) << 47) /* Leaves room for the number of a merged archive. */

enum { NESTING_MAX = 2048, LINKS_MAX = 65000, NAME_SIZE_MAX = 255 };

struct attrs {
    int64_t atime, mtime, ctime; /* Nanoseconds since 1970. */
    uint32_t mode, uid, gid;
};

struct inode {
    uint64_t ino;
    struct attrs attrs;
    struct state state;
    uint64_t lineage;
    uint64_t holds;      /* Lookups and open files. They keep an inode that has no path. */
    struct path *paths;  /* The first of them. */
    struct draft *draft; /* While it is open for writing. */
    uint32_t links;
    bool logged; /* A new file is not, until its first commit. */
    bool orphan; /* First seen after a loss, and with no path so far. It stays, to be salvaged. */
    bool displaced; /* Thinning took its last name. Whoever still knows it by that must look again.
                     */
};

struct version {
    uint64_t number, lineage;
    uint64_t surplus; /* The checkpoints beyond a first in this retired version and those before. */
    struct attrs attrs; /* `ctime` is when it was retired. */
    struct state state;
};

struct path {
    uint64_t id;
    struct path *parent;
    char *name;
    struct list children, sibling;
    struct list changed, changed_link; /* The children again, by rising generation. */
    size_t child_count;
    size_t living; /* Children that have an inode. */
    struct inode *inode;
    struct path *next_link;   /* Another path of the same inode. */
    uint64_t number, next;    /* Of the inode's version here, and the first unused one. */
    struct version *versions; /* The retired ones, by rising number. */
    size_t count, capacity;
    uint64_t generation;
};

struct names {
    struct map inodes, paths, children;
    struct path *root;
    uint64_t next_ino, next_path;
    _Atomic uint64_t *clock; /* Gives generations and lineages. It outlasts a reload. */
    uint16_t origin;
    struct buffer settings[SETTING_END];
    struct buffer maybe_unused; /* What names_sweep() will look at. */
};

static inline bool path_is_folder(const struct path *path)
{
    return path && path->inode && S_ISDIR(path->inode->attrs.mode);
}

static inline bool path_has_current(const struct path *path)
{
    return path->inode && path->inode->logged && S_ISREG(path->inode->attrs.mode);
}

static inline struct version path_current(const struct path *path)
{
    return (struct version){path->number, path->inode->lineage, .attrs = path->inode->attrs,
                            .state = path->inode->state};
}

/* ---- namespace.c ---- */

/* A tree with only a root. */
int names_new(_Atomic uint64_t *clock, uint16_t origin, struct names **names);
void names_free(struct names *names);
/* Frees what changes have left unused: paths with no inode, versions or children, and inodes with
 * no path or hold. */
int names_sweep(struct names *names);
/* Calls `each` with every state: of inodes, those without a path too, and of retired versions, for
 * which `version` is given. */
int names_each_state(struct names *names,
                     int (*each)(void *context, const struct state *state,
                                 const struct version *version),
                     void *context);

bool name_is_valid(const char *name, size_t size);
/* These two return NULL for lack of memory. */
struct inode *inode_add(struct names *names, uint64_t ino);
struct path *path_add(struct names *names, uint64_t id, struct path *parent, const char *name);
/* Frees an inode that has no path and no hold. */
void inode_release(struct names *names, struct inode *inode);
void path_mark_unused(struct names *names, const struct path *path);
/* Frees a path that has no inode and no children. */
void path_remove(struct names *names, struct path *path);

struct path *path_child(const struct names *names, const struct path *parent, const char *name);
/* The next path below `top`, parents before their children, or NULL. */
struct path *path_after(const struct path *path, const struct path *top);
/* How many paths lie above, counted no further than NESTING_MAX. */
size_t path_depth(const struct path *path);
/* The names from the root down, joined by slashes. The caller frees it; NULL for lack of memory. */
char *path_text(const struct path *path);
bool path_under(const struct path *path, const struct path *top);
/* Where the version is in the path's array, or would be. */
size_t path_version_index(const struct path *path, uint64_t number);
struct version *path_retired(const struct path *path, uint64_t number);
/* Brings `surplus` up to date in the versions from index `from` on. */
void path_count_surplus(struct path *path, size_t from);

/* Gives the path, and all above it, a new generation. */
void path_touch(struct names *names, struct path *path);
void inode_touch(struct names *names, struct inode *inode);
/* Makes a path name `inode`, or nothing. */
void path_bind(struct names *names, struct path *path, struct inode *inode);
/* Moves a path, with all below it. `name` may be its own. */
int path_move(struct names *names, struct path *path, struct path *parent, const char *name);

/* ---- change_apply.c ---- */

enum apply_mode {
    APPLY_LOGGED,
    APPLY_UNLOGGED,   /* The changes are for memory alone. */
    APPLY_AFTER_LOSS, /* Commits are missing before these: keep what can be kept. */
};

/* -EDAMAGED if the changes are malformed, with those before the bad one applied. */
int names_apply(struct names *names, struct cursor changes, enum apply_mode mode);

/* ---- change_encode.c: each adds one change to `out` ---- */

/* `before` is the inode as the log has it, or NULL. `continues` says that no byte of it changed. */
void change_inode(struct buffer *out, const struct inode *inode, const struct inode *before,
                  bool continues);
/* The inode as it is, with `now` as its ctime, and for a folder as its mtime too. */
void change_touch(struct buffer *out, const struct inode *inode, int64_t now);
/* `path` may be one that is yet to be made. `ino` may be 0. */
void change_path(struct buffer *out, const struct path *path, uint64_t ino, uint64_t number,
                 uint64_t next);
/* Makes the path name `inode`, or nothing: a regular file as its next version, with the present one
 * retired. */
void change_bind(struct buffer *out, const struct path *path, const struct inode *inode,
                 int64_t now);
void change_version(struct buffer *out, const struct path *path, const struct version *version);
/* The same for a version that is retired already, and gets another state. */
void change_rewritten(struct buffer *out, const struct path *path, const struct version *version,
                      bool same_bytes);
void change_forget(struct buffer *out, const struct path *path, uint64_t number);
void change_move(struct buffer *out, const struct path *path, const struct path *parent,
                 const char *name);
void change_swap(struct buffer *out, const struct path *first, const struct path *second);
void change_setting(struct buffer *out, enum setting which, const struct buffer *value);
/* The changes that make the logged part of the tree from nothing. */
void change_all(struct buffer *out, const struct names *names);

/* ---- merge.c ---- */

/* Adds a copy of one archive's tree to a merged one. */
int names_merge(struct names *merged, const struct names *archive);
