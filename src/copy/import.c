/* Copies local files and folders into an archive, as cp -a would. */
#include "copy/copier.h"

/* Where an entry goes. An empty name means the folder itself. */
struct import_target {
    epochfs_node folder;
    const char *name;
};

/* The first copy of a local file with several names. Its key in `linked` is the inode number. */
struct import_link {
    dev_t device;
    epochfs_node node; /* Held until the import ends. */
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

/* The attributes of a new file or folder that has no source to take them from. */
static struct stat made_here(const struct copier *copier, mode_t mode)
{
    mode_t allowed = copier->options.new_mode ? copier->options.new_mode & 0777 : 0755;
    struct timespec now = time_from(clock_ns(CLOCK_REALTIME));

    return (struct stat){
        .st_mode = mode & (S_IFMT | allowed),
        .st_uid = geteuid(),
        .st_gid = getegid(),
        .st_atim = now,
        .st_mtim = now,
    };
}

static int set_attributes(struct copier *copier, epochfs_node node, const struct stat *source)
{
    struct epochfs_new what = new_like(source);
    struct epochfs_stat values = {
        .mode = what.mode,
        .uid = what.uid,
        .gid = what.gid,
        .atime = source->st_atim,
        .mtime = source->st_mtim,
    };

    return epochfs_setattr(copier->fs, node, &values,
                           EPOCHFS_SET_MODE | EPOCHFS_SET_UID | EPOCHFS_SET_GID |
                               EPOCHFS_SET_ATIME | EPOCHFS_SET_MTIME);
}

/* Reading the source changes its access time, so that does not count. */
static bool attributes_equal(const struct stat *source, const struct epochfs_stat *stored)
{
    struct epochfs_new what = new_like(source);

    return what.mode == stored->mode && what.uid == stored->uid && what.gid == stored->gid &&
           source->st_mtim.tv_sec == stored->mtime.tv_sec &&
           source->st_mtim.tv_nsec == stored->mtime.tv_nsec;
}

/* Checks that the name may be written. If it is the only name of a regular file, and `rewritable`
 * is given, that gets the file and holds it. */
static int check_target(struct copier *copier, struct import_target to,
                        struct epochfs_stat *rewritable)
{
    struct epochfs_stat found;

    pruner_make_room(&copier->fs->pruner);
    int error = handle_check_name(to.folder, to.name);
    if (!error)
        error = epochfs_lookup(copier->fs, to.folder, to.name, &found);
    if (error)
        return error == -ENOENT ? 0 : error;
    if (rewritable && S_ISREG(found.mode) && found.links == 1)
        *rewritable = found;
    else
        epochfs_forget(copier->fs, found.node, 1);
    if (S_ISDIR(found.mode))
        return fail(-EISDIR, "the archive has a folder named %s; choose another name", to.name);
    return 0;
}

/* Opens the file to write, and holds its node. An existing file is rewritten, unless other names
 * must keep its content. A new one has no name yet. Either way, a failed copy changes nothing. */
static int open_target(struct copier *copier, struct import_target to, const struct stat *source,
                       struct epochfs_stat *made, struct epochfs_file **file)
{
    struct epochfs_new what = new_like(source);

