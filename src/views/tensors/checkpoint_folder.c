/* Checkpoints as folders. Nothing inside one ever changes, so the kernel may keep all of it. */
#include "views/node.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Parsing ---- */

struct digest place_checkpoint_key(const struct place *place, enum memo_type type)
{
    const struct content *content = &place->content, *metadata = &place->metadata;

    return MEMO_KEY(type, content->path, content->number, content->lineage, metadata->path,
                    metadata->lineage, place->index, place->span.offset, place->span.length);
}

static void parsed_destroy(struct memo *memo)
{
    struct parsed *parsed = (struct parsed *)memo;

    checkpoint_free(parsed->checkpoint);
    free(parsed);
}

static int parse_span(const struct place *place, struct file *file, struct checkpoint **checkpoint)
{
    struct span span = place->span;
    int error = span.length ? 0 : file_span(file, place->index, &span);
    struct reader reader = stored_reader(file, span.offset + span.length);

    return error ? error : checkpoint_open(&reader, &span, checkpoint);
}

static int parse_distcp(struct views *views, const struct place *place, struct file *file,
                        const struct parsed *metadata, struct checkpoint **checkpoint)
{
    struct reader reader = stored_reader(file, place->span.length);
    struct path_info path;
    int error = path_get(views->tree, place->content.path, &path);

    return error ? error
                 : checkpoint_open_distcp(&reader, metadata->checkpoint, path.name, checkpoint);
}

static int parsed_make(struct views *views, const struct place *place,
                       const struct parsed *metadata, struct parsed **made)
{
    struct parsed *parsed = calloc(1, sizeof *parsed);
    struct version_info version;
    struct file *file;
    int error = parsed ? content_open(views, &place->content, &version, &file) : fail_memory();

    if (!error) {
        error = metadata ? parse_distcp(views, place, file, metadata, &parsed->checkpoint)
                         : parse_span(place, file, &parsed->checkpoint);
        file_close(file);
    }
    if (error) {
        free(parsed);
        return error;
    }
    parsed->memo.destroy = parsed_destroy;
    parsed->memo.bytes = sizeof *parsed + checkpoint_memory(parsed->checkpoint);
    memo_keep(&views->checkpoints, place_checkpoint_key(place, MEMO_CHECKPOINT), 0, &parsed->memo);
    *made = parsed;
    return 0;
}

static struct parsed *parsed_find(struct views *views, const struct place *place)
{
    return memo_find(&views->checkpoints, place_checkpoint_key(place, MEMO_CHECKPOINT), 0);
}

static int parsed_get(struct views *views, const struct place *place, struct parsed **parsed)
{
    struct parsed *metadata = NULL;
    int error = 0;

    *parsed = parsed_find(views, place);
    if (*parsed)
        return 0;
    if (place->metadata.path) {
        struct place names = {.content = place->metadata};
        metadata = parsed_find(views, &names);
        if (!metadata)
            error = parsed_make(views, &names, NULL, &metadata);
    }
    if (!error)
        error = parsed_make(views, place, metadata, parsed);
    memo_release(metadata);
    return error;
}

/* It recurses no deeper than the parsers let a checkpoint nest. */
static const struct item *item_at(const struct checkpoint *checkpoint, const struct place *place)
{
    if (!place->up)
        return checkpoint_root(checkpoint);
    const struct item *folder = item_at(checkpoint, place->up);
    return folder && place->position < folder->child_count ? &folder->children[place->position]
                                                           : NULL;
}

int place_parse(struct views *views, const struct place *place, struct parsed **parsed,
                const struct item **item)
{
    int error = parsed_get(views, place, parsed);

    if (error)
        return error;
    *item = item_at((*parsed)->checkpoint, place);
    if (*item)
        return 0;
    memo_release(*parsed);
    *parsed = NULL;
    return fail(-ESTALE, "this checkpoint has changed since it was looked up: open it again");
}

/* ---- From a file to its folder ---- */

bool name_is_distcp(const char *name)
{
    return !strcmp(name_extension(name), ".distcp");
}

/* -ENOENT unless the version is a .distcp file that the .metadata beside it describes. */
static int place_distcp(struct views *views, const struct version_info *version,
                        struct place *place)
{
    struct path_info file, names;
    struct place named = *place;
    struct parsed *parsed;
    int error = path_get(views->tree, place->content.path, &file);

    if (!error && (version->retired || !name_is_distcp(file.name)))
        error = -ENOENT;
    if (!error)
        error = path_lookup(views->tree, file.parent, ".metadata", &names);
    if (error)
        return error;
    if (!names.has_current || !names.current.checkpoints || names.current.incomplete)
        return -ENOENT;
    named.metadata = content_of(names.id, &names.current);
    named.index = 0;
    named.span = (struct span){.length = version->size};
    error = parsed_get(views, &named, &parsed);
    if (error)
        return error;
    if (checkpoint_flaw(parsed->checkpoint))
        named.stat.flags |= EPOCHFS_INCOMPLETE;
    memo_release(parsed);
    *place = named;
    return 0;
}

/* A torn checkpoint may grow, so its place fixes how much of it there is. */
static int place_fix_span(struct views *views, struct place *place)
{
    struct span span;
    int error = content_span(views, &place->content, place->index, &span);

    if (!error && span.complete)
        place->stat.flags = 0;
    else if (!error)
        place->span = span;
    return error;
}

