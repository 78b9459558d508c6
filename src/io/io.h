/* Where an archive's bytes live: a table of every operation on an archive file.
 *
 * A back end gives what a reader needs, and may add writing and renaming. Tests put in a table that
 * loses power, fills the disk or fails a call. Calls return 0 or a count, or a negative errno
 * value. Only those of a remote back end set the error text, to the cause alone. */
#pragma once

#include "base/error.h"
#include "base/ranges.h"

#include <sys/types.h>
#include <sys/uio.h>

enum io_mode { IO_READ, IO_WRITE, IO_CREATE };
/* IO_WILL_STREAM is IO_WILL_READ for a range that will be read in large, aligned pieces. */
enum io_advice { IO_WILL_READ, IO_WILL_STREAM };

/* A read of at least IO_LARGE bytes, with its address, size and offset all multiples of IO_ALIGN,
 * may bypass the page cache. */
enum { IO_ALIGN = 4 << 10, IO_LARGE = 64 << 10 };
enum { IO_ALIAS_MAX = 48 };

/* Ends the name of an archive while it is being built, to take the place of another. */
#define IO_WORKING_SUFFIX ".compacting.tmp"
/* Starts the object that stands for an archive in a bucket. */
#define IO_HEAD_MAGIC "\211epochhd"

/* Another archive has taken the place of the one that is being read, whose bytes are gone. */
#define EREPLACED EREMCHG

static inline bool io_is_full(int error)
{
    return error == -ENOSPC || error == -EDQUOT || error == -EFBIG;
}

struct io_space {
    uint64_t total, free, available;
};

/* What a reader needs. */
struct io {
    /* To write, it also takes the lock or gives -EBUSY. IO_CREATE makes the name durable too. */
    int (*open)(const struct io *io, const char *path, enum io_mode mode, void **file);
    void (*close)(void *file);
    /* It may read less than asked. */
    ssize_t (*read)(void *file, void *data, size_t size, uint64_t offset);
    int64_t (*size)(void *file);
    void (*advise)(void *file, enum io_advice advice, uint64_t offset, uint64_t size);
    /* Whether the path now names another file. */
    bool (*replaced)(void *file);

    const struct io_writer *writer; /* NULL if files can only be read. */
    const struct io_names *names;   /* NULL if they cannot be renamed either. */
    const struct io_remote *remote; /* NULL for files of this machine. */
};

/* What a writer adds. watch.c passes each of these on. */
struct io_writer {
    /* It may write less than asked. */
    ssize_t (*append)(void *file, const struct iovec *parts, int count);
    /* Puts bytes back, inside the file. It may write less than asked. */
    ssize_t (*overwrite)(void *file, const void *data, size_t size, uint64_t offset);
    /* Optional: starts writing a range to the disk, and does not wait. */
    void (*write_back)(void *file, uint64_t offset, uint64_t size);
    int (*sync)(void *file);
    /* Allocates blocks past the end, and leaves the size alone. */
    int (*reserve)(void *file, uint64_t offset, uint64_t size);
    /* Makes `size` the end, and gives back the blocks past it. */
    int (*unreserve)(void *file, uint64_t size);
    int (*punch)(void *file, uint64_t offset, uint64_t size);
    int (*space)(void *file, struct io_space *space);

    /* The rest is optional. This one gives the mount option that keeps the lock on `path` from
     * reaching other machines, or NULL. */
    const char *(*local_lock)(const char *path);
    /* Leaves `path` alone, and fails if a file in its folder cannot read back what is appended. It
     * gives 0 where it cannot try, as on a full disk. */
    int (*probe)(const char *path);

    /* Whether no name is left that will outlast the open file; a moved file has one. If so, `alias`
     * is a path by which other processes can read it meanwhile. */
    bool (*deleted)(void *file, char alias[IO_ALIAS_MAX]);
    /* Goes with `deleted`: makes a durable copy, as near as it can to where the file was. */
    int (*rescue)(void *file, char copy[PATH_MAX]);

