/* Copies a file's bytes out of an archive, for `cat` and `get`. */
#ifndef CLI_EXTRACT_H
#define CLI_EXTRACT_H

#include "cli/cli.h"

/* Writes to `fd` from where it stands. With `sparse`, `fd` is a new file, and holes stay holes. */
int extract_file(struct epochfs *fs, const struct epochfs_stat *stat, int fd, bool sparse,
                 struct progress *progress);

#endif
