/* One pass over a graph that finds its tensors and learns what writing it out as a tree would cost,
 * in time that follows the graph's size however much of it is shared. It sets, in each value:
 *
 *   order      counts from 1, and is higher than that of anything inside, but for cycles
 *   tensors    how many it holds, with shared ones counted each time
 *   text_size  about how long it is as JSON, counted likewise
 *   loops      whether a cycle was met inside it
 *
 * The counts stop at UINT32_MAX. */
#ifndef CHECKPOINT_MEASURE_H
#define CHECKPOINT_MEASURE_H

#include "checkpoint/graph.h"

int measure_graph(struct graph *graph, struct range_reader *reader);

/* Whether to go from `outer` into `inner`. Those who go only where this allows meet no cycle. */
static inline bool measure_descends(const struct value *outer, const struct value *inner)
{
    return inner && inner->order && inner->order < outer->order;
}

#endif
