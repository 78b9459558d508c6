/* The zip container, for the formats that are zips.
 *
 * The members come from the central directory (directory.c). Where that is missing or has not been
 * written yet, they come from the local headers, in order (forward.c). What the members mean is up
 * to the formats, through struct zip_ops. */
#pragma once

#include "formats/registry.h"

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
    ZIP_MARK_SIZE = 12,  /* How much of a descriptor or header it takes to recognise it. */
    ZIP_TAIL_SIZE = 512, /* A zip with a longer comment is parsed from the front. */
    ZIP_ROLES_MAX = 8,

    ZIP_STORED = 0,
    ZIP_DEFLATED = 8,
    ZIP_FLAG_ENCRYPTED = 1,
    ZIP_FLAG_DESCRIPTOR = 8,
    ZIP_EXTRA_64 = 1,
    ZIP_EXTRA_PADDING = 0x4246, /* torch's "FB". */
};

struct zip_member {
    const char *name; /* Its format may have cut off an extension. */
    const char *key;  /* The part of its name that its format looks it up by. */
    uint8_t format;   /* The one that knows its name, or 0. */
    uint8_t role;     /* Below ZIP_ROLES_MAX. Each format has its own. */
    bool small;       /* It is a few bytes long, so the search for its end gives up early. */
    bool floats;      /* It is tensor data, and probably float32. */
    uint16_t method, flags;
    uint64_t header, data; /* Offsets in the file. `data` is 0 until the header has been read. */
    uint64_t packed_size, size;
    struct storage *storage; /* For a format that has no pickle to keep it in. */
};

struct zip {
    struct zip_member *members;
    size_t count, capacity;
    /* How many members are folders, how many each format knows, and how many have each role. */
    uint32_t folders, known[FORMAT_LIMIT], roles[FORMAT_LIMIT][ZIP_ROLES_MAX];
    bool by_torch; /* Some header has flags or padding that only torch writes. */
    bool of_files; /* Its members are files in their own right, so no format is asked about them. */
    struct map by_path; /* For zip_find(). */

    /* For forward.c. */
    uint64_t directory, first_header; /* Where the directory is, and the lowest offset in it. */
    bool wide_descriptor; /* The last descriptor may have eight more bytes, if it is ZIP64. */
    bool until_header;    /* The search is for the next header, not for a descriptor. */
    uint8_t overlap[2 * ZIP_MARK_SIZE]; /* The last bytes searched, in which a match may start. */
    size_t overlap_size;
};

struct zip_directory {
    uint64_t offset, size; /* Within the range. */
    uint64_t declared;     /* The offset by the zip's own count, which may start elsewhere. */
};

/* Reads the members of a zip by offset. */
struct zip_loader {
    struct zip *zip;
    struct graph *graph;
    struct range_reader *reader;
    const struct coded_range *range;
    enum parse_purpose purpose;
    int error; /* The first one. */
};

/* What a format that is a zip provides. */
struct zip_ops {
    /* If the format knows the name, which it may change, sets the member's key, role and hints. */
    bool (*classify)(struct zip_member *member, char *name);
    /* Whether the members so far make the zip this format. `ended` says that no more follow. */
    bool (*matches)(const struct zip *zip, bool ended);
    /* The parser's step at the data of a member that this format classified, in any zip.
     * Without one the member is skipped. */
    void (*enter)(struct format_parser *parser, struct zip_member *member);
    /* Sets the graph's root or its flaw. Unless the purpose is to open, the flaw is enough. */
    void (*load)(struct zip_loader *loader);
};

/* Frees the members of a struct zip, and empties it. */
void zip_free(void *zip);
/* Adds a member from a whole local header or directory entry. Returns NULL if the graph is full. */
struct zip_member *zip_add(struct zip *zip, struct graph *graph, const uint8_t *header);
/* The first format that the members so far match, or NULL. */
const struct format_ops *zip_format(const struct zip *zip, bool ended);
/* Whether the members so far rule out a checkpoint. */
bool zip_is_foreign(const struct zip *zip);
bool zip_is_by_torch(const uint8_t *local_header);
/* The size of a local header or directory entry with its name and the rest, from its fixed part. */
size_t zip_header_size(const uint8_t *header);
/* The member that a whole directory entry describes, as far as that does. */
struct zip_member zip_entry_member(const uint8_t *entry);
/* Finds the directory by the last `size` bytes of a range, which are at least ZIP_END_SIZE. */
bool zip_find_directory(const uint8_t *tail, size_t size, uint64_t range_size,
                        struct zip_directory *directory);
/* Where a member's content lies, or as much of it as the file has. False comes with a flaw. */
bool zip_locate(struct zip_loader *loader, struct zip_member *member, struct coded_range *content);
/* Reads bytes of a member's content. False comes with a flaw, or with the loader's error. */
bool zip_read(struct zip_loader *loader, const struct coded_range *content, void *data, size_t size,
              uint64_t offset);
/* Says that a member has a storage's data. Unless that is to be opened, only its size is right. */
void zip_place_storage(struct zip_loader *loader, struct zip_member *member,
                       struct storage *storage, bool big_endian);
/* A member's name without the one folder that torch puts all members in. */
const char *zip_path(const struct zip_member *member);
/* The member whose zip_path() is the three texts joined, or NULL. No member may be added later. */
struct zip_member *zip_find(struct zip_loader *loader, const char *start, const char *middle,
                            const char *end);
/* Parses a member's content, starting with the step `first`, and returns the result or NULL. That
 * step finds the size of the content in `left`. */
struct value *zip_parse(struct zip_loader *loader, struct zip_member *member, parse_step *first);

/* Whether every member but the folders is known to this format, or with 0 to none. */
static inline bool zip_has_only(const struct zip *zip, enum format format)
{
    return zip->known[format] + zip->folders == zip->count;
}

/* Adds the members, if the range is one zip whose directory does not show it to be foreign. */
int zip_read_directory(struct zip_loader *loader, bool *found);
read_one_fn zip_read_index;
/* A first step for zip_parse(), whose result is a pickle that refers to storages. */
parse_step zip_pickle_begin;
/* Steps: the first of a zip, one that skips the rest of a member, and the one after a member. */
parse_step zip_begin, zip_member_skip, zip_member_end;
