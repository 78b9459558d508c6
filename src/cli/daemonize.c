#include "cli/daemonize.h"

#include "base/mountinfo.h"
#include "base/url.h"
#include "io/io.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

static int check_folder(const char *folder)
{
    struct mount_entry mount;
    struct stat status;

    if (folder_is_stale(folder))
        return fail(-ENOTCONN, "%s is a stale mount, whose daemon died; run 'epochfs unmount %s'",
                    folder, folder);
    if (mountinfo_epochfs_at(folder, &mount))
        return fail(-EBUSY,
                    "%s is busy: %s is mounted there; choose another folder, or run "
                    "'epochfs unmount %s'",
                    folder, mount.source, folder);
    if (stat(folder, &status) == 0 && !S_ISDIR(status.st_mode))
        return fail(-ENOTDIR, "%s is not a folder; name the archive first and the folder last",
                    folder);
    return 0;
}

/* Refuses a file inside the mount point, since the daemon would deadlock when it opens that. */
static int check_outside(const struct launch *launch, const char *path, char absolute[PATH_MAX])
{
    int error = path_to_create(path, absolute);

    if (error)
        return fail(error, "%s: %s", path, error_text());
    if (path_within(absolute, launch->folder))
        return fail(-EINVAL, "%s is inside the mount point %s; keep it outside that folder", path,
                    launch->folder);
    return 0;
}

static int open_log(struct launch *launch, const char *path)
{
    char absolute[PATH_MAX];
    int error = check_outside(launch, path, absolute);

    for (size_t i = 0; !error && i < launch->archives.count; i++)
        if (paths_name_one_file(absolute, launch->archives.names[i]))
            error = fail(-EINVAL, "%s is the archive; give log= another file", path);
    if (error)
        return error;
    launch->config.log = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
    if (launch->config.log < 0)
        return fail(-EIO, "cannot open the log %s: %s", path, error_name(errno));
    return 0;
}

/* Like mkdir -p. */
static int make_folder(struct launch *launch)
{
    char *folder = launch->folder;
    size_t size = strlen(folder);

    for (size_t end = 1, parent = 1; end <= size; end++) {
        char next = folder[end];
        if (next && next != '/')
            continue;
        folder[end] = '\0';
        int number = mkdir(folder, 0777) ? errno : 0;
        folder[end] = next;
        if (number && number != EEXIST)
            return fail(-number, "cannot make the folder %s: %s; choose another mount point",
                        folder, error_name(number));
        if (!number)
            launch->folder_existed = min_u64(launch->folder_existed, parent);
        parent = end;
    }
    return 0;
}

static void remove_new_folders(struct launch *launch)
{
    char *folder = launch->folder;

    while (strlen(folder) > launch->folder_existed && rmdir(folder) == 0)
        *strrchr(folder, '/') = '\0';
}

/* The mount hides what the folder holds, and a job that misses its old checkpoints starts anew. */
static void warn_if_hiding(const char *archive, const char *folder)
{
    struct name_list listing;

    if (name_list_read(folder, &listing) == 0 && listing.count)
        say("the mount hides what %s holds; to take that in, run 'epochfs add %s %s/.' while "
            "unmounted",
            folder, archive, folder);
    name_list_free(&listing);
}

static int launch_check(struct launch *launch, const struct call *call, int count)
{
    char absolute[PATH_MAX];
    int error = path_absolute(call->operands[count - 1], launch->folder);

    if (error)
        return fail(error, "%s: %s", call->operands[count - 1], error_text());
    error = check_folder(launch->folder);
    for (int i = 0; !error && i < count - 1; i++) {
        struct name_list found = {0};
        error = archives_find(call->operands[i], &found, NULL);
        bool is_url = !error && path_is_url(found.names[0]);
        if (!error && !is_url)
            error = check_outside(launch, found.names[0], absolute);
        if (!error)
            error = name_list_add(&launch->archives, is_url ? found.names[0] : absolute);
        name_list_free(&found);
    }
    if (!error)
        error = daemon_check_device();
    if (!error && call->settings.log[0])
        error = open_log(launch, call->settings.log);
    return error ? error : make_folder(launch);
}

static int on_open(void *context, struct epochfs *fs)
{
    struct launch *launch = context;

    launch->opened = true;
    int error = settings_apply(launch->settings, fs);
    return !error && launch->prepare ? launch->prepare(launch->context, fs) : error;
}

static void tell_views(const struct launch *launch)
{
    static const char *const views[] = {
        "/.epochs   by epoch, and the latest",
        "/.tensors  each checkpoint as a folder of tensors",
        "/.history  every version of every file",
    };

    if (launch->config.lifeline >= 0 || !isatty(STDOUT_FILENO))
        return;
    puts("Mounted. Three read-only views open by name:");
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        fputs("  ", stdout);
        print_name(launch->folder);
        puts(views[i]);
    }
    fflush(stdout);
}

