#include "formats/path_tree.h"

#include "base/text.h"

/* Below this many folders, the rest of a path is one key. */
enum { FOLDER_DEPTH_MAX = 32 };

struct path_entry {
    const char *path;
    struct value *value;
    size_t number;
};

void path_tree_add(struct path_tree *tree, struct graph *graph, const char *path,
                   struct value *value)
{
    while (*path == '/' || text_starts_with(path, "./"))
        path++;
    if (!value)
        value = value_new(graph, VALUE_MISSING);
    if (!graph_charge(graph, sizeof *tree->entries) ||
        !graph_reserve(graph, &tree->entries, &tree->capacity, tree->count + 1,
                       sizeof *tree->entries))
        return;
    tree->entries[tree->count] = (struct path_entry){path, value, tree->count};
    tree->count++;
}

static int entry_compare(const void *a, const void *b)
{
    const struct path_entry *first = a, *second = b;
    int order = strcmp(first->path, second->path);

    return order ? order : compare_u64(first->number, second->number);
}

/* The sorted entries have the first `skip` bytes of their paths in common. */
static struct value *folder_make(struct graph *graph, const struct path_entry *entries,
                                 size_t count, size_t skip, unsigned depth)
{
    struct value *folder = value_new(graph, VALUE_DICT);

    for (size_t first = 0, end; first < count && !graph->full; first = end) {
        const char *key = entries[first].path + skip;
        const size_t size = depth < FOLDER_DEPTH_MAX ? strcspn(key, "/") : strlen(key);

        /* The byte after the key tells a folder from a file of that name. */
        for (end = first + 1; end < count && !strncmp(entries[end].path + skip, key, size + 1);)
            end++;
        value_put(graph, folder, key, size,
                  key[size]
                      ? folder_make(graph, entries + first, end - first, skip + size + 1, depth + 1)
                      : entries[end - 1].value);
    }
    return folder;
}

struct value *path_tree_finish(struct path_tree *tree, struct graph *graph)
{
    if (tree->count)
        qsort(tree->entries, tree->count, sizeof *tree->entries, entry_compare);
    struct value *root = folder_make(graph, tree->entries, tree->count, 0, 0);
    free(tree->entries);
    *tree = (struct path_tree){0};
    return root;
}
