/* References to stored versions, which still open after their file was renamed or overwritten.
 *
 * A reference keeps nothing alive. Once its bytes are pruned, opening it gives -ESTALE. */
#pragma once

#include "base/buffer.h"
#include "checkpoint/byte_source.h"
#include "tree/tree.h"

/* Bytes that were version `number` of `path` when seen. `lineage` finds them if they have moved. */
struct version_ref {
    uint64_t path, number, lineage;
    uint64_t source; /* If not 0, the bytes are the recorded source with this stamp instead. */
};

static inline struct version_ref version_ref_of(uint64_t path, const struct version_info *version)
{
    return (struct version_ref){path, version->number, version->lineage, 0};
}

/* The file may have grown by appends. `version`, if given, describes what was opened. */
int version_ref_open(struct tree *tree, const struct version_ref *ref, struct version_info *version,
                     struct file **file);
/* Where checkpoint number `index` lies in the version. */
int version_ref_span(struct tree *tree, const struct version_ref *ref, uint64_t index,
                     struct span *span);

/* Counts the checkpoints of a version up to the last one that is complete and closed. */
int version_count_ready(struct tree *tree, uint64_t path, const struct version_info *version,
                        uint64_t *count);
/* The lowest-numbered version of a path that is current or was retired after `moment`; or with 0
 * for that, the current one. -ENOENT if there is none. */
int path_version_at(struct tree *tree, const struct path_info *path, int64_t moment,
                    struct version_info *version);

/* Reads exactly `size` bytes of a struct file. It fetches ahead no further than `horizon`. */
int stored_read(void *file, void *data, size_t size, uint64_t offset, uint64_t horizon);
int stored_lend(struct file *file, void *data, size_t size, uint64_t offset, uint64_t horizon,
                struct loan *loan);
/* An open version as input for the parsers, which see its first `size` bytes, or the converters. */
struct byte_source stored_source(struct file *file, uint64_t size);

struct version_set {
    struct listed_version {
        uint64_t path, number, stamp;
    } * all;
    size_t count, capacity;
};

/* Path ids or version numbers, which a callback of the tree collects for use after the lock. */
struct id_list {
    uint64_t *ids;
    size_t count, capacity;
};

int id_list_add(struct id_list *list, uint64_t id);
path_fn id_list_add_path;
/* Sorts the list and drops what is in it twice. */
void id_list_sort(struct id_list *list);

/* Whether a folder stands at the path, or nothing does and one did. */
static inline bool path_holds_files(const struct path_info *path)
{
    return path->ino ? S_ISDIR(path->mode) : path->has_children;
}

/* Calls `each` for every path below `top`, under the tree's lock, until a result is not 0, and
 * returns that result. `skip_deleted` leaves out the paths at which nothing stands now. */
int paths_walk(struct tree *tree, uint64_t top, bool skip_deleted, path_fn *each, void *context);
