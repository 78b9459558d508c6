/* Which saves stay exact.
 *
 * Every selector picks the same saves when the others have been dropped, so that a thinning which
 * was interrupted can be run again. */
#include "base/text.h"
#include "base/units.h"
#include "thin/private.h"

#include <math.h>

enum { BEST_MAX = 16 };

const char *const rest_names[] = {
    [REST_EXACT] = "exact",         [REST_ROUND_OPTIMIZER] = "round-optimizer",
    [REST_ROUND_ALL] = "round-all", [REST_WEIGHTS] = "weights",
    [REST_DROP] = "drop",
};

struct best_rule {
    char metric[NAME_SIZE];
    bool highest;
    uint64_t count;
    bool met; /* Some save has the metric. */
};

struct selector {
    struct epochfs_thinning *thinning;
    const struct epochfs_thin_rules *rules;
    struct best_rule best[BEST_MAX];
    size_t best_count, series;
    struct map linked; /* The names that links lead through, hashed with their folders. */
};

/* ---- The selectors ---- */

static int best_parse(struct selector *selector, const char *list)
{
    for (size_t size; list; list = list[size] ? list + size + 1 : NULL) {
        size = strcspn(list, ",");
        if (selector->best_count == BEST_MAX)
            return fail(-EINVAL, "the best saves can be chosen by up to %d metrics", BEST_MAX);
        struct best_rule *rule = &selector->best[selector->best_count++];
        rule->highest = text_starts_with(list, "max-");
        bool valid = (rule->highest || text_starts_with(list, "min-")) && size < NAME_SIZE;
        snprintf(rule->metric, NAME_SIZE, "%.*s", valid ? (int)size - 4 : 0, valid ? list + 4 : "");
        char *colon = strrchr(rule->metric, ':');
        rule->count = 1;
        if (colon)
            *colon = '\0';
        if (!*rule->metric || (colon && parse_count(colon + 1, INT32_MAX, &rule->count)) ||
            !rule->count)
            return fail(-EINVAL, "'%.*s' is not like min-val_loss or max-accuracy:3", (int)size,
                        list);
    }
    return 0;
}

/* Returns the enum thin_rest. */
int thin_rules_check(const struct epochfs_thin_rules *rules)
{
    if (rules->flags & ~(unsigned)EPOCHFS_DRY_RUN ||
        !all_zero(rules->reserved, sizeof rules->reserved))
        return fail(-EINVAL, "these rules need a newer libepochfs");
    int error = best_parse(&(struct selector){0}, rules->best);
    for (int rest = 0; rest <= REST_DROP && rules->rest && !error; rest++)
        if (!strcmp(rules->rest, rest_names[rest]))
            return rest;
    return error ? error
                 : fail(-EINVAL,
                        "the rest become round-optimizer, round-all, weights, drop or exact");
}

struct ranked_save {
    struct thin_save *save;
    int match;
    double value; /* Lower is better. */
};

/* As in saves_best(), a better match of the name wins over any value, and of equals the first. */
static int ranked_compare(const void *first, const void *second)
{
    const struct ranked_save *a = first, *b = second;

    if (a->match != b->match)
        return b->match - a->match;
    if (a->value != b->value)
        return a->value < b->value ? -1 : 1;
    return compare_u64((uintptr_t)a->save, (uintptr_t)b->save);
}

/* Returns how many of the saves have the metric. The best that still exists stays too, since
 * .epochs links to that. */
static ssize_t best_pick(const struct best_rule *rule, struct thin_save *saves, size_t count)
{
    struct ranked_save *ranked = calloc(count, sizeof *ranked);
    size_t found = 0, existing = 0;

    if (!ranked)
        return fail_memory();
    for (struct thin_save *save = saves; save < saves + count; save++) {
        double value = NAN;
        int match = metrics_find(&save->save.metrics, rule->metric, &value);
        if (save->save.complete && !isnan(value))
            ranked[found++] = (struct ranked_save){save, match, rule->highest ? -value : value};
    }
    qsort(ranked, found, sizeof *ranked, ranked_compare);
    for (size_t i = 0; i < found; i++) {
        bool exists = ranked[i].save->save.exists;
        ranked[i].save->stays |= i < rule->count || (exists && !existing);
        existing += exists;
    }
    free(ranked);
    return (ssize_t)found;
}

/* Deleted saves count, but crowd out none that exist. */
static void last_pick(uint64_t last, struct thin_save *saves, size_t count)
{
    uint64_t complete = 0, existing = 0;

    for (struct thin_save *save = saves + count; save-- > saves;) {
        save->stays |= save->save.complete && complete++ < last;
        save->stays |= save->save.complete && save->save.exists && existing++ < last;
    }
}

