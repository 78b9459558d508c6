#include "audit/replace.h"

#include "remote/remote.h"

static int name_failed(const char *path, int error)
{
    if (error == -EEXIST)
        return fail(error, "%s exists, and is never overwritten; move it away, or name another",
                    path);
    if (path_is_url(path))
        return fail(error, "cannot make %s: %s", path, error_text());
    return fail(error, "cannot make %s: %s; check its folder, or give the new archive another name",
                path, error_name(-error));
}

static int name_check_free(const struct io *io, const char *path)
{
    void *file;

    int error = io->open(io, path, IO_READ, &file);
    if (!error)
        io->close(file);
    if (error == -ENOENT)
        return 0;
    return name_failed(path, !error || error == -EISDIR || error == -ESPIPE ? -EEXIST : error);
}

static int names_choose(struct replacement *replacement, const char *target,
                        const struct log_options *options, bool replaces)
{
    const struct io *io = io_for(target, options->io);

    *replacement = (struct replacement){.io = io, .old_io = io, .replaces = replaces};
    if (!*target || strlen(target) >= sizeof replacement->target)
        return name_failed(target, fail_plain(*target ? -ENAMETOOLONG : -ENOENT));
    if (!replaces || io->remote || !realpath(target, replacement->target))
        snprintf(replacement->target, sizeof replacement->target, "%s", target);
    snprintf(replacement->working, sizeof replacement->working, "%s" IO_WORKING_SUFFIX,
             replacement->target);
    if (!io->names && !io->remote)
        return fail(-EROFS, "%s cannot be compacted where it is; copy it to a disk first", target);
    return io_check_writable(io, replacement->target, options->local_lock || !replaces);
}

static int old_lock(struct replacement *replacement, const char *path, enum io_mode mode)
{
    const struct io *io = replacement->old_io;
    bool replaces = replacement->replaces;

    /* A copy can do without the lock: it is then the archive as of one commit. */
    if (!replaces && io->remote)
        return 0;
    int error = replaces ? 0 : io_check_writable(io, path, true);
    if (!error)
        error = log_lock_file(io, path, mode, &replacement->old);
    if (!replaces && (error == -EACCES || error == -EPERM || error == -EROFS || error == -ENOLCK ||
                      error == -EOPNOTSUPP))
        error = io->open(io, path, IO_READ, &replacement->old);
    if (error == -EBUSY)
        return fail(error, "%s is in use by another writer; unmount it there first", path);
    if (replaces && !io->remote && (error == -EACCES || error == -EPERM || error == -EROFS))
        return fail(error, "cannot replace %s: %s; check its permissions, or name a new archive",
                    path, error_name(-error));
    return error ? io_open_failed(path, IO_READ, error) : 0;
}

int replacement_begin(struct replacement *replacement, const char *path, const char *new_path,
                      const struct log_options *options)
{
    int error = names_choose(replacement, new_path ? new_path : path, options, !new_path);
    bool keeps = !new_path && options->salvage;

    replacement->old_io = io_for(path, options->io);
    if (!error && keeps && replacement->io->remote)
        return fail(-EINVAL, "%s cannot be kept under another name; name a new archive", path);
    if (error || (error = old_lock(replacement, path, IO_WRITE)))
        return error;
    if (keeps)
        snprintf(replacement->kept, sizeof replacement->kept, "%s.damaged", replacement->target);
    return new_path || keeps
               ? name_check_free(replacement->io, keeps ? replacement->kept : new_path)
               : 0;
}

int replacement_begin_copy(struct replacement *replacement, const char *target,
                           const struct log_options *options, bool replaces)
{
    int error = names_choose(replacement, target, options, replaces);

    return error || !replaces ? error : old_lock(replacement, target, IO_CREATE);
}

static int working_open(struct replacement *replacement, enum io_mode mode)
{
    int error =
        replacement->io->open(replacement->io, replacement->working, mode, &replacement->new);

    if (error == -EBUSY)
        return fail(error, "another compact is writing %s; wait for it to end",
                    replacement->working);
    return error ? name_failed(replacement->working, error) : 0;
}

static void working_close(struct replacement *replacement)
{
    if (replacement->new)
        replacement->io->close(replacement->new);
    replacement->new = NULL;
}

static int working_inherit(struct replacement *replacement, mode_t also)
{
    if (!replacement->old || replacement->io->remote)
        return 0;
    int error = replacement->io->names->inherit(replacement->new, replacement->old, also);

    if (!error || (error == -EPERM && !replacement->replaces))
        return 0;
    return fail(error,
                "cannot give %s the owner and mode of the old archive: %s; compact as its owner, "
                "or name a new archive",
                replacement->working, error_name(-error));
}

