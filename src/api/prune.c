/* Calls about an archive's space and its past. */
#include "prune/prune.h"
#include "api/handle.h"

int epochfs_usage(struct epochfs *fs, struct epochfs_usage *usage, epochfs_save_fn *each,
                  void *context)
{
    return audit_usage(fs->tree, usage, each, context);
}

int epochfs_log(struct epochfs *fs, epochfs_event_fn *each, void *context)
{
    return audit_events(fs->tree, each, context);
}

int epochfs_prune(struct epochfs *fs, const struct epochfs_retention *retention, unsigned flags,
                  struct epochfs_pruned *pruned, epochfs_save_fn *each, void *context)
{
    *pruned = (struct epochfs_pruned){0};
    if (flags & ~(unsigned)EPOCHFS_DRY_RUN)
        return fail(-EINVAL, "these flags need a newer libepochfs");
    if (retention->keep < -1 || retention->seconds < -1)
        return fail(-EINVAL, "a limit on history is at least 0, or -1 for none");
    return prune_by_retention(fs->tree, retention, flags & EPOCHFS_DRY_RUN, pruned, each, context);
}
