/* numpy's npz: a zip whose members are all npy files. */
#include "base/text.h"
#include "formats/zip/zip.h"

static bool npz_classify(struct zip_member *member, char *name)
{
    if (!text_ends_with(name, ".npy"))
        return false;
    *strrchr(name, '.') = '\0';
    member->key = name;
    return true;
}

static bool npz_matches(const struct zip *zip, bool ended)
{
    (void)ended;
    return zip->known[FORMAT_NPZ] && zip_has_only(zip, FORMAT_NPZ);
}

static void npz_enter(struct format_parser *parser, struct zip_member *member)
{
    if (member->method != ZIP_STORED) {
        zip_member_skip(parser);
        return;
    }
    if (!member->packed_size)
        member->packed_size = TENSOR_BYTES_MAX;
    parser_hold(parser, 0, npy_begin);
}

static void npz_load(struct zip_loader *loader)
{
    struct graph *graph = loader->graph;

    if (loader->purpose != PARSE_TO_OPEN)
        return;
    graph->root = value_new(graph, VALUE_DICT);
    for (size_t i = 0; i < loader->zip->count && !loader->error && !graph->full; i++) {
        struct zip_member *member = &loader->zip->members[i];

        if (member->format == FORMAT_NPZ)
            value_put(graph, graph->root, member->key, strlen(member->key),
                      zip_parse(loader, member, npy_begin));
    }
}

const struct format_ops npz_format = {
    .id = FORMAT_NPZ,
    .name = "npz",
    .zip = &(const struct zip_ops){npz_classify, npz_matches, npz_enter, npz_load},
};
