/* Runs another program, such as git or fusermount3, and captures its output. */
#ifndef BASE_SPAWN_H
#define BASE_SPAWN_H

#include "base/buffer.h"

/* Runs a program to its end, and gathers what it writes to `stream`, 1 or 2, with a NUL after it.
 * The other stream is discarded. Returns its exit status, or a negative errno value: -ECHILD if
 * this process ignores SIGCHLD, which throws the status away. */
int spawn_capture(const char *const *words, int stream, struct buffer *output);

#endif
