/* Verify and compact. audit/ finds the damage, and the views give it the names that users know. */
#include "audit/audit.h"

#include "api/handle.h"

struct damage_callback {
    epochfs_damage_fn *each;
    void *context;
};

static int finding_report(void *context, struct audit_finding *finding)
{
    const struct damage_callback *callback = context;

    return damage_report(finding, callback->each, callback->context);
}

static int audit_run(struct audit_request request, bool compact, const char *new_path,
                     struct damage_callback callback, struct epochfs_verdict *verdict)
{
    struct epochfs_options defaults;

    epochfs_options_init(&defaults);
    if (!request.options)
        request.options = &defaults;
    request.found = callback.each ? finding_report : NULL;
    request.context = &callback;
    int error = handle_check_options(request.options, 1);
    if (!error)
        error = compact ? audit_compact(&request, new_path) : audit_verify(&request);
    if (verdict)
        *verdict = request.verdict;
    return error;
}

int handle_verify(const char *path, const struct epochfs_options *options,
                  const struct tree_setup *setup, epochfs_damage_fn *each, void *context,
                  struct epochfs_verdict *verdict)
{
    return audit_run((struct audit_request){.path = path, .options = options, .setup = setup},
                     false, NULL, (struct damage_callback){each, context}, verdict);
}

int handle_compact(const char *path, const char *new_path, const struct epochfs_options *options,
                   const struct tree_setup *setup, epochfs_damage_fn *each, void *context,
                   struct epochfs_verdict *verdict)
{
    return audit_run((struct audit_request){.path = path, .options = options, .setup = setup}, true,
                     new_path, (struct damage_callback){each, context}, verdict);
}

int epochfs_verify(const char *path, const struct epochfs_options *options, epochfs_damage_fn *each,
                   void *context, struct epochfs_verdict *verdict)
{
    return handle_verify(path, options, &(struct tree_setup){0}, each, context, verdict);
}

int epochfs_compact(const char *path, const char *new_path, const struct epochfs_options *options,
                    unsigned flags, epochfs_damage_fn *each, void *context,
                    struct epochfs_verdict *verdict)
{
    struct tree_setup setup = {.salvage = flags & EPOCHFS_SALVAGE};

    if (flags & ~(unsigned)EPOCHFS_SALVAGE)
        return fail(-EINVAL, "these flags need a newer libepochfs");
    return handle_compact(path, new_path, options, &setup, each, context, verdict);
}
