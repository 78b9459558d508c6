#include "base/error.h"
#include "checkpoint/private.h"
#include "checkpoint/tensor.h"

int checkpoint_new(struct graph *graph, const char *format, struct checkpoint **checkpoint)
{
    struct checkpoint *made = malloc(sizeof *made);

    if (!made)
        return fail_memory();
    *made = (struct checkpoint){.graph = *graph, .format = format};
    graph_init(graph);
    graph = &made->graph;
    items_build(graph, &made->root);
    items_choose_rounding(&made->root);
    if (graph->out_of_memory) {
        checkpoint_free(made);
        return fail_memory();
    }
    /* A checkpoint beyond a limit shows no items, so all but the reason can be freed. */
    if (graph->full) {
        struct graph old = *graph;

        graph_free(graph);
        graph_flaw(graph, "%s", old.flaw);
    }
    budget_end_turn(&graph->share);
    *checkpoint = made;
    return 0;
}

void checkpoint_mark_thinned(struct checkpoint *checkpoint)
{
    checkpoint->thinned = true;
}

const struct graph *checkpoint_graph(const struct checkpoint *checkpoint)
{
    return &checkpoint->graph;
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

const char *checkpoint_format(const struct checkpoint *checkpoint)
{
    return checkpoint->format;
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
    if (!tensor || !tensor->storage || tensor->storage->joined || !tensor->count)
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
