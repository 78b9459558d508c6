#include "cli/intake.h"

#include <fcntl.h>
#include <unistd.h>

static int copy_range(const struct intake *in, uint64_t *offset, uint64_t end)
{
    while (*offset < end) {
        ssize_t count =
            TEMP_FAILURE_RETRY(read(in->fd, in->piece, min_u64(INTAKE_PIECE, end - *offset)));
        if (count <= 0)
            return count ? fail_errno() : 0;
        int error = epochfs_file_write(in->file, in->piece, (size_t)count, *offset);
        if (error)
            return error;
        *offset += (uint64_t)count;
        progress_add(in->progress, (uint64_t)count);
    }
    return 0;
}

static int copy_sparse(const struct intake *in, off_t size)
{
    for (off_t end = 0;;) {
        off_t start = lseek(in->fd, end, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            return end < size ? epochfs_file_truncate(in->file, (uint64_t)size) : 0;
        end = start < 0 ? start : lseek(in->fd, start, SEEK_HOLE);
        if (end < 0 || lseek(in->fd, start, SEEK_SET) < 0)
            return fail_errno();
        uint64_t offset = (uint64_t)start;
        int error = copy_range(in, &offset, (uint64_t)end);
        if (error || offset < (uint64_t)end)
            return error;
    }
}

int intake_file(const struct intake *in, const struct stat *source)
{
    uint64_t offset = 0;

    posix_fadvise(in->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    if (source->st_blocks < source->st_size / 512 && lseek(in->fd, 0, SEEK_HOLE) >= 0)
        return copy_sparse(in, source->st_size);
    return copy_range(in, &offset, UINT64_MAX);
}
