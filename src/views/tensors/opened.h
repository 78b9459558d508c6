/* The checkpoint, or the part of one, that a node of a view shows, with its file open. Its bytes
 * never change, and prune spares them. */
#pragma once

#include "convert/convert.h"
#include "views/views.h"

struct opened_checkpoint {
    const struct checkpoint *checkpoint;
    const struct item *item;
    struct byte_source source;
    struct span span; /* Where `item` lies in the source as a file of its own. Else it is empty. */
    bool is_record;   /* Its file has other checkpoints too. */

    /* Either the checkpoint lies in a stored file or in shards, and is held in the cache of the
     * views, */
    struct file *stored;
    struct shard_files *shards;
    struct cached_checkpoint *cached;
    /* or it is parsed here from a file that only a view has: a conversion, or one in source/. */
    struct view_file *view;
    struct checkpoint *parsed;
};

enum opened_purpose {
    OPENED_TO_COMPARE, /* A file of several is refused. A conversion stands for its original. */
    OPENED_TO_LOAD,    /* A file of several gives its last complete one. */
};

/* Opens a held node into a zeroed struct, which must be closed even after a failure. -EINVAL, with
 * the cause, if the node is not one checkpoint or a part of one. */
int opened_open(struct views *views, epochfs_node id, enum opened_purpose purpose,
                struct opened_checkpoint *opened);
void opened_close(struct opened_checkpoint *opened);

/* Opens an item at or below `opened->item` as a file, which must be closed first. */
int opened_file(const struct opened_checkpoint *opened, const struct item *item,
                enum epochfs_form form, struct view_file **file);
