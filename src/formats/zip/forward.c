/* Parses a zip from the front. A header may lack its member's size: torch leaves that to a
 * descriptor after the data, and numpy goes back later to fill it in. Then the member's format may
 * know the size, and failing that, the end is searched for. */
#include "base/hash.h"
#include "formats/zip/zip.h"

enum { SMALL_MEMBER_MAX = 4096 };

static parse_step zip_record;

static struct zip *zip_of(const struct format_parser *parser)
{
    return parser->format_state;
}

static struct zip_member *zip_current(const struct format_parser *parser)
{
    assert(zip_of(parser)->count);
    return &zip_of(parser)->members[zip_of(parser)->count - 1];
}

static void zip_next_record(struct format_parser *parser)
{
    parser_hold(parser, 4, zip_record);
}

static void member_set_end(struct format_parser *parser, uint64_t end)
{
    struct zip_member *member = zip_current(parser);

    member->packed_size = end - member->data;
    if (member->method == ZIP_STORED)
        member->size = member->packed_size;
}

/* `held` has the size before compression, or in ZIP64 the upper half of the packed size. */
static void descriptor_rest(struct format_parser *parser)
{
    struct zip_member *member = zip_current(parser);

    if (member->method != ZIP_STORED)
        member->size = load_le32(parser->held.data);
    zip_of(parser)->wide_descriptor = true;
    zip_next_record(parser);
}

static bool descriptor_fits(const struct format_parser *parser, const uint8_t *bytes, uint64_t at)
{
    return load_le32(bytes) == ZIP_DESCRIPTOR &&
           load_le32(bytes + 8) == (uint32_t)(at - zip_current(parser)->data);
}

static void descriptor_found(struct format_parser *parser)
{
    /* The file may have been torn within the descriptor itself. */
    parser->trusted = parser->at - ZIP_MARK_SIZE;
    member_set_end(parser, parser->at - ZIP_MARK_SIZE);
    parser_hold(parser, 4, descriptor_rest);
}

static void descriptor_check(struct format_parser *parser)
{
    if (descriptor_fits(parser, parser->held.data, parser->at - ZIP_MARK_SIZE))
        descriptor_found(parser);
    else
        parser_fail(parser, "it is truncated: a zip member does not end where it should");
}

void zip_member_end(struct format_parser *parser)
{
    if (zip_current(parser)->flags & ZIP_FLAG_DESCRIPTOR) {
        parser_hold(parser, ZIP_MARK_SIZE, descriptor_check);
    } else {
        member_set_end(parser, parser->at);
        zip_next_record(parser);
    }
}

/* The first place in `bytes`, which lie at `at`, where the member ends; or NULL. */
static const uint8_t *search_in(const struct format_parser *parser, const uint8_t *bytes,
                                size_t size, uint64_t at)
{
    for (const uint8_t *next = bytes, *end = bytes + size; end - next >= ZIP_MARK_SIZE; next++) {
        next = memchr(next, 'P', (size_t)(end - next) - ZIP_MARK_SIZE + 1);
        if (!next)
            break;
        if (zip_of(parser)->until_header
                ? load_le32(next) == ZIP_LOCAL || load_le32(next) == ZIP_ENTRY
                : descriptor_fits(parser, next, at + (size_t)(next - bytes)))
            return next;
    }
    return NULL;
}

/* TorchScript writes its storages before the pickle that gives their types and sizes. */
static void zip_describe(const struct format_parser *parser, struct scan_run *run)
{
    const struct zip_member *member = zip_current(parser);

    if (member->floats && member->method == ZIP_STORED)
        *run = (struct scan_run){.size = run->size,
                                 .tensor = true,
                                 .element = ELEMENT_F32,
                                 .done = parser->at - member->data,
                                 .total = SCAN_TOTAL_UNKNOWN,
                                 .name = parser->member_name};
}

