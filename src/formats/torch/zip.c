/* The zip of torch.save and TorchScript: one folder of any name, with the pickle data.pkl, a member
 * in data/ for each storage, and a few small records. */
#include "formats/zip/zip.h"

enum torch_role {
    ROLE_PICKLE,
    ROLE_STORAGE,
    ROLE_SCRIPT, /* The code and constants of TorchScript. */
    /* The rest are small. */
    ROLE_VERSION,
    ROLE_BYTEORDER,
    ROLE_NOTE,
};

static bool torch_classify(struct zip_member *member, char *name)
{
    static const struct {
        const char *name; /* It stands for all that a folder holds if it ends in a slash. */
        enum torch_role role;
    } known[] = {
        {"data/", ROLE_STORAGE},
        {"data.pkl", ROLE_PICKLE},
        {"version", ROLE_VERSION},
        {".data/version", ROLE_VERSION},
        {"byteorder", ROLE_BYTEORDER},
        {".format_version", ROLE_NOTE},
        {".storage_alignment", ROLE_NOTE},
        {".data/serialization_id", ROLE_NOTE},
        {"code/", ROLE_SCRIPT},
        {"constants/", ROLE_SCRIPT},
        {"constants.pkl", ROLE_SCRIPT},
        {"extra/", ROLE_SCRIPT},
        {"traced_inputs/", ROLE_SCRIPT},
        {"traced_inputs.pkl", ROLE_SCRIPT},
    };
    const char *slash = strchr(name, '/');

    for (size_t i = 0; slash && i < COUNT_OF(known); i++) {
        size_t size = strlen(known[i].name);

        if (!strncmp(slash + 1, known[i].name, size + (known[i].name[size - 1] != '/'))) {
            member->key = slash + 1 + size;
            member->role = known[i].role;
            member->small = member->role >= ROLE_VERSION;
            member->floats = member->role == ROLE_STORAGE || !strcmp(known[i].name, "constants/");
            return true;
        }
    }
    return false;
}

static bool torch_matches(const struct zip *zip, bool ended)
{
    const uint32_t *roles = zip->roles[FORMAT_TORCH_ZIP];

    if (roles[ROLE_PICKLE] && (zip->by_torch || roles[ROLE_VERSION] || roles[ROLE_BYTEORDER]))
        return true;
    /* torch writes other things as zips too, such as packages and exported programs. */
    if (!zip_has_only(zip, FORMAT_TORCH_ZIP))
        return false;
    return zip->by_torch || (roles[ROLE_VERSION] && roles[ROLE_BYTEORDER]) ||
           (roles[ROLE_PICKLE] && !ended);
}

/* ---- Parsing from the front ---- */

static void torch_pickle_end(struct format_parser *parser)
{
    struct zip *zip = parser->format_state;

    parser_take_pickle(parser);
    pickle_free(&parser->pickle);
    if (parser_condense(parser, NULL, 0))
        for (size_t i = 0; i < zip->count; i++)
            zip->members[i].name = zip->members[i].key = NULL;
    zip_member_skip(parser);
}

static void torch_enter_storage(struct format_parser *parser, struct zip_member *member)
{
    const struct zip *zip = parser->format_state;
    struct storage *storage = storage_find(parser->graph, member->key);
    bool sized = !(member->flags & ZIP_FLAG_DESCRIPTOR);

    /* Another tool may have put it before the pickle. Most storages hold floats. */
    if (!storage && sized && parser->purpose == PARSE_TO_SCAN) {
        const struct dtype *dtype = dtype_named(member->size % 4 ? "uint8" : "float32");
        storage = storage_new(parser->graph, dtype, member->size / dtype->size);
        if (storage)
            storage->name = parser->member_name;
    }
    if (!storage || (sized && storage->range.size != member->packed_size)) {
        zip_member_skip(parser);
        return;
    }
    member->size = member->packed_size = storage->range.size;
    /* To look past the last storage of a compressed zip would take decoding all of it. */
    if (parser->in && zip->roles[FORMAT_TORCH_ZIP][ROLE_STORAGE] == parser->graph->storages.count)
        parser_finish(parser);
    else
        parser_storage(parser, storage, zip_member_end);
}

static void torch_enter(struct format_parser *parser, struct zip_member *member)
{
    struct zip *zip = parser->format_state;
    bool stored = member->method == ZIP_STORED;

    if (member->role == ROLE_PICKLE && zip->roles[FORMAT_TORCH_ZIP][ROLE_PICKLE] > 1) {
        parser->trusted = min_u64(parser->trusted, member->header);
        zip->count--;
        parser_fail(parser, "it is truncated: another zip starts in the middle of it");
    } else if (stored && member->role == ROLE_PICKLE) {
        member->packed_size = member->packed_size ? member->packed_size : TENSOR_BYTES_MAX;
        parser_pickle(parser, true, torch_pickle_end);
    } else if (stored && member->role == ROLE_STORAGE) {
        torch_enter_storage(parser, member);
    } else {
        zip_member_skip(parser);
    }
}

/* ---- Loading by offset ---- */

static bool member_says_big(struct zip_loader *loader, struct zip_member *member)
{
    struct coded_range content;
    char text[3];

    return zip_locate(loader, member, &content) && content.size == sizeof text &&
           zip_read(loader, &content, text, sizeof text, 0) && !memcmp(text, "big", sizeof text);
}

static struct zip_member *torch_last(const struct zip *zip, enum torch_role role)
{
    for (size_t i = zip->count; i--;)
        if (zip->members[i].format == FORMAT_TORCH_ZIP && zip->members[i].role == role)
            return &zip->members[i];
    return NULL;
}

static void torch_load(struct zip_loader *loader)
{
    const bool opening = loader->purpose == PARSE_TO_OPEN;
    struct zip *zip = loader->zip;
    struct graph *graph = loader->graph;
    struct zip_member *pickle = torch_last(zip, ROLE_PICKLE),
                      *order = torch_last(zip, ROLE_BYTEORDER);
    struct storage *storage;

    if (!pickle) {
        graph_flaw(graph, "it has no data.pkl: the save failed before that was written");
        return;
    }
    bool big = opening && order && member_says_big(loader, order);
    if (!loader->error)
        graph->root = zip_parse(loader, pickle, zip_pickle_begin);
    for (size_t i = 0; i < zip->count && !loader->error; i++) {
        struct zip_member *member = &zip->members[i];

        if (member->format == FORMAT_TORCH_ZIP && member->role == ROLE_STORAGE &&
            (storage = storage_find(graph, member->key)))
            zip_place_storage(loader, member, storage, big);
    }
    for (size_t step = 0; (storage = map_next(&graph->storages, &step));)
        if (storage->present < storage->range.size)
            graph_flaw(graph, "the storage data/%s is missing or truncated", storage->key);
}

static enum sniff_answer torch_sniff(const uint8_t *bytes, size_t size)
{
    (void)size;
    return load_le32(bytes) == ZIP_LOCAL ? SNIFF_YES : SNIFF_NO;
}

/* Every zip starts out as this format, and keeps it unless its members match another. */
const struct format_ops torch_zip_format = {
    .id = FORMAT_TORCH_ZIP,
    .name = "torch-zip",
    .sniff = torch_sniff,
    .zip = &(const struct zip_ops){torch_classify, torch_matches, torch_enter, torch_load},
    .magics = (const struct format_magic[]){{MAGIC("PK\3\4")}, {0}},
    .begin = zip_begin,
    .state_size = sizeof(struct zip),
    .read_index = zip_read_index,
};
