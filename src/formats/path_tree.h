/* Makes nested dicts of values that have paths, as the members of a zip or tar do. */
#pragma once

#include "checkpoint/graph.h"

/* It starts zeroed. */
struct path_tree {
    struct path_entry *entries;
    size_t count, capacity;
};

/* The path must last until the tree is finished. A NULL value stands for one that is missing. */
void path_tree_add(struct path_tree *tree, struct graph *graph, const char *path,
                   struct value *value);
/* Returns the outermost dict, and empties the tree. Each dict is sorted by name. Of several values
 * with one path it has the last, as unpacking would leave. */
struct value *path_tree_finish(struct path_tree *tree, struct graph *graph);
