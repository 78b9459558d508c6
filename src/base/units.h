/* Numbers, sizes, ages and times as people write them. A parser that fails gives -EINVAL, and a
 * message that shows a valid form. */
#pragma once

#include "base/util.h"

/* Text returned by value, so that it can stand in a printf(): size_text(n).text */
struct short_text {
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

struct short_text size_text(uint64_t bytes);  /* "12 B", "1.5 GiB" */
struct short_text age_text(int64_t seconds);  /* "45 s", "3 min", "5 h", "12 days" */
struct short_text time_text(int64_t seconds); /* Since 1970, as local "2025-01-31 14:30:05". */
