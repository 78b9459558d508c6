/* `epochfs compact`: rewrites or salvages an archive. */
#include "cli/cli.h"
#include "remote/remote.h"

#include <signal.h>

/* The file's size, less the holes that pruning made. Blocks reserved past the end do not count. */
static uint64_t disk_use(const char *path)
{
    struct stat status;
    void *file;

    if (path_is_url(path)) {
        if (io_url.open(&io_url, path, IO_READ, &file))
            return 0;
        uint64_t size = io_url.remote->stored(file);
        io_url.close(file);
        return size;
    }
    if (stat(path, &status))
        return 0;
    return min_u64((uint64_t)status.st_size, (uint64_t)status.st_blocks * S_BLKSIZE);
}

static void original_tell(const char *path)
{
    char real[PATH_MAX];

    fputs("The original is kept as ", stdout);
    print_name(realpath(path, real) ? real : path);
    fputs(".damaged\n", stdout);
}

static int compact_run(const struct call *call)
{
    const char *path = call->operands[0], *new_path = call->operands[1];
    const char *made = new_path ? new_path : path;
    bool salvage = call_flag(call, "salvage");
    bool drop_source = call_flag(call, "drop-source");
    unsigned flags = (salvage ? EPOCHFS_SALVAGE : 0) | (drop_source ? EPOCHFS_DROP_SOURCE : 0);
    uint64_t before = disk_use(path);
    struct epochfs_verdict verdict;
    struct progress progress;

    signal(SIGXFSZ, SIG_IGN);
    struct epochfs_options options =
        progress_begin(&progress, "Compacting", call->settings.options);
    int error = epochfs_compact(path, new_path, &options, flags, salvage ? damage_print : NULL,
                                &progress, &verdict);
    progress_end(&progress);
    if (archive_explain_busy(path, error))
        return report(NULL);
    if (verdict.torn)
        printf("Left out the last %s, which were in no commit.\n", size_text(verdict.torn).text);
    print_name(made);
    printf(": %s, from %s\n", size_text(disk_use(made)).text, size_text(before).text);
    if (!new_path)
        grace_print(path);
    if (salvage && !new_path)
        original_tell(path);
    if (!verdict.losses)
        return STATUS_OK;
    fflush(stdout);
    say("%s is sound, but not everything could be saved; keep the list above", made);
    return STATUS_FAILED;
}

const struct command command_compact = {
    .name = "compact",
    .usage = "[-o OPTS] [--salvage] [--drop-source] ARCHIVE [NEW]",
    .summary = "rewrite an archive without what was pruned, or salvage one",
    .description =
        "Copies every file and version to a new archive, coded as the options say, and\n"
        "compares the copy with the original. It then becomes NEW, or without NEW takes\n"
        "the place of ARCHIVE in one step. The archive must not be mounted for writing.\n"
        "\n"
        "A damaged archive needs --salvage, which lists what it cannot save and then\n"
        "exits with 1. Without NEW it keeps the original as ARCHIVE.damaged.\n",
    .example = "  epochfs compact run.epochs\n"
               "  epochfs compact --drop-source run.epochs shared.epochs\n"
               "  epochfs compact --salvage run.epochs saved.epochs\n",
    .flags = {FLAG_OPTIONS,
              {0, "salvage", NULL, "copy what is readable of a damaged archive"},
              {0, "drop-source", NULL, "leave out the code and commands that `run` recorded"}},
    .settings = FOR_WORKING | FOR_CODING,
    .least = 1,
    .most = 2,
    .run = compact_run,
};
