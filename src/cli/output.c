#include "cli/output.h"

#include "base/text.h"
#include "base/url.h"
#include "cli/cli.h"

#include <math.h>
#include <sys/ioctl.h>

#define ERASE_TO_END "\033[K"

enum { JSON_STYLE = JSON_ENSURE_ASCII | JSON_ENCODE_ANY };

static bool can_draw(void)
{
    const char *terminal = getenv("TERM");

    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

void say(const char *format, ...)
{
    char text[PATH_MESSAGE_MAX], line[2 * sizeof text];

    FORMAT_ARGUMENTS(text, format);
    url_redact(text);
    escape_text(line, sizeof line, text, ESCAPE_CONTROLS);
    /* A line of progress may be there, with the cursor at its start. */
    fprintf(stderr, "%sepochfs: %s\n", can_draw() ? ERASE_TO_END : "", line);
}

int report(const char *subject)
{
    char message[PATH_MESSAGE_MAX];

    if (subject)
        path_describe_error(subject, message);
    say("%s", subject ? message : error_text());
    return STATUS_FAILED;
}

void print_name(const char *name)
{
    char piece[256];

    if (!isatty(STDOUT_FILENO)) {
        fputs(name, stdout);
        return;
    }
    while (*name) {
        name = escape_text(piece, sizeof piece, name, ESCAPE_CONTROLS);
        fputs(piece, stdout);
    }
}

size_t name_width(const char *name)
{
    char piece[256];
    size_t width = 0;

    while (*name) {
        name = escape_text(piece, sizeof piece, name, ESCAPE_CONTROLS);
        for (const char *at = piece; *at; at++)
            width += (uint8_t)*at < 0x80 ? 1 : (uint8_t)*at >= 0xc0 ? 2 : 0;
    }
    return width;
}

void print_name_fitted(const char *name, int width, bool pad)
{
    int used = (int)name_width(name);

    if (used > width && isatty(STDOUT_FILENO)) {
        while (*name &&
               (((uint8_t)*name & 0xc0) == 0x80 || (used = 3 + (int)name_width(name)) > width))
            name++;
        fputs("...", stdout);
    }
    print_name(name);
    printf("%*s", pad && used < width ? width - used : 0, "");
}

int terminal_width(void)
{
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size))
        return INT_MAX;
    return size.ws_col ? size.ws_col : 80;
}

json_t *json_name(const char *name)
{
    if (!name)
        return json_null();
    size_t capacity = ESCAPE_GROWTH * strlen(name) + 1;
    char *text = malloc(capacity);
    if (!text)
        return NULL;
    escape_text(text, capacity, name, ESCAPE_INVALID);
    json_t *string = json_string(text);
    free(text);
    return string;
}

json_t *json_measure(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *json_amount(double number)
{
    return number == floor(number) && fabs(number) < 0x1p53 ? json_integer((json_int_t)number)
                                                            : json_measure(number);
}

json_t *json_append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static int json_put(const char *before, json_t *value, size_t style, const char *after)
{
    char *text = value ? json_dumps(value, JSON_STYLE | style) : NULL;

    json_decref(value);
    if (!text)
        return fail_memory();
    printf("%s%s%s", before, text, after);
    free(text);
    return 0;
}

int json_print(json_t *document)
{
    return json_put("", document, JSON_INDENT(2), "\n");
}

int json_list_add(struct json_list *list, json_t *item)
{
    int error = json_put(list->count ? ",\n  " : "[\n  ", item, 0, "");

    list->count += !error;
    return error;
}

void json_list_end(const struct json_list *list)
{
    puts(list->count ? "\n]" : "[]");
}

static void progress_init(struct progress *progress, const char *verb)
{
    int64_t now = clock_ns(CLOCK_MONOTONIC);

    *progress = (struct progress){
        .verb = verb, .start = now, .next = now + NANOSECONDS / 2, .enabled = can_draw()};
}

/* A total of 0 means that it is unknown. */
static void progress_set(void *context, uint64_t done, uint64_t total)
{
    struct progress *progress = context;
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    char rest[128] = "";

    if (!progress->enabled || now < progress->next)
        return;
    progress->next = now + NANOSECONDS / 10;
    progress->shown = true;
    double rate = (double)done * NANOSECONDS / (double)(now - progress->start);
    if (done && total >= done)
        snprintf(rest, sizeof rest, " of %s (%d%%), %s left", size_text(total).text,
                 (int)(100 * (double)done / (double)total),
                 age_text((int64_t)((double)(total - done) / rate)).text);
    fprintf(stderr, "%s %s%s, %s/s" ERASE_TO_END "\r", progress->verb, size_text(done).text, rest,
            size_text((uint64_t)rate).text);
}

void progress_end(struct progress *progress)
{
    if (progress->shown)
        fputs(ERASE_TO_END, stderr);
    progress->shown = false;
}

static int progress_set_copy(void *progress, uint64_t done, uint64_t total)
{
    progress_set(progress, done, total);
    return 0;
}

void warning_print(void *context, const char *message)
{
    (void)context;
    say("%s", message);
}

int problem_print(void *context, const char *path, int error, const char *message)
{
    (void)context, (void)path, (void)error;
    say("%s", message);
    return 0;
}

struct epochfs_copy_options progress_begin_copy(struct progress *progress, const char *verb)
{
    progress_init(progress, verb);
    return (struct epochfs_copy_options){
        .progress = progress_set_copy, .problem = problem_print, .context = progress};
}

struct epochfs_options progress_begin(struct progress *progress, const char *verb,
                                      struct epochfs_options options)
{
    progress_init(progress, verb);
    options.progress = progress_set;
    options.context = progress;
    return options;
}
