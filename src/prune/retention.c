/* Choosing the retired versions that a retention lets go. A save is kept or forgotten whole, and a
 * version that is in no save is counted among those of its path.
 *
 * The tree may change meanwhile. That is safe: the candidates are collected before the saves are
 * looked at, so each is judged with all its fellows, and whatever is retired later is not chosen.
 */
#include "base/error.h"
#include "base/map.h"
#include "prune/prune.h"

/* A path that has history or children. */
struct retention_path {
    uint64_t id;
    char *path;
    bool has_children, has_history;
    bool exists; /* Something stands there, if only a save that has not been committed. */
};

/* A retired version. */
struct retention_candidate {
    struct version_id which;
    const char *path;
    uint64_t size, checkpoints;
    int64_t retired;
    int64_t newer; /* How many retired versions of its path are. */
    bool incomplete;
    bool judged, stays;
};

struct retention_walk {
    const struct epochfs_retention *retention;
    struct retention_choice *choice;
    int64_t now;
    struct retention_path *paths;
    size_t path_count, path_capacity;
    struct retention_path at;
    struct retention_candidate *candidates;
    size_t count, capacity;
    struct map by_version; /* The candidates. */
    /* Of the path that is being walked, from its last version back. */
    int64_t newer;
    bool whole_seen;
};

/* ---- Candidates ---- */

static int walk_add_path(struct retention_walk *walk, struct retention_path found, const char *name)
{
    const char *above = walk->at.path ? walk->at.path : "";

    if (array_reserve(&walk->paths, &walk->path_capacity, walk->path_count + 1, sizeof found) ||
        asprintf(&found.path, "%s%s%s", above, *above ? "/" : "", name) < 0)
        return fail_memory();
    walk->paths[walk->path_count++] = found;
    return 0;
}

static int on_path(void *context, const struct path_info *info)
{
    struct retention_path found = {
        .id = info->id,
        .has_children = info->has_children,
        .has_history = info->versions > info->has_current,
        .exists = info->ino,
    };

    return found.has_children || found.has_history ? walk_add_path(context, found, info->name) : 0;
}

/* While a path exists, the last whole checkpoint that it held stays. */
static int on_version(void *context, const struct version_info *info)
{
    struct retention_walk *walk = context;
    bool whole = info->checkpoints && !info->incomplete;
    struct retention_candidate candidate = {
        .which = {walk->at.id, info->number, info->lineage},
        .path = walk->at.path,
        .size = info->size,
        .checkpoints = info->checkpoints,
        .retired = info->retired,
        .newer = walk->newer,
        .incomplete = info->incomplete,
        .stays = whole && !walk->whole_seen && walk->at.exists,
    };

    walk->whole_seen |= whole;
    walk->newer += info->retired != 0;
    return info->retired ? ARRAY_APPEND(walk->candidates, walk->count, walk->capacity, candidate)
                         : 0;
}

static int candidates_collect(struct retention_walk *walk, struct tree *tree)
{
    int error =
        walk_add_path(walk, (struct retention_path){.id = PATH_ROOT, .has_children = true}, "");

    for (size_t i = 0; i < walk->path_count && !error; i++) {
        walk->at = walk->paths[i];
        walk->newer = 0;
        walk->whole_seen = false;
        if (walk->at.has_history)
            error = path_versions_backward(tree, walk->at.id, on_version, walk);
        if (!error && walk->at.has_children)
            error = path_list(tree, walk->at.id, on_path, walk);
        error = error == -ENOENT ? 0 : error;
    }
    for (size_t i = 0; i < walk->count && !error; i++) {
        struct retention_candidate *one = &walk->candidates[i];
        error = map_add(&walk->by_version, version_key(one->which.path, one->which.number), one);
    }
    return error;
}

/* Whether something that was retired at that time is too young to go. */
static bool is_young(struct retention_walk *walk, int64_t retired)
{
    int64_t seconds = walk->retention->seconds;

    if (seconds <= 0)
        return !retention_limits(walk->retention);
    int64_t expiry =
        seconds < (INT64_MAX - retired) / NANOSECONDS ? retired + seconds * NANOSECONDS : INT64_MAX;
    if (walk->now < expiry && expiry < walk->choice->expiry)
        walk->choice->expiry = expiry;
    return walk->now < expiry;
}

/* ---- Saves ---- */

/* How many retired saves that are further than the one at hand have been met. */
struct further_saves {
    int64_t complete, incomplete;
};

/* Torn saves never crowd out complete ones. */
static bool count_keeps(struct further_saves *further, const struct save *save, int64_t keep)
{
    if (save->complete && !save->stands)
        return further->complete++ < keep;
    return further->complete < keep && further->incomplete++ < keep;
}

/* Files that are overwritten together may yet be unrelated, so each name keeps its own number of
 * versions, and with them their saves. Saves with numbers are counted under `shared`. */
static int counts_keep(struct map *counts, uint64_t shared, const struct save *save, int64_t keep)
{
    int kept = 0;

    for (const struct save_file *file = save->files; file < save->files + save->count; file++) {
        uint64_t key = save->numbered ? shared : file->strand;
        struct further_saves *further = map_get(counts, key);
        if (!file->version.retired)
            continue;
        if (!further && !(further = map_add_new(counts, key, sizeof *further)))
            return fail_memory();
        kept |= count_keeps(further, save, keep);
        if (save->numbered)
            break;
    }
    return kept;
}

