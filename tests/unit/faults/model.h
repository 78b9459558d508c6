/* What an archive should show, or does: a few names in a few folders, each with its history. */
#ifndef FAULTS_MODEL_H
#define FAULTS_MODEL_H

#include "api/handle.h"

enum { FOLDERS = 3, NAMES = 3, SLOTS = FOLDERS * NAMES, VERSIONS_MAX = 12, BYTES_MAX = 64 << 10 };

/* Folder 0 is the root. */
extern const char *const folder_names[FOLDERS], *const file_names[NAMES];

struct saved {
    uint64_t number, size, hash;
    const uint8_t *bytes;   /* What was written, in a model that was not read from an archive. */
    uint64_t path, lineage; /* In one that was: how prune knows the version, */
    int error;              /* and why it could not be read. */
};

struct slot {
    bool exists; /* The last version is the current one. */
    uint64_t next;
    size_t count;
    struct saved versions[VERSIONS_MAX];
};

struct model {
    bool folders[FOLDERS];
    struct slot slots[SLOTS];
    size_t strays; /* Names and versions that no step makes. */
};

/* Reads all that an archive shows. */
void model_read(struct epochfs *fs, struct model *model);
/* With `lenient`, a version that could not be read passes for any. */
bool model_matches(const struct model *shown, const struct model *wanted, bool lenient);
/* The first error in reading a version, or 0. */
int model_error(const struct model *model);
size_t model_unreadable(const struct model *model);
void model_print(const char *title, const struct model *model);

#endif
