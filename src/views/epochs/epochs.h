/* The view .epochs, which shows the written folders by epoch number.
 *
 * A run is a written folder (run_folder.c). An epoch is those children of a run whose names have
 * the same number (epoch_folder.c), and `latest` links to the highest complete one (latest.c). A
 * checkpoint file with no number shows as a folder of all that was saved to it (saves_folder.c).
 * All of this is decided from names and from what the tree records, without reading any file. */
#pragma once

#include "views/tensors/tensors.h"

#define LATEST "latest"

extern const struct view_ops file_saves_ops;

/* A child of a run that has an epoch number. */
struct epoch_part {
    uint64_t epoch, path;
};

/* The children of a run that show in .epochs. */
struct run_table {
    struct memo memo;
    struct epoch_part *parts; /* By rising epoch. */
    size_t part_count, part_capacity;
    struct id_list named; /* The paths that have no number and show under their own names. */
};

/* The stretch of a run_table's parts that makes up one epoch. */
struct run_epoch {
    const struct epoch_part *parts;
    size_t count;
};

/* Gives the current table of a folder, which the caller releases. */
int run_table_get(struct views *views, uint64_t path, struct run_table **found);
/* An epoch that the run does not have comes back with no parts. */
struct run_epoch run_find_epoch(const struct run_table *run, uint64_t number);
/* The highest epoch that a job may resume from, or -ENOENT. */
int run_latest(struct views *views, const struct run_table *run, uint64_t *number);

/* Whether a file is too short to tell its format, as it is right after a saver opens it. */
bool path_is_blank(const struct path_info *path);

/* The folder of an epoch of the run at `folder`, or -ENOENT if the epoch has no parts. */
int node_for_epoch(struct views *views, const struct view_node *folder, struct run_epoch epoch,
                   struct view_node *node);

/* The name for the opened folder of a checkpoint file, unless something else has that name. */
void name_without_extension(const char *file, char wanted[NAME_SIZE]);
