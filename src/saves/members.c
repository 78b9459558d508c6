/* The versions of the files in one slot, with what is needed to divide them into saves. */
#include "saves/private.h"

/* No format can be told from fewer bytes than this. */
enum { BLANK_SIZE = 16 };

int save_add_file(struct save *save, const struct save_file *file)
{
    struct save_file copy = *file;

    copy.name = strdup(file->name);
    if (copy.name && !ARRAY_APPEND(save->files, save->count, save->capacity, copy))
        return 0;
    free(copy.name);
    return fail_memory();
}

void save_clear(struct save *save)
{
    for (size_t i = 0; i < save->count; i++)
        free(save->files[i].name);
    free(save->files);
    free(save->leftovers.ids);
    metrics_clear(&save->metrics);
    *save = (struct save){0};
}

void save_list_clear(struct save_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        save_clear(&list->all[i]);
    free(list->all);
    *list = (struct save_list){0};
}

struct slot_walk {
    struct tree *tree;
    bool numbered;
    int64_t since;
    struct save *found;
    struct version_info *versions; /* Of one path, the last first. */
    size_t count, capacity;
};

static int version_note(void *context, const struct version_info *version)
{
    struct slot_walk *walk = context;
    int error = ARRAY_APPEND(walk->versions, walk->count, walk->capacity, *version);

    return error ? error : version->retired && version->retired < walk->since;
}

/* A file that saves are appended to stands for the last of them that is complete and closed. */
static int record_choose(struct tree *tree, struct save_file *file)
{
    uint64_t count;
    int error = version_count_ready(tree, file->path, &file->version, &count);

    file->whole = count && !error;
    file->record = file->whole ? count - 1 : SAVE_WHOLE_FILE;
    return error == -EDAMAGED || error == -ESTALE || error == -ENOENT ? 0 : error;
}

/* Whether bytes that are no checkpoint are less than the format of some other program. */
static bool is_garbled(const struct slot_walk *walk, const struct save_file *file)
{
    if (walk->numbered)
        return file->version.size < BLANK_SIZE;
    return file->path == file->entry->id && file->entry->kind != KIND_WEIGHTS;
}

/* `file` has what all versions of the path share. */
static int version_add(struct slot_walk *walk, struct save_file file, const char *name,
                       const struct version_info *version)
{
    bool readable = version->checkpoints, empty = !version->allocated;
    int error = 0;

    file.version = *version;
    file.version.record = version_first_record(name, version);
    file.size = version->size;
    file.kind = name_kind(name, readable);
    file.writing &= !version->retired;
    file.whole = readable ? !version->incomplete
                          : file.kind < KIND_ARRAY || (!empty && !is_garbled(walk, &file));
    /* A log may stay open for as long as the job runs. */
    if (file.kind != KIND_LOG)
        file.whole &= !version->unclosed && !(file.writing && walk->numbered);
    if (!walk->numbered && file.entry->many_records && version->checkpoints > 1)
        error = record_choose(walk->tree, &file);
    if (file.kind == KIND_LOG || (!walk->numbered && !file.entry->family->component))
        file.need = file.gone && !walk->numbered ? NEED_NEVER : NEED_IF_RECURRING;
    else if (!walk->numbered && file.kind < KIND_ARRAY)
        file.need = NEED_IF_RECURRING;
    return error ? error : save_add_file(walk->found, &file);
}

static int versions_add(struct slot_walk *walk, struct save_file file, const struct path_info *path)
{
    int64_t floor = 0;

    walk->count = 0;
    int error = path_versions_backward(walk->tree, path->id, version_note, walk);
    error = error == -ENOENT || error > 0 ? 0 : error;
    /* Times can be set at will, but a version came after the one before it was retired. */
    for (size_t i = walk->count; i-- && !error;) {
        const struct version_info *version = &walk->versions[i];
        file.time = version_time(version) > floor ? version_time(version) : floor;
        floor = version->retired > file.time ? version->retired : file.time;
        if (file.time >= walk->since)
            error = version_add(walk, file, path->name, version);
    }
    if (error || !S_ISREG(path->mode) || path->has_current)
        return error;
    /* It has been created, and nothing of it is committed. */
    file.time = clock_ns(CLOCK_REALTIME);
    file.writing = true;
    return version_add(walk, file, path->name, &(struct version_info){.unclosed = true});
}

/* Adds the file at a path, or those below it. It recurses as deep as folders may nest, so what is
 * large is not on the stack. */
static int path_add_files(struct slot_walk *walk, const struct save_file *place)
{
    struct path_info *path = malloc(sizeof *path);
    struct parsed_name *parsed = malloc(sizeof *parsed);
    struct id_list children = {0};
    int error = path && parsed ? path_get(walk->tree, place->path, path) : fail_memory();

    if (!error) {
        struct save_file file = *place;
        file.parent = path->parent;
        file.writing = path->writing;
        file.gone = !path->ino;
        error = versions_add(walk, file, path);
    }
    if (!error && path->has_children)
        error = path_list(walk->tree, place->path, id_list_add_path, &children);
    for (size_t i = 0; i < children.count && !error; i++) {
        struct save_file child = *place;
        if (path_get(walk->tree, children.ids[i], path))
            continue;
        name_parse(path->name, path->has_children, parsed);
        child.path = path->id;
        child.shape = HASH_OF(place->shape, parsed->shape);
        child.strand = hash_text(path->name, place->strand);
        child.temporary |= name_temporary(path->name, NULL);
        struct buffer name = {0};
        buffer_printf(&name, "%s/%s", place->name, path->name);
        child.name = (char *)name.data;
        error = buffer_status(&name) ? -ENOMEM : path_add_files(walk, &child);
        buffer_free(&name);
    }
    free(children.ids);
    free(parsed);
    free(path);
    return error == -ENOENT ? 0 : error;
}

int slot_collect(struct run_folder *folder, const struct family *series, const struct slot_key *key,
                 int64_t since, struct save *versions)
{
    struct slot_walk walk = {folder->saves->tree, series->numbered, since, .found = versions};
    int error = 0;

    for (const struct family *family = series; family; family = family->next) {
        size_t end = key ? family_search(family, key, true) : family->count;
        for (size_t i = key ? family_search(family, key, false) : 0; i < end && !error; i++) {
            struct run_entry *entry = family->entries[i];
            if (!entry->is_folder && !entry->overwritten && entry->time < since)
                continue;
            error = path_add_files(&walk, &(struct save_file){.name = entry->name,
                                                              .path = entry->id,
                                                              .record = SAVE_WHOLE_FILE,
                                                              .entry = entry,
                                                              .strand = entry_strand(entry),
                                                              .shape = family->shape});
        }
    }
    free(walk.versions);
    return error;
}
