/* source/ and source.json, served from the pack that was recorded with a version. The pack comes
 * from the archive, so none of it is trusted. */
#include "base/text.h"
#include "source/pack.h"
#include "views/tensors/tensors.h"

struct cached_pack {
    struct memo memo;
    struct buffer table; /* The strings of `pack` point into it. */
    struct pack pack;
};

static void cached_pack_clear(void *entry)
{
    struct cached_pack *cached = entry;

    free(cached->pack.entries);
    buffer_free(&cached->table);
}

static int cached_pack_read(struct cached_pack *cached, struct file *file)
{
    const uint64_t total = file_size(file);
    uint8_t magic[PACK_MAGIC_SIZE], trailer[PACK_TRAILER_SIZE];

    if (total < sizeof magic + sizeof trailer)
        return fail(-EINVAL, "it is too short");
    uint64_t end = total - sizeof trailer;
    int error = stored_read(file, magic, sizeof magic, 0, sizeof magic);
    if (!error)
        error = stored_read(file, trailer, sizeof trailer, end, total);
    if (error)
        return error;
    uint64_t size = load_le64(trailer);
    if (memcmp(magic, PACK_MAGIC, sizeof magic) != 0 || size > PACK_TABLE_MAX ||
        size > end - sizeof magic)
        return fail(-EINVAL, "it has no table");
    if (!buffer_extend(&cached->table, size))
        return fail_memory();
    error = stored_read(file, cached->table.data, size, end - size, end);
    return error ? error : pack_parse(&cached->table, end - size, &cached->pack);
}

static int cached_pack_build(struct views *views, const void *ref, void *entry)
{
    struct cached_pack *cached = entry;
    struct file *file;
    int error = version_ref_open(views->tree, ref, NULL, &file);

    if (!error) {
        error = cached_pack_read(cached, file);
        file_close(file);
    }
    if (error == -EINVAL)
        return fail(-EDAMAGED, "the recorded source is malformed: %s", error_text());
    cached->memo.bytes +=
        cached->table.capacity + cached->pack.count * sizeof *cached->pack.entries;
    return error;
}

static int cached_pack_get(struct views *views, const struct version_ref *ref,
                           struct cached_pack **found)
{
    static const struct memo_type type = {
        .size = sizeof **found, .build = cached_pack_build, .clear = cached_pack_clear};

    return memo_get(views, &type, MEMO_KEY(ref->source), ref, found);
}

static int entry_readlink(struct views *views, const struct view_node *link, char *target,
                          size_t capacity)
{
    char text[PACK_PATH_MAX];
    struct file *file;
    int error = version_ref_open(views->tree, &link->stored.version, NULL, &file);

    if (error)
        return error;
    error = stored_read(file, text, link->stat.size, link->stored.offset,
                        link->stored.offset + link->stat.size);
    file_close(file);
    return error ? error : link_copy(text, link->stat.size, target, capacity);
}

static void node_become_entry(const struct pack_entry *entry, struct view_node *node)
{
    static const struct view_ops ops = {.open = stored_open, .readlink = entry_readlink};

    node_become_file(node, &ops, entry->size);
    node->stat.mode = entry->mode;
    node->stored.offset = entry->offset;
}

/* The first entry that is not before `path`. */
static size_t pack_search(const struct pack *pack, const char *path)
{
    size_t low = 0, high = pack->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (pack_compare(pack->entries[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int pack_lookup(const struct pack *pack, const struct view_node *folder, const char *name,
                       struct view_node *found)
{
    char path[PACK_PATH_MAX + NAME_SIZE];

    if (!pack->count || strchr(name, '/'))
        return fail_missing();
    size_t size = (size_t)snprintf(path, sizeof path, "%.*s%s", (int)folder->stored.prefix_size,
                                   pack->entries[folder->stored.index].path, name);
    size_t at = pack_search(pack, path);
    if (at == pack->count || strncmp(pack->entries[at].path, path, size) != 0)
        return fail_missing();
    const struct pack_entry *entry = &pack->entries[at];
    if (entry->path[size] && entry->path[size] != '/')
        return fail_missing();
    *found = *folder;
    found->stored.index = at;
    found->stored.prefix_size = size + 1;
    if (!entry->path[size])
        node_become_entry(entry, found);
    return 0;
}

static int source_list(struct views *views, const struct view_node *folder,
                       const struct view_listing *listing)
{
    char name[NAME_SIZE] = "";
    struct cached_pack *cached;
    int result = cached_pack_get(views, &folder->stored.version, &cached);

    if (result)
        return result;
    const struct pack *pack = &cached->pack;
    for (size_t i = folder->stored.index; i < pack->count && !result; i++) {
        const struct pack_entry *entry = &pack->entries[i];
        if (strncmp(entry->path, pack->entries[folder->stored.index].path,
                    folder->stored.prefix_size) != 0)
            break;
        const char *rest = entry->path + folder->stored.prefix_size;
        size_t size = strcspn(rest, "/");
        if (size == strlen(name) && !memcmp(rest, name, size))
            continue;
        snprintf(name, sizeof name, "%.*s", (int)size, rest);
        result = view_listing_add(listing, name, rest[size] ? S_IFDIR : entry->mode & S_IFMT);
    }
    memo_release(cached);
    return result;
}

static int source_lookup(struct views *views, const struct view_node *folder, const char *name,
                         struct view_node *found)
{
    struct cached_pack *cached;
    int error = cached_pack_get(views, &folder->stored.version, &cached);

    if (error)
        return error;
    error = pack_lookup(&cached->pack, folder, name, found);
    memo_release(cached);
    return error;
}

int node_become_source(struct views *views, struct view_node *node)
{
    static const struct view_ops ops = {.lookup = source_lookup, .list = source_list};
    struct view_node root = *node;

    (void)views;
    assert(root.item.source);
    *node = (struct view_node){.ops = &ops, .stat = root.stat};
    node->stored.version = root.item.checkpoint.version;
    node->stored.version.source = root.item.source;
    return 0;
}

static int source_json_generate(struct views *views, const struct view_node *node,
                                struct buffer *json)
{
    struct cached_pack *cached;
    int error = cached_pack_get(views, &node->stored.version, &cached);

    if (error)
        return error;
    const char *argument = cached->pack.command, *commit = cached->pack.commit;
    text_put(json, "{\"command\": [");
    for (uint32_t i = 0; i < cached->pack.arguments; i++, argument += strlen(argument) + 1) {
        text_put(json, i ? ", " : "");
        text_put_json_escaping(json, argument, strlen(argument), false);
    }
    text_put(json, "], \"commit\": ");
    if (*commit)
        text_put_json_escaping(json, commit, strlen(commit), false);
    else
        text_put(json, "null");
    text_put(json, "}\n");
    memo_release(cached);
    return buffer_status(json);
}

int node_become_source_json(struct views *views, struct view_node *node)
{
    static const struct view_ops ops = {.open = generated_open, .generate = source_json_generate};

    node_become_source(views, node);
    return node_become_generated(views, node, &ops);
}
