#include "source/pack.h"

#include "base/error.h"

#include <epochfs.h>

static void put_string(struct buffer *table, const char *text)
{
    buffer_put(table, text, strlen(text) + 1);
}

static const char *take_string(struct cursor *cursor)
{
    size_t size = cursor->left ? strnlen((const char *)cursor->data, cursor->left) : 0;

    return (const char *)cursor_take(cursor, size + 1);
}

static bool path_stays_inside(const char *path)
{
    if (strlen(path) > PACK_PATH_MAX)
        return false;
    for (;; path++) {
        size_t size = strcspn(path, "/");
        if (size > EPOCHFS_NAME_MAX || (size <= 2 && strspn(path, ".") == size))
            return false;
        path += size;
        if (!*path)
            return true;
    }
}

static int entry_check(const char *path, uint32_t mode, uint64_t size)
{
    uint32_t type = mode & ~0777U;

    if (!path_stays_inside(path))
        return fail(-EINVAL, "'%s' is not a plain relative path", path);
    if (type != S_IFREG && type != S_IFLNK)
        return fail(-EINVAL, "'%s' is neither a file nor a symbolic link", path);
    if (type == S_IFLNK && (!size || size > PACK_PATH_MAX))
        return fail(-EINVAL, "the target of '%s' is empty or too long", path);
    return 0;
}

void pack_put_head(struct buffer *table, const char *const *command, const char *commit)
{
    uint32_t arguments = 0;

    while (command && command[arguments])
        arguments++;
    put_string(table, commit ? commit : "");
    buffer_u32(table, arguments);
    for (uint32_t i = 0; i < arguments; i++)
        put_string(table, command[i]);
}

int pack_put_entry(struct buffer *table, const char *path, uint32_t mode, uint64_t size)
{
    int error = entry_check(path, mode, size);

    if (error)
        return error;
    put_string(table, path);
    buffer_u32(table, mode);
    buffer_u64(table, size);
    return buffer_status(table);
}

static int path_rank(char c)
{
    return c == '/' ? 1 : c ? (uint8_t)c + 1 : 0;
}

int pack_compare(const char *first, const char *second)
{
    for (; *first && *first == *second; first++)
        second++;
    return path_rank(*first) - path_rank(*second);
}

static int entry_compare(const void *first, const void *second)
{
    return pack_compare(((const struct pack_entry *)first)->path,
                        ((const struct pack_entry *)second)->path);
}

static int pack_parse_entries(struct cursor *cursor, uint64_t data_end, struct pack *pack)
{
    uint64_t offset = PACK_MAGIC_SIZE;
    size_t capacity = 0;

    while (cursor->left) {
        struct pack_entry entry = {.path = take_string(cursor), .offset = offset};
        entry.mode = cursor_u32(cursor);
        entry.size = cursor_u64(cursor);
        if (cursor->failed || offset > data_end || entry.size > data_end - offset)
            return fail(-EINVAL, "an entry of the table is cut short or too large");
        int error = entry_check(entry.path, entry.mode, entry.size);
        if (!error)
            error = ARRAY_APPEND(pack->entries, pack->count, capacity, entry);
        if (error)
            return error;
        offset += entry.size;
    }
    if (cursor->failed || offset != data_end)
        return fail(-EINVAL, "the table does not match the data");
    return 0;
}

int pack_parse(const struct buffer *table, uint64_t data_end, struct pack *pack)
{
    struct cursor cursor = cursor_over(table->data, table->size);

    *pack = (struct pack){.commit = take_string(&cursor)};
    pack->arguments = cursor_u32(&cursor);
    pack->command = (const char *)cursor.data;
    for (uint32_t i = 0; i < pack->arguments && !cursor.failed; i++)
        take_string(&cursor);
    int error = pack_parse_entries(&cursor, data_end, pack);
    if (error || !pack->count)
        return error;

    qsort(pack->entries, pack->count, sizeof *pack->entries, entry_compare);
    for (size_t i = 1; i < pack->count; i++) {
        const char *path = pack->entries[i - 1].path, *next = pack->entries[i].path;
        size_t size = strlen(path);
        if (!strncmp(path, next, size) && (!next[size] || next[size] == '/'))
            return fail(-EINVAL, "'%s' is there twice", path);
    }
    return 0;
}
