/* The folder of one epoch, and the folders inside it. Each file shows as it was written, and a
 * checkpoint also as an opened folder beside that.
 *
 * When names clash, a written name wins, then a name with its epoch number taken out, and last the
 * name of an opened folder. */
#include "views/epochs/epochs.h"

struct epoch_entry {
    uint64_t path;
    uint32_t type;
    bool checkpoint; /* It is a file that gets an opened folder. */
    bool opened;     /* It is that opened folder. */
    char name[];
};

struct epoch_table {
    struct memo memo;
    struct epoch_entry **all;
    size_t count, capacity;
    struct map by_name;
};

static uint64_t name_hash(const char *name)
{
    return hash_64(name, strlen(name), 0);
}

static const struct epoch_entry *table_find(const struct epoch_table *table, const char *name)
{
    const struct epoch_entry *entry;
    size_t step = 0;

    while ((entry = map_find(&table->by_name, name_hash(name), &step)))
        if (!strcmp(entry->name, name))
            break;
    return entry;
}

static int table_has_name(const void *table, const char *name)
{
    return table_find(table, name) != NULL;
}

/* Adds an entry under the name `wanted`, or a marked form of it if that is taken. */
static int table_add(struct epoch_table *table, const struct epoch_entry *fields,
                     const char *wanted)
{
    char name[NAME_SIZE];

    name_make(wanted, table_has_name, table, name);
    size_t size = strlen(name) + 1;
    struct epoch_entry *entry = map_add_new(&table->by_name, name_hash(name), sizeof *entry + size);
    if (!entry)
        return fail_memory();
    *entry = *fields;
    memcpy(entry->name, name, size);
    /* The pointers are an estimate for the array, the map and the allocator. */
    table->memo.bytes += sizeof *entry + size + 8 * sizeof(void *);
    return ARRAY_APPEND(table->all, table->count, table->capacity, entry);
}

static void table_clear(void *entry)
{
    struct epoch_table *table = entry;

    free(table->all);
    map_free_with_values(&table->by_name);
}

static int table_add_path(void *table, const struct path_info *path)
{
    struct epoch_entry entry = {.path = path->id,
                                .type = path_committed_type(path),
                                .checkpoint = path_has_checkpoint(path)};

    return entry.type ? table_add(table, &entry, path->name) : 0;
}

/* The name of a numbered file with its number taken out. Folders keep theirs. */
static void part_short_name(const struct epoch_entry *part, char name[NAME_SIZE])
{
    uint64_t epoch;

    if (part->type != S_IFREG || !name_epoch(part->name, true, &epoch, name))
        snprintf(name, NAME_SIZE, "%s", part->name);
}

/* A part gets its short name unless anything else has that name or wants it. */
static int table_add_parts(struct epoch_table *table, const struct epoch_table *parts)
{
    struct epoch_table wanted = {0}, wanted_twice = {0};
    char name[NAME_SIZE];
    int error = 0;

    for (size_t i = 0; i < parts->count && !error; i++) {
        part_short_name(parts->all[i], name);
        struct epoch_table *set = table_find(&wanted, name) ? &wanted_twice : &wanted;
        if (!table_find(set, name))
            error = table_add(set, parts->all[i], name);
    }
    for (size_t i = 0; i < parts->count && !error; i++) {
        part_short_name(parts->all[i], name);
        bool contested =
            table_find(&wanted_twice, name) || table_find(table, name) || table_find(parts, name);
        error = table_add(table, parts->all[i], contested ? parts->all[i]->name : name);
    }
    table_clear(&wanted);
    table_clear(&wanted_twice);
    return error;
}

/* If exactly one part is a folder, the epoch shows its contents. Gives its path id, or else 0. */
static uint64_t epoch_sole_folder(struct tree *tree, struct run_epoch epoch,
                                  struct path_info *folder)
{
    struct path_info part;
    size_t folders = 0;

    for (size_t i = 0; i < epoch.count; i++)
        if (!path_get(tree, epoch.parts[i].path, &part) && S_ISDIR(part.mode) && !folders++)
            *folder = part;
    return folders == 1 ? folder->id : 0;
}

void name_without_extension(const char *file, char wanted[NAME_SIZE])
{
    snprintf(wanted, NAME_SIZE, "%.*s", (int)(name_extension(file) - file), file);
}

static int entry_compare(const void *first, const void *second)
{
    return strcmp((*(struct epoch_entry *const *)first)->name,
                  (*(struct epoch_entry *const *)second)->name);
}

