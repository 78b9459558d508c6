/* .epochs, .tensors and .history: read-only nodes computed from the tree.
 *
 * The functions behave as their twins in epochfs.h, from any thread. A file's node never changes
 * its content: new content gets a new node. */
#ifndef VIEWS_VIEWS_H
#define VIEWS_VIEWS_H

#include "tree/tree.h"

struct views;
struct view_file;

static inline bool views_own(epochfs_node node)
{
    return node >> 63;
}

/* Whether `name`, in the root, is that of a view. */
bool views_reserved(const char *name);

int views_new(struct tree *tree, struct views **views);
void views_free(struct views *views);

/* `folder` is a view's node, or EPOCHFS_ROOT, where these two know only the three views. */
int views_lookup(struct views *views, epochfs_node folder, const char *name,
                 struct epochfs_stat *stat);
int views_list(struct views *views, epochfs_node folder, epochfs_list_fn *each, void *context);

void views_forget(struct views *views, epochfs_node node, uint64_t count);
int views_getattr(struct views *views, epochfs_node node, struct epochfs_stat *stat);
int views_readlink(struct views *views, epochfs_node node, char *target, size_t capacity);

int view_file_open(struct views *views, epochfs_node node, struct view_file **file);
uint64_t view_file_size(struct view_file *file);
ssize_t view_file_read(struct view_file *file, void *data, size_t size, uint64_t offset);
/* If the file is a range of a stored one, gives that and where the range starts; else NULL. */
struct file *view_file_stored(struct view_file *file, uint64_t *offset);
void view_file_close(struct view_file *file);

/* What a version is called in its path's folder in .history. */
int views_version_name(struct tree *tree, uint64_t path, uint64_t number,
                       char name[EPOCHFS_NAME_MAX + 1]);

#endif
