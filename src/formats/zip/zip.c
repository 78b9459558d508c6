#include "formats/zip/zip.h"

#include "base/text.h"

enum {
    UNKNOWN_MEMBERS_MAX = 16,
    DEFLATE_RATIO_MAX = 1040, /* No deflate stream expands more. */
};

void zip_free(void *zip)
{
    free(((struct zip *)zip)->members);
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
    if (text_ends_with(name, "/")) {
        zip->folders++;
        return;
    }
    for (const struct format_ops *const *row = format_table; *row && !member->format; row++)
        if ((*row)->zip && (*row)->zip->classify(member, name))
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
    bool only_unknown = zip->known[0] && zip_has_only(zip, 0) && !zip->by_torch;

    return (only_unknown || zip->known[0] > UNKNOWN_MEMBERS_MAX) && !zip_format(zip, false);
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
    *content =
        (struct coded_range){NULL, member->data, min_u64(member->packed_size, end - member->data)};
    if (member->method == ZIP_STORED)
        return true;
    if (content->size < member->packed_size || member->size / DEFLATE_RATIO_MAX > content->size) {
        graph_flaw(loader->graph, "a deflated zip member is truncated or has an impossible size");
        return false;
    }
    *content = graph_decoded(loader->graph, CODING_DEFLATE, *content, member->size);
    return content->in;
}

struct value *zip_parse(struct zip_loader *loader, struct zip_member *member, parse_step *first)
{
    struct coded_range content;
    struct format_parser parser;

    if (!zip_locate(loader, member, &content))
        return NULL;
    parser_start(&parser, loader->graph, PARSE_TO_OPEN, content.in, content.offset);
    parser.sure = true;
    first(&parser);
    loader->error = parser_pull(&parser, loader->reader, &content);
    parser_free(&parser);
    return parser.result;
}
