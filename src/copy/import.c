#include "copy/import.h"

#include "cli/intake.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct first_name {
    dev_t device;
    epochfs_node node; /* Held until the archive closes. */
};

/* As with cp -a, only root keeps the owners. */
static struct epochfs_new new_like(const struct stat *source)
{
    bool root = geteuid() == 0;

    return (struct epochfs_new){
        .mode = source->st_mode,
        .uid = root ? source->st_uid : geteuid(),
        .gid = root ? source->st_gid : getegid(),
    };
}

/* What a new file or folder gets when there is nothing to copy that from. */
static struct stat made_here(const struct adder *adder, mode_t mode)
{
    struct timespec now = time_now();

    return (struct stat){
        .st_mode = mode & ~adder->umask,
        .st_uid = geteuid(),
        .st_gid = getegid(),
        .st_atim = now,
        .st_mtim = now,
    };
}

static int set_attributes(struct adder *adder, epochfs_node node, const struct stat *source)
{
    struct epochfs_new what = new_like(source);
    struct epochfs_stat values = {
        .mode = what.mode,
        .uid = what.uid,
        .gid = what.gid,
        .atime = source->st_atim,
        .mtime = source->st_mtim,
    };

    return epochfs_setattr(adder->fs, node, &values,
                           EPOCHFS_SET_MODE | EPOCHFS_SET_UID | EPOCHFS_SET_GID |
                               EPOCHFS_SET_ATIME | EPOCHFS_SET_MTIME);
}

/* Frees a name for something that is not a folder. */
static int clear_place(struct adder *adder, struct place place)
{
    int error = epochfs_unlink(adder->fs, place.folder, place.name);

    if (error == -EISDIR)
        return fail(error, "the archive has a folder named %s; choose another --to", place.name);
    return error == -ENOENT ? 0 : error;
}

/* Opens the file to write, and holds its node. An old one is rewritten, so that it stays if the
 * copy fails; but not if it has other names, which must keep their content. */
static int open_target(struct adder *adder, struct place place, const struct stat *source,
                       struct epochfs_stat *made, struct epochfs_file **file)
{
    struct epochfs_new what = new_like(source);
    int error = epochfs_lookup(adder->fs, place.folder, place.name, made);

    if (!error) {
        bool rewrite = S_ISREG(made->mode) && made->links == 1;
        error = rewrite ? epochfs_file_open(adder->fs, made->node, O_WRONLY | O_TRUNC, file)
                        : clear_place(adder, place);
        if (rewrite && !error)
            return 0;
        epochfs_forget(adder->fs, made->node, 1);
    }
    if (error && error != -ENOENT)
        return error;
    return epochfs_file_create(adder->fs, place.folder, place.name, &what, O_WRONLY, made, file);
}

static int add_content(struct adder *adder, int fd, struct place place, const struct stat *source,
                       struct epochfs_stat *made)
{
    struct epochfs_file *file;
    int error = open_target(adder, place, source, made, &file);

    if (error)
        return error;
    error = intake_file(&(struct intake){fd, file, adder->piece, &adder->progress}, source);
    if (!error)
        error = set_attributes(adder, made->node, source);
    if (error)
        epochfs_file_abandon(file);
    else
        error = epochfs_file_close(file);
    if (error)
        epochfs_forget(adder->fs, made->node, 1);
    return error;
}

static int add_file(struct adder *adder, struct place place, const struct stat *source,
                    struct epochfs_stat *made)
{
    int fd = open(adder->path.text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        return fail_errno();
    int error = add_content(adder, fd, place, source, made);
    close(fd);
    return error;
}

/* A symbolic link, a FIFO or a socket. */
static int add_special(struct adder *adder, struct place place, const struct stat *source,
                       struct epochfs_stat *made)
{
    struct epochfs_new what = new_like(source);

