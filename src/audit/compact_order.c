/* The order in which compact copies versions. A record can only be coded against an earlier one, so
 * the order decides which saves can be bases.
 *
 * Ordinarily it is that of the old archive. But the longest series of each run is cut into groups,
 * which are copied from the middle outwards: 3 2 1 0 4 5 6. The run's other saves, such as
 * `best.pt`, often repeat its tensors, so each follows the save that was written closest to it. */
#include "audit/private.h"
#include "saves/saves.h"

enum {
    GROUP_MIN = 3,
    /* Deltas under this share of their chunks make hops nearly free, and those do best in order. */
    SMALL_DELTA_SHARE = 16,
};

/* A version, with what decides its place. */
struct placed_version {
    struct copy_step step;
    uint64_t time; /* An offset in the old archive. */
    size_t rank;   /* Among those of one time. */
    struct ordered_run *run;
    size_t series;
    const struct placed_version *follows;
};

struct ordered_run {
    size_t series, saves; /* Its longest series. */
    bool regrouped;
    const struct placed_version *passed; /* In a sweep, the last version of that series. */
};

struct copy_plan {
    struct audit *audit;
    struct placed_version *versions;
    struct map by_version, runs;
    size_t series; /* How many have been listed. */
    bool regroup;
};

/* How the old archive holds a save, in bytes. */
struct save_coding {
    uint64_t plain, floats, deltas, deltas_stored;
};

static uint64_t written_at(const struct placed_version *placed)
{
    return placed->step.version->state.manifest.offset;
}

static struct placed_version *placed_of(const struct copy_plan *plan, const struct save_file *file)
{
    return map_get(&plan->by_version, version_key(file->path, file->version.number));
}

/* A copy that is coded against its master is small however far the saves lie apart. */
static bool is_small_by_twin(struct audit *audit, const struct chunk_info *info)
{
    struct chain_walk walk = {.store = audit->store, .next = info->ref};

    return info->stored < info->size / SMALL_DELTA_SHARE && !chain_step(&walk, NULL) &&
           walk.header.method == METHOD_CAST;
}

static void coding_add(struct audit *audit, const struct state *state, struct save_coding *coding)
{
    struct content *content;

    if (content_share(&audit->tree->contents, audit->store, state, &content))
        return;
    for (size_t i = 0; i < content->count; i++) {
        const struct extent *extent = &content->extents[i];
        const struct chunk_info *info = &extent->chunk->info;
        if (info->element == ELEMENT_BYTES) {
            coding->plain += extent->length;
            continue;
        }
        coding->floats += extent->length;
        if (info->depth && !is_small_by_twin(audit, info)) {
            coding->deltas += info->size;
            coding->deltas_stored += info->stored;
        }
    }
    content_unref(content);
}

/* Places the saves from `first` to `end` together, no earlier than `time`, which it updates. */
static void group_place(const struct copy_plan *plan, const struct save *all, size_t first,
                        size_t end, enum save_role middle_role, uint64_t *time)
{
    size_t middle = (first + end) / 2;
    struct placed_version *placed;

    for (size_t n = first; n < end; n++)
        for (size_t i = 0; i < all[n].count; i++)
            if ((placed = placed_of(plan, &all[n].files[i])))
                *time = max_u64(*time, written_at(placed));
    for (size_t n = first; n < end; n++) {
        for (size_t i = 0; i < all[n].count; i++) {
            if (!(placed = placed_of(plan, &all[n].files[i])))
                continue;
            placed->time = *time;
            placed->rank = n <= middle ? first + middle - n : n;
            placed->step.role = n == middle ? middle_role : SAVE_OUTER;
        }
    }
}

/* Places the saves from `first` to `end`: in groups if there are enough, or else in order. Returns
 * whether it made groups. */
static bool stretch_place(const struct copy_plan *plan, const struct save *all, size_t first,
                          size_t end, uint64_t *time)
{
    size_t count = end - first;
    size_t groups = count < GROUP_MIN ? count : (count + SAVE_GROUP_MAX - 1) / SAVE_GROUP_MAX;

    for (size_t i = 0; i < groups; i++)
        group_place(plan, all, first + i * count / groups, first + (i + 1) * count / groups,
                    groups < count ? SAVE_MIDDLE : SAVE_NEXT, time);
    return groups < count;
}

