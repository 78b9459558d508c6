/* A zip from the front. A header may not give its member's size: torch leaves that to a descriptor
 * after the data, and numpy goes back to fill it in. Then the pickle or the array's own header
 * tells, and failing that, the end is searched for. */
#include "base/hash.h"
#include "formats/parser.h"

enum { NOTE_SIZE_MAX = 4096 };

static walk_step zip_record;

static struct member *zip_current(const struct walk *walk)
{
    return &walk->zip.members[walk->zip.count - 1];
}

static void zip_next_record(struct walk *walk)
{
    walk_hold(walk, 4, zip_record);
}

static void member_end(struct walk *walk, uint64_t end)
{
    struct member *member = zip_current(walk);

    member->packed_size = end - member->data;
    if (member->method == ZIP_STORED)
        member->size = member->packed_size;
}

/* Held is the size before compression, or in the wide form the upper half of the packed size. */
static void descriptor_rest(struct walk *walk)
{
    struct member *member = zip_current(walk);

    if (member->method != ZIP_STORED)
        member->size = load_le32(walk->held.data);
    walk->zip.wide_descriptor = true;
    zip_next_record(walk);
}

static bool descriptor_fits(const struct walk *walk, const uint8_t *bytes, uint64_t at)
{
    return load_le32(bytes) == ZIP_DESCRIPTOR &&
           load_le32(bytes + 8) == (uint32_t)(at - zip_current(walk)->data);
}

static void descriptor_found(struct walk *walk)
{
    /* A tear may have fallen within the descriptor itself. */
    walk->trusted = walk->at - ZIP_SEAM;
    member_end(walk, walk->at - ZIP_SEAM);
    walk_hold(walk, 4, descriptor_rest);
}

static void descriptor_check(struct walk *walk)
{
    if (descriptor_fits(walk, walk->held.data, walk->at - ZIP_SEAM))
        descriptor_found(walk);
    else
        walk_break(walk, "it is truncated: a zip member does not end where it should");
}

static void member_data_end(struct walk *walk)
{
    if (zip_current(walk)->flags & ZIP_FLAG_DESCRIPTOR) {
        walk_hold(walk, ZIP_SEAM, descriptor_check);
    } else {
        member_end(walk, walk->at);
        zip_next_record(walk);
    }
}

/* The first place in `bytes`, which lie at `at`, where the member ends; or NULL. */
static const uint8_t *seek_in(const struct walk *walk, const uint8_t *bytes, size_t size,
                              uint64_t at)
{
    for (const uint8_t *next = bytes, *end = bytes + size; end - next >= ZIP_SEAM; next++) {
        next = memchr(next, 'P', (size_t)(end - next) - ZIP_SEAM + 1);
        if (!next)
            break;
        if (walk->zip.until_header ? load_le32(next) == ZIP_LOCAL || load_le32(next) == ZIP_ENTRY
                                   : descriptor_fits(walk, next, at + (size_t)(next - bytes)))
            return next;
    }
    return NULL;
}

size_t zip_seek_ahead(const struct walk *walk, const uint8_t *data, size_t size)
{
    const uint8_t *found = seek_in(walk, data, size, walk->at);

    return found ? (size_t)(found - data) : size;
}

static void seek_end(struct walk *walk, const uint8_t *found)
{
    if (walk->zip.until_header) {
        member_end(walk, walk->at - ZIP_SEAM);
        walk_hold(walk, 0, zip_record);
        buffer_put(&walk->held, found, ZIP_SEAM);
    } else {
        descriptor_found(walk);
    }
}

