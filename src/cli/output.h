/* What commands print: messages, names, JSON and progress. Results go to standard output and all
 * else to standard error. No name reaches a terminal, a message or JSON without being escaped. */
#pragma once

#include "base/path.h"
#include "base/units.h"

#include <epochfs.h>
#include <jansson.h>

/* Prints "epochfs: TEXT" as one line. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
/* Prints this thread's error, as one about `subject` unless that is NULL. Returns STATUS_FAILED. */
int report(const char *subject);

/* Prints to standard output: escaped on a terminal, and otherwise as it is. */
void print_name(const char *name);
/* The columns that print_name() takes. A character outside ASCII counts as two, which some take. */
size_t name_width(const char *name);
/* The same within `width` columns, with "..." for the start of a longer name. `pad` fills them. */
void print_name_fitted(const char *name, int width, bool pad);
/* The columns of standard output, or INT_MAX if it is no terminal. */
int terminal_width(void);

/* A string in which bytes that are not UTF-8 stand as \xNN. NULL gives JSON's null. */
json_t *json_name(const char *name);
/* A number, or null for what JSON cannot hold. */
json_t *json_measure(double number);
/* The same, but a whole number is an integer. */
json_t *json_amount(double number);
/* Appends `item` and returns `array`. If either is NULL it frees both, and returns NULL. */
json_t *json_append(json_t *array, json_t *item);
/* Prints and frees a document. It fails for NULL, which json_pack() gives without memory. */
int json_print(json_t *document);

/* Prints a long array item by item. Start with a zeroed one; `add` frees the item. */
struct json_list {
    size_t count;
};

int json_list_add(struct json_list *list, json_t *item);
void json_list_end(const struct json_list *list);

/* A line of progress, drawn on a terminal once work has taken half a second. It has no lock. */
struct progress {
    const char *verb;
    int64_t start, next; /* When the work began, and when to draw again. */
    bool enabled, shown;
};

/* Each starts the line, and returns options whose callbacks draw it. Those of a copy also
 * print each of its failures. */
struct epochfs_options progress_begin(struct progress *progress, const char *verb,
                                      struct epochfs_options options);
struct epochfs_copy_options progress_begin_copy(struct progress *progress, const char *verb);
/* Erases the line. */
void progress_end(struct progress *progress);

/* These two print the message: as `warn` among the options, and as an epochfs_problem_fn. */
void warning_print(void *context, const char *message);
int problem_print(void *context, const char *path, int error, const char *message);
