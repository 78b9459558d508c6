/* The code of a run, for `run --source`. Git says which files of a repository count. Anywhere else
 * all do, but for caches and Python environments. The archive and the mount never do. */
#ifndef CLI_SOURCE_H
#define CLI_SOURCE_H

#include "cli/cli.h"
#include "base/path.h"

struct source {
    /* Set by the caller. The paths are absolute. */
    const char *const *command;
    const char *archive, *mount;

    struct trail path;    /* Where the walk is. It rests at the top folder. */
    size_t top;           /* Where the part below that folder starts in `path`. */
    struct listing files; /* Relative to it. */
    uint64_t size;
    char commit[80]; /* Empty outside a repository. */
};

/* Chooses the files under `root`, a folder or one file, and says which are too large. */
int source_find(struct source *source, const char *root);
/* Reads them into the archive. */
int source_record(void *source, struct epochfs *fs);
void source_free(struct source *source);

#endif
