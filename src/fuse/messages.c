#include "fuse/messages.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"

#include <syslog.h>

enum { PERIOD_SECONDS = 10, BURST = 20, MESSAGE_MAX = 2 * ERROR_TEXT_MAX };

static void write_line(const struct message_log *messages, const char *message)
{
    char line[2 * MESSAGE_MAX], stamp[32] = "";
    time_t now = time(NULL);
    struct tm local;

    escape_text(line, sizeof line, message, ESCAPE_CONTROLS);
    if (messages->fd < 0) {
        syslog(LOG_DAEMON | LOG_WARNING, "%s", line);
        return;
    }
    if (messages->fd != STDERR_FILENO && localtime_r(&now, &local))
        strftime(stamp, sizeof stamp, "%F %T ", &local);
    dprintf(messages->fd, "%sepochfs: %s\n", stamp, line);
}

static void tell_left_out(struct message_log *messages)
{
    char message[64];

    if (!messages->left_out)
        return;
    snprintf(message, sizeof message, "(%" PRIu64 " more not shown)", messages->left_out);
    write_line(messages, message);
    messages->left_out = 0;
}

void messages_say(struct message_log *messages, const char *format, ...)
{
    char message[MESSAGE_MAX];

    FORMAT_ARGUMENTS(message, format);
    uint64_t hash = hash_64(message, strlen(message), 0);
    int64_t now = clock_ns(CLOCK_MONOTONIC);

    pthread_mutex_lock(&messages->lock);
    if (!messages->said || now - messages->period_start > PERIOD_SECONDS * NANOSECONDS) {
        messages->period_start = now;
        messages->said = 0;
    }
    if (messages->said >= BURST || (messages->said && hash == messages->last)) {
        messages->left_out++;
    } else {
        tell_left_out(messages);
        write_line(messages, message);
        messages->said++;
        messages->last = hash;
    }
    pthread_mutex_unlock(&messages->lock);
}

void messages_end(struct message_log *messages, const char *final)
{
    tell_left_out(messages);
    if (final)
        write_line(messages, final);
}
