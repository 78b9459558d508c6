/* Recognises mounts on which flock() succeeds without reaching any other machine. */
#include "base/mountinfo.h"
#include "io/io.h"

#include <libgen.h>
#include <mntent.h>

static const char *lock_option(const char *type, const char *options)
{
    static const char *const known[][2] = {
        {"nfs", "nolock"},        {"nfs", "local_lock=all"}, {"nfs", "local_lock=flock"},
        {"lustre", "localflock"}, {"lustre", "noflock"},     {"cifs", "nobrl"},
        {"smb3", "nobrl"},
    };
    const struct mntent mount = {.mnt_opts = (char *)options};

    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (!strncmp(type, known[i][0], strlen(known[i][0])) && hasmntopt(&mount, known[i][1]))
            return known[i][1];
    return NULL;
}

const char *io_local_lock(const char *path)
{
    char real[PATH_MAX], copy[PATH_MAX];
    struct mount_entry mount;

    snprintf(copy, sizeof copy, "%s", path);
    /* An archive that does not exist yet will be on the mount of its folder. */
    if (!realpath(path, real) && !realpath(dirname(copy), real))
        return NULL;
    return mountinfo_holder_of(real, &mount) ? lock_option(mount.type, mount.options) : NULL;
}