static void search_end(struct format_parser *parser, const uint8_t *found)
{
    if (zip_of(parser)->until_header) {
        member_set_end(parser, parser->at - ZIP_MARK_SIZE);
        parser_hold(parser, 0, zip_record);
        buffer_put(&parser->held, found, ZIP_MARK_SIZE);
    } else {
        descriptor_found(parser);
    }
}

static size_t zip_search(struct format_parser *parser, const uint8_t *data, size_t size)
{
    struct zip *zip = zip_of(parser);
    const struct zip_member *member = zip_current(parser);

    if (!data) {
        size = member->small ? 0 : size;
        zip->overlap_size = 0;
        parser->at += size;
        return size;
    }
    if (member->small)
        size = min_u64(size, member->data + SMALL_MEMBER_MAX - parser->at);
    size_t before = zip->overlap_size, added = min_u64(size, ZIP_MARK_SIZE - 1);
    memcpy(zip->overlap + before, data, added);
    const uint8_t *found = search_in(parser, zip->overlap, before + added, parser->at - before);
    if (found)
        size = (size_t)(found - zip->overlap) + ZIP_MARK_SIZE - before;
    else if ((found = search_in(parser, data, size, parser->at)))
        size = (size_t)(found - data) + ZIP_MARK_SIZE;
    parser->at += size;
    if (found) {
        search_end(parser, found);
    } else if (member->small && parser->at == member->data + SMALL_MEMBER_MAX) {
        parser_fail(parser, "it is truncated: a zip member has no end");
    } else {
        const uint8_t *end = size > added ? data + size : zip->overlap + before + added;
        zip->overlap_size = min_u64(before + size, ZIP_MARK_SIZE - 1);
        memmove(zip->overlap, end - zip->overlap_size, zip->overlap_size);
    }
    return size;
}

void zip_member_skip(struct format_parser *parser)
{
    struct zip_member *member = zip_current(parser);
    bool described = member->flags & ZIP_FLAG_DESCRIPTOR;
    uint64_t done = parser->at - member->data;

    parser->storage = NULL;
    if (described || (member->method != ZIP_STORED && !member->packed_size)) {
        member->packed_size = TENSOR_BYTES_MAX;
        zip_of(parser)->until_header = !described;
        zip_of(parser)->overlap_size = 0;
        parser->searching_data = !member->small && !done;
        parser->state = PARSER_SEARCHING;
    } else {
        parser_skip(parser, member->packed_size - min_u64(done, member->packed_size),
                    zip_member_end);
    }
}

static void member_begin(struct format_parser *parser)
{
    struct zip *zip = zip_of(parser);

    /* torch aligns its members, so the next zip's can fit a header that was torn in its padding. */
    if (memmem(parser->held.data + 1, parser->held.size - 1, "PK\3\4\0\0\x08\x08", 8)) {
        parser_fail(parser, "it is truncated: another zip starts in the middle of it");
        return;
    }
    struct zip_member *member = zip_add(zip, parser->graph, parser->held.data);
    if (!member) {
        parser->state = PARSER_FAILED;
        return;
    }
    member->header = parser->at - parser->held.size;
    member->data = parser->at;
    const struct format_ops *format = zip_format(zip, false);
    parser->format = format ? format : parser->format;
    parser->sure |= format != NULL;
    const struct zip_ops *ops = format_find(member->format)->zip;
    if (ops)
        parser->member_name = hash_64(member->key, strlen(member->key), 0);
    if (zip_is_foreign(zip) && !parser->sure)
        parser_reject(parser);
    else if (ops && ops->enter)
        ops->enter(parser, member);
    else
        zip_member_skip(parser);
}

static void local_header(struct format_parser *parser)
{
    parser_hold_more(parser, zip_header_size(parser->held.data) - ZIP_LOCAL_SIZE, member_begin);
}

static void entry_end(struct format_parser *parser)
{
    zip_of(parser)->first_header =
        min_u64(zip_of(parser)->first_header, zip_entry_member(parser->held.data).header);
    zip_next_record(parser);
}

static void entry_header(struct format_parser *parser)
{
    parser_hold_more(parser, zip_header_size(parser->held.data) - ZIP_ENTRY_SIZE, entry_end);
}

