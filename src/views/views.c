/* The table of held nodes, and the calls of views.h, which dispatch to a node's operations. */
#include "views/tensors/tensors.h"

#define VIEW_BIT (UINT64_C(1) << 63)
#define CHECKPOINT_BUDGET (32 * MIB)
#define TABLE_BUDGET (16 * MIB)

/* A node that a caller has looked up and not yet forgotten. */
struct held_node {
    struct view_node node;
    struct digest identity;
    struct held_node *parent;
    uint64_t holds;           /* views->lock. Each child has one, to keep `item_parent` valid. */
    struct epochfs_stat stat; /* views->lock. As of the last lookup. */
};

static const struct {
    const char *name;
    const struct view_ops *ops;
} roots[] = {{".epochs", &run_ops}, {".history", &history_ops}, {".tensors", &tensors_ops}};

static const struct view_ops *root_ops_of(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(roots); i++)
        if (!strcmp(name, roots[i].name))
            return roots[i].ops;
    return NULL;
}

bool views_reserved(const char *name)
{
    return root_ops_of(name) != NULL;
}

static int root_lookup(struct views *views, const struct view_node *folder, const char *name,
                       struct view_node *found)
{
    const struct view_ops *ops = root_ops_of(name);
    struct path_info root;

    (void)folder;
    if (!ops)
        return fail_missing();
    int error = path_get(views->tree, PATH_ROOT, &root);
    return error ? error : node_for_folder(views, ops, &root, found);
}

static int root_list(struct views *views, const struct view_node *folder,
                     const struct view_listing *listing)
{
    int result = 0;

    (void)views, (void)folder;
    for (size_t i = 0; i < COUNT_OF(roots) && !result; i++)
        result = view_listing_add(listing, roots[i].name, S_IFDIR);
    return result;
}

static const struct view_ops root_ops = {.lookup = root_lookup, .list = root_list};
static const struct view_node root_node = {.ops = &root_ops};

int views_new(struct tree *tree, struct views **views)
{
    *views = calloc(1, sizeof **views);
    if (!*views)
        return fail_memory();
    (*views)->tree = tree;
    memo_cache_init(&(*views)->checkpoints, CHECKPOINT_BUDGET);
    memo_cache_init(&(*views)->tables, TABLE_BUDGET);
    pthread_mutex_init(&(*views)->lock, NULL);
    return saves_new(tree, &(*views)->saves);
}

void views_free(struct views *views)
{
    if (!views)
        return;
    map_free_with_values(&views->nodes);
    memo_cache_destroy(&views->checkpoints);
    memo_cache_destroy(&views->tables);
    saves_free(views->saves);
    free(views);
}

struct saves *views_saves(struct views *views)
{
    return views->saves;
}

/* Lookups with equal identities give the same id. The name and its folder are part of it, because
 * the kernel does not let one folder have two names. */
static struct digest node_identity(const struct view_node *node, epochfs_node folder,
                                   const char *name)
{
    const struct epochfs_stat *stat = &node->stat;
    struct digest text = hash_128(name, strlen(name));
    struct digest payload = hash_128(node->payload, sizeof node->payload);

    return MEMO_KEY(folder, text.low, text.high, payload.low, payload.high, (uintptr_t)node->ops,
                    stat->size, stat->mode, stat->uid, stat->gid);
}

static int node_hold_locked(struct views *views, epochfs_node folder, struct digest identity,
                            const struct view_node *node, struct epochfs_stat *stat)
{
    epochfs_node id = identity.low | VIEW_BIT;
    struct held_node *held;

    while ((held = map_get(&views->nodes, id)) && held->identity.high != identity.high)
        id = (id + 1) | VIEW_BIT;
    if (!held) {
        if (!(held = map_add_new(&views->nodes, id, sizeof *held)))
            return fail_memory();
        *held = (struct held_node){.node = *node, .identity = identity};
        held->parent = map_get(&views->nodes, folder);
        if (held->parent)
            held->parent->holds++;
    }
    if (!held->holds++ || !(node->stat.flags & EPOCHFS_STABLE_NODE)) {
        held->stat = node->stat;
        held->stat.node = id;
    }
    *stat = held->stat;
    return 0;
}

