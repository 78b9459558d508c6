/* A file of torch.distributed.checkpoint: its tensors, shards and values end to end, written as
 * joined/item_coding.h says. The `storage_data` of the folder's .metadata maps their names to their
 * places.
 *
 * It has no row in the table of formats, since by its bytes alone it is a series of checkpoints. */
#include "base/error.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "formats/joined/item_coding.h"

/* A shard that is not at the start of its tensor is named with its offsets: "weight@512,0". */
static void part_name(const struct value *index, struct buffer *name)
{
    const struct value *corner = value_argument(dataclass_field(index, "offset"), 0);
    const char *whole = value_text(dataclass_field(index, "fqn"));
    bool moved = false;
    uint64_t start;

    name->size = 0;
    text_put(name, whole ? whole : "");
    size_t size = name->size;
    for (size_t axis = 0; axis < RANK_MAX && value_size(value_at(corner, axis), &start); axis++) {
        text_put(name, axis ? "," : "@");
        text_put_int(name, (int64_t)start);
        moved |= start != 0;
    }
    if (!moved)
        name->size = size;
}

struct distcp_file {
    struct joiner joiner;
    const char *name;
    struct coded_range range;
    struct value *parts;
};

/* Reads a part that is a checkpoint of its own. */
static int part_read(struct distcp_file *file, uint64_t offset, uint64_t length,
                     struct value **part)
{
    struct graph *graph = &file->joiner.graph;
    struct coded_range range = {NULL, offset, min_u64(length, file->range.size - offset)};
    struct parse_result result;

    map_free(&graph->storages);
    graph->root = NULL;
    int error = read_one(graph, &file->joiner.reader, &range, PARSE_TO_OPEN, &result);
    if (result.format && graph->root)
        *part = graph->root;
    else
        graph_flaw(graph, "a part that its .metadata names is not a checkpoint");
    return error;
}

/* Takes a part from the file's safetensors. Of several with one name, that has only the last. */
static int part_take(struct distcp_file *file, const struct value *index, uint64_t offset,
                     struct value **part)
{
    struct graph *graph = &file->joiner.graph;
    const struct value *name = dataclass_field(index, "fqn");
    struct shared_tensor *named = NULL;
    int error = value_has(name, VALUE_TEXT)
                    ? shared_tensor_find(&file->joiner, file->name, &file->range, offset,
                                         join_key_of(NULL, name), &named)
                    : 0;

    if (!named || named->taken)
        graph_flaw(graph, "its safetensors lack a part that its .metadata names");
    struct value *missing = named ? value_new(graph, VALUE_MISSING) : NULL;
    if (!missing)
        return error;
    if (named->taken)
        file->parts->items[named->taken] = missing;
    named->taken = file->parts->count + 1;
    *part = named->value;
    return 0;
}

static int part_find(struct distcp_file *file, const struct value *index, const struct value *place,
                     struct value **part)
{
    uint64_t offset, length;
    bool shared;

    *part = NULL;
    if (!value_size(dataclass_field(place, "offset"), &offset) ||
        !value_size(dataclass_field(place, "length"), &length) || offset >= file->range.size) {
        graph_flaw(&file->joiner.graph,
                   "it is truncated: it lacks a part that its .metadata names");
        return 0;
    }
    if (!item_transform_is_known(&file->joiner.graph, place, file->name))
        return 0;
    int error = item_is_shared(&file->joiner, &file->range, offset, &shared);
    if (error || shared)
        return error ? error : part_take(file, index, offset, part);
    /* Opening a compressed part does not show whether its end is there. */
    if (!item_is_transformed(place) || length <= file->range.size - offset)
        return part_read(file, offset, length, part);
    graph_flaw(&file->joiner.graph, "it is truncated: the file ends in a compressed part");
    return 0;
}

int checkpoint_open_distcp(const struct byte_source *source, const struct checkpoint *metadata,
                           const char *file_name, struct checkpoint **checkpoint)
{
    const struct value *places = dataclass_field(checkpoint_graph(metadata)->root, "storage_data");
    const struct shard_folder folder = {.source = *source};
    struct distcp_file file = {.name = file_name, .range.size = source->size};
    struct graph *graph = &file.joiner.graph;
    struct buffer name = {0};
    struct value *part;
    bool named = false;
    int error = 0;

    joiner_start(&file.joiner, &folder);
    file.parts = value_new(graph, VALUE_DICT);
    for (size_t i = 0; value_has(places, VALUE_DICT) && i < places->count && !error; i += 2) {
        if (!value_is_text(dataclass_field(places->items[i + 1], "relative_path"), file_name))
            continue;
        named = true;
        if (graph->full)
            break;
        part_name(places->items[i], &name);
        error = buffer_status(&name);
        if (!error)
            error = part_find(&file, places->items[i], places->items[i + 1], &part);
        if (!error)
            value_put(graph, file.parts, (const char *)name.data, name.size, part);
    }
    buffer_free(&name);
    graph->root = file.parts;
    graph->metadata = NULL;
    if (!named)
        error = fail(-ENOENT, "the .metadata beside %s does not name it", file_name);
    return joiner_finish(&file.joiner, "distcp", error, checkpoint);
}

int distcp_each_file(const struct checkpoint *metadata,
                     int (*each)(void *context, const char *name), void *context)
{
    const struct value *places = dataclass_field(checkpoint_graph(metadata)->root, "storage_data");
    int result = 0;

    for (size_t i = 1; value_has(places, VALUE_DICT) && i < places->count && !result; i += 2)
        result = each(context, value_text(dataclass_field(places->items[i], "relative_path")));
    return result;
}
