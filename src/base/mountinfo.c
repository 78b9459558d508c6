#include "base/mountinfo.h"

#include "base/hash.h"
#include "base/path.h"
#include "base/url.h"

#define EPOCHFS_TYPE "fuse.epochfs"

/* How well an entry matches what is wanted; 0 if not at all. */
typedef size_t mount_score_fn(const struct mount_entry *entry, const char *wanted);

/* Copies a field, in which the kernel wrote spaces and the like as \ooo. */
static void field_copy(char *to, size_t capacity, const char *field)
{
    size_t size = 0;

    for (; *field && size + 1 < capacity; size++) {
        if (field[0] == '\\' && strspn(field + 1, "01234567") >= 3) {
            to[size] = (char)((field[1] - '0') << 6 | (field[2] - '0') << 3 | (field[3] - '0'));
            field += 4;
        } else {
            to[size] = *field++;
        }
    }
    to[size] = '\0';
}

/* A line of mountinfo:  ID PARENT DEVICE ROOT FOLDER FLAGS [TAG...] - TYPE SOURCE OPTIONS
 * A line of mounts:     SOURCE FOLDER TYPE OPTIONS 0 0 */
static bool entry_parse(char *line, struct mount_entry *entry)
{
    char *rest = strstr(line, " - "), *fields[8];

    for (size_t i = 0; i < (rest ? COUNT_OF(fields) : 4); i++) {
        line = i == 5 ? rest + strlen(" - ") : line;
        if (!(fields[i] = strsep(&line, " \n")))
            return false;
    }
    field_copy(entry->device, sizeof entry->device, rest ? fields[2] : "");
    field_copy(entry->folder, sizeof entry->folder, fields[rest ? 4 : 1]);
    field_copy(entry->type, sizeof entry->type, fields[rest ? 5 : 2]);
    field_copy(entry->source, sizeof entry->source, fields[rest ? 6 : 0]);
    field_copy(entry->options, sizeof entry->options, fields[rest ? 7 : 3]);
    entry->is_subfolder = rest && strcmp(fields[3], "/") != 0;
    entry->read_only = strncmp(entry->options, "ro", 2) == 0;
    return true;
}

/* A note is a symbolic link to the archive, named for the mount's entry. */
static void note_name(const struct mount_entry *entry, char name[NAME_MAX])
{
    uint64_t hash =
        hash_text(entry->device, hash_text(entry->folder, hash_text(entry->options, 0)));

    snprintf(name, NAME_MAX, "/dev/shm/epochfs-mount-%016" PRIx64, hash);
}

/* Anyone can write to that folder, so only a note by the mount's owner counts. */
static void note_read(struct mount_entry *entry)
{
    const char *owner = strstr(entry->options, ",user_id=");
    char name[NAME_MAX];
    struct stat status;

    note_name(entry, name);
    if (!owner || lstat(name, &status) ||
        status.st_uid != strtoul(owner + strlen(",user_id="), NULL, 10))
        return;
    ssize_t size = readlink(name, entry->source, sizeof entry->source - 1);
    if (size < 0)
        return;
    entry->source[size] = '\0';
    snprintf(entry->type, sizeof entry->type, EPOCHFS_TYPE);
}

/* Of entries that match equally well the last one wins, since it is mounted over the others. */
static bool find_best(mount_score_fn *score_of, const char *wanted, struct mount_entry *result)
{
    FILE *table = fopen("/proc/self/mountinfo", "re");
    struct mount_entry entry;
    char *line = NULL;
    size_t capacity = 0, best = 0;

    if (!table && !(table = fopen("/proc/self/mounts", "re")))
        return false;
    while (getline(&line, &capacity, table) > 0) {
        if (!entry_parse(line, &entry))
            continue;
        if (mountinfo_is_nameless(&entry))
            note_read(&entry);
        size_t score = score_of(&entry, wanted);
        if (score && score >= best) {
            *result = entry;
            best = score;
        }
    }
    free(line);
    fclose(table);
    return best > 0;
}

static size_t score_holder(const struct mount_entry *entry, const char *path)
{
    return path_within(path, entry->folder) ? strlen(entry->folder) : 0;
}

static size_t score_writer(const struct mount_entry *entry, const char *archive)
{
    return strcmp(entry->type, EPOCHFS_TYPE) == 0 && !entry->read_only && !entry->is_subfolder &&
           strcmp(entry->source, archive) == 0;
}

/* Every entry scores, which tells a table without the device from one that cannot be read. */
static size_t score_device(const struct mount_entry *entry, const char *device)
{
    return 1 + (strcmp(entry->device, device) == 0);
}

bool mountinfo_holder_of(const char *path, struct mount_entry *entry)
{
    return find_best(score_holder, path, entry);
}

bool mountinfo_epochfs_at(const char *folder, struct mount_entry *entry)
{
    return mountinfo_holder_of(folder, entry) && strcmp(entry->folder, folder) == 0 &&
           strcmp(entry->type, EPOCHFS_TYPE) == 0;
}

bool mountinfo_writer_of(const char *path, struct mount_entry *entry)
{
    char archive[PATH_MAX];

    if (path_is_url(path))
        return find_best(score_writer, path, entry);
    return realpath(path, archive) && find_best(score_writer, archive, entry);
}

bool mountinfo_is_gone(const struct mount_entry *entry)
{
    struct mount_entry best;

    return find_best(score_device, entry->device, &best) && strcmp(best.device, entry->device) != 0;
}

bool mountinfo_is_nameless(const struct mount_entry *entry)
{
    return strcmp(entry->type, "fuse") == 0 && strcmp(entry->source, "none") == 0;
}

int mountinfo_note_add(const struct mount_entry *entry, const char *archive)
{
    char name[NAME_MAX];

    note_name(entry, name);
    return symlink(archive, name) ? fail(-EIO, "cannot make %s: %s", name, error_name(errno)) : 0;
}

void mountinfo_note_remove(const struct mount_entry *entry)
{
    char name[NAME_MAX];

    note_name(entry, name);
    unlink(name);
}
