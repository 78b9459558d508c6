#include "model.h"

#include "tree/private.h"

#include <fcntl.h>
#include <stdio.h>

const char *const folder_names[FOLDERS] = {"", "run", "old"};
const char *const file_names[NAMES] = {"last.safetensors", "save.tmp", "log.txt"};

static size_t name_index(const char *const *names, size_t count, const char *name)
{
    size_t i = 0;

    while (i < count && strcmp(names[i], name) != 0)
        i++;
    return i;
}

/* A current file is read as users read it, and a retired one as .history does. */
static ssize_t version_read(struct epochfs *fs, uint64_t ino, const struct saved *saved, void *data)
{
    struct file *file;

    int error = ino ? file_open(fs->tree, ino, O_RDONLY, &file)
                    : file_open_version(fs->tree, saved->path, saved->number, NULL, &file);
    if (error)
        return error;
    ssize_t count = file_read(file, data, BYTES_MAX, 0, UINT64_MAX);
    file_abandon(file);
    return count;
}

static int version_note(void *context, const struct version_info *info)
{
    struct slot *slot = context;

    if (slot->count == VERSIONS_MAX)
        return 1;
    slot->versions[slot->count++] =
        (struct saved){.number = info->number, .size = info->size, .lineage = info->lineage};
    return 0;
}

/* Returns false if no step could have made what is there. */
static bool slot_read(struct epochfs *fs, const struct path *path, struct slot *slot)
{
    static uint8_t bytes[BYTES_MAX];

    slot->exists = path->inode;
    slot->next = path->next;
    if (path_versions(fs->tree, path->id, version_note, slot) || slot->exists > slot->count)
        return false;
    for (size_t i = 0; i < slot->count; i++) {
        struct saved *saved = &slot->versions[i];
        saved->path = path->id;
        ssize_t count = version_read(fs, path->inode && i + 1 == slot->count ? path->inode->ino : 0,
                                     saved, bytes);
        saved->error = count < 0 ? (int)count : 0;
        saved->hash = count < 0 ? 0 : hash_64(bytes, (size_t)count, 0);
    }
    return true;
}

/* Only the caller changes the tree, so it is walked without the lock. */
void model_read(struct epochfs *fs, struct model *model)
{
    const struct path *root = fs->tree->names->root;

    *model = (struct model){.folders = {true}};
    for (const struct path *path = root; (path = path_after(path, root));) {
        size_t as_folder = name_index(folder_names, FOLDERS, path->name);
        size_t folder = name_index(folder_names, FOLDERS, path->parent->name);
        size_t name = name_index(file_names, NAMES, path->name);
        if (as_folder < FOLDERS && path->parent == root)
            model->folders[as_folder] = path_is_folder(path);
        else if (folder == FOLDERS || name == NAMES ||
                 !slot_read(fs, path, &model->slots[folder * NAMES + name]))
            model->strays++;
    }
}

static bool slot_matches(const struct slot *shown, const struct slot *wanted, bool lenient)
{
    if (shown->exists != wanted->exists || shown->count != wanted->count ||
        shown->next != wanted->next)
        return false;
    for (size_t i = 0; i < shown->count; i++) {
        const struct saved *a = &shown->versions[i], *b = &wanted->versions[i];
        if (a->number != b->number || a->size != b->size ||
            (a->error ? !lenient : a->hash != b->hash))
            return false;
    }
    return true;
}

bool model_matches(const struct model *shown, const struct model *wanted, bool lenient)
{
    for (size_t i = 0; i < SLOTS; i++)
        if (!slot_matches(&shown->slots[i], &wanted->slots[i], lenient))
            return false;
    return !shown->strays && !memcmp(shown->folders, wanted->folders, sizeof shown->folders);
}

int model_error(const struct model *model)
{
    for (const struct slot *slot = model->slots; slot < model->slots + SLOTS; slot++)
        for (size_t i = 0; i < slot->count; i++)
            if (slot->versions[i].error)
                return slot->versions[i].error;
    return 0;
}

size_t model_unreadable(const struct model *model)
{
    size_t count = 0;

    for (const struct slot *slot = model->slots; slot < model->slots + SLOTS; slot++)
        for (size_t i = 0; i < slot->count; i++)
            count += slot->versions[i].error != 0;
    return count;
}

void model_print(const char *title, const struct model *model)
{
    fprintf(stderr, "%s, with %zu strays:\n", title, model->strays);
    for (size_t i = 0; i < SLOTS; i++) {
        const struct slot *slot = &model->slots[i];
        if (i % NAMES == 0 && model->folders[i / NAMES])
            fprintf(stderr, "  %s/\n", folder_names[i / NAMES]);
        for (const struct saved *at = slot->versions; at < slot->versions + slot->count; at++)
            fprintf(stderr,
                    "  %s/%s%s, %" PRIu64 " of %" PRIu64 ": %" PRIu64 " bytes, %" PRIx64 " %s\n",
                    folder_names[i / NAMES], file_names[i % NAMES], slot->exists ? "" : " (gone)",
                    at->number, slot->next, at->size, at->hash,
                    at->error ? error_name(-at->error) : "");
    }
}
