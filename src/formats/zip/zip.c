#include "formats/zip/zip.h"

#include "base/text.h"
#include "formats/parser.h"

#include <stdlib.h>

enum {
    STRANGERS_MAX = 16,
    DEFLATE_RATIO_MAX = 1040, /* No deflate stream expands more. */
};

void zip_free(struct zip *zip)
{
    free(zip->members);
    *zip = (struct zip){0};
}

size_t zip_header_size(const uint8_t *header)
{
    if (load_le32(header) == ZIP_LOCAL)
        return (size_t)ZIP_LOCAL_SIZE + load_le16(header + 26) + load_le16(header + 28);
    return (size_t)ZIP_ENTRY_SIZE + load_le16(header + 28) + load_le16(header + 30) +
           load_le16(header + 32);
}

bool zip_is_by_torch(const uint8_t *local_header)
{
    return !memcmp(local_header + 4, "\0\0\x08\x08", 4);
}

/* Both kinds of header have the same fields from the flags to the name's size. */
static struct zip_member member_parse(const uint8_t *header, struct cursor *name, bool *padded)
{
    bool local = load_le32(header) == ZIP_LOCAL;
    const uint8_t *fields = header + (local ? 6 : 8);
    struct zip_member member = {.flags = load_le16(fields),
                                .method = load_le16(fields + 2),
                                .packed_size = load_le32(fields + 12),
                                .size = load_le32(fields + 16),
                                .header = local ? 0 : load_le32(header + 42)};
    uint64_t *wide[] = {&member.size, &member.packed_size, &member.header};

    *name = cursor_over(header + (local ? ZIP_LOCAL_SIZE : ZIP_ENTRY_SIZE), load_le16(fields + 20));
    struct cursor extra = cursor_over(name->data + name->left, load_le16(fields + 22));
    while (extra.left) {
        uint16_t tag = cursor_u16(&extra), size = cursor_u16(&extra);
        struct cursor field = cursor_over(cursor_take(&extra, size), size);

        *padded |= tag == ZIP_EXTRA_PADDING;
        for (size_t i = 0; tag == ZIP_EXTRA_64 && !extra.failed && i < COUNT_OF(wide); i++)
            if (*wide[i] == UINT32_MAX)
                *wide[i] = min_u64(cursor_u64(&field), TENSOR_BYTES_MAX);
    }
    return member;
}

uint64_t zip_entry_offset(const uint8_t *entry)
{
    struct cursor name;
    bool padded = false;

    return member_parse(entry, &name, &padded).header;
}

