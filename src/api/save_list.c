/* Lists of saves. One copies what saves/ finds, and as it is read adds what needs other layers: the
 * paths in the views, the stored size, and the count of NaNs. */
#include "api/handle.h"
#include "base/map.h"
#include "views/node.h"

enum {
    FLAGS_KNOWN = EPOCHFS_ALL_SAVES | EPOCHFS_CHECK_TENSORS | EPOCHFS_NO_METRICS | EPOCHFS_FOLLOW
};

struct listed_save {
    struct save save;
    uint64_t folder;
    char *folder_path, *series;
};

struct epochfs_save_list {
    struct epochfs *fs;
    char *folder;
    unsigned flags;
    struct listed_save *all;
    size_t count, capacity, next;
    struct map stored; /* Of uint64_t, by path and version. */

    /* With EPOCHFS_FOLLOW. */
    struct map told;     /* Both keys of each save that was given, or is not to be. */
    struct map retold;   /* The same, for those that the listing under way has met. */
    uint64_t generation; /* Of the tree, before it was last listed. */

    /* The save that was given last. */
    struct epochfs_save_info info;
    struct name_list paths;
    struct buffer view, lasting, label;
};

/* ---- Choosing the saves ---- */

/* Of the overwritten saves that .epochs still shows, only the one to resume from is current. */
static bool save_is_current(const struct series_saves *series, size_t index)
{
    const struct save *save = &series->all[index];

    for (size_t i = index + 1; i < series->count && save->retired && !save->numbered; i++)
        if (series->all[i].complete)
            return false;
    return save->stands || (save->exists && (save->complete || !save->retired));
}

/* One that was deleted in part is whole only in history. */
static bool save_is_complete(const struct save *save)
{
    return save->complete && (save->exists || !save->stands);
}

static size_t save_count_checkpoints(const struct save *save)
{
    size_t count = 0;

    for (size_t i = 0; i < save->count; i++)
        count += save->files[i].version.checkpoints > 0;
    return count;
}

/* Two ways to know a save again, whatever becomes of the logs beside its checkpoints. Names and
 * version numbers will not do, since a rename frees them for the next save. */
struct save_keys {
    uint64_t by_lineage; /* Outlasts a rename, and an append to its file. */
    uint64_t by_time;    /* Outlasts a compact, after which all lineages are new. */
};

static struct save_keys save_keys(const struct save *save)
{
    bool all = !save_count_checkpoints(save);
    struct save_keys keys = {0};

    for (const struct save_file *file = save->files; file < save->files + save->count; file++) {
        uint64_t record = file->record == SAVE_WHOLE_FILE ? 0 : file->record;
        if (!all && !file->version.checkpoints)
            continue;
        keys.by_lineage += HASH_OF(file->version.lineage, record);
        keys.by_time += HASH_OF(hash_text(file->name, 0), file->version.number, record,
                                (uint64_t)time_ns(file->version.mtime));
    }
    return keys;
}

static int keys_add(struct map *map, struct save_keys keys)
{
    int error = map_add(map, keys.by_lineage, map);

    return error ? error : map_add(map, keys.by_time, map);
}

/* Gives 1 if it is to be listed. */
static int save_is_wanted(struct epochfs_save_list *list, const struct series_saves *series,
                          size_t index)
{
    const struct save *save = &series->all[index];

    if (!(list->flags & EPOCHFS_FOLLOW))
        return list->flags & EPOCHFS_ALL_SAVES || save_is_current(series, index);
    struct save_keys keys = save_keys(save);
    if (map_get(&list->told, keys.by_lineage) || map_get(&list->told, keys.by_time))
        return keys_add(&list->retold, keys);
    return save->complete;
}

static int series_take(void *context, const struct series_saves *series)
{
    struct epochfs_save_list *list = context;

    for (size_t i = 0; i < series->count; i++) {
        int wanted = save_is_wanted(list, series, i);
        if (wanted < 0)
            return wanted;
        if (!wanted)
            continue;
        if (array_reserve(&list->all, &list->capacity, list->count + 1, sizeof *list->all))
            return -ENOMEM;
        struct listed_save *listed = &list->all[list->count++];
        *listed = (struct listed_save){series->all[i], series->folder, strdup(series->folder_path),
                                       strdup(series->name)};
        series->all[i] = (struct save){0};
        if (!listed->folder_path || !listed->series)
            return fail_memory();
    }
    return 0;
}

int handle_find_folder(struct epochfs *fs, const char *given, uint64_t *id, struct buffer *text)
{
    struct path_info path;
    char name[NAME_SIZE];

    *id = PATH_ROOT;
    buffer_printf(text, "%s", "");
    for (size_t size; *(given += strspn(given, "/")); given += size) {
        size = strcspn(given, "/");
        if (size == 1 && *given == '.')
            continue;
        snprintf(name, sizeof name, "%.*s", (int)size, given);
        if (size >= sizeof name || path_lookup(fs->tree, *id, name, &path))
            return fail_plain(-ENOENT);
        if (!path_holds_files(&path))
            return fail_plain(-ENOTDIR);
        buffer_printf(text, "%s%s", text->size ? "/" : "", name);
        *id = path.id;
    }
    return buffer_status(text);
}

