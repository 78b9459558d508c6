/* libepochfs: read and write epochfs archives, with or without a mount.
 *
 * Results. A function that returns int or ssize_t gives a negative errno value on failure, and
 * epochfs_error() then has the cause and the next step. Three values have a fixed meaning:
 * -EBADMSG is damage in the archive, -ESTALE is content that was pruned, and -EBUSY from
 * epochfs_open() is another writer.
 *
 * Threads. Any thread may call any function at any time, except that nothing may overlap the call
 * that closes its archive or file. A callback must not call the library unless its function says
 * so. A callback that returns non-zero stops its function, which returns that value. Strings given
 * to a callback last until it returns. An open archive runs threads, so a child of fork() must not
 * use or close it. The child does not keep the writer's lock, and may open the archive anew.
 *
 * Nodes. A node is a number for a file, folder or link, in the written tree or in a view. Each call
 * that fills in the epochfs_stat of a name (lookup, resolve, make, create, link) takes one
 * reference to its node, called a hold, and epochfs_forget() drops it. The root needs no hold.
 *
 * Growth. No structure ever changes its size. Those that may gain members end in `reserved`, which
 * a caller that fills one in must leave zero, or the call gives -EINVAL. epochfs_retention and
 * epochfs_stat have no such space and are final; epochfs_setattr() reads only the members named.
 *
 * The library never prints or exits, and leaves signals, the umask and the working folder alone. It
 * asserts its own invariants, so a bug in it may abort the process rather than harm an archive.
 */
#ifndef EPOCHFS_H
#define EPOCHFS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

struct epochfs;      /* An open archive, or several merged. */
struct epochfs_file; /* An open file in one. */
typedef uint64_t epochfs_node;

#define EPOCHFS_ROOT ((epochfs_node)1)
#define EPOCHFS_NAME_MAX 255
#define EPOCHFS_DELTA_MAX 16
#define EPOCHFS_DELTA_AUTO (~0U) /* Weigh the size of each delta against the time to load it. */
#define EPOCHFS_PARITY_MAX 50

/* The library's version, such as "1.1.0". */
const char *epochfs_version(void);

/* Why this thread's last failed call failed. It may quote names: escape it for a terminal. */
const char *epochfs_error(void);

/* ---- Opening and closing ---- */

/* Which retired (overwritten or deleted) versions to keep. One stays if either limit keeps it. */
struct epochfs_retention {
    int64_t keep;    /* Keep this many saves of each series; -1 for no such limit. */
    int64_t seconds; /* Keep those retired less than this long ago; -1 for no such limit. */
};

struct epochfs_options {
    bool read_only;     /* Take no lock, and follow what another process writes. */
    bool create;        /* Make the archive if it is missing or empty. */
    bool compress;      /* If false, chunks are stored uncompressed. */
    bool atomic_saves;  /* An unfinished save goes to history, and the complete one stays. */
    bool list_views;    /* List .epochs, .tensors and .history in the root. */
    bool local_lock;    /* Write even where the lock does not reach other machines. */
    unsigned delta;     /* The longest chain of bases, up to EPOCHFS_DELTA_MAX; 0 for none. */
    unsigned threads;   /* Workers; 0 for one per processor, up to 64. */
    uint64_t cache;     /* Bytes of decoded chunks to keep. */
    uint64_t at_commit; /* Show the archive as of this commit, read-only; 0 for the present. */
    int64_t at_time;    /* The same, in nanoseconds since 1970. */
    struct epochfs_retention history; /* Prune while open. With no limit set, keep everything. */

    /* Optional, and called from any thread with `context`. */
    void (*warn)(void *context, const char *message);  /* A problem that no call can return. */
    void (*changed)(void *context, epochfs_node node); /* A file changed other than by a write. */
    void (*progress)(void *context, uint64_t done, uint64_t total); /* Of work on whole archives. */
    void *context;
    uint64_t
        parity; /* The percent to add to what is written, up to EPOCHFS_PARITY_MAX; 0 for none. */
    uint64_t reserved[7];
};

/* Sets every option to its default, but `delta` to 4, which favours size. Set that to
 * EPOCHFS_DELTA_AUTO for the faster loads that the commands and NULL options give. Call it before
 * setting any option. */
void epochfs_options_init(struct epochfs_options *options);

/* Sets the options in a list such as "delta=2,cache=512M,ro", and leaves the others. It takes ro,
 * at, delta, compress, parity, cache, threads, history, atomic_saves, list_views and local_lock, as
 * epochfs(1) describes them. Anything else gives -EINVAL. A failure changes no option. */
int epochfs_options_parse(struct epochfs_options *options, const char *list);

/* A queue for `warn`, for a program that other threads must not call. Give epochfs_warnings_add as
 * `warn` and the queue as `context`, and free it after epochfs_close(). It keeps the newest 32. */
struct epochfs_warnings;

