/* Reading ranges of a file by offset, also those that lie inside deflated or text-coded bytes.
 *
 * A stream is for one thread at a time. Its memory is bounded whatever the bytes expand to. */
#ifndef CHECKPOINT_RANGE_READER_H
#define CHECKPOINT_RANGE_READER_H

#include "convert/convert.h"

enum range_coding {
    CODING_DEFLATE,
    CODING_LATIN1, /* Each byte is a character in UTF-8, as pickles before protocol 3 keep bytes. */
    CODING_COUNT
};

struct coded_range {
    const struct coded_bytes *in; /* What the offset counts in, once decoded. NULL for the file. */
    uint64_t offset, size;
};

/* No coding lies inside the same coding. */
struct coded_bytes {
    enum range_coding coding;
    struct coded_range packed;
};

/* Zeroed but for `origin` at first. */
struct range_reader {
    struct origin origin;
    struct range_decoder *decoders[CODING_COUNT];
    bool malformed; /* A read failed because of what the bytes are, not because of the origin. */
};

/* Reads exactly `size` bytes at `offset` within the range. Later reads may go on to its end. */
int range_read(struct range_reader *reader, const struct coded_range *range, void *data,
               size_t size, uint64_t offset);
/* Frees the decoders. The stream may be used again. */
void range_reader_release(struct range_reader *reader);

struct range_reader range_reader_over(const struct reader *source);

static inline struct coded_range range_part(const struct coded_range *range, uint64_t offset,
                                            uint64_t size)
{
    return (struct coded_range){range->in, range->offset + offset, size};
}

#endif
