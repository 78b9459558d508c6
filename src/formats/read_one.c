#include "formats/read_one.h"

#include "base/error.h"

/* Leaves `record` as it is unless the range is exactly one zip. */
static int record_read_zip(struct graph *graph, struct range_reader *reader,
                           const struct coded_range *range, enum parse_purpose purpose,
                           struct parse_result *result)
{
    struct zip zip = {0};
    uint8_t header[8];
    bool found = false;

    if (range->in || range->size < sizeof header)
        return 0;
    int error = range_read(reader, range, header, sizeof header, 0);
    if (error || load_le32(header) != ZIP_LOCAL)
        return error;
    error = zip_read_directory(&zip, graph, reader, range, &found);
    if (!error && found) {
        zip.by_torch |= zip_is_by_torch(header);
        uint64_t end = range->offset + range->size;
        *result = (struct parse_result){zip_format(&zip, true), .ended = true, .end = end,
                                        .trusted = end};
        if (result->format)
            error = zip_load(&zip, result->format, graph, reader, range, purpose == PARSE_TO_OPEN);
    }
    zip_free(&zip);
    return error;
}

/* The walk's own reading of the pickle served only to find the members. */
static int record_load_members(struct format_parser *parser, struct range_reader *reader,
                               const struct coded_range *range)
{
    struct graph *graph = parser->graph;

    map_free(&graph->storages);
    return zip_load(&parser->zip, parser->format, graph, reader, range,
                    parser->purpose == PARSE_TO_OPEN);
}

static int record_walk(struct graph *graph, struct range_reader *reader,
                       const struct coded_range *range, enum parse_purpose purpose,
                       struct parse_result *result)
{
    struct format_parser parser;

    parser_start(&parser, graph, purpose, range->in, range->offset);
    int error = parser_pull(&parser, reader, range);
    *result = (struct parse_result){.format = parser_recognised(&parser) ? parser.format : 0,
                                    .ended = parser.state == PARSER_DONE,
                                    .suspect = parser.suspect,
                                    .persistent =
                                        parser.format == FORMAT_PICKLE && parser.pickle.persistent,
                                    .end = parser.at,
                                    .trusted = parser.trusted};
    if (result->format != FORMAT_TORCH_ZIP && result->format != FORMAT_NPZ)
        graph->root = parser.result;
    else if (!error && !range->in && (result->ended || purpose == PARSE_TO_OPEN))
        error = record_load_members(&parser, reader, range);
    parser_free(&parser);
    return error;
}

int read_one(struct graph *graph, struct range_reader *reader, const struct coded_range *range,
             enum parse_purpose purpose, struct parse_result *result)
{
    *result = (struct parse_result){0};
    int error = record_read_zip(graph, reader, range, purpose, result);
    if (!error && !result->ended)
        error = record_walk(graph, reader, range, purpose, result);
    return !error && graph->out_of_memory ? fail_memory() : error;
}
