/* Errors are negative errno values. The text that goes with one is kept per thread. */
#pragma once

#include "base/util.h"

/* Damage in the archive, as opposed to a failure of the disk or a mistake by the caller. */
#define EDAMAGED EBADMSG

enum { ERROR_TEXT_MAX = 1024 };

/* Sets this thread's text. The arguments may include error_text(). */
__attribute__((format(printf, 1, 2))) void error_set(const char *format, ...);
const char *error_text(void);

/* The usual wording for a positive errno value, safe in threads. */
const char *error_name(int number);

/* Gives `code` (negative) and sets the text. A macro, so that analysers see the value. */
#define fail(code, ...) (error_set(__VA_ARGS__), (code))
#define fail_plain(code) fail((code), "%s", error_name(-(code)))
#define fail_memory() fail(-ENOMEM, "out of memory")

/* Whether freeing space on the disk could help. */
static inline bool error_is_no_space(int error)
{
    return error == -ENOSPC || error == -EDQUOT;
}

/* A failure kept for later, or for another thread. Only the first one stays. */
struct failure {
    int code;
    char text[ERROR_TEXT_MAX];
};

void failure_keep(struct failure *failure, int code);
/* Returns the kept code, 0 if none, and makes its text this thread's. */
int failure_raise(const struct failure *failure);

/* Receives warnings, such as those of background threads, which no call can return. `say` may be
 * NULL. */
struct warner {
    void (*say)(void *context, const char *message);
    void *context;
};

__attribute__((format(printf, 2, 3))) void warner_say(const struct warner *warner,
                                                      const char *format, ...);
