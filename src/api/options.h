/* Options as text, such as "delta=2,atomic_saves". One table lists those of epochfs_options, and
 * drives epochfs_options_parse() as well as the command line's -o, its help and its completion. */
#pragma once

#include <epochfs.h>

enum { THREADS_MAX = 256 };

/* Groups of options. A command takes those that mean something to it. */
enum {
    FOR_WORKING = 1,   /* cache, threads */
    FOR_PAST = 2,      /* at */
    FOR_VIEWS = 4,     /* list_views */
    FOR_CODING = 8,    /* delta, compress, parity, local_lock */
    FOR_SAVING = 16,   /* history, atomic_saves */
    FOR_MOUNTS = 32,   /* ro, log, and those of FUSE and of fstab */
    FOR_CHANGING = 64, /* parity and local_lock alone */
    FOR_NAMING = 128,  /* pattern */
    FOR_LOCKING = 256, /* local_lock alone */
    FOR_READING = FOR_WORKING | FOR_PAST | FOR_VIEWS | FOR_NAMING,
    FOR_WRITING = FOR_WORKING | FOR_CODING | FOR_SAVING | FOR_NAMING,
    FOR_MOUNTING = FOR_READING | FOR_WRITING | FOR_MOUNTS,
};

/* What the commands start from, and what NULL options mean. */
void options_default(struct epochfs_options *options);

/* One option as it was given. */
struct option_given {
    const char *name;
    const char *value; /* NULL without one. */
};

typedef int option_fn(void *target, struct option_given given);

struct option_spec {
    const char *name;
    const char *value; /* What help calls its value; NULL if it takes none. */
    unsigned group;
    option_fn *set;
    const char *help; /* NULL leaves it out of help and completion. */
};

/* The options whose target is a struct epochfs_options. */
extern const struct option_spec library_options[];
extern const size_t library_option_count;

/* Calls `each` for the options of a list, as epochfs_options_parse() splits it, until one fails. */
int options_split(const char *list, option_fn *each, void *target);
/* Checks that the option has a value if and only if it takes one, and sets it in `target`. The text
 * of a failure starts with the option's name. */
int option_apply(const struct option_spec *spec, void *target, struct option_given given);
