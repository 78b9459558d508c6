/* .epochs, in four parts. A run is a written folder seen by epoch (run.c). An epoch is the files
 * and folders of a run that have one number (members.c), and may be fit for `latest` (ready.c). A
 * checkpoint file with no number is a folder of its records (records.c). */
#ifndef VIEWS_EPOCHS_EPOCHS_H
#define VIEWS_EPOCHS_EPOCHS_H

#include "views/node.h"

#define LATEST "latest"

/* A child of a run that has an epoch number. */
struct numbered {
    uint64_t epoch, path;
};

/* A run's children as of one generation. */
struct run {
    struct memo memo;
    struct numbered *numbered; /* By rising epoch. */
    size_t numbered_count, numbered_capacity;
    uint64_t *named; /* The paths that show under their own names. */
    size_t named_count, named_capacity;
};

/* The children that make up an epoch. */
struct epoch {
    const struct numbered *parts;
    size_t count;
};

/* Holds the run of a path as it is now. */
int run_get(struct views *views, uint64_t path, struct run **run);
/* An epoch that the run does not have comes back with no parts. */
struct epoch run_epoch(const struct run *run, uint64_t number);

/* Whether a file is too short to tell what it is, as it is right after a saver opens it. */
bool path_blank(const struct path_info *path);
/* Whether a file holds a checkpoint, or by its name is about to. */
bool path_checkpoint(const struct path_info *path);

/* The highest epoch that a job may resume from, or -ENOENT. */
int run_latest(struct views *views, const struct run *run, uint64_t *number);

int place_epoch(struct views *views, const struct place *folder, struct epoch epoch,
                struct place *place);

/* The name that a checkpoint file would like for its opened folder. */
void name_opened(const char *file, char wanted[NAME_SIZE]);

#endif
