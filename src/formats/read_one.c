#include "formats/read_one.h"

#include "base/error.h"
#include "formats/registry.h"

static int read_forward(struct graph *graph, struct range_reader *reader,
                        const struct coded_range *range, enum parse_purpose purpose,
                        struct parse_result *result)
{
    struct format_parser parser;

    parser_start(&parser, graph, purpose, range->in, range->offset);
    int error = parser_pull(&parser, reader, range);
    *result =
        (struct parse_result){.format = parser_recognised(&parser) ? parser.format->id : 0,
                              .ended = parser.state == PARSER_DONE,
                              .suspect = parser.suspect,
                              .persistent = parser.format->bare_pickle && parser.pickle.persistent,
                              .end = parser.at,
                              .trusted = parser.trusted};
    if (!result->format || !parser.container)
        graph->root = parser.result;
    else if (!error && !range->in && (result->ended || purpose == PARSE_TO_OPEN))
        error = parser.container->load(&parser, reader, range);
    parser_free(&parser);
    return error;
}

int read_one(struct graph *graph, struct range_reader *reader, const struct coded_range *range,
             enum parse_purpose purpose, struct parse_result *result)
{
    int error = 0;

    *result = (struct parse_result){0};
    for (const struct format_ops *const *row = format_table; *row && !error && !result->ended;
         row++)
        if ((*row)->read_index)
            error = (*row)->read_index(graph, reader, range, purpose, result);
    if (!error && !result->ended)
        error = read_forward(graph, reader, range, purpose, result);
    return !error && graph->out_of_memory ? fail_memory() : error;
}