static void saves_clear(struct epochfs_save_list *list)
{
    while (list->count) {
        struct listed_save *listed = &list->all[--list->count];
        save_clear(&listed->save);
        free(listed->folder_path);
        free(listed->series);
    }
    list->next = 0;
    map_free_with_values(&list->stored);
}

/* With `flags` in the place of the list's own, for what is to be read. */
static int saves_fill(struct epochfs_save_list *list, unsigned flags)
{
    unsigned wanted = SAVES_BELOW | SAVES_DESCRIBED |
                      (flags & (EPOCHFS_ALL_SAVES | EPOCHFS_FOLLOW) ? SAVES_RETIRED : 0) |
                      (flags & EPOCHFS_NO_METRICS ? 0 : SAVES_METRICS);
    struct buffer path = {0};
    uint64_t id;

    saves_clear(list);
    int error = handle_find_folder(list->fs, list->folder, &id, &path);
    if (!error)
        error = saves_list(views_saves(list->fs->views), id, (char *)path.data, wanted, series_take,
                           list);
    buffer_free(&path);
    map_free(error ? &list->retold : &list->told);
    if (!error)
        list->told = list->retold;
    list->retold = (struct map){0};
    return error == -ENOENT && flags & EPOCHFS_FOLLOW ? 0 : error;
}

static int stored_note(void *context, const struct epochfs_save *version)
{
    uint64_t *stored =
        map_add_new(context, hash_text(version->path, version->number), sizeof *stored);

    if (stored)
        *stored = version->stored;
    return stored ? 0 : fail_memory();
}

static int saves_measure(struct epochfs_save_list *list)
{
    struct epochfs_usage usage;

    return list->count && list->fs->count == 1
               ? audit_usage(list->fs->tree, &usage, stored_note, &list->stored)
               : 0;
}

/* ---- Following ---- */

static int by_time(const void *first, const void *second)
{
    const struct save *a = &((const struct listed_save *)first)->save;
    const struct save *b = &((const struct listed_save *)second)->save;

    return a->time != b->time ? (a->time < b->time ? -1 : 1) : compare_u64(a->number, b->number);
}

/* Lists the saves that are new. Most changes bring none, so it first looks without the metrics. */
static int saves_catch_up(struct epochfs_save_list *list)
{
    struct path_info root;
    int error = path_get(list->fs->tree, PATH_ROOT, &root);

    if (error || root.generation == list->generation)
        return error;
    error = saves_fill(list, list->flags | EPOCHFS_NO_METRICS);
    if (!error && list->count)
        error = saves_fill(list, list->flags);
    if (!error)
        error = saves_measure(list);
    if (error) {
        saves_clear(list);
        return error;
    }
    if (list->count)
        qsort(list->all, list->count, sizeof *list->all, by_time);
    list->generation = root.generation;
    return 0;
}

/* ---- Describing one ---- */

/* Adds the save's paths from the root, its sizes, and on request its count of NaNs. */
static int files_describe(struct epochfs_save_list *list, const struct listed_save *listed)
{
    struct epochfs_save_info *info = &list->info;
    const struct save *save = &listed->save;
    struct buffer path = {0};
    uint64_t nonfinite = 0;
    int error = 0;

    for (const struct save_file *file = save->files; file < save->files + save->count && !error;
         file++) {
        path.size = 0;
        buffer_printf(&path, "%s%s%s", listed->folder_path, *listed->folder_path ? "/" : "",
                      file->name);
        if ((error = buffer_status(&path)) ||
            (error = name_list_add(&list->paths, (char *)path.data)))
            break;
        const uint64_t *stored =
            map_get(&list->stored, hash_text((char *)path.data, file->version.number));
        info->size += file->size;
        info->thinned |= file->version.thinned != 0;
        if (file->version.checkpoints) {
            int64_t time = time_ns(file->version.mtime);
            info->oldest = !info->oldest || time < info->oldest ? time : info->oldest;
            info->newest = !info->newest || time > info->newest ? time : info->newest;
        }
        /* A record gets its share of its file. */
        if (stored && file->size)
            info->stored +=
                (int64_t)((double)*stored * ((double)file->size / (double)file->version.size));
        if (list->flags & EPOCHFS_CHECK_TENSORS && file->version.checkpoints) {
            error = save_count_nonfinite(list->fs->tree, file, &nonfinite);
            info->nonfinite = error ? -1 : (int64_t)nonfinite;
            if (error)
                error_set("%s: %s", (char *)path.data, error_text());
        }
    }
    buffer_free(&path);
    return error;
}

static int view_describe(struct epochfs *fs, const struct listed_save *listed, bool in_history,
                         struct buffer *view)
{
    const struct save *save = &listed->save;