/* Checks where the directory says that its zip starts. That is later if a torn zip came first. */
static void directory_check(struct format_parser *parser, uint64_t declared, parse_step *next,
                            uint64_t skip)
{
    uint64_t start = zip_of(parser)->directory - declared + zip_of(parser)->first_header;

    if (start == parser->start) {
        parser_skip(parser, min_u64(skip, TENSOR_BYTES_MAX), next);
        return;
    }
    if (start > parser->start)
        parser->trusted = min_u64(parser->trusted, start);
    parser_fail(parser, "it is truncated: the zip directory does not match the members");
}

static void end64_record(struct format_parser *parser)
{
    directory_check(parser, load_le64(parser->held.data + 48), zip_next_record,
                    load_le64(parser->held.data + 4) - (ZIP_END64_SIZE - 12));
}

static void zip_finish(struct format_parser *parser)
{
    const struct format_ops *format = zip_format(zip_of(parser), true);

    parser->format = format ? format : parser->format;
    if (format)
        parser_finish(parser);
    else
        parser_reject(parser);
}

static void end_record(struct format_parser *parser)
{
    uint32_t declared = load_le32(parser->held.data + 16);
    uint16_t comment = load_le16(parser->held.data + 20);

    /* Comments are rare. A zip torn just before this field takes the next file's bytes for one. */
    parser->suspect |= comment != 0;
    if (declared == UINT32_MAX)
        parser_skip(parser, comment, zip_finish);
    else
        directory_check(parser, declared, zip_finish, comment);
}

static void descriptor_wide_rest(struct format_parser *parser)
{
    if (zip_current(parser)->method != ZIP_STORED)
        zip_current(parser)->size = min_u64(load_le64(parser->held.data), TENSOR_BYTES_MAX);
    zip_next_record(parser);
}

static void zip_record(struct format_parser *parser)
{
    struct zip *zip = zip_of(parser);
    uint32_t signature = load_le32(parser->held.data);
    size_t held = parser->held.size;
    bool wide = zip->wide_descriptor;

    zip->wide_descriptor = false;
    if (signature == ZIP_ENTRY && !zip->directory) {
        zip->directory = parser->at - held;
        zip->first_header = UINT64_MAX;
    }
    if (signature == ZIP_LOCAL && !zip->directory)
        parser_hold_more(parser, ZIP_LOCAL_SIZE - held, local_header);
    else if (signature == ZIP_ENTRY)
        parser_hold_more(parser, ZIP_ENTRY_SIZE - held, entry_header);
    else if (signature == ZIP_END64 && zip->directory)
        parser_hold_more(parser, ZIP_END64_SIZE - held, end64_record);
    else if (signature == ZIP_LOCATOR && zip->directory)
        parser_skip(parser, ZIP_LOCATOR_SIZE - held, zip_next_record);
    else if (signature == ZIP_END && zip->directory)
        parser_hold_more(parser, ZIP_END_SIZE - held, end_record);
    else if (wide)
        parser_hold_more(parser, 4, descriptor_wide_rest);
    else
        parser_fail(parser, "it is truncated: a zip header is missing");
}

static void zip_first_header(struct format_parser *parser)
{
    parser->sure = zip_of(parser)->by_torch = zip_is_by_torch(parser->held.data);
    zip_record(parser);
}

static int zip_load(struct format_parser *parser, struct range_reader *reader,
                    const struct coded_range *range)
{
    struct zip_loader loader = {zip_of(parser), parser->graph, reader, range, parser->purpose, 0};

    /* The storages found so far served only to skip the members. Loading finds them again. */
    map_free(&parser->graph->storages);
    parser->format->zip->load(&loader);
    return loader.error;
}

void zip_begin(struct format_parser *parser)
{
    static const struct container_ops ops = {zip_search, zip_describe, ZIP_MARK_SIZE, zip_load,
                                             zip_free};

    parser->container = &ops;
    parser->after_member = zip_member_end;
    parser_hold_more(parser, 4, zip_first_header);
}