int epochfs_warnings_new(struct epochfs_warnings **warnings);
void epochfs_warnings_add(void *warnings, const char *message);
/* Moves the oldest to `message`, cut to fit, or gives false. */
bool epochfs_warnings_take(struct epochfs_warnings *warnings, char *message, size_t capacity);
void epochfs_warnings_free(struct epochfs_warnings *warnings);

/* Opens the archive at `path`. NULL options mean the defaults. A refused file is left untouched.
 * Wherever an archive is named, an s3:// URL may stand, and for reading an http:// or https:// one.
 * epochfs-buckets(7) describes those; a store that stays out of reach gives -ETIMEDOUT. */
int epochfs_open(const char *path, const struct epochfs_options *options, struct epochfs **fs);

/* Opens several archives as one, read-only. Folders merge; of two files the newer shows. */
int epochfs_open_merged(const char *const *paths, size_t count,
                        const struct epochfs_options *options, struct epochfs **fs);

/* Commits and closes the files still open, adds parity, syncs, unlocks and frees, also when it
 * fails. It abandons those from epochfs_open_path(). Close checkpoints, lists of saves
 * and thinnings first. */
int epochfs_close(struct epochfs *fs);

/* Makes everything committed so far survive power loss, and in a bucket the loss of this machine.
 */
int epochfs_sync(struct epochfs *fs);

/* Makes a read-only archive catch up with its writer now, as it does four times a second. */
int epochfs_refresh(struct epochfs *fs);

/* False if the archive is open read-only, has lost a commit to damage, or failed to sync. */
bool epochfs_writable(struct epochfs *fs);

struct epochfs_space {
    uint64_t total, free, available; /* Bytes of the disk that holds the archive. */
    uint64_t files;                  /* Files, folders and links in the tree. */
};

/* Reports the room for further writes. */
int epochfs_statfs(struct epochfs *fs, struct epochfs_space *space);

/* ---- Names ---- */

enum {
    EPOCHFS_STABLE_NAME = 1, /* The name keeps this node until a call on this archive changes it. */
    EPOCHFS_STABLE_NODE = 2, /* The same for the node's attributes and a file's content. */
    EPOCHFS_INCOMPLETE = 4,  /* The file holds a checkpoint that is cut short or malformed. */
    EPOCHFS_CHECKPOINT = 8,  /* The file was stored with a checkpoint in it, whole or not. */
    EPOCHFS_THINNED = 16,    /* Thinning has rounded or left out some of its tensors. */
};

struct epochfs_stat {
    epochfs_node node;
    uint64_t size;
    uint64_t allocated; /* The size without holes. */
    uint32_t mode;      /* Type and permissions, as in st_mode. */
    uint32_t links, uid, gid;
    uint32_t flags;
    struct timespec atime, mtime, ctime;
};

/* Finds `name` in a folder, and holds its node. */
int epochfs_lookup(struct epochfs *fs, epochfs_node folder, const char *name,
                   struct epochfs_stat *stat);

/* Finds a path from the root, and holds its node. It follows symbolic links, the last one only if
 * `follow` is set. A link that leads out of the archive gives -EXDEV. */
int epochfs_resolve(struct epochfs *fs, const char *path, bool follow, struct epochfs_stat *stat);

/* Drops `count` holds on a node. */
void epochfs_forget(struct epochfs *fs, epochfs_node node, uint64_t count);

/* Reads the attributes of a held node. */
int epochfs_getattr(struct epochfs *fs, epochfs_node node, struct epochfs_stat *stat);

/* Lists a folder, without "." and "..". `type` is the S_IFMT part of the mode. `node` is not held,
 * and in a view it is a placeholder that may differ from what epochfs_lookup() gives. */
typedef int epochfs_list_fn(void *context, const char *name, epochfs_node node, uint32_t type);
int epochfs_list(struct epochfs *fs, epochfs_node folder, epochfs_list_fn *each, void *context);

/* Lists the folder `path` without a callback: sorted names, each with a NUL after it. Returns the
 * size of them all, and writes nothing if that is more than `capacity`. */
ssize_t epochfs_read_folder(struct epochfs *fs, const char *path, char *names, size_t capacity);

/* Copies a symbolic link's target, with a final NUL. 4096 bytes are always enough. */
int epochfs_readlink(struct epochfs *fs, epochfs_node node, char *target, size_t capacity);

struct epochfs_new {
    uint32_t mode; /* With the type. Devices are refused. */
    uint32_t uid, gid;
    const char *target; /* For a symbolic link. */
    uint64_t reserved[2];
};

/* Makes a folder, symbolic link, FIFO, socket or empty file, and holds its node. */
int epochfs_make(struct epochfs *fs, epochfs_node folder, const char *name,
                 const struct epochfs_new *what, struct epochfs_stat *stat);

/* Makes the missing folders of a path, with the permissions `mode`, as mkdir -p does. */
int epochfs_make_folders(struct epochfs *fs, const char *path, uint32_t mode);

