/* The saves of a run: which files belong together, which are complete, and which is the furthest.
 *
 * A save is what one checkpointing step wrote, and a series is the saves of one folder that follow
 * each other. Everything is derived from the tree, retired versions included, so nothing is stored
 * and old archives need no upgrade. epochfs-saves(7) states the rules.
 *
 * Any thread may call these functions. Their callbacks must not call back into this module. */
#pragma once

#include "base/hash.h"
#include "saves/names.h"
#include "tree/versions.h"

struct saves;

int saves_new(struct tree *tree, struct saves **saves);
void saves_free(struct saves *saves);

/* ---- Lists of saves ---- */

struct save_metrics {
    struct epochfs_metric *all;
    size_t count, capacity;
};

/* How far training had come. NaN where that is unknown. */
struct save_progress {
    double epoch, step;
};

/* One version of one file of a save. */
struct save_file {
    char *name; /* Its path from the save's folder. */
    uint64_t path;
    struct version_info version;
    uint64_t record; /* Which of the version's checkpoints, or SAVE_WHOLE_FILE. */
    uint64_t size;   /* Of the version, or in a described save, of the record. */
    enum file_kind kind;
    int64_t time;
    uint64_t strand; /* Equal for files that take each other's place from save to save. */

    /* Only for saves/. */
    struct run_entry *entry; /* The child of the folder that it is, or lies in. */
    uint64_t parent;
    uint64_t shape; /* Equal for files whose paths differ only in their numbers. */
    uint8_t need;   /* An enum file_need. */
    bool whole;     /* It is closed, and neither torn nor blank. */
    bool writing;   /* It is open with changes. It may have no version yet. */
    bool temporary;
    bool gone;     /* Nothing stands at its path now. */
    bool promised; /* A marker, an index or its own name accounts for it. */
    bool is_marker;
};

#define SAVE_WHOLE_FILE UINT64_MAX

/* Where a save shows in its folder's view. If it is all zero, the save shows nowhere. */
struct save_place {
    uint64_t under;  /* If not 0, all that follows is within the view of this subfolder. */
    uint64_t epoch;  /* If not 0, it is in the folder of an epoch, whose number is one less. */
    uint64_t path;   /* A folder in that epoch; or with no epoch, a file that opens as records. */
    uint64_t record; /* Of that file. */
};

struct save {
    struct save_file *files;
    size_t count, capacity;
    int64_t time; /* When its last checkpoint was written. */
    bool numbered;
    uint64_t slot;   /* Equal for the saves under one value of the counters. */
    uint64_t number; /* The epoch, or else the record of its first file. */
    bool resumable;  /* It has more than the logs and samples that go with saves. */
    bool complete;
    bool exists;  /* It has not been deleted or replaced, in whole or in part. */
    bool retired; /* Some of its files are no longer current. */
    bool differs; /* It lacks files that the complete save before it had. */
    bool stands;  /* It is the last under its number, and some of its weights are current. */
    /* Versions under its number that are no part of it, such as a lock: see version_key(). */
    struct id_list leftovers;

    /* Set by saves_list() with SAVES_DESCRIBED. */
    struct save_place place;
    struct save_metrics metrics;
    struct save_progress progress;

    /* Only for saves/. */
    bool last_in_slot, sound, vouched, awaits_file, mixed;
    bool in_doubt;   /* It is incomplete only for what other saves have. */
    size_t agreeing; /* How many saves in a row, up to this one, have the same set of files. */
};

static inline uint64_t version_key(uint64_t path, uint64_t number)
{
    return HASH_OF(path, number);
}

/* Equal for a file and those that take its place in the other saves of its series. Names within a
 * save's folder may repeat its number, but their order stays. */
static inline uint64_t save_file_strand(const struct save *save, const struct save_file *file)
{
    return strchr(file->name, '/') ? (uint64_t)(file - save->files) : file->strand;
}

/* The saves of one series, in order. A series_fn may take one over, and leave it zeroed. */
struct series_saves {
    uint64_t folder;
    const char *folder_path; /* From the root; empty for that. */
    const char *name;        /* With `*` in place of what varies. */
    struct save *all;
    size_t count;

    /* Only with SAVES_DOUBTS. */
    bool needs_two;    /* With one save left, its names or its folder could be read otherwise. */
    bool may_be_parts; /* It goes on from a name with no number, as Accelerate's models do. */
};

typedef int series_fn(void *context, const struct series_saves *series);

