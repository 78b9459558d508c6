/* Compares two checkpoints, which may be of different formats.
 *
 * Tensors are compared block by block, so memory does not grow with their size, and stored chunks
 * that both sides share are not read. */
#pragma once

#include "views/tensors/opened.h"

struct diff_request {
    bool match; /* As EPOCHFS_MATCH. */
    epochfs_compare_fn *each;
    void *context;
    const char *files[2]; /* Within folders, what the names of each side start with. Else NULL. */
};

/* Reports every tensor, and then the plain values that differ, as epochfs_compare() describes. */
int diff_operands(const struct opened_checkpoint operands[2], const struct diff_request *request);