/* Gives a node another name, and holds it. */
int epochfs_link(struct epochfs *fs, epochfs_node node, epochfs_node folder, const char *name,
                 struct epochfs_stat *stat);

/* Removes a name that is not a folder. A file's content stays in history. */
int epochfs_unlink(struct epochfs *fs, epochfs_node folder, const char *name);

/* Removes an empty folder. */
int epochfs_rmdir(struct epochfs *fs, epochfs_node folder, const char *name);

enum { EPOCHFS_NOREPLACE = 1, EPOCHFS_EXCHANGE = 2 };

/* Renames as renameat2() does, with the same values for `flags`. */
int epochfs_rename(struct epochfs *fs, epochfs_node folder, const char *name,
                   epochfs_node new_folder, const char *new_name, unsigned flags);

enum {
    EPOCHFS_SET_MODE = 1,
    EPOCHFS_SET_UID = 2,
    EPOCHFS_SET_GID = 4,
    EPOCHFS_SET_ATIME = 8,
    EPOCHFS_SET_MTIME = 16,
};

/* Sets the attributes named in `which` from `values`. The library checks no permissions. */
int epochfs_setattr(struct epochfs *fs, epochfs_node node, const struct epochfs_stat *values,
                    unsigned which);

/* ---- Files ---- */

/* Opens a regular file. Of `flags`, the access mode, O_APPEND and O_TRUNC count. */
int epochfs_file_open(struct epochfs *fs, epochfs_node node, int flags, struct epochfs_file **file);

/* Makes and opens a new file, and holds its node. It enters the archive with its first commit. */
int epochfs_file_create(struct epochfs *fs, epochfs_node folder, const char *name,
                        const struct epochfs_new *what, int flags, struct epochfs_stat *stat,
                        struct epochfs_file **file);

/* Opens a file by its path, with the access mode, O_CREAT, O_EXCL, O_TRUNC and O_APPEND of open().
 * Only epochfs_file_close() commits the writes, and all at once. With O_TRUNC, or if it is missing,
 * they go to a new file. That then takes the name, from another file only with O_TRUNC and no
 * O_EXCL; else closing gives -EEXIST. Other writes show to this archive's readers meanwhile, and
 * writers of one file share them. Missing folders are made with the permissions `mode`, and a file
 * with those less the execute bits. `stat` may be NULL, and its node is not held. */
int epochfs_open_path(struct epochfs *fs, const char *path, int flags, uint32_t mode,
                      struct epochfs_stat *stat, struct epochfs_file **file);

uint64_t epochfs_file_size(struct epochfs_file *file);

/* Reads checked bytes. The count is short only at the end of the file. The library decodes in
 * `data`, so nothing else may write there meanwhile, and a failure leaves it undefined. */
ssize_t epochfs_file_read(struct epochfs_file *file, void *data, size_t size, uint64_t offset);

/* The same without a copy, for bytes that are only passed on. Unless the read fails, `use` is
 * called once, with the bytes in parts that last until it returns. They lie in the library's own
 * memory or in `spare`, which has room for `size` bytes. */
typedef int epochfs_parts_fn(void *context, const struct iovec *parts, int count);
ssize_t epochfs_file_lend(struct epochfs_file *file, void *spare, size_t size, uint64_t offset,
                          epochfs_parts_fn *use, void *context);

/* Writes all of `data` or fails. A failure sticks: later writes and commits of `file` repeat it. */
int epochfs_file_write(struct epochfs_file *file, const void *data, size_t size, uint64_t offset);

/* Cuts the file, or extends it with a hole. */
int epochfs_file_truncate(struct epochfs_file *file, uint64_t size);

/* Copies a range within one archive, sharing chunks where it can. Returns the bytes copied. */
ssize_t epochfs_file_copy(struct epochfs_file *from, uint64_t from_offset, struct epochfs_file *to,
                          uint64_t to_offset, size_t size);

/* Finds the next hole, or the next data, at or after `offset`, as lseek() does. */
int64_t epochfs_file_seek(struct epochfs_file *file, uint64_t offset, bool hole);

/* Whether the writes so far end in the middle of a checkpoint. */
bool epochfs_file_unfinished(struct epochfs_file *file);

/* As close() on a mount: the writes so far survive this process, and `latest` may show them. */
int epochfs_file_commit(struct epochfs_file *file);

/* Makes them survive power loss, as fsync() does. The file still counts as being written. */
int epochfs_file_sync(struct epochfs_file *file);

/* Commits and frees, also when it fails. */
int epochfs_file_close(struct epochfs_file *file);

/* Frees without committing. If no other writer has the file open, it returns to its last commit. */
void epochfs_file_abandon(struct epochfs_file *file);

/* ---- Copying in and out ---- */

/* Told of an entry that is left out. `message` names `path` and gives the cause. `error` is a
 * negative errno value, or 0 for the archive's own file, which an import leaves out by design. */
typedef int epochfs_problem_fn(void *context, const char *path, int error, const char *message);

