/* An archive of torch.package: a zip of one folder, with sources and resources of any name. Some
 * resources are pickles, whose storages are .data/N.storage and come before them. */
#include "base/text.h"
#include "formats/path_tree.h"
#include "formats/zip/zip.h"

enum package_role {
    ROLE_STORAGE,
    ROLE_MODULES, /* The list of modules that it lacks, which only a finished export writes. */
};

static bool package_classify(struct zip_member *member, char *name)
{
    const char *path = zip_path(member);
    const bool storage = text_starts_with(path, ".data/") && text_ends_with(name, ".storage");

    if (!storage && strcmp(path, ".data/extern_modules") != 0)
        return false;
    member->key = path;
    member->role = storage ? ROLE_STORAGE : ROLE_MODULES;
    return true;
}

/* One with no storage is only code. */
static bool package_matches(const struct zip *zip, bool ended)
{
    const uint32_t *roles = zip->roles[FORMAT_PACKAGE];

    (void)ended;
    return roles[ROLE_STORAGE] && (roles[ROLE_MODULES] || zip->by_torch);
}

static bool name_may_be_pickle(const char *path)
{
    /* The attributes of a scripted module are kept apart from the pickle that has the module. */
    if (text_starts_with(path, ".data/"))
        return text_starts_with(path, ".data/ts_code/") && text_ends_with(path, "/data.pkl");
    return !text_ends_with(path, ".py") && !text_ends_with(path, "/");
}

/* Nothing records which resources are pickles. The exporter writes protocol 3 or 4, and
 * TorchScript 2. */
static bool member_is_pickle(struct zip_loader *loader, struct zip_member *member)
{
    struct coded_range content;
    uint8_t first[2], last = OP_STOP;

    if (!name_may_be_pickle(zip_path(member)) || !zip_locate(loader, member, &content) ||
        content.size <= sizeof first || !zip_read(loader, &content, first, sizeof first, 0) ||
        first[0] != OP_PROTO || first[1] < 2 || first[1] > 4)
        return false;
    if (!content.in && !text_ends_with(member->name, ".pkl"))
        zip_read(loader, &content, &last, 1, content.size - 1);
    return !loader->error && last == OP_STOP;
}

static void storages_locate(struct zip_loader *loader)
{
    struct storage *storage;

    for (size_t step = 0;
         !loader->error && (storage = map_next(&loader->graph->storages, &step));) {
        /* TorchScript's keys have the extension already. */
        const char *extension = text_ends_with(storage->key, ".storage") ? "" : ".storage";
        struct zip_member *member = zip_find(loader, ".data/", storage->key, extension);

        if (member)
            zip_place_storage(loader, member, storage, false);
        if (storage->present < storage->range.size)
            graph_flaw(loader->graph, "the storage .data/%s%s is missing or truncated",
                       storage->key, extension);
    }
}

static void package_load(struct zip_loader *loader)
{
    struct zip *zip = loader->zip;
    struct graph *graph = loader->graph;
    struct path_tree tree = {0};

    if (!zip->roles[FORMAT_PACKAGE][ROLE_MODULES])
        graph_flaw(graph, "it has no .data/extern_modules: the export failed before its end");
    for (size_t i = 0; i < zip->count && !loader->error && !graph->full; i++) {
        struct zip_member *member = &zip->members[i];

        if (member_is_pickle(loader, member))
            path_tree_add(&tree, graph, zip_path(member),
                          zip_parse(loader, member, zip_pickle_begin));
    }
    graph->root = path_tree_finish(&tree, graph);
    storages_locate(loader);
}

const struct format_ops package_format = {
    .id = FORMAT_PACKAGE,
    .name = "package",
    .zip = &(const struct zip_ops){package_classify, package_matches, NULL, package_load},
};
