/* The ways in which torch.distributed.checkpoint writes an item into a .distcp file.
 *
 * An item is a torch zip, as it is or in a zstd frame. Or the file's tensors share one safetensors
 * file at its end. Then each has the offset of that, or with zstd of an empty frame before it, and
 * the length of its own elements. `fields` are those of an item in `storage_data`. */
#pragma once

#include "formats/joined/joiner.h"

/* A tensor in the safetensors file of a shard. */
struct shared_tensor {
    struct join_key key;
    struct value *value;
    uint32_t taken; /* For the caller. It starts as 0. */
};

bool item_is_transformed(const struct value *fields);
/* Whether its bytes are as they are or zstd. If not, a flaw names the shard. */
bool item_transform_is_known(struct graph *graph, const struct value *fields, const char *shard);
/* Whether the item at `offset` in the source lies in the safetensors file of its `shard`. */
int item_is_shared(struct joiner *joiner, const struct coded_range *shard, uint64_t offset,
                   bool *shared);
/* Finds such an item by the bytes of `key`, or gives NULL. Each shard's header is read once. */
int shared_tensor_find(struct joiner *joiner, const char *name, const struct coded_range *shard,
                       uint64_t offset, struct join_key key, struct shared_tensor **tensor);
