/* Mounts for the life of a command. The daemon is a child in a session of its own, so that no
 * signal meant for the job takes the mount away while the job is still saving. */
#include "cli/daemonize.h"
#include "source/collect.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    GRACE_SECONDS = 30,
    ORPHANS_MAX = 1024,
    /* As in the shell. */
    STATUS_CANNOT_RUN = 126,
    STATUS_NOT_FOUND = 127,
    STATUS_SIGNALLED = 128,
};

static const struct timespec moment = {.tv_nsec = NANOSECONDS / 10};

struct job_state {
    pid_t pid, daemon;
    sigset_t signals; /* Blocked, and taken one by one. */
    bool ended, daemon_ended, signalled;
    int status, daemon_status; /* From wait(). */
    int passed_on;             /* The last signal that the job got from this process, or 0. */
    pid_t told[ORPHANS_MAX];   /* The orphans that got it too. */
    size_t told_count;
};

static void job_exec(char **words, const sigset_t *mask, pid_t parent)
{
    /* Without its mount, the job would write into the bare folder and nobody would notice. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(STATUS_FAILED);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(words[0], words);
    int number = errno;
    say("cannot run %s: %s", words[0], error_name(number));
    _exit(number == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

static int job_start(struct job_state *job, char **words)
{
    static const int numbers[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                  SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
    pid_t parent = getpid();
    sigset_t before;

    sigemptyset(&job->signals);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&job->signals, numbers[i]);
    sigprocmask(SIG_BLOCK, &job->signals, &before);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    job->pid = fork();
    if (job->pid == 0)
        job_exec(words, &before, parent);
    return job->pid < 0 ? fail_errno() : 0;
}

static void job_reap(struct job_state *job)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == job->pid) {
            job->ended = true;
            job->status = status;
        } else if (pid == job->daemon) {
            job->daemon_ended = true;
            job->daemon_status = status;
        }
    }
}

/* The terminal sends these two to the job as well, and a second one often means "do not save". */
static bool is_from_keyboard(const siginfo_t *info)
{
    return info->si_code == SI_KERNEL && (info->si_signo == SIGINT || info->si_signo == SIGQUIT);
}

static void job_wait(struct job_state *job)
{
    siginfo_t info;

    while (!job->ended) {
        if (sigwaitinfo(&job->signals, &info) < 0)
            continue;
        if (info.si_signo == SIGCHLD) {
            job_reap(job);
            continue;
        }
        job->signalled = true;
        if (is_from_keyboard(&info))
            continue;
        /* If a shell dies of it unaided, the sender reached the processes under it as well. */
        nanosleep(&moment, NULL);
        job_reap(job);
        if (!job->ended) {
            job->passed_on = info.si_signo;
            kill(job->pid, info.si_signo);
        }
    }
}

static void job_tell_orphan(struct job_state *job, pid_t pid)
{
    for (size_t i = 0; i < job->told_count; i++)
        if (job->told[i] == pid)
            return;
    if (pid > 0 && pid != job->daemon && job->told_count < ORPHANS_MAX) {
        job->told[job->told_count++] = pid;
        kill(pid, job->passed_on);
    }
}

/* A shell does not pass on the signal that kills it. */
static void job_tell_orphans(struct job_state *job)
{
    FILE *children = fopen("/proc/thread-self/children", "re");
    char word[16];

    if (!children)
        return;
    while (fscanf(children, "%15s", word) == 1)
        job_tell_orphan(job, (pid_t)strtol(word, NULL, 10));
    fclose(children);
}

/* A signal can end a wrapping shell at once, while the trainer under it goes on to save. Such
 * orphans become children of this process, in its group, which the daemon has left. */
static void job_wait_for_orphans(struct job_state *job)
{
    int64_t deadline = clock_ns(CLOCK_MONOTONIC) + GRACE_SECONDS * NANOSECONDS;
    siginfo_t info;

    while (waitid(P_PGID, (id_t)getpgrp(), &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           clock_ns(CLOCK_MONOTONIC) < deadline) {
        if (WIFSIGNALED(job->status) && WTERMSIG(job->status) == job->passed_on)
            job_tell_orphans(job);
        if (sigtimedwait(&job->signals, &info, &moment) == SIGINT)
            return;
        job_reap(job);
    }
}

static int run_mounted(struct launch *launch, char **words)
{
    struct job_state job = {.daemon = launch->daemon};
    int status;

    if (job_start(&job, words)) {
        status = report(words[0]);
    } else {
        job_wait(&job);
        if (job.signalled || WIFSIGNALED(job.status))
            job_wait_for_orphans(&job);
        status = WIFEXITED(job.status) ? WEXITSTATUS(job.status)
                                       : STATUS_SIGNALLED + WTERMSIG(job.status);
    }
    int ended = launch_end(launch, job.daemon_ended ? &job.daemon_status : NULL);
    return status != STATUS_OK ? status : ended;
}

static int run_run(const struct call *call)
{
    const char *root = call_flag(call, "source");
    struct source source = {0};
    struct launch launch;

    if (call->before_dashes < 2 || call->before_dashes == call->count)
        return usage_error(call->command, "expected ARCHIVE DIR -- COMMAND");
    if (root && call->settings.options.read_only)
        return usage_error(call->command, "--source cannot record into a read-only mount");
    char **words = call->operands + call->before_dashes;
    int status = launch_init(&launch, call, call->before_dashes);
    if (status == STATUS_OK && root) {
        source.command = (const char *const *)words;
        source.archive = launch.config.archives[0];
        source.mount = launch.folder;
        launch.prepare = source_record;
        launch.context = &source;
        status = source_find(&source, root) ? report(root) : STATUS_OK;
    }
    if (status == STATUS_OK)
        status = launch_tethered(&launch);
    if (status == STATUS_OK)
        status = run_mounted(&launch, words);
    source_free(&source);
    launch_free(&launch);
    return status;
}

const struct command command_run = {
    .name = "run",
    .usage = "[-o OPTS] [--source SRC] ARCHIVE DIR -- COMMAND...",
    .summary = "mount for as long as a command runs",
    .description = "Mounts ARCHIVE at DIR, runs COMMAND, unmounts, and exits with its status.\n"
                   "Signals go on to COMMAND, and the mount stays until its last save is done.\n",
    .example = "  epochfs run --source . run.epochs ckpt -- python train.py --out ckpt\n",
    .flags = {{0, "source", "SRC", "keep the code in SRC with this run's checkpoints"},
              FLAG_OPTIONS},
    .settings = FOR_MOUNTING,
    .least = 2,
    .most = OPERANDS_ANY,
    .run = run_run,
};
