/* Every save of a folder, and what is asked of all of them: the best, and settling the last. */
#include "saves/private.h"

#include <math.h>

/* Of saves whose job exited with 0, so many are remembered. Later saves settle older ones. */
enum { SETTLED_MAX = 1024 };

struct save_listing {
    struct saves *saves;
    unsigned flags;
    series_fn *each;
    void *context;
    struct pending_folder {
        uint64_t id;
        char *path;
    } * pending;
    size_t count, capacity;
};

/* ---- Describing saves ---- */

/* Adds a save for each checkpoint that was appended to one version. */
static int records_add(struct tree *tree, const struct save *save, struct save_list *list)
{
    const struct save_file *file = &save->files[0];
    struct version_ref ref = version_ref_of(file->path, &file->version);
    struct span span;
    struct file *opened;
    int error = version_ref_open(tree, &ref, NULL, &opened);

    if (error)
        return error == -ESTALE ? 0 : error;
    for (uint64_t i = 0; i < file->version.checkpoints && !error; i++) {
        struct save record = {.time = save->time,
                              .number = file->version.record + i,
                              .resumable = true,
                              .exists = save->exists,
                              .retired = save->retired};
        error = file_span(opened, i, &span);
        /* Release 1.0.0 took some bytes of torn tensors for records. Those have no format. */
        if (error || !span.format || (error = save_add_file(&record, file)))
            continue;
        record.complete = span.complete && i + file->version.unclosed < file->version.checkpoints;
        record.files[0].record = i;
        record.files[0].version.thinned = span.thinned;
        record.files[0].size = span.length;
        if ((error = ARRAY_APPEND(list->all, list->count, list->capacity, record)))
            save_clear(&record);
    }
    file_close(opened);
    return error;
}

/* Keeps the saves that are wanted, each record as one. */
static int list_select(const struct save_listing *listing, const struct family *series,
                       struct save_list *list)
{
    struct save_list all = *list;
    int error = 0;

    *list = (struct save_list){0};
    for (size_t i = 0; i < all.count && !error; i++) {
        struct save *save = &all.all[i];
        bool shown = listing->flags & SAVES_RETIRED || save->exists || save->stands;
        if (!shown || !save->resumable)
            continue;
        if (!series->numbered && save->count == 1 && series->many_records &&
            save->files[0].version.checkpoints > 1)
            error = records_add(listing->saves->tree, save, list);
        else if (!(error = ARRAY_APPEND(list->all, list->count, list->capacity, *save)))
            *save = (struct save){0};
    }
    save_list_clear(&all);
    return error;
}

/* Whether another series that could take its fixed names has the number too. */
static bool number_is_shared(const struct run_folder *folder, const struct family *series,
                             uint64_t number)
{
    for (size_t i = 0; i < folder->series_count && folder->series[i]->numbered; i++)
        if (folder->series[i] != series && kind_level(folder->series[i]->kind) &&
            series_has_number(folder->series[i], number))
            return true;
    return false;
}

/* The folder of an epoch shows the last complete save that has its number, or its only one. */
static bool save_leads_epoch(const struct save_list *list, size_t index)
{
    const struct save *save = &list->all[index];
    bool alone = save->last_in_slot;

    for (size_t i = index + 1; i < list->count && list->all[i].number == save->number; i++) {
        if (list->all[i].complete && (list->all[i].exists || !save->exists))
            return false;
        alone = false;
    }
    return save->complete || (alone && (!index || save[-1].number != save->number));
}

static int list_describe(struct run_folder *folder, const struct family *series, unsigned flags,
                         struct save_list *list)
{
    int error = 0;

    for (size_t i = 0; i < list->count && !error; i++) {
        struct save *save = &list->all[i];
        bool leads = save->numbered && save_leads_epoch(list, i) &&
                     !number_is_shared(folder, series, save->number);
        save->place = leads ? (struct save_place){.epoch = save->number + 1} : save_own_place(save);
        /* A file has more digits of a metric than its name has. */
        if (flags & SAVES_METRICS)
            error = metrics_from_files(folder->saves, save, &save->metrics);
        if (flags & SAVES_METRICS && !error)
            error = metrics_from_names(folder, save, &save->metrics);
        save->progress = metrics_progress(&save->metrics);
    }
    return error;
}

/* The name of its first family, with `*` for each field that varies. */
static void series_name(const struct run_folder *folder, const struct family *series,
                        const struct save_list *list, char name[NAME_SIZE])
{
    const struct save_file *first = series->numbered ? NULL : save_first_file(&list->all[0]);
    const struct run_entry *entry = first ? first->entry : series->entries[0];
    struct parsed_name parsed;
    size_t size = 0, field = 0;

    entry_parse(folder, entry, &parsed);
    for (size_t at = 0; entry->read_as[at];) {
        if (field == parsed.count || at != parsed.fields[field].digits.start) {
            name[size++] = entry->read_as[at++];
        } else if (entry->family->fields[field].varies ||
                   (series->numbered && entry->family->varying >> field & 1)) {
            name[size++] = '*';
            at = parsed.fields[field++].digits.end;
        } else {
            field++;
        }
    }
    name[size] = '\0';
}

int save_label(const struct save *save, const char *folder, struct buffer *label)
{
    const char *first = save->count ? save->files[0].name : "";
    size_t size = strcspn(first, "/"), others = 0;

    for (size_t i = 1; i < save->count; i++)
        others += strncmp(save->files[i].name, save->files[i - 1].name,
                          strcspn(save->files[i].name, "/") + 1) != 0;
    buffer_printf(label, "%s%s%.*s", folder, *folder && *first ? "/" : "",
                  (int)(size + (first[size] == '/')), first);
    if (others)
        buffer_printf(label, " +%zu", others);
    return buffer_status(label);
}

