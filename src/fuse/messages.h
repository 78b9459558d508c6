/* The daemon's messages, one line each. A client that retries cannot flood them: a message that
 * repeats, or comes after a burst, is only counted, and the count is told with the next one. */
#ifndef FUSE_MESSAGES_H
#define FUSE_MESSAGES_H

#include "base/util.h"

#include <pthread.h>

struct journal {
    int fd; /* -1 for syslog. */

    pthread_mutex_t lock;
    int64_t period_start; /* lock */
    unsigned said;        /* lock: messages in this period. */
    uint64_t last;        /* lock: a hash of the last one. */
    uint64_t left_out;    /* lock */
};

void journal_init(struct journal *journal, int fd);
__attribute__((format(printf, 2, 3))) void journal_say(struct journal *journal, const char *format,
                                                       ...);
/* Tells the count that is left, then `last_words` if given, whatever came before. */
void journal_end(struct journal *journal, const char *last_words);

#endif
