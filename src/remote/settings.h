/* What the environment says about archives at URLs, apart from the AWS variables. */
#pragma once

#include "base/util.h"

struct remote_settings {
    int64_t patience; /* Nanoseconds for which the store may be away before calls fail. */
    int64_t grace;    /* Seconds for which a segment outlasts the last head that needed it. */
    uint64_t spool_size, cache_size;
};

int remote_settings_read(struct remote_settings *settings);
/* A variable's value, or NULL if it is unset or empty. */
const char *variable(const char *name);
/* `base`/`rest`, where `base` is the value of `name` or else `fallback` in the home folder. */
int home_path(const char *name, const char *fallback, const char *rest, char path[PATH_MAX]);
/* Like mkdir -p, for this user alone. */
int private_folder_make(const char *path);
