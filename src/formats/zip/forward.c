/* A zip from the front. A header may not give its member's size: torch leaves that to a descriptor
 * after the data, and numpy goes back to fill it in. Then the pickle or the array's own header
 * tells, and failing that, the end is searched for. */
#include "base/hash.h"
#include "formats/parser.h"

enum { NOTE_SIZE_MAX = 4096 };

static parse_step zip_record;

static struct zip_member *zip_current(const struct format_parser *parser)
{
    return &parser->zip.members[parser->zip.count - 1];
}

static void zip_next_record(struct format_parser *parser)
{
    parser_hold(parser, 4, zip_record);
}

static void member_end(struct format_parser *parser, uint64_t end)
{
    struct zip_member *member = zip_current(parser);

    member->packed_size = end - member->data;
    if (member->method == ZIP_STORED)
        member->size = member->packed_size;
}

/* Held is the size before compression, or in the wide form the upper half of the packed size. */
static void descriptor_rest(struct format_parser *parser)
{
    struct zip_member *member = zip_current(parser);

    if (member->method != ZIP_STORED)
        member->size = load_le32(parser->held.data);
    parser->zip.wide_descriptor = true;
    zip_next_record(parser);
}

static bool descriptor_fits(const struct format_parser *parser, const uint8_t *bytes, uint64_t at)
{
    return load_le32(bytes) == ZIP_DESCRIPTOR &&
           load_le32(bytes + 8) == (uint32_t)(at - zip_current(parser)->data);
}

static void descriptor_found(struct format_parser *parser)
{
    /* A tear may have fallen within the descriptor itself. */
    parser->trusted = parser->at - ZIP_MARK_SIZE;
    member_end(parser, parser->at - ZIP_MARK_SIZE);
    parser_hold(parser, 4, descriptor_rest);
}

static void descriptor_check(struct format_parser *parser)
{
    if (descriptor_fits(parser, parser->held.data, parser->at - ZIP_MARK_SIZE))
        descriptor_found(parser);
    else
        parser_fail(parser, "it is truncated: a zip member does not end where it should");
}

static void member_data_end(struct format_parser *parser)
{
    if (zip_current(parser)->flags & ZIP_FLAG_DESCRIPTOR) {
        parser_hold(parser, ZIP_MARK_SIZE, descriptor_check);
    } else {
        member_end(parser, parser->at);
        zip_next_record(parser);
    }
}

/* The first place in `bytes`, which lie at `at`, where the member ends; or NULL. */
static const uint8_t *seek_in(const struct format_parser *parser, const uint8_t *bytes, size_t size,
                              uint64_t at)
{
    for (const uint8_t *next = bytes, *end = bytes + size; end - next >= ZIP_MARK_SIZE; next++) {
        next = memchr(next, 'P', (size_t)(end - next) - ZIP_MARK_SIZE + 1);
        if (!next)
            break;
        if (parser->zip.until_header ? load_le32(next) == ZIP_LOCAL || load_le32(next) == ZIP_ENTRY
                                     : descriptor_fits(parser, next, at + (size_t)(next - bytes)))
            return next;
    }
    return NULL;
}

size_t zip_seek_ahead(const struct format_parser *parser, const uint8_t *data, size_t size)
{
    const uint8_t *found = seek_in(parser, data, size, parser->at);

    return found ? (size_t)(found - data) : size;
}

static void seek_end(struct format_parser *parser, const uint8_t *found)
{
    if (parser->zip.until_header) {
        member_end(parser, parser->at - ZIP_MARK_SIZE);
        parser_hold(parser, 0, zip_record);
        buffer_put(&parser->held, found, ZIP_MARK_SIZE);
    } else {
        descriptor_found(parser);
    }
}

size_t zip_seek(struct format_parser *parser, const uint8_t *data, size_t size)
{
    struct zip *zip = &parser->zip;
    const struct zip_member *member = zip_current(parser);
    bool note = member->role >= ROLE_VERSION && member->role <= ROLE_NOTE;

    if (note)
        size = min_u64(size, member->data + NOTE_SIZE_MAX - parser->at);
    size_t before = zip->overlap_size, added = min_u64(size, ZIP_MARK_SIZE - 1);
    memcpy(zip->overlap + before, data, added);
    const uint8_t *found = seek_in(parser, zip->overlap, before + added, parser->at - before);
    if (found)
        size = (size_t)(found - zip->overlap) + ZIP_MARK_SIZE - before;
    else if ((found = seek_in(parser, data, size, parser->at)))
        size = (size_t)(found - data) + ZIP_MARK_SIZE;
    parser->at += size;
    if (found) {
        seek_end(parser, found);
    } else if (note && parser->at == member->data + NOTE_SIZE_MAX) {
        parser_fail(parser, "it is truncated: a zip member has no end");
    } else {
        const uint8_t *end = size > added ? data + size : zip->overlap + before + added;
        zip->overlap_size = min_u64(before + size, ZIP_MARK_SIZE - 1);
        memmove(zip->overlap, end - zip->overlap_size, zip->overlap_size);
    }
    return size;
}