/* ---- Walking folders ---- */

static int series_list(const struct save_listing *listing, struct run_folder *folder,
                       const char *path, const struct family *series)
{
    struct save_list list = {0};
    char name[NAME_SIZE];
    int result = series_gather(folder, series, &list);

    if (!result)
        result = saves_judge(folder, series, &list, NULL);
    if (!result && listing->flags & SAVES_DESCRIBED)
        result = list_select(listing, series, &list);
    if (!result && listing->flags & SAVES_DESCRIBED)
        result = list_describe(folder, series, listing->flags, &list);
    if (!result && list.count) {
        series_name(folder, series, &list, name);
        struct series_saves found = {folder->id, path, name, list.all, .count = list.count};
        if (listing->flags & SAVES_DOUBTS) {
            found.needs_two = series_needs_two(folder, path, series);
            found.may_be_parts = series_may_be_parts(folder, series);
        }
        result = listing->each(listing->context, &found);
    }
    save_list_clear(&list);
    return result;
}

static int folder_queue(struct save_listing *listing, uint64_t id, const char *above,
                        const char *name)
{
    struct pending_folder folder = {.id = id};

    if (array_reserve(&listing->pending, &listing->capacity, listing->count + 1, sizeof folder) ||
        asprintf(&folder.path, "%s%s%s", above, *above && *name ? "/" : "", name) < 0)
        return fail_memory();
    listing->pending[listing->count++] = folder;
    return 0;
}

static int pending_compare(const void *a, const void *b)
{
    return strverscmp(((const struct pending_folder *)a)->path,
                      ((const struct pending_folder *)b)->path);
}

static int folder_list(struct save_listing *listing, struct pending_folder at)
{
    const struct run_entry *entry;
    struct run_folder *folder;
    size_t first = listing->count;
    int result = folder_enter(listing->saves, at.id, &folder);

    if (result)
        return result == -ENOENT ? 0 : result;
    for (size_t i = 0; i < folder->series_count && !result; i++)
        result = series_list(listing, folder, at.path, folder->series[i]);
    for (size_t step = 0;
         !result && listing->flags & SAVES_BELOW && (entry = map_next(&folder->entries, &step));)
        if (entry_holds_series(entry))
            result = folder_queue(listing, entry->id, at.path, entry->name);
    qsort(listing->pending + first, listing->count - first, sizeof at, pending_compare);
    return folder_leave(folder, result);
}

int saves_list(struct saves *saves, uint64_t folder, const char *path, unsigned flags,
               series_fn *each, void *context)
{
    struct save_listing listing = {saves, flags, each, .context = context};
    int result = folder_queue(&listing, folder, path, "");

    for (size_t i = 0; i < listing.count; i++) {
        if (!result)
            result = folder_list(&listing, listing.pending[i]);
        free(listing.pending[i].path);
    }
    free(listing.pending);
    return result;
}

/* ---- The best save ---- */

struct best_search {
    const char *metric;
    bool highest;
    unsigned flags;
    int match; /* Of the metric's name. A better match wins over any value. */
    double value;
    struct save_place *place;
};

static int best_consider(void *context, const struct series_saves *series)
{
    struct best_search *search = context;

    for (const struct save *save = series->all; save < series->all + series->count; save++) {
        double value = NAN;
        int match = metrics_find(&save->metrics, search->metric, &value);
        if (!save->complete || !(save->exists || search->flags & SAVES_RETIRED) || isnan(value) ||
            !(save->place.epoch || save->place.path) || match < search->match)
            continue;
        if (match > search->match ||
            (search->highest ? value > search->value : value < search->value)) {
            search->match = match;
            search->value = value;
            *search->place = save->place;
        }
    }
    return 0;
}

int saves_best(struct saves *saves, uint64_t folder, unsigned flags, const char *metric,
               bool highest, struct save_place *place)
{
    struct best_search search = {metric, highest, flags, .place = place};
    int error = saves_list(saves, folder, "", flags | SAVES_DESCRIBED | SAVES_METRICS,
                           best_consider, &search);

    if (error || search.match)
        return error;
    return fail(-ENOENT, "no complete save has a metric \"%s\"; `epochfs saves` lists them",
                metric);
}

/* ---- Settling ---- */

int save_settle(struct tree *tree, const struct save *save)
{
    struct buffer identities = {0};
    int error = setting_get(tree, SETTING_SETTLED, &identities);

    if (!error && !save_is_settled(save, &identities)) {
        buffer_u64(&identities, save_identity(save));
        size_t size = min_u64(identities.size, SETTLED_MAX * sizeof(uint64_t));
        if (!(error = buffer_status(&identities)))
            error =
                setting_put(tree, SETTING_SETTLED, identities.data + identities.size - size, size);
    }
    buffer_free(&identities);
    return error;
}

struct settle_search {
    struct tree *tree;
    int64_t since;
};

static int settle_consider(void *context, const struct series_saves *series)
{
    const struct settle_search *search = context;
    const struct save *last = NULL;

    for (const struct save *save = series->all; save < series->all + series->count; save++)
        if (save->resumable && save->time >= search->since)
            last = save;
    return last && last->in_doubt ? save_settle(search->tree, last) : 0;
}

int saves_settle(struct saves *saves, int64_t since)
{
    struct settle_search search = {saves->tree, since};

    return saves_list(saves, PATH_ROOT, "", SAVES_BELOW, settle_consider, &search);
}
