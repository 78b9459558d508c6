/* The written tree: inodes by number, open files, and paths with their history.
 *
 * Every function takes the locks it needs. Callbacks run under the tree's lock, so they must not
 * call back. The functions that mirror one in epochfs.h behave as it says there. Inode numbers stay
 * below 1 << 63, and the names of the views are not reserved here. */
#pragma once

#include "base/buffer.h"
#include "formats/formats.h"

#include <epochfs.h>

struct tree;
struct file;
struct io;
struct feature;
struct version_set;

/* What only the library and its tests choose. Zeroed, it means an ordinary archive. */
struct tree_setup {
    const struct io *io;
    const struct feature *features; /* As in log_options. */
    bool salvage;                   /* As in log_options. */
    uint64_t sequence;              /* As in log_options. */
    struct cursor writers;          /* As in log_options. */
    /* As in struct reclaimer. It may prune. */
    bool (*reclaim)(void *context, int error);
    void *context;
    /* Lists the files whose chunks must be found as bases, however much else has been written. */
    int (*last_saves)(void *saves, struct version_set *list);
    void *saves;
};

/* More than one archive needs options->read_only. */
int tree_open(const char *const *archives, size_t count, const struct epochfs_options *options,
              const struct tree_setup *setup, struct tree **tree);
/* Every file must be closed first. */
int tree_close(struct tree *tree);
/* For an archive in a bucket, this waits until that has it all. */
int tree_sync(struct tree *tree);
/* Does what is due: a writer commits idle files and syncs, a reader catches up. */
int tree_tick(struct tree *tree);
/* The same for a reader, which now asks even a store that it has just asked. */
int tree_refresh(struct tree *tree);
/* The file that stays locked until a writer has closed, or "" for a reader. */
const char *tree_lock_path(struct tree *tree);
/* Starts fetching every manifest from a remote store, and does not wait. */
void tree_will_read_manifests(struct tree *tree);
/* Adds the parity that is due at `now`, a monotonic time. */
void tree_protect(struct tree *tree, int64_t now);
bool tree_writable(struct tree *tree);
/* That it is writable, and that the disk has room for more than what frees space. */
int tree_check_room(struct tree *tree);
int tree_statfs(struct tree *tree, struct epochfs_space *space);

/* ---- Settings: bytes that an archive remembers for the layers above ---- */

/* Archives store these numbers. */
enum setting { SETTING_PATTERN = 1, SETTING_SETTLED = 2, SETTING_END };

enum { SETTING_SIZE_MAX = 32768 };

/* Appends the value, which is empty if it was never set. */
int setting_get(struct tree *tree, enum setting which, struct buffer *value);
/* Commits the value unless it is the present one. A reader uses it without storing it. */
int setting_put(struct tree *tree, enum setting which, const void *value, size_t size);

/* ---- Inodes ---- */

int tree_lookup(struct tree *tree, uint64_t folder, const char *name, struct epochfs_stat *stat);
void tree_forget(struct tree *tree, uint64_t ino, uint64_t count);
int tree_getattr(struct tree *tree, uint64_t ino, struct epochfs_stat *stat);
int tree_list(struct tree *tree, uint64_t folder, epochfs_list_fn *each, void *context);
int tree_readlink(struct tree *tree, uint64_t ino, char *target, size_t capacity);
int tree_make(struct tree *tree, uint64_t folder, const char *name, const struct epochfs_new *what,
              struct epochfs_stat *stat);
int tree_link(struct tree *tree, uint64_t ino, uint64_t folder, const char *name,
              struct epochfs_stat *stat);
/* Makes and holds an inode that is no folder. It is in memory alone until it gets a name. */
int tree_make_unnamed(struct tree *tree, const struct epochfs_new *what, struct epochfs_stat *stat);
/* Gives such an inode, or one with names, this name. In the same commit, what had it loses it,
 * or without `replace` the result is -EEXIST. */
int tree_link_over(struct tree *tree, uint64_t ino, uint64_t folder, const char *name,
                   bool replace);
int tree_remove(struct tree *tree, uint64_t folder, const char *name, bool is_folder);
int tree_rename(struct tree *tree, uint64_t folder, const char *name, uint64_t new_folder,
                const char *new_name, unsigned flags);
int tree_setattr(struct tree *tree, uint64_t ino, const struct epochfs_stat *values,
                 unsigned which);

/* ---- Files ---- */

int file_open(struct tree *tree, uint64_t ino, int flags, struct file **file);
int file_create(struct tree *tree, uint64_t folder, const char *name,
                const struct epochfs_new *what, int flags, struct epochfs_stat *stat,
                struct file **file);
uint64_t file_size(struct file *file);
/* Sequential reads prefetch, though never past `horizon`: give the end of what will be wanted. */
ssize_t file_read(struct file *file, void *data, size_t size, uint64_t offset, uint64_t horizon);
/* The same, as content_lend() does it. The caller returns the loan, also after a failure. */
struct loan;
ssize_t file_lend(struct file *file, void *data, size_t size, uint64_t offset, uint64_t horizon,
                  struct loan *loan);
