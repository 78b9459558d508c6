/* A tensor's elements as doubles, for comparing. */
#include "base/error.h"
#include "checkpoint/scalar.h"
#include "convert/elements.h"

struct numbers {
    struct elements elements;
    struct element_reader reader;
};

int numbers_open(const struct item *tensor, const struct byte_source *source,
                 struct numbers **numbers)
{
    const struct tensor *stored = tensor->tensor->values ? tensor->tensor->values : tensor->tensor;
    struct elements elements;
    int error = elements_of_tensor(stored, stored->dtype, &elements);

    if (error)
        return error;
    *numbers = malloc(sizeof **numbers);
    if (!*numbers)
        return fail_memory();
    **numbers = (struct numbers){.elements = elements, .reader.ranges.source = *source};
    return 0;
}

uint64_t numbers_count(const struct numbers *numbers)
{
    return elements_size(&numbers->elements) / dtype_unit(numbers->elements.to);
}

int numbers_read(struct numbers *numbers, double *out, size_t count, uint64_t first)
{
    const struct dtype *dtype = numbers->elements.to;
    const size_t unit = dtype_unit(dtype);
    int error =
        elements_read(&numbers->elements, &numbers->reader, out, count * unit, first * unit);

    /* Widening in place goes from the back, so that it overwrites no unread number. */
    for (size_t i = count; !error && i--;)
        out[i] = number_load(dtype, (const uint8_t *)out + i * unit);
    return error;
}

void numbers_close(struct numbers *numbers)
{
    if (numbers)
        element_reader_release(&numbers->reader);
    free(numbers);
}

bool item_raw_range(const struct item *tensor, uint64_t *offset, uint64_t *size)
{
    struct elements elements;

    if (tensor->tensor->layout != LAYOUT_DENSE ||
        elements_of_tensor(tensor->tensor, tensor->tensor->dtype, &elements) ||
        !elements_is_raw(&elements))
        return false;
    *offset = elements.range.offset;
    *size = elements.range.size;
    return true;
}
