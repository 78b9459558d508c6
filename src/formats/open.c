/* Opens a checkpoint: reads it into a graph, finds its tensors, and makes the tree of its items. */
#include "checkpoint/checkpoint.h"
#include "formats/pickle/tensors.h"
#include "formats/registry.h"

int open_finish(struct graph *graph, struct range_reader *reader, const char *format, int error,
                struct checkpoint **checkpoint)
{
    map_free(&graph->storages);
    graph->torn = graph->flaw[0];
    if (!error)
        error = measure_graph(graph, reader, rebuild_object);
    range_reader_release(reader);
    if (!error)
        error = checkpoint_new(graph, format, checkpoint);
    graph_free(graph);
    return error;
}

int checkpoint_open(const struct byte_source *source, const struct span *span,
                    struct checkpoint **checkpoint)
{
    uint64_t start = min_u64(span->offset, source->size);
    struct coded_range range = {NULL, start, min_u64(span->length, source->size - start)};
    struct range_reader reader = {.source = *source, .no_prefetch = true};
    const struct format_ops *format = format_find(span->format);
    struct parse_result result = {0};
    struct graph graph;
    int error = 0;

    graph_init(&graph);
    if (span->complete || !format->only_whole)
        error = read_one(&graph, &reader, &range, PARSE_TO_OPEN, &result);
    else
        graph_flaw(&graph, "it is truncated: the compressed data has no end");
    if (!span->complete || !result.format || !graph.root)
        graph_flaw(&graph, "it is truncated: what was written after it starts too early");
    return open_finish(&graph, &reader, format->name, error, checkpoint);
}
