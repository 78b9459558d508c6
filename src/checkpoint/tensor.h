/* The geometry of tensors. In one that these functions make, no size or offset overflows. */
#ifndef CHECKPOINT_TENSOR_H
#define CHECKPOINT_TENSOR_H

#include "checkpoint/graph.h"

/* A row-major tensor with no storage yet, or NULL and a flaw. */
struct tensor *tensor_new(struct graph *graph, const struct dtype *dtype,
                          const struct value *shape);
/* Gives a new tensor other strides, or returns false and notes a flaw. */
bool tensor_set_strides(struct graph *graph, struct tensor *tensor, const struct value *offset,
                        const struct value *strides);
void tensor_set_column_major(struct tensor *tensor);
/* Transposes a new tensor as numpy does, or returns false and notes a flaw. */
bool tensor_permute(struct graph *graph, struct tensor *tensor, const struct value *axes);
/* Gives a tensor a storage of its own, of which nothing is present yet. */
struct storage *tensor_add_storage(struct graph *graph, struct tensor *tensor);
/* All of a storage as one dimension. */
struct tensor *tensor_of_storage(struct graph *graph, const struct storage *storage);

/* How many elements of the storage lie from its first element to its last. */
uint64_t tensor_reach(const struct tensor *tensor);
bool tensor_is_row_major(const struct tensor *tensor);
/* Whether several of its elements share a byte, so that strides do not say where they lie. */
bool tensor_is_packed(const struct tensor *tensor);
/* The bytes of its storage, from the start, that it needs. */
uint64_t tensor_end(const struct tensor *tensor);

/* From a code such as "<f4", or without the byte order. Types that hold no plain numbers are made
 * in the graph. NULL for objects and what is unknown. */
const struct dtype *numpy_dtype(struct graph *graph, const char *code);

#endif