/* Each flag is for one of the four copies, and the others ignore it. */
enum {
    /* epochfs_import() skips a file whose bytes the archive has under that name, and sets only the
     * attributes that differ. It compares the bytes, and trusts no time. */
    EPOCHFS_UPDATE = 1,
    /* epochfs_export() leaves opened checkpoints and conversions out of a folder. It refuses a
     * folder that would have none of its checkpoints left: an opened one, or one of .tensors. */
    EPOCHFS_FILES_ONLY = 2,
};

/* Zeroed or NULL means the defaults. Callbacks are optional, and run on the calling thread. */
struct epochfs_copy_options {
    uint32_t flags; /* An unknown one gives -EINVAL. */
    /* Permissions of the folders that an import's `path` needs, and without the execute bits, of a
     * file from a descriptor. 0 means 0755; of other values only 0777 counts, with no umask. */
    uint32_t new_mode;
    int (*progress)(void *context, uint64_t done, uint64_t total); /* Bytes; total 0 if unknown. */
    epochfs_problem_fn *problem; /* Told of every failure, unless these options are refused. */
    void *context;
    uint64_t reserved[8];
};

/* The four copies go on after an entry fails, and at the end return the first failure. A file is
 * copied whole or not at all, except into a descriptor, device or pipe. An import replaces a name
 * only then, and the target's other names keep their content. What was copied stays, also if a
 * callback stops the copy. The archive's own file (the first, of merged ones) is never read or
 * overwritten. */

/* Copies local files and folders into the folder `path`, as cp -a does, and makes that if it is
 * missing. With one source, `path` is its new name, unless it is a folder or ends in a slash. A
 * source such as "folder/." adds what the folder holds. If the archive is full or not writable, the
 * import ends with that failure. */
int epochfs_import(struct epochfs *fs, const char *const *sources, size_t count, const char *path,
                   const struct epochfs_copy_options *options);

/* Reads a blocking descriptor from where it stands to its end, into the file `path`. */
int epochfs_import_fd(struct epochfs *fs, int fd, const char *path,
                      const struct epochfs_copy_options *options);

/* Copies `path`, which may lie in a view, to the local `dest`, or into it if it is a folder, as
 * cp -a does. It writes through no link below `dest`, and drops the setuid and setgid bits of
 * files. A file that changes while it is read gives -EAGAIN. */
int epochfs_export(struct epochfs *fs, const char *path, const char *dest,
                   const struct epochfs_copy_options *options);

/* Writes the file `path` to a blocking descriptor. As with write(), that can raise SIGPIPE. */
int epochfs_export_fd(struct epochfs *fs, const char *path, int fd,
                      const struct epochfs_copy_options *options);

/* ---- Recorded source ---- */

/* Records the code in `root`, a local folder or file, by the rules of `epochfs run --source`.
 * Checkpoints written until epochfs_close() show it as source/. `command` ends in NULL, or is NULL.
 * `flags` must be 0. `each`, if given, is told of files that are unreadable, too large, or
 * untracked and likely to hold secrets (-EPERM), which do not fail the call. It runs git, so
 * SIGCHLD must not be ignored. The next three calls do the same for files that the caller chooses.
 * Either way, secrets in `command` are masked as epochfs-source(5) says. */
int epochfs_source_record(struct epochfs *fs, const char *root, const char *const *command,
                          unsigned flags, epochfs_problem_fn *each, void *context);

struct epochfs_source;

/* Starts recording the code of a run. `command` ends in NULL; `commit` is git's, or NULL. */
int epochfs_source_begin(struct epochfs *fs, const char *const *command, const char *commit,
                         struct epochfs_source **source);

/* Adds a file, or a symbolic link whose `data` is its target. `path` is relative. */
int epochfs_source_add(struct epochfs_source *source, const char *path, uint32_t mode,
                       const void *data, size_t size);

/* Frees `source`. With `keep`, checkpoints written until epochfs_close() show it as source/. */
int epochfs_source_end(struct epochfs_source *source, bool keep);

/* ---- Saves: what one checkpointing step wrote, as epochfs-saves(7) finds them ---- */

struct epochfs_metric {
    const char *name;
    double value;
};

struct epochfs_save_info {
    const char *folder;       /* That holds the series, from the root; "" for the root. */
    const char *series;       /* A name of it, with "*" for what varies. */
    uint64_t number;          /* Its epoch under .epochs, or the record of a file with no number. */
    double epoch, step;       /* From its checkpoints or its names; NaN where unknown. */
    int64_t time;             /* When its last checkpoint was written, in nanoseconds since 1970. */
    const char *const *paths; /* Its files, from the root, as they were written. */
    size_t path_count;
    const char *view; /* The folder that shows it, such as ".epochs/3", or NULL if none does. */
    uint64_t size;
    int64_t stored;    /* Less what earlier saves have too; -1 for merged archives. */
    int64_t nonfinite; /* NaN and infinite elements; -1 unless a checkpoint was checked. */
    const struct epochfs_metric *metrics;
    size_t metric_count;
    bool complete, retired;
    bool thinned;      /* Its numbers were rounded or left out on request. */
    const char *label; /* What to call it: its file, its folder, or its first file and "+N". */
    /* A path for epochfs_checkpoint_open() that outlasts deletion and later saves; NULL if it has
     * several checkpoints that no index joins. After a rename it may lead to another save, whose
     * mtime is then not between the next two. */
    const char *lasting;
    int64_t oldest, newest; /* The mtimes of its checkpoint files, in nanoseconds since 1970. */
    uint64_t reserved[4 - 2 * sizeof(char *) / sizeof(uint64_t)];
};

