/* Which retired versions a retention lets go. */
#ifndef PRUNE_RETENTION_H
#define PRUNE_RETENTION_H

#include "tree/tree.h"

struct retention_choice {
    struct version_id *versions; /* In the order that prune_tree() wants. */
    size_t count;
    uint64_t kept;
    int64_t expiry; /* When age alone will doom another, in nanoseconds since 1970; or INT64_MAX. */
};

static inline bool retention_limits(const struct epochfs_retention *retention)
{
    return retention->keep >= 0 || retention->seconds >= 0;
}

/* `each`, if given, gets the doomed versions. The caller frees `choice->versions` in any case. */
int retention_choose(struct tree *tree, const struct epochfs_retention *retention,
                     struct retention_choice *choice, epochfs_save_fn *each, void *context);

#endif
