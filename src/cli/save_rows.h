/* The saves of an archive, kept for the commands that lay them out in columns. */
#pragma once

#include "base/buffer.h"

#include <epochfs.h>

struct save_row {
    struct epochfs_save_info info; /* Its paths and its label are gone. */
    char *label;                   /* What the user called it, from the root. */
};

struct save_rows {
    struct save_row *all;
    size_t count, capacity;
};

/* An epochfs_save_info_fn whose context is a zeroed struct save_rows. */
int save_rows_add(void *rows, const struct epochfs_save_info *info);
void save_rows_free(struct save_rows *rows);
