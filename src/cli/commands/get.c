/* Copies out of an archive. Below DEST every step is relative to an open folder and follows no
 * link, so nothing lands outside it. An entry gets its name only once it is whole. */
#include "base/map.h"
#include "copy/export.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct getter {
    struct epochfs *fs;
    struct stat archive;
    struct trail from, to; /* Where the walk is, in the archive and outside. */
    struct map linked;     /* For each node with several names, a `struct copy`. */
    char partial[48];      /* What an entry is called until it is whole. */
    char target[PATH_MAX];
    struct progress progress;
    int status;
};

struct copy {
    struct stat status;
    char path[];
};

static int fail_writing(const struct getter *getter)
{
    int error = fail_errno();

    return fail(error, "cannot write %s: %s", getter->to.text, error_text());
}

/* An archive from elsewhere must not be able to plant a setuid program. */
static mode_t safe_mode(const struct epochfs_stat *stat)
{
    return stat->mode & (S_ISDIR(stat->mode) ? 07777 : 01777);
}

/* Some filesystems have no owners or modes, and the bytes matter more. */
static bool is_unsupported(int number)
{
    return number == EPERM || number == EINVAL || number == EOPNOTSUPP || number == ENOSYS;
}

static int set_attributes(const struct getter *getter, int folder, const char *name,
                          const struct epochfs_stat *stat)
{
    const struct timespec times[] = {stat->atime, stat->mtime};

    if (geteuid() == 0 && fchownat(folder, name, stat->uid, stat->gid, AT_SYMLINK_NOFOLLOW) &&
        !is_unsupported(errno))
        return fail_writing(getter);
    if (utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW) && !is_unsupported(errno))
        return fail_writing(getter);
    if (!S_ISLNK(stat->mode) && fchmodat(folder, name, safe_mode(stat), 0) &&
        !is_unsupported(errno))
        return fail_writing(getter);
    return 0;
}

