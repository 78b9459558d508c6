/* A written folder under .epochs: its epochs, `latest`, and what has no number. */
#include "views/epochs/epochs.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* No format can be told from fewer bytes than this. */
enum { BLANK_SIZE = 16 };

enum role {
    ROLE_NONE,
    ROLE_NUMBERED,
    ROLE_NAMED,
    ROLE_UNSURE, /* It takes more calls on the tree to tell. */
};

bool path_blank(const struct path_info *path)
{
    return !path->has_current || (!path->current.checkpoints &&
                                  (path->current.size < BLANK_SIZE || !path->current.allocated));
}

bool path_checkpoint(const struct path_info *path)
{
    if (path_blank(path))
        return name_suggests_checkpoint(path->name);
    return path->current.checkpoints > 0;
}

/* Calls nothing, so it may run under the tree's lock. */
static enum role role_guess(const struct path_info *path, uint64_t *epoch)
{
    if (S_ISDIR(path->mode)) {
        if (name_epoch(path->name, false, epoch, NULL))
            return ROLE_NUMBERED;
        return name_bare(path->name, epoch) ? ROLE_UNSURE : ROLE_NAMED;
    }
    if (!S_ISREG(path->mode))
        return ROLE_NONE;
    if (name_epoch(path->name, path_checkpoint(path), epoch, NULL))
        return ROLE_NUMBERED;
    if (path->has_current && path->current.checkpoints)
        return ROLE_NAMED;
    return path_blank(path) && path->versions > path->has_current ? ROLE_UNSURE : ROLE_NONE;
}

static int has_number(void *context, const struct path_info *path)
{
    uint64_t epoch;
    enum role role = role_guess(path, &epoch);

    (void)context;
    return role == ROLE_NUMBERED || (role == ROLE_UNSURE && S_ISDIR(path->mode));
}

static int has_checkpoint(void *context, const struct version_info *version)
{
    (void)context;
    return version->checkpoints > 0;
}

/* A role other than ROLE_UNSURE, or a negative errno value. */
static int role_of(struct tree *tree, const struct path_info *path, uint64_t *epoch)
{
    enum role role = role_guess(path, epoch);
    int found;

    if (role != ROLE_UNSURE)
        return (int)role;
    if (S_ISDIR(path->mode)) {
        found = paths_walk(tree, path->id, true, has_number, NULL);
        return found < 0 ? found : found ? ROLE_NAMED : ROLE_NUMBERED;
    }
    /* A save that was killed at once has left nothing, but the ones before it are still wanted. */
    found = path_versions(tree, path->id, has_checkpoint, NULL);
    return found < 0 ? found : found ? ROLE_NAMED : ROLE_NONE;
}

/* ---- The table of a run ---- */

static int run_add(struct run *run, int role, uint64_t epoch, uint64_t path)
{
    int error = 0;

    if (role == ROLE_NUMBERED) {
        error = array_reserve(&run->numbered, &run->numbered_capacity, run->numbered_count + 1,
                              sizeof *run->numbered);
        if (!error)
            run->numbered[run->numbered_count++] = (struct numbered){epoch, path};
    } else if (role != ROLE_NONE) {
        error = array_reserve(&run->named, &run->named_capacity, run->named_count + 1, sizeof path);
        if (!error)
            run->named[run->named_count++] = path;
    }
    return error;
}

struct survey {
    struct run *run;
    struct run unsure; /* Only its `named`. */
};

static int survey_child(void *context, const struct path_info *path)
{
    struct survey *survey = context;
    uint64_t epoch = 0;
    enum role role = role_guess(path, &epoch);

    return run_add(role == ROLE_UNSURE ? &survey->unsure : survey->run, (int)role, epoch, path->id);
}

static int survey_settle(struct tree *tree, struct run *run, uint64_t id)
{
    struct path_info path;
    uint64_t epoch = 0;
    int role = path_get(tree, id, &path);

    if (!role)
        role = role_of(tree, &path, &epoch);
    if (role < 0)
        return role == -ENOENT ? 0 : role;
    return run_add(run, role, epoch, id);
}

static int numbered_compare(const void *first, const void *second)
{
    const struct numbered *a = first, *b = second;

    return a->epoch == b->epoch ? compare_u64(a->path, b->path) : compare_u64(a->epoch, b->epoch);
}

static int run_fill(struct tree *tree, uint64_t path, struct run *run)
{
    struct survey survey = {.run = run};
    int error = path_list(tree, path, survey_child, &survey);

    for (size_t i = 0; i < survey.unsure.named_count && !error; i++)
        error = survey_settle(tree, run, survey.unsure.named[i]);
    free(survey.unsure.named);
    if (run->numbered)
        qsort(run->numbered, run->numbered_count, sizeof *run->numbered, numbered_compare);
    return error;
}

static void run_destroy(struct memo *memo)
{
    struct run *run = (struct run *)memo;

    free(run->numbered);
    free(run->named);
    free(run);
}

