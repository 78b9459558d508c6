/* The back end for files of this machine. */
#include "io/private.h"

#include <libgen.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

static int fd_of(const void *file)
{
    return ((const struct system_file *)file)->fd;
}

static int sync_folder_of(const char *path)
{
    char copy[PATH_MAX];

    snprintf(copy, sizeof copy, "%s", path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES ? 0 : -errno;
    int error = status_of(fsync(fd));
    close(fd);
    return error == -EINVAL ? 0 : error; /* Some filesystems have nothing to sync. */
}

static void system_close(void *context)
{
    struct system_file *file = context;

    if (file->writes) {
        system_unlock(file->fd);
        fork_forget(file);
    }
    if (file->direct >= 0)
        close(file->direct);
    close(file->fd);
    free(file);
}

static bool system_replaced(void *context)
{
    struct system_file *file = context;
    struct stat ours, named;

    /* Opening, unlike stat(), makes NFS ask the server, which also refreshes the size. */
    int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool replaced = !fstat(fd, &named) && (fstat(file->fd, &ours) || ours.st_ino != named.st_ino ||
                                           ours.st_dev != named.st_dev);
    close(fd);
    return replaced;
}

static int system_prepare(struct system_file *file, const char *path, enum io_mode mode)
{
    struct stat status;

    if (fstat(file->fd, &status) || !realpath(path, file->path))
        return -errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? -EISDIR : -ESPIPE;
    file->inode = status.st_ino;
    if (mode == IO_READ)
        return 0;
    int error = system_lock(file->fd);
    /* With a local lock, the user has chosen to do without one. */
    if (error == -EBUSY || (error && !system_local_lock(path)))
        return error;
    if (system_replaced(file)) /* Compacted between the open and the lock. */
        return -EBUSY;
    return mode == IO_CREATE && !status.st_size ? sync_folder_of(file->path) : 0;
}

static int open_again(int fd, int flags)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, flags | O_CLOEXEC);
}

/* From a local disk, a direct read takes a tenth of the processor time of one that fills the page
 * cache, and few records are read twice. Over a network, reading ahead wins. */
static int open_direct(int fd)
{
    struct statfs disk;

    if (fstatfs(fd, &disk) || (disk.f_type != EXT4_SUPER_MAGIC && disk.f_type != XFS_SUPER_MAGIC))
        return -1;
    return open_again(fd, O_RDONLY | O_DIRECT);
}

/* Lustre gives a file that is created with O_APPEND one stripe, whatever its folder asks for, and
 * an append-only file opens only with that flag. So a new file gets it afterwards. */
static int open_appending(const char *path, int flags, bool create)
{
    flags |= O_RDWR | O_CLOEXEC | O_NONBLOCK;
    int fd = open(path, flags | O_APPEND);
    if (fd >= 0 || errno != ENOENT || !create)
        return fd;
    fd = open(path, flags | O_CREAT, 0666);
    if (fd < 0 || !fcntl(fd, F_SETFL, O_APPEND | O_NONBLOCK))
        return fd;
    int number = errno;
    close(fd);
    errno = number;
    return -1;
}

static int open_first(struct system_file *file, const char *path, enum io_mode mode)
{
    if (mode == IO_READ)
        return status_of(file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    int error = fork_postpone();
    if (error)
        return error;
    error = status_of(file->fd = open_appending(path, 0, mode == IO_CREATE));
    file->writes = !error;
    fork_allow(error ? NULL : file);
    return error;
}

static int system_open(const struct io *io, const char *path, enum io_mode mode, void **result)
{
    struct system_file *file = calloc(1, sizeof *file);

    (void)io;
    if (!file)
        return -ENOMEM;
    file->direct = -1;
    int error = open_first(file, path, mode);
    if (error) {
        free(file);
        return error;
    }
    error = system_prepare(file, path, mode);
    if (error) {
        system_close(file);
        return error;
    }
    /* The store knows what it will read next; the kernel's guess would read much besides. */
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM);
    file->direct = open_direct(file->fd);
    *result = file;
    return 0;
}

/* The archive's lock covers it. It gets cut short, so it must not be a link to any other file. */
static int system_open_spare(void *context, bool create, void **result)
{
    const struct system_file *archive = context;
    struct system_file spare = {.direct = -1};
    struct stat status;

    int error = io_spare_path(archive->path, spare.path);
    if (error)
        return error;
    spare.fd = open_appending(spare.path, O_NOFOLLOW, create);
    if (spare.fd < 0)
        return -errno;
    error = status_of(fstat(spare.fd, &status));
    if (!error && (!S_ISREG(status.st_mode) || status.st_nlink > 1))
        error = -EEXIST;
    struct system_file *file = error ? NULL : malloc(sizeof *file);
    if (!file) {
        close(spare.fd);
        return error ? error : -ENOMEM;
    }
    *file = spare;
    *result = file;
    return 0;
}

/* Whether the page cache has the middle of a range. Also true if the kernel does not tell. */
static bool is_cached(int fd, uint64_t offset, size_t size)
{
    size_t page = (size_t)getpagesize();
    unsigned char resident = 1;

    void *map =
        mmap(NULL, page, PROT_NONE, MAP_SHARED, fd, (off_t)((offset + size / 2) / page * page));
    if (map != MAP_FAILED) {
        mincore(map, page, &resident);
        munmap(map, page);
    }
    return resident & 1;
}

static ssize_t system_read(void *context, void *data, size_t size, uint64_t offset)
{
    const struct system_file *file = context;
    ssize_t count = -1;

    if (file->direct >= 0 && size >= IO_LARGE && !(((uintptr_t)data | size | offset) % IO_ALIGN) &&
        !is_cached(file->fd, offset, size))
        count = pread(file->direct, data, size, (off_t)offset);
    if (count < 0)
        count = TEMP_FAILURE_RETRY(pread(file->fd, data, size, (off_t)offset));
    return count < 0 ? -errno : count;
}

