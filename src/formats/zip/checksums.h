/* Finds where a zip keeps the CRC of each member, for one who changes their bytes in place. */
#pragma once

#include "checkpoint/byte_source.h"

/* Offsets count from the start of the source. */
struct zip_checksum {
    const char *name;
    uint64_t data, size;
    bool stored; /* Not compressed. */
    uint32_t crc;
    /* Where it stands: in the directory, and in the local header or the descriptor, or both. */
    uint64_t places[3];
    size_t place_count;
};

typedef int zip_checksum_fn(void *context, const struct zip_checksum *checksum);

/* Calls `each` for the members that are not empty. -ENOTSUP if the range is no whole zip, or its
 * CRCs disagree with each other. */
int zip_each_checksum(const struct byte_source *source, uint64_t offset, uint64_t size,
                      zip_checksum_fn *each, void *context);
