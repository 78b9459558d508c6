#include "fuse/control.h"

#include <sys/sysmacros.h>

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