/* Goes through the files by name, so that the same files always open under the same names. */
static int table_add_opened(struct epoch_table *table)
{
    size_t written = table->count;
    char wanted[NAME_SIZE];
    int error = 0;

    table->memo.bytes += KIB; /* The least that the array and the map take. */
    if (written)
        qsort(table->all, written, sizeof(void *), entry_compare);
    for (size_t i = 0; i < written && !error; i++) {
        const struct epoch_entry *file = table->all[i];
        struct epoch_entry opened = {.path = file->path, .type = S_IFDIR, .opened = true};
        name_without_extension(file->name, wanted);
        if (file->checkpoint && file->name[0] != '.')
            error = table_add(table, &opened, wanted);
    }
    return error;
}

static int epoch_build(struct views *views, const void *input, void *table)
{
    const struct table_input *wanted = input;
    struct epoch_table parts = {0};
    struct path_info path;
    struct run_table *run;
    int error = run_table_get(views, wanted->path.id, &run);

    if (error)
        return error;
    struct run_epoch epoch = run_find_epoch(run, wanted->number);
    uint64_t folder = epoch_sole_folder(views->tree, epoch, &path);
    if (folder)
        error = path_list(views->tree, folder, table_add_path, table);
    for (size_t i = 0; i < epoch.count && !error; i++)
        if (epoch.parts[i].path != folder && !path_get(views->tree, epoch.parts[i].path, &path))
            error = table_add_path(&parts, &path);
    if (!error)
        error = table_add_parts(table, &parts);
    table_clear(&parts);
    memo_release(run);
    return error ? error : table_add_opened(table);
}

static int subfolder_build(struct views *views, const void *input, void *table)
{
    const struct table_input *wanted = input;
    int error = path_list(views->tree, wanted->path.id, table_add_path, table);

    return error ? error : table_add_opened(table);
}

static const struct view_ops epoch_ops, subfolder_ops;

static int table_get(struct views *views, const struct view_node *folder,
                     struct epoch_table **found)
{
    static const struct memo_type epoch = {
        .size = sizeof **found, .build = epoch_build, .clear = table_clear};
    static const struct memo_type subfolder = {
        .size = sizeof **found, .build = subfolder_build, .clear = table_clear};

    return memo_table_get(views, folder->ops == &epoch_ops ? &epoch : &subfolder, folder->path,
                          folder->number, found);
}

static int node_for_entry(struct views *views, const struct epoch_entry *entry,
                          struct view_node *node)
{
    struct path_info path;
    int error = path_get(views->tree, entry->path, &path);

    if (error)
        return error;
    if (!entry->opened)
        return node_for_path(views, &subfolder_ops, &path, node);
    return path_has_checkpoint(&path)
               ? node_for_checkpoint(views, path.id, &path.current, WHOLE_FILE, node)
               : fail_missing();
}

static int table_lookup(struct views *views, const struct view_node *folder, const char *name,
                        struct view_node *found)
{
    struct epoch_table *table;
    int error = table_get(views, folder, &table);

    if (error)
        return error;
    const struct epoch_entry *entry = table_find(table, name);
    error = entry ? node_for_entry(views, entry, found) : fail_missing();
    memo_release(table);
    return error;
}

static int table_list(struct views *views, const struct view_node *folder,
                      const struct view_listing *listing)
{
    struct epoch_table *table;
    int result = table_get(views, folder, &table);

    if (result)
        return result;
    for (size_t i = 0; i < table->count && !result; i++)
        result = view_listing_add(listing, table->all[i]->name, table->all[i]->type);
    memo_release(table);
    return result;
}

static const struct view_ops epoch_ops = {.lookup = table_lookup, .list = table_list};
static const struct view_ops subfolder_ops = {.lookup = table_lookup, .list = table_list};

int node_for_epoch(struct views *views, const struct view_node *folder, struct run_epoch epoch,
                   struct view_node *node)
{
    struct path_info path;
    int error;

    if (!epoch.count)
        return fail_missing();
    if (epoch_sole_folder(views->tree, epoch, &path)) {
        error = node_for_folder(views, &epoch_ops, &path, node);
    } else {
        *node = (struct view_node){.ops = &epoch_ops, .stat = folder->stat};
        error = path_get(views->tree, epoch.parts[epoch.count - 1].path, &path);
        if (!error && path.has_current)
            node->stat.atime = node->stat.mtime = node->stat.ctime = path.current.mtime;
    }
    node->path = folder->path;
    node->number = epoch.parts[0].epoch;
    return error;
}
