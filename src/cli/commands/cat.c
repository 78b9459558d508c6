#include "copy/export.h"
#include "base/path.h"

#include <unistd.h>

static int cat_path(struct epochfs *fs, const char *path)
{
    struct epochfs_stat stat;
    struct progress progress;
    int error = epochfs_resolve(fs, path, true, &stat);

    if (error)
        return error;
    progress_begin(&progress, "Reading", stat.size);
    /* Anything but a file may be showing the bytes on the same terminal. */
    progress.enabled &= lseek(STDOUT_FILENO, 0, SEEK_CUR) >= 0;
    if (S_ISREG(stat.mode))
        error = extract_file(fs, &stat, STDOUT_FILENO, false, &progress);
    else if (S_ISDIR(stat.mode))
        error = fail(-EISDIR, "it is a folder; list it with 'epochfs ls'");
    else
        error = fail(-EINVAL, "it is not a regular file");
    progress_end(&progress);
    epochfs_forget(fs, stat.node, 1);
    return error;
}

static int cat_run(const struct call *call)
{
    struct stat archive, output;
    struct epochfs *fs;
    int status = STATUS_OK;

    if (stat(call->operands[0], &archive) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
        same_file(&archive, &output)) {
        say("%s is also the output; send that elsewhere", call->operands[0]);
        return STATUS_FAILED;
    }
    if (archive_open_to_read(call, &fs))
        return report(NULL);
    for (int i = 1; i < call->count; i++)
        if (cat_path(fs, call->operands[i]))
            status = report(call->operands[i]);
    return archive_close(fs, status);
}

const struct command command_cat = {
    .name = "cat",
    .usage = "[-o OPTS] ARCHIVE PATH...",
    .summary = "write files to standard output",
    .description = "Writes each PATH to standard output, without mounting. A PATH may lie in one\n"
                   "of the views: .epochs, .tensors or .history.\n",
    .example = "  epochfs cat run.epochs .tensors/epoch3.pt/meta.json\n",
    .flags = {FLAG_OPTIONS},
    .settings = FOR_READING,
    .least = 2,
    .most = OPERANDS_ANY,
    .run = cat_run,
};
