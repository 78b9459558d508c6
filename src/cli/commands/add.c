/* Decides where each source goes. adder.c copies it there. */
#include "copy/import.h"

/* Without a name in `place`, the source keeps its own. */
static int add_source(struct adder *adder, const char *source, struct place place)
{
    char name[NAME_MAX + 1];

    if (strcmp(source, "-") == 0)
        return adder_take_input(adder, place);
    trail_cut(&adder->path, 0);
    int error = trail_push(&adder->path, source);
    if (!error && !place.name[0]) {
        error = path_last_name(source, name);
        place.name = name;
    }
    return error ? error : adder_take(adder, place);
}

/* Makes the folders that `to` needs. Its last name goes to `place` if a lone source takes it. */
static int find_place(struct adder *adder, char *to, bool lone, struct place *place)
{
    struct epochfs_stat stat;
    int error = 0;

    *place = (struct place){EPOCHFS_ROOT, ""};
    if (epochfs_resolve(adder->fs, to, true, &stat) == 0 && S_ISDIR(stat.mode)) {
        place->folder = stat.node;
        return 0;
    }
    while (to && !error) {
        const char *name = strsep(&to, "/");
        if (strcmp(name, "..") == 0)
            error = fail(-EINVAL, "--to cannot hold \"..\"");
        else if (!name[0] || strcmp(name, ".") == 0)
            continue;
        else if (!to && lone)
            place->name = name;
        else
            error = adder_enter(adder, (struct place){place->folder, name}, &place->folder);
    }
    return error;
}

static void add_all(struct adder *adder, const struct call *call, const char *to)
{
    struct trail names = {0};
    struct place place;
    int error = stat(call->operands[0], &adder->archive) ? fail_errno() : trail_push(&names, to);

    if (!error)
        error = find_place(adder, names.text, call->count == 2, &place);
    if (error) {
        adder_failed(adder, to, error);
        return;
    }
    for (int i = 1; i < call->count && !adder->stopped; i++) {
        const char *source = call->operands[i];
        error = add_source(adder, source, place);
        if (error)
            adder_failed(adder, strcmp(source, "-") == 0 ? "standard input" : source, error);
    }
}

/* Looks before the archive is made. `total` is the bytes to come, or 0 if that is not known. */
static int check_sources(const struct call *call, uint64_t *total)
{
    bool known = true;

    for (int i = 1; i < call->count; i++) {
        struct stat source = {0};
        bool is_input = strcmp(call->operands[i], "-") == 0;
        if (is_input && (call->count > 2 || !call_flag(call, "to")))
            return usage_error(call->command, "\"-\" must be the only source, named by --to PATH");
        if (!is_input && lstat(call->operands[i], &source))
            return fail_errno(), report(call->operands[i]);
        known &= S_ISREG(source.st_mode);
        *total = known ? *total + (uint64_t)source.st_size : 0;
    }
    return STATUS_OK;
}

static int add_run(const struct call *call)
{
    const char *to = call_flag(call, "to");
    struct epochfs_options options = call->settings.options;
    struct adder adder;
    uint64_t total = 0;
    int status = check_sources(call, &total);

    if (status != STATUS_OK)
        return status;
    options.create = true;
    if (adder_init(&adder) || archive_open(call->operands[0], &options, &adder.fs)) {
        status = report(NULL);
    } else {
        progress_begin(&adder.progress, "Adding", total);
        add_all(&adder, call, to ? to : "/");
        status = archive_close(adder.fs, adder.status);
        progress_end(&adder.progress);
    }
    adder_free(&adder);
    return status;
}

const struct command command_add = {
    .name = "add",
    .usage = "[-o OPTS] [--to PATH] ARCHIVE SOURCE...",
    .summary = "copy files or folders into an archive",
    .description = "Copies each SOURCE into ARCHIVE as cp -a would, without mounting, and makes\n"
                   "ARCHIVE if it is missing. \"-\" is standard input, and needs --to.\n",
    .example = "  epochfs add --to run1/ run.epochs checkpoints/*.pt\n",
    .flags = {{0, "to", "PATH", "the folder to copy into, or one source's new name"}, FLAG_OPTIONS},
    .settings = FOR_WRITING,
    .least = 2,
    .most = OPERANDS_ANY,
    .run = add_run,
};