enum saves_flags {
    SAVES_BELOW = 1,     /* Also those of the folders below. */
    SAVES_RETIRED = 2,   /* Deleted and replaced saves count, as they do in .history/.epochs. */
    SAVES_DESCRIBED = 4, /* With places, and a save for each appended record. */
    SAVES_METRICS = 8,   /* Along with that, with metrics. */
    SAVES_DOUBTS = 32,
};

/* `path` is the folder's own. Without SAVES_DESCRIBED it gives every save, resumable or not. */
int saves_list(struct saves *saves, uint64_t folder, const char *path, unsigned flags,
               series_fn *each, void *context);

void save_clear(struct save *save);
/* Appends what to call it: its one file, the one folder that holds all, or else the first of those
 * and how many more. `folder` is the path of its series' folder. */
int save_label(const struct save *save, const char *folder, struct buffer *label);
/* Adds the number of NaN and infinite elements in a file's tensors to `count`. It reads them all.
 */
int save_count_nonfinite(struct tree *tree, const struct save_file *file, uint64_t *count);

/* ---- Choosing a save. -ENOENT if there is none ---- */

/* The furthest complete save. `flags` may be SAVES_RETIRED. */
int saves_latest(struct saves *saves, uint64_t folder, unsigned flags, struct save_place *place);
/* The complete save with the lowest or highest value of a metric; of equal ones, the first. */
int saves_best(struct saves *saves, uint64_t folder, unsigned flags, const char *metric,
               bool highest, struct save_place *place);

/* Finds a metric by its name, in which "_" may stand for "/", and returns 2; or by the end of its
 * name after a "/", and returns 1; or returns 0. */
int metrics_find(const struct save_metrics *metrics, const char *name, double *value);

/* Records that the last save of each series is complete, if it was written at or after `since` and
 * only its set of files left that in doubt. */
int saves_settle(struct saves *saves, int64_t since);

/* Records that a save is complete, whatever becomes of the saves around it. */
int save_settle(struct tree *tree, const struct save *save);

/* Adds the files of the last save of every series to `list`, and reads none of them. */
int saves_last_files(struct saves *saves, struct version_set *list);

/* ---- What the views show ---- */

/* How a child of a folder shows in that folder's view. */
struct child_role {
    bool numbered, named; /* It may be both, or neither. */
    bool has_records;     /* It is a file that opens by its name, listed or not. */
    bool opaque;          /* Its versions are its records, since no reader knows its format. */
    uint64_t number;
    uint64_t former; /* The number that release 1.0.0 gave it, if that also opens it. */
};

typedef int child_fn(void *context, const char *name, const struct child_role *role);

/* -ENOENT if the folder has no such child. */
int saves_child(struct saves *saves, uint64_t folder, uint64_t child, struct child_role *role);
/* Those that stand now, or with SAVES_RETIRED all. */
int saves_children(struct saves *saves, uint64_t folder, unsigned flags, child_fn *each,
                   void *context);

/* The number of the first record in a version of a file of that name. */
static inline uint64_t version_first_record(const char *name, const struct version_info *version)
{
    return name_is_shard(name) ? version->number : version->record;
}

/* A file or folder that shows in the folder of an epoch or a record. */
struct save_part {
    uint64_t path;
    /* It shows as it was at this time, in nanoseconds since 1970, or with 0 as it is. */
    int64_t moment;
    const char *name;  /* As written. */
    const char *fixed; /* Without the fields that vary, or NULL if it is not of the chosen save. */
    bool is_folder, is_numbered;
    int level;          /* How much it is like weights: 0 for logs and settings, up to 2. */
    bool among_several; /* The epoch has several saves of its series. */
    bool alias;         /* This only gives a file one more name, `fixed`, which is not listed. */
    bool varies;        /* Its series has been seen to change its names. */
    uint64_t counts[2]; /* The values of its name's counters, or 0. */
    const void *series; /* Equal for the parts of one series. */
};

typedef int part_fn(void *context, const struct save_part *part);

enum { PARTS_ALL = 16 }; /* Also those that have no fixed name, in time that grows with them. */

/* The parts with an epoch number. Those with the best claim to their fixed names come first. */
int saves_epoch_parts(struct saves *saves, uint64_t folder, uint64_t number, unsigned flags,
                      part_fn *each, void *context);
/* The parts of the save that has this version of a file in the folder. */
int saves_version_parts(struct saves *saves, uint64_t folder, uint64_t path, uint64_t version,
                        part_fn *each, void *context);
/* The name of something inside a part without the fields that vary from save to save. A 0 or 1 is
 * more often an index than a counter, and is taken for the part's own only if `eager` says so. */
void part_inner_name(const char *name, bool folder, const uint64_t counts[2], bool eager,
                     char fixed[NAME_SIZE]);