size_t zip_seek(struct walk *walk, const uint8_t *data, size_t size)
{
    struct zip *zip = &walk->zip;
    const struct member *member = zip_current(walk);
    bool note = member->role >= ROLE_VERSION && member->role <= ROLE_NOTE;

    if (note)
        size = min_u64(size, member->data + NOTE_SIZE_MAX - walk->at);
    size_t before = zip->seam_size, added = min_u64(size, ZIP_SEAM - 1);
    memcpy(zip->seam + before, data, added);
    const uint8_t *found = seek_in(walk, zip->seam, before + added, walk->at - before);
    if (found)
        size = (size_t)(found - zip->seam) + ZIP_SEAM - before;
    else if ((found = seek_in(walk, data, size, walk->at)))
        size = (size_t)(found - data) + ZIP_SEAM;
    walk->at += size;
    if (found) {
        seek_end(walk, found);
    } else if (note && walk->at == member->data + NOTE_SIZE_MAX) {
        walk_break(walk, "it is truncated: a zip member has no end");
    } else {
        const uint8_t *end = size > added ? data + size : zip->seam + before + added;
        zip->seam_size = min_u64(before + size, ZIP_SEAM - 1);
        memmove(zip->seam, end - zip->seam_size, zip->seam_size);
    }
    return size;
}

/* Goes to the end of the member, of which some may have been read. */
static void member_skip(struct walk *walk)
{
    struct member *member = zip_current(walk);
    bool described = member->flags & ZIP_FLAG_DESCRIPTOR;
    uint64_t done = walk->at - member->data;

    walk->storage = NULL;
    if (described || (member->method != ZIP_STORED && !member->packed_size)) {
        member->packed_size = TENSOR_BYTES_MAX;
        walk->zip.until_header = !described;
        walk->zip.seam_size = 0;
        walk->state = WALK_SEEKING;
    } else {
        walk_pass(walk, member->packed_size - min_u64(done, member->packed_size), member_data_end);
    }
}

static void member_pickle_end(struct walk *walk)
{
    if (walk->pickle.persistent && !walk->odd)
        walk->trusted = walk->at;
    walk_take_pickle(walk);
    pickle_free(&walk->pickle);
    member_skip(walk);
}

static void member_storage(struct walk *walk, struct member *member)
{
    struct storage *storage = storage_find(walk->graph, member->key);
    bool sized = !(member->flags & ZIP_FLAG_DESCRIPTOR);

    /* Another tool may have put it before the pickle. Most storages hold floats. */
    if (!storage && sized && walk->purpose == WALK_TO_SCAN) {
        const struct dtype *dtype = dtype_named(member->size % 4 ? "uint8" : "float32");
        storage = storage_new(walk->graph, dtype, member->size / dtype->size);
        if (storage)
            storage->name = hash_64(member->key, strlen(member->key), 0);
    }
    if (!storage || (sized && storage->range.size != member->packed_size)) {
        member_skip(walk);
        return;
    }
    member->size = member->packed_size = storage->range.size;
    walk_storage(walk, storage, member_data_end);
}

static void member_array(struct walk *walk, struct member *member)
{
    if (!member->packed_size)
        member->packed_size = TENSOR_BYTES_MAX;
    walk->name = hash_64(member->key, strlen(member->key), 0);
    walk->after_npy = member_data_end;
    walk->held.size = 0;
    npy_begin(walk);
}

static void member_begin(struct walk *walk)
{
    struct zip *zip = &walk->zip;
    struct member *member = zip_add(zip, walk->graph, walk->held.data);

    if (!member) {
        walk->state = WALK_BROKEN;
        return;
    }
    member->header = walk->at - walk->held.size;
    member->data = walk->at;
    enum format format = zip_format(zip, false);
    walk->format = format ? format : walk->format;
    walk->sure |= format != 0;
    bool stored = member->method == ZIP_STORED;
    if (zip_is_foreign(zip) && !walk->sure) {
        walk_reject(walk);
    } else if (member->role == ROLE_PICKLE && zip->roles[ROLE_PICKLE] > 1) {
        walk->trusted = min_u64(walk->trusted, member->header);
        zip->count--;
        walk_break(walk, "it is truncated: another zip starts in the middle of it");
    } else if (stored && member->role == ROLE_PICKLE) {
        member->packed_size = member->packed_size ? member->packed_size : TENSOR_BYTES_MAX;
        walk_pickle(walk, true, member_pickle_end);
    } else if (stored && member->role == ROLE_STORAGE) {
        member_storage(walk, member);
    } else if (stored && member->role == ROLE_ARRAY) {
        member_array(walk, member);
    } else {
        member_skip(walk);
    }
}

