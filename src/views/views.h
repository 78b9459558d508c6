/* The views .epochs, .tensors and .history: read-only nodes that are computed from the tree.
 *
 * Each function behaves like the one of the same name in epochfs.h, and any thread may call it. The
 * content of a file's node never changes: new content gets a new node. */
#pragma once

#include "tree/tree.h"

struct audit_finding;
struct save_place;
struct saves;
struct views;
struct view_file;

/* Whether a node belongs to a view. The tree's inode numbers never have the top bit set. */
static inline bool views_own(epochfs_node node)
{
    return node >> 63;
}

/* Whether `name`, in the root, is that of a view. */
bool views_reserved(const char *name);

int views_new(struct tree *tree, struct views **views);
void views_free(struct views *views);

/* `folder` is a node of a view, or EPOCHFS_ROOT, in which these two see only the three views. */
int views_lookup(struct views *views, epochfs_node folder, const char *name,
                 struct epochfs_stat *stat);
int views_list(struct views *views, epochfs_node folder, epochfs_list_fn *each, void *context);

void views_forget(struct views *views, epochfs_node id, uint64_t count);
int views_getattr(struct views *views, epochfs_node id, struct epochfs_stat *stat);
int views_readlink(struct views *views, epochfs_node id, char *target, size_t capacity);

int view_file_open(struct views *views, epochfs_node id, struct view_file **file);
uint64_t view_file_size(struct view_file *file);
/* Reads, and as file_lend() does, lends what it can if `loan` is given. */
ssize_t view_file_lend(struct view_file *file, void *data, size_t size, uint64_t offset,
                       struct loan *loan);
/* If the file is a range of a stored file, gives that file and the range's start. Else NULL. */
struct file *view_file_stored(struct view_file *file, uint64_t *offset);
void view_file_close(struct view_file *file);

/* The module that the views ask about saves. */
struct saves *views_saves(struct views *views);
/* Appends the path of a save's place from the view of its folder. */
int views_place_text(struct views *views, uint64_t folder, unsigned flags,
                     const struct save_place *place, struct buffer *text);

/* The name of a version within its path's folder in .history. */
int views_version_name(struct tree *tree, uint64_t path, uint64_t number,
                       char name[EPOCHFS_NAME_MAX + 1]);
/* Fills in the `history` and `tensors` of a finding's damage, and calls `each` with it. */
int damage_report(struct audit_finding *finding, epochfs_damage_fn *each, void *context);
