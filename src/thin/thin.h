/* Thinning: rounding, stripping or dropping old saves on request, and giving their space back.
 *
 * Each save changes in one commit, after its new bytes were read back. What is not understood stays
 * exact. Other files that are coded against old bytes are coded anew, and keep their bytes.
 * epochfs-thinning(7) states the rules, and private.h lists the steps. */
#pragma once

#include "tree/tree.h"

struct thin_request {
    const struct epochfs_thin_rules *rules; /* Their `folder` is not used. */
    uint64_t folder;
    const char *folder_path;
};

/* Told, with no lock held, of each name in the inode `folder` that has lost its inode. */
typedef void thin_displaced_fn(void *context, uint64_t folder, const char *name);

/* Negative if the rules are malformed. */
int thin_rules_check(const struct epochfs_thin_rules *rules);
/* As epochfs_thin_open(). epochfs_thin_next() and epochfs_thin_close() are here too. */
int thinning_open(struct tree *tree, const struct thin_request *request,
                  struct epochfs_thinning **thinning);
/* For one who caches names. The space of a file is freed only once its node is forgotten. */
void thinning_watch(struct epochfs_thinning *thinning, thin_displaced_fn *displaced, void *context);
