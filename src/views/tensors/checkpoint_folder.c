/* Parses checkpoints on demand, and serves their dicts, lists and modules as folders. */
#include "views/tensors/tensors.h"

/* ---- Parsing ---- */

static int span_parse(const struct checkpoint_ref *ref, struct file *file,
                      struct checkpoint **checkpoint)
{
    struct span span = {.offset = ref->offset, .length = ref->length, .format = ref->format};
    int error = span.length ? 0 : file_span(file, ref->index, &span);
    struct byte_source source = stored_source(file, span.offset + span.length);

    if (!error)
        error = checkpoint_open(&source, &span, checkpoint);
    if (!error && span.thinned)
        checkpoint_mark_thinned(*checkpoint);
    return error;
}

static int file_parse(struct views *views, const struct checkpoint_ref *ref,
                      struct checkpoint **checkpoint)
{
    struct version_info version;
    struct file *file;
    int error = version_ref_open(views->tree, &ref->version, &version, &file);

    if (error)
        return error;
    error = ref->metadata.path ? shard_parse(views, ref, file, checkpoint)
                               : span_parse(ref, file, checkpoint);
    if (!error && ref->metadata.path && version.thinned)
        checkpoint_mark_thinned(*checkpoint);
    file_close(file);
    return error;
}

static int cached_checkpoint_build(struct views *views, const void *input, void *entry)
{
    const struct checkpoint_ref *ref = input;
    struct cached_checkpoint *cached = entry;

    cached->shards = (struct shard_set){ref->joined.folder, .moment = ref->joined.moment};
    int error = ref->joined.folder
                    ? shard_set_parse(views->tree, &ref->version, ref->length, ref->format,
                                      &cached->shards, &cached->checkpoint)
                    : file_parse(views, ref, &cached->checkpoint);

    for (size_t i = 0; i < cached->shards.count && !error; i++)
        if (cached->shards.all[i].version.thinned)
            checkpoint_mark_thinned(cached->checkpoint);
    if (!error)
        cached->memo.bytes +=
            checkpoint_memory(cached->checkpoint) + shard_set_memory(&cached->shards);
    return error;
}

static void cached_checkpoint_clear(void *entry)
{
    struct cached_checkpoint *cached = entry;

    checkpoint_free(cached->checkpoint);
    shard_set_free(&cached->shards);
}

int cached_checkpoint_get(struct views *views, const struct checkpoint_ref *ref,
                          struct cached_checkpoint **found)
{
    static const struct memo_type type = {sizeof **found, cached_checkpoint_build,
                                          cached_checkpoint_clear, .is_checkpoint = true};
    struct checkpoint_ref key = *ref;

    assert(ref->index != WHOLE_FILE);
    key.joined.digest = 0;
    int error = memo_get(views, &type, hash_128(&key, sizeof key), ref, found);
    if (error || !ref->joined.digest || ref->joined.digest == (*found)->shards.digest)
        return error;
    memo_release(*found);
    *found = NULL;
    return fail_shards_changed();
}

/* It recurses no deeper than the parsers let a checkpoint nest. */
static const struct item *item_at(const struct checkpoint *checkpoint, const struct view_node *node)
{
    if (!node->item_parent)
        return checkpoint_root(checkpoint);
    const struct item *folder = item_at(checkpoint, node->item_parent);
    uint64_t position = node->item.position;
    return folder && position < folder->child_count ? &folder->children[position] : NULL;
}

int node_item(struct views *views, const struct view_node *node, struct cached_checkpoint **cached,
              const struct item **item)
{
    int error = cached_checkpoint_get(views, &node->item.checkpoint, cached);

    if (error)
        return error;
    *item = item_at((*cached)->checkpoint, node);
    if (*item)
        return 0;
    memo_release(*cached);
    *cached = NULL;
    return fail(-ESTALE, "this checkpoint has changed since it was looked up: open it again");
}

int node_open_source(struct views *views, const struct view_node *node,
                     const struct cached_checkpoint *cached, struct file **stored,
                     struct shard_files **shards, struct byte_source *source)
{
    if (cached->shards.count)
        return shard_files_new(views->tree, &cached->shards, shards, source);
    int error = version_ref_open(views->tree, &node->item.checkpoint.version, NULL, stored);
    if (!error)
        *source = stored_source(*stored, file_size(*stored));
    return error;
}

/* ---- From a file to its folder ---- */

/* In a file with a torn checkpoint, finds out whether it is this one, and if so fixes its span. */
static int node_check_torn(struct views *views, struct view_node *node)
{
    struct checkpoint_ref *ref = &node->item.checkpoint;
    struct span span;
    int error = version_ref_span(views->tree, &ref->version, ref->index, &span);

    if (error || !span.format)
        return error ? error : fail_missing();
    if (span.complete) {
        node->stat.flags = 0;
    } else {
        ref->offset = span.offset;
        ref->length = span.length;
        ref->format = span.format;
    }
    return 0;
}

int node_for_checkpoint(struct views *views, uint64_t path, const struct version_info *version,
                        uint64_t index, struct view_node *node)
{
    *node = (struct view_node){.stat = version_attributes(version)};
    node_become_folder(node, &item_ops);
    node->item.checkpoint.version = version_ref_of(path, version);
    node->item.source = version->source;
    if (index == WHOLE_FILE) {
        int error = node_become_shard(views, version, node);
        if (error != -ENOENT)
            return error;
        if (version->checkpoints != 1) {
            node->ops = &multi_checkpoint_ops;
            return 0;
        }
    } else {
        node->item.checkpoint.index = index;
    }
    return version->incomplete ? node_check_torn(views, node) : 0;
}

/* ---- A file of several checkpoints, which opens as 0/, 1/ and so on ---- */

