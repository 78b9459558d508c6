/* Where the reading of a series is too weak for thinning, which cannot be undone. */
#include "saves/private.h"

/* A longer series is taken for saves, even if a name with no number came before it. */
enum { PARTS_MAX = 4 };

/* As the ranks in "net_500_0.pt" and "net_500_1.pt", which alone would be two saves. */
static bool has_wordless_part(const struct family *series)
{
    for (const struct family *family = series; family; family = family->next)
        for (size_t i = 0; i < family->field_count; i++)
            if (family->fields[i].role == ROLE_PART && family->fields[i].hint != ROLE_PART)
                return true;
    return false;
}

/* Whether other names in the folder could take `latest` from a lone save. */
static bool has_rival(const struct run_folder *folder, const struct family *series)
{
    for (size_t i = 0; i < folder->family_count; i++) {
        const struct family *other = folder->families[i];
        if (other->lead != series && kind_level(other->kind) && !other->tag &&
            (other->counter_count || (other->lead && other->standing == STANDING_SERIES)))
            return true;
    }
    return false;
}

/* A folder such as "exp2" or "lr3_epoch100" is a run, and no save, only for the series in it. */
static bool shows_a_run(const char *path, const struct family *series)
{
    struct parsed_name parsed;
    char name[NAME_SIZE];

    for (size_t size; *path; path += size + (path[size] != '\0')) {
        size = strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", (int)size, path);
        name_parse(name, true, &parsed);
        for (size_t i = 0; i < parsed.count; i++)
            if (parsed.fields[i].role == ROLE_COUNTER || !(series->numbered || series->tag))
                return true;
    }
    return false;
}

bool series_needs_two(const struct run_folder *folder, const char *path,
                      const struct family *series)
{
    return has_wordless_part(series) || shows_a_run(path, series) ||
           (!series->tag && !series->by_pattern && has_rival(folder, series));
}

bool series_may_be_parts(const struct run_folder *folder, const struct family *series)
{
    const struct run_entry *first = series->entries[0];

    if (!series->numbered || series->by_pattern || series->count > PARTS_MAX ||
        first->key.values[0] != 1 || series->fields[series->counters[0]].unit <= UNIT_BATCH)
        return false;
    for (size_t i = 0; i < folder->family_count; i++) {
        const struct family *other = folder->families[i];
        if (!other->field_count && !other->tag && other->fixed == series->fixed &&
            other->time <= first->time)
            return true;
    }
    return false;
}
