#include "api/options.h"

#include "base/error.h"
#include "base/units.h"

void options_default(struct epochfs_options *options)
{
    epochfs_options_init(options);
    options->delta = EPOCHFS_DELTA_AUTO;
}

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

static int set_switch(void *target, struct option_given given)
{
    struct epochfs_options *options = target;

    options->read_only |= strcmp(given.name, "ro") == 0;
    options->atomic_saves |= strcmp(given.name, "atomic_saves") == 0;
    options->list_views |= strcmp(given.name, "list_views") == 0;
    options->local_lock |= strcmp(given.name, "local_lock") == 0;
    return 0;
}

static int set_at(void *target, struct option_given given)
{
    struct epochfs_options *options = target;

    options->read_only = true;
    options->at_commit = 0;
    options->at_time = 0;
    if (!is_number(given.value))
        return parse_time(given.value, &options->at_time);
    int error = parse_count(given.value, INT64_MAX, &options->at_commit);
    return error || options->at_commit ? error : fail(-EINVAL, "commits count from 1");
}

static int set_delta(void *target, struct option_given given)
{
    struct epochfs_options *options = target;

    if (strcmp(given.value, "auto") != 0)
        return parse_unsigned(given.value, EPOCHFS_DELTA_MAX, &options->delta);
    options->delta = EPOCHFS_DELTA_AUTO;
    return 0;
}

static int set_compress(void *target, struct option_given given)
{
    struct epochfs_options *options = target;

    options->compress = strcmp(given.value, "yes") == 0;
    if (!options->compress && strcmp(given.value, "no") != 0)
        return fail(-EINVAL, "'%s' is neither yes nor no", given.value);
    return 0;
}

static int set_parity(void *target, struct option_given given)
{
    struct epochfs_options *options = target;

    return parse_count(given.value, EPOCHFS_PARITY_MAX, &options->parity);
}

static int set_cache(void *target, struct option_given given)
{
    struct epochfs_options *options = target;

    return parse_size(given.value, &options->cache);
}

static int set_threads(void *target, struct option_given given)
{
    struct epochfs_options *options = target;

    return parse_unsigned(given.value, THREADS_MAX, &options->threads);
}

static int set_history(void *target, struct option_given given)
{
    struct epochfs_options *options = target;
    uint64_t keep;

    if (!is_number(given.value))
        return parse_age(given.value, &options->history.seconds);
    int error = parse_count(given.value, INT32_MAX, &keep);
    options->history.keep = (int64_t)keep;
    return error;
}

const struct option_spec library_options[] = {
    {"ro", NULL, FOR_MOUNTS, set_switch, "only read, and follow another process's writes"},
    {"at", "COMMIT|TIME", FOR_PAST, set_at, "show the archive as it was then, read-only"},
    {"delta", "HOPS", FOR_CODING, set_delta,
     "longest chain of deltas (default auto; 0 is fastest)"},
    {"compress", "no", FOR_CODING, set_compress, "store bytes as they come"},
    {"parity", "PERCENT", FOR_CODING | FOR_CHANGING, set_parity,
     "parity to repair damage with (default 2; 0 for none)"},
    {"cache", "SIZE", FOR_WORKING, set_cache, "memory for decoded chunks, such as 512M"},
    {"threads", "N", FOR_WORKING, set_threads, "workers (default: one per processor, up to 64)"},
    {"history", "N|AGE", FOR_SAVING, set_history, "keep only so many old saves, or for so long"},
    {"atomic_saves", NULL, FOR_SAVING, set_switch, "an unfinished save leaves the old file as is"},
    {"list_views", NULL, FOR_VIEWS, set_switch, "list .epochs, .tensors and .history in the root"},
    {"local_lock", NULL, FOR_CODING | FOR_CHANGING | FOR_LOCKING, set_switch,
     "write even if other machines cannot see the lock"},
};
const size_t library_option_count = COUNT_OF(library_options);

int option_apply(const struct option_spec *spec, void *target, struct option_given given)
{
    if (spec->value && (!given.value || !given.value[0]))
        return fail(-EINVAL, "%s needs a value: %s=%s", given.name, given.name, spec->value);
    if (!spec->value && given.value)
        return fail(-EINVAL, "%s takes no value", given.name);
    int error = spec->set(target, given);
    return error ? fail(error, "%s: %s", given.name, error_text()) : 0;
}

int options_split(const char *list, option_fn *each, void *target)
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
        char *value = option, *name = strsep(&value, "=");
        error = size ? each(target, (struct option_given){name, value}) : 0;
    }
    return error;
}

static int set_by_name(void *options, struct option_given given)
{
    for (size_t i = 0; i < library_option_count; i++)
        if (strcmp(library_options[i].name, given.name) == 0)
            return option_apply(&library_options[i], options, given);
    return fail(-EINVAL, "unknown option '%s'", given.name);
}

int epochfs_options_parse(struct epochfs_options *options, const char *list)
{
    struct epochfs_options parsed = *options;
    int error = options_split(list, set_by_name, &parsed);

    if (!error)
        *options = parsed;
    return error;
}
