/* Verify, repair, compact and sync. audit/ finds the damage, and the views give it the names that
 * users know. */
#include "api/handle.h"
#include "api/options.h"

struct damage_callback {
    epochfs_damage_fn *each;
    void *context;
};

static int finding_report(void *context, struct audit_finding *finding)
{
    const struct damage_callback *callback = context;

    return damage_report(finding, callback->each, callback->context);
}

int handle_audit(struct audit_request request, int (*run)(struct audit_request *request),
                 epochfs_damage_fn *each, void *context, struct epochfs_verdict *verdict)
{
    struct epochfs_options defaults;

    options_default(&defaults);
    if (!request.options)
        request.options = &defaults;
    request.found = each ? finding_report : NULL;
    request.context = &(struct damage_callback){each, context};
    int error = handle_check_options(request.options, 1);
    if (!error)
        error = run(&request);
    if (verdict)
        *verdict = request.verdict;
    return error;
}

int epochfs_verify(const char *path, const struct epochfs_options *options, epochfs_damage_fn *each,
                   void *context, struct epochfs_verdict *verdict)
{
    struct audit_request request = {path, .options = options, .setup = &(struct tree_setup){0}};

    return handle_audit(request, audit_verify, each, context, verdict);
}

int epochfs_repair(const char *path, const struct epochfs_options *options, epochfs_damage_fn *each,
                   void *context, struct epochfs_verdict *verdict)
{
    struct audit_request request = {path, .options = options, .setup = &(struct tree_setup){0}};

    return handle_audit(request, audit_repair, each, context, verdict);
}

int epochfs_compact(const char *path, const char *new_path, const struct epochfs_options *options,
                    unsigned flags, epochfs_damage_fn *each, void *context,
                    struct epochfs_verdict *verdict)
{
    struct tree_setup setup = {.salvage = flags & EPOCHFS_SALVAGE};
    struct audit_request request = {path, new_path, .options = options, .setup = &setup,
                                    .drop_source = flags & EPOCHFS_DROP_SOURCE};

    if (flags & ~(unsigned)(EPOCHFS_SALVAGE | EPOCHFS_DROP_SOURCE))
        return fail(-EINVAL, "these flags need a newer libepochfs");
    return handle_audit(request, audit_compact, each, context, verdict);
}

int epochfs_sync_copy(const char *from, const char *to, const struct epochfs_options *options,
                      unsigned flags, struct epochfs_synced *synced)
{
    struct epochfs_synced result = {0};
    struct audit_request request = {from,
                                    to,
                                    .options = options,
                                    .setup = &(struct tree_setup){0},
                                    .replaces = flags & EPOCHFS_REPLACE,
                                    .synced = &result};

    int error = flags & ~(unsigned)EPOCHFS_REPLACE
                    ? fail(-EINVAL, "these flags need a newer libepochfs")
                    : handle_audit(request, audit_sync, NULL, NULL, NULL);
    if (synced)
        *synced = result;
    return error;
}
