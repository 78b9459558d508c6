/* Changes to the bytes of a file that move none of them, and reading a file with such changes. */
#pragma once

#include "checkpoint/byte_source.h"

/* How many bits of the mantissa stay. The second is what bfloat16 has. */
enum { MOMENT_BITS = 2, WEIGHT_BITS = 7 };

enum edit_kind {
    EDIT_NONE, /* The range must stay as it is. */
    EDIT_MOMENTS,
    EDIT_WEIGHTS,
    EDIT_BLANK, /* All ones, which is NaN in every type. Zeros could pass for a moment. */
    EDIT_CHECKSUM,
};

struct edit {
    uint64_t start, end;
    uint8_t kind;
    uint8_t element; /* The enum element of what is rounded. */
    uint32_t crc;
};

struct edit_list {
    struct edit *all;
    size_t count, capacity;
};

int edits_add(struct edit_list *edits, struct edit edit);
/* Sorts the edits and joins those that overlap, as tied tensors do. Where unlike ones overlap, all
 * of them go, and so does each EDIT_NONE. Returns whether that cost an edit. The functions below
 * need this first. */
bool edits_settle(struct edit_list *edits);
/* The index of the first edit that ends after `offset`, or the count. */
size_t edits_find(const struct edit_list *edits, uint64_t offset);
/* The share of its range's bits that an edit clears. */
double edit_share_cleared(const struct edit *edit);

typedef int edited_sink(void *context, const uint8_t *data, size_t size);
/* Adds the bytes to the uint32_t that is its context. */
edited_sink edited_crc_add;

/* Gives a range of the source to `sink` in order, with the edits made. No edit crosses its ends. */
int edits_read(const struct edit_list *edits, const struct byte_source *source, uint64_t start,
               uint64_t end, edited_sink *sink, void *context);
/* Adds the edits that give a zip the right CRCs after the others. */
int edits_mend_zip(struct edit_list *edits, const struct byte_source *source, uint64_t offset,
                   uint64_t size);