    if (!save->place.epoch && !save->place.path)
        return 0;
    buffer_printf(view, "%s.epochs/%s%s", in_history ? ".history/" : "", listed->folder_path,
                  *listed->folder_path ? "/" : "");
    int error = views_place_text(fs->views, listed->folder, in_history ? SAVES_RETIRED : 0,
                                 &save->place, view);
    /* It has been renamed since it was listed. */
    if (error == -ENOENT)
        buffer_free(view);
    return error == -ENOENT ? 0 : error;
}

static bool save_is_joined(const struct save *save)
{
    char joined[NAME_SIZE];

    for (const struct save_file *file = save->files; file < save->files + save->count; file++)
        if (name_joined(basename(file->name), joined))
            return true;
    return false;
}

/* The folder of a number shows only the furthest save under it, so a version is named if it can. */
static int lasting_describe(struct epochfs_save_list *list, const struct listed_save *listed)
{
    const struct save *save = &listed->save;
    char name[NAME_SIZE];
    size_t count = save_count_checkpoints(save), i = 0;

    if (count > 1 && !save_is_joined(save))
        return 0;
    if (!save->numbered || count != 1)
        return view_describe(list->fs, listed, true, &list->lasting);
    while (!save->files[i].version.checkpoints)
        i++;
    int error = views_version_name(list->fs->tree, save->files[i].path,
                                   save->files[i].version.number, name);
    if (error)
        return error == -ENOENT ? 0 : error;
    buffer_printf(&list->lasting, ".history/%s/%s", list->paths.names[i], name);
    return buffer_status(&list->lasting);
}

static void info_clear(struct epochfs_save_list *list)
{
    name_list_free(&list->paths);
    buffer_free(&list->view);
    buffer_free(&list->lasting);
    buffer_free(&list->label);
}

static int save_describe(struct epochfs_save_list *list, const struct listed_save *listed)
{
    struct epochfs_save_info *info = &list->info;
    const struct save *save = &listed->save;

    info_clear(list);
    *info = (struct epochfs_save_info){
        .folder = listed->folder_path,
        .series = listed->series,
        .number = save->number,
        .epoch = save->progress.epoch,
        .step = save->progress.step,
        .time = save->time,
        .stored = list->fs->count == 1 ? 0 : -1,
        .nonfinite = -1,
        .metrics = save->metrics.all,
        .metric_count = save->metrics.count,
        .complete = save_is_complete(save),
        .retired = save->retired && !save->stands,
    };
    int error = files_describe(list, listed);
    if (!error)
        error = view_describe(list->fs, listed, !save->exists, &list->view);
    if (!error)
        error = lasting_describe(list, listed);
    if (!error)
        error = save_label(save, listed->folder_path, &list->label);
    info->paths = (const char *const *)list->paths.names;
    info->path_count = list->paths.count;
    info->view = (const char *)list->view.data;
    info->lasting = (const char *)list->lasting.data;
    info->label = (const char *)list->label.data;
    return error;
}

/* ---- The calls ---- */

int epochfs_saves_open(struct epochfs *fs, const char *folder, unsigned flags,
                       struct epochfs_save_list **result)
{
    if (flags & ~(unsigned)FLAGS_KNOWN)
        return fail(-EINVAL, "these flags need a newer libepochfs");
    struct epochfs_save_list *list = calloc(1, sizeof *list);
    if (!list)
        return fail_memory();
    list->fs = fs;
    list->flags = flags;
    list->folder = strdup(folder ? folder : "");
    int error = list->folder ? 0 : fail_memory();
    if (!error && !(flags & EPOCHFS_FOLLOW)) {
        error = saves_fill(list, flags);
        error = error ? error : saves_measure(list);
    } else if (!error && !(flags & EPOCHFS_ALL_SAVES)) {
        error = saves_fill(list, flags | EPOCHFS_NO_METRICS);
        while (!error && list->next < list->count)
            error = keys_add(&list->told, save_keys(&list->all[list->next++].save));
    }
    if (error)
        epochfs_saves_close(list);
    else
        *result = list;
    return error;
}

int epochfs_saves_next(struct epochfs_save_list *list, const struct epochfs_save_info **save)
{
    bool follows = list->flags & EPOCHFS_FOLLOW;
    int error = follows && list->next == list->count ? saves_catch_up(list) : 0;

    while (!error && list->next < list->count) {
        const struct listed_save *listed = &list->all[list->next];
        error = save_describe(list, listed);
        bool pruned = error == -ESTALE; /* Since it was listed. */
        if (error && !pruned)
            break;
        error = follows ? keys_add(&list->told, save_keys(&listed->save)) : 0;
        list->next += !error;
        if (!error && !pruned) {
            *save = &list->info;
            return 1;
        }
    }
    return error;
}

void epochfs_saves_close(struct epochfs_save_list *list)
{
    saves_clear(list);
    info_clear(list);
    map_free(&list->told);
    free(list->all);
    free(list->folder);
    free(list);
}
