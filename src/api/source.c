/* Calls that record the source of a run. */
#include "api/handle.h"
#include "source/collect.h"
#include "source/record.h"

int handle_record_source(void *scan, struct epochfs *fs)
{
    return source_record(scan, fs->tree);
}

int epochfs_source_record(struct epochfs *fs, const char *root, const char *const *command,
                          unsigned flags, epochfs_problem_fn *each, void *context)
{
    struct source_scan scan = {command, fs->archive, .problem = each, .context = context};

    if (flags)
        return fail(-EINVAL, "these flags need a newer libepochfs");
    int error = source_find(&scan, root);
    if (error)
        error_set("%s: %s", root, error_text());
    else
        error = source_record(&scan, fs->tree);
    name_list_free(&scan.files);
    return error;
}

int epochfs_source_begin(struct epochfs *fs, const char *const *command, const char *commit,
                         struct epochfs_source **source)
{
    return source_begin(fs->tree, command, commit, source);
}
