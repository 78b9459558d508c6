/* Files that are not beside the archive. */
#include "base/mountinfo.h"
#include "io/private.h"

enum { LINKS_MAX = 40 }; /* The kernel follows no more. */

/* Whether an absolute path leads into a mount of an archive. It follows links one at a time, since
 * realpath() on the whole path would look inside that mount. */
static bool enters_mount(const char *path, int links)
{
    char part[PATH_MAX], target[PATH_MAX], next[PATH_MAX];
    struct mount_entry mount;

    for (const char *slash = path, *rest; *slash; slash = rest) {
        rest = strchrnul(slash + 1, '/');
        snprintf(part, sizeof part, "%.*s", (int)(rest - path), path);
        ssize_t size = readlink(part, target, sizeof target);
        if (size > 0) {
            int kept = *target == '/' ? 0 : (int)(slash + 1 - path);
            return links < LINKS_MAX &&
                   snprintf(next, sizeof next, "%.*s%.*s%s", kept, path, (int)size, target, rest) <
                       PATH_MAX &&
                   enters_mount(next, links + 1);
        }
        if (realpath(part, target) && mountinfo_epochfs_at(target, &mount))
            return true;
    }
    return false;
}

/* A daemon that wrote into its own mount would wait for itself. */
const char *temporary_folder(void)
{
    const char *chosen = secure_getenv("TMPDIR");

    return chosen && *chosen == '/' && !enters_mount(chosen, 0) ? chosen : "/var/tmp";
}

int temporary_open(void)
{
    char path[PATH_MAX];

    if (snprintf(path, sizeof path, "%s/.epochfs-XXXXXX", temporary_folder()) >= PATH_MAX)
        return -ENAMETOOLONG;
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    unlink(path);
    return fd;
}
