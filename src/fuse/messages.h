/* The daemon's messages, one line each. A client that retries cannot flood them: a message that
 * repeats, or comes after a burst, is only counted, and the count is written with the next one. */
#pragma once

#include "base/util.h"

struct message_log {
    int fd; /* -1 for syslog. */

    pthread_mutex_t lock;
    int64_t period_start; /* lock */
    unsigned said;        /* lock: messages in this period. */
    uint64_t last;        /* lock: a hash of the last one. */
    uint64_t left_out;    /* lock */
};

__attribute__((format(printf, 2, 3))) void messages_say(struct message_log *messages,
                                                        const char *format, ...);
/* Writes the count of omitted messages, then `final` unless it is NULL. No limit applies. */
void messages_end(struct message_log *messages, const char *final);
