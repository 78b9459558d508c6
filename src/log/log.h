/* The archive file: records, commits, recovery and the writer's lock.
 *
 * A record is valid if its header and payload checksums hold and its padding is zero. A record
 * refers only to records before it. Each commit carries a synced mark: all bytes before the mark
 * were on disk before the commit was written. So a bad record before the last mark is damage, and
 * one after it is the end of the archive.
 *
 * The order of syncs:
 *   a new file     the header, sync, and only then records
 *   after a tear   sync, a commit that abandons the torn range, sync, and only then other appends
 *   log_sync()     sync, then a seal: an empty commit with the new mark, itself synced at close
 *   parity         a commit, sync, the area of a group, sync, its end record, sync
 *   freeing        sync, a commit that lists ranges below that mark, sync, seal, new parity for
 *                  what is left of the groups that they touch, sync, punch
 *
 * Reads of records rebuild damaged bytes from parity where they can, and then warn.
 *
 * Every function may be called from any thread, but log_find_head() from one at a time. */
#pragma once

#include "base/error.h"
#include "base/ranges.h"
#include "io/io.h"
#include "log/changes.h"

struct log;

/* An addition to format version 1 that an archive can use. */
struct feature {
    const char *name;
    bool readable; /* A program that does not know it may still read, though not write or prune. */
};

/* A program that does not know it would drop the pattern, and prune by other rules. */
#define FEATURE_PATTERN "pattern"
/* A program that does not know it would free the parity, or punch what that covers. */
#define FEATURE_PARITY "parity"
/* A program that does not know it would take the chunks of the newer coding methods for damage. */
#define FEATURE_CODEC2 "codec2"
#define FEATURE_CAST "cast"
/* A program that does not know it would show thinned saves as exact ones. */
#define FEATURE_THIN "thin"

enum { PARITY_PERCENT_MAX = 50 };

struct log_options {
    const struct io *io; /* For a path that is no URL; NULL for real files. */
    enum io_mode mode;
    /* The features to know, up to one with a NULL name. NULL means those of this release. */
    const struct feature *features;
    bool local_lock;
    unsigned parity; /* The share of it that a writer adds, in percent. */
    /* For IO_READ: open even without a header, take the last commit even after a bad record, and
     * treat what the disk cannot read as damage. */
    bool salvage;
    uint64_t sequence;     /* In a new archive, the first commit's number comes after this one. */
    struct cursor writers; /* And it has all that these wrote, as log_writers() gave them. */
    struct warner warner;
};

/* Opens the file and finds its last whole commit. */
int log_open(const char *path, const struct log_options *options, struct log **log);
/* Seals, covers and syncs what was written, then unlocks and frees, also when that fails. */
int log_close(struct log *log);
const char *log_path(const struct log *log);
int log_space(struct log *log, struct io_space *space);

/* ---- Reading ---- */

struct record {
    uint64_t offset, end; /* `end` is past the padding. */
    unsigned type;
    size_t size; /* Of the payload. */
    uint64_t last_commit, payload_sum;
};

static inline uint64_t record_length(size_t payload_size)
{
    return sizeof(struct disk_record) + round_up(payload_size, RECORD_ALIGN);
}

/* Reads exactly `size` bytes; the end of the file is -EDAMAGED. */
int log_read_bytes(struct log *log, void *data, size_t size, uint64_t offset);
/* Reads and checks the record at `offset`, and points `payload` into `scratch`, where RECORD_SLACK
 * more bytes may be read. `guess` is the payload's likely size, which saves a second read. */
#define RECORD_SLACK ((size_t)256)
#define MANIFEST_USUAL (64 * KIB)
#define GUESS_SMALL ((size_t)480) /* With the header, one sector. */
int log_read_at(struct log *log, uint64_t offset, size_t guess, struct buffer *scratch,
                struct record *record, struct cursor *payload);
/* The same for the target of a reference. A freed one gives -ESTALE. */
int log_read(struct log *log, struct ref ref, enum record_type type, size_t guess,
             struct buffer *scratch, struct cursor *payload);

/* Bytes of the archive, read in one piece so that many records can be used where they lie. */
struct log_bytes {
    uint64_t offset;
    size_t size;
    const uint8_t *data;
};

#define LOG_BYTES_EXTRA (3 * (size_t)IO_ALIGN + RECORD_SLACK)

/* Gives what it can read, which may be nothing, or a little more than the range. `room` has
 * LOG_BYTES_EXTRA bytes more than that. */
struct log_bytes log_read_range(struct log *log, struct byte_range range, uint8_t *room);
/* Whether `bytes` hold all of a reference's target. Its header is checked, but not its payload. */
bool log_find_in(struct log *log, const struct log_bytes *bytes, struct ref ref,
                 enum record_type type, struct cursor *payload);

