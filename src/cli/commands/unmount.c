/* `epochfs unmount`. The kernel's unmount does not wait for the daemon. So this first syncs through
 * the mount, to learn of a failure, and afterwards waits until the archive is unlocked. */
#include "base/mountinfo.h"
#include "base/spawn.h"
#include "base/url.h"
#include "cli/daemonize.h"
#include "fuse/control.h"
#include "log/log.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/statfs.h>

/* A daemon that writes to a bucket may still have its parity to send. */
enum { UNLOCK_SECONDS = 30, REMOTE_UNLOCK_SECONDS = 600 };
enum { BUSY_TRIES = 8, BUSY_PAUSE_MS = 15 };

bool folder_is_stale(const char *folder)
{
    struct statfs space;

    /* Unlike stat(), this is never answered from the kernel's cache. */
    return statfs(folder, &space) && (errno == ENOTCONN || errno == ECONNABORTED);
}

static int refuse_busy(const char *folder)
{
    return fail(-EBUSY,
                "%s is busy: a process has a file open or is working there; 'fuser -vm %s' "
                "lists them",
                folder, folder);
}

static int detach_as_user(const char *folder, bool lazy)
{
    const char *const words[] = {"fusermount3", lazy ? "-uz" : "-u", "--", folder, NULL};
    struct buffer output = {0};
    int result = spawn_capture(words, STDERR_FILENO, &output);
    const char *text = (const char *)output.data;

    if (result > 0 && strstr(text, "busy"))
        result = refuse_busy(folder);
    else if (result > 0)
        result = fail(-EPERM, "cannot unmount %s: %.*s; ask the user who mounted it", folder,
                      (int)strcspn(text, "\n"), text);
    buffer_free(&output);
    return result;
}

int folder_unmount(const char *folder, bool lazy)
{
    /* Under gVisor a mount is busy for a moment whenever someone reads the mount table. */
    for (int tries = 1;; tries++) {
        if (umount2(folder, UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) == 0)
            return 0;
        if (errno != EBUSY || tries == BUSY_TRIES)
            break;
        usleep(BUSY_PAUSE_MS * 1000);
    }
    if (errno == EPERM)
        return detach_as_user(folder, lazy);
    if (errno == EBUSY)
        return refuse_busy(folder);
    return fail(-EIO, "cannot unmount %s: %s", folder, error_name(errno));
}

int folder_sync(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    /* Root cannot enter a user's mount. The daemon still syncs before it unlocks. */
    if (fd < 0)
        return 0;
    /* gVisor refuses to sync a folder. There too the daemon syncs before it unlocks. */
    int error = fsync(fd) && errno != EPERM && errno != EINVAL ? -errno : 0;
    close(fd);
    return error;
}

static int sync_through(const struct mount_entry *mount)
{
    int number = -folder_sync(mount->folder);

    if (number && path_is_url(mount->source))
        return fail(-EIO,
                    "%s lacks the last saves, %s; the daemon's log says why, and the next mount on "
                    "this machine %s",
                    mount->source,
                    number == EROFS ? "or has another writer" : "as it cannot be written",
                    number == EROFS ? "tells where any are kept" : "sends them");
    if (number == EUNRESCUED)
        return fail(-number,
                    "%s was deleted or replaced, and the daemon cannot copy what it held, so it "
                    "stays mounted; make room and try again, or copy it as the daemon's log says "
                    "and run 'fusermount3 -u %s'",
                    mount->source, mount->folder);
    if (number == EROFS)
        return fail(-EIO,
                    "%s could not be synced, as it takes no more writes; the daemon's log says "
                    "why, and if it was deleted or replaced, names its copy, such as %s.rescued",
                    mount->source, mount->source);
    if (number)
        return fail(-EIO,
                    "%s could not be synced: %s; the last saves may be lost, so read the "
                    "daemon's log and run 'epochfs verify'",
                    mount->source, error_name(number));
    return 0;
}

static void on_alarm(int number)
{
    (void)number;
}

static int wait_for_unlock(const char *archive, const char *lock)
{
    int fd = open(lock, O_RDONLY | O_CLOEXEC | O_NONBLOCK), error = 0;

    if (fd < 0)
        return 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    alarm(path_is_url(archive) ? REMOTE_UNLOCK_SECONDS : UNLOCK_SECONDS);
    if (flock(fd, LOCK_SH) && errno == EINTR)
        error = fail(-EBUSY,
                     "%s is unmounted here but still locked; a bind mount or a container may "
                     "hold the mount, so end that too",
                     archive);
    alarm(0);
    close(fd);
    return error;
}

static int refuse_unmounted(const char *path)
{
    struct mount_entry mount;

    if (mountinfo_writer_of(path, &mount))
        return fail(-EINVAL, "%s is the archive; run 'epochfs unmount %s'", path, mount.folder);
    return fail(-EINVAL, "%s is not an epochfs mount; 'findmnt -t fuse.epochfs' lists them", path);
}

/* gVisor leaves a stale mount out of the table. */
static bool is_stale_and_unlisted(const char *folder)
{
    struct mount_entry holder;

    return folder_is_stale(folder) && mountinfo_holder_of(folder, &holder) &&
           !folder_is_stale(holder.folder);
}

static int unmount_run(const struct call *call)
{
    const char *path = call->operands[0];
    char folder[PATH_MAX];
    struct mount_entry mount;

    if (path_absolute(path, folder))
        return report(path);
    if (is_stale_and_unlisted(folder))
        return folder_unmount(folder, true) ? report(NULL) : STATUS_OK;
    if (!mountinfo_epochfs_at(folder, &mount))
        return refuse_unmounted(path), report(NULL);
    bool stale = folder_is_stale(folder);
    bool writes = !stale && !mount.read_only;
    int error = writes ? sync_through(&mount) : 0;
    int status = error ? report(NULL) : STATUS_OK;
    if (error == -EUNRESCUED)
        return status;
    struct lock_message lock = {""};
    if (!path_is_url(mount.source))
        snprintf(lock.path, sizeof lock.path, "%s", mount.source);
    else if (writes)
        control_lock_path(&mount, &lock); /* Under gVisor, the sync must do. */
    if (folder_unmount(folder, stale) || (writes && wait_for_unlock(mount.source, lock.path)))
        return report(NULL);
    return status;
}

const struct command command_unmount = {
    .name = "unmount",
    .usage = "DIR",
    .summary = "sync an archive and unmount it",
    .description = "Unmounts DIR, and returns when its archive is synced and unlocked. It also\n"
                   "clears the stale mount that a killed daemon leaves.\n",
    .example = "  epochfs unmount ckpt\n",
    .least = 1,
    .most = 1,
    .run = unmount_run,
};
