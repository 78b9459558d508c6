/* What -o takes: the library's options, and those that only the command line has. */
#include "base/text.h"
#include "cli/cli.h"
#include "saves/fields.h"

static int set_log(void *target, struct option_given given)
{
    struct settings *settings = target;

    snprintf(settings->log, sizeof settings->log, "%s", given.value);
    return 0;
}

static int set_pattern(void *target, struct option_given given)
{
    struct settings *settings = target;
    const char *pattern = strcmp(given.value, "none") ? given.value : "";

    snprintf(settings->pattern, sizeof settings->pattern, "%s", pattern);
    settings->has_pattern = true;
    return pattern_check(pattern);
}

int settings_apply(const struct settings *settings, struct epochfs *fs)
{
    return settings->has_pattern ? epochfs_set_pattern(fs, settings->pattern) : 0;
}

static int pass_on(void *target, struct option_given given)
{
    struct settings *settings = target;
    size_t used = strlen(settings->fuse), room = sizeof settings->fuse - used;
    int size = snprintf(settings->fuse + used, room, "%s%s%s%s", used ? "," : "", given.name,
                        given.value ? "=" : "", given.value ? given.value : "");

    settings->shared |= strcmp(given.name, "allow_other") == 0;
    return (size_t)size < room ? 0 : fail(-EINVAL, "the options for FUSE are too long");
}

static int set_max_read(void *target, struct option_given given)
{
    struct settings *settings = target;
    int error = parse_count(given.value, INT32_MAX, &settings->max_read);

    return error ? error : pass_on(settings, given);
}

static int ignore(void *target, struct option_given given)
{
    (void)target, (void)given;
    return 0;
}

static const struct option_spec command_options[] = {
    {"pattern", "NAME", FOR_NAMING, set_pattern, "how to read names, such as G_{step}.pth"},
    {"log", "FILE", FOR_MOUNTS, set_log, "append the daemon's messages to FILE"},
    {"allow_other", NULL, FOR_MOUNTS, pass_on, "let other users in, as file modes permit"},
    {"allow_root", NULL, FOR_MOUNTS, pass_on, "let root in"},
    {"noexec", NULL, FOR_MOUNTS, pass_on, "let no program run from the mount"},

    {"max_read", "N", FOR_MOUNTS, set_max_read, NULL},
    {"auto_unmount", NULL, FOR_MOUNTS, pass_on, NULL},
    {"debug", NULL, FOR_MOUNTS, pass_on, NULL},
    {"exec", NULL, FOR_MOUNTS, pass_on, NULL},
    {"sync", NULL, FOR_MOUNTS, pass_on, NULL},
    {"async", NULL, FOR_MOUNTS, pass_on, NULL},
    {"dirsync", NULL, FOR_MOUNTS, pass_on, NULL},
    {"noatime", NULL, FOR_MOUNTS, pass_on, NULL},
    {"context", "LABEL", FOR_MOUNTS, pass_on, NULL},
    {"fscontext", "LABEL", FOR_MOUNTS, pass_on, NULL},
    {"defcontext", "LABEL", FOR_MOUNTS, pass_on, NULL},
    {"rootcontext", "LABEL", FOR_MOUNTS, pass_on, NULL},
    {"fsname", "NAME", FOR_MOUNTS, ignore, NULL},
    {"subtype", "NAME", FOR_MOUNTS, ignore, NULL},
    {"comment", "TEXT", FOR_MOUNTS, ignore, NULL},
};

/* Options that only mount(8) acts on, and those that cannot change how epochfs is mounted. */
static bool is_without_effect(const char *name)
{
    static const char *const names[] = {
        "rw",     "defaults", "auto",     "noauto",      "user",     "users",
        "nouser", "owner",    "group",    "nofail",      "_netdev",  "atime",
        "suid",   "nosuid",   "relatime", "norelatime",  "diratime", "nodiratime",
        "dev",    "nodev",    "lazytime", "strictatime", "nonempty", "default_permissions",
    };

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(names[i], name) == 0)
            return true;
    return strncasecmp(name, "x-", 2) == 0;
}

/* The two tables as one. NULL past its end. */
static const struct option_spec *spec_at(size_t index)
{
    if (index < library_option_count)
        return &library_options[index];
    index -= library_option_count;
    return index < COUNT_OF(command_options) ? &command_options[index] : NULL;
}

int settings_take(void *context, struct option_given given)
{
    struct call *call = context;
    unsigned groups = call->command->settings;
    struct guess guess = {.typed = given.name};
    const struct option_spec *spec;
    size_t i = 0;

    for (; (spec = spec_at(i)) && strcmp(spec->name, given.name) != 0; i++)
        if (spec->group & groups)
            guess_offer(&guess, spec->name);
    if (!spec && groups & FOR_MOUNTS && is_without_effect(given.name))
        return 0;
    if (!spec)
        return guess_refuse(&guess, "option", "-o ", "");
    if (!(spec->group & groups))
        return fail(-EINVAL, "-o %s does not apply to this command", given.name);
    void *target = i < library_option_count ? (void *)&call->settings.options : &call->settings;
    int error = option_apply(spec, target, given);
    return error ? fail(error, "-o %s", error_text()) : 0;
}

void settings_print_help(unsigned groups)
{
    const struct option_spec *spec;
    char form[32];

    for (size_t i = 0; (spec = spec_at(i)); i++) {
        snprintf(form, sizeof form, "%s%s%s", spec->name, spec->value ? "=" : "",
                 spec->value ? spec->value : "");
        if (spec->help && spec->group & groups)
            printf("  %-22s %s\n", form, spec->help);
    }
}

void settings_complete(unsigned groups, const char *typed)
{
    const char *comma = strrchr(typed, ','), *last = comma ? comma + 1 : typed;
    const struct option_spec *spec;

    for (size_t i = 0; (spec = spec_at(i)); i++)
        if (spec->help && spec->group & groups && text_starts_with(spec->name, last))
            printf("%.*s%s%s\n", (int)(last - typed), typed, spec->name, spec->value ? "=" : "");
}
