#include "api/options.h"

#include "base/error.h"
#include "base/units.h"

#include <stdio.h>

enum { THREADS_MAX = 256 };

/* One option as it was given. */
struct given {
    const char *name;
    const char *value; /* NULL without one. */
};

struct setting {
    const char *name;
    const char *value; /* What help calls its value; NULL if it takes none. */
    unsigned group;
    int (*set)(struct settings *settings, struct given given);
    const char *help; /* NULL leaves it out of help and completion. */
};

static bool is_number(const char *text)
{
    return !text[strspn(text, "0123456789")];
}

static int parse_unsigned(const char *text, unsigned most, unsigned *result)
{
    uint64_t count;
    int error = parse_count(text, most, &count);

    *result = (unsigned)count;
    return error;
}

static int set_switch(struct settings *settings, struct given given)
{
    struct epochfs_options *options = &settings->options;

    options->read_only |= strcmp(given.name, "ro") == 0;
    options->atomic_saves |= strcmp(given.name, "atomic_saves") == 0;
    options->list_views |= strcmp(given.name, "list_views") == 0;
    options->local_lock |= strcmp(given.name, "local_lock") == 0;
    return 0;
}

static int set_at(struct settings *settings, struct given given)
{
    struct epochfs_options *options = &settings->options;

    options->read_only = true;
    options->at_commit = 0;
    options->at_time = 0;
    if (!is_number(given.value))
        return parse_time(given.value, &options->at_time);
    int error = parse_count(given.value, INT64_MAX, &options->at_commit);
    return error || options->at_commit ? error : fail(-EINVAL, "commits count from 1");
}

static int set_delta(struct settings *settings, struct given given)
{
    return parse_unsigned(given.value, EPOCHFS_DELTA_MAX, &settings->options.delta);
}

static int set_compress(struct settings *settings, struct given given)
{
    settings->options.compress = strcmp(given.value, "yes") == 0;
    if (!settings->options.compress && strcmp(given.value, "no") != 0)
        return fail(-EINVAL, "'%s' is neither yes nor no", given.value);
    return 0;
}

static int set_cache(struct settings *settings, struct given given)
{
    return parse_size(given.value, &settings->options.cache);
}

static int set_threads(struct settings *settings, struct given given)
{
    return parse_unsigned(given.value, THREADS_MAX, &settings->options.threads);
}

static int set_history(struct settings *settings, struct given given)
{
    uint64_t keep;

    if (!is_number(given.value))
        return parse_age(given.value, &settings->options.history.seconds);
    int error = parse_count(given.value, INT32_MAX, &keep);
    settings->options.history.keep = (int64_t)keep;
    return error;
}

static int set_log(struct settings *settings, struct given given)
{
    snprintf(settings->log, sizeof settings->log, "%s", given.value);
    return 0;
}

static int pass_on(struct settings *settings, struct given given)
{
    size_t used = strlen(settings->fuse), room = sizeof settings->fuse - used;
    int size = snprintf(settings->fuse + used, room, "%s%s%s%s", used ? "," : "", given.name,
                        given.value ? "=" : "", given.value ? given.value : "");

    return (size_t)size < room ? 0 : fail(-EINVAL, "the options for FUSE are too long");
}

static int set_max_read(struct settings *settings, struct given given)
{
    int error = parse_unsigned(given.value, INT32_MAX, &settings->max_read);

    return error ? error : pass_on(settings, given);
}

static int set_shared(struct settings *settings, struct given given)
{
    settings->shared = true;
    return pass_on(settings, given);
}

static int ignore(struct settings *settings, struct given given)
{
    (void)settings, (void)given;
    return 0;
}