/* Closes the caller's terminal and pipes, and leaves its working folder, so none stays busy. */
static void detach(const struct launch *launch)
{
    bool tethered = launch->config.lifeline >= 0;
    int null = open("/dev/null", O_RDWR);

    for (int fd = 0; null >= 0 && fd <= (tethered ? STDOUT_FILENO : STDERR_FILENO); fd++)
        dup2(null, fd);
    if (null >= 0)
        close(null);
    if (chdir("/"))
        say("cannot leave the working folder: %s", error_name(errno));
}

static void on_ready(void *context)
{
    struct launch *launch = context;

    launch->ready = true;
    tell_views(launch);
    if (launch->channel >= 0) {
        detach(launch);
        send(launch->channel, "", 1, MSG_NOSIGNAL);
    }
}

int launch_init(struct launch *launch, const struct call *call, int count)
{
    const struct settings *settings = &call->settings;

    *launch = (struct launch){
        .config.folder = launch->folder,
        .config.options = settings->options,
        .config.fuse_options = settings->fuse[0] ? settings->fuse : NULL,
        .config.max_read = (unsigned)settings->max_read,
        .config.sole_user = settings->shared ? 0 : geteuid(),
        .config.log = -1,
        .config.lifeline = -1,
        .config.prepare = on_open,
        .config.ready = on_ready,
        .config.context = launch,
        .settings = settings,
        .folder_existed = PATH_MAX,
        .channel = -1,
    };
    if (count > 2 && !settings->options.read_only)
        return usage_error(call->command, "several archives mount only with -o ro");
    if (launch_check(launch, call, count))
        return report(NULL);
    warn_if_hiding(call->operands[0], call->operands[count - 1]);
    launch->config.options.create = !settings->options.read_only;
    launch->config.archives = (const char *const *)launch->archives.names;
    launch->config.archive_count = launch->archives.count;
    return STATUS_OK;
}

void launch_free(struct launch *launch)
{
    if (!launch->ready)
        remove_new_folders(launch);
    if (launch->config.log > STDERR_FILENO)
        close(launch->config.log);
    if (launch->channel >= 0)
        close(launch->channel);
    name_list_free(&launch->archives);
}

static int serve(struct launch *launch)
{
    const char *archive = launch->config.archives[0];
    struct stat status;
    bool is_new = !path_is_url(archive) && lstat(archive, &status) && errno == ENOENT;
    int error = daemon_serve(&launch->config);

    if (!error)
        return STATUS_OK;
    if (launch->ready)
        return launch->config.log == STDERR_FILENO ? STATUS_FAILED : report(NULL);
    archive_explain_busy(archive, error);
    if (is_new && launch->opened) {
        char spare[PATH_MAX];
        unlink(archive);
        if (!io_spare_path(archive, spare))
            unlink(spare);
    }
    return report(NULL);
}

int launch_foreground(struct launch *launch)
{
    if (launch->config.log < 0)
        launch->config.log = STDERR_FILENO;
    return serve(launch);
}

/* A scheduler signals every process of a job. The mount must stay, so that the job can save. */
static void ignore_job_signals(void)
{
    static const int numbers[] = {SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        signal(numbers[i], SIG_IGN);
}

static int reap(struct launch *launch, const int *reaped)
{
    int status = reaped ? *reaped : 0;

    while (!reaped && waitpid(launch->daemon, &status, 0) < 0)
        if (errno != EINTR)
            return STATUS_FAILED;
    if (WIFSIGNALED(status))
        say("the daemon died of signal %d (%s); every file closed before that is in %s",
            WTERMSIG(status), strsignal(WTERMSIG(status)), launch->config.archives[0]);
    return status ? STATUS_FAILED : STATUS_OK;
}

/* The child opens the archive, since its threads would not survive fork(). It keeps standard error
 * until it is ready, and so reports a failure itself. */
int launch_background(struct launch *launch, bool tethered)
{
    int ends[2];
    char byte;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return fail_errno(), report("cannot start the daemon");
    launch->daemon = fork();
    if (launch->daemon < 0)
        fail_errno();
    launch->channel = ends[launch->daemon == 0];
    close(ends[launch->daemon != 0]);
    if (launch->daemon < 0)
        return report("cannot start the daemon");
    if (launch->daemon == 0) {
        setsid();
        if (tethered) {
            ignore_job_signals();
            launch->config.lifeline = launch->channel;
        }
        exit(tethered ? launch_foreground(launch) : serve(launch));
    }
    launch->ready = TEMP_FAILURE_RETRY(read(launch->channel, &byte, 1)) == 1;
    if (!launch->ready)
        reap(launch, NULL);
    return launch->ready ? STATUS_OK : STATUS_FAILED;
}

void launch_settle(struct launch *launch)
{
    send(launch->channel, "", 1, MSG_NOSIGNAL);
}

int launch_end(struct launch *launch, const int *reaped)
{
    shutdown(launch->channel, SHUT_WR);
    int status = reap(launch, reaped);
    if (folder_is_stale(launch->folder) && folder_unmount(launch->folder, true))
        return report(NULL);
    return status;
}
