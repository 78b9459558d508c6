/* Recognises the calls by which pickles rebuild torch tensors and numpy arrays. */
#ifndef FORMATS_PICKLE_TENSORS_H
#define FORMATS_PICKLE_TENSORS_H

#include "checkpoint/graph.h"

/* Fills SLOT_TENSOR if `object` is such a call. The objects inside it must have had their turn. */
int rebuild_object(struct graph *graph, struct range_reader *reader, struct value *object);

/* The type of a numpy.dtype object if torch has it too, else NULL. */
const struct dtype *value_numpy_dtype(const struct value *object, bool *big_endian);
/* The bytes that a value stands for, or NULL. Before protocol 3 they are coded as text. */
struct blob *value_bytes(const struct value *value, bool *as_text);

#endif
