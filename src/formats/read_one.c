#include "formats/read_one.h"

#include "base/error.h"
#include "formats/registry.h"

static struct parse_result result_of(const struct format_parser *parser)
{
    const struct pickle *pickle = &parser->pickle;
    const bool bare = parser->format->bare_pickle, cut_off = parser->state < PARSER_DONE;

    return (struct parse_result){
        .format = parser_recognised(parser) ? parser->format->id : 0,
        .ended = parser->state == PARSER_DONE,
        .suspect = parser->suspect || (bare && pickle->suspect),
        .persistent = bare && pickle->persistent,
        .cut_off = cut_off,
        .certain = bare ? pickle->memo_size > 2 : parser->trusted > parser->start + 1,
        .vague = bare && pickle->vague,
        .indexed = parser->container && parser->sure && parser->state != PARSER_DONE,
        .end = parser->at,
        .last_data = cut_off && parser->data_end == parser->at ? parser->data_start : 0,
        .trusted = parser->trusted};
}

static int read_forward(struct graph *graph, struct range_reader *reader,
                        const struct coded_range *range, enum parse_purpose purpose,
                        struct notes *notes, struct parse_result *result)
{
    struct format_parser parser;

    parser_start(&parser, graph, purpose, range->in, range->offset);
    parser.notes = notes;
    int error = parser_pull(&parser, reader, range);
    *result = result_of(&parser);
    /* A container is not loaded from deflated bytes, since its members may be deflated again. */
    if (!result->format || !parser.container)
        graph->root = parser.result;
    else if (!error && (!range->in || range_is_zstd(range)) &&
             (result->ended || purpose == PARSE_TO_OPEN))
        error = parser.container->load(&parser, reader, range);
    parser_free(&parser);
    return error;
}

static int read_either_way(struct graph *graph, struct range_reader *reader,
                           const struct coded_range *range, enum parse_purpose purpose,
                           struct notes *notes, struct parse_result *result)
{
    int error = 0;

    *result = (struct parse_result){0};
    for (const struct format_ops *const *row = format_table; *row && !error && !result->format;
         row++)
        if ((*row)->read_index)
            error = (*row)->read_index(graph, reader, range, purpose, result);
    if (!error && !result->ended)
        error = read_forward(graph, reader, range, purpose, notes, result);
    return !error && graph->out_of_memory ? fail_memory() : error;
}

int read_one(struct graph *graph, struct range_reader *reader, const struct coded_range *range,
             enum parse_purpose purpose, struct parse_result *result)
{
    return read_either_way(graph, reader, range, purpose, NULL, result);
}

int read_one_noted(struct graph *graph, struct range_reader *reader,
                   const struct coded_range *range, struct notes *notes,
                   struct parse_result *result)
{
    return read_either_way(graph, reader, range, PARSE_TO_FIND, notes, result);
}

int read_inner(struct graph *graph, struct range_reader *reader, enum parse_purpose purpose,
               struct inner_file *file)
{
    const struct parse_result *result = &file->result;
    struct map outer_storages = graph->storages;
    struct value *outer_root = graph->root;
    char earlier[sizeof graph->flaw], own[sizeof graph->flaw];
    int error = 0;

    memcpy(earlier, graph->flaw, sizeof earlier);
    graph->flaw[0] = '\0';
    graph->root = graph->metadata = NULL;
    graph->storages = (struct map){0};
    file->result = (struct parse_result){0};
    if (++graph->inner_depth <= INNER_DEPTH_MAX && file->range.size)
        error = read_one(graph, reader, &file->range, purpose, &file->result);
    file->root = result->format ? graph->root : NULL;
    if (graph->inner_depth-- > INNER_DEPTH_MAX)
        graph_flaw(graph, "it lies within more than %d other files", INNER_DEPTH_MAX);
    else if (!result->format)
        snprintf(graph->flaw, sizeof graph->flaw, "it is not a checkpoint");
    if (result->ended && !file->root && file->range.in)
        graph_flaw(graph, "it is a zip that is deflated as a whole");
    if (!result->ended || (!file->root && purpose == PARSE_TO_OPEN))
        graph_flaw(graph, "it is truncated");
    map_free(&graph->storages);
    graph->storages = outer_storages;
    graph->root = outer_root;
    memcpy(own, graph->flaw, sizeof own);
    memcpy(graph->flaw, earlier, sizeof earlier);
    if (own[0])
        graph_flaw(graph, "in the %s %s: %s", file->kind, file->name, own);
    return error;
}