/* Goes to the end of the member, of which some may have been read. */
static void member_skip(struct format_parser *parser)
{
    struct zip_member *member = zip_current(parser);
    bool described = member->flags & ZIP_FLAG_DESCRIPTOR;
    uint64_t done = parser->at - member->data;

    parser->storage = NULL;
    if (described || (member->method != ZIP_STORED && !member->packed_size)) {
        member->packed_size = TENSOR_BYTES_MAX;
        parser->zip.until_header = !described;
        parser->zip.overlap_size = 0;
        parser->state = PARSER_SEARCHING;
    } else {
        parser_skip(parser, member->packed_size - min_u64(done, member->packed_size),
                    member_data_end);
    }
}

static void member_pickle_end(struct format_parser *parser)
{
    if (parser->pickle.persistent && !parser->suspect)
        parser->trusted = parser->at;
    parser_take_pickle(parser);
    pickle_free(&parser->pickle);
    member_skip(parser);
}

static void member_storage(struct format_parser *parser, struct zip_member *member)
{
    struct storage *storage = storage_find(parser->graph, member->key);
    bool sized = !(member->flags & ZIP_FLAG_DESCRIPTOR);

    /* Another tool may have put it before the pickle. Most storages hold floats. */
    if (!storage && sized && parser->purpose == PARSE_TO_SCAN) {
        const struct dtype *dtype = dtype_named(member->size % 4 ? "uint8" : "float32");
        storage = storage_new(parser->graph, dtype, member->size / dtype->size);
        if (storage)
            storage->name = hash_64(member->key, strlen(member->key), 0);
    }
    if (!storage || (sized && storage->range.size != member->packed_size)) {
        member_skip(parser);
        return;
    }
    member->size = member->packed_size = storage->range.size;
    parser_storage(parser, storage, member_data_end);
}

static void member_array(struct format_parser *parser, struct zip_member *member)
{
    if (!member->packed_size)
        member->packed_size = TENSOR_BYTES_MAX;
    parser->name = hash_64(member->key, strlen(member->key), 0);
    parser->after_npy = member_data_end;
    parser->held.size = 0;
    npy_begin(parser);
}

static void member_begin(struct format_parser *parser)
{
    struct zip *zip = &parser->zip;
    struct zip_member *member = zip_add(zip, parser->graph, parser->held.data);

    if (!member) {
        parser->state = PARSER_FAILED;
        return;
    }
    member->header = parser->at - parser->held.size;
    member->data = parser->at;
    enum format format = zip_format(zip, false);
    parser->format = format ? format : parser->format;
    parser->sure |= format != 0;
    bool stored = member->method == ZIP_STORED;
    if (zip_is_foreign(zip) && !parser->sure) {
        parser_reject(parser);
    } else if (member->role == ROLE_PICKLE && zip->roles[ROLE_PICKLE] > 1) {
        parser->trusted = min_u64(parser->trusted, member->header);
        zip->count--;
        parser_fail(parser, "it is truncated: another zip starts in the middle of it");
    } else if (stored && member->role == ROLE_PICKLE) {
        member->packed_size = member->packed_size ? member->packed_size : TENSOR_BYTES_MAX;
        parser_pickle(parser, true, member_pickle_end);
    } else if (stored && member->role == ROLE_STORAGE) {
        member_storage(parser, member);
    } else if (stored && member->role == ROLE_ARRAY) {
        member_array(parser, member);
    } else {
        member_skip(parser);
    }
}

static void local_header(struct format_parser *parser)
{
    parser_hold_more(parser, zip_header_size(parser->held.data) - ZIP_LOCAL_SIZE, member_begin);
}

static void entry_end(struct format_parser *parser)
{
    parser->zip.first_header =
        min_u64(parser->zip.first_header, zip_entry_offset(parser->held.data));
    zip_next_record(parser);
}

static void entry_header(struct format_parser *parser)
{
    parser_hold_more(parser, zip_header_size(parser->held.data) - ZIP_ENTRY_SIZE, entry_end);
}

/* The directory tells where its zip started, which is later if a torn one came first. */
static void directory_check(struct format_parser *parser, uint64_t declared, parse_step *next,
                            uint64_t skip)
{
    uint64_t start = parser->zip.directory - declared + parser->zip.first_header;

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
    parser->format = zip_format(&parser->zip, true);
    if (parser->format)
        parser_finish(parser);
    else
        parser_reject(parser);
}

static void end_record(struct format_parser *parser)
{
    uint32_t declared = load_le32(parser->held.data + 16);
    uint16_t comment = load_le16(parser->held.data + 20);

    /* A comment is rare, and what a tear just before its size would make of the next file. */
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
    struct zip *zip = &parser->zip;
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
    parser->sure = parser->zip.by_torch = zip_is_by_torch(parser->held.data);
    zip_record(parser);
}

void zip_begin(struct format_parser *parser)
{
    parser->format = FORMAT_TORCH_ZIP;
    parser_hold_more(parser, 4, zip_first_header);
}
