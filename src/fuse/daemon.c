/* The life of a mount: open, mount, serve, close, unmount. */
#include "fuse/daemon.h"

#include "base/url.h"
#include "fuse/loop.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

/* After the lifeline has ended, how long a save may pause and how long it may go on in all. */
enum { LINGER_PAUSE_MS = 2000, LINGER_MAX_MS = 60000, LINGER_STEP_MS = 10 };
/* How often the mount table is read, where the kernel does not tell of an unmount. */
enum { UNMOUNT_POLL_MS = 100 };

int daemon_check_device(void)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);

    if (fd >= 0) {
        close(fd);
        return 0;
    }
    if (errno == ENOENT || errno == ENODEV || errno == ENXIO)
        return fail(-ENODEV, "/dev/fuse is missing; run 'modprobe fuse', or start the container "
                             "with '--device /dev/fuse --cap-add SYS_ADMIN' (" WITHOUT_FUSE ")");
    return fail(-EACCES,
                "cannot open /dev/fuse: %s; ask the administrator for access (" WITHOUT_FUSE ")",
                error_name(errno));
}

static void on_warning(void *context, const char *message)
{
    struct adapter *adapter = context;

    messages_say(&adapter->messages, "%s", message);
}

static void on_change(void *context, epochfs_node node)
{
    struct adapter *adapter = context;

    page_cache_changed(&adapter->cache, node);
}

static int archive_open(struct adapter *adapter)
{
    const struct daemon_config *config = adapter->config;
    struct epochfs_options options = config->options;

    options.warn = on_warning;
    options.changed = on_change;
    options.context = adapter;
    if (config->archive_count > 1)
        return epochfs_open_merged(config->archives, config->archive_count, &options, &adapter->fs);
    return epochfs_open(config->archives[0], &options, &adapter->fs);
}

static int session_new(struct adapter *adapter)
{
    const struct daemon_config *config = adapter->config;
    struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
    const struct fuse_lowlevel_ops ops = ops_table();
    char source[PATH_MAX + sizeof "fsname="], *options = NULL;

    snprintf(source, sizeof source, "fsname=%s", config->archives[0]);
    url_redact(source); /* Every user can read the mount table. */
    /* Later options win, so the user's come first. */
    bool failed = (config->fuse_options && fuse_opt_add_opt(&options, config->fuse_options)) ||
                  fuse_opt_add_opt(&options, "nosuid,nodev,default_permissions,subtype=epochfs") ||
                  fuse_opt_add_opt(&options, epochfs_writable(adapter->fs) ? "rw" : "ro") ||
                  fuse_opt_add_opt_escaped(&options, source) ||
                  fuse_opt_add_arg(&arguments, "epochfs") || fuse_opt_add_arg(&arguments, "-o") ||
                  fuse_opt_add_arg(&arguments, options);
    if (!failed)
        adapter->session = fuse_session_new(&arguments, &ops, sizeof ops, adapter);
    fuse_opt_free_args(&arguments);
    free(options);
    return adapter->session ? 0 : -EINVAL;
}

static const char *mount_advice(const char *cause)
{
    if (strstr(cause, "user_allow_other"))
        return "drop that option, or ask the administrator to allow it";
    if (strstr(cause, "is forbidden"))
        return "choose a mount point on a local disk; the archive can stay where it is";
    if (strstr(cause, "exec"))
        return "install fusermount3, from the package fuse3";
    if (strstr(cause, "not permitted"))
        return "a container needs '--cap-add SYS_ADMIN', and a user a setuid fusermount3 "
               "(" WITHOUT_FUSE ")";
    return "check the options, and that the folder is yours to write to";
}

/* libfuse and fusermount3 print why they fail, so that is caught and made part of one message. */
static int session_mount(struct adapter *adapter)
{
    int caught = memfd_create("messages", MFD_CLOEXEC);
    int saved = caught < 0 ? -1 : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3);
    char cause[512] = "";

    if (saved >= 0)
        dup2(caught, STDERR_FILENO);
    bool failed =
        session_new(adapter) || fuse_session_mount(adapter->session, adapter->config->folder);
    if (saved >= 0) {
        dup2(saved, STDERR_FILENO);
        close(saved);
    }
    if (caught >= 0) {
        if (pread(caught, cause, sizeof cause - 1, 0) > 0)
            cause[strcspn(cause, "\n")] = '\0';
        close(caught);
    }
    if (!failed)
        return 0;
    return fail(-EIO, "cannot mount at %s: %s; %s", adapter->config->folder,
                cause[0] ? cause : "libfuse gave no reason", mount_advice(cause));
}

/* Lets commands find a mount that the table does not name. It serves files without that too. */
static void mount_announce(struct adapter *adapter)
{
    adapter->nameless = mountinfo_holder_of(adapter->config->folder, &adapter->mount) &&
                        mountinfo_is_nameless(&adapter->mount);
    if (!adapter->nameless)
        return;
    mountinfo_note_remove(&adapter->mount); /* That of a daemon that was killed. */
    if (mountinfo_note_add(&adapter->mount, adapter->config->archives[0]))
        messages_say(&adapter->messages, "%s; unmount with umount(8)", error_text());
}

static void session_unmount(struct adapter *adapter)
{
    if (!adapter->nameless) {
        fuse_session_unmount(adapter->session);
        return;
    }
    /* libfuse would run umount(8), whose look at the folder hangs gVisor once nobody serves it. */
    if (!adapter->gone && umount2(adapter->config->folder, MNT_DETACH | UMOUNT_NOFOLLOW) &&
        errno == EPERM)
        fuse_session_unmount(adapter->session);
    mountinfo_note_remove(&adapter->mount);
}

