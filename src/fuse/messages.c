#include "fuse/messages.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/escape.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <syslog.h>
#include <unistd.h>

enum { PERIOD_SECONDS = 10, BURST = 20, MESSAGE_MAX = 2 * ERROR_TEXT_MAX };

void journal_init(struct journal *journal, int fd)
{
    *journal = (struct journal){.fd = fd};
    pthread_mutex_init(&journal->lock, NULL);
}

static void journal_write(const struct journal *journal, const char *message)
{
    char line[2 * MESSAGE_MAX], stamp[32] = "";
    time_t now = time(NULL);
    struct tm local;

    escape_text(line, sizeof line, message, ESCAPE_CONTROLS);
    if (journal->fd < 0) {
        syslog(LOG_DAEMON | LOG_WARNING, "%s", line);
        return;
    }
    if (journal->fd != STDERR_FILENO && localtime_r(&now, &local))
        strftime(stamp, sizeof stamp, "%F %T ", &local);
    dprintf(journal->fd, "%sepochfs: %s\n", stamp, line);
}

static void journal_tell_count(struct journal *journal)
{
    char message[64];

    if (!journal->left_out)
        return;
    snprintf(message, sizeof message, "(%" PRIu64 " more not shown)", journal->left_out);
    journal_write(journal, message);
    journal->left_out = 0;
}

void journal_say(struct journal *journal, const char *format, ...)
{
    char message[MESSAGE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    uint64_t hash = hash_64(message, strlen(message), 0);
    int64_t now = clock_ns(CLOCK_MONOTONIC);

    pthread_mutex_lock(&journal->lock);
    if (!journal->said || now - journal->period_start > PERIOD_SECONDS * NANOSECONDS) {
        journal->period_start = now;
        journal->said = 0;
    }
    if (journal->said >= BURST || (journal->said && hash == journal->last)) {
        journal->left_out++;
    } else {
        journal_tell_count(journal);
        journal_write(journal, message);
        journal->said++;
        journal->last = hash;
    }
    pthread_mutex_unlock(&journal->lock);
}

void journal_end(struct journal *journal, const char *last_words)
{
    journal_tell_count(journal);
    if (last_words)
        journal_write(journal, last_words);
    pthread_mutex_destroy(&journal->lock);
}
