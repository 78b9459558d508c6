/* Copies out of an archive, as cp -a would. Below the destination every step is relative to an open
 * folder and follows no link, so nothing lands outside it. An entry is made under a temporary name,
 * and gets its own only once it is whole. */
#include "copy/copier.h"

/* The first copy of a file with several names. Its key in `linked` is the node. */
struct export_link {
    struct stat status;
    char path[];
};

static int write_all(int fd, const char *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, data + done, size - done));
        if (count < 0) {
            int error = fail_errno();
            return fail(error, "cannot write it out: %s", error_text());
        }
        done += (size_t)count;
    }
    return 0;
}

static int parts_write(void *fd, const struct iovec *parts, int count)
{
    int error = 0;

    for (int i = 0; i < count && !error; i++)
        error = write_all(*(int *)fd, parts[i].iov_base, parts[i].iov_len);
    return error;
}

static int copy_range(struct copier *copier, struct epochfs_file *file, int fd, uint64_t offset,
                      uint64_t end)
{
    int error = 0;

    while (!error && offset < end) {
        ssize_t count = epochfs_file_lend(file, copier->piece, min_u64(COPY_PIECE, end - offset),
                                          offset, parts_write, &fd);
        if (count <= 0)
            return (int)count;
        offset += (uint64_t)count;
        error = copier_advance(copier, (size_t)count);
    }
    return error;
}

static int copy_sparse(struct copier *copier, struct epochfs_file *file, int fd, uint64_t size)
{
    for (uint64_t offset = 0; offset < size;) {
        int64_t start = epochfs_file_seek(file, offset, false);
        if (start == -ENXIO)
            break;
        int64_t end = start < 0 ? start : epochfs_file_seek(file, (uint64_t)start, true);
        if (end < 0)
            return (int)end;
        if (lseek(fd, start, SEEK_SET) < 0)
            return fail_errno();
        int error = copy_range(copier, file, fd, (uint64_t)start, min_u64((uint64_t)end, size));
        if (error)
            return error;
        offset = (uint64_t)end;
    }
    return ftruncate(fd, (off_t)size) ? fail_errno() : 0;
}

/* Another process may have rewritten the file between two reads, which would mix two versions. */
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

/* Writes to `fd` from where it stands. With `sparse`, `fd` is a new file, and holes stay holes. */
static int copy_file(struct copier *copier, const struct epochfs_stat *stat, int fd, bool sparse)
{
    struct epochfs_file *file;
    int error = epochfs_file_open(copier->fs, stat->node, O_RDONLY, &file);

    if (error)
        return error;
    error = sparse && stat->allocated < stat->size ? copy_sparse(copier, file, fd, stat->size)
                                                   : copy_range(copier, file, fd, 0, stat->size);
    if (!error)
        error = check_unchanged(copier->fs, stat);
    epochfs_file_abandon(file);
    return error;
}

static int fail_writing(const struct copier *copier)
{
    int error = fail_errno();

    return fail(error, "cannot write %s: %s", copier->local.text, error_text());
}

/* An archive from elsewhere must not be able to plant a setuid program. */
static mode_t safe_mode(const struct epochfs_stat *stat)
{
    return stat->mode & (S_ISDIR(stat->mode) ? 07777 : 01777);
}

/* Some filesystems have no owners or modes. A copy to one of them still succeeds. */
static bool is_unsupported(int number)
{
    return number == EPERM || number == EINVAL || number == EOPNOTSUPP || number == ENOSYS;
}

static int set_attributes(const struct copier *copier, int folder, const char *name,
                          const struct epochfs_stat *stat)
{
    const struct timespec times[] = {stat->atime, stat->mtime};

    if (geteuid() == 0 && fchownat(folder, name, stat->uid, stat->gid, AT_SYMLINK_NOFOLLOW) &&
        !is_unsupported(errno))
        return fail_writing(copier);
    if (utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW) && !is_unsupported(errno))
        return fail_writing(copier);
    if (!S_ISLNK(stat->mode) && fchmodat(folder, name, safe_mode(stat), 0) &&
        !is_unsupported(errno))
        return fail_writing(copier);
    return 0;
}

