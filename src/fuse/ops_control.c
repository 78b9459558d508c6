/* The daemon's side of control.h. */
#include "api/handle.h"
#include "base/url.h"
#include "fuse/adapter.h"
#include "fuse/control.h"
#include "thin/thin.h"

static int check_caller(fuse_req_t request)
{
    uid_t caller = fuse_req_ctx(request)->uid;

    if (caller && caller != getuid())
        return fail(-EACCES, "only the user who mounted %s, or root, may prune or thin it",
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

/* The kernel locks the folder to drop a name, so it may wait for other requests to be answered. */
static void name_drop(void *context, uint64_t folder, const char *name)
{
    struct adapter *adapter = context;

    pthread_mutex_lock(&adapter->notice_lock);
    if (!adapter->stopping)
        fuse_lowlevel_notify_inval_entry(adapter->session, folder, name, strlen(name));
    pthread_mutex_unlock(&adapter->notice_lock);
}

static int thinning_start(struct adapter *adapter, struct thin_message *message,
                          struct epochfs_thinning **thinning)
{
    struct epochfs_thin_rules rules = {message->rest, message->folder, message->last,
                                       message->every,
                                       .best = *message->best ? message->best : NULL};

    message->rest[sizeof message->rest - 1] = '\0';
    message->folder[PATH_MAX - 1] = message->best[PATH_MAX - 1] = '\0';
    int error = epochfs_thin_open(adapter->fs, &rules, thinning);
    if (!error)
        thinning_watch(*thinning, name_drop, adapter);
    return error;
}

static void serve_thin(fuse_req_t request, struct open_handle *folder, struct thin_message *message)
{
    struct adapter *adapter = adapter_of(request);
    /* While it is taken out, a second request on this folder finds the archive busy. */
    struct epochfs_thinning *thinning = atomic_exchange(&folder->thinning, NULL);
    const struct epochfs_thinned_save *save = NULL;
    int result = check_caller(request);

    if (!result && !thinning)
        result = thinning_start(adapter, message, &thinning);
    if (!result)
        result = epochfs_thin_next(thinning, &save, &message->totals);
    message->result = result;
    snprintf(message->text, sizeof message->text, "%s",
             result < 0                     ? epochfs_error()
             : result && save && save->note ? save->note
                                            : "");
    if (result > 0 && save) {
        snprintf(message->label, sizeof message->label, "%s", save->label);
        snprintf(message->becomes, sizeof message->becomes, "%s", save->becomes);
        message->number = save->number;
        message->before = save->before;
        message->after = save->after;
        message->changed = save->changed;
        message->retired = save->retired;
        folder->thinning = thinning;
    } else if (thinning) {
        epochfs_thin_close(thinning);
    }
    leases_wait_out(&adapter->leases);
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
        struct thin_message thin;
    } message;
    bool known = command == CONTROL_PRUNE || command == CONTROL_FORGET ||
                 command == CONTROL_DESCRIBE || command == CONTROL_LOCK || command == CONTROL_THIN;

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
    else if (command == CONTROL_THIN)
        serve_thin(request, handle_of(info), &message.thin);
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
