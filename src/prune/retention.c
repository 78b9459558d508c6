/* Choosing the retired versions that a retention lets go.
 *
 * The tree may change during the walk. That is safe: a version that is chosen had a complete
 * successor when it was seen, and whatever is retired later is not chosen. */
#include "base/buffer.h"
#include "base/error.h"
#include "prune/prune.h"
#include "saves/names.h"

/* A path that has history, children or a checkpoint. */
struct retention_path {
    uint64_t id;
    char *path;
    bool has_children, has_versions;
    bool exists; /* Something stands there, if only a save that has not been committed. */
};

struct retention_candidate {
    struct version_id which;
    const char *path;
    char *series;
    uint64_t size, checkpoints;
    int64_t saved, retired; /* `retired` is 0 for a current checkpoint. */
    bool incomplete, stays;
};

struct retention_walk {
    struct retention_path *paths;
    size_t path_count, path_capacity;
    struct retention_path at;
    struct retention_candidate *candidates;
    size_t count, capacity;
    int64_t saved; /* Of the version before, at the same path. */
};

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
        .has_versions = info->versions > info->has_current || info->current.checkpoints,
        .exists = info->ino,
    };

    return found.has_children || found.has_versions ? walk_add_path(context, found, info->name) : 0;
}

/* Saves are ranked by when they were written, since `rm *` retires them in any order. Times can be
 * set at will, though, so within a path the numbers decide. */
static int64_t saved_time(struct retention_walk *walk, const struct version_info *info)
{
    int64_t saved = info->mtime.tv_sec < 0 ? 0
                    : info->mtime.tv_sec >= info->retired / NANOSECONDS + 1
                        ? info->retired
                        : info->mtime.tv_sec * NANOSECONDS + info->mtime.tv_nsec;

    if (saved > walk->saved)
        walk->saved = saved;
    return walk->saved;
}

static int on_version(void *context, const struct version_info *info)
{
    struct retention_walk *walk = context;
    struct retention_candidate candidate = {
        .which = {walk->at.id, info->number, info->lineage},
        .path = walk->at.path,
        .size = info->size,
        .checkpoints = info->checkpoints,
        .saved = saved_time(walk, info),
        .retired = info->retired,
        .incomplete = info->incomplete,
    };

    if (array_reserve(&walk->candidates, &walk->capacity, walk->count + 1, sizeof candidate) ||
        !(candidate.series = name_series(candidate.path, info->checkpoints)))
        return fail_memory();
    walk->candidates[walk->count++] = candidate;
    return 0;
}

static bool is_whole(const struct retention_candidate *candidate)
{
    return candidate->checkpoints && !candidate->incomplete;
}

/* Unless one of them is current and whole, spares the last one that is whole. */
static void last_whole_spare(struct retention_candidate *candidates, size_t count)
{
    struct retention_candidate *last = NULL;

    for (size_t i = 0; i < count; i++) {
        if (is_whole(&candidates[i]) && !candidates[i].retired)
            return;
        last = is_whole(&candidates[i]) ? &candidates[i] : last;
    }
    if (last)
        last->stays = true;
}

static int candidates_collect(struct retention_walk *walk, struct tree *tree)
{
    int error =
        walk_add_path(walk, (struct retention_path){.id = PATH_ROOT, .has_children = true}, "");

    for (size_t i = 0; i < walk->path_count && !error; i++) {
        size_t first = walk->count;
        walk->at = walk->paths[i];
        walk->saved = 0;
        if (walk->at.has_versions)
            error = path_versions(tree, walk->at.id, on_version, walk);
        if (walk->at.exists && walk->count > first)
            last_whole_spare(walk->candidates + first, walk->count - first);
        if (!error && walk->at.has_children)
            error = path_list(tree, walk->at.id, on_path, walk);
        error = error == -ENOENT ? 0 : error;
    }
    return error;
}

static int compare_by_path(const void *first, const void *second)
{
    const struct version_id *a = first, *b = second;

    return a->path != b->path ? compare_u64(a->path, b->path) : compare_u64(a->number, b->number);
}

