#include "formats/read_one.h"

#include "base/error.h"

/* Leaves `record` as it is unless the range is exactly one zip. */
static int record_read_zip(struct graph *graph, struct stream *stream, const struct range *range,
                           enum walk_purpose purpose, struct record *record)
{
    struct zip zip = {0};
    uint8_t header[8];
    bool found = false;

    if (range->in || range->size < sizeof header)
        return 0;
    int error = stream_read(stream, range, header, sizeof header, 0);
    if (error || load_le32(header) != ZIP_LOCAL)
        return error;
    error = zip_read_directory(&zip, graph, stream, range, &found);
    if (!error && found) {
        zip.by_torch |= zip_is_by_torch(header);
        uint64_t end = range->offset + range->size;
        *record =
            (struct record){zip_format(&zip, true), .ended = true, .end = end, .trusted = end};
        if (record->format)
            error = zip_load(&zip, record->format, graph, stream, range, purpose == WALK_TO_OPEN);
    }
    zip_free(&zip);
    return error;
}

/* The walk's own reading of the pickle served only to find the members. */
static int record_load_members(struct walk *walk, struct stream *stream, const struct range *range)
{
    struct graph *graph = walk->graph;

    map_free(&graph->storages);
    return zip_load(&walk->zip, walk->format, graph, stream, range, walk->purpose == WALK_TO_OPEN);
}

static int record_walk(struct graph *graph, struct stream *stream, const struct range *range,
                       enum walk_purpose purpose, struct record *record)
{
    struct walk walk;

    walk_start(&walk, graph, purpose, range->in, range->offset);
    int error = walk_pull(&walk, stream, range);
    *record = (struct record){.format = walk_recognised(&walk) ? walk.format : 0,
                              .ended = walk.state == WALK_DONE,
                              .odd = walk.odd,
                              .persistent = walk.format == FORMAT_PICKLE && walk.pickle.persistent,
                              .end = walk.at,
                              .trusted = walk.trusted};
    if (record->format != FORMAT_TORCH_ZIP && record->format != FORMAT_NPZ)
        graph->root = walk.result;
    else if (!error && !range->in && (record->ended || purpose == WALK_TO_OPEN))
        error = record_load_members(&walk, stream, range);
    walk_free(&walk);
    return error;
}

int record_read(struct graph *graph, struct stream *stream, const struct range *range,
                enum walk_purpose purpose, struct record *record)
{
    *record = (struct record){0};
    int error = record_read_zip(graph, stream, range, purpose, record);
    if (!error && !record->ended)
        error = record_walk(graph, stream, range, purpose, record);
    return !error && graph->out_of_memory ? fail_memory() : error;
}
