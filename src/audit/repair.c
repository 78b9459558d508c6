/* Repairing: verify, write back what that had to rebuild, and do so again until there is nothing.
 */
#include "audit/private.h"
#include "remote/remote.h"

enum { ROUNDS_MAX = 8 };

/* Takes the writer's lock. */
static int repair_open(const struct audit_request *request, const struct io *io, void **file)
{
    int error = io_check_writable(io, request->path, request->options->local_lock);

    if (error)
        return error;
    error = log_lock_file(io, request->path, IO_WRITE, file);
    if (error == -EBUSY)
        return fail(error, "%s is in use by another writer; unmount it there first", request->path);
    if (!io->remote && (error == -EACCES || error == -EPERM || error == -EROFS))
        return fail(error,
                    "cannot change %s in place: %s; check its permissions, or make a sound copy "
                    "with `epochfs compact ARCHIVE NEW`",
                    request->path, error_name(-error));
    return error ? io_open_failed(request->path, IO_READ, error) : 0;
}

static int damage_restore(struct audit_request *request, void *file)
{
    struct audit_progress progress = {.options = request->options};
    struct audit audit;

    int error = audit_open(&audit, request, &progress);
    if (!error)
        error = log_check_features(audit.log);
    if (!error)
        error = audit_all(&audit);
    if (!error)
        error = log_restore(audit.log, file);
    audit_close(&audit);
    return error < 0 ? error : 0;
}

/* A writer gives parity to what a crash or a cut has left without. */
static int owed_cover(const struct audit_request *request)
{
    struct epochfs_options options = *request->options;
    struct tree *tree;

    options.read_only = options.create = false;
    int error = tree_open(&request->path, 1, &options, request->setup, &tree);
    return error ? error : tree_close(tree);
}

int audit_repair(struct audit_request *request)
{
    const struct io *io = io_for(request->path, request->setup->io);
    struct audit_request again = {request->path, .options = request->options,
                                  .setup = request->setup};
    void *file;

    int error = repair_open(request, io, &file);
    if (error)
        return error;
    /* What one round puts back may show the next where more records start. */
    error = damage_restore(request, file);
    again.verdict = request->verdict;
    for (int round = 1; round < ROUNDS_MAX && !error && again.verdict.repairable; round++)
        error = damage_restore(&again, file);
    io->close(file);
    if (!error && again.verdict.damage > again.verdict.repairable)
        return fail(-EDAMAGED,
                    "%s has damage that its parity cannot repair; `epochfs compact --salvage` "
                    "copies what is readable to a sound archive",
                    request->path);
    if (!error && again.verdict.damage)
        return fail(-EIO,
                    "not all of %s can be written back on this disk; make a sound copy on another "
                    "with `epochfs compact ARCHIVE NEW`",
                    request->path);
    return error || !again.verdict.unprotected ? error : owed_cover(request);
}
