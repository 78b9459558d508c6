/* epochfs_diff() and epochfs_compare(): resolve the two paths, and hand them to diff/. */
#include "api/diff.h"

static int operand_open_path(struct epochfs *fs, const char *path,
                             struct opened_checkpoint *operand)
{
    struct epochfs_stat stat;
    int error = handle_resolve_parsed(fs, path, &stat);

    if (!error) {
        error = opened_open(fs->views, stat.node, OPENED_TO_COMPARE, operand);
        epochfs_forget(fs, stat.node, 1);
    }
    return error ? fail(error, "%s: %s", path, error_text()) : 0;
}

bool path_is_checkpoint(struct epochfs *fs, const char *path)
{
    struct opened_checkpoint operand = {0};
    int error = operand_open_path(fs, path, &operand);

    opened_close(&operand);
    return !error;
}

int checkpoints_compare(struct epochfs *fs, const char *const paths[2],
                        const struct diff_request *request)
{
    struct opened_checkpoint operands[2] = {{0}};
    int result = 0;

    for (int side = 0; side < 2 && !result; side++) {
        result = operand_open_path(fs, paths[side], &operands[side]);
        const char *flaw = result ? NULL : checkpoint_flaw(operands[side].checkpoint);
        if (flaw)
            warner_say(&fs->warner, "%s is incomplete: %s", paths[side], flaw);
    }
    if (!result)
        result = diff_operands(operands, request);
    opened_close(&operands[0]);
    opened_close(&operands[1]);
    return result;
}

/* An opened checkpoint is a folder too, but is compared as a checkpoint. */
static bool holds_files(struct epochfs *fs, const char *path)
{
    struct epochfs_stat stat;

    if (epochfs_resolve(fs, path, true, &stat))
        return false;
    bool result = S_ISDIR(stat.mode) && !handle_is_derived(fs, stat.node);
    epochfs_forget(fs, stat.node, 1);
    return result;
}

int epochfs_compare(struct epochfs *fs, const char *first, const char *second, unsigned flags,
                    epochfs_compare_fn *each, void *context)
{
    const struct diff_request request = {flags & EPOCHFS_MATCH, each, .context = context};
    const char *const paths[2] = {first, second};
    bool folders[2] = {holds_files(fs, first), holds_files(fs, second)};

    if (flags & ~(unsigned)EPOCHFS_MATCH)
        return fail(-EINVAL, "these flags need a newer libepochfs");
    if (folders[0] && folders[1])
        return folders_compare(fs, paths, &request);
    /* Beside a folder, it is more likely the other path that is mistyped. */
    if (folders[0] && !path_is_checkpoint(fs, second))
        return checkpoints_compare(fs, (const char *[]){second, first}, &request);
    return checkpoints_compare(fs, paths, &request);
}

struct diff_callback {
    epochfs_diff_fn *each;
    void *context;
};

static int difference_report(void *context, const struct epochfs_comparison *comparison)
{
    const struct diff_callback *callback = context;

    return callback->each(callback->context, &comparison->difference);
}

int epochfs_diff(struct epochfs *fs, const char *first, const char *second, epochfs_diff_fn *each,
                 void *context)
{
    struct diff_request request = {.each = difference_report,
                                   .context = &(struct diff_callback){each, context}};

    return checkpoints_compare(fs, (const char *[]){first, second}, &request);
}
