/* epochfs_diff(): resolves the two paths, and hands them to diff/. */
#include "diff/diff.h"

#include "api/handle.h"

static int operand_open_path(struct epochfs *fs, const char *path, struct diff_operand *operand)
{
    struct buffer opened = {0};
    struct epochfs_stat stat;
    int error = epochfs_resolve(fs, path, true, &stat);

    /* The same path under .tensors gives the committed version of a written file, parsed. */
    if (!error && !views_own(stat.node)) {
        epochfs_forget(fs, stat.node, 1);
        buffer_printf(&opened, ".tensors/%s", path);
        error = buffer_status(&opened);
        if (!error)
            error = epochfs_resolve(fs, (const char *)opened.data, true, &stat);
        buffer_free(&opened);
    }
    if (!error) {
        error = diff_operand_open(fs->views, stat.node, operand);
        epochfs_forget(fs, stat.node, 1);
    }
    if (error)
        return fail(error, "%s: %s", path, error_text());
    const char *flaw = checkpoint_flaw(operand->checkpoint);
    if (flaw)
        warner_say(&fs->warner, "%s is incomplete: %s", path, flaw);
    return 0;
}

int epochfs_diff(struct epochfs *fs, const char *first, const char *second, epochfs_diff_fn *each,
                 void *context)
{
    struct diff_operand operands[2] = {{0}};
    int result = operand_open_path(fs, first, &operands[0]);

    if (!result)
        result = operand_open_path(fs, second, &operands[1]);
    if (!result)
        result = diff_operands(operands, each, context);
    diff_operand_close(&operands[0]);
    diff_operand_close(&operands[1]);
    return result;
}
