/* Copies a tree into an archive as cp -a would. A file that cannot be read to its end leaves the
 * archive as it was. */
#ifndef CLI_ADDER_H
#define CLI_ADDER_H

#include "base/map.h"
#include "cli/cli.h"
#include "base/path.h"

struct adder {
    struct epochfs *fs;
    struct stat archive;
    struct trail path; /* Where the walk is, outside the archive. */
    struct map linked; /* For each inode with several names, a `struct first_name`. */
    char *piece;
    mode_t umask;
    struct progress progress;
    int status;
    bool stopped; /* The archive takes no more. */
};

/* Where an entry goes. */
struct place {
    epochfs_node folder;
    const char *name;
};

/* The caller then sets `fs`, `archive` and `progress`. */
int adder_init(struct adder *adder);
void adder_free(struct adder *adder);

/* Adds what `path` names. An empty name merges a folder's content into the place. */
int adder_take(struct adder *adder, struct place place);
int adder_take_input(struct adder *adder, struct place place);
/* Finds or makes a folder, and holds it. */
int adder_enter(struct adder *adder, struct place place, epochfs_node *node);
/* Reports a failure, and stops the walk if the archive takes no more. */
void adder_failed(struct adder *adder, const char *subject, int error);

#endif
