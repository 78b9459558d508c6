/* A folder of torch.distributed.checkpoint. Its .metadata, or each rank's __N.metadata, has:
 *
 *   state_dict_metadata  for each name, a plain value, or a tensor's type, shape and chunks
 *   storage_data         the file, offset and length of each value and chunk
 *   planner_data         the path of keys that each name was flattened from
 *
 * A chunk that is a checkpoint of its own is not read until its tensor is. item_coding.h has the
 * ways in which it may be written. What several ranks have written is taken from the lowest. */
#include "base/error.h"
#include "checkpoint/joined.h"
#include "checkpoint/tensor.h"
#include "formats/joined/item_coding.h"
#include "formats/joined/nesting.h"

struct distributed {
    struct joiner *joiner;
    struct value *root;
    struct saved_item *items; /* The last one that was added. */
};

/* Its key is its name. */
struct saved_item {
    struct join_key key;
    struct saved_item *earlier;
    const struct value *path; /* In the metadata that is being read. */
    struct nest_place place;
    struct storage *storage; /* Of a tensor, as are the next two. */
    struct joined_tensor *joined;
    const struct tensor_part **tail;
    size_t lacking; /* How many of its chunks have not been found. */
    bool located;   /* Of a plain value. */
};

/* Its key is its item and its corner. */
struct saved_chunk {
    struct join_key key;
    struct tensor_part *part;
    bool located;
};

const struct value *dataclass_field(const struct value *object, const char *name)
{
    const struct value *state = value_slot(object, SLOT_STATE);

    /* With __slots__, the fields are in the second of two dicts. */
    return value_get(value_at(state, 1) ? value_at(state, 1) : state, name);
}

static struct saved_item *item_named(struct distributed *saved, const struct value *name)
{
    if (!value_has(name, VALUE_TEXT))
        return NULL;
    return joiner_entry(saved->joiner, join_key_of(NULL, name), sizeof(struct saved_item));
}

/* Reads a torch.Size into `corner`, and makes a key of that. */
static bool chunk_key(const struct saved_item *item, const struct value *offsets,
                      uint64_t corner[RANK_MAX], struct join_key *key)
{
    const size_t rank = item->joined->whole->rank;
    const struct value *numbers = value_at(offsets, 0) ? offsets : value_argument(offsets, 0);

    *key = (struct join_key){item, (const char *)corner, rank * sizeof *corner};
    for (size_t axis = 0; axis < rank; axis++)
        if (!value_size(value_at(numbers, axis), &corner[axis]))
            return false;
    return !value_at(numbers, rank);
}

/* ---- state_dict_metadata ---- */

/* An empty chunk adds nothing, and neither does one that a lower rank has too. */
static void chunk_add(struct joiner *joiner, struct saved_item *item, const struct value *fields)
{
    const struct tensor *whole = item->joined->whole;
    const struct value *sizes = dataclass_field(fields, "sizes");
    const struct tensor *box = tensor_new(&joiner->graph, whole->dtype, sizes);
    uint64_t corner[RANK_MAX];
    struct join_key key;

    if (!box || !box->count || box->rank != whole->rank ||
        !chunk_key(item, dataclass_field(fields, "offsets"), corner, &key))
        return;
    struct saved_chunk *chunk = joiner_entry(joiner, key, sizeof *chunk);
    if (!chunk || (chunk->part && tensor_same_form(chunk->part->tensor, box)))
        return;
    struct tensor_part *part = chunk->part = graph_alloc(&joiner->graph, sizeof *part + key.size);
    if (!part)
        return;
    part->tensor = box;
    memcpy(part->corner, corner, key.size);
    *item->tail = part;
    item->tail = &part->next;
    item->lacking++;
}

/* The tensor that the fields describe, with no storage. NULL for a plain value. */
static struct tensor *tensor_described(struct graph *graph, const struct value *fields)
{
    const struct value *properties = dataclass_field(fields, "properties");
    const struct value *type = value_at(value_slot(properties, SLOT_STATE), 0);
    const struct dtype *dtype = dtype_named(value_name_in(type, "torch"));

    return dtype ? tensor_new(graph, dtype, dataclass_field(fields, "size")) : NULL;
}

