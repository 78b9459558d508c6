#include "base/error.h"

#include "base/url.h"

static _Thread_local char current[ERROR_TEXT_MAX];

void error_set(const char *format, ...)
{
    char text[PATH_MAX + ERROR_TEXT_MAX]; /* A signed URL is long until it is redacted. */

    FORMAT_ARGUMENTS(text, format);
    url_redact(text);
    text[ERROR_TEXT_MAX - 1] = '\0';
    memcpy(current, text, strlen(text) + 1);
}

const char *error_text(void)
{
    return current;
}

const char *error_name(int number)
{
    static _Thread_local char name[128];

    return strerror_r(number, name, sizeof name);
}

void failure_keep(struct failure *failure, int code)
{
    if (code < 0 && !failure->code) {
        failure->code = code;
        memcpy(failure->text, current, sizeof current);
    }
}

int failure_raise(const struct failure *failure)
{
    return failure->code ? fail(failure->code, "%s", failure->text) : 0;
}

void warner_say(const struct warner *warner, const char *format, ...)
{
    char text[2 * ERROR_TEXT_MAX];

    if (!warner->say)
        return;
    FORMAT_ARGUMENTS(text, format);
    url_redact(text);
    warner->say(warner->context, text);
}
