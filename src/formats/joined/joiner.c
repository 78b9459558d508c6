#include "formats/joined/joiner.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"

enum index_kind index_kind_of(const char *file, char *stem, size_t capacity)
{
    static const char mark[] = ".index.";
    const char *index = NULL;

    if (!strcmp(file, ".metadata") || !strcmp(file, "__0.metadata")) {
        snprintf(stem, capacity, "checkpoint");
        return file[0] == '.' ? INDEX_DISTRIBUTED : INDEX_BY_RANK;
    }
    for (const char *at = file; (at = strstr(at, mark)); at++)
        index = at;
    const char *extension = index ? memrchr(file, '.', (size_t)(index - file)) : NULL;
    if (!extension || file[0] == '.' || !text_ends_with(file, ".json"))
        return INDEX_NONE;
    /* A variant stands before the end, as in model.safetensors.index.fp16.json. */
    const char *variant = index + strlen(mark) - 1;
    snprintf(stem, capacity, "%.*s%.*s", (int)(extension - file), file,
             (int)(strlen(variant) - strlen(".json")), variant);
    return INDEX_SHARDED_MODEL;
}

static uint64_t key_hash(struct join_key key)
{
    return hash_64(key.bytes, key.size, (uintptr_t)key.owner);
}

void *joiner_find(const struct joiner *joiner, struct join_key key)
{
    uint64_t hash = key_hash(key);
    struct join_key *found;

    for (size_t step = 0; (found = map_find(&joiner->entries, hash, &step));)
        if (found->owner == key.owner && found->size == key.size &&
            !memcmp(found->bytes, key.bytes, key.size))
            break;
    return found;
}

/* The result is given up if the scratch memory is full. */
static void joiner_check_scratch(struct joiner *joiner)
{
    if (!joiner->scratch.full)
        return;
    graph_flaw(&joiner->graph, "%s", joiner->scratch.flaw);
    joiner->graph.out_of_memory |= joiner->scratch.out_of_memory;
    joiner->graph.full = true;
}

void *joiner_entry(struct joiner *joiner, struct join_key key, size_t size)
{
    struct join_key *entry = joiner_find(joiner, key);

    assert(size >= sizeof *entry);
    if (!entry && (entry = graph_alloc(&joiner->scratch, size + key.size))) {
        *entry = key;
        entry->bytes = memcpy((char *)entry + size, key.bytes, key.size);
        if (map_add(&joiner->entries, key_hash(key), entry))
            graph_fail_memory(&joiner->scratch);
    }
    joiner_check_scratch(joiner);
    return joiner->graph.full ? NULL : entry;
}

int joiner_locate(struct joiner *joiner, const char *name, struct coded_range *file)
{
    const struct shard_folder *folder = joiner->folder;
    int error = folder->find(folder->source.context, name, &file->offset, &file->size);

    file->in = NULL;
    if (error != -ENOENT)
        return error;
    graph_flaw(&joiner->graph, "%s", error_text());
    *file = (struct coded_range){0};
    return 0;
}

int joiner_read(struct joiner *joiner, const char *name, const struct coded_range *range,
                struct value **root)
{
    struct inner_file shard = {"shard", name, .range = *range};
    int error = read_inner(&joiner->graph, &joiner->reader, PARSE_TO_OPEN, &shard);

    *root = shard.root;
    return error;
}

void joiner_start(struct joiner *joiner, const struct shard_folder *folder)
{
    *joiner = (struct joiner){.folder = folder,
                              .reader = {.source = folder->source, .no_prefetch = true}};
    graph_init(&joiner->graph);
    graph_init(&joiner->scratch);
}

int joiner_finish(struct joiner *joiner, const char *format, int error,
                  struct checkpoint **checkpoint)
{
    joiner_check_scratch(joiner);
    map_free(&joiner->entries);
    graph_free(&joiner->scratch);
    return open_finish(&joiner->graph, &joiner->reader, format, error, checkpoint);
}

int checkpoint_open_joined(const struct shard_folder *folder, enum index_kind kind,
                           struct checkpoint **checkpoint)
{
    const bool model = kind == INDEX_SHARDED_MODEL;
    struct joiner joiner;

    joiner_start(&joiner, folder);
    int error =
        model ? join_sharded_model(&joiner) : join_distributed(&joiner, kind == INDEX_BY_RANK);
    return joiner_finish(&joiner, model ? "sharded" : "distributed", error, checkpoint);
}