/* A bucket has no lock to keep another compact from making its own under the working name. */
static bool working_is_foreign(const struct replacement *replacement)
{
    const struct io_remote *remote = replacement->io->remote;

    return remote && replacement->new &&
           remote->identity(replacement->new) != replacement->identity;
}

/* `is_ours` says that no archive can have come to need its segments. */
static int working_remove(struct replacement *replacement, bool is_ours)
{
    const struct io *io = replacement->io;

    if (!io->remote)
        return io->names->remove(io, replacement->working);
    return replacement->new ? io->remote->discard(replacement->new, is_ours) : 0;
}

int replacement_make(struct replacement *replacement)
{
    int error = working_open(replacement, IO_WRITE);
    if (!error) { /* An interrupted run left it. */
        error = working_remove(replacement, false);
        working_close(replacement);
        if (error)
            return name_failed(replacement->working, error);
    } else if (error != -ENOENT) {
        return error;
    }
    replacement->made = true;
    error = working_open(replacement, IO_CREATE);
    if (!error && replacement->io->remote)
        replacement->identity = replacement->io->remote->identity(replacement->new);
    if (!error)
        error = working_inherit(replacement, S_IRUSR | S_IWUSR);
    working_close(replacement);
    return error;
}

int replacement_lock(struct replacement *replacement)
{
    int error = working_open(replacement, IO_WRITE);

    if (error || !working_is_foreign(replacement))
        return error;
    return fail(-ECANCELED, "another compact or sync has started on %s; leave it to that one",
                replacement->target);
}

/* The new archive brings its spare along, if it has one. */
static void spare_follow(const struct replacement *replacement, bool installed)
{
    const struct io *io = replacement->io;
    char from[PATH_MAX], to[PATH_MAX];

    if (!io->writer->open_spare || io_spare_path(replacement->working, from))
        return;
    if (!installed || io_spare_path(replacement->target, to) ||
        io->names->rename(io, from, to, replacement->replaces))
        io->names->remove(io, from);
}

/* In a bucket, the target's head takes on the new segments. */
static int head_install(struct replacement *replacement)
{
    const struct io *io = replacement->io;
    void *target = replacement->replaces ? replacement->old : NULL;

    int error = target ? 0 : name_check_free(io, replacement->target);
    if (error)
        return error;
    if (!target && !(error = io->open(io, replacement->target, IO_CREATE, &target)) &&
        io->size(target))
        error = -EEXIST;
    replacement->in_doubt = !error;
    if (!error && !(error = io->remote->install(target, replacement->new))) {
        replacement->made = false;
        /* What these two leave, the next compact or prune removes. */
        working_remove(replacement, false);
        io->remote->reclaim(target);
    }
    if (target && !replacement->replaces)
        io->close(target);
    return error ? name_failed(replacement->target, error) : 0;
}

int replacement_install(struct replacement *replacement)
{
    const struct io *io = replacement->io;

    if (io->remote)
        return head_install(replacement);
    int error = working_inherit(replacement, 0);
    if (error)
        return error;
    error = io->writer->sync(replacement->new);
    if (error)
        return name_failed(replacement->working, error);
    if (replacement->replaces && io->replaced(replacement->old))
        return fail(-ESTALE, "another file has taken the name %s; compact again",
                    replacement->target);
    error = *replacement->kept ? io->names->link(io, replacement->target, replacement->kept) : 0;
    if (error)
        return name_failed(replacement->kept, error);
    error = io->names->rename(io, replacement->working, replacement->target, replacement->replaces);
    if (error == -EPERM && replacement->replaces)
        return fail(error, "cannot replace %s, which may be append-only; name a new archive",
                    replacement->target);
    if (error)
        return name_failed(replacement->target, error);
    replacement->made = false;
    spare_follow(replacement, true);
    return 0;
}

void replacement_end(struct replacement *replacement)
{
    const struct io *io = replacement->io;
    struct failure kept = {0};

    failure_keep(&kept, -EINTR);
    if (replacement->made && (replacement->new || io->open(io, replacement->working, IO_WRITE,
                                                           &replacement->new) != -EBUSY)) {
        spare_follow(replacement, false);
        if (!working_is_foreign(replacement))
            working_remove(replacement, !replacement->in_doubt);
    }
    working_close(replacement);
    if (replacement->old)
        replacement->old_io->close(replacement->old);
    failure_raise(&kept);
}