/* Checks only the record header of a reference's target, and copies the first `size` bytes of its
 * payload, unchecked. */
int log_peek(struct log *log, struct ref ref, enum record_type type, struct record *record,
             void *data, size_t size);
/* Finds the first valid record header in [from, to), or the last; -ENOENT if there is none. They
 * pass over what the disk cannot read. */
int log_scan_forward(struct log *log, uint64_t from, uint64_t to, struct record *record);
int log_scan_back(struct log *log, uint64_t from, uint64_t to, struct record *record);
/* Checks the header with the zeros after it, or its copy. */
int log_check_header(struct log *log, bool copy);
/* Starts reading a range from disk, and does not wait. */
void log_will_read(struct log *log, uint64_t offset, uint64_t size);
/* The same for a record with a payload of `size`, and for up to `ahead` bytes after it. */
void log_will_read_after(struct log *log, uint64_t offset, size_t size, uint64_t ahead);

/* Replaces the bytes of `out` with a blob: a record of any length, its parts joined. If `used` is
 * given, it gains the ranges that were read. */
int log_read_blob(struct log *log, struct ref ref, enum record_type type, struct buffer *out,
                  struct ranges *used);

/* ---- Commits ---- */

struct commit {
    struct ref ref; /* Refers to nothing in an archive without commits. */
    uint64_t sequence;
    int64_t time;
    uint64_t synced;
    uint64_t abandoned; /* If not 0, the bytes from there to this commit are no part of the log. */
    struct ref parent;
    struct ref index; /* The whole tree after this commit, if one was just written. */
    struct ref freed;
    uint64_t parity; /* The offset of the last whole area of a parity group, or 0. */
    uint64_t exempt; /* If not 0, what lies between that area and here is to get no parity. */
    struct cursor changes, writers;
};

/* The cursors of `commit` point into `scratch`. */
int log_read_commit(struct log *log, struct ref ref, struct buffer *scratch, struct commit *commit,
                    struct ranges *used);
/* The last readable commit before `offset`, for going on past a lost one; -ENOENT if none. */
int log_commit_before(struct log *log, uint64_t offset, struct buffer *scratch,
                      struct commit *commit);
/* The last commit, without its changes. */
struct commit log_head(struct log *log);
/* Where the last whole record ends: for a reader, the last commit or the parity after it. */
uint64_t log_end(struct log *log);
/* The size of the file when it was last written or looked at. */
uint64_t log_size(struct log *log);
/* Looks for commits that another process has added. -ESTALE means: open the path anew. */
int log_find_head(struct log *log);

struct replay {
    /* Apply only the commits after this one; -ESTALE if the head does not descend from it. */
    struct ref since;
    uint64_t until_sequence; /* If not 0, leave out later commits. */
    int64_t until_time;
    bool lenient; /* With `since`: pass over lost commits in silence, and take any feature. */
    /* Takes an index or the changes of a commit, oldest first. */
    int (*apply)(void *context, struct cursor changes, bool after_loss);
    void *context;

    struct ref reached; /* Result: the last commit applied. */
    bool lost;          /* Result: commits are missing, and a warning has said which. */
};

int log_replay(struct log *log, struct replay *replay);

/* Adds who has changed the log, as far back as is known, to an empty list. */
int log_writers(struct log *log, struct buffer *list);

/* ---- Features ---- */

/* Notes the features that `changes` state. An unknown one gives -EPROTONOSUPPORT, unless it is
 * readable and the log is open for reading. log_replay() does this for all that it applies. */
int log_read_features(struct log *log, struct cursor changes);
/* -EPROTONOSUPPORT if any unknown feature was met, so that it is unknown what the archive needs. */
int log_check_features(struct log *log);
/* Commits that the archive uses this known feature, unless it says so already. */
int log_use_feature(struct log *log, const char *name);

/* ---- Writing ---- */

/* 0, or the reason why nothing can be appended. */
int log_check_writable(struct log *log);
/* Fails, and stops the log, once a writer's file has been deleted or replaced. Claims, commits and
 * syncs check this. A sync then also copies the file, and gives -EUNRESCUED while it cannot. */
int log_check_named(struct log *log);
#define EUNRESCUED ENOLINK
/* Makes every later append fail with -EROFS and this thread's error text. */
void log_stop(struct log *log);

/* Turns a writer that has appended nothing into a reader. */
void log_demote(struct log *log);

/* Reserves disk space for `size` more bytes until they are unclaimed, and a spare beyond that.
 * Appends made without a claim, such as those that free space, use the spare. A full spool
 * makes it wait, unless `size` is 0; so no other size may be claimed with the tree's lock. */
int log_claim(struct log *log, uint64_t size);
void log_unclaim(struct log *log, uint64_t size);