enum {
    EPOCHFS_ALL_SAVES = 1,     /* Also the retired ones, which were deleted or overwritten. */
    EPOCHFS_CHECK_TENSORS = 2, /* Read all tensors to count `nonfinite`. */
    EPOCHFS_NO_METRICS = 4,    /* Open no checkpoint. This leaves out `epoch` and `step` too. */
    /* For epochfs_saves_open(): each save once, oldest first, as it becomes complete, even if it is
     * retired by then. Those that are complete already come only with EPOCHFS_ALL_SAVES. */
    EPOCHFS_FOLLOW = 8,
};

/* Tells of the saves in and below a written folder, or with NULL of all: series by series, each in
 * order. Unless asked to check them, it reads no tensor but scalars. `each` may call the library.
 */
typedef int epochfs_save_info_fn(void *context, const struct epochfs_save_info *save);
int epochfs_saves(struct epochfs *fs, const char *folder, unsigned flags,
                  epochfs_save_info_fn *each, void *context);

/* The same without a callback, for one thread at a time. */
struct epochfs_save_list;

int epochfs_saves_open(struct epochfs *fs, const char *folder, unsigned flags,
                       struct epochfs_save_list **list);
/* Gives 1 and the next save, which lasts until the next call, or 0 at the end. It never waits: with
 * EPOCHFS_FOLLOW, call again later, which costs little while the archive has not changed. */
int epochfs_saves_next(struct epochfs_save_list *list, const struct epochfs_save_info **save);
void epochfs_saves_close(struct epochfs_save_list *list);

#define EPOCHFS_LATEST (-1)

/* Writes the path in .epochs of the latest save, or of the one with a number. It looks in the root,
 * or if that has no complete save, in the only folder that has. Several give -EINVAL, and so do
 * numbered saves in a folder if the root's latest has no number. Where there is one series, a
 * number may also be that of a record. */
int epochfs_find_save(struct epochfs *fs, int64_t number, char *path, size_t capacity);

/* Says how to read names that no rule can, as in "G_{step}.pth"; "" ends that. A writer stores the
 * pattern in the archive, which release 1.0.0 then refuses. A reader uses it until it closes. */
int epochfs_set_pattern(struct epochfs *fs, const char *pattern);

/* Says that the job has ended well. Its last saves then count as complete even if they have fewer
 * files than those before. It concerns only saves written since `fs` was opened. */
int epochfs_settle(struct epochfs *fs);

/* ---- Tensors by name ---- */

/* An open checkpoint, or a part of one. It stays as it is, whatever happens to its file. */
struct epochfs_checkpoint;

/* Opens a written file, or anything in a view that is a checkpoint or an opened folder of one. A
 * file of several checkpoints gives its last complete one. Any other folder, such as that of a
 * save, gives the one that it calls `checkpoint` or its only one, or else -EISDIR. `stat`, if
 * given, describes what was chosen, and its node is not held. */
int epochfs_checkpoint_open(struct epochfs *fs, const char *path, struct epochfs_stat *stat,
                            struct epochfs_checkpoint **checkpoint);

/* Close its files first. */
void epochfs_checkpoint_close(struct epochfs_checkpoint *checkpoint);

/* Lists the tensors as meta.json names them, in the manner of epochfs_read_folder(). */
ssize_t epochfs_checkpoint_names(struct epochfs_checkpoint *checkpoint, char *names,
                                 size_t capacity);

/* A tensor, a plain value, or what holds tensors. The pointers last as long as the checkpoint. */
struct epochfs_item {
    const char *format; /* Of the checkpoint, as in meta.json. */
    const char *flaw;   /* Why the checkpoint is incomplete, or NULL. */
    const char *key;    /* The last part of its name, as it was saved. It may hold NULs. */
    size_t key_size;
    const char *dtype; /* As in meta.json, or NULL if it is no tensor. */
    const uint64_t *shape;
    size_t rank;
    bool whole;  /* It is all of a checkpoint in one file, so it opens EPOCHFS_AS_SAVED. */
    bool plain;  /* A dense tensor of numbers, which its dtype, shape and elements fully tell. */
    bool array;  /* A pickle held it as a numpy array. */
    bool record; /* Its file holds several checkpoints, and has the mtime of the last. */
    uint64_t reserved[6];
};

