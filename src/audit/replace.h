/* A new archive that is built beside an old one, and then takes its place or a name of its own.
 *
 * The old archive is locked throughout. The new one has a working name until it is whole, synced
 * and checked, and only who holds its lock renames or removes it. */
#pragma once

#include "log/log.h"

struct replacement {
    const struct io *io, *old_io;
    void *old, *new; /* Open for their locks. */
    bool replaces, made;
    bool in_doubt;     /* A remote store may have installed it, though that failed. */
    uint64_t identity; /* Of the new one, in a bucket. */
    char target[PATH_MAX];
    char working[PATH_MAX + 16];
    char kept[PATH_MAX + 16]; /* The name under which a replaced archive stays, or empty. */
};

/* Locks the archive at `path`. A NULL `new_path` means that it is to be replaced, and with
 * options->salvage kept under another name. replacement_end() must follow, also after a failure. */
int replacement_begin(struct replacement *replacement, const char *path, const char *new_path,
                      const struct log_options *options);
/* The same for a new archive that comes from elsewhere. With `replaces` it locks `target`, which it
 * makes if need be. */
int replacement_begin_copy(struct replacement *replacement, const char *target,
                           const struct log_options *options, bool replaces);
/* Makes `working` an empty file, for log_open(). */
int replacement_make(struct replacement *replacement);
/* Locks it, once that log is closed. */
int replacement_lock(struct replacement *replacement);
int replacement_install(struct replacement *replacement);
/* Unlocks, and removes a new archive that was not installed. Keeps this thread's error text. */
void replacement_end(struct replacement *replacement);
