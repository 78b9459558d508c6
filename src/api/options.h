/* The options given with -o. One table in settings.c drives parsing, help and completion. */
#ifndef CLI_SETTINGS_H
#define CLI_SETTINGS_H

#include <epochfs.h>
#include <limits.h>

/* Groups of options. A command takes those that mean something to it. */
enum {
    FOR_WORKING = 1,  /* cache, threads */
    FOR_PAST = 2,     /* at */
    FOR_VIEWS = 4,    /* list_views */
    FOR_CODING = 8,   /* delta, compress, local_lock */
    FOR_SAVING = 16,  /* history, atomic_saves */
    FOR_MOUNTS = 32,  /* ro, log, and those of FUSE and of fstab */
    FOR_LOCKING = 64, /* local_lock alone */
    FOR_READING = FOR_WORKING | FOR_PAST | FOR_VIEWS,
    FOR_WRITING = FOR_WORKING | FOR_CODING | FOR_SAVING,
    FOR_MOUNTING = FOR_READING | FOR_WRITING | FOR_MOUNTS,
};

struct settings {
    struct epochfs_options options;
    char log[PATH_MAX]; /* Empty if not given. */
    char fuse[1024];    /* What goes on to libfuse. */
    unsigned max_read;
    bool shared; /* Other users may enter the mount. */
};

void settings_init(struct settings *settings);
/* Takes a list joined by commas. A backslash makes the next character part of a value. */
int settings_parse(struct settings *settings, const char *list, unsigned groups);

void settings_print_help(unsigned groups);
/* Prints each way in which the last option of the list `typed` could end. */
void settings_complete(unsigned groups, const char *typed);

#endif