int log_append(struct log *log, enum record_type type, const void *payload, size_t size,
               struct ref *ref);
int log_append_blob(struct log *log, enum record_type type, const struct buffer *blob,
                    struct ref *ref);
int log_commit(struct log *log, const struct buffer *changes);

/* Whether replaying the commits since the last index costs enough to write a new one. The threshold
 * is lower when `closing`. */
bool log_wants_index(struct log *log, bool closing);
/* Appends `index`, the whole tree as of the last commit, with the features in use; and then a
 * commit that names it. */
int log_commit_index(struct log *log, struct buffer *index);

enum log_sealing { SEAL_IF_ROOM, SEAL_REQUIRED };
/* Syncs and seals. The data is safe without the seal, so only SEAL_REQUIRED fails for lack of it.
 */
int log_sync(struct log *log, enum log_sealing sealing);
/* For how many nanoseconds something has waited for a sync. */
int64_t log_unsynced_for(struct log *log);

/* ---- Logs at URLs. For others, these do the plain thing ---- */

bool log_is_remote(const struct log *log);
/* How far ahead of a reader log_will_read() pays; 0 for a file. */
uint64_t log_remote_lead(const struct log *log);
/* Waits until the store has every commit so far. log_sync() only makes them durable here. */
int log_deliver(struct log *log);
/* Lets log_find_head() see what is new. Without `now`, the store is asked at its own pace. */
int log_refresh(struct log *log, bool now);
/* From now on, reads come from the store, and from no cache. */
void log_distrust_copies(struct log *log);
/* The file that a writer keeps locked until it has closed. */
const char *log_lock_path(const struct log *log);
/* As io->open() for writing, but it first sends what this machine's last writer left unsent. */
int log_lock_file(const struct io *io, const char *path, enum io_mode mode, void **file);

/* ---- Copying. The logs are open for reading, and used by one thread ---- */

enum copy_state {
    COPY_HAS_ALL,   /* And perhaps more. */
    COPY_IS_PREFIX, /* Of the log's bytes. */
    COPY_IS_OLDER,  /* It is none, but has no change that the log lacks. */
    COPY_APART,
};

/* Returns an enum copy_state. */
int log_compare(struct log *log, struct log *copy);

struct log_copy {
    const struct io *io;
    void *file;
    const char *path;
    bool in_use; /* It has its final name, so it must be an archive at every moment. */
    uint64_t done, total;
    void (*progress)(void *context, uint64_t done, uint64_t total); /* Optional. */
    void *context;
};

/* Adds the ranges that a copy must have. */
int log_live(struct log *log, struct ranges *live);
/* Appends to a prefix of the log what it lacks of the `live` ranges, with holes between them. */
int log_copy(struct log *log, const struct ranges *live, struct log_copy *copy);
/* Makes the whole copy durable, and frees in it what the log has. */
int log_copy_finish(struct log *log, struct log_copy *copy);

/* ---- Parity ---- */

/* Makes a group if one is due at `now`, a monotonic time. Returns whether another may be. */
bool log_protect(struct log *log, int64_t now);
/* Covers all that was written, if this writer adds parity. */
int log_protect_all(struct log *log);
/* Adds the ranges that have parity, and that parity's own. */
int log_covered(struct log *log, struct ranges *ranges);
/* Fills the empty `ranges` with the records that reads have had to rebuild. */
int log_mended(struct log *log, struct ranges *ranges);
/* Adds to those the damaged parts of sorted ranges that commits have abandoned. No read meets them,
 * but they use up parity. */
int log_check_abandoned(struct log *log, struct ranges *abandoned);
/* Writes all that back through `file`, which is the archive, open for writing. Returns 1 if it had
 * to leave some. */
int log_restore(struct log *log, void *file);

/* ---- Freeing ---- */

/* -EOPNOTSUPP or -EPERM if holes cannot be punched. */
int log_check_punch(struct log *log);
bool log_is_freed(struct log *log, uint64_t offset);
/* Adds the freed ranges to `ranges`. */
int log_freed(struct log *log, struct ranges *ranges);
/* Adds the commits and indexes to keep: at least the last `commits`, or all of them for 0. */
int log_mark(struct log *log, uint64_t commits, struct ranges *live);
/* Adds the parity to keep. If there are enough small groups to join, they are left out, but with
 * `net` as many are added as will take their place. */
int log_mark_parity(struct log *log, bool net, struct ranges *live);
/* Commits that everything before `horizon`, a synced offset, is free except for `live`, and so
 * is the parity of that. */
int log_commit_freed(struct log *log, struct ranges *live, uint64_t horizon);
/* Makes that durable, repairs what stays and gives it new parity, and gives the blocks back. */
int log_punch(struct log *log);