static void item_add(struct distributed *saved, const struct value *name,
                     const struct value *fields)
{
    struct graph *graph = &saved->joiner->graph;
    struct saved_item *item = item_named(saved, name);
    struct tensor *tensor = tensor_described(graph, fields);
    const struct value *chunks = dataclass_field(fields, "chunks");

    if (!item) {
        graph_flaw(graph, "its metadata has a name that is not text");
        graph->salvaged = true;
        return;
    }
    if (!item->place.container) {
        item->storage = tensor_add_storage(graph, tensor);
        item->joined = item->storage ? graph_alloc(graph, sizeof *item->joined) : NULL;
        if (item->joined) {
            item->joined->whole = tensor;
            item->storage->joined = item->joined;
            item->tail = &item->joined->parts;
        } else if (chunks) {
            graph_flaw(graph, "%s has an unknown type", name->text);
            item->located = true;
        }
        struct value *value =
            item->joined ? value_new_tensor(graph, tensor) : value_new(graph, VALUE_MISSING);
        item->place = nest_add(saved->joiner, saved->root, name, item->path, value);
        item->earlier = saved->items;
        saved->items = item;
    }
    if (item->joined && tensor && tensor_same_form(item->joined->whole, tensor))
        for (size_t i = 0; value_at(chunks, i); i++)
            chunk_add(saved->joiner, item, chunks->items[i]);
}

/* ---- storage_data ---- */

/* Where something was written. */
struct saved_place {
    const char *file;
    struct coded_range range; /* Empty unless the file has all of it. */
    struct coded_range whole; /* All of the file. */
};

static int place_locate(struct joiner *joiner, const struct value *fields,
                        struct saved_place *place)
{
    struct coded_range file;
    uint64_t offset, length;

    *place = (struct saved_place){.file = value_text(dataclass_field(fields, "relative_path"))};
    if (!place->file || !value_size(dataclass_field(fields, "offset"), &offset) ||
        !value_size(dataclass_field(fields, "length"), &length))
        return 0;
    int error = joiner_locate(joiner, place->file, &file);
    if (error)
        return error;
    if (!item_transform_is_known(&joiner->graph, fields, place->file))
        return 0;
    if (offset > file.size || length > file.size - offset) {
        graph_flaw(&joiner->graph, "in the shard %s: it is truncated", place->file);
    } else {
        place->range = range_part(&file, offset, length);
        place->whole = file;
    }
    return 0;
}

/* Gives a part its tensor, if that lies in a safetensors file. Each is given out once, since torch
 * keeps only one of the chunks that have the same name and file. */
static int part_locate(struct joiner *joiner, const struct saved_item *item,
                       const struct value *fields, const struct saved_place *place,
                       struct tensor_part *part)
{
    const struct tensor *box = part->tensor;
    /* A zip is longer than its elements, whereas for safetensors only these are counted. */
    bool shared = place->range.size == box->count * box->dtype->size;
    struct shared_tensor *named = NULL;
    int error = 0;

    /* Compression can give any length. */
    if (shared && item_is_transformed(fields))
        error = item_is_shared(joiner, &place->whole, place->range.offset, &shared);
    if (!error && shared)
        error = shared_tensor_find(joiner, place->file, &place->whole, place->range.offset,
                                   item->key, &named);
    if (error || (shared && (!named || named->taken)))
        return error;
    if (shared) {
        const struct tensor *found = value_tensor(named->value);

        named->taken = 1;
        if (!found || !tensor_same_form(found, box) || tensor_end(found) > found->storage->present)
            return 0;
        part->tensor = found;
    }
    part->saved = place->range;
    return 0;
}

static int chunk_locate(struct distributed *saved, struct saved_item *item,
                        const struct value *offsets, const struct value *fields)
{
    uint64_t corner[RANK_MAX];
    struct saved_place place;
    struct join_key key;
    struct saved_chunk *chunk =
        chunk_key(item, offsets, corner, &key) ? joiner_find(saved->joiner, key) : NULL;

    if (!chunk || !chunk->part || chunk->located)
        return 0;
    chunk->located = true;
    int error = place_locate(saved->joiner, fields, &place);
    if (!error && place.range.size)
        error = part_locate(saved->joiner, item, fields, &place, chunk->part);
    item->lacking -= chunk->part->saved.size != 0;
    return error;
}

static int item_locate(struct distributed *saved, const struct value *index,
                       const struct value *fields)
{
    struct saved_item *item = item_named(saved, dataclass_field(index, "fqn"));
    struct saved_place place;
    struct value *value = NULL;

    if (!item || !item->place.container || item->located)
        return 0;
    if (item->joined)
        return chunk_locate(saved, item, dataclass_field(index, "offset"), fields);
    item->located = true;
    int error = place_locate(saved->joiner, fields, &place);
    if (!error && place.range.size)
        error = joiner_read(saved->joiner, place.file, &place.range, &value);
    if (value)
        item->place.container->items[item->place.index] = value;
    return error;
}

