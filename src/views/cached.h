/* Finds what the views have computed in their caches, or builds and keeps it.
 *
 * Every entry starts with a struct memo. The caller gets it held, and calls memo_release(). */
#ifndef VIEWS_CACHED_H
#define VIEWS_CACHED_H

#include "views/node.h"

/* One type of cache entry. Keys need to be unique only within a type. */
struct cached_type {
    size_t size;
    /* Fills a zeroed entry, and adds the memory that this allocates to its `memo.bytes`. */
    int (*build)(struct views *views, const void *input, void *entry);
    void (*destroy)(struct memo *memo); /* Also frees an entry whose `build` failed. */
    bool is_checkpoint;                 /* Which of the two caches keeps it. */
};

/* For what never changes once built. `found` is the address of a pointer to the entry's type. */
int cached_get(struct views *views, const struct cached_type *type, struct digest key,
               const void *input, void *found);

/* The input from which cached_table_get() builds an entry. */
struct table_input {
    struct path_info path;
    uint64_t number;
};

/* For a table about a path, which is built again after any change at or below that path. */
int cached_table_get(struct views *views, const struct cached_type *type, uint64_t path,
                     uint64_t number, void *found);

/* Like node_become_file(), for a file that `ops->generate` writes and the cache keeps whole. */
int node_become_generated(struct views *views, struct view_node *node, const struct view_ops *ops);
int generated_open(struct views *views, const struct view_node *node, struct view_file *file);

#endif
