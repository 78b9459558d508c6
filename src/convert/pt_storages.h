/* Decides which storages a converted .pt has. Tensors that touch or overlap share one, so ties are
 * kept, and what no tensor uses is left out. A zeroed struct is empty. */
#pragma once

#include "convert/elements.h"

/* The part of an original storage that one tensor needs. */
struct storage_use {
    const struct tensor *tensor; /* NULL if it needs the storage as it is. */
    const struct storage *storage;
    const struct dtype *from, *to;
    bool untyped;        /* Its storage is counted in bytes. */
    uint64_t start, end; /* In bytes. */

    /* Set by storages_assign(). */
    size_t key;      /* The index of its new storage. */
    uint64_t offset; /* Within that storage, in elements. */
    bool gathered;   /* Only its own elements are copied, in row-major order. */
};

struct pt_storages {
    struct storage_use *uses;
    size_t use_count, use_capacity;
    struct elements *contents; /* Of each new storage. */
    size_t count;
};

int storages_add(struct pt_storages *storages, const struct storage_use *use);
int storages_assign(struct pt_storages *storages);
void storages_free(struct pt_storages *storages);
