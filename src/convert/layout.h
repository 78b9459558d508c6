/* The layout of a converted file: its text, which is the bytes made here (headers, a pickle), and
 * between those its pieces, which are elements to be read from the checkpoint's file on demand.
 *
 * A zeroed layout is empty. If memory runs out, `text.failed` is set. */
#pragma once

#include "convert/elements.h"

struct layout_piece {
    uint64_t end, size; /* In the converted file. */
    size_t text_before; /* How much of the layout's text comes before it. */
    struct elements elements;
};

/* Four bytes of the text that stand for the CRC of a range of the converted file. */
struct layout_checksum {
    uint64_t end; /* Of the four bytes. */
    uint64_t offset, size;
    size_t original;        /* The index of the first checksum of this range. */
    _Atomic uint64_t known; /* In that first one: the CRC plus one, or 0 until it is computed. */
};

struct file_layout {
    struct buffer text;
    struct layout_piece *pieces;
    size_t piece_count, piece_capacity;
    uint64_t pieces_size;
    struct layout_checksum *checksums; /* In the order of `end`. */
    size_t checksum_count, checksum_capacity;
};

static inline uint64_t layout_size(const struct file_layout *layout)
{
    return layout->text.size + layout->pieces_size;
}

void layout_add_elements(struct file_layout *layout, const struct elements *elements);
/* Adds the text and pieces of another layout, which has no checksums. */
void layout_append(struct file_layout *layout, const struct file_layout *other);
void layout_add_checksum(struct file_layout *layout, uint64_t offset, uint64_t size,
                         size_t original);
void layout_free(struct file_layout *layout);

/* Each fills an empty layout, or gives -ENOTSUP. The caller checks for lack of memory. */
typedef int layout_fn(struct file_layout *layout, const struct graph *graph,
                      const struct item *item, enum target_cast cast);
layout_fn layout_pt, layout_pickle, layout_safetensors, layout_npy;
