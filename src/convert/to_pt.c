/* Lays out an item as a torch zip, with sizes and CRCs in its local headers and no descriptors. */
#include "base/error.h"
#include "base/text.h"
#include "convert/pt_pickle.h"
#include "formats/zip/zip.h"

enum {
    ALIGNMENT = 64,
    VERSION_64 = 45,
    FIRST_DAY = 0x21, /* 1980-01-01, so that equal tensors give equal files. */
    EXTRA_HEADER_SIZE = 4,
};

struct pt_member {
    char name[40];
    uint64_t header, data, size;
};

/* Whether a number needs a ZIP64 field. */
static bool is_wide(uint64_t number)
{
    return number >= UINT32_MAX;
}

static uint32_t narrowed(uint64_t number)
{
    return (uint32_t)min_u64(number, UINT32_MAX);
}

static size_t sizes_extra_size(const struct pt_member *entry)
{
    return is_wide(entry->size) ? 16 : 0;
}

/* The fields that both kinds of header have. The local header of entry n has checksum n. */
static void put_fields(struct file_layout *layout, const struct pt_member *entry, size_t index,
                       size_t extra)
{
    struct buffer *text = &layout->text;

    buffer_u16(text, VERSION_64);
    buffer_u16(text, 0);
    buffer_u16(text, ZIP_STORED);
    buffer_u16(text, 0);
    buffer_u16(text, FIRST_DAY);
    layout_add_checksum(layout, entry->data, entry->size, index);
    buffer_u32(text, narrowed(entry->size));
    buffer_u32(text, narrowed(entry->size));
    buffer_u16(text, (uint16_t)strlen(entry->name));
    buffer_u16(text, (uint16_t)extra);
}

static void put_zeros(struct buffer *text, size_t size)
{
    static const uint8_t zeros[ALIGNMENT];

    buffer_put(text, zeros, size);
}

/* Starts the ZIP64 field if it has `size` > 0 bytes. The sizes come first in it. */
static void put_wide(struct buffer *text, const struct pt_member *entry, size_t size)
{
    if (size) {
        buffer_u16(text, ZIP_EXTRA_64);
        buffer_u16(text, (uint16_t)size);
    }
    for (size_t done = 0; done < sizes_extra_size(entry); done += 8)
        buffer_u64(text, entry->size);
}

/* The caller adds the data. */
static void put_local_header(struct file_layout *layout, struct pt_member *entries, size_t index,
                             const char *name, uint64_t size)
{
    struct pt_member *entry = &entries[index];
    struct buffer *text = &layout->text;

    *entry = (struct pt_member){.header = layout_size(layout), .size = size};
    snprintf(entry->name, sizeof entry->name, "archive/%s", name);
    size_t wide = sizes_extra_size(entry);
    uint64_t extra = entry->header + ZIP_LOCAL_SIZE + strlen(entry->name);
    uint64_t padding = extra + (wide ? EXTRA_HEADER_SIZE + wide : 0) + EXTRA_HEADER_SIZE;
    entry->data = round_up(padding, ALIGNMENT);
    buffer_u32(text, ZIP_LOCAL);
    put_fields(layout, entry, index, entry->data - extra);
    text_put(text, entry->name);
    put_wide(text, entry, wide);
    buffer_u16(text, ZIP_EXTRA_PADDING);
    buffer_u16(text, (uint16_t)(entry->data - padding));
    put_zeros(text, entry->data - padding);
}

static void put_note(struct file_layout *layout, struct pt_member *entries, size_t index,
                     const char *name, const char *note)
{
    put_local_header(layout, entries, index, name, strlen(note));
    text_put(&layout->text, note);
}

static void put_entry(struct file_layout *layout, const struct pt_member *entry, size_t index)
{
    struct buffer *text = &layout->text;
    size_t wide = sizes_extra_size(entry) + (is_wide(entry->header) ? 8 : 0);

    buffer_u32(text, ZIP_ENTRY);
    buffer_u16(text, VERSION_64);
    put_fields(layout, entry, index, wide ? EXTRA_HEADER_SIZE + wide : 0);
    put_zeros(text, 10); /* Comment, disk and attributes. */
    buffer_u32(text, narrowed(entry->header));
    text_put(text, entry->name);
    put_wide(text, entry, wide);
    if (is_wide(entry->header))
        buffer_u64(text, entry->header);
}

static void put_directory(struct file_layout *layout, const struct pt_member *entries, size_t count)
{
    struct buffer *text = &layout->text;
    uint64_t start = layout_size(layout);

    for (size_t i = 0; i < count; i++)
        put_entry(layout, &entries[i], i);
    uint64_t end = layout_size(layout);
    buffer_u32(text, ZIP_END64);
    buffer_u64(text, ZIP_END64_SIZE - 12);
    buffer_u16(text, VERSION_64);
    buffer_u16(text, VERSION_64);
    put_zeros(text, 8); /* Disks. */
    buffer_u64(text, count);
    buffer_u64(text, count);
    buffer_u64(text, end - start);
    buffer_u64(text, start);

    buffer_u32(text, ZIP_LOCATOR);
    buffer_u32(text, 0);
    buffer_u64(text, end);
    buffer_u32(text, 1);

    buffer_u32(text, ZIP_END);
    put_zeros(text, 4);
    buffer_u16(text, (uint16_t)min_u64(count, UINT16_MAX));
    buffer_u16(text, (uint16_t)min_u64(count, UINT16_MAX));
    buffer_u32(text, narrowed(end - start));
    buffer_u32(text, narrowed(start));
    buffer_u16(text, 0);
}

static int put_zip(struct file_layout *layout, const struct file_layout *pickle,
                   const struct pt_storages *storages)
{
    struct pt_member *entries = calloc(storages->count + 3, sizeof *entries);
    size_t count = 0;
    char name[32];

    if (!entries)
        return fail_memory();
    put_local_header(layout, entries, count++, "data.pkl", layout_size(pickle));
    layout_append(layout, pickle);
    put_note(layout, entries, count++, "byteorder", "little");
    for (size_t i = 0; i < storages->count; i++) {
        snprintf(name, sizeof name, "data/%zu", i);
        put_local_header(layout, entries, count++, name, elements_size(&storages->contents[i]));
        layout_add_elements(layout, &storages->contents[i]);
    }
    put_note(layout, entries, count++, "version", "3\n");
    put_directory(layout, entries, count);
    free(entries);
    return 0;
}

int layout_pt(struct file_layout *layout, const struct graph *graph, const struct item *item,
              enum target_cast cast)
{
    struct pt_storages storages = {0};
    struct file_layout pickle = {0};
    int error = pt_pickle_write(item->value, cast, &pickle, &storages);

    (void)graph;
    if (!error)
        error = put_zip(layout, &pickle, &storages);
    layout_free(&pickle);
    storages_free(&storages);
    return error;
}
