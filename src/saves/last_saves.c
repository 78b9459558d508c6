/* The files that the next save of each series will follow, from which the base index is filled.
 *
 * Only names and what the tree knows of versions are read, and no file, so this does not judge
 * saves as `latest` does. Deleted and replaced files count. The last is the one written last,
 * since a job may have gone back to an earlier step. */
#include "saves/private.h"

enum {
    /* The newest may be half written, and so may the one before it, by a job that was killed. */
    CANDIDATES = 3,
    VERSIONS_SEEN = 8,
};

/* The newest entries of a family that take each other's place. */
struct strand_end {
    const struct run_entry *newest[CANDIDATES];
};

/* The files of one entry that hold tensors, or may. */
struct entry_files {
    struct entry_file {
        struct listed_version version;
        int64_t retired;
        bool whole;
    } * all;
    size_t count, capacity;
    size_t whole;
    int64_t since; /* When the last file to be retired was written. */
    int64_t last_retired;
};

struct version_pick {
    struct version_info version;
    size_t seen;
};

static bool version_is_whole(const struct version_info *version)
{
    /* Of a file that saves are appended to, only the last is torn. */
    return version->allocated && !version->unclosed &&
           (!version->incomplete || version->checkpoints > 1);
}

/* Takes the last whole version, or else the last. */
static int version_pick(void *context, const struct version_info *version)
{
    struct version_pick *pick = context;

    if (!pick->seen++ || version_is_whole(version))
        pick->version = *version;
    return version_is_whole(version) || pick->seen == VERSIONS_SEEN;
}

static int entry_add_path(struct tree *tree, const struct run_entry *entry, uint64_t id,
                          struct entry_files *files)
{
    struct version_pick pick = {0};
    const struct version_info *version = &pick.version;
    struct path_info path;

    if (path_get(tree, id, &path) || name_temporary(path.name, NULL) ||
        path_versions_backward(tree, id, version_pick, &pick) < 0 || !version->allocated)
        return 0;
    /* In an unknown format, what has no number and was written once is more likely a data set. */
    if (!version->checkpoints &&
        (name_kind(path.name, false) < KIND_DATA || !(entry->family->numbered || version->number)))
        return 0;
    if (version->retired > files->last_retired) {
        files->last_retired = version->retired;
        files->since = version_time(version);
    }
    struct entry_file file = {
        {id, version->number, version->stamp}, version->retired, version_is_whole(version)};
    return ARRAY_APPEND(files->all, files->count, files->capacity, file);
}

static int entry_collect(struct tree *tree, const struct run_entry *entry,
                         struct entry_files *files)
{
    struct id_list paths = {0};
    size_t kept = 0;

    int error = id_list_add(&paths, entry->id);
    if (!error && entry->is_folder)
        error = paths_walk(tree, entry->id, false, id_list_add_path, &paths);
    for (size_t i = 0; i < paths.count && !error; i++)
        error = entry_add_path(tree, entry, paths.ids[i], files);
    free(paths.ids);
    /* A folder that is overwritten remembers the names that only its earlier saves had. */
    for (size_t i = 0; i < files->count; i++) {
        if (files->all[i].retired && files->all[i].retired < files->since)
            continue;
        files->whole += files->all[i].whole;
        files->all[kept++] = files->all[i];
    }
    files->count = kept;
    return error;
}

/* Adds the candidate with the most whole files, and of equals the newest. */
static int strand_add(struct tree *tree, const struct strand_end *end, struct version_set *list)
{
    struct entry_files files[CANDIDATES] = {0}, *best = files;
    int error = 0;

    for (size_t i = 0; i < CANDIDATES && end->newest[i] && !error; i++) {
        error = entry_collect(tree, end->newest[i], &files[i]);
        best = files[i].whole > best->whole ? &files[i] : best;
    }
    for (size_t i = 0; i < best->count && !error; i++)
        error = ARRAY_APPEND(list->all, list->count, list->capacity, best->all[i].version);
    for (size_t i = 0; i < CANDIDATES; i++)
        free(files[i].all);
    return error;
}

/* Entries come by rising number, which settles equal times. */
static void strand_note(struct strand_end *end, const struct run_entry *entry)
{
    for (size_t i = 0; i < CANDIDATES && entry; i++) {
        const struct run_entry *held = end->newest[i];
        if (!held || held->time <= entry->time) {
            end->newest[i] = entry;
            entry = held;
        }
    }
}

static int family_add_last(struct tree *tree, const struct family *family, struct version_set *list)
{
    struct map ends = {0};
    struct strand_end *end;
    int error = 0;

    for (size_t i = 0; i < family->count && !error; i++) {
        const struct run_entry *entry = family->entries[i];
        uint64_t strand = entry_strand(entry);
        if ((end = map_get(&ends, strand)) || (end = map_add_new(&ends, strand, sizeof *end)))
            strand_note(end, entry);
        else
            error = fail_memory();
    }
    for (size_t step = 0; !error && (end = map_next(&ends, &step));)
        error = strand_add(tree, end, list);
    map_free_with_values(&ends);
    return error;
}

/* Adds the folders in it that are runs of their own to `folders`. One called "tmp" may be, unless
 * it is gone: each save may have had one. */
static int folder_add_last(struct saves *saves, uint64_t id, struct id_list *folders,
                           struct version_set *list)
{
    const struct run_entry *entry;
    struct run_folder *folder;

    int error = folder_enter(saves, id, &folder);
    if (error)
        return error == -ENOENT ? 0 : error;
    for (size_t i = 0; i < folder->family_count && !error; i++)
        if (folder->families[i]->lead)
            error = family_add_last(saves->tree, folder->families[i], list);
    for (size_t step = 0; !error && (entry = map_next(&folder->entries, &step));)
        if (entry_holds_series(entry) || (entry->is_folder && entry->temporary && entry->alive))
            error = id_list_add(folders, entry->id);
    return folder_leave(folder, error);
}

int saves_last_files(struct saves *saves, struct version_set *list)
{
    struct id_list folders = {0};

    int error = id_list_add(&folders, PATH_ROOT);
    while (!error && folders.count)
        error = folder_add_last(saves, folders.ids[--folders.count], &folders, list);
    free(folders.ids);
    return error;
}