static void every_pick(uint64_t every, struct thin_save *saves, size_t count)
{
    uint64_t passed = 0; /* How many multiples the complete saves so far have reached. */

    for (struct thin_save *save = saves; save < saves + count; save++) {
        uint64_t number = save->save.number;
        save->stays |= !(number % every) || (save->save.complete && number / every > passed);
        passed = save->save.complete ? number / every : passed;
    }
}

/* ---- Saves that stay although no selector picks them ---- */

static void save_keep(struct thin_save *save, const char *why)
{
    if (!save->stays)
        save_note(save, NULL, why);
    save->stays = true;
}

/* A job may have gone back to lower numbers, so the time counts as well as the order. A run that
 * was merely copied out of order is, as a rule, written within moments. */
static void newest_pick(struct thin_save *saves, size_t count)
{
    struct thin_save *furthest = NULL, *newest = NULL;

    for (struct thin_save *save = saves; save < saves + count; save++) {
        if (!save->save.complete)
            continue;
        furthest = save;
        newest = !newest || save->save.time >= newest->save.time ? save : newest;
    }
    if (newest && newest->save.time - furthest->save.time > NANOSECONDS)
        save_keep(newest, "it was written after the saves with higher numbers");
    for (struct thin_save *save = saves; save < saves + count; save++)
        if (!save->save.complete &&
            (!newest || save > furthest || save->save.time > newest->save.time))
            save_keep(save, "it may still be being written");
}

/* Any two numbers show how a series counts. Of the versions of a name it takes the last two. */
static void second_pick(struct thin_save *saves, size_t count)
{
    struct thin_save *last = NULL, *second = NULL;

    for (struct thin_save *save = saves + count; save-- > saves;) {
        if (!save->save.complete)
            continue;
        last = last ? last : save;
        if (save->save.numbered ? save->save.slot == last->save.slot : save == last)
            continue;
        if (save->save.numbered && save->stays)
            return;
        second = second ? second : save;
    }
    if (second)
        save_keep(second, "with only one save left, the series could be misread");
}

/* ---- Links such as `best`, which keep the saves that they name ---- */

static int link_add(void *links, const struct path_info *path)
{
    return S_ISLNK(path->mode) ? id_list_add(links, path->id) : 0;
}

/* Notes each name on the way to a link's target, with its folder. The way may begin outside the
 * archive or in a view, so a name that is not found is tried at the root and beside the link. */
