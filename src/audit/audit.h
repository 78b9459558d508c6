/* Going through a whole archive: to verify, repair, compact, copy or measure it, or to list its
 * commits. */
#pragma once

#include "base/ranges.h"
#include "tree/tree.h"

/* Damage, as far as the tree can name it: `history` and `tensors` are left to the caller. */
struct audit_finding {
    struct epochfs_damage damage;
    struct tree *tree;               /* The callback may read from it. */
    uint64_t path;                   /* The id of the path that has this version, or 0. */
    const struct ranges *unreadable; /* Of the file; NULL unless its manifest could be read. */
};

struct audit_request {
    const char *path;
    const char *new_path; /* For sync and compact; NULL there replaces the archive. */
    const struct epochfs_options *options;
    const struct tree_setup *setup;
    int (*found)(void *context, struct audit_finding *finding);
    void *context;
    bool drop_source; /* For compact. */
    bool replaces;    /* For sync: whole, whatever the copy holds. */

    struct epochfs_verdict verdict; /* Result. */
    struct epochfs_synced *synced;  /* That of sync, which starts zeroed. */
};

/* These four open the archive themselves. */
int audit_verify(struct audit_request *request);
int audit_repair(struct audit_request *request);
/* It salvages if the set-up says so. */
int audit_compact(struct audit_request *request);
int audit_sync(struct audit_request *request);

/* These two work on an open tree, and call back with no lock held. */
int audit_usage(struct tree *tree, struct epochfs_usage *usage, epochfs_save_fn *each,
                void *context);
int audit_events(struct tree *tree, epochfs_event_fn *each, void *context);
