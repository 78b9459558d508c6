/* Reads the tensors of an opened checkpoint: as numbers, or as a file of another format.
 *
 * Any offset can be read without making what comes before it, and memory is bounded. The checkpoint
 * and the context of its file must outlive what is opened here. -ENOTSUP means that the item has no
 * such form, and the error's text says why. */
#pragma once

#include "checkpoint/byte_source.h"
#include "checkpoint/checkpoint.h"

enum target_format { TARGET_PT, TARGET_SAFETENSORS, TARGET_NPY, TARGET_ELEMENTS, TARGET_PICKLE };
enum target_cast { CAST_NONE, CAST_BF16, CAST_FP16 };

struct target {
    enum target_format format;
    enum target_cast cast;
};

/* Any item converts to .pt, plain values too; folders and tensors to .safetensors; tensors to .npy,
 * and to their bare elements in row-major order; what has no tensor, to a bare pickle. Equal
 * arguments always give equal bytes. */
struct conversion;

/* Reads nothing. It takes microseconds for a tensor, and for a folder that much for each item. */
int conversion_size(const struct checkpoint *checkpoint, const struct item *item,
                    struct target target, uint64_t *size);
int conversion_open(const struct checkpoint *checkpoint, const struct item *item,
                    struct target target, const struct byte_source *source,
                    struct conversion **conversion);
/* A range of the source, as it is. */
int conversion_open_range(const struct byte_source *source, uint64_t offset, uint64_t size,
                          struct conversion **conversion);
uint64_t conversion_length(const struct conversion *conversion);
/* Reads exactly `size` bytes, all within the converted file. Threads may call it at once. */
int conversion_read(struct conversion *conversion, void *data, size_t size, uint64_t offset);
/* Calls `each` with the start of every range of the source that it reads, until one fails. */
typedef int conversion_input_fn(void *context, uint64_t offset);
int conversion_inputs(const struct conversion *conversion, conversion_input_fn *each,
                      void *context);
void conversion_close(struct conversion *conversion);

/* A tensor's elements in row-major order, for one thread at a time. A complex element is two
 * numbers, a quantised one is its integer, and a sparse tensor gives its stored values. */
struct numbers;

int numbers_open(const struct item *tensor, const struct byte_source *source,
                 struct numbers **numbers);
uint64_t numbers_count(const struct numbers *numbers);
int numbers_read(struct numbers *numbers, double *out, size_t count, uint64_t first);
void numbers_close(struct numbers *numbers);

/* Whether the tensor is exactly one range of the file, row-major and little-endian, and which. */
bool item_raw_range(const struct item *tensor, uint64_t *offset, uint64_t *size);
