/* A tensor's elements as doubles, for comparing. */
#include "base/error.h"
#include "checkpoint/scalar.h"
#include "convert/elements.h"

#include <stdlib.h>

struct numbers {
    struct slice slice;
    struct slice_reader reader;
};

int numbers_open(const struct item *tensor, const struct origin *origin, struct numbers **numbers)
{
    const struct tensor *stored = tensor->tensor->values ? tensor->tensor->values : tensor->tensor;
    struct slice slice;
    int error = slice_of_tensor(stored, stored->dtype, &slice);

    if (error)
        return error;
    *numbers = malloc(sizeof **numbers);
    if (!*numbers)
        return fail_memory();
    **numbers = (struct numbers){.slice = slice, .reader.stream.origin = *origin};
    return 0;
}

uint64_t numbers_count(const struct numbers *numbers)
{
    return slice_size(&numbers->slice) / dtype_unit(numbers->slice.to);
}

int numbers_read(struct numbers *numbers, double *out, size_t count, uint64_t first)
{
    const struct dtype *dtype = numbers->slice.to;
    const size_t unit = dtype_unit(dtype);
    int error = slice_read(&numbers->slice, &numbers->reader, out, count * unit, first * unit);

    /* From the back, so that each overwrites only what has been used. */
    for (size_t i = count; !error && i--;)
        out[i] = number_load(dtype, (const uint8_t *)out + i * unit);
    return error;
}

void numbers_close(struct numbers *numbers)
{
    if (numbers)
        slice_reader_release(&numbers->reader);
    free(numbers);
}

bool item_raw_range(const struct item *tensor, uint64_t *offset, uint64_t *size)
{
    struct slice slice;

    if (tensor->tensor->layout != LAYOUT_DENSE ||
        slice_of_tensor(tensor->tensor, tensor->tensor->dtype, &slice) || !slice_is_raw(&slice))
        return false;
    *offset = slice.range.offset;
    *size = slice.range.size;
    return true;
}
