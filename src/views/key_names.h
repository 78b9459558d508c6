/* File names for the keys of a checkpoint, and for made names that a real one has taken.
 *
 * A key that can be a file name is its own name. In any other, each byte in the way and each "%"
 * becomes %XX. A name that is still too long, or taken, ends in "%~" and a number. So no two
 * entries of a folder share a name, and a name depends on nothing but its folder's keys. */
#ifndef VIEWS_KEY_NAMES_H
#define VIEWS_KEY_NAMES_H

#include "checkpoint/checkpoint.h"
#include "saves/names.h"

/* An item's name, without the extension that a tensor gets. Any extension still fits after it. */
void item_stem(const struct item *item, char stem[NAME_SIZE]);
/* The child with that stem, or NULL. */
const struct item *item_by_stem(const struct item *folder, const char *stem);

/* The first of `wanted`, `wanted`%~1, `wanted`%~2... for which `taken` gives 0 rather than 1.
 * A negative result of `taken` is returned. */
typedef int name_taken_fn(const void *context, const char *name);
int name_make(const char *wanted, name_taken_fn *taken, const void *context, char name[NAME_SIZE]);
/* What name_make() must have been asked for, if it gave `name`. */
void name_wanted(const char *name, char wanted[NAME_SIZE]);

/* Whether the name is a number as the views spell them, with no leading zeros, and which. */
bool name_number(const char *name, uint64_t *number);

/* Appends text as a JSON string. A byte that is not UTF-8 becomes %XX. */
void escape_json(struct buffer *json, const char *text);

#endif
