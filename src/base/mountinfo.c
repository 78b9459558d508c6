#include "base/mountinfo.h"

#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>

typedef bool mount_test(const struct mount_entry *entry, const char *wanted);

static bool is_octal(char c)
{
    return c >= '0' && c <= '7';
}

/* Copies a field, in which the kernel wrote spaces and the like as \ooo. */
static void field_copy(char *to, size_t capacity, const char *field)
{
    size_t size = 0;

    for (; *field && size + 1 < capacity; size++) {
        if (field[0] == '\\' && is_octal(field[1]) && is_octal(field[2]) && is_octal(field[3])) {
            to[size] = (char)((field[1] - '0') << 6 | (field[2] - '0') << 3 | (field[3] - '0'));
            field += 4;
        } else {
            to[size] = *field++;
        }
    }
    to[size] = '\0';
}

/* ID PARENT DEVICE ROOT FOLDER OPTIONS [TAG...] - TYPE SOURCE OPTIONS */
static bool entry_parse(char *line, struct mount_entry *entry)
{
    char *rest = strstr(line, " - "), *fields[5];

    if (!rest)
        return false;
    rest += strlen(" - ");
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        fields[i] = strsep(&line, " ");
    const char *type = strsep(&rest, " "), *source = strsep(&rest, " ");
    if (!line || !rest)
        return false;
    field_copy(entry->device, sizeof entry->device, fields[2]);
    field_copy(entry->folder, sizeof entry->folder, fields[4]);
    field_copy(entry->source, sizeof entry->source, source);
    entry->is_epochfs = strcmp(type, "fuse.epochfs") == 0;
    entry->read_only = strncmp(rest, "ro", 2) == 0;
    return true;
}

static bool find_last(mount_test *test, const char *wanted, struct mount_entry *result)
{
    FILE *table = fopen("/proc/self/mountinfo", "re");
    struct mount_entry entry;
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;

    if (!table)
        return false;
    while (getline(&line, &capacity, table) > 0) {
        if (entry_parse(line, &entry) && test(&entry, wanted)) {
            *result = entry;
            found = true;
        }
    }
    free(line);
    fclose(table);
    return found;
}

static bool is_at(const struct mount_entry *entry, const char *folder)
{
    return strcmp(entry->folder, folder) == 0;
}

static bool is_writer_of(const struct mount_entry *entry, const char *archive)
{
    return entry->is_epochfs && !entry->read_only && strcmp(entry->source, archive) == 0;
}

bool mounts_find_folder(const char *folder, struct mount_entry *entry)
{
    return find_last(is_at, folder, entry);
}

bool mounts_find_writer(const char *path, struct mount_entry *entry)
{
    char archive[PATH_MAX];

    return realpath(path, archive) && find_last(is_writer_of, archive, entry);
}