/* Places each series as if it were the longest of its run. */
static int series_place(struct copy_plan *plan, const struct series_saves *series)
{
    struct ordered_run *run = map_get(&plan->runs, series->folder);
    uint64_t time = 0, floats = 0, plain = 0;
    size_t first = 0; /* Of the saves that are not yet placed. */
    bool regrouped = false;

    if (!run && !(run = map_add_new(&plan->runs, series->folder, sizeof *run)))
        return fail_memory();
    plan->series++;
    for (size_t n = 0; n < series->count; n++) {
        const struct save *save = &series->all[n];
        struct save_coding coding = {0};
        for (size_t i = 0; i < save->count; i++) {
            struct placed_version *placed = placed_of(plan, &save->files[i]);
            if (!placed)
                continue;
            placed->run = run;
            placed->series = plan->series;
            coding_add(plan->audit, &placed->step.version->state, &coding);
        }
        floats += coding.floats;
        plain += coding.plain;
        if (coding.deltas_stored >= coding.deltas / SMALL_DELTA_SHARE)
            continue;
        /* The save before stays out of the groups too, as the base that makes this one small. */
        size_t base = n > first ? n - 1 : n;
        regrouped |= stretch_place(plan, series->all, first, base, &time);
        group_place(plan, series->all, base, n, SAVE_NEXT, &time);
        group_place(plan, series->all, n, n + 1, base < n ? SAVE_NEAR : SAVE_NEXT, &time);
        first = n + 1;
    }
    regrouped |= stretch_place(plan, series->all, first, series->count, &time);
    if (series->count >= GROUP_MIN && series->count > run->saves && floats > plain)
        *run = (struct ordered_run){plan->series, series->count, .regrouped = regrouped};
    return 0;
}

static void strands_assign(const struct copy_plan *plan, const struct series_saves *series)
{
    uint64_t identity = hash_text(series->name, series->folder);

    for (const struct save *save = series->all; save < series->all + series->count; save++) {
        for (size_t i = 0; i < save->count; i++) {
            const struct save_file *file = &save->files[i];
            struct placed_version *placed = placed_of(plan, file);
            if (!placed || file->kind < KIND_DATA ||
                (series->count == 1 && file->kind != KIND_CHECKPOINT))
                continue;
            placed->step.strand = HASH_OF(identity, save_file_strand(save, file));
        }
    }
}

static int series_note(void *context, const struct series_saves *series)
{
    struct copy_plan *plan = context;

    strands_assign(plan, series);
    return plan->regroup ? series_place(plan, series) : 0;
}

static uint64_t distance(const struct placed_version *a, const struct placed_version *b)
{
    return max_u64(written_at(a), written_at(b)) - min_u64(written_at(a), written_at(b));
}

/* Called on all versions in order and then in reverse, it finds which one each should follow. */
static void version_sweep(struct placed_version *placed)
{
    struct ordered_run *run = placed->run;

    if (!run || !run->regrouped)
        return;
    if (placed->series == run->series)
        run->passed = placed;
    if (run->passed &&
        (!placed->follows || distance(placed, run->passed) < distance(placed, placed->follows)))
        placed->follows = run->passed;
}

static void version_settle(struct placed_version *placed)
{
    if (placed->follows == placed)
        return;
    placed->step.role = SAVE_NEXT;
    placed->time = placed->follows ? placed->follows->time : written_at(placed);
    placed->rank = placed->follows ? placed->follows->rank : 0;
}

static int placed_compare(const void *first, const void *second)
{
    const struct placed_version *a = first, *b = second;
    int order = compare_u64(a->time, b->time);

    if (!order)
        order = compare_u64(a->rank, b->rank);
    if (!order)
        order = compare_u64(a->step.role == SAVE_NEXT, b->step.role == SAVE_NEXT);
    return order ? order : compare_u64((uintptr_t)a->step.version, (uintptr_t)b->step.version);
}

static int plan_list_saves(struct copy_plan *plan)
{
    struct saves *saves;

    int error = saves_new(plan->audit->tree, &saves);
    for (size_t i = 0; i < plan->audit->count && !error; i++) {
        const struct audited_version *version = plan->versions[i].step.version;
        if (version->path && !version->lost)
            error = map_add(&plan->by_version, version_key(version->path->id, version->number),
                            &plan->versions[i]);
    }
    if (!error)
        error = saves_list(saves, PATH_ROOT, "", SAVES_BELOW, series_note, plan);
    saves_free(saves);
    /* Only size depends on the saves, and copying reports any damage. */
    return error == -ENOMEM ? error : 0;
}

static void plan_sort(struct copy_plan *plan)
{
    size_t count = plan->audit->count;

    for (size_t i = 0; i < count; i++)
        version_sweep(&plan->versions[i]);
    for (size_t i = count; i-- > 0;)
        version_sweep(&plan->versions[i]);
    for (size_t i = 0; i < count; i++)
        version_settle(&plan->versions[i]);
    qsort(plan->versions, count, sizeof *plan->versions, placed_compare);
}

int versions_each_in_order(struct audit *audit, copy_step_fn *each, void *context)
{
    const struct epochfs_options *options = audit->request->options;
    struct copy_plan plan = {audit, .versions = calloc(audit->count + 1, sizeof *plan.versions),
                             .regroup = options->compress && options->delta == EPOCHFS_DELTA_AUTO};

    if (!plan.versions)
        return fail_memory();
    for (size_t i = 0; i < audit->count; i++)
        plan.versions[i].step = (struct copy_step){&audit->versions[i], .role = SAVE_NEXT};
    int error = plan_list_saves(&plan);
    if (!error && plan.regroup)
        plan_sort(&plan);
    map_free(&plan.by_version);
    map_free_with_values(&plan.runs);
    for (size_t i = 0; i < audit->count && !error; i++)
        error = each(context, plan.versions[i].step);
    free(plan.versions);
    return error;
}
