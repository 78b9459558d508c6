/* What commands print: messages, names, JSON and progress. Results go to standard output and all
 * else to standard error. No name reaches a terminal, a message or JSON without being escaped. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "base/error.h"
#include "base/util.h"

#include <jansson.h>
#include <stdio.h>

/* Prints "epochfs: TEXT" as one line. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
/* Says this thread's error, after `subject` unless that is NULL or already stands first in it.
 * Returns STATUS_FAILED. */
int report(const char *subject);

/* Makes errno this thread's error, and returns it negated. */
static inline int fail_errno(void)
{
    int code = -errno;

    return fail_plain(code < 0 ? code : -EIO);
}

/* Prints to standard output: escaped on a terminal, and otherwise as it is. */
void print_name(const char *name);

/* A string in which bytes that are not UTF-8 stand as \xNN. NULL gives JSON's null. */
json_t *json_name(const char *name);
/* A number, or null for what JSON cannot hold. */
json_t *json_measure(double number);
/* Prints and frees a document. NULL, as json_pack() gives without memory, fails. */
int json_print(json_t *document);

/* Prints a long array item by item. Start with a zeroed one; `add` frees the item. */
struct json_list {
    size_t count;
};

int json_list_add(struct json_list *list, json_t *item);
void json_list_end(const struct json_list *list);

/* One line on a terminal, once work has taken half a second. One thread at a time may use it. */
struct progress {
    const char *verb;
    uint64_t done, total; /* Bytes. A total of 0 is unknown. */
    int64_t start, next;
    bool enabled, shown;
};

void progress_begin(struct progress *progress, const char *verb, uint64_t total);
void progress_add(struct progress *progress, uint64_t bytes);
/* Fits epochfs_options.progress, with a `struct progress` as the context. */
void progress_set(void *progress, uint64_t done, uint64_t total);
void progress_end(struct progress *progress);

#endif
