/* Starting a daemon, for `mount` and `run`. All that can be checked is checked before anything is
 * made, and what a failed start made is removed again. These functions report their own failures,
 * and return an exit status. */
#ifndef CLI_DAEMONIZE_H
#define CLI_DAEMONIZE_H

#include "cli/cli.h"
#include "fuse/daemon.h"

struct launch {
    struct daemon_config config;
    struct listing archives;
    char folder[PATH_MAX];
    size_t folder_existed; /* How much of `folder` was there before. */
    bool opened, ready;

    /* Optional, for the caller to set. It runs in the daemon, before mounting. */
    int (*prepare)(void *context, struct epochfs *fs);
    void *context;

    pid_t daemon;
    int channel; /* To the other process, or -1. The daemon sends one byte when it is ready. */
    bool quiet;  /* Do not say where the views are. */
};

/* Takes the first `count` operands as archives and then the folder. Free it whatever it returns. */
int launch_init(struct launch *launch, const struct call *call, int count);
void launch_free(struct launch *launch);

/* Serves in this process, until it is unmounted or signalled. */
int launch_foreground(struct launch *launch);
/* Returns when the folder is usable. The daemon lives on by itself. */
int launch_background(struct launch *launch);
/* The same, but the daemon ignores signals, and ends with launch_end() or with this process. */
int launch_tethered(struct launch *launch);
/* Waits until the archive is synced and unmounted. `reaped` is the wait status, or NULL. */
int launch_end(struct launch *launch, const int *reaped);

/* ---- unmount.c ---- */

/* Whether it is a mount whose daemon is gone. */
bool folder_is_stale(const char *folder);
/* Returns 0 or a negative errno value. A `lazy` one succeeds on a busy folder too. */
int folder_unmount(const char *folder, bool lazy);

#endif