int file_write(struct file *file, const void *data, size_t size, uint64_t offset);
int file_truncate(struct file *file, uint64_t size);
ssize_t file_copy(struct file *from, uint64_t from_offset, struct file *to, uint64_t to_offset,
                  size_t size);
int64_t file_seek(struct file *file, uint64_t offset, bool hole);
/* For a writer: no timer, reader or rename commits the file while any writer has it open. */
void file_keep_whole(struct file *file);
bool file_unfinished(struct file *file);
/* With `midway`, the file still counts as being written. */
int file_commit(struct file *file, bool midway);
int file_close(struct file *file); /* Takes NULL too. */
void file_abandon(struct file *file);

/* ---- Paths and their history, as last committed ---- */

/* A path is a name under another path. Its id lasts while it has an inode, versions or children,
 * is never reused, and moves with a renamed folder. An id that is gone gives -ENOENT. */
#define PATH_ROOT UINT64_C(1)

struct version_info {
    uint64_t number;
    /* Equal stamps mean equal bytes. It changes with an append, while `number` does not. */
    uint64_t stamp;
    /* Of two versions with one lineage, one starts with the other. Appends and renames keep it. */
    uint64_t lineage;
    uint64_t size, allocated;
    uint32_t mode, uid, gid;
    struct timespec mtime;
    int64_t retired;      /* Nanoseconds since 1970; 0 for the current version. */
    uint64_t checkpoints; /* How many spans it has. */
    /* The number of its first checkpoint among all that were saved to its path. A version uses up
     * as many numbers as it has checkpoints, and one if it has none or was pruned. */
    uint64_t record;
    bool incomplete; /* One of them is not complete. */
    uint8_t thinned; /* The thin_marks of them all. */
    bool unclosed;   /* The writer that committed it has not yet closed the file. */
    uint64_t source; /* A stamp for the recorded source, or 0. */
};

struct path_info {
    uint64_t id, parent;
    char name[EPOCHFS_NAME_MAX + 1];
    uint64_t ino;      /* 0 if nothing stands there now. */
    uint32_t mode;     /* The inode's, or 0. */
    bool writing;      /* It has changes that its writer has not yet closed. */
    bool has_children; /* Living or not. */
    uint64_t children; /* How many those are. */
    uint64_t versions; /* Retired ones and the current one. Only regular files make versions. */
    bool has_current;
    struct version_info current;
    /* Changes whenever anything told here changes for this path or any below it. */
    uint64_t generation;
};

typedef int path_fn(void *context, const struct path_info *info);
typedef int version_fn(void *context, const struct version_info *info);

int path_get(struct tree *tree, uint64_t id, struct path_info *info);
int path_lookup(struct tree *tree, uint64_t parent, const char *name, struct path_info *info);
int path_list(struct tree *tree, uint64_t parent, path_fn *each, void *context);
/* Lists the children whose generation is above `since`, in time that depends only on how many they
 * are. `info` gets the parent, as of the same moment. */
int path_list_changed(struct tree *tree, uint64_t parent, uint64_t since, struct path_info *info,
                      path_fn *each, void *context);
/* By rising number, the current one included. Numbers may have gaps. */
int path_versions(struct tree *tree, uint64_t id, version_fn *each, void *context);
/* The same from the highest number down. */
int path_versions_backward(struct tree *tree, uint64_t id, version_fn *each, void *context);
int path_version(struct tree *tree, uint64_t id, uint64_t number, struct version_info *info);
/* The last version whose `record` is at most the given one. */
int path_version_by_record(struct tree *tree, uint64_t id, uint64_t record,
                           struct version_info *info);

/* Opens a version for reading. Its bytes never change: an append to it does not show, and prune
 * spares what it needs, so close it when done. `info`, if given, describes what was opened. */
int file_open_version(struct tree *tree, uint64_t id, uint64_t number, struct version_info *info,
                      struct file **file);
/* The same for the source recorded with a version. */
int file_open_source(struct tree *tree, uint64_t id, uint64_t number, struct file **file);

/* These three need a file from file_open_version(). */
int file_span(struct file *file, uint64_t index, struct span *span); /* -ENOENT past the last. */
/* The CRC-32 of a range. It reads only the chunks that the range covers in part. */
int file_crc(struct file *file, uint64_t offset, uint64_t size, uint32_t *crc);
/* Of the next `size` bytes at the two places, how many at the start are the same stored bytes. */
uint64_t file_shared(struct file *a, uint64_t a_offset, struct file *b, uint64_t b_offset,
                     uint64_t size);

/* A file with no name, to write the source of a run to. */
int file_create_source(struct tree *tree, struct file **file);
/* Closes such a file, and records it with every file committed from now on. */
int file_adopt_source(struct file *file);
