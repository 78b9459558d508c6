/* Replacing or dropping stored versions in one commit, for thinning. Numbers, modes, owners and
 * mtimes stay, those of folders too, since trainers rotate their saves by them. */
#pragma once

#include "base/path.h"
#include "tree/internal.h"
#include "tree/versions.h"

struct version_rewrite {
    uint64_t path, number, stamp;
    const struct content *content; /* It has been saved. NULL drops the version for good. */
    bool same_bytes;
};

/* The names that have lost their inodes, which a kernel may still have cached. */
struct displaced_names {
    struct name_list names;
    struct id_list folders; /* The inode that each name is in. */
    struct id_list inodes;  /* The files that have no name left. */
};

void displaced_names_free(struct displaced_names *displaced);

/* A current version with other bytes gets a new inode, so that whoever has it open never reads a
 * mix. Folders below the path `top` go with their last file. It changes nothing and gives -ESTALE
 * if a version is no longer as stamped, or is open for writing. */
int tree_rewrite(struct tree *tree, const struct version_rewrite *versions, size_t count,
                 uint64_t top, struct displaced_names *displaced);
