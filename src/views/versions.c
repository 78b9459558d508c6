/* Finds the stored bytes behind a place, also after their file was renamed. */
#include "views/node.h"

#include <stdlib.h>

struct walk {
    bool living;
    path_fn *each;
    void *context;
    uint64_t *pending;
    size_t count, capacity;
};

static int walk_push(struct walk *walk, uint64_t path)
{
    int error = array_reserve(&walk->pending, &walk->capacity, walk->count + 1, sizeof path);

    if (!error)
        walk->pending[walk->count++] = path;
    return error;
}

static int walk_visit(void *context, const struct path_info *path)
{
    struct walk *walk = context;

    if (walk->living && !path->ino)
        return 0;
    int result = walk->each(walk->context, path);
    return result || !path->has_children ? result : walk_push(walk, path->id);
}

int paths_walk(struct tree *tree, uint64_t top, bool living, path_fn *each, void *context)
{
    struct walk walk = {.living = living, .each = each, .context = context};
    int result = path_list(tree, top, walk_visit, &walk);

    while ((!result || result == -ENOENT) && walk.count)
        result = path_list(tree, walk.pending[--walk.count], walk_visit, &walk);
    free(walk.pending);
    return result == -ENOENT ? 0 : result;
}

/* A search for a version with the same bytes, or else the same source. */
struct search {
    struct content content;
    uint64_t source;
    struct walk paths; /* Only its list: the paths that have versions. */
};

static bool search_matches(const struct search *search, const struct version_info *version)
{
    return search->source ? version->source == search->source
                          : version->lineage == search->content.lineage;
}

static int search_version(void *context, const struct version_info *version)
{
    struct search *search = context;

    search->content.number = version->number;
    return search_matches(search, version);
}

static int search_path(void *context, const struct path_info *path)
{
    struct search *search = context;

    if (path->has_current && search_version(search, &path->current)) {
        search->content.path = path->id;
        return 1;
    }
    return path->versions > path->has_current ? walk_push(&search->paths, path->id) : 0;
}

#define fail_gone()                                                                                \
    fail(-ESTALE, "this version was pruned or rewritten since it was looked up: open it again")

/* It visits every path, but only a node that has outlived its name needs it. */
static int search_tree(struct tree *tree, struct search *search)
{
    int result = paths_walk(tree, PATH_ROOT, false, search_path, search);

    while ((!result || result == -ENOENT) && search->paths.count) {
        search->content.path = search->paths.pending[--search->paths.count];
        result = path_versions(tree, search->content.path, search_version, search);
    }
    free(search->paths.pending);
    if (!result || result == -ENOENT)
        return fail_gone();
    return result < 0 ? result : 0;
}

/* -ENOENT if the version is not, or no longer, the one searched for. */
static int search_open_here(struct tree *tree, const struct search *search,
                            struct version_info *version, struct file **file)
{
    uint64_t path = search->content.path, number = search->content.number;
    struct file *opened;
    int error = search->source ? file_open_source(tree, path, number, &opened)
                               : file_open_version(tree, path, number, version, &opened);

    if (error)
        return error;
    if (search->source)
        error = path_version(tree, path, number, version);
    if (!error && !search_matches(search, version))
        error = -ENOENT;
    if (error)
        file_close(opened);
    else
        *file = opened;
    return error;
}

static int search_open(struct tree *tree, struct search *search, struct version_info *version,
                       struct file **file)
{
    int error = search_open_here(tree, search, version, file);

    if (error != -ENOENT)
        return error;
    error = search_tree(tree, search);
    if (!error)
        error = search_open_here(tree, search, version, file);
    return error == -ENOENT ? fail_gone() : error;
}

int content_open(struct views *views, const struct content *content, struct version_info *version,
                 struct file **file)
{
    return search_open(views->tree, &(struct search){.content = *content}, version, file);
}

int content_open_source(struct views *views, const struct content *content, uint64_t source,
                        struct file **file)
{
    struct search search = {.content = *content, .source = source};
    struct version_info version;

    return search_open(views->tree, &search, &version, file);
}

int content_span(struct views *views, const struct content *content, uint64_t index,
                 struct span *span)
{
    struct version_info version;
    struct file *file;
    int error = content_open(views, content, &version, &file);

    if (error)
        return error;
    error = file_span(file, index, span);
    file_close(file);
    return error;
}

static int stored_read(void *file, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    ssize_t done = file_read(file, data, size, offset, horizon);

    if (done < 0)
        return (int)done;
    return (size_t)done == size ? 0 : fail(-EDAMAGED, "a stored file is shorter than recorded");
}

/* A parser skips the tensors, so nothing is worth fetching ahead. */
static int stored_read_alone(void *file, void *data, size_t size, uint64_t offset)
{
    return stored_read(file, data, size, offset, offset + size);
}

static int stored_crc(void *file, uint64_t offset, uint64_t size, uint32_t *crc)
{
    return file_crc(file, offset, size, crc);
}

struct reader stored_reader(struct file *file, uint64_t size)
{
    return (struct reader){.size = size, .read = stored_read_alone, .context = file};
}

struct origin stored_origin(struct file *file)
{
    return (struct origin){.read = stored_read, .crc = stored_crc, .context = file};
}
