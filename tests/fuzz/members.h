/* Makes zips of a list of members, so that a fuzzer can change the size of one and keep a valid
 * zip. Each member is its name, a newline, its content, and a line of two dashes. */
#ifndef FUZZ_MEMBERS_H
#define FUZZ_MEMBERS_H

#include "checkpoint.h"

#include "formats/zip/zip.h"

struct listed_member {
    const uint8_t *name, *content;
    size_t name_size, size;
};

/* Takes the next member off a list. */
static inline bool member_take(struct cursor *list, struct listed_member *member)
{
    static const char mark[] = "\n--\n";
    const uint8_t *line = list->left ? memchr(list->data, '\n', list->left) : NULL;

    if (!line)
        return false;
    member->name_size = (size_t)(line - list->data);
    member->name = cursor_take(list, member->name_size + 1);
    const uint8_t *end = memmem(list->data, list->left, mark, strlen(mark));
    member->size = end ? (size_t)(end - list->data) : list->left;
    member->content = line + 1;
    cursor_take(list, member->size + (end ? strlen(mark) : 0));
    return true;
}

/* The fields that a local header shares with a directory entry. */
static inline void fields_put(struct buffer *out, const struct listed_member *member,
                              const char *folder, bool by_torch)
{
    buffer_u32(out, by_torch ? 0x08080000 : 0); /* The version and the flags. */
    buffer_u16(out, ZIP_STORED);
    buffer_u64(out, 0); /* The time and the CRC. */
    buffer_u32(out, (uint32_t)member->size);
    buffer_u32(out, (uint32_t)member->size);
    buffer_u32(out, (uint16_t)(strlen(folder) + member->name_size));
}

static inline void name_put(struct buffer *out, const struct listed_member *member,
                            const char *folder)
{
    buffer_put(out, folder, strlen(folder));
    buffer_put(out, member->name, member->name_size);
}

/* With a `folder` for all names, it has torch's flags and descriptors half of the time. */
static inline void try_members_as_zip(const uint8_t *data, size_t size, const char *folder)
{
    const bool by_torch = *folder && size % 2;
    struct cursor list = cursor_over(data, size);
    struct buffer zip = {0}, directory = {0};
    struct listed_member member;

    while (member_take(&list, &member)) {
        buffer_u32(&directory, ZIP_ENTRY);
        buffer_u16(&directory, 0);
        fields_put(&directory, &member, folder, by_torch);
        buffer_u16(&directory, 0);
        buffer_u64(&directory, 0);
        buffer_u32(&directory, (uint32_t)zip.size);
        name_put(&directory, &member, folder);

        buffer_u32(&zip, ZIP_LOCAL);
        fields_put(&zip, &member, folder, by_torch);
        name_put(&zip, &member, folder);
        buffer_put(&zip, member.content, member.size);
        if (by_torch) {
            buffer_u64(&zip, ZIP_DESCRIPTOR);
            buffer_u64(&zip, (uint64_t)member.size << 32 | member.size);
        }
    }
    const size_t start = zip.size;
    buffer_put(&zip, directory.data, directory.size);
    buffer_u32(&zip, ZIP_END);
    buffer_u64(&zip, 0);
    buffer_u32(&zip, (uint32_t)directory.size);
    buffer_u32(&zip, (uint32_t)start);
    buffer_u16(&zip, 0);
    require(!zip.failed && !directory.failed);
    /* One in eight is torn. */
    try_file(zip.data, size % 16 < 2 ? 1 + hash_64(data, size, 0) % zip.size : zip.size);
    buffer_free(&zip);
    buffer_free(&directory);
}

#endif