    if (S_ISCHR(source->st_mode) || S_ISBLK(source->st_mode))
        return fail(-EPERM, "an archive holds no devices; pipe its content to 'epochfs add -'");
    if (S_ISLNK(source->st_mode)) {
        ssize_t size = readlink(adder->path.text, adder->piece, PATH_MAX);
        if (size < 0)
            return fail_errno();
        adder->piece[size] = '\0';
        what.target = adder->piece;
    }
    int error = clear_place(adder, place);
    if (!error)
        error = epochfs_make(adder->fs, place.folder, place.name, &what, made);
    return error ? error : set_attributes(adder, made->node, source);
}

static int add_other_name(struct adder *adder, struct place place, epochfs_node node)
{
    struct epochfs_stat stat;
    int error = epochfs_lookup(adder->fs, place.folder, place.name, &stat);

    if (!error) {
        epochfs_forget(adder->fs, stat.node, 1);
        if (stat.node == node)
            return 0;
    }
    error = clear_place(adder, place);
    return error ? error : epochfs_link(adder->fs, node, place.folder, place.name, &stat);
}

static int add_leaf(struct adder *adder, struct place place, const struct stat *source)
{
    struct first_name *first;
    struct epochfs_stat made;

    for (size_t step = 0; (first = map_find(&adder->linked, source->st_ino, &step));)
        if (first->device == source->st_dev)
            return add_other_name(adder, place, first->node);
    int error = S_ISREG(source->st_mode) ? add_file(adder, place, source, &made)
                                         : add_special(adder, place, source, &made);
    if (error)
        return error;
    if (source->st_nlink < 2) {
        epochfs_forget(adder->fs, made.node, 1);
        return 0;
    }
    first = malloc(sizeof *first);
    if (!first || map_add(&adder->linked, source->st_ino, first)) {
        free(first);
        return fail_memory();
    }
    *first = (struct first_name){source->st_dev, made.node};
    return 0;
}

int adder_enter(struct adder *adder, struct place place, epochfs_node *node)
{
    struct stat plain = made_here(adder, S_IFDIR | 0777);
    struct epochfs_new what = new_like(&plain);
    struct epochfs_stat stat;
    int error = epochfs_lookup(adder->fs, place.folder, place.name, &stat);

    if (error == -ENOENT)
        error = epochfs_make(adder->fs, place.folder, place.name, &what, &stat);
    if (error)
        return error;
    *node = stat.node;
    if (!S_ISDIR(stat.mode))
        return fail(-ENOTDIR, "%s in the archive is not a folder; choose another --to", place.name);
    return 0;
}

void adder_failed(struct adder *adder, const char *subject, int error)
{
    adder->status = report(subject);
    adder->stopped |= error == -ENOSPC || error == -EDQUOT || !epochfs_writable(adder->fs);
}

static int add_children(struct adder *adder, epochfs_node folder)
{
    size_t size = adder->path.size;
    struct listing listing;
    int result = listing_read_local(adder->path.text, &listing);

    for (size_t i = 0; i < listing.count && !adder->stopped; i++) {
        int error = trail_push(&adder->path, listing.names[i]);
        if (!error)
            error = adder_take(adder, (struct place){folder, listing.names[i]});
        if (error)
            adder_failed(adder, adder->path.text, error);
        trail_cut(&adder->path, size);
    }
    listing_free(&listing);
    return result;
}

int adder_take(struct adder *adder, struct place place)
{
    struct stat source;
    epochfs_node folder;

    if (lstat(adder->path.text, &source))
        return fail_errno();
    if (same_file(&source, &adder->archive)) {
        say("%s is the archive itself, and is left out", adder->path.text);
        return 0;
    }
    if (!S_ISDIR(source.st_mode))
        return add_leaf(adder, place, &source);
    if (!place.name[0])
        return add_children(adder, place.folder);
    int error = adder_enter(adder, place, &folder);
    if (error)
        return error;
    error = add_children(adder, folder);
    if (!error && !adder->stopped)
        error = set_attributes(adder, folder, &source);
    epochfs_forget(adder->fs, folder, 1);
    return error;
}

int adder_take_input(struct adder *adder, struct place place)
{
    struct stat source;
    struct epochfs_stat made;

    if (fstat(STDIN_FILENO, &source) == 0 && same_file(&source, &adder->archive))
        return fail(-EINVAL, "it is the archive itself");
    if (!place.name[0])
        return fail(-EISDIR, "--to names a folder; give the file a name");
    source = made_here(adder, S_IFREG | 0666);
    return add_content(adder, STDIN_FILENO, place, &source, &made);
}

int adder_init(struct adder *adder)
{
    *adder = (struct adder){.umask = umask(0), .piece = malloc(INTAKE_PIECE)};
    umask(adder->umask);
    return adder->piece ? 0 : fail_memory();
}

void adder_free(struct adder *adder)
{
    struct first_name *first;

    for (size_t step = 0; (first = map_next(&adder->linked, &step));)
        free(first);
    map_free(&adder->linked);
    free(adder->piece);
}
