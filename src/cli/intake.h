/* Copies a file's bytes into an archive, for `add`. */
#ifndef CLI_INTAKE_H
#define CLI_INTAKE_H

#include "cli/cli.h"

#include <sys/stat.h>

/* Small enough to stay in the processor's cache between the read and the write. */
#define INTAKE_PIECE (256 * KIB)

struct intake {
    int fd;
    struct epochfs_file *file;
    char *piece; /* Of INTAKE_PIECE bytes. */
    struct progress *progress;
};

/* Reads `fd` to its end. The holes of a sparse `source` stay holes. */
int intake_file(const struct intake *in, const struct stat *source);

#endif