/* Describes an item, or with "" the top. A name that is missing gives -ENOENT, or in an incomplete
 * checkpoint -ENODATA. */
int epochfs_checkpoint_item(struct epochfs_checkpoint *checkpoint, const char *name,
                            struct epochfs_item *item);

enum epochfs_form {
    EPOCHFS_AS_SAVED,
    EPOCHFS_AS_ELEMENTS, /* Of a dense tensor: row-major, little-endian, and nothing else. */
    EPOCHFS_AS_PT,       /* These two are the conversions of epochfs-views(7). */
    EPOCHFS_AS_NPY,
};

/* Opens an item as a file to read. -ENOTSUP, with the cause, if it has no such form. */
int epochfs_checkpoint_file(struct epochfs_checkpoint *checkpoint, const char *name,
                            enum epochfs_form form, struct epochfs_file **file);

/* What a safetensors header calls a dtype, such as "BF16" for "bfloat16", or NULL. */
const char *epochfs_safetensors_dtype(const char *dtype);

/* ---- Comparing checkpoints ---- */

enum epochfs_change {
    EPOCHFS_IDENTICAL,
    EPOCHFS_ADDED,
    EPOCHFS_REMOVED,
    EPOCHFS_RESHAPED,
    EPOCHFS_CHANGED,
};

struct epochfs_difference {
    const char *name;
    enum epochfs_change change;
    bool tensor; /* Otherwise a plain value. */
    struct {
        const char *dtype; /* NULL where this side has no such tensor. */
        const uint64_t *shape;
        size_t rank;
        uint64_t nans, infinities; /* Counted for changed tensors. */
        const char *value;         /* A plain value as JSON; NULL where this side has none. */
    } side[2];
    /* Both are over the elements that are finite on both sides. If none of those moved, but another
     * changed to or from NaN or infinity, both are infinite. */
    double max_difference;
    double relative_l2; /* The norm of the difference over the norm of the first side. */
};

/* Compares two checkpoints, named by path: every tensor, then the plain values that differ. */
typedef int epochfs_diff_fn(void *context, const struct epochfs_difference *difference);
int epochfs_diff(struct epochfs *fs, const char *first, const char *second, epochfs_diff_fn *each,
                 void *context);

struct epochfs_comparison {
    /* Within folders, its name starts with the file's path below the folder. */
    struct epochfs_difference difference;
    const char *second_name; /* If it was paired with something of another name. Otherwise NULL. */
    const char *scalars[2];  /* As JSON, a tensor of one element that is not identical; or NULL. */
    uint64_t nonfinite_changes; /* Elements that changed, and are NaN or infinite on a side. */
    uint64_t sizes[2];          /* Of a file. */
    bool file; /* A whole file: one that only one folder has, or that is no checkpoint in both. */
    uint64_t reserved[8];
};

enum { EPOCHFS_MATCH = 1 }; /* Also pair keys that differ by a wrapper, such as "module.". */

/* As epochfs_diff(), but tells more, and also takes two folders, whose files it pairs as epochfs(1)
 * describes. */
typedef int epochfs_compare_fn(void *context, const struct epochfs_comparison *comparison);
int epochfs_compare(struct epochfs *fs, const char *first, const char *second, unsigned flags,
                    epochfs_compare_fn *each, void *context);

/* ---- Checking and maintaining an archive ---- */

enum epochfs_damage_kind {
    EPOCHFS_DAMAGED_HEADER,
    EPOCHFS_DAMAGED_RECORDS, /* Bytes that fail their checksums, needed by a file or not. */
    EPOCHFS_DAMAGED_INDEX,
    EPOCHFS_DAMAGED_COMMIT, /* A commit whose changes a later index also holds. */
    EPOCHFS_LOST_COMMITS,   /* Files may be missing or old. */
    EPOCHFS_DAMAGED_FILE,
    EPOCHFS_DAMAGED_SOURCE, /* The source recorded with a file. */
};

struct epochfs_damage {
    enum epochfs_damage_kind kind;
    const char *cause;
    uint64_t offset, size; /* Where in the archive; 0 for what is not known or does not apply. */

    /* For a file or its source. Otherwise `path` is NULL. */
    const char *path;
    const char *history; /* The version's path in .history, or NULL. */
    uint64_t version;
    bool current;
    bool repairable;     /* For a header or records: parity rebuilds them, so nothing is lost. */
    uint64_t unreadable; /* Bytes of the file. */
    const char *const *tensors; /* Tensors with unreadable bytes, named as in meta.json. */
    size_t tensor_count;
    const char *saved_as; /* Where salvaging puts the bytes that are readable, or NULL. */
};

typedef int epochfs_damage_fn(void *context, const struct epochfs_damage *damage);

