/* Writes the source pack of a run into the tree. The views read it back as source/. A pack is kept
 * only if it is whole and pack_parse() accepts it. */
#pragma once

#include "tree/tree.h"

/* As epochfs_source_begin(). record.c also defines the two public calls that follow that one. */
int source_begin(struct tree *tree, const char *const *command, const char *commit,
                 struct epochfs_source **source);
