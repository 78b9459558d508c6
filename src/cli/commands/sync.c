/* `epochfs sync`: brings a copy of an archive up to date. */
#include "base/url.h"
#include "cli/cli.h"

#include <signal.h>

static int sync_run(const struct call *call)
{
    const char *to = call->operands[1];
    unsigned flags = call_flag(call, "replace") ? EPOCHFS_REPLACE : 0;
    struct epochfs_synced synced;
    struct progress progress;
    char name[PATH_MAX];

    signal(SIGXFSZ, SIG_IGN);
    struct epochfs_options options = progress_begin(&progress, "Copying", call->settings.options);
    options.warn = warning_print;
    int error = epochfs_sync_copy(call->operands[0], to, &options, flags, &synced);
    progress_end(&progress);
    if (archive_explain_busy(to, error))
        return report(NULL);
    if (call_flag(call, "json"))
        return json_print(json_pack("{s:I, s:I, s:b}", "copied", (json_int_t)synced.copied,
                                    "commit", (json_int_t)synced.commit, "replaced",
                                    synced.replaced))
                   ? report(NULL)
                   : STATUS_OK;
    snprintf(name, sizeof name, "%s", to);
    url_redact(name);
    print_name(name);
    if (synced.copied)
        printf(": copied %s%s, up to commit %" PRIu64 "\n", size_text(synced.copied).text,
               synced.replaced ? " in place of what it had" : "", synced.commit);
    else
        puts(": it lacks nothing");
    return STATUS_OK;
}

const struct command command_sync = {
    .name = "sync",
    .usage = "[--replace] [-o OPTS] FROM TO",
    .summary = "copy what another copy of an archive lacks",
    .description =
        "Makes TO a copy of FROM, or adds what it lacks. Each is a file or a URL. FROM\n"
        "may be in use. What was pruned there is freed in TO too, and after a compact\n"
        "TO is replaced in one step. It is safe to interrupt, and refuses a TO that has\n"
        "changes of its own.\n",
    .example = "  epochfs sync run.epochs s3://bucket/run.epochs\n"
               "  epochfs sync s3://bucket/run.epochs /backup/run.epochs\n",
    .flags = {{0, "replace", NULL, "replace the archive TO whole, whatever it holds"},
              FLAG_JSON,
              FLAG_OPTIONS},
    .settings = FOR_LOCKING,
    .least = 2,
    .most = 2,
    .run = sync_run,
};