int run_get(struct views *views, uint64_t path, struct run **found)
{
    struct digest key = MEMO_KEY(MEMO_RUN, path);
    struct path_info folder;
    int error = path_get(views->tree, path, &folder);

    if (error)
        return error;
    *found = memo_find(&views->tables, key, folder.generation);
    if (*found)
        return 0;
    struct run *run = calloc(1, sizeof *run);
    if (!run)
        return fail_memory();
    error = run_fill(views->tree, path, run);
    if (error) {
        run_destroy(&run->memo);
        return error;
    }
    run->memo.destroy = run_destroy;
    run->memo.bytes = sizeof *run + run->numbered_capacity * sizeof *run->numbered +
                      run->named_capacity * sizeof *run->named;
    memo_keep(&views->tables, key, folder.generation, &run->memo);
    *found = run;
    return 0;
}

struct epoch run_epoch(const struct run *run, uint64_t number)
{
    size_t low = 0, high = run->numbered_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (run->numbered[middle].epoch < number)
            low = middle + 1;
        else
            high = middle;
    }
    while (high < run->numbered_count && run->numbered[high].epoch == number)
        high++;
    return (struct epoch){high > low ? run->numbered + low : NULL, high - low};
}

/* ---- The folder ---- */

struct scope {
    struct tree *tree;
    uint64_t path;
};

/* 1 if a child shows under its own name, which no made name may then have. */
static int named_child(const struct scope *scope, const char *name, struct path_info *child)
{
    uint64_t epoch;
    int role = path_lookup(scope->tree, scope->path, name, child);

    if (!role)
        role = role_of(scope->tree, child, &epoch);
    if (role < 0)
        return role == -ENOENT ? 0 : role;
    return role == ROLE_NAMED;
}

static int child_has_name(const void *scope, const char *name)
{
    struct path_info child;

    return named_child(scope, name, &child);
}

static int epoch_name(const struct scope *scope, uint64_t number, char name[NAME_SIZE])
{
    char wanted[NAME_SIZE];

    snprintf(wanted, sizeof wanted, "%" PRIu64, number);
    return name_make(wanted, child_has_name, scope, name);
}

static int lookup_latest(struct views *views, const struct place *folder, const struct run *run,
                         struct place *found)
{
    char target[NAME_SIZE];
    uint64_t number;
    int error = run_latest(views, run, &number);

    if (!error)
        error = epoch_name(&(struct scope){views->tree, folder->path}, number, target);
    if (!error)
        place_latest(folder, target, found);
    return error;
}

static int run_lookup(struct views *views, const struct place *folder, const char *name,
                      struct place *found)
{
    struct scope scope = {views->tree, folder->path};
    char wanted[NAME_SIZE], own[NAME_SIZE];
    struct path_info child;
    struct run *run;
    uint64_t number = 0;
    int result = named_child(&scope, name, &child);

    if (result > 0)
        return place_following(views, S_ISDIR(child.mode) ? &run_kind : &records_kind, &child,
                               found);
    name_wanted(name, wanted);
    bool latest = !strcmp(wanted, LATEST);
    if (!result && !latest && !name_number(wanted, &number))
        return fail_missing();
    if (!result)
        result = name_make(wanted, child_has_name, &scope, own);
    if (!result)
        result = strcmp(name, own) ? fail_missing() : run_get(views, folder->path, &run);
    if (result)
        return result;
    result = latest ? lookup_latest(views, folder, run, found)
                    : place_epoch(views, folder, run_epoch(run, number), found);
    memo_release(run);
    return result;
}

static int list_epochs(struct views *views, const struct scope *scope, const struct run *run,
                       const struct lister *lister)
{
    char name[NAME_SIZE];
    uint64_t number;
    int result;

    for (size_t i = 0; i < run->numbered_count; i++) {
        if (i && run->numbered[i].epoch == run->numbered[i - 1].epoch)
            continue;
        result = epoch_name(scope, run->numbered[i].epoch, name);
        if (!result)
            result = lister_add(lister, name, S_IFDIR);
        if (result)
            return result;
    }
    result = run_latest(views, run, &number);
    if (result)
        return result == -ENOENT ? 0 : result;
    result = name_make(LATEST, child_has_name, scope, name);
    return result ? result : lister_add(lister, name, S_IFLNK);
}

static int run_list(struct views *views, const struct place *folder, const struct lister *lister)
{
    struct path_info child;
    struct run *run;
    int result = run_get(views, folder->path, &run);

    if (result)
        return result;
    result = list_epochs(views, &(struct scope){views->tree, folder->path}, run, lister);
    for (size_t i = 0; i < run->named_count && !result; i++)
        if (!path_get(views->tree, run->named[i], &child))
            result = lister_add(lister, child.name, S_IFDIR);
    memo_release(run);
    return result;
}

const struct kind run_kind = {.lookup = run_lookup, .list = run_list};
