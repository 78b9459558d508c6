#include "copy/export.h"

#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Small enough to stay in the processor's cache between the read and the write. */
#define PIECE (256 * KIB)

struct extraction {
    struct epochfs_file *file;
    int fd;
    char *piece;
    struct progress *progress;
};

static int copy_range(const struct extraction *out, uint64_t offset, uint64_t end)
{
    while (offset < end) {
        ssize_t count =
            epochfs_file_read(out->file, out->piece, min_u64(PIECE, end - offset), offset);
        if (count <= 0)
            return (int)count;
        int error = write_all(out->fd, out->piece, (size_t)count);
        if (error)
            return fail(error, "cannot write it out: %s", error_text());
        offset += (uint64_t)count;
        progress_add(out->progress, (uint64_t)count);
    }
    return 0;
}

static int copy_sparse(const struct extraction *out, uint64_t size)
{
    for (uint64_t offset = 0; offset < size;) {
        int64_t start = epochfs_file_seek(out->file, offset, false);
        if (start == -ENXIO)
            break;
        int64_t end = start < 0 ? start : epochfs_file_seek(out->file, (uint64_t)start, true);
        if (end < 0)
            return (int)end;
        if (lseek(out->fd, start, SEEK_SET) < 0)
            return fail_errno();
        int error = copy_range(out, (uint64_t)start, min_u64((uint64_t)end, size));
        if (error)
            return error;
        offset = (uint64_t)end;
    }
    return ftruncate(out->fd, (off_t)size) ? fail_errno() : 0;
}

/* The archive follows its writer, so the pieces of a file that was rewritten may not match. */
static int check_unchanged(struct epochfs *fs, const struct epochfs_stat *before)
{
    struct epochfs_stat now;
    int error = epochfs_getattr(fs, before->node, &now);

    if (!error && (now.size != before->size || now.mtime.tv_sec != before->mtime.tv_sec ||
                   now.mtime.tv_nsec != before->mtime.tv_nsec))
        return fail(-EAGAIN, "it changed while it was read; try again, or read a version of it "
                             "from .history");
    return error;
}

int extract_file(struct epochfs *fs, const struct epochfs_stat *stat, int fd, bool sparse,
                 struct progress *progress)
{
    struct extraction out = {.fd = fd, .piece = malloc(PIECE), .progress = progress};
    int error = out.piece ? epochfs_file_open(fs, stat->node, O_RDONLY, &out.file) : fail_memory();

    if (!error) {
        error = sparse && stat->allocated < stat->size ? copy_sparse(&out, stat->size)
                                                       : copy_range(&out, 0, stat->size);
        if (!error)
            error = check_unchanged(fs, stat);
        epochfs_file_abandon(out.file);
    }
    free(out.piece);
    return error;
}
