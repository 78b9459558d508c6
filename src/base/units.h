/* Numbers, sizes, ages and times as people write them, and guesses at what they meant to write.
 * A parser that fails gives -EINVAL, and a message that shows a right form. */
#ifndef CLI_WORDS_H
#define CLI_WORDS_H

#include "base/util.h"

/* Text returned by value, so that it can stand in a printf(): size_words(n).text */
struct words {
    char text[40];
};

int parse_count(const char *text, uint64_t most, uint64_t *count);
/* "4096", "512M", "1.5GiB": K, M, G and T are powers of 1024, with or without "B" or "iB". */
int parse_size(const char *text, uint64_t *bytes);
/* "90s", "30m", "1.5h", "7d", "2w", "3 days". The unit is required. */
int parse_age(const char *text, int64_t *seconds);
/* "2025-01-31", with " 14:30[:05[.25]]" or "T14:30..." and "Z" or "+01:00"; "@SECONDS"; or an age.
 * Gives nanoseconds since 1970. */
int parse_time(const char *text, int64_t *time);

struct words size_words(uint64_t bytes);  /* "12 B", "1.5 GiB" */
struct words age_words(int64_t seconds);  /* "45 s", "3 min", "5 h", "12 days" */
struct words time_words(int64_t seconds); /* Since 1970, as local "2025-01-31 14:30:05". */

/* Set `typed`, offer each known word, and `best` is the nearest, or NULL if none is near. */
struct guess {
    const char *typed, *best;
    size_t distance;
};

void guess_offer(struct guess *guess, const char *word);

#endif
