/* Whether each save of a series is complete. In doubt it is not, because resuming from the save
 * before costs only time. The evidence, strongest first, is the trainer's own marker, what the
 * save's files promise (promises.c), and the files that the last complete save had. */
#include "saves/private.h"

/* ---- Sets of files ---- */

/* Files are counted by shape, so that names may differ in their numbers. */
struct shape_count {
    uint64_t shape;
    size_t present, needed;
    enum file_need need;
    bool is_marker;
};

struct file_set {
    struct shape_count *shapes; /* By rising shape. */
    size_t count;
    uint64_t digest; /* Equal for saves that agree. */
};

static int shape_compare(const void *a, const void *b)
{
    return compare_u64(((const struct shape_count *)a)->shape,
                       ((const struct shape_count *)b)->shape);
}

static int file_set_make(const struct save *save, struct file_set *set)
{
    struct shape_count *all = set->shapes = calloc(3 * save->count + 1, sizeof *all);
    size_t count = 0;

    if (!all)
        return fail_memory();
    for (const struct save_file *file = save->files; file < save->files + save->count; file++) {
        /* A file counts again if it has bytes, and again if those are a checkpoint, so that an
         * empty or garbled one does not stand in for it. */
        int grades = file->kind == KIND_LOG
                         ? 1
                         : 1 + !!file->version.allocated + !!file->version.checkpoints;
        for (int grade = 0; grade < grades && !file->temporary; grade++) {
            uint64_t shape = HASH_OF(file->shape, grade);
            all[count++] =
                (struct shape_count){shape, 1, !file->promised, file->need, file->is_marker};
            set->digest += file->promised || file->kind == KIND_LOG ? 0 : shape;
        }
    }
    qsort(all, count, sizeof *all, shape_compare);
    for (size_t i = 0; i < count; i++) {
        if (set->count && all[set->count - 1].shape == all[i].shape) {
            all[set->count - 1].present++;
            all[set->count - 1].needed += all[i].needed;
        } else {
            all[set->count++] = all[i];
        }
    }
    return 0;
}

static size_t shape_present(const struct file_set *set, uint64_t shape)
{
    size_t at = ARRAY_SEARCH(set->shapes, set->count, shape, shape);

    return at < set->count && set->shapes[at].shape == shape ? set->shapes[at].present : 0;
}

enum lack { LACKS_NOTHING, LACKS_FILE, LACKS_MARKER };

/* Compares a save with a complete one, `model`. `earlier` is the complete one before that, and
 * tells which of the optional files recur. If there is none, `presumed` says whether they do. */
static enum lack file_set_lacks(const struct file_set *set, const struct file_set *model,
                                const struct file_set *earlier, bool presumed)
{
    enum lack lack = LACKS_NOTHING;

    for (const struct shape_count *one = model->shapes; one < model->shapes + model->count; one++) {
        size_t needed = one->need == NEED_NEVER ? 0 : one->needed;
        if (one->need == NEED_IF_RECURRING && !one->is_marker)
            needed =
                min_u64(needed, earlier ? shape_present(earlier, one->shape) : presumed * needed);
        if (shape_present(set, one->shape) >= needed)
            continue;
        if (one->is_marker)
            return LACKS_MARKER;
        lack = LACKS_FILE;
    }
    return lack;
}

/* ---- A marker beside the saves, which names the last complete one ---- */

struct marker_search {
    struct save_file file;
    bool found;
};

/* A marker that is being rewritten, or was emptied by a kill, still says what it said before. */
static int take_filled(void *context, const struct version_info *version)
{
    struct marker_search *search = context;

    search->file.version = *version;
    search->found = version->size && !version->unclosed;
    return search->found;
}

/* A marker whose save was rotated out is no longer kept up, and says nothing. */
static bool marked_key(const struct run_folder *folder, const struct family *series,
                       const char *text, struct slot_key *key)
{
    const struct run_entry *entry = NULL;
    struct path_info path;
    uint64_t number;

    if (!path_lookup(folder->saves->tree, folder->id, text, &path)) {
        entry = map_get(&folder->entries, path.id);
    } else if (name_bare(text, &number)) {
        size_t after = family_search(series, &KEY_TOP(number), true);
        if (after && series->entries[after - 1]->key.values[0] == number)
            entry = series->entries[after - 1];
    }
    if (entry)
        *key = entry->key;
    return entry && entry->alive && entry->family && entry->family->lead == series;
}

/* Returns 1 if a marker names a save of the series. */
static int marker_find(struct run_folder *folder, const struct family *series, struct slot_key *key)
{
    static const char *const names[] = {"latest", "latest_checkpointed_iteration.txt",
                                        "last_checkpoint"};
    const struct file_facts *facts;
    struct path_info path;

    for (size_t i = 0; i < COUNT_OF(names) && series->numbered; i++) {
        struct marker_search search = {0};
        if (path_lookup(folder->saves->tree, folder->id, names[i], &path) || !path.has_current)
            continue;
        search.file.path = path.id;
        path_versions_backward(folder->saves->tree, path.id, take_filled, &search);
        int error =
            search.found ? facts_get(folder->saves, FACTS_MARKER, NULL, &search.file, &facts) : 0;
        if (error)
            return error;
        if (search.found && facts->valid && marked_key(folder, series, facts->text, key))
            return 1;
    }
    return 0;
}

