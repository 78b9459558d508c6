/* Running the two programs that the command line leans on: fusermount3 and git. */
#ifndef CLI_SPAWN_H
#define CLI_SPAWN_H

#include "base/buffer.h"

/* Runs a program to its end, and gathers what it writes to `stream`, 1 or 2, with a NUL after it.
 * The other stream is discarded. Returns its exit status, or a negative errno value. */
int spawn_capture(const char *const *words, int stream, struct buffer *output);

#endif
