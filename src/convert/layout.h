/* The plan of a converted file: bytes made here, with slices of the checkpoint's file between them.
 *
 * A zeroed plan is empty. Like a buffer, it remembers that memory ran out. */
#ifndef CONVERT_LAYOUT_H
#define CONVERT_LAYOUT_H

#include "checkpoint/private.h"
#include "convert/elements.h"

struct layout_piece {
    uint64_t offset, size; /* In the converted file. */
    size_t text_before;    /* How much of the plan's text comes before it. */
    struct elements elements;
};

/* Four bytes of the text that stand for the CRC of a range of the converted file. */
struct layout_checksum {
    uint64_t at, offset, size;
    size_t original;        /* The index of the first one for this range, which keeps it here: */
    _Atomic uint64_t known; /* The CRC plus one, once computed. */
};

struct file_layout {
    struct buffer text;
    struct layout_piece *pieces;
    size_t piece_count, piece_capacity;
    uint64_t pieces_size;
    struct layout_checksum *checksums; /* In the order of `at`. */
    size_t checksum_count, checksum_capacity;
};

static inline uint64_t layout_size(const struct file_layout *layout)
{
    return layout->text.size + layout->pieces_size;
}

void layout_add_elements(struct file_layout *layout, const struct elements *elements);
/* Adds the text and slices of another. */
void layout_append(struct file_layout *layout, const struct file_layout *other);
void layout_add_checksum(struct file_layout *layout, uint64_t offset, uint64_t size,
                         size_t original);
void layout_free(struct file_layout *layout);

/* Each fills an empty plan, or gives -ENOTSUP. The caller checks for lack of memory. */
typedef int layout_fn(struct file_layout *layout, const struct checkpoint *checkpoint,
                      const struct item *item, enum target_cast cast);
layout_fn layout_pt, layout_safetensors, layout_npy;

#endif