    /* Opens the file beside it that holds its spare, where `reserve` gives -EOPNOTSUPP. */
    int (*open_spare)(void *file, bool create, void **spare);
    /* Goes with `open_spare`: lengthens that to `size` with allocated blocks, and writes none. */
    int (*extend)(void *spare, uint64_t size);
};

/* What compact adds, to put a new archive in place. */
struct io_names {
    /* After rename and link the new name is durable. Only a rename with `replace` takes a name that
     * exists; the others give -EEXIST. */
    int (*rename)(const struct io *io, const char *from, const char *to, bool replace);
    int (*link)(const struct io *io, const char *from, const char *to);
    int (*remove)(const struct io *io, const char *path);
    /* Gives `file` the owner and permissions of `model`, and the mode bits `also`. -EPERM means
     * that only the permissions could be given. */
    int (*inherit)(void *file, void *model, mode_t also);
};

/* When the store should get what is offered: soon, or with whatever comes next. A copy also comes
 * soon, but is dropped if its writer dies first. */
enum io_offer { IO_OFFER_COMMIT, IO_OFFER_SEAL, IO_OFFER_COPY };

/* What a store far away adds. There appends go to a spool on this machine, and `sync` makes only
 * that durable. Opening to write takes the place of any other machine's writer. */
struct io_remote {
    void (*listen)(void *file, struct warner warner);
    /* A reader sees a new size only after this. Without `now`, it asks the store at its own pace.
     */
    int (*refresh)(void *file, bool now);
    /* How far the store has the file, with no tear in it. */
    uint64_t (*whole)(void *file);
    /* The bytes that it takes there. */
    uint64_t (*stored)(void *file);
    /* How much may be asked for ahead of a reader, and still be there when it comes. */
    uint64_t (*lead)(void *file);
    /* A number that changes when another file takes its name. */
    uint64_t (*identity)(void *file);
    /* From now on, reads use no copy that was made before. */
    void (*distrust)(void *file);

    /* The rest is for writers. This is a file that is locked until the writer has closed. */
    const char *(*lock_path)(void *file);
    /* Fails once another writer has taken over. */
    int (*check)(void *file);
    /* Waits until the spool has room for `size` more bytes. With 0 it never waits, and fails only
     * where waiting would not help. */
    int (*await_room)(void *file, uint64_t size);
    /* Lets the store have the file at its present size. An open then reads `opening`, which is
     * sorted. */
    void (*offer)(void *file, const struct ranges *opening, enum io_offer offer);
    /* Waits until it has all that was offered. After a failure, a later call may succeed. */
    int (*deliver)(void *file);
    /* The same, and then gives the store the space of what was punched. */
    int (*reclaim)(void *file);
    /* Gives `file` the bytes of `built`, whose name is its own with IO_WORKING_SUFFIX. Afterwards
     * `file` is only for reclaim, and `built` for discard. */
    int (*install)(void *file, void *built);
    /* Removes an archive that was being built. Its segments must stay if it may have been
     * installed. */
    int (*discard)(void *file, bool with_segments);
};

/* Why a call on this back end failed with `error`. */
static inline const char *io_reason(const struct io *io, int64_t error)
{
    return io->remote ? error_text() : error_name((int)-error);
}

/* Sets the error text for a failure of io->open(), and returns `error`. */
int io_open_failed(const char *path, enum io_mode mode, int error);
/* Refuses to write where the back end or the folder cannot, or where other machines would not see
 * the lock. It must come before the file is opened for writing. */
int io_check_writable(const struct io *io, const char *path, bool local_lock_will_do);
/* The path of the spare of the archive at `path`: .NAME.spare in the same folder. */
int io_spare_path(const char *path, char spare[PATH_MAX]);
/* Whether `path` names that spare, by any route. */
bool io_is_spare_of(const char *path, const char *archive);

/* temporary.c: $TMPDIR, or /var/tmp if that is not set or lies in a mount of an archive. */
const char *temporary_folder(void);
/* Returns the descriptor of a new file there, which has no name. */
int temporary_open(void);

/* file.c: files of this machine. */
extern const struct io io_system;