static int link_follow(struct selector *selector, uint64_t id)
{
    struct tree *tree = selector->thinning->tree;
    struct path_info link, next;
    char target[PATH_MAX], *rest;
    int error = 0;

    if (path_get(tree, id, &link) || tree_readlink(tree, link.ino, target, sizeof target))
        return 0;
    uint64_t at = *target == '/' ? PATH_ROOT : link.parent;
    for (char *name = strtok_r(target, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        const uint64_t folders[] = {at, PATH_ROOT, link.parent};
        if (!strcmp(name, "..") && at != PATH_ROOT && !path_get(tree, at, &next))
            at = next.parent;
        for (size_t i = 0; i < COUNT_OF(folders) && !error; i++) {
            uint64_t key = hash_text(name, folders[i]);
            if (!map_get(&selector->linked, key))
                error = map_add(&selector->linked, key, selector);
            if (!path_lookup(tree, folders[i], name, &next)) {
                at = next.id;
                break;
            }
        }
    }
    return error;
}

static int links_follow(struct selector *selector)
{
    struct id_list links = {0};
    int error = paths_walk(selector->thinning->tree, PATH_ROOT, true, link_add, &links);

    for (size_t i = 0; i < links.count && !error; i++)
        error = link_follow(selector, links.ids[i]);
    free(links.ids);
    return error;
}

/* By one of its names, or by its number in .epochs. */
static bool save_is_linked(const struct selector *selector, const struct thin_save *save)
{
    const struct save_file *files = save->save.files;
    char number[NAME_SIZE];

    for (const struct save_file *file = files; file < files + save->save.count; file++)
        if (!file->version.retired && file->record == SAVE_WHOLE_FILE &&
            map_get(&selector->linked, hash_64(file->name, strcspn(file->name, "/"), save->folder)))
            return true;
    snprintf(number, sizeof number, "%" PRIu64, save->save.number);
    return save->save.numbered && save->save.exists &&
           map_get(&selector->linked, hash_text(number, save->folder));
}

/* ---- Folders and their series ---- */

static int series_take(void *context, const struct series_saves *series)
{
    struct selector *selector = context;
    struct epochfs_thinning *thinning = selector->thinning;
    int error = array_reserve(&thinning->saves, &thinning->save_capacity,
                              thinning->save_count + series->count, sizeof *thinning->saves);

    selector->series++;
    for (size_t i = 0; i < series->count && !error; i++) {
        struct buffer label = {0};
        error = save_label(&series->all[i], series->folder_path, &label);
        thinning->saves[thinning->save_count++] =
            (struct thin_save){series->all[i],
                               (char *)label.data,
                               series->folder,
                               selector->series,
                               .stays = thinning->rest == REST_EXACT,
                               .needs_second = series->needs_two && thinning->rest == REST_DROP,
                               .may_be_part = series->may_be_parts};
        series->all[i] = (struct save){0};
    }
    return error;
}

/* How many saves from the first have its folder, and with `series` its series too. */
static size_t saves_alike(const struct thin_save *saves, size_t count, bool series)
{
    size_t size = 1;

    while (size < count && saves[size].folder == saves->folder &&
           (!series || saves[size].series == saves->series))
        size++;
    return size;
}

/* In a folder with no save that has the metric, any might be the best. */
static int folder_pick_best(struct best_rule *rule, struct thin_save *saves, size_t count)
{
    char why[2 * NAME_SIZE];
    bool met = false;

    for (size_t at = 0, size; at < count; at += size) {
        size = saves_alike(saves + at, count - at, true);
        ssize_t found = best_pick(rule, saves + at, size);
        if (found < 0)
            return (int)found;
        met |= found > 0;
    }
    rule->met |= met;
    snprintf(why, sizeof why, "no save in its folder has a metric \"%s\"", rule->metric);
    for (struct thin_save *save = saves; save < saves + count && !met; save++)
        save_keep(save, why);
    return 0;
}

static void series_guard(const struct selector *selector, struct thin_save *saves, size_t count)
{
    bool differs = false;

    newest_pick(saves, count);
    for (struct thin_save *save = saves; save < saves + count; save++) {
        if (save_is_linked(selector, save))
            save_keep(save, "a symbolic link leads to it");
        if (save->may_be_part)
            save_keep(save, "it may be a part of the save whose name has no number");
        differs |= save->save.differs;
    }
    if (saves->needs_second)
        second_pick(saves, count);
    /* A series whose set of files has changed is judged by its saves agreeing with each other. */
    for (size_t i = 0; i < count; i++)
        saves[i].settles =
            differs && saves[i].save.complete && selector->thinning->rest == REST_DROP;
}

static int folder_pick(struct selector *selector, struct thin_save *saves, size_t count)
{
    int error = 0;

    for (size_t at = 0, size; at < count; at += size) {
        size = saves_alike(saves + at, count - at, true);
        last_pick(max_u64(selector->rules->last, 1), saves + at, size);
        if (selector->rules->every)
            every_pick(selector->rules->every, saves + at, size);
    }
    for (size_t i = 0; i < selector->best_count && !error; i++)
        error = folder_pick_best(&selector->best[i], saves, count);
    for (size_t at = 0, size; at < count; at += size) {
        size = saves_alike(saves + at, count - at, true);
        series_guard(selector, saves + at, size);
    }
    return error;
}

int saves_select(struct epochfs_thinning *thinning, const struct thin_request *request)
{
    struct selector selector = {thinning, .rules = request->rules};
    struct saves *saves = NULL;
    int error = best_parse(&selector, request->rules->best);

    if (!error)
        error = saves_new(thinning->tree, &saves);
    if (!error)
        error = saves_list(saves, request->folder, request->folder_path,
                           SAVES_BELOW | SAVES_RETIRED | SAVES_DESCRIBED | SAVES_DOUBTS |
                               (selector.best_count ? SAVES_METRICS : 0),
                           series_take, &selector);
    saves_free(saves);
    if (!error)
        error = links_follow(&selector);
    for (size_t at = 0, size; at < thinning->save_count && !error; at += size) {
        size = saves_alike(thinning->saves + at, thinning->save_count - at, false);
        error = folder_pick(&selector, thinning->saves + at, size);
    }
    map_free(&selector.linked);
    for (size_t i = 0; i < selector.best_count && !error; i++)
        if (!selector.best[i].met)
            error =
                fail(-EINVAL, "no complete save has a metric \"%s\"; `epochfs saves` lists them",
                     selector.best[i].metric);
    return error;
}
