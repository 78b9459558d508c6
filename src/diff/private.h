/* What the files of diff/ share. In each pair of items, one is NULL if that side lacks it. */
#pragma once

#include "base/error.h"
#include "diff/diff.h"

struct diff_report {
    struct buffer name; /* Of the item that is being compared, with a NUL after it. */
    epochfs_diff_fn *each;
    void *context;
};

static inline enum epochfs_change change_between(const void *first, const void *second)
{
    return !first ? EPOCHFS_ADDED : !second ? EPOCHFS_REMOVED : EPOCHFS_CHANGED;
}

int diff_tensors(struct diff_report *report, const struct diff_operand operands[2],
                 const struct item *const tensors[2]);
int diff_values(struct diff_report *report, const struct item *const values[2]);