/* torch keeps everything in one folder, of any name. */
static void member_classify(struct zip_member *member, char *name)
{
    static const struct {
        const char *name; /* A folder if it ends in a slash. */
        enum role role;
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

    if (text_ends_with(name, "/")) {
        member->role = ROLE_FOLDER;
    } else if (text_ends_with(name, ".npy")) {
        name[strlen(name) - 4] = '\0';
        member->role = ROLE_ARRAY;
        member->key = name;
    }
    for (size_t i = 0; slash && !member->role && i < COUNT_OF(known); i++) {
        size_t size = strlen(known[i].name);

        if (!strncmp(slash + 1, known[i].name, size + (known[i].name[size - 1] != '/'))) {
            member->role = known[i].role;
            member->key = slash + 1 + size;
        }
    }
}

struct zip_member *zip_add(struct zip *zip, struct graph *graph, const uint8_t *header)
{
    struct cursor name;
    struct zip_member member = member_parse(header, &name, &zip->by_torch);
    char *copy = graph_copy(graph, name.data, name.left);

    if (!copy || !graph_charge(graph, sizeof member))
        return NULL;
    if (array_reserve(&zip->members, &zip->capacity, max_u64(zip->count + 1, 8), sizeof member)) {
        graph_fail_memory(graph);
        return NULL;
    }
    member_classify(&member, copy);
    zip->roles[member.role]++;
    zip->members[zip->count] = member;
    return &zip->members[zip->count++];
}

enum format zip_format(const struct zip *zip, bool ended)
{
    const size_t *roles = zip->roles;

    if (roles[ROLE_ARRAY] && roles[ROLE_ARRAY] + roles[ROLE_FOLDER] == zip->count)
        return FORMAT_NPZ;
    if (roles[ROLE_PICKLE] && (zip->by_torch || roles[ROLE_VERSION] || roles[ROLE_BYTEORDER]))
        return FORMAT_TORCH_ZIP;
    /* torch writes other things as zips too, such as packages and exported programs. */
    if (roles[ROLE_OTHER] || roles[ROLE_ARRAY])
        return 0;
    if (zip->by_torch || (roles[ROLE_VERSION] && roles[ROLE_BYTEORDER]))
        return FORMAT_TORCH_ZIP;
    return roles[ROLE_PICKLE] && !ended ? FORMAT_TORCH_ZIP : 0;
}

bool zip_is_foreign(const struct zip *zip)
{
    size_t strangers = zip->roles[ROLE_OTHER];

    if (zip->roles[ROLE_PICKLE] && zip_format(zip, false))
        return false;
    return strangers > STRANGERS_MAX ||
           (strangers && strangers + zip->roles[ROLE_FOLDER] == zip->count && !zip->by_torch);
}

struct zip_loader {
    struct zip *zip;
    struct graph *graph;
    struct range_reader *reader;
    const struct coded_range *range;
    int error;
};

static bool member_find_data(struct zip_loader *loader, struct zip_member *member)
{
    const struct coded_range *range = loader->range;
    uint8_t header[ZIP_LOCAL_SIZE];
    uint64_t offset = member->header - range->offset;

    if (loader->error || offset > range->size || range->size - offset < sizeof header)
        return false;
    loader->error = range_read(loader->reader, range, header, sizeof header, offset);
    if (loader->error || load_le32(header) != ZIP_LOCAL)
        return false;
    member->data = member->header + zip_header_size(header);
    return true;
}

/* Where a member's content lies, or as much of it as the file has. */
static bool member_locate(struct zip_loader *loader, struct zip_member *member,
                          struct coded_range *content)
{
    uint64_t end = loader->range->offset + loader->range->size;

    if ((!member->data && !member_find_data(loader, member)) || member->data > end) {
        graph_flaw(loader->graph, "a zip member is not where the directory says");
        return false;
    }
    if (member->flags & ZIP_FLAG_ENCRYPTED ||
        (member->method != ZIP_STORED && member->method != ZIP_DEFLATED)) {
        graph_flaw(loader->graph, "a zip member is encrypted, or compressed other than by deflate");
        return false;
    }
    *content =
        (struct coded_range){NULL, member->data, min_u64(member->packed_size, end - member->data)};
    if (member->method == ZIP_STORED)
        return true;
    if (content->size < member->packed_size || member->size / DEFLATE_RATIO_MAX > content->size) {
        graph_flaw(loader->graph, "a deflated zip member is truncated or has an impossible size");
        return false;
    }
    struct coded_bytes *coded = graph_alloc(loader->graph, sizeof *coded);
    if (coded)
        *coded = (struct coded_bytes){CODING_DEFLATE, *content};
    *content = (struct coded_range){coded, 0, member->size};
    return coded;
}

static void pickle_member_end(struct format_parser *parser)
{
    parser_take_pickle(parser);
    parser_finish(parser);
}

/* The value in a member that is a pickle or an array. */
static struct value *member_read(struct zip_loader *loader, struct zip_member *member)
{
    struct coded_range content;
    struct format_parser parser;

    if (!member_locate(loader, member, &content))
        return NULL;
    parser_start(&parser, loader->graph, PARSE_TO_OPEN, content.in, content.offset);
    parser.sure = true;
    if (member->role == ROLE_PICKLE)
        parser_pickle(&parser, true, pickle_member_end);
    else
        npy_begin(&parser);
    loader->error = parser_pull(&parser, loader->reader, &content);
    parser_free(&parser);
    return parser.result;
}

static bool member_says_big(struct zip_loader *loader, struct zip_member *member)
{
    struct coded_range content;
    char text[3];

    if (!member_locate(loader, member, &content) || content.size != sizeof text)
        return false;
    loader->error = range_read(loader->reader, &content, text, sizeof text, 0);
    if (loader->error && loader->reader->malformed) {
        graph_flaw(loader->graph, "its byte order cannot be read");
        loader->reader->malformed = false;
        loader->error = 0;
        return false;
    }
    return !loader->error && !memcmp(text, "big", sizeof text);
}

static void member_bind(struct zip_loader *loader, struct zip_member *member, bool locate, bool big)
{
    struct storage *storage = storage_find(loader->graph, member->key);
    struct coded_range content = {.size = member->size};

    if (!storage || (locate && !member_locate(loader, member, &content)))
        return;
    storage->present = min_u64(content.size, storage->range.size);
    storage->range = range_part(&content, 0, storage->range.size);
    storage->swap_unit = big ? (uint8_t)dtype_unit(storage->dtype) : 0;
}

static struct zip_member *zip_last(const struct zip *zip, enum role role)
{
    for (size_t i = zip->count; zip->roles[role] && i--;)
        if (zip->members[i].role == role)
            return &zip->members[i];
    return NULL;
}

static void zip_load_torch(struct zip_loader *loader, bool locate)
{
    struct zip *zip = loader->zip;
    struct graph *graph = loader->graph;
    struct zip_member *pickle = zip_last(zip, ROLE_PICKLE), *order = zip_last(zip, ROLE_BYTEORDER);
    const struct storage *storage;

    if (!pickle) {
        graph_flaw(graph, "it has no data.pkl: the save failed before that was written");
        return;
    }
    bool big = locate && order && member_says_big(loader, order);
    if (!loader->error)
        graph->root = member_read(loader, pickle);
    for (size_t i = 0; i < zip->count && !loader->error; i++)
        if (zip->members[i].role == ROLE_STORAGE)
            member_bind(loader, &zip->members[i], locate, big);
    for (size_t step = 0; (storage = map_next(&graph->storages, &step));)
        if (storage->present < storage->range.size)
            graph_flaw(graph, "the storage data/%s is missing or truncated", storage->key);
}

static void zip_load_npz(struct zip_loader *loader)
{
    struct zip *zip = loader->zip;
    struct graph *graph = loader->graph;

    graph->root = value_new(graph, VALUE_DICT);
    for (size_t i = 0; i < zip->count && !loader->error && !graph->full; i++) {
        struct zip_member *member = &zip->members[i];

        if (member->role == ROLE_ARRAY)
            value_put(graph, graph->root, member->key, strlen(member->key),
                      member_read(loader, member));
    }
}

int zip_load(struct zip *zip, enum format format, struct graph *graph, struct range_reader *reader,
             const struct coded_range *range, bool locate)
{
    struct zip_loader loader = {zip, graph, reader, range, 0};

    if (format == FORMAT_TORCH_ZIP)
        zip_load_torch(&loader, locate);
    else if (locate)
        zip_load_npz(&loader);
    return loader.error;
}
