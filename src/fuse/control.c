/* Both ends of the ioctl. The daemon may be of another release than the command, so a request that
 * changes needs a new number. */
#include "fuse/control.h"

#include "fuse/adapter.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

struct prune_message {
    struct epochfs_retention retention;
    struct epochfs_pruned pruned;
    int64_t error;
    char text[ERROR_TEXT_MAX];
};

#define CONTROL_PRUNE _IOWR(0xe9, 1, struct prune_message)

void op_ioctl(fuse_req_t request, fuse_ino_t node, unsigned command, void *argument,
              struct fuse_file_info *info, unsigned flags, const void *data, size_t size,
              size_t reply_size)
{
    uid_t caller = fuse_req_ctx(request)->uid;
    struct prune_message message = {0};

    (void)argument, (void)info, (void)flags;
    if (node != EPOCHFS_ROOT || command != CONTROL_PRUNE || size != sizeof message ||
        reply_size != sizeof message) {
        fuse_reply_err(request, ENOTTY);
        return;
    }
    memcpy(&message.retention, data, sizeof message.retention);
    if (caller && caller != getuid())
        message.error = fail(-EACCES, "only the user who mounted %s, or root, may prune it",
                             adapter_of(request)->config->archives[0]);
    else
        message.error = epochfs_prune(adapter_of(request)->fs, &message.retention, 0,
                                      &message.pruned, NULL, NULL);
    if (message.error)
        snprintf(message.text, sizeof message.text, "%s", epochfs_error());
    fuse_reply_ioctl(request, 0, &message, sizeof message);
}

/* Returns a positive errno value, or 0. */
static int message_send(const struct mount_entry *mount, struct prune_message *message)
{
    char device[sizeof mount->device];
    struct stat status;

    int root = open(mount->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return errno;
    int number = fstat(root, &status) ? errno : 0;
    if (!number) {
        snprintf(device, sizeof device, "%u:%u", major(status.st_dev), minor(status.st_dev));
        if (strcmp(device, mount->device) != 0)
            number = EXDEV;
        else if (ioctl(root, CONTROL_PRUNE, message))
            number = errno;
    }
    close(root);
    return number;
}

int control_prune(const struct mount_entry *mount, const struct epochfs_retention *retention,
                  struct epochfs_pruned *pruned)
{
    struct prune_message message = {.retention = *retention};

    int number = message_send(mount, &message);
    if (number)
        return fail(-number,
                    "%s is mounted at %s, and its daemon cannot be asked to prune: %s; run this as "
                    "the user who mounted it, or unmount it first",
                    mount->source, mount->folder,
                    number == EXDEV ? "another mount covers it" : error_name(number));
    *pruned = message.pruned;
    return message.error ? fail((int)message.error, "%.*s", ERROR_TEXT_MAX - 1, message.text) : 0;
}
