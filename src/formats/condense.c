/* A scanner lasts for as long as its file is being written, and there may be a thousand. The values
 * of a header take ten times the memory of its storages, which are all that it needs afterwards. */
#include "base/hash.h"
#include "formats/parser.h"

#define WORTH_CONDENSING (32 * KIB)

static struct storage *storage_copy(struct graph *graph, const struct storage *storage)
{
    struct storage *copy = storage ? graph_alloc(graph, sizeof *copy) : NULL;

    if (copy) {
        *copy = *storage;
        copy->key = NULL;
        if (storage->dtype->numpy_only) /* Only such a type can lie in the graph. */
            copy->dtype = dtype_named("uint8");
    }
    return copy;
}

static void keyed_copy(struct graph *to, const struct graph *from)
{
    const struct storage *storage;

    for (size_t step = 0; !to->full && (storage = map_next(&from->storages, &step));) {
        struct storage *copy = storage_copy(to, storage);
        if (copy && (copy->key = graph_copy(to, storage->key, strlen(storage->key))) &&
            map_add(&to->storages, hash_text(copy->key, 0), copy))
            graph_fail_memory(to);
    }
}

bool parser_condense(struct format_parser *parser, struct storage ***list, size_t count)
{
    struct graph *graph = parser->graph, small;

    if (parser->purpose != PARSE_TO_SCAN || graph->full || graph->memory < WORTH_CONDENSING)
        return false;
    graph_init(&small);
    small.share.policy = graph->share.policy;
    struct storage **copies = list ? graph_alloc(&small, count * sizeof(struct storage *)) : NULL;
    for (size_t i = 0; copies && i < count; i++)
        copies[i] = storage_copy(&small, (*list)[i]);
    if (!list)
        keyed_copy(&small, graph);
    if (small.full) {
        graph_free(&small);
        return false;
    }
    if (list)
        *list = copies;
    pickle_free(&parser->pickle);
    parser->result = NULL;
    parser->storage = NULL;
    graph_free(graph);
    *graph = small;
    return true;
}
