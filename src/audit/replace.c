#include "audit/replace.h"

#include "log/private.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static int name_failed(const char *path, int error)
{
    if (error == -EEXIST)
        return fail(error, "%s exists, and is never overwritten; move it away, or name another",
                    path);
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

int successor_begin(struct successor *successor, const char *path, const char *new_path,
                    const struct log_options *options)
{
    const struct io *io = options->io ? options->io : &io_system;
    const char *target = new_path ? new_path : path;

    *successor = (struct successor){.io = io, .replaces = !new_path};
    if (!*target || strlen(target) >= sizeof successor->target)
        return name_failed(target, *target ? -ENAMETOOLONG : -ENOENT);
    if (new_path || !realpath(path, successor->target))
        snprintf(successor->target, sizeof successor->target, "%s", target);
    snprintf(successor->working, sizeof successor->working, "%s.compacting.tmp", successor->target);
    if (!new_path && options->salvage)
        snprintf(successor->kept, sizeof successor->kept, "%s.damaged", successor->target);

    int error = file_lock_check(io, path, options->local_lock || new_path);
    if (error)
        return error;
    error = io->open(io, path, IO_WRITE, &successor->old);
    /* A copy can do without the lock: it is then the archive as of one commit. */
    if (new_path && (error == -EACCES || error == -EPERM || error == -EROFS || error == -ENOLCK))
        error = io->open(io, path, IO_READ, &successor->old);
    if (error == -EBUSY)
        return fail(error, "%s is in use by another writer; unmount it there first", path);
    if (!new_path && (error == -EACCES || error == -EPERM || error == -EROFS))
        return fail(error, "cannot replace %s: %s; check its permissions, or name a new archive",
                    path, error_name(-error));
    if (error)
        return file_open_failed(path, IO_READ, error);
    if (new_path)
        return name_check_free(io, new_path);
    return options->salvage ? name_check_free(io, successor->kept) : 0;
}

static int working_open(struct successor *successor, enum io_mode mode)
{
    int error = successor->io->open(successor->io, successor->working, mode, &successor->new);

    if (error == -EBUSY)
        return fail(error, "another compact is writing %s; wait for it to end", successor->working);
    return error ? name_failed(successor->working, error) : 0;
}

static void working_close(struct successor *successor)
{
    if (successor->new)
        successor->io->close(successor->new);
    successor->new = NULL;
}

static int working_inherit(struct successor *successor, mode_t also)
{
    int error = successor->io->inherit(successor->new, successor->old, also);

    if (!error || (error == -EPERM && !successor->replaces))
        return 0;
    return fail(error,
                "cannot give %s the owner and mode of the old archive: %s; compact as its owner, "
                "or name a new archive",
                successor->working, error_name(-error));
}

int successor_make(struct successor *successor)
{
    const struct io *io = successor->io;

    int error = working_open(successor, IO_WRITE);
    if (!error) { /* An interrupted run left it. */
        error = io->remove(io, successor->working);
        working_close(successor);
        if (error)
            return name_failed(successor->working, error);
    } else if (error != -ENOENT) {
        return error;
    }
    successor->made = true;
    error = working_open(successor, IO_CREATE);
    if (!error)
        error = working_inherit(successor, S_IRUSR | S_IWUSR);
    working_close(successor);
    return error;
}

int successor_lock(struct successor *successor)
{
    return working_open(successor, IO_WRITE);
}

int successor_install(struct successor *successor)
{
    const struct io *io = successor->io;

    int error = working_inherit(successor, 0);
    if (error)
        return error;
    error = io->sync(successor->new);
    if (error)
        return name_failed(successor->working, error);
    if (successor->replaces && io->replaced(successor->old))
        return fail(-ESTALE, "another file has taken the name %s; compact again",
                    successor->target);
    error = *successor->kept ? io->link(io, successor->target, successor->kept) : 0;
    if (error)
        return name_failed(successor->kept, error);
    error = io->rename(io, successor->working, successor->target, successor->replaces);
    if (error == -EPERM && successor->replaces)
        return fail(error, "cannot replace %s, which may be append-only; name a new archive",
                    successor->target);
    if (error)
        return name_failed(successor->target, error);
    successor->made = false;
    return 0;
}

void successor_end(struct successor *successor)
{
    const struct io *io = successor->io;

    if (successor->made &&
        (successor->new || io->open(io, successor->working, IO_WRITE, &successor->new) != -EBUSY))
        io->remove(io, successor->working);
    working_close(successor);
    if (successor->old)
        io->close(successor->old);
}
