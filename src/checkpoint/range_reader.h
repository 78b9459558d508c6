/* Reads ranges of a file by offset, including ranges inside compressed or text-coded bytes.
 *
 * A reader is for one thread at a time. Its memory is bounded whatever the bytes expand to. */
#pragma once

#include "checkpoint/byte_source.h"

enum range_coding {
    CODING_DEFLATE,
    CODING_LATIN1, /* Each byte is a character in UTF-8, as pickles before protocol 3 keep bytes. */
    CODING_ZSTD,   /* Whole frames. To read backwards, it decodes from the start again. */
    CODING_COUNT
};

struct coded_range {
    const struct coded_bytes *in; /* `offset` counts in what this decodes to. NULL for the file. */
    uint64_t offset, size;
};

/* Codings may nest, but never one inside itself: a reader has one decoder for each. */
struct coded_bytes {
    enum range_coding coding;
    struct coded_range packed;
};

/* To make one, set `source` and perhaps `no_prefetch`, and zero the rest. */
struct range_reader {
    struct byte_source source;
    struct range_decoder *decoders[CODING_COUNT];
    bool no_prefetch; /* For a parser, which skips most of what follows each read. */
    bool malformed;   /* A read failed because of bad bytes, and not because of the source. */
};

/* Reads exactly `size` bytes at `offset` within the range. The source may prefetch the rest. */
int range_read(struct range_reader *reader, const struct coded_range *range, void *data,
               size_t size, uint64_t offset);
/* Frees the decoders. The reader may be used again. */
void range_reader_release(struct range_reader *reader);

static inline struct coded_range range_part(const struct coded_range *range, uint64_t offset,
                                            uint64_t size)
{
    return (struct coded_range){range->in, range->offset + offset, size};
}

static inline bool range_is_zstd(const struct coded_range *range)
{
    return range->in && range->in->coding == CODING_ZSTD;
}
