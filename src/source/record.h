/* Writes the source pack of a run into the tree. The views read it back as source/. A pack is kept
 * only if it is whole and pack_parse() accepts it. */
#ifndef SOURCE_RECORD_H
#define SOURCE_RECORD_H

#include "tree/tree.h"

/* These behave as epochfs.h says for epochfs_source_begin() and the two calls that follow it. */
int source_begin(struct tree *tree, const char *const *command, const char *commit,
                 struct epochfs_source **source);
int source_add(struct epochfs_source *source, const char *path, uint32_t mode, const void *data,
               size_t size);
int source_end(struct epochfs_source *source, bool keep);

#endif
