/* What the files behind checkpoint.h share. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/measure.h"

struct checkpoint {
    struct graph graph; /* It owns the items too. */
    struct item root;
    const char *format;
    bool thinned;
};

/* Makes the tree of a measured graph. Beyond a limit it leaves the root empty and notes a flaw. */
void items_build(struct graph *graph, struct item *root);
/* Sets `rounding` in the tensors at and below an item, and `rounded` in the values. */
void items_choose_rounding(const struct item *item);

/* Appends a measured value as the name of a key: text as it is, and anything else as JSON. */
void describe_key(const struct value *key, struct buffer *name);
