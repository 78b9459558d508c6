/* An open file that has lost its last name: noticing that, and copying what it holds. */
#include "base/path.h"
#include "base/text.h"
#include "io/private.h"

#include <ctype.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>

enum { COPIES_MAX = 1000 };

/* NFS deletes an open file by renaming it to .nfs and a number, until it is closed. */
static bool is_silly_renamed(const char *alias)
{
    char path[PATH_MAX] = "";

    const char *name = readlink(alias, path, sizeof path - 1) > 0 ? strrchr(path, '/') : NULL;
    if (!name || !text_starts_with(name, "/.nfs"))
        return false;
    for (name += strlen("/.nfs"); isalnum((unsigned char)*name);)
        name++;
    return !*name;
}

bool system_deleted(void *context, char alias[IO_ALIAS_MAX])
{
    const struct system_file *file = context;
    struct statx status;

    if (!statx(AT_FDCWD, file->path, AT_SYMLINK_NOFOLLOW, STATX_INO, &status) &&
        status.stx_ino == file->inode)
        return false;
    /* It may have been moved, or have another link. */
    snprintf(alias, IO_ALIAS_MAX, "/proc/%d/fd/%d", (int)getpid(), file->fd);
    if (statx(file->fd, "", AT_EMPTY_PATH, STATX_NLINK, &status))
        return errno == ESTALE || errno == ENOENT; /* Another machine has deleted it. */
    char own[IO_ALIAS_MAX];                        /* /proc may number processes otherwise. */
    snprintf(own, sizeof own, "/proc/self/fd/%d", file->fd);
    return !status.stx_nlink || (status.stx_nlink == 1 && is_silly_renamed(own));
}

/* What prune has punched out stays a hole. */
static int copy_sparse(int to, int from)
{
    off_t size = lseek(from, 0, SEEK_END);

    if (size < 0)
        return -errno;
    for (off_t at = 0; at < size;) {
        if ((at = lseek(from, at, SEEK_DATA)) < 0 && errno == ENXIO)
            break;
        off_t end = at < 0 ? -1 : lseek(from, at, SEEK_HOLE);
        if (end < 0 || lseek(to, at, SEEK_SET) < 0)
            return -errno;
        while (at < end) {
            ssize_t count = TEMP_FAILURE_RETRY(sendfile(to, from, &at, (size_t)(end - at)));
            if (count <= 0)
                return count ? -errno : -EIO;
        }
    }
    return status_of(ftruncate(to, size) ? -1 : fsync(to));
}

/* A copy that cannot fit would only fill the disk for everyone else. */
static bool may_fit(int to, int from)
{
    struct statvfs disk;
    struct stat status;

    if (fstatvfs(to, &disk) || !disk.f_blocks || fstat(from, &status))
        return true;
    return min_u64((uint64_t)status.st_size, (uint64_t)status.st_blocks * S_BLKSIZE) <=
           (uint64_t)disk.f_bavail * disk.f_frsize;
}

/* Takes the first name that is free. */
static int copy_name(const char *working, const char *folder, const char *name, char copy[PATH_MAX])
{
    char number[16] = "";
    int error = -EEXIST;

    for (int i = 1; i <= COPIES_MAX && error == -EEXIST; i++) {
        if (snprintf(copy, PATH_MAX, "%s/%.200s.rescued%s", folder, name, number) >= PATH_MAX)
            return -ENAMETOOLONG;
        error = io_system.names->rename(&io_system, working, copy, false);
        snprintf(number, sizeof number, ".%d", i);
    }
    return error;
}

/* Only its owner may read the copy: the folder that kept others out may be gone. */
static int copy_into(const struct system_file *file, const char *folder, char copy[PATH_MAX])
{
    const char *name = strrchr(file->path, '/') + 1;
    char working[PATH_MAX];

    if (snprintf(working, sizeof working, "%s/%.200s.rescuing-XXXXXX", folder, name) >= PATH_MAX)
        return -ENAMETOOLONG;
    int fd = mkostemp(working, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int error = may_fit(fd, file->fd) ? copy_sparse(fd, file->fd) : -ENOSPC;
    close(fd);
    if (!error)
        error = copy_name(working, folder, name, copy);
    if (error)
        unlink(working);
    return error;
}

int system_rescue(void *context, char copy[PATH_MAX])
{
    const struct system_file *file = context;
    struct path_buffer folder = {0};
    struct stat status;

    int error = path_push(&folder, file->path);
    if (error)
        return error;
    do
        path_pop(&folder);
    while (folder.size > 1 && (stat(folder.text, &status) || !S_ISDIR(status.st_mode)));
    error = copy_into(file, folder.text, copy);
    return error && copy_into(file, temporary_folder(), copy) ? error : 0;
}
