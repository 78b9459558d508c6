/* What the files of diff/ share. In each pair of items, one is NULL if that side lacks it. */
#pragma once

#include "base/error.h"
#include "base/hash.h"
#include "diff/diff.h"

/* Formats that have no folders join the keys with dots, so a name has two spellings. */
enum name_spelling { BY_PATH, BY_DOTS, SPELLINGS };

/* A tensor or a plain value. */
struct diff_leaf {
    const struct item *item;
    struct digest names[SPELLINGS];
    size_t dotted; /* Where its name is in the list's `dotted`. */
    struct diff_leaf *partner;
};

struct diff_leaves {
    struct diff_leaf *all;
    size_t count, capacity;
    struct buffer dotted; /* The names by dots, each with a NUL. Only diff_match() needs them. */
};

struct diff_report {
    const struct diff_request *request;
    struct buffer name; /* Of the item that is being compared, with a NUL after it. */
    /* The second side's name for the leaf, or empty if it is the same. `name` may go on below its
     * leaf, which is its first `leaf_size` bytes. */
    struct buffer second_name;
    size_t leaf_size;
};

/* Gives a comparison its names, and hands it to the caller. */
int diff_send(struct diff_report *report, struct epochfs_comparison *comparison);
/* Pairs what it can of the leaves that have no partner yet. */
int diff_match(struct diff_leaves leaves[2]);
/* Puts JSON and a NUL in `text`, or nothing unless the tensor is one real number that can be read.
 */
void diff_scalar(const struct opened_checkpoint *operand, const struct item *tensor,
                 struct buffer *text);

static inline enum epochfs_change change_between(const void *first, const void *second)
{
    return !first ? EPOCHFS_ADDED : !second ? EPOCHFS_REMOVED : EPOCHFS_CHANGED;
}

int diff_tensors(struct diff_report *report, const struct opened_checkpoint operands[2],
                 const struct item *const tensors[2]);
int diff_values(struct diff_report *report, const struct item *const values[2]);
