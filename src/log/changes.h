/* The framing of changes, which commits and indexes consist of: a type, a 16-bit size, and fields.
 * The log reads the changes that state features. The tree gives the others their meaning. */
#pragma once

#include "log/fields.h"
#include "log/layout.h"

/* The fields go between these two calls. change_end() takes what change_begin() returned. */
size_t change_begin(struct buffer *out, enum change_type type);
void change_end(struct buffer *out, size_t start);

/* Takes the next change from `in`, and returns its type, or 0 if it is malformed. */
unsigned change_take(struct cursor *in, struct cursor *fields);
