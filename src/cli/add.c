/* Copies into an archive. A file that cannot be read to its end leaves the archive as it was. */
#include "base/map.h"
#include "cli/cli.h"
#include "cli/paths.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Small enough to stay in the processor's cache between the read and the write. */
#define PIECE (256 * KIB)

struct adder {
    struct epochfs *fs;
    struct stat archive;
    struct trail path; /* Where the walk is, outside the archive. */
    struct map linked; /* For each inode with several names, a `struct first_name`. */
    char *piece;
    mode_t umask;
    struct progress progress;
    int status;
    bool stopped; /* The archive takes no more. */
};

struct first_name {
    dev_t device;
    epochfs_node node; /* Held until the archive closes. */
};

/* Where an entry goes. */
struct place {
    epochfs_node folder;
    const char *name;
};

static int copy_range(struct adder *adder, int fd, struct epochfs_file *file, uint64_t *offset,
                      uint64_t end)
{
    while (*offset < end) {
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, adder->piece, min_u64(PIECE, end - *offset)));
        if (count <= 0)
            return count ? fail_errno() : 0;
        int error = epochfs_file_write(file, adder->piece, (size_t)count, *offset);
        if (error)
            return error;
        *offset += (uint64_t)count;
        progress_add(&adder->progress, (uint64_t)count);
    }
    return 0;
}

static int copy_sparse(struct adder *adder, int fd, struct epochfs_file *file, off_t size)
{
    for (off_t end = 0;;) {
        off_t start = lseek(fd, end, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            return end < size ? epochfs_file_truncate(file, (uint64_t)size) : 0;
        end = start < 0 ? start : lseek(fd, start, SEEK_HOLE);
        if (end < 0 || lseek(fd, start, SEEK_SET) < 0)
            return fail_errno();
        uint64_t offset = (uint64_t)start;
        int error = copy_range(adder, fd, file, &offset, (uint64_t)end);
        if (error || offset < (uint64_t)end)
            return error;
    }
}

static int copy_content(struct adder *adder, int fd, struct epochfs_file *file,
                        const struct stat *source)
{
    uint64_t offset = 0;

    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    if (source->st_blocks < source->st_size / 512 && lseek(fd, 0, SEEK_HOLE) >= 0)
        return copy_sparse(adder, fd, file, source->st_size);
    return copy_range(adder, fd, file, &offset, UINT64_MAX);
}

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
    error = copy_content(adder, fd, file, source);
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

/* Finds or makes a folder, and holds it. */
static int enter_folder(struct adder *adder, struct place place, epochfs_node *node)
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

static void add_failed(struct adder *adder, const char *subject, int error)
{
    adder->status = report(subject);
    adder->stopped |= error == -ENOSPC || error == -EDQUOT || !epochfs_writable(adder->fs);
}

static int add_entry(struct adder *adder, struct place place);

static int add_children(struct adder *adder, epochfs_node folder)
{
    size_t size = adder->path.size;
    struct listing listing;
    int result = listing_read_local(adder->path.text, &listing);

    for (size_t i = 0; i < listing.count && !adder->stopped; i++) {
        int error = trail_push(&adder->path, listing.names[i]);
        if (!error)
            error = add_entry(adder, (struct place){folder, listing.names[i]});
        if (error)
            add_failed(adder, adder->path.text, error);
        trail_cut(&adder->path, size);
    }
    listing_free(&listing);
    return result;
}

/* Adds what the walk has reached. An empty name merges a folder's content into the place. */
static int add_entry(struct adder *adder, struct place place)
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
    int error = enter_folder(adder, place, &folder);
    if (error)
        return error;
    error = add_children(adder, folder);
    if (!error && !adder->stopped)
        error = set_attributes(adder, folder, &source);
    epochfs_forget(adder->fs, folder, 1);
    return error;
}

static int add_input(struct adder *adder, struct place place)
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

/* Without a name in `place`, the source keeps its own. */
static int add_source(struct adder *adder, const char *source, struct place place)
{
    char name[NAME_MAX + 1];

    if (strcmp(source, "-") == 0)
        return add_input(adder, place);
    trail_cut(&adder->path, 0);
    int error = trail_push(&adder->path, source);
    if (!error && !place.name[0]) {
        error = path_last_name(source, name);
        place.name = name;
    }
    return error ? error : add_entry(adder, place);
}

