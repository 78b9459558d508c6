/* Files that are not beside the archive. */
#include "base/mountinfo.h"
#include "io/private.h"

/* A daemon that wrote into its own mount would wait for itself. */
const char *temporary_folder(void)
{
    const char *chosen = secure_getenv("TMPDIR");
    struct mount_entry holder, mount;

    if (!chosen || *chosen != '/' ||
        (mountinfo_holder_of(chosen, &holder) && mountinfo_epochfs_at(holder.folder, &mount)))
        return "/var/tmp";
    return chosen;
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