static int multi_version(struct views *views, const struct view_node *folder,
                         struct version_info *version)
{
    const struct version_ref *ref = &folder->item.checkpoint.version;
    int error = path_version(views->tree, ref->path, ref->number, version);

    if (error == -ENOENT || (!error && version->lineage != ref->lineage))
        return fail(-ESTALE, "this file has changed since it was looked up: open it again");
    return error;
}

static int multi_lookup(struct views *views, const struct view_node *folder, const char *name,
                        struct view_node *found)
{
    struct version_info version;
    uint64_t index;
    int error = multi_version(views, folder, &version);

    if (error)
        return error;
    if (!name_number(name, &index) || index >= version.checkpoints)
        return fail_missing();
    return node_for_checkpoint(views, folder->item.checkpoint.version.path, &version, index, found);
}

static int multi_list(struct views *views, const struct view_node *folder,
                      const struct view_listing *listing)
{
    struct version_info version;
    int result = multi_version(views, folder, &version);

    for (uint64_t i = 0; !result && i < version.checkpoints; i++)
        if (record_check(views, folder->item.checkpoint.version.path, &version, i) != -ENOENT)
            result = view_listing_add_number(listing, i);
    return result;
}

const struct view_ops multi_checkpoint_ops = {.lookup = multi_lookup, .list = multi_list};

/* ---- Inside a checkpoint ---- */

/* What the root of a checkpoint holds besides its items. */
static const struct root_extra {
    const char *name;
    uint32_t type;
    bool needs_source;
    int (*become)(struct views *views, struct view_node *node);
} extras[] = {
    {"meta.json", S_IFREG, false, node_become_meta_json},
    {"source", S_IFDIR, true, node_become_source},
    {"source.json", S_IFREG, true, node_become_source_json},
};

static int folder_has_name(const void *root, const char *name)
{
    const struct item *item = item_by_stem(root, name);

    return item && item->kind == ITEM_FOLDER;
}

/* Whether the folder has that extra entry, and under which name. A saved key keeps its name. */
static bool extra_name(const struct root_extra *extra, const struct view_node *folder,
                       const struct item *item, char name[NAME_SIZE])
{
    return !folder->item_parent && (folder->item.source || !extra->needs_source) &&
           !name_make(extra->name, folder_has_name, item, name);
}

/* The node of a child item or, with a NULL `child`, the start of the node of an extra entry. */
static void node_for_child(const struct view_node *folder, const struct item *child,
                           struct view_node *node)
{
    *node = *folder;
    node->stat.flags = EPOCHFS_STABLE_NAME | EPOCHFS_STABLE_NODE;
    if (child) {
        node->item_parent = folder;
        node->item.position = (uint64_t)(child - child->parent->children);
    }
}

static int item_lookup_in(struct views *views, const struct view_node *folder,
                          const struct item *item, const char *name, struct view_node *found)
{
    const struct item *child = item_by_stem(item, name);
    char expected[NAME_SIZE];

    if (child && child->kind == ITEM_FOLDER) {
        node_for_child(folder, child, found);
        return 0;
    }
    for (const struct root_extra *extra = extras; extra < extras + COUNT_OF(extras); extra++) {
        if (name[0] == extra->name[0] && extra_name(extra, folder, item, expected) &&
            !strcmp(name, expected)) {
            node_for_child(folder, NULL, found);
            return extra->become(views, found);
        }
    }
    return fail_missing();
}

static int item_lookup(struct views *views, const struct view_node *folder, const char *name,
                       struct view_node *found)
{
    const struct item *item;
    struct cached_checkpoint *cached;
    int error = node_item(views, folder, &cached, &item);

    if (error)
        return error;
    error = item_lookup_in(views, folder, item, name, found);
    memo_release(cached);
    return error;
}

/* Tensors and plain values exist only as conversions, so item_lookup() does not find them. */
static int item_lookup_convertible(struct views *views, const struct view_node *folder,
                                   const char *stem, struct view_node *found)
{
    const struct item *item;
    struct cached_checkpoint *cached;
    int error = node_item(views, folder, &cached, &item);

    if (error)
        return error;
    const struct item *child = item_by_stem(item, stem);
    if (child)
        node_for_child(folder, child, found);
    memo_release(cached);
    return child ? 0 : fail_missing();
}

/* Every listed name must open, so a tensor that cannot be converted shows only in meta.json. */
static int item_list_child(const struct checkpoint *checkpoint, const struct item *child,
                           const struct view_listing *listing)
{
    char name[NAME_SIZE];
    uint64_t size;

    if (child->kind == ITEM_VALUE)
        return 0;
    item_stem(child, name);
    if (child->kind == ITEM_FOLDER)
        return view_listing_add(listing, name, S_IFDIR);
    int error = conversion_size(checkpoint, child, (struct target){TARGET_PT, CAST_NONE}, &size);
    if (error)
        return error == -ENOTSUP ? 0 : error;
    memcpy(name + strlen(name), ".pt", sizeof ".pt");
    return view_listing_add(listing, name, S_IFREG);
}

static int item_list(struct views *views, const struct view_node *folder,
                     const struct view_listing *listing)
{
    const struct item *item;
    struct cached_checkpoint *cached;
    char name[NAME_SIZE];
    int result = node_item(views, folder, &cached, &item);

    if (result)
        return result;
    for (size_t i = 0; i < COUNT_OF(extras) && !result; i++)
        if (extra_name(&extras[i], folder, item, name))
            result = view_listing_add(listing, name, extras[i].type);
    for (size_t i = 0; i < item->child_count && !result; i++)
        result = item_list_child(cached->checkpoint, &item->children[i], listing);
    memo_release(cached);
    return result;
}

const struct view_ops item_ops = {
    .lookup = item_lookup, .lookup_convertible = item_lookup_convertible, .list = item_list};
