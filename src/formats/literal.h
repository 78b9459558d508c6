/* Reads the JSON of a safetensors header, or the Python literal of an npy header, into a graph.
 * Unlike a general JSON library, that keeps a hostile header within the graph's limit. */
#ifndef FORMATS_LITERAL_H
#define FORMATS_LITERAL_H

#include "checkpoint/graph.h"

/* `text` has a NUL after its `size` bytes. Gives NULL unless it is one value amid white space. */
struct value *literal_parse(struct graph *graph, const char *text, size_t size);

#endif
