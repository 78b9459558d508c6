/* Inside the views: a place is all that is needed to serve one node, and its kind is the code.
 *
 * A place never changes once it has a node, and holds nothing: no file and no cache entry. Folders
 * that follow the tree keep a path's id and look again at every call. Files and opened checkpoints
 * name fixed content. No lock is held while a kind's function runs. */
#ifndef VIEWS_NODE_H
#define VIEWS_NODE_H

#include "base/error.h"
#include "convert/convert.h"
#include "views/key_names.h"
#include "views/memo.h"
#include "views/views.h"

#include <sys/stat.h>

struct views {
    struct tree *tree;
    struct memo_cache checkpoints;
    struct memo_cache tables; /* Apart, so that listings cannot push out one large checkpoint. */
    pthread_mutex_t lock;
    struct map nodes; /* lock */
};

/* Stored bytes. They were a version of `path` when seen, and `lineage` finds them if they move. */
struct content {
    uint64_t path, number, lineage;
};

/* In place of the index of one checkpoint in a file. */
#define WHOLE_FILE UINT64_MAX

struct place {
    const struct kind *kind;
    struct epochfs_stat stat;
    uint64_t path;   /* What a folder or link follows. */
    uint64_t number; /* Of an epoch or a record; where `latest` points; an entry of a pack. */

    struct content content;
    struct content metadata; /* What names the tensors of a .distcp file; else zero. */
    uint64_t index;          /* Which checkpoint of the content. */
    struct span span;        /* A stored file's range. For a checkpoint, zero if it is complete. */
    uint64_t source;         /* The stamp of the recorded source, or 0. */

    const struct place *up; /* The folder of an item. NULL for a checkpoint's root. */
    size_t position;        /* An item's among its siblings. In a pack, the size of its path. */
    struct target target;
};

struct lister {
    epochfs_node folder;
    epochfs_list_fn *each;
    void *context;
};

/* One of `conversion`, `bytes` and `stored` gives the content: the first that is set. */
struct view_file {
    uint64_t size;
    struct conversion *conversion;
    const uint8_t *bytes;
    struct file *stored;
    uint64_t offset; /* In `stored`. */
    struct origin origin;
    void *memo; /* Keeps `bytes`, or what `conversion` reads, alive. */
};

typedef int lookup_fn(struct views *views, const struct place *folder, const char *name,
                      struct place *found);

struct kind {
    lookup_fn *lookup;
    lookup_fn *convertible; /* Finds what a conversion names, where `lookup` would not. */
    int (*list)(struct views *views, const struct place *folder, const struct lister *lister);
    int (*open)(struct views *views, const struct place *place, struct view_file *file);
    int (*readlink)(struct views *views, const struct place *link, char *target, size_t capacity);
};

extern const struct kind history_kind, tensors_kind, run_kind, records_kind;
extern const struct kind stored_kind, several_kind, item_kind, converted_kind;

#define fail_missing() fail_plain(-ENOENT)

/* ---- views.c ---- */

/* The place of a held node, or NULL with the error set. */
const struct place *views_place(struct views *views, epochfs_node node);
int lister_add(const struct lister *lister, const char *name, uint32_t type);
int lister_add_number(const struct lister *lister, uint64_t number);

/* ---- place.c: places for what the tree holds ---- */

/* Makes `place` a folder that whoever may read the file of `stat` may enter. */
void place_as_folder(struct place *place, const struct kind *kind);
/* Makes `place` a plain file with the access of the folder that it was copied from. */
void place_as_file(struct place *place, const struct kind *kind, uint64_t size);
/* A folder that follows a path, with the access of what stands or last stood there. */
int place_following(struct views *views, const struct kind *kind, const struct path_info *path,
                    struct place *place);
/* A version's bytes: all of them, or those of one checkpoint. */
int place_stored(struct views *views, uint64_t path, const struct version_info *version,
                 uint64_t index, struct place *place);
/* A written symbolic link, as it is. */
int place_link(struct views *views, const struct path_info *path, struct place *place);
/* `latest` in `folder`. The target is a number, as name_make() left it. */
void place_latest(const struct place *folder, const char *target, struct place *place);
int link_copy(const char *text, size_t size, char *target, size_t capacity);

/* ---- content.c: reaching stored bytes ---- */

static inline struct content content_of(uint64_t path, const struct version_info *version)
{
    return (struct content){path, version->number, version->lineage};
}

/* Opens content wherever it is now. It may have grown. -ESTALE if it is gone. */
int content_open(struct views *views, const struct content *content, struct version_info *version,
                 struct file **file);
int content_open_source(struct views *views, const struct content *content, uint64_t source,
                        struct file **file);
int content_span(struct views *views, const struct content *content, uint64_t index,
                 struct span *span);
struct reader stored_reader(struct file *file, uint64_t size);
struct origin stored_origin(struct file *file);
/* Calls `each` for every path below `top`, under the tree's lock. Its first result that is not 0
 * ends the walk. With `living`, it leaves out what was deleted. */
int paths_walk(struct tree *tree, uint64_t top, bool living, path_fn *each, void *context);

/* ---- opened.c: checkpoints as folders ---- */

struct parsed {
    struct memo memo;
    struct checkpoint *checkpoint;
};

/* A version, or one checkpoint of it, as a folder. */
int place_opened(struct views *views, uint64_t path, const struct version_info *version,
                 uint64_t index, struct place *place);
/* Holds the checkpoint that a place lies in, and finds the place's item. */
int place_parse(struct views *views, const struct place *place, struct parsed **parsed,
                const struct item **item);
struct digest place_checkpoint_key(const struct place *place, enum memo_type type);
bool name_is_distcp(const char *name);

/* ---- converted.c and recorded.c: what an opened checkpoint offers ---- */

/* Looks `name` up as a conversion of something in `folder`. */
lookup_fn converted_lookup;

/* Each makes its place from that of the checkpoint's root. */
int place_meta(struct views *views, struct place *place);
int place_source(struct views *views, struct place *place);
int place_source_json(struct views *views, struct place *place);

#endif
