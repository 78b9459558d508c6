/* Lets a mount point stand for its archive. */
#include "base/url.h"
#include "cli/daemonize.h"
#include "fuse/control.h"

#include <sys/file.h>

static bool has_writer(const char *archive)
{
    int fd = open(archive, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0)
        return errno != ENOENT;
    bool locked = flock(fd, LOCK_SH | LOCK_NB) != 0;
    close(fd);
    return locked;
}

/* The mount table names only the first of merged archives, and not the time that a mount shows. */
static int mount_describe(const struct mount_entry *mount, struct name_list *archives,
                          struct epochfs_options *shown)
{
    if (mount->is_subfolder)
        return fail(-EINVAL, "%s shows only a folder of %s; name that archive", mount->folder,
                    mount->source);
    if (mount->read_only)
        return control_describe(mount, archives, shown);
    if (path_is_url(mount->source))
        folder_sync(mount->folder); /* The bucket then has all that the mount shows. */
    else if (!folder_is_stale(mount->folder) && !has_writer(mount->source))
        return fail(-ENOENT, "the archive of %s is no longer at %s; name it where it is now",
                    mount->folder, mount->source);
    return name_list_add(archives, mount->source);
}

int archives_find(const char *operand, struct name_list *archives, struct epochfs_options *reading)
{
    struct epochfs_options shown = {0};
    struct mount_entry mount;
    char folder[PATH_MAX];

    if (path_is_url(operand) || path_absolute(operand, folder) ||
        !mountinfo_epochfs_at(folder, &mount))
        return name_list_add(archives, operand);
    int error = mount_describe(&mount, archives, &shown);
    if (error)
        return error;
    if (!reading && (archives->count > 1 || shown.at_commit || shown.at_time))
        return fail(-EINVAL, "%s shows %s; name the archive itself, such as %s", operand,
                    archives->count > 1 ? "several archives" : "the past", mount.source);
    if (reading && !reading->at_commit && !reading->at_time) {
        reading->at_commit = shown.at_commit;
        reading->at_time = shown.at_time;
    }
    return 0;
}