/* When the last of its files was retired, and whether a resume could need any of those. */
static int64_t save_retired(const struct save *save, bool *needed)
{
    int64_t last = 0;

    *needed = false;
    for (const struct save_file *file = save->files; file < save->files + save->count; file++) {
        last = file->version.retired > last ? file->version.retired : last;
        *needed |= file->version.retired && (file->kind != KIND_LOG || strchr(file->name, '/'));
    }
    return last;
}

static bool save_has_current(const struct save *save)
{
    for (size_t i = 0; i < save->count; i++)
        if (!save->files[i].version.retired && save->files[i].kind != KIND_LOG)
            return true;
    return false;
}

static void save_decide(struct retention_walk *walk, const struct save *save, bool stays)
{
    struct retention_candidate *one;

    for (const struct save_file *file = save->files; file < save->files + save->count; file++) {
        if ((one = map_get(&walk->by_version, version_key(file->path, file->version.number)))) {
            one->judged = true;
            one->stays |= stays;
        } else if (file->version.retired && !stays) {
            /* It was retired after the candidates were collected. */
            save_decide(walk, save, true);
            return;
        }
    }
    for (size_t i = 0; i < save->leftovers.count && !stays && !save->stands; i++) {
        if ((one = map_get(&walk->by_version, save->leftovers.ids[i]))) {
            one->judged = true;
            one->stays |= is_young(walk, one->retired);
        }
    }
}

static int series_judge(void *context, const struct series_saves *series)
{
    struct retention_walk *walk = context;
    struct map counts = {0};
    bool lives = false, one_spared = false, needed;
    int64_t restart = INT64_MAX;
    uint64_t standing = 0; /* The last slot met whose files are current. */
    int result = 0;

    for (size_t i = series->count; i-- && result >= 0;) {
        const struct save *save = &series->all[i];
        int64_t retired = save_retired(save, &needed);
        /* A run that starts again from lower numbers is counted by itself. */
        if (retired && save->numbered && save->time > restart) {
            map_free_with_values(&counts);
            restart = INT64_MAX;
        }
        if (retired && !save->stands && restart == INT64_MAX)
            restart = retired;
        lives |= save_has_current(save);
        /* A trainer may delete one save and die while it writes the next. */
        bool spared = save->complete && !one_spared && lives;
        one_spared |= spared;
        /* Names that are overwritten in place may not be counted after all, so each keeps its own.
         */
        standing = save->stands ? save->slot : standing;
        uint64_t shared = save->complete && save->slot == standing && !save->stands ? standing : 0;
        if (!retired)
            continue;
        result =
            save->stands && needed ? 1 : counts_keep(&counts, shared, save, walk->retention->keep);
        save_decide(walk, save, result || spared || is_young(walk, retired));
    }
    map_free_with_values(&counts);
    return result < 0 ? result : 0;
}

/* ---- The choice ---- */

static int compare_by_path(const void *first, const void *second)
{
    const struct version_id *a = first, *b = second;

    return a->path != b->path ? compare_u64(a->path, b->path) : compare_u64(a->number, b->number);
}

static int compare_by_name(const void *first, const void *second)
{
    const struct retention_candidate *a = first, *b = second;
    int order = strverscmp(a->path, b->path);

    return order ? order : compare_by_path(&a->which, &b->which);
}

static int choice_make(struct retention_walk *walk, epochfs_save_fn *each, void *context)
{
    struct retention_choice *choice = walk->choice;
    struct retention_candidate *all = walk->candidates;
    int error = 0;

    choice->versions = malloc(walk->count * sizeof *choice->versions);
    if (!choice->versions)
        return fail_memory();
    qsort(all, walk->count, sizeof *all, compare_by_name);
    for (const struct retention_candidate *one = all; one < all + walk->count && !error; one++) {
        if (one->stays || (!one->judged &&
                           (one->newer < walk->retention->keep || is_young(walk, one->retired)))) {
            choice->kept++;
            continue;
        }
        choice->versions[choice->count++] = one->which;
        if (each)
            error = each(context, &(struct epochfs_save){one->path, one->which.number, one->size, 0,
                                                         one->checkpoints, true,
                                                         .incomplete = one->incomplete});
    }
    qsort(choice->versions, choice->count, sizeof *choice->versions, compare_by_path);
    return error;
}

int retention_choose(struct tree *tree, struct saves *saves,
                     const struct epochfs_retention *retention, struct retention_choice *choice,
                     epochfs_save_fn *each, void *context)
{
    struct retention_walk walk = {retention, choice, .now = clock_ns(CLOCK_REALTIME)};

    *choice = (struct retention_choice){.expiry = INT64_MAX};
    int error = candidates_collect(&walk, tree);
    if (!error && walk.count)
        error = saves_list(saves, PATH_ROOT, "", SAVES_BELOW, series_judge, &walk);
    if (!error && walk.count)
        error = choice_make(&walk, each, context);
    for (size_t i = 0; i < walk.path_count; i++)
        free(walk.paths[i].path);
    map_free(&walk.by_version);
    free(walk.candidates);
    free(walk.paths);
    return error;
}

int prune_by_retention(struct tree *tree, const struct epochfs_retention *retention, bool dry_run,
                       struct epochfs_pruned *pruned, epochfs_save_fn *each, void *context)
{
    struct retention_choice choice = {0};
    struct saves *saves;

    int error = saves_new(tree, &saves);
    if (!error)
        error = retention_choose(tree, saves, retention, &choice, each, context);
    saves_free(saves);
    struct prune_request request = {choice.versions, choice.count, .dry_run = dry_run};
    if (!error)
        error = prune_tree(tree, &request);
    if (!error)
        *pruned = prune_result(&request, choice.kept);
    free(choice.versions);
    return error;
}
