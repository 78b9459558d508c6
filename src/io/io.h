/* Where an archive's bytes live: a table of every operation on an archive file.
 *
 * A back end gives what a reader needs, and may add writing and renaming. Tests put in a table that
 * loses power, fills the disk or fails a call. Calls return 0 or a count, or a negative errno
 * value, and set no error text. */
#pragma once

#include "base/util.h"

#include <sys/types.h>
#include <sys/uio.h>

enum io_mode { IO_READ, IO_WRITE, IO_CREATE };
/* IO_WILL_STREAM is IO_WILL_READ for a range that will be read in large, aligned pieces. */
enum io_advice { IO_WILL_READ, IO_WILL_STREAM };

/* A read of at least IO_LARGE bytes, with its address, size and offset all multiples of IO_ALIGN,
 * may bypass the page cache. */
enum { IO_ALIGN = 4 << 10, IO_LARGE = 64 << 10 };
enum { IO_ALIAS_MAX = 48 };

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
};

/* What a writer adds. watch.c passes each of these on. */
struct io_writer {
    /* It may write less than asked. */
    ssize_t (*append)(void *file, const struct iovec *parts, int count);
    /* Puts bytes back, inside the file. It may write less than asked. */
    ssize_t (*overwrite)(void *file, const void *data, size_t size, uint64_t offset);
    /* Starts writing a range to the disk, and does not wait. */
    void (*write_back)(void *file, uint64_t offset, uint64_t size);
    int (*sync)(void *file);
    /* Allocates blocks past the end, and leaves the size alone. */
    int (*reserve)(void *file, uint64_t offset, uint64_t size);
    /* Makes `size` the end, and gives back the blocks past it. */
    int (*unreserve)(void *file, uint64_t size);
    int (*punch)(void *file, uint64_t offset, uint64_t size);
    int (*space)(void *file, struct io_space *space);
    /* The mount option that keeps the lock on `path` from reaching other machines, or NULL. */
    const char *(*local_lock)(const char *path);

    /* The rest is optional. This one leaves `path` alone, and fails if a file in its folder cannot
     * read back what is appended. It gives 0 where it cannot try, as on a full disk. */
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