int place_opened(struct views *views, uint64_t path, const struct version_info *version,
                 uint64_t index, struct place *place)
{
    int error = place_stored(views, path, version, WHOLE_FILE, place);

    if (error)
        return error;
    place_as_folder(place, &item_kind);
    place->span = (struct span){0};
    place->source = version->source;
    if (index != WHOLE_FILE) {
        place->index = index;
    } else {
        error = place_distcp(views, version, place);
        if (error != -ENOENT)
            return error;
    }
    if (place->index == WHOLE_FILE) {
        place->kind = &several_kind;
        return 0;
    }
    return version->incomplete ? place_fix_span(views, place) : 0;
}

/* ---- A file of several checkpoints ---- */

static int several_version(struct views *views, const struct place *folder,
                           struct version_info *version)
{
    int error = path_version(views->tree, folder->content.path, folder->content.number, version);

    if (error == -ENOENT || (!error && version->lineage != folder->content.lineage))
        return fail(-ESTALE, "this file has changed since it was looked up: open it again");
    return error;
}

static int several_lookup(struct views *views, const struct place *folder, const char *name,
                          struct place *found)
{
    struct version_info version;
    uint64_t index;
    int error = several_version(views, folder, &version);

    if (error)
        return error;
    if (!name_number(name, &index) || index >= version.checkpoints)
        return fail_missing();
    return place_opened(views, folder->content.path, &version, index, found);
}

static int several_list(struct views *views, const struct place *folder,
                        const struct lister *lister)
{
    struct version_info version;
    int result = several_version(views, folder, &version);

    for (uint64_t i = 0; !result && i < version.checkpoints; i++)
        result = lister_add_number(lister, i);
    return result;
}

const struct kind several_kind = {.lookup = several_lookup, .list = several_list};

/* ---- Inside a checkpoint ---- */

/* What the root of a checkpoint holds besides its items. */
static const struct extra {
    const char *name;
    uint32_t type;
    bool of_source;
    int (*make)(struct views *views, struct place *place);
} extras[] = {
    {"meta.json", S_IFREG, false, place_meta},
    {"source", S_IFDIR, true, place_source},
    {"source.json", S_IFREG, true, place_source_json},
};

static int folder_has_name(const void *root, const char *name)
{
    const struct item *item = item_by_stem(root, name);

    return item && item->kind == ITEM_FOLDER;
}

static bool extra_name(const struct extra *extra, const struct place *folder,
                       const struct item *item, char name[NAME_SIZE])
{
    return !folder->up && (folder->source || !extra->of_source) &&
           !name_make(extra->name, folder_has_name, item, name);
}

static void place_inside(const struct place *folder, const struct item *child, struct place *place)
{
    *place = *folder;
    place->stat.flags = EPOCHFS_STABLE_NAME | EPOCHFS_STABLE_NODE;
    if (child) {
        place->up = folder;
        place->position = (size_t)(child - child->parent->children);
    }
}

static int item_lookup_in(struct views *views, const struct place *folder, const struct item *item,
                          const char *name, struct place *found)
{
    const struct item *child = item_by_stem(item, name);
    char own[NAME_SIZE];

    if (child && child->kind == ITEM_FOLDER) {
        place_inside(folder, child, found);
        return 0;
    }
    for (const struct extra *extra = extras; extra < extras + COUNT_OF(extras); extra++) {
        if (name[0] == extra->name[0] && extra_name(extra, folder, item, own) &&
            !strcmp(name, own)) {
            place_inside(folder, NULL, found);
            return extra->make(views, found);
        }
    }
    return fail_missing();
}

static int item_lookup(struct views *views, const struct place *folder, const char *name,
                       struct place *found)
{
    const struct item *item;
    struct parsed *parsed;
    int error = place_parse(views, folder, &parsed, &item);

    if (error)
        return error;
    error = item_lookup_in(views, folder, item, name, found);
    memo_release(parsed);
    return error;
}

static int item_convertible(struct views *views, const struct place *folder, const char *stem,
                            struct place *found)
{
    const struct item *item;
    struct parsed *parsed;
    int error = place_parse(views, folder, &parsed, &item);

    if (error)
        return error;
    const struct item *child = item_by_stem(item, stem);
    if (child)
        place_inside(folder, child, found);
    memo_release(parsed);
    return child ? 0 : fail_missing();
}

/* A tensor whose data cannot be had is in meta.json only: a listed name always opens. */
static int item_list_child(const struct checkpoint *checkpoint, const struct item *child,
                           const struct lister *lister)
{
    char name[NAME_SIZE];
    uint64_t size;

    if (child->kind == ITEM_VALUE)
        return 0;
    item_stem(child, name);
    if (child->kind == ITEM_FOLDER)
        return lister_add(lister, name, S_IFDIR);
    int error = conversion_size(checkpoint, child, (struct target){TARGET_PT, CAST_NONE}, &size);
    if (error)
        return error == -ENOTSUP ? 0 : error;
    memcpy(name + strlen(name), ".pt", sizeof ".pt");
    return lister_add(lister, name, S_IFREG);
}

static int item_list(struct views *views, const struct place *folder, const struct lister *lister)
{
    const struct item *item;
    struct parsed *parsed;
    char name[NAME_SIZE];
    int result = place_parse(views, folder, &parsed, &item);

    if (result)
        return result;
    for (size_t i = 0; i < COUNT_OF(extras) && !result; i++)
        if (extra_name(&extras[i], folder, item, name))
            result = lister_add(lister, name, extras[i].type);
    for (size_t i = 0; i < item->child_count && !result; i++)
        result = item_list_child(parsed->checkpoint, &item->children[i], lister);
    memo_release(parsed);
    return result;
}

const struct kind item_kind = {
    .lookup = item_lookup, .convertible = item_convertible, .list = item_list};
