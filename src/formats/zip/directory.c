/* Finds the members of a zip from the central directory at its end. */
#include "base/error.h"
#include "formats/zip/zip.h"

/* Room for any one entry. */
#define BATCH_SIZE (256 * KIB)
/* A larger directory has too many files for a bundle, which shows without reading it. */
#define BUNDLE_DIRECTORY_MAX (BUNDLE_FILES_MAX * KIB)

bool zip_find_directory(const uint8_t *tail, size_t size, uint64_t range_size,
                        struct zip_directory *directory)
{
    const size_t wide_size = ZIP_END64_SIZE + ZIP_LOCATOR_SIZE;
    size_t at = size - ZIP_END_SIZE;

    while (load_le32(tail + at) != ZIP_END || at + ZIP_END_SIZE + load_le16(tail + at + 20) != size)
        if (!at--)
            return false;
    directory->size = load_le32(tail + at + 12);
    directory->declared = load_le32(tail + at + 16);
    if (at >= wide_size && load_le32(tail + at - ZIP_LOCATOR_SIZE) == ZIP_LOCATOR &&
        load_le32(tail + at - wide_size) == ZIP_END64) {
        at -= wide_size;
        directory->size = load_le64(tail + at + 40);
        directory->declared = load_le64(tail + at + 48);
    }
    uint64_t end = range_size - size + at;
    directory->offset = end - directory->size;
    return directory->size && directory->size <= end;
}

/* Adds the whole entries in a batch and returns their size. */
static size_t directory_take(struct zip *zip, struct graph *graph, const uint8_t *batch,
                             size_t size)
{
    size_t at = 0;

    while (size - at >= ZIP_ENTRY_SIZE && load_le32(batch + at) == ZIP_ENTRY &&
           zip_header_size(batch + at) <= size - at && !zip_is_foreign(zip) &&
           zip_add(zip, graph, batch + at))
        at += zip_header_size(batch + at);
    return at;
}

static int directory_read(struct zip_loader *loader, const struct coded_range *entries, bool *whole)
{
    uint8_t *batch = malloc(min_u64(BATCH_SIZE, entries->size));
    uint64_t at = 0;
    int error = batch ? 0 : fail_memory();

    for (size_t used = 1; !error && used && at < entries->size; at += used) {
        size_t size = min_u64(BATCH_SIZE, entries->size - at);

        error = range_read(loader->reader, entries, batch, size, at);
        used = error ? 0 : directory_take(loader->zip, loader->graph, batch, size);
    }
    free(batch);
    *whole = at == entries->size;
    return error;
}

/* Adds the members if the directory at the end of the range is of a zip that starts the range. */
static int directory_load(struct zip_loader *loader, bool *found)
{
    const struct coded_range *range = loader->range;
    struct zip *zip = loader->zip;
    uint8_t tail[ZIP_TAIL_SIZE];
    size_t size = min_u64(sizeof tail, range->size);
    struct zip_directory directory;
    uint64_t first = UINT64_MAX;

    if (size < ZIP_END_SIZE)
        return 0;
    int error = range_read(loader->reader, range, tail, size, range->size - size);
    if (error || !zip_find_directory(tail, size, range->size, &directory))
        return error;
    /* Offsets count from the start of the zip or from that of the file. */
    uint64_t shift = range->offset + directory.offset - directory.declared;
    if (shift != range->offset && shift != 0)
        return 0;
    if (zip->of_files && directory.size > BUNDLE_DIRECTORY_MAX)
        return 0;
    struct coded_range entries =
        range_part(range, directory.offset, min_u64(directory.size, 4 * KIB));
    /* In a file of many zips this may be the last one's directory, so check its start first. */
    if (shift != range->offset) {
        const struct zip empty = *zip;

        error = directory_read(loader, &entries, found);
        *found = zip->count && zip->members[0].header == range->offset;
        zip_free(zip);
        *zip = empty;
        if (error || !*found)
            return error;
    }
    entries.size = directory.size;
    error = directory_read(loader, &entries, found);
    for (size_t i = 0; i < zip->count; i++) {
        zip->members[i].header += shift;
        first = min_u64(first, zip->members[i].header);
    }
    *found &= first == range->offset;
    return error;
}

int zip_read_directory(struct zip_loader *loader, bool *found)
{
    uint8_t header[8];

    *found = false;
    if (loader->range->in || loader->range->size < sizeof header)
        return 0;
    int error = range_read(loader->reader, loader->range, header, sizeof header, 0);
    if (error || load_le32(header) != ZIP_LOCAL)
        return error;
    loader->zip->by_torch = zip_is_by_torch(header);
    return directory_load(loader, found);
}

int zip_read_index(struct graph *graph, struct range_reader *reader,
                   const struct coded_range *range, enum parse_purpose purpose,
                   struct parse_result *result)
{
    const uint64_t end = range->offset + range->size;
    struct zip zip = {0};
    struct zip_loader loader = {&zip, graph, reader, range, purpose, 0};
    bool found;

    loader.error = zip_read_directory(&loader, &found);
    if (!loader.error && found) {
        const struct format_ops *format = zip_format(&zip, true);
        *result = (struct parse_result){format ? format->id : 0, .ended = true, .end = end,
                                        .trusted = end};
        if (format)
            format->zip->load(&loader);
    }
    zip_free(&zip);
    return loader.error;
}