/* Makes the folders that `to` needs. Its last name goes to `place` if a lone source takes it. */
static int find_place(struct adder *adder, char *to, bool lone, struct place *place)
{
    struct epochfs_stat stat;
    int error = 0;

    *place = (struct place){EPOCHFS_ROOT, ""};
    if (epochfs_resolve(adder->fs, to, true, &stat) == 0 && S_ISDIR(stat.mode)) {
        place->folder = stat.node;
        return 0;
    }
    while (to && !error) {
        const char *name = strsep(&to, "/");
        if (strcmp(name, "..") == 0)
            error = fail(-EINVAL, "--to cannot hold \"..\"");
        else if (!name[0] || strcmp(name, ".") == 0)
            continue;
        else if (!to && lone)
            place->name = name;
        else
            error = enter_folder(adder, (struct place){place->folder, name}, &place->folder);
    }
    return error;
}

static void add_all(struct adder *adder, const struct call *call, const char *to)
{
    struct trail names = {0};
    struct place place;
    int error = stat(call->operands[0], &adder->archive) ? fail_errno() : trail_push(&names, to);

    if (!error)
        error = find_place(adder, names.text, call->count == 2, &place);
    if (error) {
        add_failed(adder, to, error);
        return;
    }
    for (int i = 1; i < call->count && !adder->stopped; i++) {
        const char *source = call->operands[i];
        error = add_source(adder, source, place);
        if (error)
            add_failed(adder, strcmp(source, "-") == 0 ? "standard input" : source, error);
    }
}

/* Looks before the archive is made. `total` is the bytes to come, or 0 if that is not known. */
static int check_sources(const struct call *call, uint64_t *total)
{
    bool known = true;

    for (int i = 1; i < call->count; i++) {
        struct stat source = {0};
        bool is_input = strcmp(call->operands[i], "-") == 0;
        if (is_input && (call->count > 2 || !call_flag(call, "to")))
            return usage_error(call->command, "\"-\" must be the only source, named by --to PATH");
        if (!is_input && lstat(call->operands[i], &source))
            return fail_errno(), report(call->operands[i]);
        known &= S_ISREG(source.st_mode);
        *total = known ? *total + (uint64_t)source.st_size : 0;
    }
    return STATUS_OK;
}

static int add_run(const struct call *call)
{
    const char *to = call_flag(call, "to");
    struct epochfs_options options = call->settings.options;
    struct adder adder = {.umask = umask(0)};
    struct first_name *first;
    uint64_t total = 0;

    umask(adder.umask);
    int status = check_sources(call, &total);
    if (status != STATUS_OK)
        return status;
    options.create = true;
    adder.piece = malloc(PIECE);
    if (adder.piece ? archive_open(call->operands[0], &options, &adder.fs) : fail_memory()) {
        free(adder.piece);
        return report(NULL);
    }
    progress_begin(&adder.progress, "Adding", total);
    add_all(&adder, call, to ? to : "/");
    status = archive_close(adder.fs, adder.status);
    progress_end(&adder.progress);
    for (size_t step = 0; (first = map_next(&adder.linked, &step));)
        free(first);
    map_free(&adder.linked);
    free(adder.piece);
    return status;
}

const struct command command_add = {
    .name = "add",
    .usage = "[-o OPTS] [--to PATH] ARCHIVE SOURCE...",
    .summary = "copy files or folders into an archive",
    .description = "Copies each SOURCE into ARCHIVE as cp -a would, without mounting, and makes\n"
                   "ARCHIVE if it is missing. \"-\" is standard input, and needs --to.\n",
    .example = "  epochfs add --to run1/ run.epochs checkpoints/*.pt\n",
    .flags = {{0, "to", "PATH", "the folder to copy into, or one source's new name"}, FLAG_OPTIONS},
    .settings = FOR_WRITING,
    .least = 2,
    .most = OPERANDS_ANY,
    .run = add_run,
};
