/* .history: every path is a folder of its versions, and of the paths that were ever below it. */
#include "views/node.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXTENSION_MAX = 32 };

struct history {
    struct tree *tree;
    struct path_info path;
    uint64_t *numbers;
    size_t count, capacity;
};

static bool has_history(const struct path_info *path)
{
    return path->versions || path->has_children;
}

static int child_has_name(const void *context, const char *name)
{
    const struct history *history = context;
    struct path_info child;

    if (!history->path.has_children)
        return 0;
    int error = path_lookup(history->tree, history->path.id, name, &child);
    if (error)
        return error == -ENOENT ? 0 : error;
    return has_history(&child);
}

static int version_name(const struct history *history, uint64_t number, char name[NAME_SIZE])
{
    const char *extension = name_extension(history->path.name);
    char wanted[NAME_SIZE];

    snprintf(wanted, sizeof wanted, "%" PRIu64 "%s", number,
             strlen(extension) <= EXTENSION_MAX ? extension : "");
    return name_make(wanted, child_has_name, history, name);
}

int views_version_name(struct tree *tree, uint64_t path, uint64_t number, char name[NAME_SIZE])
{
    struct history history = {.tree = tree};
    int error = path_get(tree, path, &history.path);

    return error ? error : version_name(&history, number, name);
}

static int history_lookup(struct views *views, const struct place *folder, const char *name,
                          struct place *found)
{
    struct version_info version;
    struct path_info child;
    char own[NAME_SIZE];
    int error = path_lookup(views->tree, folder->path, name, &child);

    if (!error && has_history(&child))
        return place_following(views, &history_kind, &child, found);
    if (error && error != -ENOENT && error != -ENOTDIR)
        return error;

    uint64_t number = strtoull(name, NULL, 10);
    error = views_version_name(views->tree, folder->path, number, own);
    if (!error)
        error = strcmp(name, own) ? fail_missing()
                                  : path_version(views->tree, folder->path, number, &version);
    return error ? error : place_stored(views, folder->path, &version, WHOLE_FILE, found);
}

static int list_child(void *lister, const struct path_info *path)
{
    return has_history(path) ? lister_add(lister, path->name, S_IFDIR) : 0;
}

static int collect_version(void *context, const struct version_info *version)
{
    struct history *history = context;
    int error = array_reserve(&history->numbers, &history->capacity, history->count + 1,
                              sizeof *history->numbers);

    if (!error)
        history->numbers[history->count++] = version->number;
    return error;
}

static int history_list(struct views *views, const struct place *folder,
                        const struct lister *lister)
{
    struct history history = {.tree = views->tree};
    char name[NAME_SIZE];
    int result = path_get(views->tree, folder->path, &history.path);

    if (!result && history.path.versions)
        result = path_versions(views->tree, folder->path, collect_version, &history);
    for (size_t i = 0; i < history.count && !result; i++) {
        result = version_name(&history, history.numbers[i], name);
        if (!result)
            result = lister_add(lister, name, S_IFREG);
    }
    if (!result && history.path.has_children)
        result = path_list(views->tree, folder->path, list_child, (void *)lister);
    free(history.numbers);
    return result;
}

const struct kind history_kind = {.lookup = history_lookup, .list = history_list};
