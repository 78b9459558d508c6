#include "fuse/control.h"

#include <sys/sysmacros.h>

/* `number` is a positive errno value. */
static int refuse(const struct mount_entry *mount, int number)
{
    return fail(-number,
                "%s is mounted at %s, and its daemon cannot be asked: %s; run this as the user who "
                "mounted it, or unmount it first",
                mount->source, mount->folder,
                number == EXDEV    ? "another mount covers it"
                : number == ENOTTY ? "it is of an older release, or runs under gVisor"
                                   : error_name(number));
}

/* Returns a descriptor of the mount's root. */
static int root_open(const struct mount_entry *mount)
{
    char device[sizeof mount->device];
    struct stat status;

    int root = open(mount->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return refuse(mount, errno);
    int number = fstat(root, &status) ? errno : 0;
    if (!number) {
        snprintf(device, sizeof device, "%u:%u", major(status.st_dev), minor(status.st_dev));
        number = strcmp(device, mount->device) == 0 ? 0 : EXDEV;
    }
    if (number)
        close(root);
    return number ? refuse(mount, number) : root;
}

static int reply_take(const struct prune_reply *reply, struct epochfs_pruned *pruned)
{
    *pruned = reply->pruned;
    return reply->error ? fail((int)reply->error, "%.*s", ERROR_TEXT_MAX - 1, reply->text) : 0;
}

int control_check(const struct mount_entry *mount)
{
    int root = root_open(mount);

    if (root < 0)
        return root;
    close(root);
    return 0;
}

int control_prune(const struct mount_entry *mount, const struct epochfs_retention *retention,
                  struct epochfs_pruned *pruned)
{
    struct prune_message message = {.retention = *retention};
    int root = root_open(mount);

    if (root < 0)
        return root;
    int error = ioctl(root, CONTROL_PRUNE, &message) ? refuse(mount, errno)
                                                     : reply_take(&message.reply, pruned);
    close(root);
    return error;
}

int control_forget(const struct mount_entry *mount, const struct name_list *paths, unsigned flags,
                   struct epochfs_pruned *pruned)
{
    int root = root_open(mount), error = 0;

    if (root < 0)
        return root;
    for (size_t i = 0; i < paths->count && !error; i++) {
        struct forget_message message = {.flags = flags, .is_last = i + 1 == paths->count};
        if (snprintf(message.path, PATH_MAX, "%s", paths->names[i]) >= PATH_MAX)
            error = fail_plain(-ENAMETOOLONG);
        else if (ioctl(root, CONTROL_FORGET, &message))
            error = refuse(mount, errno);
        else
            error = reply_take(&message.reply, pruned);
    }
    close(root);
    return error;
}

static int thin_step(const struct mount_entry *mount, int root, struct thin_message *message,
                     thinned_save_fn *each, void *context)
{
    if (ioctl(root, CONTROL_THIN, message))
        return refuse(mount, errno);
    if (message->result <= 0)
        return message->result ? fail((int)message->result, "%s", message->text) : 0;
    int error = each(context, &(struct epochfs_thinned_save){
                                  message->label, message->number, message->becomes,
                                  *message->text ? message->text : NULL, message->before,
                                  message->after, message->changed, .retired = message->retired});
    return error ? error : 1;
}

int control_thin(const struct mount_entry *mount, const struct epochfs_thin_rules *rules,
                 thinned_save_fn *each, void *context, struct epochfs_thinned *totals)
{
    struct thin_message message = {.last = rules->last, .every = rules->every};

    snprintf(message.rest, sizeof message.rest, "%s", rules->rest);
    if (snprintf(message.folder, PATH_MAX, "%s", rules->folder ? rules->folder : "") >= PATH_MAX ||
        snprintf(message.best, PATH_MAX, "%s", rules->best ? rules->best : "") >= PATH_MAX)
        return fail_plain(-ENAMETOOLONG);
    int root = root_open(mount), result = 1;
    if (root < 0)
        return root;
    while (result > 0)
        result = thin_step(mount, root, &message, each, context);
    close(root);
    *totals = message.totals;
    return result;
}

int control_lock_path(const struct mount_entry *mount, struct lock_message *lock)
{
    int root = root_open(mount);

    if (root < 0)
        return root;
    int error = ioctl(root, CONTROL_LOCK, lock) ? refuse(mount, errno) : 0;
    lock->path[PATH_MAX - 1] = '\0';
    close(root);
    return error;
}

int control_describe(const struct mount_entry *mount, struct name_list *archives,
                     struct epochfs_options *options)
{
    struct describe_message message = {.count = 1};
    int root = root_open(mount), error = 0;

    if (root < 0)
        return root;
    for (; message.index < message.count && !error; message.index++) {
        error = ioctl(root, CONTROL_DESCRIBE, &message) ? refuse(mount, errno) : 0;
        message.archive[PATH_MAX - 1] = '\0';
        if (!error)
            error = name_list_add(archives, message.archive);
    }
    close(root);
    options->at_commit = message.at_commit;
    options->at_time = message.at_time;
    return error;
}