/* ---- Judging ---- */

uint64_t save_identity(const struct save *save)
{
    uint64_t sum = 0;

    for (const struct save_file *file = save->files; file < save->files + save->count; file++)
        if (kind_level(file->kind))
            sum += hash_text(file->name, HASH_OF(file->version.size, file->version.mtime.tv_sec,
                                                 file->version.mtime.tv_nsec));
    return sum;
}

struct series_trial {
    struct save_list *list;
    struct file_set *sets; /* One for each save. */
    struct buffer settled;
    bool has_marker;
    struct slot_key marked;
    /* Indexes, or SIZE_MAX: the last two complete saves, the last sound one, the last in its slot.
     */
    size_t model, earlier, sound, previous;
};

bool save_is_settled(const struct save *save, const struct buffer *settled)
{
    uint64_t identity = settled->size ? save_identity(save) : 0;

    for (struct cursor in = cursor_over(settled->data, settled->size); in.left >= 8;)
        if (cursor_u64(&in) == identity)
            return true;
    return false;
}

static enum lack save_lacks(const struct series_trial *trial, size_t index)
{
    const struct save *save = &trial->list->all[index];
    size_t model = trial->model != SIZE_MAX ? trial->model : trial->sound;

    if (trial->model == SIZE_MAX && save->awaits_file)
        return LACKS_FILE;
    if (model == SIZE_MAX)
        return LACKS_NOTHING;
    return file_set_lacks(&trial->sets[index], &trial->sets[model],
                          trial->earlier != SIZE_MAX ? &trial->sets[trial->earlier] : NULL,
                          save->numbered);
}

static void save_accept(struct series_trial *trial, size_t index)
{
    trial->list->all[index].complete = true;
    trial->earlier = trial->model;
    trial->model = index;
}

/* Returns whether the result would be the same whatever came before the list. */
static bool save_judge(struct series_trial *trial, struct save *all, size_t index)
{
    struct save *save = &all[index];
    struct save *previous = &all[trial->previous != SIZE_MAX ? trial->previous : index];
    int marked = trial->has_marker ? key_compare(&save->files[0].entry->key, &trial->marked) : -1;
    bool agrees = previous != save && previous->sound &&
                  trial->sets[trial->previous].digest == trial->sets[index].digest;

    save->agreeing = agrees ? previous->agreeing + 1 : 1;
    if (!save->sound || marked > 0)
        return false;
    enum lack lack = save_lacks(trial, index);
    save->differs = lack;
    /* A complete save that is being overwritten has files of both. */
    bool mixed = save->mixed = save->mixed && (save[-1].complete || save[-1].mixed);
    /* Two kills in a row must not outweigh a marker, and yet a run may stop writing it. */
    bool agreed = !mixed && save->agreeing >= (lack == LACKS_MARKER ? 3 : 2);
    bool vouched = !mixed && (save->vouched || (marked == 0 && save->last_in_slot));

    if (agreed && !previous->complete)
        save_accept(trial, trial->previous);
    if (agreed || vouched || (!mixed && !lack) || save_is_settled(save, &trial->settled))
        save_accept(trial, index);
    else
        save->in_doubt = true;
    trial->sound = index;
    return save->complete && (vouched || save->agreeing >= 3);
}

/* Users delete the optimizer from old saves to make room. What is left of one still exists if the
 * same was done to the save before it. */
static bool is_cut_down_alike(const struct save *save, const struct save *previous)
{
    uint64_t difference = 0;

    for (size_t i = 0; i < save->count; i++)
        difference += save->files[i].version.retired ? save->files[i].shape : 0;
    for (size_t i = 0; i < previous->count; i++)
        difference -= previous->files[i].version.retired ? previous->files[i].shape : 0;
    return save->stands && previous->stands && !difference;
}

int saves_judge(struct run_folder *folder, const struct family *series, struct save_list *list,
                size_t *certain)
{
    struct series_trial trial = {list, .sets = calloc(list->count + 1, sizeof *trial.sets)};
    size_t first_certain = list->count;
    int result = trial.sets ? marker_find(folder, series, &trial.marked) : fail_memory();

    trial.has_marker = result > 0;
    trial.model = trial.earlier = trial.sound = trial.previous = SIZE_MAX;
    if (result >= 0)
        result = setting_get(folder->saves->tree, SETTING_SETTLED, &trial.settled);
    for (size_t i = 0; i < list->count && !result; i++) {
        struct save *save = &list->all[i];
        if (!save->resumable || (result = save_examine(folder, save)) ||
            (result = file_set_make(save, &trial.sets[i])))
            continue;
        if (save_judge(&trial, list->all, i) && i < first_certain)
            first_certain = i;
        if (!save->exists && trial.previous != SIZE_MAX)
            save->exists = is_cut_down_alike(save, &list->all[trial.previous]);
        if (save->last_in_slot)
            trial.previous = i;
    }
    for (size_t i = 0; trial.sets && i < list->count; i++)
        free(trial.sets[i].shapes);
    free(trial.sets);
    buffer_free(&trial.settled);
    if (certain)
        *certain = first_certain;
    return result;
}
