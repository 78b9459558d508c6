/* A bundle is a zip or tar that is mostly torch files, as stable-baselines3 and NeMo write.
 *
 * Sources and datasets come in the same containers, and may hold torch files too. So a bundle has
 * few files, and at least half of their bytes are torch files that are not compressed. Only a whole
 * file, with the container's end, can show that. Until then it is an ordinary file, never a torn
 * checkpoint, and the scanner does not follow it. */
#pragma once

#include "formats/registry.h"

struct bundle {
    struct graph *graph;
    struct range_reader *reader;
    uint64_t size;               /* Of the whole container. */
    uint64_t bytes, other_bytes; /* Of all files, and of those known to be no torch files. */
    struct inner_file torch_files[BUNDLE_FILES_MAX];
    size_t files, count; /* How many there are of all files, and of torch files. */
};

/* Whether a bundle could fill the range. That it starts the file keeps bundles out of each other.
 */
static inline bool bundle_may_fill(const struct coded_range *range)
{
    return !range->in && !range->offset;
}

/* Adds a file of `size` bytes, which lie at `offset` as they are unless that is 0. The name must
 * last as long as the graph. The bundle must not be ruled out. */
int bundle_add(struct bundle *bundle, const char *name, uint64_t offset, uint64_t size);
/* Whether no further files could make it a bundle. */
bool bundle_is_ruled_out(const struct bundle *bundle);
/* Once all files are added: if it is a bundle, reads it into the graph and sets `result`. */
int bundle_read(struct bundle *bundle, enum format format, enum parse_purpose purpose,
                struct parse_result *result);
