/* What every layer needs: the usual headers of the C library, which other files do not repeat, and
 * small helpers for arithmetic, little-endian numbers and the time. */
#pragma once

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define NANOSECONDS INT64_C(1000000000)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* In a function whose last named parameter is `format`, prints its arguments into a char array. */
#define FORMAT_ARGUMENTS(array, format)                                                            \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(array, sizeof(array), format, arguments);                                        \
        va_end(arguments);                                                                         \
    } while (0)

static inline bool all_zero(const void *bytes, size_t size)
{
    return !size || (!*(const char *)bytes && !memcmp(bytes, (const char *)bytes + 1, size - 1));
}

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t round_up(uint64_t value, uint64_t step)
{
    return (value + step - 1) / step * step;
}

/* For qsort(). */
static inline int compare_u64(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static inline uint16_t load_le16(const void *from)
{
    uint16_t value;
    memcpy(&value, from, sizeof value);
    return le16toh(value);
}

static inline uint32_t load_le32(const void *from)
{
    uint32_t value;
    memcpy(&value, from, sizeof value);
    return le32toh(value);
}

static inline uint64_t load_le64(const void *from)
{
    uint64_t value;
    memcpy(&value, from, sizeof value);
    return le64toh(value);
}

static inline void store_le16(void *to, uint16_t value)
{
    value = htole16(value);
    memcpy(to, &value, sizeof value);
}

static inline void store_le32(void *to, uint32_t value)
{
    value = htole32(value);
    memcpy(to, &value, sizeof value);
}

static inline void store_le64(void *to, uint64_t value)
{
    value = htole64(value);
    memcpy(to, &value, sizeof value);
}

static inline int64_t time_ns(struct timespec time)
{
    /* Unsigned, since the seconds of the earliest time overflow by themselves. */
    return (int64_t)((uint64_t)time.tv_sec * NANOSECONDS + (uint64_t)time.tv_nsec);
}

static inline struct timespec time_from(int64_t nanoseconds)
{
    int64_t rest = (nanoseconds % NANOSECONDS + NANOSECONDS) % NANOSECONDS;

    return (struct timespec){nanoseconds / NANOSECONDS - (nanoseconds % NANOSECONDS < 0), rest};
}

/* Nanoseconds on the given clock. */
static inline int64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return time_ns(now);
}