void views_forget(struct views *views, epochfs_node id, uint64_t count)
{
    pthread_mutex_lock(&views->lock);
    struct held_node *held = map_get(&views->nodes, id);
    for (; held && held->holds <= count; count = 1) {
        struct held_node *parent = held->parent;
        map_remove(&views->nodes, held->stat.node, held);
        free(held);
        held = parent;
    }
    if (held)
        held->holds -= count;
    pthread_mutex_unlock(&views->lock);
}

#define fail_not_held() fail(-ESTALE, "that node of a view is not held: look it up again")

const struct view_node *views_node(struct views *views, epochfs_node id)
{
    if (id == EPOCHFS_ROOT)
        return &root_node;
    pthread_mutex_lock(&views->lock);
    struct held_node *held = map_get(&views->nodes, id);
    pthread_mutex_unlock(&views->lock);
    if (!held)
        (void)fail_not_held();
    return held ? &held->node : NULL;
}

int views_getattr(struct views *views, epochfs_node id, struct epochfs_stat *stat)
{
    pthread_mutex_lock(&views->lock);
    const struct held_node *held = map_get(&views->nodes, id);
    if (held)
        *stat = held->stat;
    pthread_mutex_unlock(&views->lock);
    return held ? 0 : fail_not_held();
}

int views_lookup(struct views *views, epochfs_node folder, const char *name,
                 struct epochfs_stat *stat)
{
    const struct view_node *node = views_node(views, folder);
    struct view_node found;

    if (!node)
        return -ESTALE;
    if (!node->ops->lookup)
        return fail_plain(-ENOTDIR);
    if (strlen(name) > EPOCHFS_NAME_MAX)
        return fail_plain(-ENAMETOOLONG);
    int error = node->ops->lookup(views, node, name, &found);
    if (error == -ENOENT)
        error = converted_lookup(views, node, name, &found);
    if (error)
        return error;

    struct digest identity = node_identity(&found, folder, name);
    pthread_mutex_lock(&views->lock);
    error = node_hold_locked(views, folder, identity, &found, stat);
    pthread_mutex_unlock(&views->lock);
    return error;
}

int view_listing_add(const struct view_listing *listing, const char *name, uint32_t type)
{
    /* A listing needs an inode number, and the real one would cost a lookup of each entry. */
    epochfs_node stand_in = hash_64(name, strlen(name), listing->folder) | VIEW_BIT;

    return listing->each(listing->context, name, stand_in, type);
}

int view_listing_add_number(const struct view_listing *listing, uint64_t number)
{
    char name[NAME_SIZE];

    snprintf(name, sizeof name, "%" PRIu64, number);
    return view_listing_add(listing, name, S_IFDIR);
}

int views_list(struct views *views, epochfs_node folder, epochfs_list_fn *each, void *context)
{
    const struct view_node *node = views_node(views, folder);

    if (!node)
        return -ESTALE;
    if (!node->ops->list)
        return fail_plain(-ENOTDIR);
    return node->ops->list(views, node, &(struct view_listing){folder, each, context});
}

int views_readlink(struct views *views, epochfs_node id, char *target, size_t capacity)
{
    const struct view_node *node = views_node(views, id);

    if (!node)
        return -ESTALE;
    if (!S_ISLNK(node->stat.mode))
        return fail(-EINVAL, "not a symbolic link");
    assert(node->ops->readlink);
    return node->ops->readlink(views, node, target, capacity);
}

int view_file_open(struct views *views, epochfs_node id, struct view_file **file)
{
    const struct view_node *node = views_node(views, id);

    if (!node)
        return -ESTALE;
    if (!S_ISREG(node->stat.mode))
        return fail_plain(S_ISLNK(node->stat.mode) ? -ELOOP : -EISDIR);
    assert(node->ops->open);
    struct view_file *opened = calloc(1, sizeof *opened);
    if (!opened)
        return fail_memory();
    opened->size = node->stat.size;
    int error = node->ops->open(views, node, opened);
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

ssize_t view_file_lend(struct view_file *file, void *data, size_t size, uint64_t offset,
                       struct loan *loan)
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
        error = stored_lend(file->stored, data, size, file->offset + offset,
                            file->offset + file->size, loan);
    return error ? error : (ssize_t)size;
}

struct file *view_file_stored(struct view_file *file, uint64_t *offset)
{
    *offset = file->offset;
    return file->conversion ? NULL : file->stored;
}

void view_file_close(struct view_file *file)
{
    if (!file)
        return;
    conversion_close(file->conversion);
    file_close(file->stored);
    shard_files_free(file->shards);
    memo_release(file->memo);
    free(file);
}
