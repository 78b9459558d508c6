#include "remote/settings.h"

#include "base/path.h"
#include "base/units.h"

#include <pwd.h>

#define SIZE_DEFAULT (UINT64_C(64) << 30)
#define SIZE_LEAST (32 * MIB)
#define SECONDS_MAX (INT64_C(366) * 86400)

enum { PATIENCE_SECONDS = 300, GRACE_SECONDS = 300 };

const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static int age_read(const char *name, int64_t *seconds)
{
    if (variable(name) && parse_age(variable(name), seconds))
        return fail(-EINVAL, "%s: %s", name, error_text());
    return *seconds > SECONDS_MAX ? fail(-EINVAL, "%s may be at most a year", name) : 0;
}

static int size_read(const char *name, uint64_t *bytes)
{
    if (variable(name) && parse_size(variable(name), bytes))
        return fail(-EINVAL, "%s: %s", name, error_text());
    if (*bytes < SIZE_LEAST)
        return fail(-EINVAL, "%s must be at least %s", name, size_text(SIZE_LEAST).text);
    return 0;
}

int remote_settings_read(struct remote_settings *settings)
{
    *settings =
        (struct remote_settings){PATIENCE_SECONDS, GRACE_SECONDS, SIZE_DEFAULT, SIZE_DEFAULT};
    int error = age_read("EPOCHFS_PATIENCE", &settings->patience);
    if (!error)
        error = age_read("EPOCHFS_GRACE", &settings->grace);
    if (!error)
        error = size_read("EPOCHFS_SPOOL_SIZE", &settings->spool_size);
    if (!error)
        error = size_read("EPOCHFS_CACHE_SIZE", &settings->cache_size);
    settings->patience *= error ? 0 : NANOSECONDS;
    return error;
}

int home_path(const char *name, const char *fallback, const char *rest, char path[PATH_MAX])
{
    const char *base = variable(name), *home = variable("HOME");
    struct path_buffer joined = {0};
    struct passwd entry, *user = NULL;
    char strings[4096];

    if (!base && !home && !getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user) && user)
        home = user->pw_dir;
    if (!base && !home)
        return fail(-EINVAL, "this user has no home folder; set %s", name);
    int error = path_push(&joined, base ? base : home);
    if (!error && !base)
        error = path_push(&joined, fallback);
    if (!error && rest)
        error = path_push(&joined, rest);
    /* Absolute, as a daemon leaves its working folder. */
    if (!error)
        error = path_absolute(joined.text, path);
    return error ? fail(error, "%s: %s; set %s", joined.text, error_text(), name) : 0;
}

int private_folder_make(const char *path)
{
    char part[PATH_MAX];

    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        snprintf(part, sizeof part, "%.*s", (int)(end - path), path);
        if (mkdir(part, S_IRWXU) && errno != EEXIST)
            return fail_errno();
    }
    return 0;
}
