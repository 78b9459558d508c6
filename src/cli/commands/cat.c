/* `epochfs cat`: writes files of an archive to standard output. */
#include "cli/cli.h"

static int cat_read(const struct call *call, struct epochfs *fs)
{
    struct progress progress;
    int status = STATUS_OK;

    for (int i = 1; i < call->count; i++) {
        struct epochfs_copy_options copy = progress_begin_copy(&progress, "Reading");
        /* Output that is not a file may end up on the terminal that shows the progress. */
        progress.enabled &= lseek(STDOUT_FILENO, 0, SEEK_CUR) >= 0;
        if (epochfs_export_fd(fs, call->operands[i], STDOUT_FILENO, &copy))
            status = STATUS_FAILED;
        progress_end(&progress);
    }
    return status;
}

static int cat_run(const struct call *call)
{
    struct stat archive, output;

    if (stat(call->operands[0], &archive) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
        same_file(&archive, &output)) {
        say("%s is also the output; send that elsewhere", call->operands[0]);
        return STATUS_FAILED;
    }
    return archive_read(call, cat_read);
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
