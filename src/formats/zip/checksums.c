#include "formats/zip/checksums.h"

#include "base/error.h"
#include "formats/zip/zip.h"

enum {
    LOCAL_CRC_AT = 14,
    ENTRY_CRC_AT = 16,
    ENTRY_NAME_SIZE_AT = 28,
    ENTRY_MAX = ZIP_ENTRY_SIZE + 3 * UINT16_MAX,
};

#define fail_zip() fail(-ENOTSUP, "its zip directory does not match its members")

struct checksum_walk {
    const struct byte_source *source;
    uint64_t start, end; /* Of the zip. */
    uint64_t shift;      /* From the zip's own offsets to those of the source. */
};

static int walk_read(const struct checksum_walk *walk, void *data, size_t size, uint64_t offset)
{
    if (offset < walk->start || offset > walk->end || size > walk->end - offset)
        return fail_zip();
    return walk->source->read(walk->source->context, data, size, offset, offset + size);
}

/* A descriptor may lack its signature. */
static int descriptor_find(const struct checksum_walk *walk, struct zip_checksum *checksum)
{
    uint64_t at = checksum->data + checksum->size;
    uint8_t front[8];
    int error = walk_read(walk, front, sizeof front, at);

    if (error)
        return error;
    bool has_signature =
        load_le32(front) == ZIP_DESCRIPTOR && load_le32(front + 4) == checksum->crc;
    checksum->places[checksum->place_count++] = at + (has_signature ? 4 : 0);
    return has_signature || load_le32(front) == checksum->crc ? 0 : fail_zip();
}

/* Completes a checksum from the member's local header. */
static int member_find(const struct checksum_walk *walk, const struct zip_member *member,
                       struct zip_checksum *checksum)
{
    uint64_t header = member->header + walk->shift;
    bool described = member->flags & ZIP_FLAG_DESCRIPTOR;
    uint8_t local[ZIP_LOCAL_SIZE];
    int error = walk_read(walk, local, sizeof local, header);

    if (error)
        return error;
    uint32_t crc = load_le32(local + LOCAL_CRC_AT);
    if (load_le32(local) != ZIP_LOCAL || (crc != checksum->crc && (crc || !described)))
        return fail_zip();
    checksum->data = header + zip_header_size(local);
    if (checksum->data + checksum->size > walk->end)
        return fail_zip();
    if (crc || !described)
        checksum->places[checksum->place_count++] = header + LOCAL_CRC_AT;
    return described ? descriptor_find(walk, checksum) : 0;
}

static int entries_walk(const struct checksum_walk *walk, uint64_t at, uint64_t end,
                        zip_checksum_fn *each, void *context)
{
    uint8_t *entry = malloc(ENTRY_MAX + 1);
    int error = entry ? 0 : fail_memory();

    for (size_t size; at < end && !error; at += size) {
        if ((error = walk_read(walk, entry, ZIP_ENTRY_SIZE, at)))
            break;
        size = zip_header_size(entry);
        error = load_le32(entry) == ZIP_ENTRY ? walk_read(walk, entry, size, at) : fail_zip();
        if (error)
            break;
        struct zip_member member = zip_entry_member(entry);
        struct zip_checksum checksum = {.name = (char *)entry + ZIP_ENTRY_SIZE,
                                        .size = member.packed_size,
                                        .stored = member.method == ZIP_STORED,
                                        .crc = load_le32(entry + ENTRY_CRC_AT),
                                        .places = {at + ENTRY_CRC_AT},
                                        .place_count = 1};
        entry[ZIP_ENTRY_SIZE + load_le16(entry + ENTRY_NAME_SIZE_AT)] = '\0';
        if (checksum.size && !(error = member_find(walk, &member, &checksum)))
            error = each(context, &checksum);
    }
    free(entry);
    return error;
}

int zip_each_checksum(const struct byte_source *source, uint64_t offset, uint64_t size,
                      zip_checksum_fn *each, void *context)
{
    struct checksum_walk walk = {source, offset, .end = offset + size};
    uint8_t tail[ZIP_TAIL_SIZE];
    size_t tail_size = min_u64(sizeof tail, size);
    struct zip_directory directory;
    int error = walk_read(&walk, tail, tail_size, walk.end - tail_size);

    if (error)
        return error;
    if (tail_size < ZIP_END_SIZE || !zip_find_directory(tail, tail_size, size, &directory))
        return fail_zip();
    uint64_t first = offset + directory.offset;
    walk.shift = first - directory.declared;
    return entries_walk(&walk, first, first + directory.size, each, context);
}
