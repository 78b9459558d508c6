/* A written folder under .epochs: its epochs, `latest`, and the children with no number. */
#include "views/epochs/epochs.h"

/* No format can be told from fewer bytes than this. */
enum { BLANK_SIZE = 16 };

/* How a child of a run shows. */
enum child_class {
    CHILD_HIDDEN,
    CHILD_NUMBERED,  /* As a part of an epoch. */
    CHILD_NAMED,     /* Under its own name. */
    CHILD_UNDECIDED, /* Its children or its earlier versions decide. */
};

bool path_is_blank(const struct path_info *path)
{
    return !path->has_current || (!path->current.checkpoints &&
                                  (path->current.size < BLANK_SIZE || !path->current.allocated));
}

/* Whether a file holds a checkpoint, or is still blank and has the name of one. */
static bool path_counts_as_checkpoint(const struct path_info *path)
{
    if (path_is_blank(path))
        return name_suggests_checkpoint(path->name);
    return path->current.checkpoints > 0;
}

/* This does not call the tree, so it may run under the tree's lock. */
static enum child_class child_guess_class(const struct path_info *path, uint64_t *epoch)
{
    if (S_ISDIR(path->mode)) {
        if (name_epoch(path->name, false, epoch, NULL))
            return CHILD_NUMBERED;
        return name_bare(path->name, epoch) ? CHILD_UNDECIDED : CHILD_NAMED;
    }
    if (!S_ISREG(path->mode))
        return CHILD_HIDDEN;
    if (name_epoch(path->name, path_counts_as_checkpoint(path), epoch, NULL))
        return CHILD_NUMBERED;
    if (path_has_checkpoint(path))
        return CHILD_NAMED;
    return path_is_blank(path) && path->versions > path->has_current ? CHILD_UNDECIDED
                                                                     : CHILD_HIDDEN;
}

static int has_number(void *context, const struct path_info *path)
{
    uint64_t epoch;
    enum child_class shown = child_guess_class(path, &epoch);

    (void)context;
    return shown == CHILD_NUMBERED || (shown == CHILD_UNDECIDED && S_ISDIR(path->mode));
}

static int has_checkpoint(void *context, const struct version_info *version)
{
    (void)context;
    return version->checkpoints > 0;
}

/* Gives a class other than CHILD_UNDECIDED, or a negative errno value. */
static int child_classify(struct tree *tree, const struct path_info *path, uint64_t *epoch)
{
    enum child_class shown = child_guess_class(path, epoch);
    int found;

    if (shown != CHILD_UNDECIDED)
        return (int)shown;
    /* A folder such as "42" is an epoch, unless it has epochs inside and so is a run. */
    if (S_ISDIR(path->mode)) {
        found = paths_walk(tree, path->id, true, has_number, NULL);
        return found < 0 ? found : found ? CHILD_NAMED : CHILD_NUMBERED;
    }
    /* A save that was killed at its start leaves a blank file. The earlier saves must show. */
    found = path_versions(tree, path->id, has_checkpoint, NULL);
    return found < 0 ? found : found ? CHILD_NAMED : CHILD_HIDDEN;
}

/* ---- The table of a run ---- */

static int run_add(struct run_table *run, int shown, uint64_t epoch, uint64_t path)
{
    assert(shown != CHILD_UNDECIDED);
    if (shown != CHILD_NUMBERED)
        return shown == CHILD_NAMED ? id_list_add(&run->named, path) : 0;
    struct epoch_part part = {epoch, path};
    return ARRAY_APPEND(run->parts, run->part_count, run->part_capacity, part);
}

struct run_builder {
    struct run_table *run;
    struct id_list undecided; /* To be classified once the tree's lock is released. */
};

static int run_add_child(void *context, const struct path_info *path)
{
    struct run_builder *builder = context;
    uint64_t epoch = 0;
    enum child_class shown = child_guess_class(path, &epoch);

    return shown == CHILD_UNDECIDED ? id_list_add(&builder->undecided, path->id)
                                    : run_add(builder->run, (int)shown, epoch, path->id);
}

static int run_add_undecided(struct tree *tree, struct run_table *run, uint64_t id)
{
    struct path_info path;
    uint64_t epoch = 0;
    int shown = path_get(tree, id, &path);

    if (!shown)
        shown = child_classify(tree, &path, &epoch);
    if (shown < 0)
        return shown == -ENOENT ? 0 : shown;
    return run_add(run, shown, epoch, id);
}

static int part_compare(const void *first, const void *second)
{
    const struct epoch_part *a = first, *b = second;

    return a->epoch == b->epoch ? compare_u64(a->path, b->path) : compare_u64(a->epoch, b->epoch);
}