enum { READAHEAD = 4 << 20, REMOTE_READAHEAD = 256 << 10 };

/* The kernel reads ahead 128 KiB, and only root can raise that. A mapped load first touches the
 * start of each tensor, which then reads all of a small one and not a part of its chunks. From a
 * remote store, it would fetch several tensors for one. */
static void raise_readahead(const char *folder, const char *archive)
{
    struct mount_entry mount;
    char path[96];

    if (!mountinfo_epochfs_at(folder, &mount))
        return;
    snprintf(path, sizeof path, "/sys/class/bdi/%s/read_ahead_kb", mount.device);
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        dprintf(fd, "%zu\n", (path_is_url(archive) ? REMOTE_READAHEAD : READAHEAD) / KIB);
        close(fd);
    }
}

/* Blocks the signals that end the daemon, and returns a signalfd that reports them. */
static int signals_take(void)
{
    struct sigaction hangup;
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&set, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    int fd = signalfd(-1, &set, SFD_CLOEXEC);
    return fd < 0 ? fail(-EMFILE, "cannot watch for signals: %s", error_name(errno)) : fd;
}

/* Waits while some process is still busy writing. */
static void linger(struct adapter *adapter)
{
    unsigned seen = adapter->activity;

    for (int waited = 0, quiet = 0;
         adapter->writers && quiet < LINGER_PAUSE_MS && waited < LINGER_MAX_MS;
         waited += LINGER_STEP_MS) {
        poll(NULL, 0, LINGER_STEP_MS);
        unsigned now = adapter->activity;
        quiet = now == seen ? quiet + LINGER_STEP_MS : 0;
        seen = now;
    }
}

static void wait_for_end(struct adapter *adapter, const struct request_loop *loop, int signals)
{
    int lifeline = adapter->config->lifeline;
    struct pollfd watched[] = {
        {.fd = loop->ended, .events = POLLIN},
        {.fd = lifeline >= 0 ? lifeline : signals, .events = POLLIN},
    };

    /* gVisor keeps the connection open after an unmount. It asks each mount for its attributes
     * when the table is read, so that can be done only while requests are served. */
    while (!adapter->gone &&
           poll(watched, COUNT_OF(watched), adapter->nameless ? UNMOUNT_POLL_MS : -1) < 1)
        adapter->gone = adapter->nameless && mountinfo_is_gone(&adapter->mount);
    if (adapter->gone || (lifeline >= 0 && !watched[0].revents))
        linger(adapter);
}

static int serve_mounted(struct adapter *adapter, int signals, bool *was_ready)
{
    const struct daemon_config *config = adapter->config;
    struct request_loop loop;
    int error = init_answer(adapter);

    /* gVisor waits neither for fsync nor for a killed process's request before it releases the
     * file, and nor for that release before the next open. */
    if (!error)
        error = loop_start(&loop, adapter->session, adapter->in_gvisor);
    if (error)
        return error;
    error = page_cache_start(&adapter->cache, adapter->session);
    if (!error) {
        overwrite_probe(adapter);
        mount_announce(adapter);
        raise_readahead(config->folder, config->archives[0]);
        if (config->ready)
            config->ready(config->context);
        *was_ready = true;
        wait_for_end(adapter, &loop, signals);
        page_cache_stop(&adapter->cache);
    }
    pthread_mutex_lock(&adapter->notice_lock);
    adapter->stopping = true;
    pthread_mutex_unlock(&adapter->notice_lock);
    int stopped = loop_stop(&loop);
    return stopped ? stopped : error;
}

int daemon_serve(const struct daemon_config *config)
{
    struct adapter adapter = {.config = config,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .notice_lock = PTHREAD_MUTEX_INITIALIZER,
                              .cache.lock = PTHREAD_MUTEX_INITIALIZER,
                              .leases.lock = PTHREAD_MUTEX_INITIALIZER,
                              .messages = {.fd = config->log, .lock = PTHREAD_MUTEX_INITIALIZER}};
    struct failure failure = {0};
    bool was_ready = false;

    /* These signals would kill the daemon when a write fails. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    list_init(&adapter.handles);

    int signals = signals_take();
    int error = signals < 0 ? signals : archive_open(&adapter);
    if (!error && config->prepare)
        error = config->prepare(config->context, adapter.fs);
    if (!error)
        error = session_mount(&adapter);
    bool mounted = !error;
    if (!error)
        error = serve_mounted(&adapter, signals, &was_ready);
    failure_keep(&failure, error);

    while (!list_empty(&adapter.handles))
        handle_release(&adapter, CONTAINER_OF(adapter.handles.next, struct open_handle, link));
    if (was_ready && config->lifeline >= 0 &&
        recv(config->lifeline, &(char){0}, 1, MSG_DONTWAIT) == 1)
        failure_keep(&failure, epochfs_settle(adapter.fs));
    /* Before unmounting, so that whoever sees the mount go finds the archive complete. */
    if (adapter.fs)
        failure_keep(&failure, epochfs_close(adapter.fs));
    if (mounted)
        session_unmount(&adapter);
    if (adapter.session)
        fuse_session_destroy(adapter.session);
    if (signals >= 0)
        close(signals);
    map_free(&adapter.cache.nodes);
    messages_end(&adapter.messages, failure.code && was_ready ? failure.text : NULL);
    return failure_raise(&failure);
}