static void local_header(struct walk *walk)
{
    walk_hold_more(walk, zip_header_size(walk->held.data) - ZIP_LOCAL_SIZE, member_begin);
}

static void entry_end(struct walk *walk)
{
    walk->zip.first_header = min_u64(walk->zip.first_header, zip_entry_offset(walk->held.data));
    zip_next_record(walk);
}

static void entry_header(struct walk *walk)
{
    walk_hold_more(walk, zip_header_size(walk->held.data) - ZIP_ENTRY_SIZE, entry_end);
}

/* The directory tells where its zip started, which is later if a torn one came first. */
static void directory_check(struct walk *walk, uint64_t declared, walk_step *next, uint64_t skip)
{
    uint64_t start = walk->zip.directory - declared + walk->zip.first_header;

    if (start == walk->start) {
        walk_pass(walk, min_u64(skip, TENSOR_BYTES_MAX), next);
        return;
    }
    if (start > walk->start)
        walk->trusted = min_u64(walk->trusted, start);
    walk_break(walk, "it is truncated: the zip directory does not match the members");
}

static void end64_record(struct walk *walk)
{
    directory_check(walk, load_le64(walk->held.data + 48), zip_next_record,
                    load_le64(walk->held.data + 4) - (ZIP_END64_SIZE - 12));
}

static void zip_finish(struct walk *walk)
{
    walk->format = zip_format(&walk->zip, true);
    if (walk->format)
        walk_finish(walk);
    else
        walk_reject(walk);
}

static void end_record(struct walk *walk)
{
    uint32_t declared = load_le32(walk->held.data + 16);
    uint16_t comment = load_le16(walk->held.data + 20);

    /* A comment is rare, and what a tear just before its size would make of the next file. */
    walk->odd |= comment != 0;
    if (declared == UINT32_MAX)
        walk_pass(walk, comment, zip_finish);
    else
        directory_check(walk, declared, zip_finish, comment);
}

static void descriptor_wide_rest(struct walk *walk)
{
    if (zip_current(walk)->method != ZIP_STORED)
        zip_current(walk)->size = min_u64(load_le64(walk->held.data), TENSOR_BYTES_MAX);
    zip_next_record(walk);
}

static void zip_record(struct walk *walk)
{
    struct zip *zip = &walk->zip;
    uint32_t signature = load_le32(walk->held.data);
    size_t held = walk->held.size;
    bool wide = zip->wide_descriptor;

    zip->wide_descriptor = false;
    if (signature == ZIP_ENTRY && !zip->directory) {
        zip->directory = walk->at - held;
        zip->first_header = UINT64_MAX;
    }
    if (signature == ZIP_LOCAL && !zip->directory)
        walk_hold_more(walk, ZIP_LOCAL_SIZE - held, local_header);
    else if (signature == ZIP_ENTRY)
        walk_hold_more(walk, ZIP_ENTRY_SIZE - held, entry_header);
    else if (signature == ZIP_END64 && zip->directory)
        walk_hold_more(walk, ZIP_END64_SIZE - held, end64_record);
    else if (signature == ZIP_LOCATOR && zip->directory)
        walk_pass(walk, ZIP_LOCATOR_SIZE - held, zip_next_record);
    else if (signature == ZIP_END && zip->directory)
        walk_hold_more(walk, ZIP_END_SIZE - held, end_record);
    else if (wide)
        walk_hold_more(walk, 4, descriptor_wide_rest);
    else
        walk_break(walk, "it is truncated: a zip header is missing");
}

static void zip_first_header(struct walk *walk)
{
    walk->sure = walk->zip.by_torch = zip_is_by_torch(walk->held.data);
    zip_record(walk);
}

void zip_begin(struct walk *walk)
{
    walk->format = FORMAT_TORCH_ZIP;
    walk_hold_more(walk, 4, zip_first_header);
}
