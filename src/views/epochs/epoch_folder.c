/* The folder of one epoch, and the folders inside it: each file as written, and opened beside it.
 *
 * Names are given out in order of right: those that were written, then those with the number taken
 * out, then those of opened checkpoints. */
#include "views/epochs/epochs.h"

#include <stdio.h>
#include <stdlib.h>

struct member {
    uint64_t path;
    uint32_t type;
    bool checkpoint; /* A file that also opens. */
    bool opened;     /* The folder that such a file opens as. */
    char name[];
};

struct members {
    struct memo memo;
    struct member **all;
    size_t count, capacity;
    struct map by_name;
};

static uint64_t name_hash(const char *name)
{
    return hash_64(name, strlen(name), 0);
}

static const struct member *members_find(const struct members *members, const char *name)
{
    const struct member *member;
    size_t step = 0;

    while ((member = map_find(&members->by_name, name_hash(name), &step)))
        if (!strcmp(member->name, name))
            break;
    return member;
}

static int members_have(const void *members, const char *name)
{
    return members_find(members, name) != NULL;
}

static int members_add(struct members *members, const struct member *fields, const char *wanted)
{
    char name[NAME_SIZE];

    name_make(wanted, members_have, members, name);
    if (array_reserve(&members->all, &members->capacity, members->count + 1, sizeof(void *)))
        return -ENOMEM;
    size_t size = strlen(name) + 1;
    struct member *member = malloc(sizeof *member + size);
    if (!member)
        return fail_memory();
    *member = *fields;
    memcpy(member->name, name, size);
    members->all[members->count++] = member;
    members->memo.bytes += sizeof *member + size + 8 * sizeof(void *);
    return map_add(&members->by_name, name_hash(name), member);
}

static void members_clear(struct members *members)
{
    for (size_t i = 0; i < members->count; i++)
        free(members->all[i]);
    free(members->all);
    map_free(&members->by_name);
}

static void members_destroy(struct memo *memo)
{
    members_clear((struct members *)memo);
    free(memo);
}

static int members_add_path(void *members, const struct path_info *path)
{
    struct member member = {.path = path->id,
                            .type = path->mode & S_IFMT,
                            .checkpoint = path->has_current && path->current.checkpoints};

    if (!S_ISDIR(path->mode) && !S_ISLNK(path->mode) && !path->has_current)
        return 0;
    return members_add(members, &member, path->name);
}

/* The name of a numbered file with its number taken out. Folders keep theirs. */
static void part_short_name(const struct member *part, char name[NAME_SIZE])
{
    uint64_t epoch;

    if (part->type != S_IFREG || !name_epoch(part->name, true, &epoch, name))
        snprintf(name, NAME_SIZE, "%s", part->name);
}

/* A part gets its short name unless anything else has that name or wants it. */
static int members_add_parts(struct members *members, const struct members *parts)
{
    struct members wanted = {0}, wanted_twice = {0};
    char name[NAME_SIZE];
    int error = 0;

    for (size_t i = 0; i < parts->count && !error; i++) {
        part_short_name(parts->all[i], name);
        struct members *wishes = members_find(&wanted, name) ? &wanted_twice : &wanted;
        if (!members_find(wishes, name))
            error = members_add(wishes, parts->all[i], name);
    }
    for (size_t i = 0; i < parts->count && !error; i++) {
        part_short_name(parts->all[i], name);
        bool contested = members_find(&wanted_twice, name) || members_find(members, name) ||
                         members_find(parts, name);
        error = members_add(members, parts->all[i], contested ? parts->all[i]->name : name);
    }
    members_clear(&wanted);
    members_clear(&wanted_twice);
    return error;
}

/* The one folder among the parts, whose contents are then the epoch's; else 0. */
static uint64_t epoch_folder(struct tree *tree, struct epoch epoch, struct path_info *folder)
{
    struct path_info part;
    size_t folders = 0;

    for (size_t i = 0; i < epoch.count; i++)
        if (!path_get(tree, epoch.parts[i].path, &part) && S_ISDIR(part.mode) && !folders++)
            *folder = part;
    return folders == 1 ? folder->id : 0;
}

static int members_fill_epoch(struct views *views, const struct place *place,
                              struct members *members)
{
    struct members parts = {0};
    struct path_info path;
    struct run *run;
    int error = run_get(views, place->path, &run);

