/* What the files behind checkpoint.h and convert.h share. */
#ifndef CHECKPOINT_PRIVATE_H
#define CHECKPOINT_PRIVATE_H

#include "checkpoint/checkpoint.h"
#include "checkpoint/graph.h"

struct checkpoint {
    struct graph graph; /* It owns the items too. */
    struct item root;
    const char *format;
    bool torn; /* Parts may be missing that nothing tells of. */
};

/* Makes the tree of a measured graph. Beyond a limit it leaves the root empty and notes a flaw. */
void items_build(struct graph *graph, struct item *root);

/* Fills an empty graph with the parts of a .distcp file, or gives -ENOENT. */
int distcp_read(struct graph *graph, struct range_reader *reader, uint64_t size,
                const struct value *metadata, const char *file_name);

/* Appends a measured value as the name of a key: text as it is, the rest spelt out. */
void describe_key(const struct value *key, struct buffer *name);

#endif
