/* One checkpoint of any format, as a tree of items: folders, tensors and plain values.
 *
 * formats/ makes it from headers and pickles, without reading tensor data. It never changes and
 * does not keep the file open, so any number of threads may share it. Offsets count from the start
 * of the file, even if the checkpoint starts later. */
#pragma once

#include "base/buffer.h"

struct checkpoint;
struct graph;
struct tensor;
struct value;

enum item_kind {
    ITEM_FOLDER, /* The root, or a dict, sequence, module or other object with a tensor inside. */
    ITEM_TENSOR,
    ITEM_VALUE, /* Anything with no tensor inside, nested or not. It has no children. */
};

/* The root is always a folder. If what was saved is a lone tensor or value, that is its one child,
 * with the key "tensor" or "value". */
struct item {
    enum item_kind kind;
    const char *key; /* Any bytes, then a NUL. A key that is not text is given as text. */
    size_t key_size;
    size_t twin; /* How many earlier siblings have the same key, as 1 and "1" do. */
    const struct item *parent;
    const struct item *children; /* In the order saved. */
    size_t child_count;

    /* For tensors. */
    const char *dtype; /* As torch spells it ("float32"), or numpy where torch has no such type. */
    const uint64_t *shape;
    size_t rank;

    /* Only for checkpoint/ and convert/. */
    const struct value *value;
    const struct tensor *tensor;
    const struct item **by_key; /* The children, sorted by key and twin. */
    const char *placeholder;    /* Shown instead of a value that cannot be, such as "<cycle>". */
};

/* Takes over a graph that has been through measure_graph(), and leaves it empty. A graph beyond a
 * limit gives an empty checkpoint with a flaw. `format` is a string constant. */
int checkpoint_new(struct graph *graph, const char *format, struct checkpoint **checkpoint);
void checkpoint_free(struct checkpoint *checkpoint);
/* For meta.json, before the checkpoint is shared. Its bytes cannot tell. */
void checkpoint_mark_thinned(struct checkpoint *checkpoint);

const struct graph *checkpoint_graph(const struct checkpoint *checkpoint);
const struct item *checkpoint_root(const struct checkpoint *checkpoint);
/* As meta.json names it. */
const char *checkpoint_format(const struct checkpoint *checkpoint);
/* Why it is incomplete, or NULL if it is complete. */
const char *checkpoint_flaw(const struct checkpoint *checkpoint);
/* The bytes of memory that it holds. */
size_t checkpoint_memory(const struct checkpoint *checkpoint);

/* The child with that key and twin number, or NULL. It is a binary search. */
const struct item *item_find(const struct item *folder, const char *key, size_t key_size,
                             size_t twin);

/* The range of the file that a tensor's elements come from. It is empty for other items, and for
 * a tensor that is joined from parts. */
void item_place(const struct item *item, uint64_t *offset, uint64_t *size);

/* Appends to `name` what an item is called in its folder, without an extension. */
typedef void item_name_fn(void *context, const struct item *item, struct buffer *name);

/* Appends the text of meta.json. A tensor's "name" there is the names from the root down to it,
 * joined by "/". With a NULL `name` the keys serve. Fails only for lack of memory. */
int checkpoint_describe(const struct checkpoint *checkpoint, item_name_fn *name, void *context,
                        struct buffer *json);
/* Appends an item as JSON on one line, tensors left out. Fails only for lack of memory. */
int item_describe(const struct item *item, struct buffer *json);
