/* Runs another program, such as git or fusermount3, and captures its output. */
#pragma once

#include "base/buffer.h"

/* Runs a program to its end, and gathers what it writes to `stream`, 1 or 2, with a NUL after it.
 * The other stream is discarded. Returns its exit status, or a negative errno value: -ECHILD if
 * this process ignores SIGCHLD, which throws the status away. */
int spawn_capture(const char *const *words, int stream, struct buffer *output);
