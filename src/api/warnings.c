/* A queue of warnings, for programs that cannot be called back from the library's threads. */
#include "base/error.h"

#include <epochfs.h>

enum { WARNINGS_MAX = 32 };

struct epochfs_warnings {
    pthread_mutex_t lock;
    uint64_t added, taken; /* lock */
    char texts[WARNINGS_MAX][2 * ERROR_TEXT_MAX];
};

int epochfs_warnings_new(struct epochfs_warnings **warnings)
{
    *warnings = calloc(1, sizeof **warnings);
    if (!*warnings)
        return fail_memory();
    pthread_mutex_init(&(*warnings)->lock, NULL);
    return 0;
}

void epochfs_warnings_add(void *context, const char *message)
{
    struct epochfs_warnings *warnings = context;

    pthread_mutex_lock(&warnings->lock);
    warnings->taken += warnings->added - warnings->taken == WARNINGS_MAX;
    snprintf(warnings->texts[warnings->added++ % WARNINGS_MAX], sizeof *warnings->texts, "%s",
             message);
    pthread_mutex_unlock(&warnings->lock);
}

bool epochfs_warnings_take(struct epochfs_warnings *warnings, char *message, size_t capacity)
{
    pthread_mutex_lock(&warnings->lock);
    bool any = warnings->taken < warnings->added;
    if (any)
        snprintf(message, capacity, "%s", warnings->texts[warnings->taken++ % WARNINGS_MAX]);
    pthread_mutex_unlock(&warnings->lock);
    return any;
}

void epochfs_warnings_free(struct epochfs_warnings *warnings)
{
    free(warnings);
}