    made->node = 0;
    int error = check_target(copier, to, made);
    if (!error && !made->node)
        error = tree_make_unnamed(copier->fs->tree, &what, made);
    if (error)
        return error;
    error = epochfs_file_open(copier->fs, made->node, O_WRONLY | O_TRUNC, file);
    if (error)
        epochfs_forget(copier->fs, made->node, 1);
    else
        file_keep_whole((*file)->stored);
    return error;
}

static int name_target(struct copier *copier, struct import_target to, epochfs_node node)
{
    return tree_link_over(copier->fs->tree, node, to.folder, to.name, true);
}

/* Copies from where `fd` stands, until `*offset` reaches `end` or the input ends. */
static int copy_range(struct copier *copier, int fd, struct epochfs_file *file, uint64_t *offset,
                      uint64_t end)
{
    int error = 0;

    while (!error && *offset < end) {
        ssize_t count =
            TEMP_FAILURE_RETRY(read(fd, copier->piece, min_u64(COPY_PIECE, end - *offset)));
        if (count <= 0)
            return count ? fail_errno() : 0;
        error = epochfs_file_write(file, copier->piece, (size_t)count, *offset);
        *offset += (uint64_t)count;
        if (!error)
            error = copier_advance(copier, (size_t)count);
    }
    return error;
}

static int copy_sparse(struct copier *copier, int fd, struct epochfs_file *file, off_t size)
{
    for (off_t end = 0;;) {
        off_t start = lseek(fd, end, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            return end < size ? epochfs_file_truncate(file, (uint64_t)size) : 0;
        end = start < 0 ? start : lseek(fd, start, SEEK_HOLE);
        if (end < 0 || lseek(fd, start, SEEK_SET) < 0)
            return fail_errno();
        uint64_t offset = (uint64_t)start;
        int error = copy_range(copier, fd, file, &offset, (uint64_t)end);
        if (error || offset < (uint64_t)end)
            return error;
    }
}

static int add_content(struct copier *copier, int fd, struct import_target to,
                       const struct stat *source, struct epochfs_stat *made)
{
    struct epochfs_file *file;
    int error = open_target(copier, to, source, made, &file);

    if (error)
        return error;
    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    if (source->st_blocks < source->st_size / 512 && lseek(fd, 0, SEEK_HOLE) >= 0)
        error = copy_sparse(copier, fd, file, source->st_size);
    else
        error = copy_range(copier, fd, file, &(uint64_t){0}, UINT64_MAX);
    if (!error)
        error = set_attributes(copier, made->node, source);
    if (error)
        epochfs_file_abandon(file);
    else
        error = epochfs_file_close(file);
    if (!error)
        error = name_target(copier, to, made->node);
    if (error)
        epochfs_forget(copier->fs, made->node, 1);
    return error;
}

static int add_file(struct copier *copier, struct import_target to, const struct stat *source,
                    struct epochfs_stat *made)
{
    int fd = open(copier->local.text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        return fail_errno();
    int error = add_content(copier, fd, to, source, made);
    close(fd);
    return error;
}

/* A symbolic link, a FIFO or a socket. */
static int add_special(struct copier *copier, struct import_target to, const struct stat *source,
                       struct epochfs_stat *made)
{
    struct epochfs_new what = new_like(source);

    if (S_ISCHR(source->st_mode) || S_ISBLK(source->st_mode))
        return fail(-EPERM, "an archive holds no devices; pipe its content to 'epochfs add -'");
    if (S_ISLNK(source->st_mode)) {
        ssize_t size = readlink(copier->local.text, copier->piece, PATH_MAX);
        if (size < 0)
            return fail_errno();
        copier->piece[size] = '\0';
        what.target = copier->piece;
    }
    int error = check_target(copier, to, NULL);
    if (!error)
        error = tree_make_unnamed(copier->fs->tree, &what, made);
    if (error)
        return error;
    error = set_attributes(copier, made->node, source);
    if (!error)
        error = name_target(copier, to, made->node);
    if (error)
        epochfs_forget(copier->fs, made->node, 1);
    return error;
}

static int add_other_name(struct copier *copier, struct import_target to, epochfs_node node)
{
    int error = check_target(copier, to, NULL);

    return error ? error : name_target(copier, to, node);
}

/* Gives 1, and holds the node, if the target needs no new content. It then has the attributes. */
static int keep_if_unchanged(struct copier *copier, struct import_target to,
                             const struct stat *source, struct epochfs_stat *kept)
{
    if (!(copier->options.flags & EPOCHFS_UPDATE) || views_own(to.folder) ||
        epochfs_lookup(copier->fs, to.folder, to.name, kept))
        return 0;
    bool alike = attributes_equal(source, kept);
    /* New attributes would also reach the target's other names. */
    int result = alike || kept->links == 1 ? copier_content_equal(copier, source, kept) : 0;
    int error = result > 0 && !alike ? set_attributes(copier, kept->node, source) : 0;
    if (error || result <= 0)
        epochfs_forget(copier->fs, kept->node, 1);
    return error ? error : result;
}

static int add_leaf(struct copier *copier, struct import_target to, const struct stat *source)
{
    struct import_link *first;
    struct epochfs_stat made = {0};

    for (size_t step = 0; (first = map_find(&copier->linked, source->st_ino, &step));)
        if (first->device == source->st_dev)
            return add_other_name(copier, to, first->node);
    int result = keep_if_unchanged(copier, to, source, &made);
    if (!result)
        result = S_ISREG(source->st_mode) ? add_file(copier, to, source, &made)
                                          : add_special(copier, to, source, &made);
    if (result < 0)
        return result;
    bool linked = source->st_nlink > 1;
    first = linked ? map_add_new(&copier->linked, source->st_ino, sizeof *first) : NULL;
    if (first)
        *first = (struct import_link){source->st_dev, made.node};
    else
        epochfs_forget(copier->fs, made.node, 1);
    return linked && !first ? fail_memory() : 0;
}

/* Finds or makes a folder, and holds it. */
static int enter_folder(struct copier *copier, struct import_target to, epochfs_node *node)
{
    struct stat plain = made_here(copier, S_IFDIR | 0777);
    struct epochfs_new what = new_like(&plain);
    struct epochfs_stat stat;
    int error = epochfs_lookup(copier->fs, to.folder, to.name, &stat);

    if (error == -ENOENT)
        error = epochfs_make(copier->fs, to.folder, to.name, &what, &stat);
    if (error)
        return error;
    if (!S_ISDIR(stat.mode)) {
        epochfs_forget(copier->fs, stat.node, 1);
        return fail(-ENOTDIR, "%s in the archive is not a folder", to.name);
    }
    *node = stat.node;
    return 0;
}

/* Reports a failure, and stops the walk if the archive can take no more. */
static void report_failure(struct copier *copier, const char *path, int error)
{
    bool last = error_is_no_space(error) || !epochfs_writable(copier->fs);

    /* The copy returns the failure that ended it, in place of any earlier one. */
    if (last && !copier->stopped)
        copier->failure.code = 0;
    copier_report(copier, path, error);
    copier->stopped |= last;
}

static int add_entry(struct copier *copier, struct import_target to);

static int add_children(struct copier *copier, epochfs_node folder)
{
    size_t size = copier->local.size;
    struct name_list listing;
    int result = name_list_read(copier->local.text, &listing);

    for (size_t i = 0; i < listing.count && !copier->stopped; i++) {
        int error = path_push(&copier->local, listing.names[i]);
        if (!error)
            error = add_entry(copier, (struct import_target){folder, listing.names[i]});
        if (error)
            report_failure(copier, copier->local.text, error);
        path_cut(&copier->local, size);
    }
    name_list_free(&listing);
    return result;
}

/* Adds the file, link or folder at `copier->local`. */
static int add_entry(struct copier *copier, struct import_target to)
{
    struct stat source;
    struct epochfs_stat stored;
    epochfs_node folder;

    if (lstat(copier->local.text, &source))
        return fail_errno();
    if (same_file(&source, &copier->archive)) {
        error_set("%s is the archive itself, and is left out", copier->local.text);
        copier_report(copier, copier->local.text, 0);
        return 0;
    }
    if (io_is_spare_of(copier->local.text, copier->fs->archive))
        return 0;
    if (!S_ISDIR(source.st_mode))
        return add_leaf(copier, to, &source);
    if (!to.name[0])
        return add_children(copier, to.folder);
    int error = enter_folder(copier, to, &folder);
    if (error)
        return error;
    error = add_children(copier, folder);
    bool unchanged = !error && copier->options.flags & EPOCHFS_UPDATE &&
                     !epochfs_getattr(copier->fs, folder, &stored) &&
                     attributes_equal(&source, &stored);
    if (!error && !copier->stopped && !unchanged)
        error = set_attributes(copier, folder, &source);
    epochfs_forget(copier->fs, folder, 1);
    return error;
}

/* Makes the folders of `path`, and holds `to->folder` even after a failure. With a `lone` source,
 * a last component that is not a folder becomes `to->name`, which then points into `names`. */
static int find_target(struct copier *copier, const char *path, bool lone,
                       struct path_buffer *names, struct import_target *to)
{
    struct epochfs_stat stat;
    int error = path_push(names, path);

    *to = (struct import_target){EPOCHFS_ROOT, ""};
    if (!error && epochfs_resolve(copier->fs, path, true, &stat) == 0) {
        if (S_ISDIR(stat.mode)) {
            to->folder = stat.node;
            return 0;
        }
        epochfs_forget(copier->fs, stat.node, 1);
    }
    for (char *rest = names->text; rest && !error;) {
        struct import_target next = {to->folder, strsep(&rest, "/")};
        if (strcmp(next.name, "..") == 0)
            error = fail(-EINVAL, "a path to add to cannot hold \"..\"");
        else if (name_is_dots(next.name))
            continue;
        else if (!rest && lone)
            *to = next;
        else if (!(error = enter_folder(copier, next, &to->folder)))
            epochfs_forget(copier->fs, next.folder, 1);
    }
    if (error)
        report_failure(copier, path, error);
    return error;
}

/* If `to` has no name, the source keeps its own. */
static int add_source(struct copier *copier, const char *source, struct import_target to)
{
    char name[NAME_MAX + 1];

    path_cut(&copier->local, 0);
    int error = path_push(&copier->local, source);
    if (!error && !to.name[0]) {
        error = path_last_name(source, name);
        to.name = name;
    }
    return error ? error : add_entry(copier, to);
}

/* The bytes to come, or 0 unless all sources are regular files. */
static uint64_t total_size(const char *const *sources, size_t count)
{
    struct stat source;
    uint64_t total = 0;

    for (size_t i = 0; i < count; i++) {
        if (lstat(sources[i], &source) || !S_ISREG(source.st_mode))
            return 0;
        total += (uint64_t)source.st_size;
    }
    return total;
}

int epochfs_import(struct epochfs *fs, const char *const *sources, size_t count, const char *path,
                   const struct epochfs_copy_options *options)
{
    struct path_buffer names = {0};
    struct import_target to;
    struct copier copier;
    const struct import_link *first;
    int error = copier_begin(&copier, fs, path, options);

    if (error)
        return error;
    copier.total = total_size(sources, count);
    if (find_target(&copier, path, count == 1, &names, &to) == 0)
        for (size_t i = 0; i < count && !copier.stopped; i++)
            if ((error = add_source(&copier, sources[i], to)))
                report_failure(&copier, sources[i], error);
    for (size_t step = 0; (first = map_next(&copier.linked, &step));)
        epochfs_forget(fs, first->node, 1);
    epochfs_forget(fs, to.folder, 1);
    return copier_end(&copier);
}

static int add_stream(struct copier *copier, int fd, struct import_target to)
{
    struct stat source;
    struct epochfs_stat made;

    if (fstat(fd, &source) == 0 && same_file(&source, &copier->archive))
        return fail(-EINVAL, "it is the archive itself");
    if (!to.name[0])
        return fail(-EISDIR, "it is a folder in the archive; give the file a name");
    source = made_here(copier, S_IFREG | 0666);
    int error = add_content(copier, fd, to, &source, &made);
    if (!error)
        epochfs_forget(copier->fs, made.node, 1);
    return error;
}

int epochfs_import_fd(struct epochfs *fs, int fd, const char *path,
                      const struct epochfs_copy_options *options)
{
    struct path_buffer names = {0};
    struct import_target to;
    struct copier copier;
    int error = copier_begin(&copier, fs, path, options);

    if (error)
        return error;
    if (find_target(&copier, path, true, &names, &to) == 0 && (error = add_stream(&copier, fd, to)))
        report_failure(&copier, fd == STDIN_FILENO ? "standard input" : path, error);
    epochfs_forget(fs, to.folder, 1);
    return copier_end(&copier);
}
