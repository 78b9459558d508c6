/* File names for the keys of a checkpoint, and for entries of a view whose usual name is taken.
 *
 * A key that can be a file name is its own name. In any other, each offending byte and each "%"
 * becomes %XX. A name that is still too long, or taken, ends in "%~" and a number. So no two
 * entries of a folder share a name, and a name depends only on the keys in its folder. */
#pragma once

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
/* The reverse of name_make(): `name` without its "%~" and number. */
void name_wanted(const char *name, char wanted[NAME_SIZE]);

/* Whether the name is a number as the views spell them, with no leading zeros, and which. */
bool name_number(const char *name, uint64_t *number);
