/* Reading the tensors of an opened checkpoint: as numbers, or as a file of another format.
 *
 * Everything is made by offset, in bounded memory. The checkpoint and the origin's context must
 * outlive what is opened here. -ENOTSUP, with the cause as its text, means that the item cannot be
 * had in the form asked for. */
#ifndef CONVERT_CONVERT_H
#define CONVERT_CONVERT_H

#include "checkpoint/checkpoint.h"

/* The file that a checkpoint was opened from. Both calls give 0 or a negative errno value. */
struct origin {
    /* Reads exactly `size` bytes. What will be wanted next ends at `horizon`. */
    int (*read)(void *context, void *data, size_t size, uint64_t offset, uint64_t horizon);
    /* The CRC-32 of a range. It is asked for only when a read reaches a place that holds it. */
    int (*crc)(void *context, uint64_t offset, uint64_t size, uint32_t *crc);
    void *context;
};

enum target_format { TARGET_PT, TARGET_SAFETENSORS, TARGET_NPY };
enum target_cast { CAST_NONE, CAST_BF16, CAST_FP16 };

struct target {
    enum target_format format;
    enum target_cast cast;
};

/* Any item converts to .pt, plain values too; folders and tensors to .safetensors; tensors to .npy.
 * Equal arguments always give equal bytes. */
struct conversion;

/* Reads nothing. It takes microseconds for a tensor, and for a folder follows what is inside. */
int conversion_size(const struct checkpoint *checkpoint, const struct item *item,
                    struct target target, uint64_t *size);
int conversion_open(const struct checkpoint *checkpoint, const struct item *item,
                    struct target target, const struct origin *origin,
                    struct conversion **conversion);
/* Reads exactly `size` bytes, all within the converted file. Threads may call it at once. */
int conversion_read(struct conversion *conversion, void *data, size_t size, uint64_t offset);
void conversion_close(struct conversion *conversion);

/* A tensor's elements in row-major order, for one thread at a time. A complex element is two
 * numbers, a quantised one is its integer, and a sparse tensor gives its stored values. */
struct numbers;

int numbers_open(const struct item *tensor, const struct origin *origin, struct numbers **numbers);
uint64_t numbers_count(const struct numbers *numbers);
int numbers_read(struct numbers *numbers, double *out, size_t count, uint64_t first);
void numbers_close(struct numbers *numbers);

/* Whether the tensor is exactly one range of the file, row-major and little-endian, and which. */
bool item_raw_range(const struct item *tensor, uint64_t *offset, uint64_t *size);

#endif
