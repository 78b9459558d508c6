/* The limits on what is opened as a checkpoint. A file beyond them is stored like any other, and
 * its flaw names the limit. epochfs-formats(7) lists them. */
#pragma once

#include "base/util.h"

/* Memory for the objects of one pickle or header. Tensor data does not count. */
#define GRAPH_MEMORY_MAX (256 * MIB)
/* The same for a plain pickle that is being written. Beyond it, the scanner only finds its end. */
#define SCANNED_PICKLE_MEMORY_MAX (32 * MIB)
/* The same for the metadata of a distributed checkpoint, which takes 1.6 KB for each part of a
 * tensor and is freed once that is joined. */
#define METADATA_MEMORY_MAX (1024 * MIB)
/* All graphs together: see budget.h. Beyond the first, parses take turns. Beyond the second, caches
 * drop what they can, and a scanner that has more than the third gives up. */
#define SIDE_BY_SIDE_MEMORY_MAX (64 * MIB)
#define PARSES_MEMORY_MAX GRAPH_MEMORY_MAX
#define SCANNER_MEMORY_MIN (8 * MIB)
/* The pickles and headers of one checkpoint, once inflated. */
#define HEADER_SIZE_MAX (100 * MIB)
/* The plain values in meta.json, with shared ones counted each time that they appear. */
#define VALUES_TEXT_MAX (32 * MIB)
/* The paths of all tensors together. */
#define NAMES_TEXT_MAX (64 * MIB)
/* The arguments and attributes of all tensors as JSON. It bounds the time to list them. */
#define ATTRIBUTES_TEXT_MAX (256 * MIB)
/* The elements of an expanded tensor (one with more than its storage has) that are written out. */
#define EXPANDED_MAX (UINT64_C(1) << 32)
/* Keeps every sum and product of sizes far from overflow. */
#define TENSOR_BYTES_MAX (UINT64_C(1) << 56)

enum {
    VALUE_DEPTH_MAX = 500,
    TENSORS_MAX = 200000,
    ITEMS_MAX = 1000000, /* Tensors, folders and the values beside them. */
    RANK_MAX = 64,
    INNER_DEPTH_MAX = 3,       /* Of files within files. */
    BUNDLE_FILES_MAX = 64,     /* A zip or tar with more is taken for a dataset. */
    ZSTD_WINDOW_BITS_MAX = 23, /* Enough up to level 19. */
    /* What JSON spells out: levels of a value, and bytes of an integer. */
    DEPTH_SHOWN = 100,
    BIG_BYTES_SHOWN = 64,
};
