/* The table of nodes, and the calls of views.h, which each go to a place's kind. */
#include "views/node.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define VIEW_BIT (UINT64_C(1) << 63)
#define CHECKPOINT_BUDGET (32 * MIB)
#define TABLE_BUDGET (16 * MIB)

struct node {
    struct place place;
    struct digest identity;
    struct node *parent;
    uint64_t holds;           /* views->lock. Each child node has one. */
    struct epochfs_stat stat; /* views->lock. As of the last lookup. */
};

static const struct {
    const char *name;
    const struct kind *kind;
} roots[] = {{".epochs", &run_kind}, {".history", &history_kind}, {".tensors", &tensors_kind}};

static const struct kind *root_kind_of(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(roots); i++)
        if (!strcmp(name, roots[i].name))
            return roots[i].kind;
    return NULL;
}

bool views_reserved(const char *name)
{
    return root_kind_of(name) != NULL;
}

static int root_lookup(struct views *views, const struct place *folder, const char *name,
                       struct place *found)
{
    const struct kind *kind = root_kind_of(name);
    struct path_info root;

    if (!kind)
        return fail_missing();
    int error = path_get(views->tree, folder->path, &root);
    return error ? error : place_following(views, kind, &root, found);
}

static int root_list(struct views *views, const struct place *folder, const struct lister *lister)
{
    int result = 0;

    (void)views, (void)folder;
    for (size_t i = 0; i < COUNT_OF(roots) && !result; i++)
        result = lister_add(lister, roots[i].name, S_IFDIR);
    return result;
}

static const struct kind root_kind = {.lookup = root_lookup, .list = root_list};
static const struct place root_place = {.kind = &root_kind, .path = PATH_ROOT};

int views_new(struct tree *tree, struct views **views)
{
    *views = calloc(1, sizeof **views);
    if (!*views)
        return fail_memory();
    (*views)->tree = tree;
    memo_cache_init(&(*views)->checkpoints, CHECKPOINT_BUDGET);
    memo_cache_init(&(*views)->tables, TABLE_BUDGET);
    pthread_mutex_init(&(*views)->lock, NULL);
    return 0;
}

void views_free(struct views *views)
{
    size_t step = 0;

    if (!views)
        return;
    for (struct node *node; (node = map_next(&views->nodes, &step));)
        free(node);
    map_free(&views->nodes);
    memo_cache_destroy(&views->checkpoints);
    memo_cache_destroy(&views->tables);
    pthread_mutex_destroy(&views->lock);
    free(views);
}

/* All that makes two lookups the same node. The name counts, as a folder may have only one. */
static struct digest place_identity(const struct place *place, epochfs_node folder,
                                    const char *name)
{
    const struct epochfs_stat *stat = &place->stat;
    struct digest text = hash_128(name, strlen(name));
    struct digest checkpoint = place_checkpoint_key(place, MEMO_CHECKPOINT);
    const uint64_t fields[] = {folder,         text.low,        text.high,
                               checkpoint.low, checkpoint.high, (uintptr_t)place->kind,
                               stat->size,     stat->mode,      stat->uid,
                               stat->gid,      place->path,     place->number,
                               place->source,  place->position};

    return hash_128(fields, sizeof fields);
}

static int node_hold_locked(struct views *views, epochfs_node folder, struct digest identity,
                            const struct place *place, struct epochfs_stat *stat)
{
    epochfs_node id = identity.low | VIEW_BIT;
    struct node *node;

    while ((node = map_get(&views->nodes, id)) && node->identity.high != identity.high)
        id = (id + 1) | VIEW_BIT;
    if (!node) {
        node = malloc(sizeof *node);
        if (!node || map_add(&views->nodes, id, node)) {
            free(node);
            return fail_memory();
        }
        *node = (struct node){.place = *place, .identity = identity};
        node->parent = map_get(&views->nodes, folder);
        if (node->parent)
            node->parent->holds++;
    }
    if (!node->holds++ || !(place->stat.flags & EPOCHFS_STABLE_NODE)) {
        node->stat = place->stat;
        node->stat.node = id;
    }
    *stat = node->stat;
    return 0;
}

void views_forget(struct views *views, epochfs_node id, uint64_t count)
{
    pthread_mutex_lock(&views->lock);
    struct node *node = map_get(&views->nodes, id);
    for (; node && node->holds <= count; count = 1) {
        struct node *parent = node->parent;
        map_remove(&views->nodes, node->stat.node, node);
        free(node);
        node = parent;
    }
    if (node)
        node->holds -= count;
    pthread_mutex_unlock(&views->lock);
}

