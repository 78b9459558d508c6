#include "base/units.h"

#include "base/error.h"
#include "base/text.h"

#include <ctype.h>
#include <strings.h>

#define DIGITS "0123456789"

int parse_count(const char *text, uint64_t most, uint64_t *count)
{
    errno = 0;
    *count = strtoull(text, NULL, 10);
    if (!text[0] || text[strspn(text, DIGITS)] || errno || *count > most)
        return fail(-EINVAL, "'%s' is not a whole number from 0 to %" PRIu64, text, most);
    return 0;
}

/* Reads a plain decimal number, and returns the unit that follows it, or NULL without a number. */
static const char *take_decimal(const char *text, double *number)
{
    const char *end = text + strspn(text, DIGITS), *parsed;

    if (*end == '.')
        end += 1 + strspn(end + 1, DIGITS);
    *number = text_to_double(text, &parsed);
    return end == text || parsed != end ? NULL : end + (*end == ' ');
}

int parse_size(const char *text, uint64_t *bytes)
{
    static const char prefixes[] = "KMGT";
    double number;
    const char *unit = take_decimal(text, &number);
    const char *prefix = unit && *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;

    if (prefix) {
        number *= (double)(UINT64_C(1) << 10 * (prefix - prefixes + 1));
        unit += unit[1] == 'i' || unit[1] == 'I' ? 2 : 1;
    }
    if (!unit || (*unit && strcasecmp(unit, "B") != 0) || number >= 0x1p62)
        return fail(-EINVAL, "'%s' is not a size such as 512M or 1.5GiB", text);
    *bytes = (uint64_t)number;
    return 0;
}

int parse_age(const char *text, int64_t *seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {
        {"seconds", 1}, {"minutes", 60}, {"hours", 3600}, {"days", 86400}, {"weeks", 604800},
    };
    const double most = 200 * 365.25 * 86400; /* So that nanoseconds fit in 64 bits. */
    double number;
    const char *unit = take_decimal(text, &number);

    for (size_t i = 0; unit && *unit && i < COUNT_OF(units); i++) {
        if (text_starts_with(units[i].name, unit) && number * units[i].seconds <= most) {
            *seconds = (int64_t)(number * units[i].seconds);
            return 0;
        }
    }
    return fail(-EINVAL, "'%s' is not an age such as 90s, 30m, 12h, 7d or 2w", text);
}

/* Reads ".25" as nanoseconds, if it is there. */
static const char *take_fraction(const char *text, int64_t *nanoseconds)
{
    *nanoseconds = 0;
    if (*text != '.')
        return text;
    for (int64_t worth = NANOSECONDS / 10; isdigit((unsigned char)*++text); worth /= 10)
        *nanoseconds += (*text - '0') * worth;
    return text;
}

static bool take_date(const char *text, int64_t *seconds, int64_t *nanoseconds)
{
    static const char *const forms[] = {"%Y-%m-%dT%T", "%Y-%m-%d %T", "%Y-%m-%dT%R",
                                        "%Y-%m-%d %R", "%Y-%m-%d",    "@%s"};
    struct tm date, zone = {0};
    const char *rest = NULL;

    for (size_t i = 0; !rest && i < COUNT_OF(forms); i++) {
        date = (struct tm){.tm_isdst = -1};
        rest = strptime(text, forms[i], &date);
    }
    if (!rest)
        return false;
    rest = take_fraction(rest, nanoseconds);
    bool local = !*rest;
    if (!local && text[0] != '@')
        rest = strptime(rest, "%z", &zone);
    int day = date.tm_mday;
    *seconds = local ? mktime(&date) : timegm(&date) - zone.tm_gmtoff;
    return rest && !*rest && date.tm_mday == day;
}

int parse_time(const char *text, int64_t *time)
{
    int64_t seconds, nanoseconds;

    if (parse_age(text, &seconds) == 0)
        *time = clock_ns(CLOCK_REALTIME) - seconds * NANOSECONDS;
    else if (take_date(text, &seconds, &nanoseconds) && seconds > 0 &&
             seconds < INT64_MAX / NANOSECONDS)
        *time = seconds * NANOSECONDS + nanoseconds;
    else
        *time = 0;
    if (*time <= 0)
        return fail(-EINVAL, "'%s' is not a time such as 2025-01-31T14:30, or an age such as 2h",
                    text);
    return 0;
}

struct short_text size_text(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct short_text result;
    double number = (double)bytes;
    size_t unit = 0;

    for (; number >= 1023.5; unit++)
        number /= 1024;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit && number < 99.95, number,
             units[unit]);
    return result;
}

struct short_text age_text(int64_t seconds)
{
    enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };
    struct short_text result;

    if (seconds / MINUTE < 2)
        snprintf(result.text, sizeof result.text, "%" PRId64 " s", seconds);
    else if (seconds / HOUR < 2)
        snprintf(result.text, sizeof result.text, "%" PRId64 " min", seconds / MINUTE);
    else if (seconds / DAY < 2)
        snprintf(result.text, sizeof result.text, "%" PRId64 " h", seconds / HOUR);
    else
        snprintf(result.text, sizeof result.text, "%" PRId64 " days", seconds / DAY);
    return result;
}

struct short_text time_text(int64_t seconds)
{
    struct short_text result;
    time_t time = (time_t)seconds;
    struct tm local;

    if (!localtime_r(&time, &local) || !strftime(result.text, sizeof result.text, "%F %T", &local))
        snprintf(result.text, sizeof result.text, "@%" PRId64, seconds);
    return result;
}
