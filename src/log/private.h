/* The state that the files of this layer share. Lock order: `parity.writing`, then `lock` or
 * `parity.lock`, then `sync_lock` or `freed_lock`. */
#pragma once

#include "base/pool.h"
#include "log/parity/parity.h"

enum { SCAN_BLOCK = 16 << 10 }; /* A search for a record reads this much at a time. */

#define INDEX_DUE UINT32_MAX /* A replay cost that has an index written after the next commit. */

/* The file that holds the spare, where blocks cannot be reserved. */
struct spare {
    void *file; /* Or NULL. */
    bool tried_open, tried_create, cannot_check;
    uint64_t size;
    uint64_t paid_end;    /* Of the archive: it has given back the room for appends up to here. */
    uint64_t checked_end; /* Of the archive: the quota had room up to here, at `checked_at`. */
    int64_t checked_at;
};

struct log {
    char *path;
    struct log_options options;
    const struct io *io;
    void *file;
    uint64_t salt;
    bool whole_header;
    _Atomic uint64_t unreadable_end; /* Scans have passed over unreadable bytes up to about here. */

    pthread_mutex_t lock;   /* Guards this group. Held across an append. */
    struct commit head;     /* Its changes are left empty. */
    uint64_t size;          /* Of the file. */
    uint64_t end;           /* Of the last whole record; less than `size` after a tear. */
    uint64_t head_end;      /* Of the head's record. */
    uint64_t lost_commit;   /* One after the head that was synced but cannot be read, or 0. */
    uint64_t data_end;      /* Of the last record that a seal should cover. */
    int64_t unsynced_since; /* Monotonic time of the first append since the last sync began. */
    uint64_t written_back;  /* How far the kernel was told to start writing. */
    struct {
        struct pool *pool; /* Made when first needed. */
        struct job job;
        bool running;
    } write_back;
    uint64_t claimed, reserved_end;
    struct spare spare;
    bool introduced; /* A commit has named this writer. */
    struct {
        struct ranges commits, freed;
    } opening; /* For a remote store: the records that an open reads. The first has the index. */
    uint64_t index_size, replay_cost;
    _Atomic uint64_t features; /* In use, as a bit for each row of options.features. Read freely. */
    struct failure unknown_feature; /* Names the first feature met that is not among those. */

    pthread_mutex_t sync_lock; /* Held across a sync, so that its failure is seen by all. */
    _Atomic uint64_t synced;   /* Written under sync_lock. */

    pthread_mutex_t freed_lock; /* Guards this group. */
    struct ranges freed;
    struct ref freed_ref;
    _Atomic uint64_t freed_size; /* It may be read without the lock. */
    struct failure stopped;
    atomic_bool is_stopped; /* Read without the lock. */

    struct {
        atomic_bool deleted;
        bool rescued; /* sync_lock */
    } guard;

    struct ranges punched; /* Belongs to the one caller of log_punch(). */
    struct parity parity;
};

/* Whether a read failed for bytes that parity might give back. */
static inline bool is_lost(int error)
{
    return error == -EDAMAGED || error == -EIO;
}

static inline bool record_is_parity(unsigned type)
{
    return type >= RECORD_DESCRIPTOR && type <= RECORD_AREA_END;
}

/* superblock.c: checks the header, or writes what is missing of it. */
int header_load(struct log *log);
/* A sound header: the first or its copy, if need be from parity. */
int header_find(struct log *log, struct disk_header *header);
/* After header_load() has refused the file: finds the head without a header, and rebuilds one from
 * parity. */
int header_rebuild(struct log *log);

/* features.c */
extern const struct feature features_known[];
/* With `lock` held: adds the changes that state the features in use. */
void features_put(struct log *log, struct buffer *index);
/* Whether the archive states this feature. */
bool log_uses(const struct log *log, const char *name);
/* With `lock` held: appends a commit whose changes start by stating a feature. */
int feature_commit(struct log *log, const char *name, struct cursor changes);
/* Notes an unknown feature, and fails unless it is `readable` and this log only reads. */
int feature_unknown(struct log *log, const char *name, bool readable);

/* record.c */
uint64_t record_checksum(const struct disk_record *header, uint64_t offset);
struct disk_record record_header(const struct log *log, const struct record *record);
bool record_parse(const struct log *log, const uint8_t *bytes, uint64_t offset,
                  struct record *record);
/* As log_read_at(), but without parity. */
int record_read(struct log *log, uint64_t offset, size_t guess, struct buffer *scratch,
                struct record *record, struct cursor *payload);
/* Reads with zeros for the blocks that the disk refuses and for what lies past the end. Returns how
 * many bytes were refused. */
int64_t bytes_read_around(struct log *log, uint8_t *data, size_t size, uint64_t offset);

/* append.c, with `lock` held. */
int append_bytes(struct log *log, struct iovec *parts, int count);
int append_commit(struct log *log, struct commit commit);
/* Makes the log end in a commit, and syncs it. */
int append_synced_commit(struct log *log);
/* Syncs at least the first `size` bytes; `lock` may be held. */
int append_sync(struct log *log, uint64_t size);
/* With `sync_lock` held. `file` is the archive, open for writing. */
int sync_or_stop(struct log *log, void *file);

/* write_back.c, with `lock` held, after an append. If it gets no thread, fsync does the work. */
void write_back_start(struct log *log);

/* delivery.c, with `lock` held: after a blob from `start` on was appended, and wherever the log may
 * end. Both do nothing for a local file. */
void opening_note(struct log *log, enum record_type type, uint64_t start);
void delivery_offer(struct log *log, enum io_offer offer);
/* Fills in log->opening from the head. */
int opening_load(struct log *log);
/* Offers a remote file with the log's bytes, its own or a copy, along with all that an open reads.
 */
void opening_offer(const struct log *log, const struct io *io, void *file, enum io_offer offer);
/* The rest is only for a remote store. This offers what the last writer left in the spool. */
int delivery_start(struct log *log);
/* Fails, and stops the log, once another writer has taken over. */
int delivery_check(struct log *log);
/* Sets the text for a failure to write, and returns it. */
int delivery_failed(struct log *log, int error);

/* writers.c, with `lock` held: fills the list for this writer's first commit with changes. */
void writers_introduce(struct log *log, struct buffer *list);
/* Whether the log has every change that `other` has. Gives 0 if that is unknown. */
int writers_include(struct log *log, struct log *other);

/* commit.c */
void commit_put(struct buffer *out, const struct commit *commit);
/* What this commit adds to the time of a replay, in bytes of an index that take as long. */
uint64_t commit_cost(const struct commit *commit);

/* reserve.c: as log_claim(). Other claims leave room for the parity that is owed. */
int space_claim(struct log *log, uint64_t size, bool is_parity);
/* Gives back what is reserved beyond the spare. */
void space_trim(struct log *log);

/* spare.c, with `lock` held. This is the writer's `append`, at the spare's cost if need be. */
ssize_t spare_append(struct log *log, const struct iovec *parts, int count);
/* Keeps about `wanted` bytes in the spare, and checks that the archive can grow to `end`. */
int spare_secure(struct log *log, uint64_t wanted, uint64_t end);
void spare_close(struct log *log);

/* guard.c, with no lock held: returns the `result` of a sync, unless the file is deleted. */
int guard_synced(struct log *log, int result);

/* freed.c */
int freed_load(struct log *log, struct ref ref);
/* Punches the whole blocks in a range. */
int range_punch(const struct io *io, void *file, struct byte_range range);
/* Whether `offset` was freed by a commit that this reader has not yet seen. This thread's error
 * text stays as it was. */
bool freed_lately(struct log *log, uint64_t offset);
