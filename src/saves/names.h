/* What a name says about its file: its epoch number, its extension, whether it is temporary.
 *
 * These are pure functions of names of at most EPOCHFS_NAME_MAX bytes. Letter case is ignored. */
#pragma once

#include "base/util.h"

#include <epochfs.h>

enum { NAME_SIZE = EPOCHFS_NAME_MAX + 1 };

/* Finds the number after a word such as "epoch". Failing that, and if `checkpoint` says that the
 * file holds one, it takes the number that ends the stem. `rest`, if given, gets the name without
 * the number: "model_100.pt" gives 100 and "model.pt". */
bool name_epoch(const char *name, bool checkpoint, uint64_t *epoch, char rest[NAME_SIZE]);
/* Whether the name is only digits, and their value. */
bool name_bare(const char *name, uint64_t *number);
/* The last dot and what follows it, or the end of the name. A leading dot does not count. */
const char *name_extension(const char *name);
/* Whether the extension is one that weights are saved under, whether epochfs reads it or not. */
bool name_suggests_checkpoint(const char *name);
/* Whether savers use such a name for what they will rename once it is whole. */
bool name_temporary(const char *name);
/* The series of a path from the root: the path with its epoch number taken out. `checkpoint` says
 * whether the file holds one. The caller frees the result, which is NULL for lack of memory. */
char *name_series(const char *path, bool checkpoint);
