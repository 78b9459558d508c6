#include "source/collect.h"

#include "base/spawn.h"
#include "base/units.h"
#include "base/mountinfo.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Anything larger is data rather than code. */
#define FILE_SIZE_MAX (4 * MIB)
#define TOTAL_SIZE_MAX (256 * MIB)

static int find_in_folder(struct source *source, bool ask_git);

static bool has_entry(struct trail *folder, const char *name)
{
    size_t size = folder->size;
    bool found = trail_push(folder, name) == 0 && access(folder->text, F_OK) == 0;

    trail_cut(folder, size);
    return found;
}

static bool is_left_out_folder(struct source *source)
{
    const char *name = strrchr(source->path.text, '/') + 1;
    struct mount_entry mount;

    return strcmp(name, "__pycache__") == 0 || has_entry(&source->path, "pyvenv.cfg") ||
           has_entry(&source->path, "conda-meta") ||
           (mounts_find_folder(source->path.text, &mount) && mount.is_epochfs);
}

/* Takes or leaves what the walk has reached. */
static int consider(struct source *source)
{
    const char *path = source->path.text;
    struct stat status;

    if (strcmp(path, source->archive) == 0 || path_within(path, source->mount) ||
        strcmp(strrchr(path, '/'), "/.git") == 0)
        return 0;
    if (lstat(path, &status)) {
        /* Git also lists files that were deleted since its last commit. */
        if (errno != ENOENT && errno != ENOTDIR)
            say("%s is not recorded: %s", path, error_name(errno));
        return 0;
    }
    if (S_ISDIR(status.st_mode))
        return is_left_out_folder(source)
                   ? 0
                   : find_in_folder(source, has_entry(&source->path, ".git"));
    if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
        return 0;
    if ((uint64_t)status.st_size > FILE_SIZE_MAX) {
        say("%s is not recorded: it has %s, and the limit is %s", path,
            size_words((uint64_t)status.st_size).text, size_words(FILE_SIZE_MAX).text);
        return 0;
    }
    source->size += (uint64_t)status.st_size;
    if (source->size > TOTAL_SIZE_MAX)
        return fail(-EFBIG,
                    "it holds more than %s; name a folder with only code, or have git "
                    "ignore the data",
                    size_words(TOTAL_SIZE_MAX).text);
    return listing_add(&source->files, path + source->top);
}

static bool is_in_repository(const struct source *source)
{
    struct trail above = source->path;

    while (!has_entry(&above, ".git")) {
        if (above.size == 1)
            return false;
        trail_cut(&above, max_u64((size_t)(strrchr(above.text, '/') - above.text), 1));
    }
    return true;
}

/* Whether git has rules for the folder. It has none for one that it ignores as a whole. */
static bool is_ruled_by_git(struct source *source)
{
    const char *path = source->path.text;
    const char *const words[] = {"git", "-C", path, "check-ignore", "-q", path, NULL};
    struct buffer output = {0};

    if (has_entry(&source->path, ".git"))
        return true;
    bool ruled = is_in_repository(source) && spawn_capture(words, STDOUT_FILENO, &output) != 0;
    buffer_free(&output);
    return ruled;
}

/* The tracked files, and the others that are not ignored. A repository inside is one name. */
static int list_with_git(struct source *source, struct listing *listing)
{
    const char *const words[] = {"git",      "-C",       source->path.text,    "ls-files", "-z",
                                 "--cached", "--others", "--exclude-standard", NULL};
    struct buffer output = {0};
    int status = spawn_capture(words, STDOUT_FILENO, &output), error = 0;

    for (size_t at = 0; status == 0 && !error && at < output.size;) {
        char *name = (char *)output.data + at;
        size_t size = strlen(name);
        if (size && name[size - 1] == '/')
            name[size - 1] = '\0';
        error = listing_add(listing, name);
        at += size + 1;
    }
    buffer_free(&output);
    listing_sort(listing);
    if (status == -ENOMEM)
        return status;
    /* What a repository ignores may be secret, so that is not recorded on a guess. */
    if (status)
        return fail(-EIO, "git cannot list the files of %s; see that 'git status' works there",
                    source->path.text);
    return error;
}

