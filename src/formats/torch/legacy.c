/* torch's format before zip: pickles of a magic number, a version, the system, the object and the
 * keys of its storages, then each storage after a count of its elements. Always little-endian. */
#include "formats/parser.h"

enum { LEGACY_VERSION = 1001 };

static walk_step legacy_next_storage;

static void legacy_count(struct walk *walk)
{
    const char *key = value_text(value_at(walk->keys, walk->index++));
    struct storage *storage = key ? storage_find(walk->graph, key) : NULL;

    if (!storage || load_le64(walk->held.data) != storage->range.size / storage->dtype->size) {
        walk_break(walk, "a storage is not the one that the pickle describes");
        return;
    }
    /* The count's last bytes are zeros, which no checkpoint starts with. */
    if (storage->range.size)
        walk->trusted = walk->at;
    walk_storage(walk, storage, legacy_next_storage);
}

static void legacy_next_storage(struct walk *walk)
{
    if (walk->index < walk->keys->count)
        walk_hold(walk, 8, legacy_count);
    else
        walk_finish(walk);
}

static void legacy_keys(struct walk *walk)
{
    walk->keys = walk->pickle.result;
    if (!value_has(walk->keys, VALUE_LIST) || walk->keys->count != walk->graph->storages.count) {
        walk_break(walk, "its list of storages does not match the pickle");
        return;
    }
    if (!walk->odd)
        walk->trusted = walk->at;
    legacy_next_storage(walk);
}

static void legacy_object(struct walk *walk)
{
    if (walk->pickle.persistent && !walk->odd)
        walk->trusted = walk->at;
    walk_take_pickle(walk);
    walk_pickle(walk, true, legacy_keys);
}

static void legacy_system(struct walk *walk)
{
    if (!value_get(walk->pickle.result, "protocol_version")) {
        walk_break(walk, "its header is malformed");
        return;
    }
    if (!walk->odd)
        walk->trusted = walk->at;
    walk_pickle(walk, true, legacy_object);
}

static void legacy_version(struct walk *walk)
{
    uint64_t version;

    if (!value_size(walk->pickle.result, &version) || version != LEGACY_VERSION) {
        walk_break(walk, "its version is unknown");
        return;
    }
    walk->trusted = walk->at;
    walk_pickle(walk, true, legacy_system);
}

void legacy_begin(struct walk *walk)
{
    walk->format = FORMAT_TORCH_LEGACY;
    if (walk->purpose == WALK_TO_SCAN)
        walk->graph->limit = GRAPH_MEMORY_MAX;
    walk_pickle(walk, true, legacy_version);
}