/* ---- Whole files ---- */

static void paths_note(struct distributed *saved, const struct value *paths, bool forget)
{
    struct saved_item *item;

    for (uint32_t i = 0; value_has(paths, VALUE_DICT) && i < paths->count; i += 2)
        if ((item = item_named(saved, paths->items[i])))
            item->path = forget ? NULL : paths->items[i + 1];
}

static int metadata_take(struct distributed *saved, const struct value *metadata)
{
    const struct value *items = dataclass_field(metadata, "state_dict_metadata");
    const struct value *places = dataclass_field(metadata, "storage_data");
    const struct value *paths = dataclass_field(metadata, "planner_data");
    const struct graph *graph = &saved->joiner->graph;
    int error = 0;

    if (!value_has(items, VALUE_DICT) || !value_has(places, VALUE_DICT))
        return fail(-ENOENT, "it is not the metadata of a distributed checkpoint");
    paths_note(saved, paths, false);
    for (uint32_t i = 0; i < items->count && !graph->full; i += 2)
        item_add(saved, items->items[i], items->items[i + 1]);
    paths_note(saved, paths, true);
    for (uint32_t i = 0; i < places->count && !graph->full && !error; i += 2)
        error = item_locate(saved, places->items[i], places->items[i + 1]);
    return error;
}

/* Without all of its metadata, any dict or list may lack items. */
static void metadata_refuse(struct graph *graph, const char *name, const char *why)
{
    graph_flaw(graph, "in %s: %s", name, why);
    graph->salvaged = true;
}

static int metadata_read(struct distributed *saved, const char *name,
                         const struct coded_range *range)
{
    struct parse_result result = {0};
    struct graph graph;

    graph_init(&graph);
    graph.limit = METADATA_MEMORY_MAX;
    int error =
        range->size ? read_one(&graph, &saved->joiner->reader, range, PARSE_TO_OPEN, &result) : 0;
    if (!error && result.format && (graph.flaw[0] || !result.ended))
        metadata_refuse(&saved->joiner->graph, name, *graph.flaw ? graph.flaw : "it is truncated");
    else if (!error)
        error = metadata_take(saved, graph.root);
    graph_free(&graph);
    return error;
}

/* Nothing records how many ranks there were. They end at the first that has written no file. */
static int ranks_read(struct distributed *saved)
{
    const struct shard_folder *folder = saved->joiner->folder;
    struct coded_range range = {0};
    char name[48], shard[48];
    int error = 0;

    for (size_t rank = 1; !error && !saved->joiner->graph.full; rank++) {
        snprintf(name, sizeof name, "__%zu.metadata", rank);
        snprintf(shard, sizeof shard, "__%zu_0.distcp", rank);
        error = folder->find(folder->source.context, name, &range.offset, &range.size);
        if (!error)
            error = metadata_read(saved, name, &range);
        if (error != -ENOENT)
            continue;
        error = folder->find(folder->source.context, shard, &range.offset, &range.size);
        if (!error)
            metadata_refuse(&saved->joiner->graph, name, "it is missing or malformed");
    }
    return error == -ENOENT ? 0 : error;
}

static void item_finish(struct graph *graph, const struct saved_item *item)
{
    const struct value *value = item->place.container->items[item->place.index];

    if (item->joined && !item->lacking && joined_tensor_finish(item->joined))
        item->storage->present = item->storage->range.size;
    else if (item->joined || value->kind == VALUE_MISSING)
        graph_flaw(graph, "its shards do not hold all of %.*s exactly once", (int)item->key.size,
                   item->key.bytes);
}

int join_distributed(struct joiner *joiner, bool by_rank)
{
    struct graph *graph = &joiner->graph;
    struct distributed saved = {.joiner = joiner, .root = value_new(graph, VALUE_DICT)};
    const struct coded_range index = {.size = joiner->folder->index_size};
    int error = metadata_read(&saved, by_rank ? "__0.metadata" : ".metadata", &index);

    if (!error && by_rank)
        error = ranks_read(&saved);
    for (const struct saved_item *item = saved.items; item && !graph->full; item = item->earlier)
        item_finish(graph, item);
    graph->root = saved.root;
    graph->metadata = NULL;
    return error;
}
