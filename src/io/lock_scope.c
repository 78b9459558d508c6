/* Mounts on which flock() reaches no other machine, and does not say so. */
#include "io/io.h"

#include <libgen.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>

static bool has_option(const char *options, const char *option)
{
    size_t size = strlen(option);

    for (const char *at = options; (at = strstr(at, option)); at += size)
        if ((at == options || at[-1] == ',') && (!at[size] || at[size] == ','))
            return true;
    return false;
}

const char *io_local_lock_option(const char *type, const char *options)
{
    static const char *const known[][2] = {
        {"nfs", "nolock"},        {"nfs", "local_lock=all"}, {"nfs", "local_lock=flock"},
        {"lustre", "localflock"}, {"lustre", "noflock"},     {"cifs", "nobrl"},
        {"smb3", "nobrl"},
    };

    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (!strncmp(type, known[i][0], strlen(known[i][0])) && has_option(options, known[i][1]))
            return known[i][1];
    return NULL;
}

const char *io_local_lock(const char *path)
{
    char real[PATH_MAX], line[3 * PATH_MAX];
    struct mntent mount;
    const char *option = NULL;
    size_t longest = 0;

    snprintf(line, sizeof line, "%s", path);
    if (!realpath(path, real) && !realpath(dirname(line), real))
        return NULL;
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    if (!mounts)
        return NULL;
    while (getmntent_r(mounts, &mount, line, sizeof line)) {
        size_t size = strlen(mount.mnt_dir);
        if (size >= longest && !strncmp(real, mount.mnt_dir, size) &&
            (size == 1 || real[size] == '/' || !real[size])) {
            longest = size;
            option = io_local_lock_option(mount.mnt_type, mount.mnt_opts);
        }
    }
    endmntent(mounts);
    return option;
}
