/* Opens and closes archives for the commands. */
#include "base/mountinfo.h"
#include "base/url.h"
#include "cli/daemonize.h"

#include <signal.h>

int archive_explain_busy(const char *path, int error)
{
    struct mount_entry mount;

    if (error != -EBUSY || !mountinfo_writer_of(path, &mount))
        return error;
    return fail(error,
                "%s is mounted at %s, and takes one writer at a time; write through that folder, "
                "or run 'epochfs unmount %s' first",
                path, mount.folder, mount.folder);
}

int archive_open(const char *path, const struct epochfs_options *options, struct epochfs **fs)
{
    struct epochfs_options chosen = *options;
    struct mount_entry mount;

    /* Another user has another spool, and would take over where this only means to tidy up. */
    if (path_is_url(path) && !options->read_only && !options->create &&
        mountinfo_writer_of(path, &mount) && !folder_is_stale(mount.folder))
        return archive_explain_busy(path, -EBUSY);
    /* A limit on file size then fails the write, as a full disk does. */
    signal(SIGXFSZ, SIG_IGN);
    chosen.warn = warning_print;
    return archive_explain_busy(path, epochfs_open(path, &chosen, fs));
}

int archive_read(const struct call *call, archive_read_fn *read)
{
    struct epochfs_options options = call->settings.options;
    struct epochfs *fs;

    options.read_only = true;
    options.warn = warning_print;
    if (epochfs_open_merged((const char *const *)call->archives.names, call->archives.count,
                            &options, &fs))
        return report(NULL);
    return archive_close(fs, settings_apply(&call->settings, fs) ? report(NULL) : read(call, fs));
}

int archive_close(struct epochfs *fs, int status)
{
    return epochfs_close(fs) ? report(NULL) : status;
}
