/* The zip of torch.export.save: one folder of any name, which has for each program NAME
 *
 *   data/weights/weight_N                            the raw storages, or a file of torch.save
 *   data/weights/NAME_weights_config.json            each weight's member, type and geometry
 *   data/constants/...                               the same for its constants
 *   models/NAME.json                                 its graph, which is written after those
 *
 * torch 2.8 has a file of torch.save, NAME.pt, in place of each config. */
#include "base/text.h"
#include "checkpoint/tensor.h"
#include "formats/path_tree.h"
#include "formats/zip/zip.h"

enum pt2_role {
    ROLE_PAYLOAD,
    ROLE_CONFIG,
    ROLE_COMPILED, /* AOTInductor's files. The payloads that they name are not opened. */
    ROLE_MARK,     /* The name of the format, which is written last. */
};

static const struct pt2_section {
    const char *folder, *config, *shown;
} sections[] = {
    {"data/weights/", "_weights_config.json", "state_dict"},
    {"data/constants/", "_constants_config.json", "constants"},
};

struct pt2_loader {
    struct zip_loader *zip;
    struct path_tree tree;
    uint64_t inner_bytes; /* Of the members that were read as checkpoints. */
};

static const struct pt2_section *section_of(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        if (text_starts_with(path, sections[i].folder))
            return &sections[i];
    return NULL;
}

static bool pt2_classify(struct zip_member *member, char *name)
{
    const char *path = zip_path(member);
    const struct pt2_section *section = section_of(path);

    if (section)
        member->role = text_ends_with(name, section->config) || text_ends_with(name, ".pt")
                           ? ROLE_CONFIG
                           : ROLE_PAYLOAD;
    else if (text_starts_with(path, "data/aotinductor/"))
        member->role = ROLE_COMPILED;
    else if (!strcmp(path, "archive_format"))
        member->role = ROLE_MARK;
    else
        return false;
    member->key = section ? path + strlen("data/") : path;
    member->floats = member->role == ROLE_PAYLOAD;
    return true;
}

static bool pt2_matches(const struct zip *zip, bool ended)
{
    const uint32_t *roles = zip->roles[FORMAT_PT2];

    if (!roles[ROLE_CONFIG] && (!roles[ROLE_PAYLOAD] || roles[ROLE_COMPILED]))
        return false;
    return roles[ROLE_MARK] || (zip->by_torch && !ended);
}

/* ---- Weights and constants ---- */

static const struct dtype *dtype_numbered(const struct value *value)
{
    /* clang-format off */
    static const char *const names[] = {
        [1] = "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64",
        "complex32", "complex64", "complex128", "bool", "bfloat16",
        [28] = "uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz",
        "float8_e8m0fnu", "uint32", "uint64",
    };
    /* clang-format on */
    uint64_t number;

    return value_size(value, &number) && number < COUNT_OF(names) ? dtype_named(names[number])
                                                                  : NULL;
}

/* Turns a list of {"as_int": N} into one of the numbers. */
static const struct value *numbers_unwrap(struct value *list)
{
    for (size_t i = 0; value_at(list, i); i++)
        if (value_get(list->items[i], "as_int"))
            list->items[i] = value_get(list->items[i], "as_int");
    return list;
}

static struct value *tensor_read(struct zip_loader *loader, struct zip_member *member,
                                 const struct value *fields)
{
    struct graph *graph = loader->graph;
    const struct dtype *dtype = dtype_numbered(value_get(fields, "dtype"));

    if (!dtype) {
        graph_flaw(graph, "the tensor in %s has an unknown type", zip_path(member));
        return NULL;
    }
    struct tensor *tensor = tensor_new(graph, dtype, numbers_unwrap(value_get(fields, "sizes")));
    if (!tensor ||
        !tensor_set_strides(graph, tensor, value_get(value_get(fields, "storage_offset"), "as_int"),
                            numbers_unwrap(value_get(fields, "strides"))))
        return NULL;
    /* A fake or meta tensor is saved without data. */
    if (!member->size && tensor->count) {
        tensor->layout = LAYOUT_META;
        return value_new_tensor(graph, tensor);
    }
    if (!member->storage &&
        (member->storage = storage_new(graph, dtype, member->size / dtype->size)))
        zip_place_storage(loader, member, member->storage, false);
    tensor->storage = member->storage;
    return tensor->storage ? value_new_tensor(graph, tensor) : NULL;
}

