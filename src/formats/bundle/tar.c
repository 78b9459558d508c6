/* A bundle that is a tar: each file after a header, all in blocks, and blocks of zeros at the end.
 * A long name or a large size is in an entry of its own before the file's, as GNU or pax has it. */
#include "base/text.h"
#include "formats/bundle/bundle.h"

enum {
    TAR_BLOCK = 512,
    TAR_END_SIZE = 2 * TAR_BLOCK,
    /* Places in a header. */
    TAR_NAME_SIZE = 100,
    TAR_SIZE = 124,
    TAR_SIZE_SIZE = 12,
    TAR_CHECKSUM = 148,
    TAR_CHECKSUM_SIZE = 8,
    TAR_TYPE = 156,
    TAR_MAGIC = 257,
    TAR_PREFIX = 345,
    TAR_PREFIX_SIZE = 155,

    /* Room for as many folders as files, and for a pax entry before each. */
    ENTRIES_MAX = 4 * BUNDLE_FILES_MAX + 1,
    EXTENSION_SIZE_MAX = 16 << 10,
    PADDING_MAX = 1 << 20,
};

struct tar_walk {
    struct bundle bundle;
    const struct coded_range *range;
    uint64_t at;
    char header[TAR_BLOCK];
    bool refused; /* It is malformed, or uses what a bundle may not. */
    /* What earlier entries have said of the next file. */
    const char *name;
    uint64_t size;
    bool sized;
};

/* Octal text, or with the top bit set a big-endian number. UINT64_MAX if it is too large. */
static uint64_t field_number(const char *field, size_t size)
{
    char text[TAR_SIZE_SIZE + 1] = {0};
    uint64_t number = 0;

    if ((uint8_t)field[0] != 0x80)
        return strtoull(memcpy(text, field, size), NULL, 8);
    for (size_t i = 1; i < size; i++)
        number = number >> 56 ? UINT64_MAX : number << 8 | (uint8_t)field[i];
    return number;
}

static bool header_is_valid(const char *header)
{
    uint64_t sum = 0;

    if (memcmp(header + TAR_MAGIC, "ustar", strlen("ustar")) != 0)
        return false;
    for (size_t i = 0; i < TAR_BLOCK; i++)
        sum += i - TAR_CHECKSUM < TAR_CHECKSUM_SIZE ? ' ' : (uint8_t)header[i];
    return sum == field_number(header + TAR_CHECKSUM, TAR_CHECKSUM_SIZE);
}

static const char *header_name(struct graph *graph, const char *header)
{
    /* GNU's magic goes on with a space, and its headers have no prefix. */
    const bool prefixed = !header[TAR_MAGIC + strlen("ustar")];
    char name[TAR_PREFIX_SIZE + TAR_NAME_SIZE + 2];
    int size = snprintf(name, sizeof name, "%.*s/%.*s", prefixed ? TAR_PREFIX_SIZE : 0,
                        header + TAR_PREFIX, TAR_NAME_SIZE, header);

    return graph_copy(graph, name + (name[0] == '/'), (size_t)size - (name[0] == '/'));
}

/* Each record is "LENGTH KEY=VALUE\n". The text has a NUL after its `size` bytes. */
static void pax_take(struct tar_walk *walk, char *text, size_t size)
{
    while (size && !walk->refused) {
        char *key;
        const uint64_t length = strtoull(text, &key, 10);

        if (length > size || (size_t)(key - text) + 1 >= length || *key++ != ' ') {
            walk->refused = true;
            return;
        }
        text[length - 1] = '\0';
        if (text_starts_with(key, "path="))
            walk->name = key + strlen("path=");
        if (text_starts_with(key, "size=")) {
            walk->size = strtoull(key + strlen("size="), NULL, 10);
            walk->sized = true;
        }
        /* A sparse file's bytes are not where its own offsets say. */
        walk->refused = text_starts_with(key, "GNU.sparse.");
        text += length;
        size -= length;
    }
}

static int extension_read(struct tar_walk *walk, char type, uint64_t size)
{
    char *text = size <= EXTENSION_SIZE_MAX ? graph_alloc(walk->bundle.graph, size + 1) : NULL;
    int error = text ? range_read(walk->bundle.reader, walk->range, text, size, walk->at) : 0;

    if (!text || error)
        walk->refused = true;
    else if (type == 'L')
        walk->name = text;
    else if (type == 'x')
        pax_take(walk, text, size);
    return error;
}

/* Takes the entry of `header`, whose data is at `at`, and moves past it. */
static int entry_take(struct tar_walk *walk)
{
    const char type = walk->header[TAR_TYPE];
    const bool extension = type && strchr("xgLK", type), regular = !type || type == '0';
    const uint64_t size = walk->sized && !extension
                              ? walk->size
                              : field_number(walk->header + TAR_SIZE, TAR_SIZE_SIZE);
    int error = 0;

    if (!header_is_valid(walk->header) || size > walk->range->size - walk->at) {
        walk->refused = true;
        return 0;
    }
    if (extension) {
        error = extension_read(walk, type, size);
    } else {
        const char *name = walk->name ? walk->name : header_name(walk->bundle.graph, walk->header);

        if (name && type != '5')
            error = bundle_add(&walk->bundle, name, regular ? walk->at : 0, size);
        walk->name = NULL;
        walk->sized = false;
    }
    walk->at += round_up(size, TAR_BLOCK);
    return error;
}

static int block_read(struct tar_walk *walk)
{
    walk->refused |= walk->at == walk->range->size;
    if (walk->refused)
        return 0;
    walk->at += TAR_BLOCK;
    return range_read(walk->bundle.reader, walk->range, walk->header, TAR_BLOCK,
                      walk->at - TAR_BLOCK);
}

/* The first block of zeros has been read. Nothing but more of them may follow. */
static int end_check(struct tar_walk *walk)
{
    int error = 0;

    walk->refused |= walk->range->size - walk->at > PADDING_MAX;
    do {
        error = block_read(walk);
        walk->refused |= !all_zero(walk->header, TAR_BLOCK);
    } while (!error && !walk->refused && walk->at < walk->range->size);
    return error;
}

static int entries_take(struct tar_walk *walk)
{
    int error = block_read(walk);

    for (size_t count = 1; !error && !walk->refused && !all_zero(walk->header, TAR_BLOCK);
         count++) {
        error = entry_take(walk);
        walk->refused |= count > ENTRIES_MAX || bundle_is_ruled_out(&walk->bundle);
        if (!error)
            error = block_read(walk);
    }
    walk->refused |= !walk->bundle.count;
    return error || walk->refused ? error : end_check(walk);
}

static int tar_bundle_read(struct graph *graph, struct range_reader *reader,
                           const struct coded_range *range, enum parse_purpose purpose,
                           struct parse_result *result)
{
    if (!bundle_may_fill(range) || range->size % TAR_BLOCK || range->size <= TAR_END_SIZE)
        return 0;
    struct tar_walk walk = {{graph, reader, .size = range->size}, .range = range};
    int error = entries_take(&walk);
    if (error || walk.refused)
        return error;
    return bundle_read(&walk.bundle, FORMAT_TAR_BUNDLE, purpose, result);
}

const struct format_ops tar_bundle_format = {
    .id = FORMAT_TAR_BUNDLE,
    .name = "tar",
    .read_index = tar_bundle_read,
};