static const struct setting table[] = {
    {"ro", NULL, FOR_MOUNTS, set_switch, "only read, and follow another process's writes"},
    {"at", "COMMIT|TIME", FOR_PAST, set_at, "show the archive as it was then, read-only"},
    {"delta", "HOPS", FOR_CODING, set_delta, "longest chain of deltas (default 4; 0 is fastest)"},
    {"compress", "no", FOR_CODING, set_compress, "store bytes as they come"},
    {"cache", "SIZE", FOR_WORKING, set_cache, "memory for decoded chunks, such as 512M"},
    {"threads", "N", FOR_WORKING, set_threads, "workers (default: one per processor, up to 8)"},
    {"history", "N|AGE", FOR_SAVING, set_history, "keep only so many old saves, or for so long"},
    {"atomic_saves", NULL, FOR_SAVING, set_switch, "an unfinished save leaves the old file as is"},
    {"list_views", NULL, FOR_VIEWS, set_switch, "list .epochs, .tensors and .history in the root"},
    {"local_lock", NULL, FOR_CODING | FOR_LOCKING, set_switch,
     "write even if other machines cannot see the lock"},
    {"log", "FILE", FOR_MOUNTS, set_log, "append the daemon's messages to FILE"},
    {"allow_other", NULL, FOR_MOUNTS, set_shared, "let other users in, as file modes permit"},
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

/* What mount(8) adds or keeps for itself, and what every mount has or lacks whatever is asked. */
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

void settings_init(struct settings *settings)
{
    *settings = (struct settings){0};
    epochfs_options_init(&settings->options);
}

static int setting_apply(struct settings *settings, const struct setting *setting,
                         struct given given, unsigned groups)
{
    if (!(setting->group & groups))
        return fail(-EINVAL, "-o %s does not apply to this command", given.name);
    if (setting->value && (!given.value || !given.value[0]))
        return fail(-EINVAL, "-o %s needs a value: %s=%s", given.name, given.name, setting->value);
    if (!setting->value && given.value)
        return fail(-EINVAL, "-o %s takes no value", given.name);
    int error = setting->set(settings, given);
    return error ? fail(error, "-o %s: %s", given.name, error_text()) : 0;
}

static int settings_take(struct settings *settings, char *option, unsigned groups)
{
    struct given given = {.name = strsep(&option, "=")};
    struct guess guess = {.typed = given.name};

    given.value = option;
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        if (strcmp(table[i].name, given.name) == 0)
            return setting_apply(settings, &table[i], given, groups);
        if (table[i].group & groups)
            guess_offer(&guess, table[i].name);
    }
    if (groups & FOR_MOUNTS && is_without_effect(given.name))
        return 0;
    if (guess.best)
        return fail(-EINVAL, "unknown option '-o %s'; did you mean '%s'?", given.name, guess.best);
    return fail(-EINVAL, "unknown option '-o %s'", given.name);
}

int settings_parse(struct settings *settings, const char *list, unsigned groups)
{
    char option[PATH_MAX];
    int error = 0;

    while (*list && !error) {
        size_t size = 0;
        for (; *list && *list != ','; list++) {
            if (size + 1 == sizeof option)
                return fail(-EINVAL, "an option is longer than %zu bytes", size);
            list += list[0] == '\\' && list[1];
            option[size++] = *list;
        }
        list += *list == ',';
        option[size] = '\0';
        error = size ? settings_take(settings, option, groups) : 0;
    }
    return error;
}

void settings_print_help(unsigned groups)
{
    for (const struct setting *setting = table; setting < table + COUNT_OF(table); setting++) {
        char form[32];
        if (!setting->help || !(setting->group & groups))
            continue;
        snprintf(form, sizeof form, "%s%s%s", setting->name, setting->value ? "=" : "",
                 setting->value ? setting->value : "");
        printf("  %-22s %s\n", form, setting->help);
    }
}

void settings_complete(unsigned groups, const char *typed)
{
    const char *comma = strrchr(typed, ','), *last = comma ? comma + 1 : typed;

    for (const struct setting *setting = table; setting < table + COUNT_OF(table); setting++)
        if (setting->help && setting->group & groups &&
            strncmp(setting->name, last, strlen(last)) == 0)
            printf("%.*s%s%s\n", (int)(last - typed), typed, setting->name,
                   setting->value ? "=" : "");
}