static int make_file(struct copier *copier, int folder, const struct epochfs_stat *stat)
{
    int fd = openat(folder, copier->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return fail_writing(copier);
    int error = copy_file(copier, stat, fd, true);
    return close(fd) && !error ? fail_writing(copier) : error;
}

static int make_partial(struct copier *copier, int folder, const struct epochfs_stat *stat)
{
    int error = 0;

    if (S_ISREG(stat->mode)) {
        error = make_file(copier, folder, stat);
    } else if (S_ISLNK(stat->mode)) {
        error = epochfs_readlink(copier->fs, stat->node, copier->piece, PATH_MAX);
        if (error >= 0)
            error = symlinkat(copier->piece, folder, copier->partial) ? fail_writing(copier) : 0;
    } else if (mknodat(folder, copier->partial, (stat->mode & S_IFMT) | 0600, 0)) {
        error = fail_writing(copier);
    }
    return error ? error : set_attributes(copier, folder, copier->partial, stat);
}

/* Makes the partial entry another name of an earlier copy, if there is one and that works. */
static bool link_partial(struct copier *copier, int folder, const struct epochfs_stat *stat)
{
    const struct export_link *first = map_get(&copier->linked, stat->node);
    struct stat status;

    return first && lstat(first->path, &status) == 0 && same_file(&status, &first->status) &&
           linkat(AT_FDCWD, first->path, folder, copier->partial, 0) == 0;
}

static int remember_link(struct copier *copier, const struct epochfs_stat *stat)
{
    if (stat->links < 2 || map_get(&copier->linked, stat->node))
        return 0;
    struct export_link *first =
        map_add_new(&copier->linked, stat->node, sizeof *first + copier->local.size + 1);
    if (!first)
        return fail_memory();
    memcpy(first->path, copier->local.text, copier->local.size);
    return lstat(first->path, &first->status) ? fail_writing(copier) : 0;
}

static int get_leaf(struct copier *copier, int folder, const char *name,
                    const struct epochfs_stat *stat)
{
    struct stat old;

    if (fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && same_file(&old, &copier->archive))
        return fail(-EINVAL, "%s is the archive itself; choose another DEST", copier->local.text);
    int error = link_partial(copier, folder, stat) ? 0 : make_partial(copier, folder, stat);
    if (!error && renameat(folder, copier->partial, folder, name))
        error = fail_writing(copier);
    if (error)
        unlinkat(folder, copier->partial, 0);
    return error ? error : remember_link(copier, stat);
}

static int get_node(struct copier *copier, int folder, const char *name,
                    const struct epochfs_stat *stat);

static bool is_left_out(const struct copier *copier, const struct epochfs_stat *stat)
{
    return copier->options.flags & EPOCHFS_FILES_ONLY && handle_is_derived(copier->fs, stat->node);
}

static int get_entry(struct copier *copier, int folder, epochfs_node parent, const char *name)
{
    struct epochfs_stat stat;

    if (name_is_dots(name) || strchr(name, '/'))
        return fail(-EBADMSG, "that is no file name; run 'epochfs verify'");
    int error = epochfs_lookup(copier->fs, parent, name, &stat);
    if (error)
        return error;
    error = is_left_out(copier, &stat) ? 0 : get_node(copier, folder, name, &stat);
    epochfs_forget(copier->fs, stat.node, 1);
    return error;
}

static int get_children(struct copier *copier, int folder, epochfs_node node)
{
    size_t from = copier->inside.size, to = copier->local.size;
    struct name_list listing;
    int result = name_list_of_node(copier->fs, node, &listing);

    for (size_t i = 0; i < listing.count && !copier->stopped; i++) {
        const char *name = listing.names[i];
        int error = path_push(&copier->inside, name);
        if (!error)
            error = path_push(&copier->local, name);
        if (!error)
            error = get_entry(copier, folder, node, name);
        if (error)
            copier_report(copier, copier->inside.text, error);
        path_cut(&copier->inside, from);
        path_cut(&copier->local, to);
    }
    name_list_free(&listing);
    return result;
}

static int get_node(struct copier *copier, int folder, const char *name,
                    const struct epochfs_stat *stat)
{
    if (!S_ISDIR(stat->mode))
        return get_leaf(copier, folder, name, stat);
    bool made = mkdirat(folder, name, 0700) == 0;
    if (!made && errno != EEXIST)
        return fail_writing(copier);
    int fd = openat(folder, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR)
        return fail(-ENOTDIR, "%s is in the way and is not a folder; remove it",
                    copier->local.text);
    if (fd < 0)
        return fail_writing(copier);
    int error = get_children(copier, fd, stat->node);
    if (!error && made)
        error = set_attributes(copier, fd, ".", stat);
    close(fd);
    return error;
}

/* A device or a pipe is written to, and not replaced. */
static int get_into_stream(struct copier *copier, const char *dest, const struct epochfs_stat *stat)
{
    int error = path_push(&copier->local, dest);
    int fd = error ? -1 : open(dest, O_WRONLY | O_CLOEXEC | O_NOCTTY);

    if (fd < 0)
        return error ? error : fail_writing(copier);
    error = copy_file(copier, stat, fd, false);
    return close(fd) && !error ? fail_writing(copier) : error;
}

/* Sets `local` to `dest` or, if the copy goes `into` that folder, to the source's name in it. */
static int choose_target(struct copier *copier, const char *dest, bool into, bool is_folder)
{
    char absolute[PATH_MAX], name[NAME_MAX + 1];
    int error = path_absolute(dest, absolute);

    if (error)
        return fail(error, "%s: %s", dest, error_text());
    if (!into && !is_folder && dest[strlen(dest) - 1] == '/')
        return fail(-ENOENT, "there is no folder %s; make it first", dest);
    error = path_push(&copier->local, absolute);
    if (!error && into)
        error = path_last_name(copier->inside.text, name);
    return !error && into && name[0] ? path_push(&copier->local, name) : error;
}

static int get_top(struct copier *copier, const char *dest, const struct epochfs_stat *node)
{
    struct stat old;
    bool exists = stat(dest, &old) == 0;

    if (S_ISDIR(node->mode) && is_left_out(copier, node))
        return fail(-EINVAL, "it shows checkpoints opened, not as they were written; drop --files");
    if (exists && S_ISREG(node->mode) && !S_ISREG(old.st_mode) && !S_ISDIR(old.st_mode))
        return get_into_stream(copier, dest, node);
    int error = choose_target(copier, dest, exists && S_ISDIR(old.st_mode), S_ISDIR(node->mode));
    if (error)
        return error;
    struct path_buffer parent = copier->local;
    const char *name = strrchr(copier->local.text, '/') + 1;
    path_cut(&parent, (size_t)(name - copier->local.text));
    int folder = open(parent.text, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return fail_writing(copier);
    error = get_node(copier, folder, name[0] ? name : ".", node);
    close(folder);
    return error;
}

static int get_content(struct copier *copier, int fd, const struct epochfs_stat *stat)
{
    struct stat output;

    if (S_ISDIR(stat->mode))
        return fail(-EISDIR, "it is a folder; list it with 'epochfs ls'");
    if (!S_ISREG(stat->mode))
        return fail(-EINVAL, "it is not a regular file");
    if (fstat(fd, &output) == 0 && same_file(&output, &copier->archive))
        return fail(-EINVAL, "the output is the archive itself; send it elsewhere");
    copier->total = stat->size;
    return copy_file(copier, stat, fd, false);
}

/* Copies `path` to `dest`, or to `fd` if that is NULL. */
static int export_path(struct epochfs *fs, const char *path, const char *dest, int fd,
                       const struct epochfs_copy_options *options)
{
    struct epochfs_stat stat;
    struct copier copier;
    int error = copier_begin(&copier, fs, path, options);

    if (error)
        return error;
    snprintf(copier.partial, sizeof copier.partial, ".epochfs-partial-%d-%lx", getpid(),
             (unsigned long)(clock_ns(CLOCK_REALTIME) % NANOSECONDS));
    error = dest ? path_push(&copier.inside, path) : 0;
    if (!error && !(error = epochfs_resolve(fs, path, true, &stat))) {
        copier.total = S_ISREG(stat.mode) ? stat.allocated : 0;
        error = dest ? get_top(&copier, dest, &stat) : get_content(&copier, fd, &stat);
        epochfs_forget(fs, stat.node, 1);
    }
    if (error)
        copier_report(&copier, path, error);
    return copier_end(&copier);
}

int epochfs_export(struct epochfs *fs, const char *path, const char *dest,
                   const struct epochfs_copy_options *options)
{
    return export_path(fs, path, dest, -1, options);
}

int epochfs_export_fd(struct epochfs *fs, const char *path, int fd,
                      const struct epochfs_copy_options *options)
{
    return export_path(fs, path, NULL, fd, options);
}
