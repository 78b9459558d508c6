/* source/ and source.json: the pack that was recorded with a version, read as untrusted bytes.
 *
 * A folder in source/ is the first `position` bytes of the path of entry `number`. */
#include "source/pack.h"
#include "views/node.h"

#include <stdio.h>
#include <stdlib.h>

struct recorded {
    struct memo memo;
    struct buffer table, json;
    struct pack pack;
};

static void recorded_destroy(struct memo *memo)
{
    struct recorded *recorded = (struct recorded *)memo;

    free(recorded->pack.entries);
    buffer_free(&recorded->table);
    buffer_free(&recorded->json);
    free(recorded);
}

static int recorded_read(struct recorded *recorded, struct file *file)
{
    struct reader reader = stored_reader(file, file_size(file));
    uint8_t magic[PACK_MAGIC_SIZE], trailer[PACK_TRAILER_SIZE];

    if (reader.size < sizeof magic + sizeof trailer)
        return fail(-EINVAL, "it is too short");
    uint64_t end = reader.size - sizeof trailer;
    int error = reader.read(file, magic, sizeof magic, 0);
    if (!error)
        error = reader.read(file, trailer, sizeof trailer, end);
    if (error)
        return error;
    uint64_t size = load_le64(trailer);
    if (memcmp(magic, PACK_MAGIC, sizeof magic) != 0 || size > PACK_TABLE_MAX ||
        size > end - sizeof magic)
        return fail(-EINVAL, "it has no table");
    if (!buffer_extend(&recorded->table, size))
        return fail_memory();
    error = reader.read(file, recorded->table.data, size, end - size);
    return error ? error : pack_parse(&recorded->table, end - size, &recorded->pack);
}

static int recorded_describe(struct recorded *recorded)
{
    const char *argument = recorded->pack.command;
    struct buffer *json = &recorded->json;

    buffer_printf(json, "{\"command\": [");
    for (uint32_t i = 0; i < recorded->pack.arguments; i++, argument += strlen(argument) + 1) {
        buffer_printf(json, "%s", i ? ", " : "");
        escape_json(json, argument);
    }
    buffer_printf(json, "], \"commit\": ");
    if (*recorded->pack.commit)
        escape_json(json, recorded->pack.commit);
    else
        buffer_printf(json, "null");
    buffer_printf(json, "}\n");
    return buffer_status(json);
}

static int recorded_get(struct views *views, const struct place *place, struct recorded **found)
{
    struct digest key = MEMO_KEY(MEMO_PACK, place->source);
    struct file *file;

    *found = memo_find(&views->tables, key, 0);
    if (*found)
        return 0;
    struct recorded *recorded = calloc(1, sizeof *recorded);
    if (!recorded)
        return fail_memory();
    int error = content_open_source(views, &place->content, place->source, &file);
    if (!error) {
        error = recorded_read(recorded, file);
        file_close(file);
    }
    if (!error)
        error = recorded_describe(recorded);
    if (error) {
        recorded_destroy(&recorded->memo);
        return error == -EINVAL
                   ? fail(-EDAMAGED, "the recorded source is malformed: %s", error_text())
                   : error;
    }
    recorded->memo.destroy = recorded_destroy;
    recorded->memo.bytes = sizeof *recorded + recorded->table.capacity + recorded->json.capacity +
                           recorded->pack.count * sizeof *recorded->pack.entries;
    memo_keep(&views->tables, key, 0, &recorded->memo);
    *found = recorded;
    return 0;
}

static int entry_open(struct views *views, const struct place *place, struct view_file *file)
{
    file->offset = place->span.offset;
    return content_open_source(views, &place->content, place->source, &file->stored);
}

static int entry_readlink(struct views *views, const struct place *link, char *target,
                          size_t capacity)
{
    char text[PACK_PATH_MAX];
    struct file *file;
    int error = content_open_source(views, &link->content, link->source, &file);

    if (error)
        return error;
    error = stored_reader(file, 0).read(file, text, link->stat.size, link->span.offset);
    file_close(file);
    return error ? error : link_copy(text, link->stat.size, target, capacity);
}

static void place_entry(const struct pack_entry *entry, struct place *place)
{
    static const struct kind kind = {.open = entry_open, .readlink = entry_readlink};

    place_as_file(place, &kind, entry->size);
    place->stat.mode = entry->mode;
    place->span = (struct span){.offset = entry->offset, .length = entry->size};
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

static int pack_lookup(const struct pack *pack, const struct place *folder, const char *name,
                       struct place *found)
{
    char path[PACK_PATH_MAX + NAME_SIZE];

    if (!pack->count || strchr(name, '/'))
        return fail_missing();
    size_t size = (size_t)snprintf(path, sizeof path, "%.*s%s", (int)folder->position,
                                   pack->entries[folder->number].path, name);
    size_t at = pack_search(pack, path);
    if (at == pack->count || strncmp(pack->entries[at].path, path, size) != 0)
        return fail_missing();
    const struct pack_entry *entry = &pack->entries[at];
    if (entry->path[size] && entry->path[size] != '/')
        return fail_missing();
    *found = *folder;
    found->number = at;
    found->position = size + 1;
    if (!entry->path[size])
        place_entry(entry, found);
    return 0;
}

static int pack_list(const struct pack *pack, const struct place *folder,
                     const struct lister *lister)
{
    char name[NAME_SIZE] = "";
    int result = 0;

    for (size_t i = folder->number; i < pack->count && !result; i++) {
        const struct pack_entry *entry = &pack->entries[i];
        if (strncmp(entry->path, pack->entries[folder->number].path, folder->position) != 0)
            break;
        const char *rest = entry->path + folder->position;
        size_t size = strcspn(rest, "/");
        if (size == strlen(name) && !memcmp(rest, name, size))
            continue;
        snprintf(name, sizeof name, "%.*s", (int)size, rest);
        result = lister_add(lister, name, rest[size] ? S_IFDIR : entry->mode & S_IFMT);
    }
    return result;
}

static int source_lookup(struct views *views, const struct place *folder, const char *name,
                         struct place *found)
{
    struct recorded *recorded;
    int error = recorded_get(views, folder, &recorded);

    if (error)
        return error;
    error = pack_lookup(&recorded->pack, folder, name, found);
    memo_release(recorded);
    return error;
}

static int source_list(struct views *views, const struct place *folder, const struct lister *lister)
{
    struct recorded *recorded;
    int result = recorded_get(views, folder, &recorded);

    if (result)
        return result;
    result = pack_list(&recorded->pack, folder, lister);
    memo_release(recorded);
    return result;
}

int place_source(struct views *views, struct place *place)
{
    static const struct kind kind = {.lookup = source_lookup, .list = source_list};

    (void)views;
    place->kind = &kind;
    return 0;
}

static int source_json_open(struct views *views, const struct place *place, struct view_file *file)
{
    struct recorded *recorded;
    int error = recorded_get(views, place, &recorded);

    if (error)
        return error;
    file->memo = recorded;
    file->bytes = recorded->json.data;
    file->size = recorded->json.size;
    return 0;
}

int place_source_json(struct views *views, struct place *place)
{
    static const struct kind kind = {.open = source_json_open};
    struct recorded *recorded;
    int error = recorded_get(views, place, &recorded);

    if (error)
        return error;
    place_as_file(place, &kind, recorded->json.size);
    memo_release(recorded);
    return 0;
}
