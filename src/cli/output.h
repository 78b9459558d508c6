/* What commands print: messages, names, JSON and progress. Results go to standard output and all
 * else to standard error. No name reaches a terminal, a message or JSON without being escaped. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "base/path.h"
#include "base/units.h"

#include <epochfs.h>
#include <jansson.h>
#include <stdio.h>

/* Prints "epochfs: TEXT" as one line. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
/* Prints this thread's error, as one about `subject` unless that is NULL. Returns STATUS_FAILED. */
int report(const char *subject);

/* Prints to standard output: escaped on a terminal, and otherwise as it is. */
void print_name(const char *name);

/* A string in which bytes that are not UTF-8 stand as \xNN. NULL gives JSON's null. */
json_t *json_name(const char *name);
/* A number, or null for what JSON cannot hold. */
json_t *json_measure(double number);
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

void progress_begin(struct progress *progress, const char *verb);
/* Fits epochfs_options.progress, with a `struct progress` as the context. A total of 0 is unknown.
 */
void progress_set(void *progress, uint64_t done, uint64_t total);
void progress_end(struct progress *progress);

/* Shows the progress and the problems of an import or export that is given `options`. */
struct copy_display {
    struct epochfs_copy_options options;
    struct progress progress;
    bool failure_shown;
};

void copy_display_begin(struct copy_display *display, const char *verb);
/* Takes the result of the copy, and returns the exit status. */
int copy_display_end(struct copy_display *display, int error);
/* An epochfs_problem_fn that prints the message. Its context is a copy_display, or NULL. */
int problem_print(void *display, const char *path, int error, const char *message);

#endif