    if (error)
        return error;
    struct epoch epoch = run_epoch(run, place->number);
    uint64_t folder = epoch_folder(views->tree, epoch, &path);
    if (folder)
        error = path_list(views->tree, folder, members_add_path, members);
    for (size_t i = 0; i < epoch.count && !error; i++)
        if (epoch.parts[i].path != folder && !path_get(views->tree, epoch.parts[i].path, &path))
            error = members_add_path(&parts, &path);
    if (!error)
        error = members_add_parts(members, &parts);
    members_clear(&parts);
    memo_release(run);
    return error;
}

void name_opened(const char *file, char wanted[NAME_SIZE])
{
    snprintf(wanted, NAME_SIZE, "%.*s", (int)(name_extension(file) - file), file);
}

static int member_compare(const void *first, const void *second)
{
    return strcmp((*(struct member *const *)first)->name, (*(struct member *const *)second)->name);
}

/* In order of name, so that the same files always open under the same names. */
static int members_add_opened(struct members *members)
{
    size_t written = members->count;
    char wanted[NAME_SIZE];
    int error = 0;

    if (written)
        qsort(members->all, written, sizeof(void *), member_compare);
    for (size_t i = 0; i < written && !error; i++) {
        const struct member *file = members->all[i];
        struct member opened = {.path = file->path, .type = S_IFDIR, .opened = true};
        name_opened(file->name, wanted);
        if (file->checkpoint && file->name[0] != '.')
            error = members_add(members, &opened, wanted);
    }
    return error;
}

static const struct kind epoch_kind, inner_kind;

static int members_get(struct views *views, const struct place *place, struct members **found)
{
    bool is_epoch = place->kind == &epoch_kind;
    struct digest key = MEMO_KEY(MEMO_MEMBERS, place->path, is_epoch, place->number);
    struct path_info folder;
    int error = path_get(views->tree, place->path, &folder);

    if (error)
        return error;
    *found = memo_find(&views->tables, key, folder.generation);
    if (*found)
        return 0;
    struct members *members = calloc(1, sizeof *members);
    if (!members)
        return fail_memory();
    members->memo.destroy = members_destroy;
    members->memo.bytes = KIB;
    error = is_epoch ? members_fill_epoch(views, place, members)
                     : path_list(views->tree, place->path, members_add_path, members);
    if (!error)
        error = members_add_opened(members);
    if (error) {
        members_destroy(&members->memo);
        return error;
    }
    memo_keep(&views->tables, key, folder.generation, &members->memo);
    *found = members;
    return 0;
}

static int place_member(struct views *views, const struct member *member, struct place *place)
{
    struct path_info path;
    int error = path_get(views->tree, member->path, &path);

    if (error)
        return error;
    if (member->opened)
        return path.has_current && path.current.checkpoints
                   ? place_opened(views, path.id, &path.current, WHOLE_FILE, place)
                   : fail_missing();
    if (S_ISDIR(path.mode))
        return place_following(views, &inner_kind, &path, place);
    if (S_ISLNK(path.mode))
        return place_link(views, &path, place);
    return path.has_current ? place_stored(views, path.id, &path.current, WHOLE_FILE, place)
                            : fail_missing();
}

static int members_lookup(struct views *views, const struct place *folder, const char *name,
                          struct place *found)
{
    struct members *members;
    int error = members_get(views, folder, &members);

    if (error)
        return error;
    const struct member *member = members_find(members, name);
    error = member ? place_member(views, member, found) : fail_missing();
    memo_release(members);
    return error;
}

static int members_list(struct views *views, const struct place *folder,
                        const struct lister *lister)
{
    struct members *members;
    int result = members_get(views, folder, &members);

    if (result)
        return result;
    for (size_t i = 0; i < members->count && !result; i++)
        result = lister_add(lister, members->all[i]->name, members->all[i]->type);
    memo_release(members);
    return result;
}

static const struct kind epoch_kind = {.lookup = members_lookup, .list = members_list};
static const struct kind inner_kind = {.lookup = members_lookup, .list = members_list};

int place_epoch(struct views *views, const struct place *folder, struct epoch epoch,
                struct place *place)
{
    struct path_info path;
    int error;

    if (!epoch.count)
        return fail_missing();
    if (epoch_folder(views->tree, epoch, &path)) {
        error = place_following(views, &epoch_kind, &path, place);
    } else {
        *place = (struct place){.kind = &epoch_kind, .stat = folder->stat};
        error = path_get(views->tree, epoch.parts[epoch.count - 1].path, &path);
        if (!error && path.has_current)
            place->stat.atime = place->stat.mtime = place->stat.ctime = path.current.mtime;
    }
    place->path = folder->path;
    place->number = epoch.parts[0].epoch;
    return error;
}
