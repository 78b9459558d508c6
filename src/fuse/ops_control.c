/* The daemon's side of control.h. */
#include "api/handle.h"
#include "base/url.h"
#include "fuse/adapter.h"
#include "fuse/control.h"

static int check_caller(fuse_req_t request)
{
    uid_t caller = fuse_req_ctx(request)->uid;

    if (caller && caller != getuid())
        return fail(-EACCES, "only the user who mounted %s, or root, may prune it",
                    adapter_of(request)->config->archives[0]);
    return 0;
}

static void reply_finish(fuse_req_t request, struct prune_reply *reply, int error)
{
    reply->error = error;
    snprintf(reply->text, sizeof reply->text, "%s", error ? epochfs_error() : "");
    leases_wait_out(&adapter_of(request)->leases);
}

static int serve_prune(fuse_req_t request, struct prune_message *message)
{
    int error = check_caller(request);

    return error ? error
                 : epochfs_prune(adapter_of(request)->fs, &message->retention, 0,
                                 &message->reply.pruned, NULL, NULL);
}

static int serve_forget(fuse_req_t request, struct open_handle *folder,
                        struct forget_message *message)
{
    struct adapter *adapter = adapter_of(request);
    struct name_list paths = {0};
    int error = check_caller(request);

    if (error)
        return error;
    message->path[PATH_MAX - 1] = '\0';
    pthread_mutex_lock(&adapter->lock);
    error = name_list_add(&folder->to_forget, message->path);
    if (message->is_last) {
        paths = folder->to_forget;
        folder->to_forget = (struct name_list){0};
    }
    pthread_mutex_unlock(&adapter->lock);
    /* Other names are removed through the kernel, which would otherwise go on caching them. */
    if (!error && paths.count)
        error = epochfs_remove(adapter->fs, (const char *const *)paths.names, paths.count,
                               message->flags | EPOCHFS_HISTORY_ONLY, &message->reply.pruned);
    name_list_free(&paths);
    return error;
}

static void serve_describe(fuse_req_t request, struct describe_message *message)
{
    const struct daemon_config *config = adapter_of(request)->config;

    message->count = config->archive_count;
    message->at_commit = config->options.at_commit;
    message->at_time = config->options.at_time;
    snprintf(message->archive, sizeof message->archive, "%s",
             message->index < message->count ? config->archives[message->index] : "");
    if (path_is_url(message->archive) && check_caller(request))
        url_redact(message->archive);
}

static void op_ioctl(fuse_req_t request, fuse_ino_t node, unsigned command, void *argument,
                     struct fuse_file_info *info, unsigned flags, const void *data, size_t size,
                     size_t reply_size)
{
    union {
        struct prune_message prune;
        struct forget_message forget;
        struct describe_message describe;
        struct lock_message lock;
    } message;
    bool known = command == CONTROL_PRUNE || command == CONTROL_FORGET ||
                 command == CONTROL_DESCRIBE || command == CONTROL_LOCK;

    (void)argument, (void)flags;
    if (node != EPOCHFS_ROOT || !known || size != _IOC_SIZE(command) || reply_size != size) {
        fuse_reply_err(request, ENOTTY);
        return;
    }
    memcpy(&message, data, size);
    if (command == CONTROL_PRUNE)
        reply_finish(request, &message.prune.reply, serve_prune(request, &message.prune));
    else if (command == CONTROL_FORGET)
        reply_finish(request, &message.forget.reply,
                     serve_forget(request, handle_of(info), &message.forget));
    else if (command == CONTROL_DESCRIBE)
        serve_describe(request, &message.describe);
    else
        snprintf(message.lock.path, PATH_MAX, "%s", tree_lock_path(adapter_of(request)->fs->tree));
    fuse_reply_ioctl(request, 0, &message, size);
}

void ops_add_control(struct fuse_lowlevel_ops *ops)
{
    ops->ioctl = op_ioctl;
}
