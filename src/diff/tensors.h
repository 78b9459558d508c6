/* Comparing the tensors of two checkpoints, in bounded memory and across formats. */
#ifndef DIFF_TENSORS_H
#define DIFF_TENSORS_H

#include "convert/convert.h"
#include "views/views.h"

/* A checkpoint, or a part of one, with its file open. A zeroed subject is closed. */
struct subject {
    const struct checkpoint *checkpoint;
    const struct item *item;
    struct origin origin;
    struct file *stored; /* What `origin` reads, unless that is `made`. */

    void *parsed;           /* Holds a checkpoint from the cache. */
    struct view_file *made; /* A cast or a file of source/, which exists only when read. */
    struct checkpoint *own; /* Parsed from `made`. */
};

/* -EINVAL, with the cause, if the held node is not one checkpoint or a part of one. Close the
 * subject also after a failure. */
int subject_open(struct views *views, epochfs_node node, struct subject *subject);
void subject_close(struct subject *subject);

/* Sets the change, the distances and the counts for a tensor of each subject. */
int compare_tensors(const struct subject subjects[2], const struct item *const tensors[2],
                    struct epochfs_difference *difference);

#endif