#define fail_not_held() fail(-ESTALE, "that node of a view is not held: look it up again")

const struct place *views_place(struct views *views, epochfs_node node)
{
    if (node == EPOCHFS_ROOT)
        return &root_place;
    pthread_mutex_lock(&views->lock);
    struct node *found = map_get(&views->nodes, node);
    pthread_mutex_unlock(&views->lock);
    if (!found)
        (void)fail_not_held();
    return found ? &found->place : NULL;
}

int views_getattr(struct views *views, epochfs_node node, struct epochfs_stat *stat)
{
    pthread_mutex_lock(&views->lock);
    const struct node *found = map_get(&views->nodes, node);
    if (found)
        *stat = found->stat;
    pthread_mutex_unlock(&views->lock);
    return found ? 0 : fail_not_held();
}

int views_lookup(struct views *views, epochfs_node folder, const char *name,
                 struct epochfs_stat *stat)
{
    const struct place *place = views_place(views, folder);
    struct place found;

    if (!place)
        return -ESTALE;
    if (!place->kind->lookup)
        return fail_plain(-ENOTDIR);
    if (strlen(name) > EPOCHFS_NAME_MAX)
        return fail_plain(-ENAMETOOLONG);
    int error = place->kind->lookup(views, place, name, &found);
    if (error == -ENOENT)
        error = converted_lookup(views, place, name, &found);
    if (error)
        return error;

    struct digest identity = place_identity(&found, folder, name);
    pthread_mutex_lock(&views->lock);
    error = node_hold_locked(views, folder, identity, &found, stat);
    pthread_mutex_unlock(&views->lock);
    return error;
}

int lister_add(const struct lister *lister, const char *name, uint32_t type)
{
    epochfs_node stand_in = hash_64(name, strlen(name), lister->folder) | VIEW_BIT;

    return lister->each(lister->context, name, stand_in, type);
}

int lister_add_number(const struct lister *lister, uint64_t number)
{
    char name[NAME_SIZE];

    snprintf(name, sizeof name, "%" PRIu64, number);
    return lister_add(lister, name, S_IFDIR);
}

int views_list(struct views *views, epochfs_node folder, epochfs_list_fn *each, void *context)
{
    const struct place *place = views_place(views, folder);

    if (!place)
        return -ESTALE;
    if (!place->kind->list)
        return fail_plain(-ENOTDIR);
    return place->kind->list(views, place, &(struct lister){folder, each, context});
}

int views_readlink(struct views *views, epochfs_node node, char *target, size_t capacity)
{
    const struct place *place = views_place(views, node);

    if (!place)
        return -ESTALE;
    if (!S_ISLNK(place->stat.mode))
        return fail(-EINVAL, "not a symbolic link");
    return place->kind->readlink(views, place, target, capacity);
}

int view_file_open(struct views *views, epochfs_node node, struct view_file **file)
{
    const struct place *place = views_place(views, node);

    if (!place)
        return -ESTALE;
    if (!S_ISREG(place->stat.mode))
        return fail_plain(S_ISLNK(place->stat.mode) ? -ELOOP : -EISDIR);
    struct view_file *opened = calloc(1, sizeof *opened);
    if (!opened)
        return fail_memory();
    opened->size = place->stat.size;
    int error = place->kind->open(views, place, opened);
    if (error)
        view_file_close(opened);
    else
        *file = opened;
    return error;
}

uint64_t view_file_size(struct view_file *file)
{
    return file->size;
}

ssize_t view_file_read(struct view_file *file, void *data, size_t size, uint64_t offset)
{
    int error = 0;

    if (offset >= file->size || !size)
        return 0;
    size = min_u64(size, file->size - offset);
    if (file->conversion)
        error = conversion_read(file->conversion, data, size, offset);
    else if (file->bytes)
        memcpy(data, file->bytes + offset, size);
    else
        error =
            stored_origin(file->stored)
                .read(file->stored, data, size, file->offset + offset, file->offset + file->size);
    return error ? error : (ssize_t)size;
}

struct file *view_file_stored(struct view_file *file, uint64_t *offset)
{
    *offset = file->offset;
    return file->conversion ? NULL : file->stored;
}

void view_file_close(struct view_file *file)
{
    if (file->conversion)
        conversion_close(file->conversion);
    if (file->stored)
        file_close(file->stored);
    memo_release(file->memo);
    free(file);
}