static int run_build(struct views *views, const void *input, void *entry)
{
    const struct table_input *folder = input;
    struct run_table *run = entry;
    struct run_builder builder = {.run = run};
    int error = path_list(views->tree, folder->path.id, run_add_child, &builder);

    for (size_t i = 0; i < builder.undecided.count && !error; i++)
        error = run_add_undecided(views->tree, run, builder.undecided.ids[i]);
    free(builder.undecided.ids);
    if (run->parts)
        qsort(run->parts, run->part_count, sizeof *run->parts, part_compare);
    run->memo.bytes +=
        run->part_capacity * sizeof *run->parts + run->named.capacity * sizeof *run->named.ids;
    return error;
}

static void run_clear(void *entry)
{
    struct run_table *run = entry;

    free(run->parts);
    free(run->named.ids);
}

int run_table_get(struct views *views, uint64_t path, struct run_table **found)
{
    static const struct memo_type type = {
        .size = sizeof **found, .build = run_build, .clear = run_clear};

    return memo_table_get(views, &type, path, 0, found);
}

struct run_epoch run_find_epoch(const struct run_table *run, uint64_t number)
{
    size_t low = ARRAY_SEARCH(run->parts, run->part_count, epoch, number), high = low;

    while (high < run->part_count && run->parts[high].epoch == number)
        high++;
    return (struct run_epoch){high > low ? run->parts + low : NULL, high - low};
}

/* ---- The folder ---- */

struct run_folder {
    struct tree *tree;
    uint64_t path;
};

/* 1 if a child shows under its own name. An epoch or `latest` must then take another name. */
static int named_child(const struct run_folder *parent, const char *name, struct path_info *child)
{
    uint64_t epoch;
    int shown = path_lookup(parent->tree, parent->path, name, child);

    if (!shown)
        shown = child_classify(parent->tree, child, &epoch);
    if (shown < 0)
        return shown == -ENOENT ? 0 : shown;
    return shown == CHILD_NAMED;
}

static int child_has_name(const void *parent, const char *name)
{
    struct path_info child;

    return named_child(parent, name, &child);
}

static int epoch_name(const struct run_folder *parent, uint64_t number, char name[NAME_SIZE])
{
    char wanted[NAME_SIZE];

    snprintf(wanted, sizeof wanted, "%" PRIu64, number);
    return name_make(wanted, child_has_name, parent, name);
}

static int lookup_latest(struct views *views, const struct view_node *folder,
                         const struct run_table *run, struct view_node *found)
{
    char target[NAME_SIZE];
    uint64_t number;
    int error = run_latest(views, run, &number);

    if (!error)
        error = epoch_name(&(struct run_folder){views->tree, folder->path}, number, target);
    if (!error)
        node_for_latest(folder, target, found);
    return error;
}

static int run_lookup(struct views *views, const struct view_node *folder, const char *name,
                      struct view_node *found)
{
    struct run_folder parent = {views->tree, folder->path};
    char wanted[NAME_SIZE], expected[NAME_SIZE];
    struct path_info child;
    struct run_table *run;
    uint64_t number = 0;
    int result = named_child(&parent, name, &child);

    if (result > 0)
        return node_for_folder(views, S_ISDIR(child.mode) ? &run_ops : &file_saves_ops, &child,
                               found);
    name_wanted(name, wanted);
    bool latest = !strcmp(wanted, LATEST);
    if (!result && !latest && !name_number(wanted, &number))
        return fail_missing();
    if (!result)
        result = name_make(wanted, child_has_name, &parent, expected);
    if (!result)
        result = strcmp(name, expected) ? fail_missing() : run_table_get(views, folder->path, &run);
    if (result)
        return result;
    result = latest ? lookup_latest(views, folder, run, found)
                    : node_for_epoch(views, folder, run_find_epoch(run, number), found);
    memo_release(run);
    return result;
}

static int list_epochs(struct views *views, const struct run_folder *parent,
                       const struct run_table *run, const struct view_listing *listing)
{
    char name[NAME_SIZE];
    uint64_t number;
    int result;

    for (size_t i = 0; i < run->part_count; i++) {
        if (i && run->parts[i].epoch == run->parts[i - 1].epoch)
            continue;
        result = epoch_name(parent, run->parts[i].epoch, name);
        if (!result)
            result = view_listing_add(listing, name, S_IFDIR);
        if (result)
            return result;
    }
    result = run_latest(views, run, &number);
    if (result)
        return result == -ENOENT ? 0 : result;
    result = name_make(LATEST, child_has_name, parent, name);
    return result ? result : view_listing_add(listing, name, S_IFLNK);
}

static int run_list(struct views *views, const struct view_node *folder,
                    const struct view_listing *listing)
{
    struct path_info child;
    struct run_table *run;
    int result = run_table_get(views, folder->path, &run);

    if (result)
        return result;
    result = list_epochs(views, &(struct run_folder){views->tree, folder->path}, run, listing);
    for (size_t i = 0; i < run->named.count && !result; i++)
        if (!path_get(views->tree, run->named.ids[i], &child))
            result = view_listing_add(listing, child.name, S_IFDIR);
    memo_release(run);
    return result;
}

const struct view_ops run_ops = {.lookup = run_lookup, .list = run_list};