static struct value *checkpoint_read(struct pt2_loader *pt2, struct zip_member *member)
{
    struct zip_loader *loader = pt2->zip;
    struct inner_file file = {"member", .name = zip_path(member)};

    if (!zip_locate(loader, member, &file.range))
        return NULL;
    pt2->inner_bytes += min_u64(member->packed_size, file.range.size);
    if (pt2->inner_bytes > loader->range->size) {
        graph_flaw(loader->graph, "its members overlap");
        return NULL;
    }
    loader->error = read_inner(loader->graph, loader->reader, PARSE_TO_OPEN, &file);
    loader->graph->metadata = NULL;
    return file.root;
}

static struct value *entry_read(struct pt2_loader *pt2, const struct pt2_section *section,
                                const struct value *entry)
{
    struct zip_loader *loader = pt2->zip;
    const char *name = value_text(value_get(entry, "path_name"));
    struct zip_member *member = name ? zip_find(loader, section->folder, name, "") : NULL;

    if (!member)
        graph_flaw(loader->graph, "%s%s is missing", section->folder, name ? name : "...");
    if (!member || loader->purpose != PARSE_TO_OPEN)
        return NULL;
    if (value_is_true(value_get(entry, "use_pickle")))
        return checkpoint_read(pt2, member);
    return tensor_read(loader, member, value_get(entry, "tensor_meta"));
}

/* ---- Configs ---- */

static void config_end(struct format_parser *parser)
{
    parser->result = value_get(parser_literal(parser, 0), "config");
    parser_finish(parser);
}

static void config_begin(struct format_parser *parser)
{
    parser_hold(parser, parser->left, config_end);
}

/* Returns the config's own dict, with each entry replaced by what it describes. */
static struct value *config_read(struct pt2_loader *pt2, const struct pt2_section *section,
                                 struct zip_member *member)
{
    struct zip_loader *loader = pt2->zip;
    struct value *config = zip_parse(loader, member, config_begin);
    struct value *missing = value_new(loader->graph, VALUE_MISSING);

    if (!missing || !value_has(config, VALUE_DICT)) {
        graph_flaw(loader->graph, "%s is malformed", zip_path(member));
        return NULL;
    }
    for (size_t i = 1; i < config->count && !loader->error && !loader->graph->full; i += 2) {
        struct value *value = entry_read(pt2, section, config->items[i]);

        config->items[i] = value ? value : missing;
    }
    return config;
}

static void section_read(struct pt2_loader *pt2, struct zip_member *member)
{
    struct zip_loader *loader = pt2->zip;
    const struct pt2_section *section = section_of(zip_path(member));
    const char *file = zip_path(member) + strlen(section->folder);
    const char *ending = text_ends_with(file, ".pt") ? ".pt" : section->config;
    const size_t size = strlen(file) - min_u64(strlen(ending), strlen(file));
    char *path = graph_alloc(loader->graph, size + strlen(section->shown) + 2);

    if (!path)
        return;
    snprintf(path, size + 1, "%s", file);
    if (!zip_find(loader, "models/", path, ".json"))
        graph_flaw(loader->graph, "it has no models/%s.json: the save failed before that", path);
    snprintf(path + size, strlen(section->shown) + 2, "/%s", section->shown);
    if (ending == section->config)
        path_tree_add(&pt2->tree, loader->graph, path, config_read(pt2, section, member));
    else if (loader->purpose == PARSE_TO_OPEN && member->size)
        path_tree_add(&pt2->tree, loader->graph, path, checkpoint_read(pt2, member));
}

static void pt2_load(struct zip_loader *loader)
{
    struct zip *zip = loader->zip;
    struct pt2_loader pt2 = {.zip = loader};

    if (!zip->roles[FORMAT_PT2][ROLE_CONFIG])
        graph_flaw(loader->graph, "it has no list of weights: the save failed before that");
    for (size_t i = 0; i < zip->count && !loader->error && !loader->graph->full; i++)
        if (zip->members[i].format == FORMAT_PT2 && zip->members[i].role == ROLE_CONFIG)
            section_read(&pt2, &zip->members[i]);
    loader->graph->root = path_tree_finish(&pt2.tree, loader->graph);
}

const struct format_ops pt2_format = {
    .id = FORMAT_PT2,
    .name = "pt2",
    .zip = &(const struct zip_ops){pt2_classify, pt2_matches, NULL, pt2_load},
};
