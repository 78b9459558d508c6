#include "base/error.h"
#include "checkpoint/measure.h"
#include "checkpoint/private.h"
#include "checkpoint/tensor.h"
#include "formats/read_one.h"

#include <stdlib.h>

static const char *format_name(enum format format)
{
    static const char *const names[] = {
        [FORMAT_TORCH_ZIP] = "torch-zip",
        [FORMAT_TORCH_LEGACY] = "torch-legacy",
        [FORMAT_PICKLE] = "pickle",
        [FORMAT_SAFETENSORS] = "safetensors",
        [FORMAT_NPY] = "npy",
        [FORMAT_NPZ] = "npz",
    };

    return format > 0 && format < COUNT_OF(names) ? names[format] : "unknown";
}

static struct checkpoint *checkpoint_new(const char *format)
{
    struct checkpoint *checkpoint = calloc(1, sizeof *checkpoint);

    if (checkpoint) {
        graph_init(&checkpoint->graph);
        checkpoint->format = format;
    }
    return checkpoint;
}

/* Of a checkpoint beyond a limit, only the reason is worth its memory. */
static void graph_keep_flaw(struct graph *graph)
{
    char flaw[sizeof graph->flaw];

    memcpy(flaw, graph->flaw, sizeof flaw);
    graph_free(graph);
    graph_flaw(graph, "%s", flaw);
}

/* Takes a checkpoint whose graph has been read, with `error` as the outcome. */
static int checkpoint_finish(struct checkpoint *checkpoint, struct range_reader *reader, int error,
                             struct checkpoint **finished)
{
    struct graph *graph = &checkpoint->graph;

    map_free(&graph->storages);
    checkpoint->torn = graph->flaw[0];
    if (!error)
        error = measure_graph(graph, reader);
    range_reader_release(reader);
    if (!error)
        items_build(graph, &checkpoint->root);
    if (!error && graph->out_of_memory)
        error = fail_memory();
    if (error) {
        checkpoint_free(checkpoint);
        return error;
    }
    if (graph->full)
        graph_keep_flaw(graph);
    *finished = checkpoint;
    return 0;
}

int checkpoint_open(const struct reader *source, const struct span *span,
                    struct checkpoint **checkpoint)
{
    struct checkpoint *opened = checkpoint_new(format_name(span->format));
    uint64_t start = min_u64(span->offset, source->size);
    struct coded_range range = {NULL, start, min_u64(span->length, source->size - start)};
    struct range_reader reader = range_reader_over(source);
    struct parse_result result;

    if (!opened)
        return fail_memory();
    int error = read_one(&opened->graph, &reader, &range, PARSE_TO_OPEN, &result);
    if (!span->complete || !result.format || !opened->graph.root)
        graph_flaw(&opened->graph, "it is truncated: what was written after it starts too early");
    return checkpoint_finish(opened, &reader, error, checkpoint);
}

int checkpoint_open_distcp(const struct reader *source, const struct checkpoint *metadata,
                           const char *file_name, struct checkpoint **checkpoint)
{
    struct checkpoint *opened = checkpoint_new("distcp");
    struct range_reader reader = range_reader_over(source);

    if (!opened)
        return fail_memory();
    int error = distcp_read(&opened->graph, &reader, source->size, metadata->graph.root, file_name);
    return checkpoint_finish(opened, &reader, error, checkpoint);
}

void checkpoint_free(struct checkpoint *checkpoint)
{
    if (checkpoint)
        graph_free(&checkpoint->graph);
    free(checkpoint);
}

const struct item *checkpoint_root(const struct checkpoint *checkpoint)
{
    return &checkpoint->root;
}

const char *checkpoint_flaw(const struct checkpoint *checkpoint)
{
    return checkpoint->graph.flaw[0] ? checkpoint->graph.flaw : NULL;
}

size_t checkpoint_memory(const struct checkpoint *checkpoint)
{
    return sizeof *checkpoint + checkpoint->graph.memory;
}

void item_place(const struct item *item, uint64_t *offset, uint64_t *size)
{
    const struct tensor *tensor = item->kind == ITEM_TENSOR ? item->tensor : NULL;

    *offset = *size = 0;
    if (tensor && tensor->values)
        tensor = tensor->values;
    if (!tensor || !tensor->storage || !tensor->count)
        return;
    struct coded_range range = tensor->storage->range;
    if (!range.in && !tensor_is_packed(tensor)) {
        range.offset += tensor->offset * tensor->dtype->size;
        range.size = tensor_reach(tensor) * tensor->dtype->size;
    }
    while (range.in)
        range = range.in->packed;
    *offset = range.offset;
    *size = range.size;
}
