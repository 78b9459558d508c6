/* What the readers of joined checkpoints share. Each reads an index, and gathers what that names
 * into one graph. Whatever a shard lacks stays in the graph as missing, so that nothing that
 * contains it converts. */
#pragma once

#include "formats/read_one.h"

struct joiner {
    const struct shard_folder *folder;
    struct range_reader reader;
    struct graph graph;   /* The result. */
    struct graph scratch; /* What is needed only while joining. */
    struct map entries;
};

void joiner_start(struct joiner *joiner, const struct shard_folder *folder);
/* Makes a checkpoint of the graph, unless joining gave `error`, and frees the rest. */
int joiner_finish(struct joiner *joiner, const char *format, int error,
                  struct checkpoint **checkpoint);

/* The start of an entry of the joiner's one table, whose keys are an address and some bytes. */
struct join_key {
    const void *owner;
    const char *bytes;
    size_t size;
};

/* The entry with that key, or NULL. */
void *joiner_find(const struct joiner *joiner, struct join_key key);
/* The same, but a new key gets a zeroed entry of `size` bytes. NULL if the graph is full. */
void *joiner_entry(struct joiner *joiner, struct join_key key, size_t size);

static inline struct join_key join_key_of(const void *owner, const struct value *text)
{
    return (struct join_key){owner, text->text, text->count};
}

/* Where the file of that name lies. If there is none, the range is empty and a flaw says so. */
int joiner_locate(struct joiner *joiner, const char *name, struct coded_range *file);
/* Reads the checkpoint that starts a range of the file `name` into the graph. `*root` is NULL if
 * there is none. If it is not whole, a flaw names the file. */
int joiner_read(struct joiner *joiner, const char *name, const struct coded_range *range,
                struct value **root);

/* Each sets the graph's root, or gives -ENOENT if the file is no index of its kind. */
int join_sharded_model(struct joiner *joiner);
int join_distributed(struct joiner *joiner, bool by_rank);

/* A field of a pickled dataclass. */
const struct value *dataclass_field(const struct value *object, const char *name);