static int find_in_folder(struct source *source, bool ask_git)
{
    size_t size = source->path.size;
    struct listing listing = {0};
    int error =
        ask_git ? list_with_git(source, &listing) : listing_read_local(source->path.text, &listing);

    if (error == -EACCES) {
        say("%s is not recorded: %s", source->path.text, error_text());
        error = 0;
    }
    for (size_t i = 0; !error && i < listing.count; i++) {
        /* Git lists a file once for each side of a conflict. */
        if (i && strcmp(listing.names[i], listing.names[i - 1]) == 0)
            continue;
        error = trail_push(&source->path, listing.names[i]);
        if (!error)
            error = consider(source);
        trail_cut(&source->path, size);
    }
    listing_free(&listing);
    return error;
}

static void find_commit(struct source *source)
{
    const char *const words[] = {"git",  "-C", source->path.text, "rev-parse", "--verify",
                                 "HEAD", NULL};
    struct buffer output = {0};

    if (spawn_capture(words, STDOUT_FILENO, &output) == 0) {
        const char *text = (const char *)output.data;
        snprintf(source->commit, sizeof source->commit, "%.*s", (int)strcspn(text, "\n"), text);
    }
    buffer_free(&output);
}

int source_find(struct source *source, const char *root)
{
    char *path = source->path.text;
    struct stat status;

    if (!realpath(root, path) || stat(path, &status))
        return fail_errno();
    if (path_within(path, source->mount))
        return fail(-EINVAL, "the mount would hide it; mount at another folder");
    source->path.size = strlen(path);
    bool is_folder = S_ISDIR(status.st_mode);
    size_t size = is_folder ? source->path.size : (size_t)(strrchr(path, '/') - path);
    source->top = size > 1 ? size + 1 : 1;
    int error = is_folder ? find_in_folder(source, is_ruled_by_git(source)) : consider(source);
    trail_cut(&source->path, max_u64(size, 1));
    if (!error)
        find_commit(source);
    return error;
}

/* Reads a file, or a link's target, into `data`, which has room for one byte over the limit. */
static ssize_t read_whole(const char *path, struct stat *status, char *data)
{
    size_t size = 0;
    ssize_t count = 1;

    if (lstat(path, status))
        return fail_errno();
    if (S_ISLNK(status->st_mode)) {
        count = readlink(path, data, PATH_MAX);
        return count < 0 ? fail_errno() : count;
    }
    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return fail_errno();
    while (size <= FILE_SIZE_MAX && (count = read(fd, data + size, FILE_SIZE_MAX + 1 - size)) > 0)
        size += (size_t)count;
    int error = count < 0 ? fail_errno() : size > FILE_SIZE_MAX ? fail_plain(-EFBIG) : 0;
    close(fd);
    return error ? error : (ssize_t)size;
}

static int record_file(struct source *source, struct epochfs_source *record, const char *name,
                       char *data)
{
    size_t size = source->path.size;
    struct stat status = {0};
    int error = trail_push(&source->path, name);
    ssize_t count = error ? error : read_whole(source->path.text, &status, data);

    if (count < 0)
        say("%s is not recorded: %s", source->path.text, error_text());
    trail_cut(&source->path, size);
    return count < 0 ? 0 : epochfs_source_add(record, name, status.st_mode, data, (size_t)count);
}

int source_record(void *context, struct epochfs *fs)
{
    struct source *source = context;
    struct epochfs_source *record = NULL;
    struct failure failure = {0};
    char *data = malloc(FILE_SIZE_MAX + 1);
    int error = data ? epochfs_source_begin(fs, source->command,
                                            source->commit[0] ? source->commit : NULL, &record)
                     : fail_memory();

    failure_keep(&failure, error);
    for (size_t i = 0; !error && !failure.code && i < source->files.count; i++)
        failure_keep(&failure, record_file(source, record, source->files.names[i], data));
    if (!error)
        failure_keep(&failure, epochfs_source_end(record, !failure.code));
    free(data);
    return failure.code ? fail(failure.code, "cannot record the source: %s", failure.text) : 0;
}

void source_free(struct source *source)
{
    listing_free(&source->files);
}
