/* `epochfs log`: prints what each commit changed. */
#include "cli/cli.h"

static const char *const action_names[] = {
    [EPOCHFS_LOG_ADDED] = "added",     [EPOCHFS_LOG_REPLACED] = "replaced",
    [EPOCHFS_LOG_WRITTEN] = "written", [EPOCHFS_LOG_RENAMED] = "renamed",
    [EPOCHFS_LOG_REMOVED] = "removed", [EPOCHFS_LOG_TOUCHED] = "touched",
    [EPOCHFS_LOG_PARKED] = "parked",   [EPOCHFS_LOG_PRUNED] = "pruned",
    [EPOCHFS_LOG_THINNED] = "thinned",
};

static int show_json(void *list, const struct epochfs_event *event)
{
    bool file = S_ISREG(event->type);

    return json_list_add(
        list, json_pack("{sI sf ss so so ss so so}", "commit", (json_int_t)event->commit, "time",
                        (double)event->time / NANOSECONDS, "action", action_names[event->action],
                        "path", json_name(event->path), "from", json_name(event->from), "type",
                        type_name(event->type), "version",
                        file ? json_integer((json_int_t)event->number) : json_null(), "size",
                        file ? json_integer((json_int_t)event->size) : json_null()));
}

static int show_text(void *context, const struct epochfs_event *event)
{
    const char *slash = S_ISDIR(event->type) ? "/" : "";

    (void)context;
    printf("%6" PRIu64 "  %s  %-8s  ", event->commit, time_text(event->time / NANOSECONDS).text,
           action_names[event->action]);
    if (event->from) {
        print_name(event->from);
        printf("%s -> ", slash);
    }
    print_name(event->path);
    if (S_ISREG(event->type))
        printf(" (version %" PRIu64 ", %s)", event->number, size_text(event->size).text);
    puts(slash);
    return 0;
}

static int log_read(const struct call *call, struct epochfs *fs)
{
    bool json = call_flag(call, "json");
    struct json_list list = {0};
    int error = epochfs_log(fs, json ? show_json : show_text, &list);

    if (json)
        json_list_end(&list);
    return error ? report(NULL) : STATUS_OK;
}

const struct command command_log = {
    .name = "log",
    .usage = "[--json] ARCHIVE",
    .summary = "list what changed, commit by commit",
    .description =
        "Prints a line for each change, oldest first: the commit's number and time, and\n"
        "what happened to which path. Give a number to `-o at=` to see the archive as it\n"
        "was just after that commit.\n",
    .example = "  epochfs log run.epochs | tail\n"
               "  epochfs mount -o at=120 run.epochs past\n",
    .flags = {FLAG_JSON},
    .least = 1,
    .most = 1,
    .read = log_read,
};