struct epochfs_verdict {
    uint64_t commit;      /* The last one checked. */
    uint64_t records;     /* How many are undamaged. */
    uint64_t versions;    /* Of files, current and retired. */
    uint64_t torn;        /* Bytes after the last commit. They do not count as damage. */
    uint64_t damage;      /* Findings of every kind. */
    uint64_t losses;      /* Those of them that are lost commits, files or sources. */
    uint64_t repairable;  /* Those that epochfs_repair() puts right. */
    uint64_t unprotected; /* Bytes up to the last commit that have no parity. */
    uint64_t reserved[2];
};

/* Checks every record and decodes all that files need, also while another process writes. Calls
 * `each` for all damage, and then gives -EBADMSG. `options`, `each` and `verdict` may be NULL. */
int epochfs_verify(const char *path, const struct epochfs_options *options, epochfs_damage_fn *each,
                   void *context, struct epochfs_verdict *verdict);

/* Verifies, and writes back in place the bytes that parity rebuilds. `each` and `verdict` tell of
 * the archive as it was. A writer gives -EBUSY, and damage that is left -EBADMSG. */
int epochfs_repair(const char *path, const struct epochfs_options *options, epochfs_damage_fn *each,
                   void *context, struct epochfs_verdict *verdict);

enum {
    EPOCHFS_SALVAGE = 1,
    EPOCHFS_DROP_SOURCE = 2, /* Leave out all recorded source, with its command lines. */
};

/* Copies all files and versions to a new archive, coded as `options` say, and checks the copy. It
 * then becomes `new_path`, which must not exist, or with NULL replaces the archive atomically. A
 * writer gives -EBUSY and damage beyond parity -EBADMSG. EPOCHFS_SALVAGE instead tells `each` of
 * the damage, copies what is readable, and keeps a replaced archive under its name with ".damaged"
 * added. `verdict` describes the old archive. */
int epochfs_compact(const char *path, const char *new_path, const struct epochfs_options *options,
                    unsigned flags, epochfs_damage_fn *each, void *context,
                    struct epochfs_verdict *verdict);

enum { EPOCHFS_REPLACE = 1 };

struct epochfs_synced {
    uint64_t copied; /* Bytes. */
    uint64_t commit; /* The number of the last one in `from`. */
    bool replaced;   /* A whole new copy took the place of the old one. */
    uint64_t reserved[5];
};

/* Makes `to` a copy of the archive `from`, or adds what it lacks; either may be a URL. `from` may
 * be in use. Whenever it is interrupted, `to` is as it was, or `from` as of an earlier commit. A
 * `to` with changes of its own gives -EEXIST, but EPOCHFS_REPLACE replaces any archive whole. Of
 * `options` it uses `local_lock` and the callbacks. `options` and `synced` may be NULL. */
int epochfs_sync_copy(const char *from, const char *to, const struct epochfs_options *options,
                      unsigned flags, struct epochfs_synced *synced);

/* Where the space went, in bytes. A file with hard links counts once, also when some of its names
 * are in history. No saving is negative, and two sums hold:
 *   original - saved_dedup - saved_coding - saved_deltas = data
 *   data + bases + metadata + unused = stored */
struct epochfs_usage {
    uint64_t files, versions; /* Regular files, and retired versions. */
    uint64_t unreadable;      /* Files and versions that damage keeps from being measured. */
    uint64_t commits;         /* The number of the last one. */
    uint64_t original;        /* Of all files, versions and recorded source, without holes. */
    int64_t saved_dedup, saved_coding, saved_deltas;
    uint64_t data;
    uint64_t bases;    /* What no file shows, but deltas need or the rest of its chunk keeps. */
    uint64_t metadata; /* Headers, manifests, commits, indexes and parity. */
    uint64_t unused;   /* What a prune frees even if it keeps every version. */
    uint64_t stored;   /* The archive's length, less `freed`. */
    uint64_t history;  /* The part of `data` and `bases` that only retired versions need. */
    uint64_t freed;    /* By earlier prunes. */
    /* Files and versions of 1 MiB or more in which no checkpoint was found, and their bytes. */
    uint64_t unrecognized, unrecognized_size;
    uint64_t parity; /* The part of `metadata` that is parity. */
    uint64_t reserved[5];
};

/* One version of a file. */
struct epochfs_save {
    const char *path;
    uint64_t number; /* As in .history. */
    uint64_t size;
    uint64_t stored;      /* From epochfs_usage(): its data, less what earlier saves have too. */
    uint64_t checkpoints; /* How many it holds. */
    bool retired, incomplete;
    bool thinned; /* From epochfs_usage(). */
};

typedef int epochfs_save_fn(void *context, const struct epochfs_save *save);

/* Measures one archive. `each`, if given, gets every version, in the order of writing. */
int epochfs_usage(struct epochfs *fs, struct epochfs_usage *usage, epochfs_save_fn *each,
                  void *context);

struct epochfs_pruned {
    uint64_t versions, kept; /* Retired versions that were forgotten, and that remain. */
    uint64_t freed;          /* Bytes. */
    /* Forgotten versions of which bytes may stay in the archive's file until epochfs_compact(). */
    uint64_t remnants;
    uint64_t reserved[4];
};

