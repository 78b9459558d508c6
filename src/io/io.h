/* Everything that is ever done to an archive file, as a table that tests replace to lose power,
 * fill the disk or fail a call. Calls return 0 or a count, or a negative errno value. */
#ifndef IO_IO_H
#define IO_IO_H

#include "base/util.h"

#include <sys/types.h>
#include <sys/uio.h>

enum io_mode { IO_READ, IO_WRITE, IO_CREATE };
/* IO_WILL_STREAM is IO_WILL_READ for a range that will be read in large, aligned pieces. */
enum io_advice { IO_WILL_READ, IO_WILL_STREAM, IO_START_WRITING };

/* A read of at least IO_LARGE bytes, with its address, size and offset all multiples of IO_ALIGN,
 * may pass the page cache by. */
enum { IO_ALIGN = 4 << 10, IO_LARGE = 64 << 10 };

struct io_space {
    uint64_t total, free, available;
};

struct io {
    /* A writer also takes the lock, or gives -EBUSY. With IO_CREATE the name is durable too. */
    int (*open)(const struct io *io, const char *path, enum io_mode mode, void **file);
    void (*close)(void *file);
    /* Both may do less than asked. */
    ssize_t (*read)(void *file, void *data, size_t size, uint64_t offset);
    ssize_t (*append)(void *file, const struct iovec *parts, int count);
    int64_t (*size)(void *file);
    int (*sync)(void *file);
    /* Sets blocks aside past the end, and leaves the size alone. */
    int (*reserve)(void *file, uint64_t offset, uint64_t size);
    /* Gives back the blocks past the end, which is at `size`. */
    int (*unreserve)(void *file, uint64_t size);
    int (*punch)(void *file, uint64_t offset, uint64_t size);
    void (*advise)(void *file, enum io_advice advice, uint64_t offset, uint64_t size);
    int (*space)(void *file, struct io_space *space);
    /* Whether the path now names another file. */
    bool (*replaced)(void *file);
    /* The mount option that keeps the lock on `path` from reaching other machines, or NULL. */
    const char *(*local_lock)(const char *path);

    /* For putting a new archive in place. After rename and link the new name is durable. Only a
     * rename with `replace` takes a name that exists; the others give -EEXIST. */
    int (*rename)(const struct io *io, const char *from, const char *to, bool replace);
    int (*link)(const struct io *io, const char *from, const char *to);
    int (*remove)(const struct io *io, const char *path);
    /* Gives `file` the owner and permissions of `model`, and the mode bits `also`. -EPERM means
     * that only the permissions could be given. */
    int (*inherit)(void *file, void *model, mode_t also);
};

extern const struct io io_system;

/* local_lock.c: the system's answer to `local_lock`. */
const char *io_local_lock(const char *path);
/* The same answer from a filesystem's type and its comma-separated mount options. */
const char *io_local_lock_option(const char *type, const char *options);

#endif
