/* The writer's lock, and the mounts on which it reaches no other machine. */
#include "base/mountinfo.h"
#include "base/path.h"
#include "base/text.h"
#include "io/private.h"

#include <glob.h>
#include <mntent.h>
#include <sys/file.h>

/* It belongs to the open file, as flock() does, so that closing another descriptor keeps it. */
static int range_lock(int fd, short type)
{
    return status_of(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type}));
}

/* A writer takes two locks. Only that of fcntl() reaches the other nodes of GPFS, and release 1.0.0
 * knows only flock(). */
int system_lock(int fd)
{
    int ranged = range_lock(fd, F_WRLCK);

    if (ranged == -EAGAIN || ranged == -EACCES)
        return -EBUSY;
    int error = status_of(flock(fd, LOCK_EX | LOCK_NB));
    if (error == -EWOULDBLOCK && !ranged) {
        /* Where flock() is itself a range lock, as on SMB, the first one may be in its way. */
        range_lock(fd, F_UNLCK);
        error = status_of(flock(fd, LOCK_EX | LOCK_NB));
        if (!error)
            range_lock(fd, F_WRLCK);
    }
    return error == -EWOULDBLOCK ? -EBUSY : error || ranged == -ENOLCK ? -ENOLCK : 0;
}

/* Closing is not enough while a child that has only just been forked shares the open file. */
void system_unlock(int fd)
{
    range_lock(fd, F_UNLCK);
    flock(fd, LOCK_UN);
}

/* Reads the settings of one BeeGFS mount. Returns 1 if its locks are global and 0 if not, or -1 if
 * `options` are those of a mount with another configuration file. */
static int beegfs_settings_read(const char *path, const char *options)
{
    FILE *settings = fopen(path, "re");
    const char *ours = hasmntopt(&(struct mntent){.mnt_opts = (char *)options}, "cfgFile");
    char line[PATH_MAX], theirs[PATH_MAX];
    int result = 0;

    while (settings && result >= 0 && fgets(line, sizeof line, settings)) {
        if (!strcmp(line, "tuneUseGlobalFileLocks = 1\n"))
            result = 1;
        if (ours && sscanf(line, "cfgFile = %4000[^\n]", theirs) == 1) {
            const char *value = ours + strcspn(ours, "=,");
            size_t size = strlen(theirs);
            if (*value++ == '=' &&
                (strcspn(value, ",") != size || memcmp(value, theirs, size) != 0))
                result = -1;
        }
    }
    if (settings)
        fclose(settings);
    return result;
}

/* By default BeeGFS keeps both kinds of lock to one node, and its mount options do not tell. */
static bool beegfs_locks_are_global(const char *options)
{
    size_t global = 0, local = 0;
    glob_t found;

    if (glob("/proc/fs/beegfs/*/config", 0, NULL, &found))
        return false;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int result = beegfs_settings_read(found.gl_pathv[i], options);
        global += result == 1;
        local += result == 0;
    }
    globfree(&found);
    return global && !local;
}

static const char *lock_option(const char *type, const char *options)
{
    static const char *const known[][2] = {
        {"nfs", "nolock"},        {"nfs", "local_lock=all"}, {"nfs", "local_lock=flock"},
        {"lustre", "localflock"}, {"lustre", "noflock"},     {"cifs", "nobrl"},
        {"smb3", "nobrl"},
    };
    const struct mntent mount = {.mnt_opts = (char *)options};

    if (!strcmp(type, "beegfs") && !beegfs_locks_are_global(options))
        return "tuneUseGlobalFileLocks=false";
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (text_starts_with(type, known[i][0]) && hasmntopt(&mount, known[i][1]))
            return known[i][1];
    return NULL;
}

const char *system_local_lock(const char *path)
{
    char real[PATH_MAX];
    struct mount_entry mount;

    if (path_to_create(path, real) || !mountinfo_holder_of(real, &mount))
        return NULL;
    return lock_option(mount.type, mount.options);
}