/* By series, and oldest first. */
static int compare_by_age(const void *first, const void *second)
{
    const struct retention_candidate *a = first, *b = second;
    int order = strcmp(a->series, b->series);

    if (!order)
        order = compare_u64((uint64_t)a->saved, (uint64_t)b->saved);
    if (!order)
        order = strverscmp(a->path, b->path);
    return order ? order : compare_by_path(&a->which, &b->which);
}

static void series_judge(struct retention_candidate *series, size_t count,
                         const struct epochfs_retention *retention, struct retention_choice *choice)
{
    int64_t now = clock_ns(CLOCK_REALTIME), newer = 0;
    bool exists = false;

    /* A trainer may delete one epoch and die while it saves the next. */
    for (size_t i = 0; i < count; i++)
        exists |= !series[i].retired && series[i].checkpoints;
    if (exists)
        last_whole_spare(series, count);
    for (size_t i = count; i-- > 0;) {
        struct retention_candidate *candidate = &series[i];
        if (!candidate->retired)
            continue;
        candidate->stays |= newer++ < retention->keep || !retention_limits(retention);
        if (candidate->stays || retention->seconds <= 0)
            continue;
        int64_t expiry = retention->seconds < (INT64_MAX - candidate->retired) / NANOSECONDS
                             ? candidate->retired + retention->seconds * NANOSECONDS
                             : INT64_MAX;
        candidate->stays = now < expiry;
        if (candidate->stays && expiry < choice->expiry)
            choice->expiry = expiry;
    }
}

static int choice_make(struct retention_walk *walk, const struct epochfs_retention *retention,
                       struct retention_choice *choice, epochfs_save_fn *each, void *context)
{
    struct retention_candidate *all = walk->candidates;
    int error = 0;

    choice->versions = malloc(walk->count * sizeof *choice->versions);
    if (!choice->versions)
        return fail_memory();
    qsort(all, walk->count, sizeof *all, compare_by_age);
    for (size_t start = 0, end = 1; end <= walk->count; end++) {
        if (end < walk->count && strcmp(all[start].series, all[end].series) == 0)
            continue;
        series_judge(all + start, end - start, retention, choice);
        start = end;
    }
    for (const struct retention_candidate *one = all; one < all + walk->count && !error; one++) {
        choice->kept += one->retired && one->stays;
        if (!one->retired || one->stays)
            continue;
        choice->versions[choice->count++] = one->which;
        if (each)
            error = each(context, &(struct epochfs_save){one->path, one->which.number, one->size, 0,
                                                         one->checkpoints, true, one->incomplete});
    }
    qsort(choice->versions, choice->count, sizeof *choice->versions, compare_by_path);
    return error;
}

int retention_choose(struct tree *tree, const struct epochfs_retention *retention,
                     struct retention_choice *choice, epochfs_save_fn *each, void *context)
{
    struct retention_walk walk = {0};

    *choice = (struct retention_choice){.expiry = INT64_MAX};
    int error = candidates_collect(&walk, tree);
    if (!error && walk.count)
        error = choice_make(&walk, retention, choice, each, context);
    for (size_t i = 0; i < walk.count; i++)
        free(walk.candidates[i].series);
    for (size_t i = 0; i < walk.path_count; i++)
        free(walk.paths[i].path);
    free(walk.candidates);
    free(walk.paths);
    return error;
}

int prune_by_retention(struct tree *tree, const struct epochfs_retention *retention, bool dry_run,
                       struct epochfs_pruned *pruned, epochfs_save_fn *each, void *context)
{
    struct retention_choice choice;

    int error = retention_choose(tree, retention, &choice, each, context);
    struct prune_request request = {choice.versions, choice.count, .dry_run = dry_run};
    if (!error)
        error = prune_tree(tree, &request);
    if (!error)
        *pruned = (struct epochfs_pruned){request.forgotten, choice.kept, .freed = request.freed};
    free(choice.versions);
    return error;
}
