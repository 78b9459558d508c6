/* Places for written files, folders and links, and the attributes that the views give them.
 *
 * A view shows the owner, mode and time of what it is made from, write permission included: it
 * grants no more than that does, and a copy of it is an ordinary file. */
#include "views/node.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void place_reshape(struct place *place, const struct kind *kind, uint32_t mode,
                          uint64_t size)
{
    place->kind = kind;
    place->stat.mode = mode;
    place->stat.size = place->stat.allocated = size;
    place->stat.links = 1;
}

void place_as_folder(struct place *place, const struct kind *kind)
{
    uint32_t readers = place->stat.mode & 0444;

    place_reshape(place, kind, S_IFDIR | (place->stat.mode & 0666) | S_IWUSR | readers >> 2, 0);
}

void place_as_file(struct place *place, const struct kind *kind, uint64_t size)
{
    place_reshape(place, kind, S_IFREG | (place->stat.mode & 0666), size);
}

static struct epochfs_stat version_stat(const struct version_info *version)
{
    return (struct epochfs_stat){
        .size = version->size,
        .allocated = version->allocated,
        .mode = S_IFREG | (version->mode & 0777),
        .links = 1,
        .uid = version->uid,
        .gid = version->gid,
        .atime = version->mtime,
        .mtime = version->mtime,
        .ctime = version->mtime,
    };
}

static int take_first_version(void *context, const struct version_info *version)
{
    *(struct epochfs_stat *)context = version_stat(version);
    return 1;
}

static int take_first_with_versions(void *context, const struct path_info *path)
{
    *(uint64_t *)context = path->id;
    return path->versions > 0;
}

/* The mode of a deleted folder is not kept, so it goes to the owner of a file that was in it. */
static int deleted_folder_stat(struct views *views, uint64_t path, struct epochfs_stat *stat)
{
    uint64_t file;
    int result = paths_walk(views->tree, path, false, take_first_with_versions, &file);

    *stat = (struct epochfs_stat){.uid = geteuid(), .gid = getegid()};
    if (result > 0)
        result = path_versions(views->tree, file, take_first_version, stat);
    stat->mode = S_IFDIR | S_IRWXU;
    return result < 0 ? result : 0;
}

int place_following(struct views *views, const struct kind *kind, const struct path_info *path,
                    struct place *place)
{
    int result = 0;

    *place = (struct place){.path = path->id};
    if (S_ISDIR(path->mode))
        result = tree_getattr(views->tree, path->ino, &place->stat);
    else if (path->has_current)
        place->stat = version_stat(&path->current);
    else if (path->versions)
        result = path_versions(views->tree, path->id, take_first_version, &place->stat);
    else
        result = deleted_folder_stat(views, path->id, &place->stat);
    place->stat.flags = 0;
    if (S_ISDIR(place->stat.mode))
        place_reshape(place, kind, S_IFDIR | (place->stat.mode & 0777), 0);
    else
        place_as_folder(place, kind);
    return result < 0 ? result : 0;
}

static int stored_open(struct views *views, const struct place *place, struct view_file *file)
{
    struct version_info version;

    file->offset = place->span.offset;
    return content_open(views, &place->content, &version, &file->stored);
}

const struct kind stored_kind = {.open = stored_open};

int place_stored(struct views *views, uint64_t path, const struct version_info *version,
                 uint64_t index, struct place *place)
{
    struct span span = {.length = version->size, .complete = !version->incomplete};

    *place = (struct place){.kind = &stored_kind,
                            .stat = version_stat(version),
                            .content = content_of(path, version),
                            .index = version->checkpoints == 1 ? 0 : index};
    if (index != WHOLE_FILE && version->checkpoints > 1) {
        int error = content_span(views, &place->content, index, &span);
        if (error)
            return error;
        place->stat.size = place->stat.allocated = span.length;
    }
    place->span = (struct span){.offset = span.offset, .length = span.length};
    place->stat.flags = span.complete ? 0 : EPOCHFS_INCOMPLETE;
    return 0;
}

int link_copy(const char *text, size_t size, char *target, size_t capacity)
{
    if (size >= capacity)
        return fail(-ERANGE, "a link's target needs %zu bytes", size + 1);
    memcpy(target, text, size);
    target[size] = '\0';
    return 0;
}

static int written_readlink(struct views *views, const struct place *link, char *target,
                            size_t capacity)
{
    return tree_readlink(views->tree, link->number, target, capacity);
}

int place_link(struct views *views, const struct path_info *path, struct place *place)
{
    static const struct kind kind = {.readlink = written_readlink};

    *place = (struct place){.kind = &kind, .number = path->ino};
    int error = tree_getattr(views->tree, path->ino, &place->stat);
    place->stat.flags = 0;
    place->stat.links = 1;
    return error;
}

static int latest_readlink(struct views *views, const struct place *link, char *target,
                           size_t capacity)
{
    char text[NAME_SIZE];

    (void)views;
    snprintf(text, sizeof text, "%" PRIu64, link->number);
    if (link->position)
        snprintf(text, sizeof text, "%" PRIu64 "%%~%zu", link->number, link->position);
    return link_copy(text, strlen(text), target, capacity);
}

void place_latest(const struct place *folder, const char *target, struct place *place)
{
    static const struct kind kind = {.readlink = latest_readlink};
    char *end;

    *place = (struct place){.stat = folder->stat, .number = strtoull(target, &end, 10)};
    if (*end)
        place->position = strtoul(end + strlen("%~"), NULL, 10);
    place_reshape(place, &kind, S_IFLNK | 0777, strlen(target));
}
