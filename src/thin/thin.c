/* The calls of a thinning, and what they tell of each save. */
#include "audit/audit.h"
#include "thin/private.h"

static int thinning_begin(struct epochfs_thinning *thinning, const struct epochfs_thin_rules *rules)
{
    struct tree *tree = thinning->tree;
    int rest = thin_rules_check(rules);

    if (rest < 0)
        return rest;
    thinning->rest = rest;
    if (tree->count > 1)
        return fail(-EROFS, "merged archives are thinned one at a time");
    if (rules->flags & EPOCHFS_DRY_RUN)
        return 0;
    int error = tree_check_writable(tree);
    if (!error && atomic_exchange(&tree->thinning, true))
        error = fail(-EBUSY, "%s is being thinned already", tree->archives[0].path);
    thinning->writes = !error;
    return error;
}

/* Parity shrinks with the data, and what is unused goes. */
static int totals_estimate(struct epochfs_thinning *thinning)
{
    struct epochfs_usage usage;
    uint64_t data = 0;
    int error = audit_usage(thinning->tree, &usage, NULL, NULL);

    for (size_t i = 0; i < thinning->version_count; i++)
        data += thinning->versions[i].after;
    double parity = (double)usage.parity / (double)max_u64(usage.data + usage.bases, 1);
    thinning->totals.saves = thinning->save_count;
    thinning->totals.before = usage.stored;
    thinning->totals.after = min_u64(
        (uint64_t)((double)data * (1 + parity)) + usage.metadata - usage.parity, usage.stored);
    return error;
}

int thinning_open(struct tree *tree, const struct thin_request *request,
                  struct epochfs_thinning **result)
{
    struct epochfs_thinning *thinning = calloc(1, sizeof *thinning);

    if (!thinning)
        return fail_memory();
    thinning->tree = tree;
    int error = thinning_begin(thinning, request->rules);
    if (!error)
        error = saves_select(thinning, request);
    if (!error)
        error = versions_decide(thinning);
    if (!error)
        error = versions_survey(thinning);
    if (!error)
        error = totals_estimate(thinning);
    if (error)
        epochfs_thin_close(thinning);
    else
        *result = thinning;
    return error;
}

void thinning_watch(struct epochfs_thinning *thinning, thin_displaced_fn *displaced, void *context)
{
    thinning->displaced = displaced;
    thinning->context = context;
}

static enum thin_rest save_becomes(const struct epochfs_thinning *thinning,
                                   const struct thin_save *save)
{
    if (save->changed && thinning->rest == REST_DROP)
        return REST_DROP;
    return save->marks & MARK_NO_OPTIMIZER      ? REST_WEIGHTS
           : save->marks & MARK_WEIGHTS_ROUNDED ? REST_ROUND_ALL
           : save->marks                        ? REST_ROUND_OPTIMIZER
                                                : REST_EXACT;
}

/* Adds the sizes of a save's versions to `told`. A record gets its share of its file. */
static void save_measure(const struct epochfs_thinning *thinning, const struct thin_save *save,
                         struct epochfs_thinned_save *told)
{
    for (size_t i = 0; i < save->save.count; i++) {
        const struct save_file *file = &save->save.files[i];
        const struct thin_version *version = version_of(thinning, file);
        if (!version || !version->size || (version->save != save && !version->records))
            continue;
        double share = (double)file->size / (double)version->size;
        told->before += (uint64_t)((double)version->before * share);
        told->after += (uint64_t)((double)version->after * share);
    }
}

static int save_tell(struct epochfs_thinning *thinning, const struct thin_save *save)
{
    thinning->note.size = 0;
    if (save->note)
        buffer_printf(&thinning->note, "%s", save->note);
    if (save->note && save->notes > 1)
        buffer_printf(&thinning->note, "; and %zu more", save->notes - 1);
    thinning->totals.changed += save->changed;
    thinning->told = (struct epochfs_thinned_save){
        .label = save->label,
        .number = save->save.number,
        .becomes = rest_names[save_becomes(thinning, save)],
        .note = save->note ? (char *)thinning->note.data : NULL,
        .changed = save->changed,
        .retired = save->save.retired && !save->save.stands,
    };
    save_measure(thinning, save, &thinning->told);
    return buffer_status(&thinning->note);
}

int epochfs_thin_next(struct epochfs_thinning *thinning, const struct epochfs_thinned_save **told,
                      struct epochfs_thinned *totals)
{
    bool more = thinning->saves_told < thinning->save_count;
    struct thin_save *save = more ? &thinning->saves[thinning->saves_told++] : NULL;
    int error = failure_raise(&thinning->failure);

    if (!error && thinning->writes)
        error = save ? work_until(thinning, save->last_version) : work_finish(thinning);
    if (!error && save)
        error = save_tell(thinning, save);
    failure_keep(&thinning->failure, error);
    *told = &thinning->told;
    *totals = thinning->totals;
    return error ? error : more;
}

void epochfs_thin_close(struct epochfs_thinning *thinning)
{
    if (thinning->steering)
        tree_steer_bases(thinning->tree, false);
    if (thinning->writes)
        thinning->tree->thinning = false;
    for (struct thin_save *save = thinning->saves; thinning->save_count--; save++) {
        save_clear(&save->save);
        free(save->label);
        free(save->note);
    }
    free(thinning->saves);
    free(thinning->versions);
    free(thinning->orphans.ids);
    map_free(&thinning->by_key);
    buffer_free(&thinning->note);
    checkpoint_free(thinning->metadata);
    free(thinning);
}
