/* Runs a command, the job, beside the daemon, and passes signals on to it. The daemon is a child in
 * a session of its own, so no signal meant for the job ends the mount while the job is saving. */
#include "base/url.h"
#include "cli/daemonize.h"
#include "log/log.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    GRACE_SECONDS = 30,
    RESCUE_MINUTES = 10,
    RESCUE_RETRY_SECONDS = 5,
    ORPHANS_MAX = 1024,
    /* As in the shell. */
    STATUS_CANNOT_RUN = 126,
    STATUS_NOT_FOUND = 127,
    STATUS_SIGNALLED = 128,
};

static const struct timespec moment = {.tv_nsec = NANOSECONDS / 10};

struct supervised_job {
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

static int job_start(struct supervised_job *job, char **words)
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

static void job_reap(struct supervised_job *job)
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

/* The terminal has sent these to the job too. Many jobs abort their save at a second one. */
static bool is_from_keyboard(const siginfo_t *info)
{
    return info->si_code == SI_KERNEL && (info->si_signo == SIGINT || info->si_signo == SIGQUIT);
}

static void job_wait(struct supervised_job *job)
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
        /* Pause first. If the job dies of the signal before it is passed on, the sender signalled
         * every process of the job, and the orphans must not get it a second time. */
        nanosleep(&moment, NULL);
        job_reap(job);
        if (!job->ended) {
            job->passed_on = info.si_signo;
            kill(job->pid, info.si_signo);
        }
    }
}

static void job_tell_orphan(struct supervised_job *job, pid_t pid)
{
    for (size_t i = 0; i < job->told_count; i++)
        if (job->told[i] == pid)
            return;
    if (pid > 0 && pid != job->daemon && job->told_count < ORPHANS_MAX) {
        job->told[job->told_count++] = pid;
        kill(pid, job->passed_on);
    }
}

/* A shell that a signal kills does not pass it on, so its orphaned children get it from here. */
static void job_tell_orphans(struct supervised_job *job)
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
static void job_wait_for_orphans(struct supervised_job *job)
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

/* The daemon has the only copy of a deleted archive. While it finds no room for that, it stays, so
 * that the user can make some or copy it elsewhere. */
static void job_wait_for_rescue(struct supervised_job *job, const struct launch *launch)
{
    int64_t deadline = clock_ns(CLOCK_MONOTONIC) + RESCUE_MINUTES * (60 * NANOSECONDS);
    const struct timespec pause = {.tv_sec = RESCUE_RETRY_SECONDS};

    for (bool told = false;
         folder_sync(launch->folder) == -EUNRESCUED && clock_ns(CLOCK_MONOTONIC) < deadline;
         told = true) {
        if (!told)
            say("%s stays mounted for up to %d minutes: make room for the copy of %s, or copy it "
                "as the daemon's log says and interrupt this",
                launch->folder, RESCUE_MINUTES, launch->config.archives[0]);
        int number = sigtimedwait(&job->signals, NULL, &pause);
        if (number > 0 && number != SIGCHLD)
            return;
    }
}

int supervise_job(struct launch *launch, char **words)
{
    struct supervised_job job = {.daemon = launch->daemon};
    struct stat before = {0}, after;
    int status;

    stat(launch->config.archives[0], &before);
    if (job_start(&job, words)) {
        status = report(words[0]);
    } else {
        job_wait(&job);
        if (job.signalled || WIFSIGNALED(job.status))
            job_wait_for_orphans(&job);
        status = WIFEXITED(job.status) ? WEXITSTATUS(job.status)
                                       : STATUS_SIGNALLED + WTERMSIG(job.status);
    }
    if (!job.signalled && !path_is_url(launch->config.archives[0]) &&
        (stat(launch->config.archives[0], &after) || !same_file(&before, &after)))
        job_wait_for_rescue(&job, launch);
    if (status == STATUS_OK)
        launch_settle(launch);
    int ended = launch_end(launch, job.daemon_ended ? &job.daemon_status : NULL);
    return status != STATUS_OK ? status : ended;
}