static int make_file(struct getter *getter, int folder, const struct epochfs_stat *stat)
{
    int fd = openat(folder, getter->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return fail_writing(getter);
    int error = extract_file(getter->fs, stat, fd, true, &getter->progress);
    return close(fd) && !error ? fail_writing(getter) : error;
}

static int make_partial(struct getter *getter, int folder, const struct epochfs_stat *stat)
{
    int error = 0;

    if (S_ISREG(stat->mode)) {
        error = make_file(getter, folder, stat);
    } else if (S_ISLNK(stat->mode)) {
        error = epochfs_readlink(getter->fs, stat->node, getter->target, sizeof getter->target);
        if (error >= 0)
            error = symlinkat(getter->target, folder, getter->partial) ? fail_writing(getter) : 0;
    } else if (mknodat(folder, getter->partial, (stat->mode & S_IFMT) | 0600, 0)) {
        error = fail_writing(getter);
    }
    return error ? error : set_attributes(getter, folder, getter->partial, stat);
}

/* Makes the partial entry another name of an earlier copy, if there is one and that works. */
static bool link_partial(struct getter *getter, int folder, const struct epochfs_stat *stat)
{
    const struct copy *copy = map_get(&getter->linked, stat->node);
    struct stat status;

    return copy && lstat(copy->path, &status) == 0 && same_file(&status, &copy->status) &&
           linkat(AT_FDCWD, copy->path, folder, getter->partial, 0) == 0;
}

static int remember_copy(struct getter *getter, const struct epochfs_stat *stat)
{
    if (stat->links < 2 || map_get(&getter->linked, stat->node))
        return 0;
    struct copy *copy = calloc(1, sizeof *copy + getter->to.size + 1);
    if (!copy || map_add(&getter->linked, stat->node, copy)) {
        free(copy);
        return fail_memory();
    }
    memcpy(copy->path, getter->to.text, getter->to.size);
    return lstat(copy->path, &copy->status) ? fail_writing(getter) : 0;
}

static int get_leaf(struct getter *getter, int folder, const char *name,
                    const struct epochfs_stat *stat)
{
    struct stat old;

    if (fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && same_file(&old, &getter->archive))
        return fail(-EINVAL, "%s is the archive itself; choose another DEST", getter->to.text);
    int error = link_partial(getter, folder, stat) ? 0 : make_partial(getter, folder, stat);
    if (!error && renameat(folder, getter->partial, folder, name))
        error = fail_writing(getter);
    if (error)
        unlinkat(folder, getter->partial, 0);
    return error ? error : remember_copy(getter, stat);
}

static int get_node(struct getter *getter, int folder, const char *name,
                    const struct epochfs_stat *stat);

static int get_entry(struct getter *getter, int folder, epochfs_node parent, const char *name)
{
    struct epochfs_stat stat;

    if (!name[0] || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return fail(-EBADMSG, "that is no file name; run 'epochfs verify'");
    int error = epochfs_lookup(getter->fs, parent, name, &stat);
    if (error)
        return error;
    error = get_node(getter, folder, name, &stat);
    epochfs_forget(getter->fs, stat.node, 1);
    return error;
}

static int get_children(struct getter *getter, int folder, epochfs_node node)
{
    size_t from = getter->from.size, to = getter->to.size;
    struct listing listing;
    int error = listing_read(getter->fs, node, &listing);

    for (size_t i = 0; i < listing.count; i++) {
        const char *name = listing.names[i];
        if (trail_push(&getter->from, name) || trail_push(&getter->to, name) ||
            get_entry(getter, folder, node, name))
            getter->status = report(getter->from.text);
        trail_cut(&getter->from, from);
        trail_cut(&getter->to, to);
    }
    listing_free(&listing);
    return error;
}

static int get_node(struct getter *getter, int folder, const char *name,
                    const struct epochfs_stat *stat)
{
    if (!S_ISDIR(stat->mode))
        return get_leaf(getter, folder, name, stat);
    bool made = mkdirat(folder, name, 0700) == 0;
    if (!made && errno != EEXIST)
        return fail_writing(getter);
    int fd = openat(folder, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR)
        return fail(-ENOTDIR, "%s is in the way and is not a folder; remove it", getter->to.text);
    if (fd < 0)
        return fail_writing(getter);
    int error = get_children(getter, fd, stat->node);
    if (!error && made)
        error = set_attributes(getter, fd, ".", stat);
    close(fd);
    return error;
}

/* A device or a pipe takes the bytes, and is not replaced. */
static int get_into_stream(struct getter *getter, const char *dest, const struct epochfs_stat *stat)
{
    int error = trail_push(&getter->to, dest);
    int fd = error ? -1 : open(dest, O_WRONLY | O_CLOEXEC | O_NOCTTY);

    if (fd < 0)
        return error ? error : fail_writing(getter);
    error = extract_file(getter->fs, stat, fd, false, &getter->progress);
    return close(fd) && !error ? fail_writing(getter) : error;
}

/* Sets `to` as cp would: DEST itself, or PATH's last name inside it if it is a folder. */
static int choose_target(struct getter *getter, const char *dest, bool into, bool is_folder)
{
    char absolute[PATH_MAX], name[NAME_MAX + 1];
    int error = path_absolute(dest, absolute);

    if (error)
        return fail(error, "%s: %s", dest, error_text());
    if (!into && !is_folder && dest[strlen(dest) - 1] == '/')
        return fail(-ENOENT, "there is no folder %s; make it first", dest);
    error = trail_push(&getter->to, absolute);
    if (!error && into)
        error = path_last_name(getter->from.text, name);
    return !error && into && name[0] ? trail_push(&getter->to, name) : error;
}

static int get_top(struct getter *getter, const char *dest, const struct epochfs_stat *node)
{
    struct stat old;
    bool exists = stat(dest, &old) == 0;

    if (exists && S_ISREG(node->mode) && !S_ISREG(old.st_mode) && !S_ISDIR(old.st_mode))
        return get_into_stream(getter, dest, node);
    int error = choose_target(getter, dest, exists && S_ISDIR(old.st_mode), S_ISDIR(node->mode));
    if (error)
        return error;
    struct trail parent = getter->to;
    const char *name = strrchr(getter->to.text, '/') + 1;
    trail_cut(&parent, (size_t)(name - getter->to.text));
    int folder = open(parent.text, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return fail_writing(getter);
    error = get_node(getter, folder, name[0] ? name : ".", node);
    close(folder);
    return error;
}

static int get_path(struct getter *getter, const char *path, const char *dest)
{
    struct epochfs_stat stat;
    int error = trail_push(&getter->from, path);

    if (!error)
        error = epochfs_resolve(getter->fs, path, true, &stat);
    if (error)
        return error;
    progress_begin(&getter->progress, "Copying", S_ISREG(stat.mode) ? stat.allocated : 0);
    error = get_top(getter, dest, &stat);
    progress_end(&getter->progress);
    epochfs_forget(getter->fs, stat.node, 1);
    return error;
}

static int get_run(const struct call *call)
{
    struct getter getter = {0};
    struct copy *copy;

    if (archive_open_to_read(call, &getter.fs))
        return report(NULL);
    snprintf(getter.partial, sizeof getter.partial, ".epochfs-partial-%d-%lx", getpid(),
             time_now().tv_nsec);
    if (stat(call->operands[0], &getter.archive)
            ? fail_errno()
            : get_path(&getter, call->operands[1], call->operands[2]))
        getter.status = report(call->operands[1]);
    for (size_t step = 0; (copy = map_next(&getter.linked, &step));)
        free(copy);
    map_free(&getter.linked);
    return archive_close(getter.fs, getter.status);
}

const struct command command_get = {
    .name = "get",
    .usage = "[-o OPTS] ARCHIVE PATH DEST",
    .summary = "copy a file or folder out of an archive",
    .description =
        "Copies PATH to DEST, or into DEST if that is a folder, as cp -a would, without\n"
        "mounting. PATH may lie in a view, and \"/\" is everything that was written.\n",
    .example = "  epochfs get run.epochs .tensors/epoch3.pt/model.safetensors .\n",
    .flags = {FLAG_OPTIONS},
    .settings = FOR_READING,
    .least = 3,
    .most = 3,
    .run = get_run,
};
