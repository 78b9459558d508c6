#include "tree/versions.h"

#include "base/error.h"

int id_list_add(struct id_list *list, uint64_t id)
{
    return ARRAY_APPEND(list->ids, list->count, list->capacity, id);
}

int id_list_add_path(void *list, const struct path_info *path)
{
    return id_list_add(list, path->id);
}

static int id_compare(const void *a, const void *b)
{
    return compare_u64(*(const uint64_t *)a, *(const uint64_t *)b);
}

void id_list_sort(struct id_list *list)
{
    size_t distinct = 0;

    if (list->count)
        qsort(list->ids, list->count, sizeof *list->ids, id_compare);
    for (size_t i = 0; i < list->count; i++)
        if (!distinct || list->ids[i] != list->ids[distinct - 1])
            list->ids[distinct++] = list->ids[i];
    list->count = distinct;
}

struct subtree_walk {
    bool skip_deleted;
    path_fn *each;
    void *context;
    struct id_list pending; /* The folders that are still to be listed. */
};

static int walk_visit(void *context, const struct path_info *path)
{
    struct subtree_walk *walk = context;

    if (walk->skip_deleted && !path->ino)
        return 0;
    int result = walk->each(walk->context, path);
    return result || !path->has_children ? result : id_list_add(&walk->pending, path->id);
}

int paths_walk(struct tree *tree, uint64_t top, bool skip_deleted, path_fn *each, void *context)
{
    struct subtree_walk walk = {.skip_deleted = skip_deleted, .each = each, .context = context};
    int result = path_list(tree, top, walk_visit, &walk);

    /* A folder may vanish between two listings, since the lock is dropped there. */
    while ((!result || result == -ENOENT) && walk.pending.count)
        result = path_list(tree, walk.pending.ids[--walk.pending.count], walk_visit, &walk);
    free(walk.pending.ids);
    return result == -ENOENT ? 0 : result;
}

/* A search for any version with the lineage, or the recorded source, of `ref`. */
struct version_search {
    struct version_ref ref; /* Its path and number are those of the last candidate. */
    struct id_list retired; /* The paths with retired versions, which are searched last. */
};

static bool ref_matches(const struct version_ref *ref, const struct version_info *version)
{
    return ref->source ? version->source == ref->source : version->lineage == ref->lineage;
}

static int search_version(void *context, const struct version_info *version)
{
    struct version_search *search = context;

    search->ref.number = version->number;
    return ref_matches(&search->ref, version);
}

static int search_path(void *context, const struct path_info *path)
{
    struct version_search *search = context;

    if (path->has_current && search_version(search, &path->current)) {
        search->ref.path = path->id;
        return 1;
    }
    return path->versions > path->has_current ? id_list_add(&search->retired, path->id) : 0;
}

#define fail_gone()                                                                                \
    fail(-ESTALE, "this version was pruned or rewritten since it was looked up: open it again")

/* This visits every path, but is needed only when the file has moved since the lookup. */
static int search_tree(struct tree *tree, struct version_search *search)
{
    int result = paths_walk(tree, PATH_ROOT, false, search_path, search);

    while ((!result || result == -ENOENT) && search->retired.count) {
        search->ref.path = search->retired.ids[--search->retired.count];
        result = path_versions(tree, search->ref.path, search_version, search);
    }
    free(search->retired.ids);
    if (!result || result == -ENOENT)
        return fail_gone();
    return result < 0 ? result : 0;
}

/* Opens the version at the path and number of `ref`. -ENOENT if that no longer matches. */
static int ref_open_in_place(struct tree *tree, const struct version_ref *ref,
                             struct version_info *version, struct file **file)
{
    struct file *opened;
    int error = ref->source ? file_open_source(tree, ref->path, ref->number, &opened)
                            : file_open_version(tree, ref->path, ref->number, version, &opened);

    if (error)
        return error;
    if (ref->source)
        error = path_version(tree, ref->path, ref->number, version);
    if (!error && !ref_matches(ref, version))
        error = -ENOENT;
    if (error)
        file_close(opened);
    else
        *file = opened;
    return error;
}

int version_ref_open(struct tree *tree, const struct version_ref *ref, struct version_info *version,
                     struct file **file)
{
    struct version_search search = {.ref = *ref};
    struct version_info unwanted;

    version = version ? version : &unwanted;
    int error = ref_open_in_place(tree, &search.ref, version, file);
    if (error != -ENOENT)
        return error;
    error = search_tree(tree, &search);
    if (!error)
        error = ref_open_in_place(tree, &search.ref, version, file);
    return error == -ENOENT ? fail_gone() : error;
}

int version_ref_span(struct tree *tree, const struct version_ref *ref, uint64_t index,
                     struct span *span)
{
    struct file *file;
    int error = version_ref_open(tree, ref, NULL, &file);

    if (error)
        return error;
    error = file_span(file, index, span);
    file_close(file);
    return error;
}

int version_count_ready(struct tree *tree, uint64_t path, const struct version_info *version,
                        uint64_t *count)
{
    struct version_ref ref = version_ref_of(path, version);
    struct span span = {.complete = !version->incomplete};
    int error = 0;

    *count = version->checkpoints - (version->checkpoints && version->unclosed);
    while (*count && !span.complete && !error) {
        error = version_ref_span(tree, &ref, *count - 1, &span);
        *count -= !span.complete;
    }
    return error;
}

struct version_choice {
    int64_t moment;
    struct version_info *version;
    uint64_t current; /* The number of the current version, or UINT64_MAX. */
    bool found;
};

/* Versions are retired in order, except for an unfinished save above the current version. */
static int take_unless_retired(void *context, const struct version_info *version)
{
    struct version_choice *choice = context;

    if (version->retired && version->retired <= choice->moment)
        return version->number < choice->current && choice->found;
    *choice->version = *version;
    choice->found = true;
    return 0;
}

int path_version_at(struct tree *tree, const struct path_info *path, int64_t moment,
                    struct version_info *version)
{
    struct version_choice choice = {
        moment, version, .current = path->has_current ? path->current.number : UINT64_MAX};
    int result = moment ? path_versions_backward(tree, path->id, take_unless_retired, &choice) : 0;

    if (!moment && path->has_current)
        take_unless_retired(&choice, &path->current);
    return result < 0 ? result : choice.found ? 0 : fail_plain(-ENOENT);
}

int stored_lend(struct file *file, void *data, size_t size, uint64_t offset, uint64_t horizon,
                struct loan *loan)
{
    ssize_t done = file_lend(file, data, size, offset, horizon, loan);

    if (done < 0)
        return (int)done;
    return (size_t)done == size ? 0 : fail(-EDAMAGED, "a stored file is shorter than recorded");
}

int stored_read(void *file, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    return stored_lend(file, data, size, offset, horizon, NULL);
}

static int stored_crc(void *file, uint64_t offset, uint64_t size, uint32_t *crc)
{
    return file_crc(file, offset, size, crc);
}

struct byte_source stored_source(struct file *file, uint64_t size)
{
    return (struct byte_source){size, stored_read, file, stored_crc};
}
