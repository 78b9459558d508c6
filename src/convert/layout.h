/* The plan of a converted file: bytes made here, with slices of the checkpoint's file between them.
 *
 * A zeroed plan is empty. Like a buffer, it remembers that memory ran out. */
#ifndef CONVERT_LAYOUT_H
#define CONVERT_LAYOUT_H

#include "checkpoint/private.h"
#include "convert/elements.h"

struct piece {
    uint64_t offset, size; /* In the converted file. */
    size_t text_before;    /* How much of the plan's text comes before it. */
    struct slice slice;
};

/* Four bytes of the text that stand for the CRC of a range of the converted file. */
struct checksum {
    uint64_t at, offset, size;
    size_t original;        /* The index of the first one for this range, which keeps it here: */
    _Atomic uint64_t known; /* The CRC plus one, once computed. */
};

struct plan {
    struct buffer text;
    struct piece *pieces;
    size_t piece_count, piece_capacity;
    uint64_t pieces_size;
    struct checksum *checksums; /* In the order of `at`. */
    size_t checksum_count, checksum_capacity;
};

static inline uint64_t plan_size(const struct plan *plan)
{
    return plan->text.size + plan->pieces_size;
}

void plan_add_slice(struct plan *plan, const struct slice *slice);
/* Adds the text and slices of another. */
void plan_add_plan(struct plan *plan, const struct plan *other);
void plan_add_checksum(struct plan *plan, uint64_t offset, uint64_t size, size_t original);
void plan_free(struct plan *plan);

/* Each fills an empty plan, or gives -ENOTSUP. The caller checks for lack of memory. */
typedef int plan_fn(struct plan *plan, const struct checkpoint *checkpoint, const struct item *item,
                    enum target_cast cast);
plan_fn plan_pt, plan_safetensors, plan_npy;

#endif
