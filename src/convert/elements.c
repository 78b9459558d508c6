#include "convert/elements.h"

#include "base/error.h"
#include "checkpoint/scalar.h"
#include "checkpoint/tensor.h"

#include <stdlib.h>

#define BLOCK_SIZE (64 * KIB)

struct slice slice_of_bytes(const struct range *range)
{
    const struct dtype *byte = dtype_named("uint8");

    return (struct slice){.range = *range, .from = byte, .to = byte};
}

struct slice slice_of_storage(const struct storage *storage, uint64_t offset, uint64_t size,
                              const struct dtype *from, const struct dtype *to)
{
    /* The byte order is that of the storage's own type, which a view may not cut across. */
    bool swapped = storage->swap_unit > 1 && from->size % storage->swap_unit == 0;

    return (struct slice){.range = range_part(&storage->range, offset, size),
                          .from = from,
                          .to = to,
                          .swap_unit = swapped ? storage->swap_unit : 0};
}

int slice_check_present(const struct storage *storage, uint64_t end)
{
    return end > storage->present ? fail(-ENOTSUP, "the file lacks the data of a tensor") : 0;
}

int slice_of_tensor(const struct tensor *tensor, const struct dtype *to, struct slice *slice)
{
    const uint64_t reach = tensor_reach(tensor), size = tensor->dtype->size;

    if (!tensor->storage || tensor_is_packed(tensor))
        return fail(-ENOTSUP, "the elements of a meta, sparse or packed tensor are not stored");
    if (tensor->count > reach && tensor->count > EXPANDED_MAX)
        return fail(-ENOTSUP, "an expanded tensor exceeds the limit of 2^32 elements");
    *slice = slice_of_storage(tensor->storage, reach ? tensor->offset * size : 0, reach * size,
                              tensor->dtype, to);
    slice->strided = tensor_is_row_major(tensor) ? NULL : tensor;
    slice->conjugate = tensor->conjugate;
    slice->negative = tensor->negative;
    return slice_check_present(tensor->storage, tensor_end(tensor));
}

const struct dtype *slice_cast(const struct dtype *dtype, enum target_cast cast)
{
    if (cast == CAST_NONE || !dtype_is_float(dtype))
        return dtype;
    return dtype_named(cast == CAST_BF16 ? "bfloat16" : "float16");
}

uint64_t slice_size(const struct slice *slice)
{
    uint64_t count = slice->strided ? slice->strided->count : slice->range.size / slice->from->size;

    return count * slice->to->size;
}

static bool slice_is_unchanged(const struct slice *slice)
{
    return !slice->strided && slice->from == slice->to && !slice->swap_unit && !slice->conjugate &&
           !slice->negative;
}

bool slice_is_raw(const struct slice *slice)
{
    return !slice->range.in && slice_is_unchanged(slice);
}

bool slice_needs_memory(const struct slice *slice)
{
    return slice->range.in || slice->strided;
}

static void bytes_reverse(uint8_t *bytes, size_t size)
{
    for (size_t low = 0, high = size - 1; low < high; low++, high--) {
        uint8_t byte = bytes[low];
        bytes[low] = bytes[high];
        bytes[high] = byte;
    }
}

/* Reads whole elements, and does all to them but the rounding. */
static int slice_load(const struct slice *slice, struct slice_reader *reader, uint8_t *block,
                      uint64_t first, size_t count)
{
    const size_t each = slice->from->size, unit = dtype_unit(slice->from), size = count * each;
    int error = slice->strided
                    ? gather_read(slice, reader, block, first, count)
                    : stream_read(&reader->stream, &slice->range, block, size, first * each);

    if (error)
        return error;
    for (size_t at = 0; slice->swap_unit && at < size; at += slice->swap_unit)
        bytes_reverse(block + at, slice->swap_unit);
    for (size_t at = unit; slice->conjugate && at < size; at += each)
        number_negate(slice->from, block + at);
    for (size_t at = 0; slice->negative && at < size; at += unit)
        number_negate(slice->from, block + at);
    return 0;
}

int slice_read(const struct slice *slice, struct slice_reader *reader, void *data, size_t size,
               uint64_t offset)
{
    if (slice_is_unchanged(slice))
        return stream_read(&reader->stream, &slice->range, data, size, offset);

    const size_t from = slice->from->size, each = slice->to->size;
    const size_t most = min_u64(max_u64(BLOCK_SIZE / from, 1), size / each + 2);
    uint8_t *block = malloc(most * (from + each)), *out = data;
    int error = block ? 0 : fail_memory();

    while (!error && size) {
        size_t skip = offset % each, count = min_u64(most, (skip + size + each - 1) / each);
        size_t part = min_u64(size, count * each - skip);
        uint8_t *made = slice->from == slice->to ? block : block + most * from;

        error = slice_load(slice, reader, block, offset / each, count);
        if (error)
            break;
        if (made != block)
            number_round(slice->from, block, slice->to, made, count);
        memcpy(out, made + skip, part);
        out += part;
        offset += part;
        size -= part;
    }
    free(block);
    return error;
}

void slice_reader_release(struct slice_reader *reader)
{
    stream_release(&reader->stream);
    free(reader->tile);
    *reader = (struct slice_reader){.stream.origin = reader->stream.origin};
}