static ssize_t system_append(void *file, const struct iovec *parts, int part_count)
{
    ssize_t count = TEMP_FAILURE_RETRY(writev(fd_of(file), parts, part_count));
    return count < 0 ? -errno : count;
}

/* The writer's own descriptor can only append. */
static ssize_t system_overwrite(void *file, const void *data, size_t size, uint64_t offset)
{
    int fd = open_again(fd_of(file), O_WRONLY);

    if (fd < 0)
        return -errno;
    ssize_t count = TEMP_FAILURE_RETRY(pwrite(fd, data, size, (off_t)offset));
    count = count < 0 ? -errno : count;
    return close(fd) && count >= 0 ? -errno : count;
}

/* It asks for the size alone. To tell the times, as fstat() does, NFS first writes out the file. */
static int64_t system_size(void *file)
{
    struct statx status;

    if (statx(fd_of(file), "", AT_EMPTY_PATH, STATX_SIZE, &status))
        return -errno;
    return (int64_t)status.stx_size;
}

static int system_sync(void *file)
{
    return status_of(fdatasync(fd_of(file)));
}

static int allocate(void *file, int mode, uint64_t offset, uint64_t size)
{
    return status_of((int)TEMP_FAILURE_RETRY(
        fallocate(fd_of(file), mode | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size)));
}

static int system_reserve(void *file, uint64_t offset, uint64_t size)
{
    return allocate(file, 0, offset, size);
}

static int system_extend(void *file, uint64_t size)
{
    return status_of((int)TEMP_FAILURE_RETRY(fallocate(fd_of(file), 0, 0, (off_t)size)));
}

static int system_unreserve(void *file, uint64_t size)
{
    return status_of(ftruncate(fd_of(file), (off_t)size));
}

static int system_punch(void *file, uint64_t offset, uint64_t size)
{
    return allocate(file, FALLOC_FL_PUNCH_HOLE, offset, size);
}

static void system_advise(void *context, enum io_advice advice, uint64_t offset, uint64_t size)
{
    const struct system_file *file = context;

    if (advice == IO_WILL_READ || file->direct < 0)
        posix_fadvise(file->fd, (off_t)offset, (off_t)size, POSIX_FADV_WILLNEED);
}

static void system_write_back(void *file, uint64_t offset, uint64_t size)
{
    sync_file_range(fd_of(file), (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
}

static int system_space(void *file, struct io_space *space)
{
    struct statvfs status;

    if (fstatvfs(fd_of(file), &status))
        return -errno;
    uint64_t unit = status.f_frsize;
    *space =
        (struct io_space){unit * status.f_blocks, unit * status.f_bfree, unit * status.f_bavail};
    return 0;
}

static int system_link(const struct io *io, const char *from, const char *to)
{
    (void)io;
    return link(from, to) ? -errno : sync_folder_of(to);
}

static int system_remove(const struct io *io, const char *path)
{
    (void)io;
    return status_of(unlink(path));
}

static int system_rename(const struct io *io, const char *from, const char *to, bool replace)
{
    if (!renameat2(AT_FDCWD, from, AT_FDCWD, to, replace ? 0 : RENAME_NOREPLACE))
        return sync_folder_of(to);
    if (replace || (errno != EINVAL && errno != ENOSYS))
        return -errno;
    int error = system_link(io, from, to); /* NFS takes no flags. */
    return error ? error : system_remove(io, from);
}

static int access_list_copy(int to, int from)
{
    static const char name[] = "system.posix_acl_access";
    char list[XATTR_SIZE_MAX];

    ssize_t size = fgetxattr(from, name, list, sizeof list);
    int error =
        status_of(size > 0 ? fsetxattr(to, name, list, (size_t)size, 0) : fremovexattr(to, name));
    return error == -ENODATA || error == -EOPNOTSUPP ? 0 : error;
}

static int system_inherit(void *file, void *model, mode_t also)
{
    struct stat ours, theirs;
    int fd = fd_of(file);

    if (fstat(fd, &ours) || fstat(fd_of(model), &theirs))
        return -errno;
    mode_t mode = (theirs.st_mode & ACCESSPERMS) | also;
    bool grouped = ours.st_gid == theirs.st_gid || !fchown(fd, (uid_t)-1, theirs.st_gid);
    bool owned = ours.st_uid == theirs.st_uid || !fchown(fd, theirs.st_uid, (gid_t)-1);
    int error = access_list_copy(fd, fd_of(model));
    if (!error)
        error = status_of(fchmod(fd, grouped ? mode : mode & ~(mode_t)S_IRWXG));
    return error ? error : grouped && owned ? 0 : -EPERM;
}

static const struct io_writer system_writer = {
    .append = system_append,
    .overwrite = system_overwrite,
    .write_back = system_write_back,
    .sync = system_sync,
    .reserve = system_reserve,
    .unreserve = system_unreserve,
    .punch = system_punch,
    .space = system_space,
    .local_lock = system_local_lock,
    .probe = system_probe,
    .deleted = system_deleted,
    .rescue = system_rescue,
    .open_spare = system_open_spare,
    .extend = system_extend,
};

static const struct io_names system_names = {
    .rename = system_rename,
    .link = system_link,
    .remove = system_remove,
    .inherit = system_inherit,
};

const struct io io_system = {
    .open = system_open,
    .close = system_close,
    .read = system_read,
    .size = system_size,
    .advise = system_advise,
    .replaced = system_replaced,
    .writer = &system_writer,
    .names = &system_names,
};
