/* Zip files that are checkpoints: torch's and npz.
 *
 * The members come from the central directory (zip_directory.c), or where that is missing or its
 * place unknown, from a walk over the local headers (zip_walk.c). zip.c makes sense of them. */
#ifndef FORMATS_ZIP_ZIP_H
#define FORMATS_ZIP_ZIP_H

#include "checkpoint/graph.h"

enum zip_signature {
    ZIP_LOCAL = 0x04034b50,
    ZIP_DESCRIPTOR = 0x08074b50,
    ZIP_ENTRY = 0x02014b50,
    ZIP_END64 = 0x06064b50,
    ZIP_LOCATOR = 0x07064b50,
    ZIP_END = 0x06054b50,
};

enum {
    ZIP_LOCAL_SIZE = 30,
    ZIP_ENTRY_SIZE = 46,
    ZIP_END64_SIZE = 56,
    ZIP_LOCATOR_SIZE = 20,
    ZIP_END_SIZE = 22,
    ZIP_MARK_SIZE = 12, /* As much of a descriptor as it takes to recognise it. */

    ZIP_STORED = 0,
    ZIP_DEFLATED = 8,
    ZIP_FLAG_ENCRYPTED = 1,
    ZIP_FLAG_DESCRIPTOR = 8,
    ZIP_EXTRA_64 = 1,
    ZIP_EXTRA_PADDING = 0x4246, /* torch's "FB". */
};

enum role {
    ROLE_OTHER,
    ROLE_FOLDER,
    ROLE_PICKLE,
    ROLE_STORAGE,
    ROLE_VERSION,
    ROLE_BYTEORDER,
    ROLE_NOTE,   /* torch's other small records. */
    ROLE_SCRIPT, /* The code and constants of TorchScript. */
    ROLE_ARRAY,
    ROLE_COUNT
};

struct zip_member {
    const char *key; /* Of a storage or an array. */
    enum role role;
    uint16_t method, flags;
    uint64_t header, data; /* Offsets in the file. `data` is 0 until the header has been read. */
    uint64_t packed_size, size;
};

struct zip {
    struct zip_member *members;
    size_t count, capacity;
    size_t roles[ROLE_COUNT]; /* How many have each. */
    bool by_torch;            /* A header is as only torch writes it. */

    /* While walking. */
    uint64_t directory, first_header;
    bool wide_descriptor; /* The eight bytes more that one may have could come next. */
    bool until_header;    /* What ends the member that is sought is a header, not a descriptor. */
    uint8_t overlap[2 * ZIP_MARK_SIZE];
    size_t overlap_size;
};

void zip_free(struct zip *zip);
/* Adds a member from a local header or a directory entry, which is whole. NULL if the graph is. */
struct zip_member *zip_add(struct zip *zip, struct graph *graph, const uint8_t *header);
/* What the members so far make it, or 0. `ended` says that they are all. */
enum format zip_format(const struct zip *zip, bool ended);
/* Whether the members so far rule out a checkpoint. */
bool zip_is_foreign(const struct zip *zip);
bool zip_is_by_torch(const uint8_t *local_header);
/* The size of a local header or directory entry with its name and the rest, from its fixed part. */
size_t zip_header_size(const uint8_t *header);
/* The offset of the local header that a whole directory entry names. */
uint64_t zip_entry_offset(const uint8_t *entry);

/* Fills `zip` if the directory at the end of `range` is of a zip that starts with the range. */
int zip_read_directory(struct zip *zip, struct graph *graph, struct range_reader *reader,
                       const struct coded_range *range, bool *found);
/* Sets the graph's root, or its flaw. Without `locate` it only checks that nothing is missing. */
int zip_load(struct zip *zip, enum format format, struct graph *graph, struct range_reader *reader,
             const struct coded_range *range, bool locate);

#endif