enum { EPOCHFS_DRY_RUN = 1 }; /* Only count. The archive may be read-only. */

/* Forgets the retired versions that `retention` does not keep, and frees in place what nothing
 * needs. A save is kept or forgotten whole, the last complete one of a series that still exists
 * always stays, and open files stay readable. `each`, if given, gets the chosen versions before
 * anything changes. Where holes cannot be punched, nothing changes and the result is -EOPNOTSUPP or
 * -EPERM. */
int epochfs_prune(struct epochfs *fs, const struct epochfs_retention *retention, unsigned flags,
                  struct epochfs_pruned *pruned, epochfs_save_fn *each, void *context);

enum {
    EPOCHFS_RECURSIVE = 1,    /* Take folders, with all that they hold. */
    EPOCHFS_HISTORY_ONLY = 2, /* Refuse a path outside .history. */
};

/* Removes written paths, whose files stay in history. Of a path in .history it forgets the retired
 * versions for good, as epochfs_prune() does; one with only current versions gives -EBUSY. A link
 * at the end of a path is not followed. If any path is refused, nothing changes. `pruned` may be
 * NULL, and its `kept` counts the current versions in the folders of .history that were named. */
int epochfs_remove(struct epochfs *fs, const char *const *paths, size_t count, unsigned flags,
                   struct epochfs_pruned *pruned);

/* ---- Thinning: the only thing that ever alters the numbers in a file ---- */

/* Which saves of each series stay exact, as epochfs-thinning(7) says. The last one always does. */
struct epochfs_thin_rules {
    const char *rest;   /* "drop", "weights", "round-optimizer", "round-all" or "exact". */
    const char *folder; /* The saves in and below a written folder, or with NULL all. */
    uint64_t last;      /* So many of the last complete ones. */
    uint64_t every;     /* Unless 0, the first save at or after each multiple of this number. */
    const char *best;   /* A list such as "min-val_loss:3,max-accuracy", or NULL. */
    uint32_t flags;     /* EPOCHFS_DRY_RUN */
    uint64_t reserved[6];
};

struct epochfs_thinned_save {
    const char *label; /* As in epochfs_save_info, and so is `number`. */
    uint64_t number;
    const char *becomes;    /* What it is afterwards, in the words of `rest`. */
    const char *note;       /* What stays as it is against the rules, and why; or NULL. */
    uint64_t before, after; /* Its stored size. In a dry run, the second is an estimate. */
    bool changed, retired;
    uint64_t reserved[4];
};

struct epochfs_thinned {
    uint64_t saves, changed;
    uint64_t before,
        after;          /* The archive's stored size. In a dry run, the second is an estimate. */
    bool needs_compact; /* Holes cannot be punched, so only epochfs_compact() frees the space. */
    uint64_t reserved[4];
};

/* A thinning in progress, for one thread at a time. Writers may go on meanwhile. */
struct epochfs_thinning;

/* Chooses the saves, and changes nothing. A second thinning of one archive gives -EBUSY. */
int epochfs_thin_open(struct epochfs *fs, const struct epochfs_thin_rules *rules,
                      struct epochfs_thinning **thinning);
/* Works until the next save is done, and gives 1 and that save, which lasts until the next call.
 * After the last, it frees the space, fills in `totals` and gives 0. Each save changes in one
 * commit, so it is safe to stop at any point, and the same rules then do the rest. A thinned file
 * is a new node; files that are open keep the old bytes. */
int epochfs_thin_next(struct epochfs_thinning *thinning, const struct epochfs_thinned_save **save,
                      struct epochfs_thinned *totals);
void epochfs_thin_close(struct epochfs_thinning *thinning);

/* ---- The log ---- */

enum epochfs_action {
    EPOCHFS_LOG_ADDED,
    EPOCHFS_LOG_REPLACED, /* By a new version. */
    EPOCHFS_LOG_WRITTEN,  /* Within the same version, as by an append. */
    EPOCHFS_LOG_RENAMED,
    EPOCHFS_LOG_REMOVED,
    EPOCHFS_LOG_TOUCHED, /* Its mode, owner or time changed. */
    EPOCHFS_LOG_PARKED,  /* An unfinished save went straight to history. */
    EPOCHFS_LOG_PRUNED,
    EPOCHFS_LOG_THINNED,
};

struct epochfs_event {
    uint64_t commit;
    int64_t time; /* Nanoseconds since 1970. */
    enum epochfs_action action;
    const char *path;
    const char *from;      /* The old path of what was renamed, or NULL. */
    uint32_t type;         /* The S_IFMT part of the mode. */
    uint64_t number, size; /* Of a regular file's version. */
};

/* Tells what the commits of one archive changed, oldest first, as far back as they are kept. */
typedef int epochfs_event_fn(void *context, const struct epochfs_event *event);
int epochfs_log(struct epochfs *fs, epochfs_event_fn *each, void *context);

#ifdef __cplusplus
}
#endif

#endif
