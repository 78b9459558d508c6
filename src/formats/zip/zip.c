#include "formats/zip/zip.h"

#include "base/hash.h"
#include "base/text.h"

enum {
    UNKNOWN_MEMBERS_MAX = 16,
    DEFLATE_RATIO_MAX = 1040, /* No deflate stream expands more. */
};

void zip_free(void *zip)
{
    free(((struct zip *)zip)->members);
    map_free(&((struct zip *)zip)->by_path);
    memset(zip, 0, sizeof(struct zip));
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

struct zip_member zip_entry_member(const uint8_t *entry)
{
    struct cursor name;
    bool padded = false;

    return member_parse(entry, &name, &padded);
}

static void member_classify(struct zip *zip, struct zip_member *member, char *name)
{
    member->name = name;
    if (text_ends_with(name, "/")) {
        zip->folders++;
        return;
    }
    for (const struct format_ops *const *row = format_table; *row && !member->format; row++)
        if (!zip->of_files && (*row)->zip && (*row)->zip->classify(member, name))
            member->format = (*row)->id;
    assert(member->role < ZIP_ROLES_MAX);
    zip->known[member->format]++;
    zip->roles[member->format][member->role]++;
}

struct zip_member *zip_add(struct zip *zip, struct graph *graph, const uint8_t *header)
{
    struct cursor name;
    struct zip_member member = member_parse(header, &name, &zip->by_torch);
    char *copy = graph_copy(graph, name.data, name.left);

    if (!copy || !graph_charge(graph, sizeof member) ||
        !graph_reserve(graph, &zip->members, &zip->capacity, max_u64(zip->count + 1, 8),
                       sizeof member))
        return NULL;
    member_classify(zip, &member, copy);
    zip->members[zip->count] = member;
    return &zip->members[zip->count++];
}

const struct format_ops *zip_format(const struct zip *zip, bool ended)
{
    const struct format_ops *const *row = format_table;

    while (*row && !((*row)->zip && (*row)->zip->matches(zip, ended)))
        row++;
    return *row;
}

bool zip_is_foreign(const struct zip *zip)
{
    if (zip->of_files)
        return zip->known[0] > BUNDLE_FILES_MAX || zip->folders > BUNDLE_FILES_MAX;
    /* A package has members of any name, and may show what it is only after many of them. */
    if (zip->by_torch)
        return false;
    bool only_unknown = zip->known[0] && zip_has_only(zip, 0);
    return (only_unknown || zip->known[0] > UNKNOWN_MEMBERS_MAX) && !zip_format(zip, false);
}

const char *zip_path(const struct zip_member *member)
{
    const char *slash = strchr(member->name, '/');

    return slash ? slash + 1 : "";
}

/* Of several members with one path it lists only the last, so that lookups stay short. */
static struct zip_member *path_lookup(const struct zip *zip, const char *path)
{
    struct zip_member *member;

    for (size_t step = 0; (member = map_find(&zip->by_path, hash_text(path, 0), &step));)
        if (!strcmp(zip_path(member), path))
            break;
    return member;
}

static void paths_index(struct zip *zip, struct graph *graph)
{
    for (size_t i = zip->count; i-- && graph_charge(graph, 3 * sizeof(struct map_slot));) {
        const char *path = zip_path(&zip->members[i]);

        if (!path_lookup(zip, path) && map_add(&zip->by_path, hash_text(path, 0), &zip->members[i]))
            graph_fail_memory(graph);
    }
}

struct zip_member *zip_find(struct zip_loader *loader, const char *start, const char *middle,
                            const char *end)
{
    char path[PATH_MAX];

    if (!loader->zip->by_path.count)
        paths_index(loader->zip, loader->graph);
    if (strnlen(middle, sizeof path) == sizeof path ||
        (size_t)snprintf(path, sizeof path, "%s%s%s", start, middle, end) >= sizeof path)
        return NULL;
    return path_lookup(loader->zip, path);
}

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

bool zip_locate(struct zip_loader *loader, struct zip_member *member, struct coded_range *content)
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
    *content = (struct coded_range){loader->range->in, member->data,
                                    min_u64(member->packed_size, end - member->data)};
    if (member->method == ZIP_STORED)
        return true;
    if (content->size < member->packed_size || member->size / DEFLATE_RATIO_MAX > content->size) {
        graph_flaw(loader->graph, "a deflated zip member is truncated or has an impossible size");
        return false;
    }
    *content = graph_decoded(loader->graph, CODING_DEFLATE, *content, member->size);
    return content->in;
}

bool zip_read(struct zip_loader *loader, const struct coded_range *content, void *data, size_t size,
              uint64_t offset)
{
    loader->error = range_read(loader->reader, content, data, size, offset);
    if (!loader->error || !loader->reader->malformed)
        return !loader->error;
    graph_flaw(loader->graph, "a compressed zip member cannot be read");
    loader->reader->malformed = false;
    loader->error = 0;
    return false;
}

void zip_place_storage(struct zip_loader *loader, struct zip_member *member,
                       struct storage *storage, bool big_endian)
{
    struct coded_range content = {.size = member->size};

    /* Its size shows that nothing is missing. Finding its data takes a read. */
    if (loader->purpose != PARSE_TO_OPEN || zip_locate(loader, member, &content))
        storage_locate(storage, content, big_endian);
}

struct value *zip_parse(struct zip_loader *loader, struct zip_member *member, parse_step *first)
{
    struct coded_range content;
    struct format_parser parser;

    if (!zip_locate(loader, member, &content))
        return NULL;
    parser_start(&parser, loader->graph, PARSE_TO_OPEN, content.in, content.offset);
    parser.sure = true;
    parser.left = content.size;
    first(&parser);
    loader->error = parser_pull(&parser, loader->reader, &content);
    parser_free(&parser);
    return parser.result;
}

static void pickle_end(struct format_parser *parser)
{
    parser_take_pickle(parser);
    parser_finish(parser);
}

void zip_pickle_begin(struct format_parser *parser)
{
    parser_pickle(parser, true, pickle_end);
}
