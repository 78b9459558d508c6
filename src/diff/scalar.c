/* The value of a tensor of one element, as JSON. */
#include "base/text.h"
#include "checkpoint/dtype.h"
#include "diff/private.h"

#include <math.h>

/* The double that has the fewest digits and is the same float, so that 0.1 shows as 0.1. */
static double float_shortest(double number)
{
    char text[DOUBLE_TEXT_SIZE];

    for (int digits = 1; digits <= FLT_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if ((float)strtod(text, NULL) == (float)number)
            return strtod(text, NULL);
    }
    return number;
}

/* A double would round an integer such as a seed, so its bytes are read. */
static void long_put(const struct opened_checkpoint *operand, const struct item *tensor,
                     bool is_signed, struct buffer *text)
{
    const struct byte_source *source = &operand->source;
    uint8_t bytes[8];
    uint64_t offset, size;

    if (!item_raw_range(tensor, &offset, &size) || size != sizeof bytes ||
        source->read(source->context, bytes, size, offset, offset + size))
        return;
    if (is_signed)
        text_put_int(text, (int64_t)load_le64(bytes));
    else
        buffer_printf(text, "%" PRIu64, load_le64(bytes));
}

static bool number_read(const struct opened_checkpoint *operand, const struct item *tensor,
                        double *number)
{
    struct numbers *numbers = NULL;
    bool found = !numbers_open(tensor, &operand->source, &numbers) && numbers_count(numbers) == 1 &&
                 !numbers_read(numbers, number, 1, 0);

    numbers_close(numbers);
    return found;
}

void diff_scalar(const struct opened_checkpoint *operand, const struct item *tensor,
                 struct buffer *text)
{
    const struct dtype *dtype = dtype_named(tensor->dtype);
    double number;

    for (size_t i = 0; i < tensor->rank; i++)
        if (tensor->shape[i] != 1)
            return;
    /* The integer of a quantised tensor is not its value. */
    if (!dtype || dtype->number == NUMBER_OPAQUE || dtype->name[0] == 'q' ||
        !number_read(operand, tensor, &number))
        return;
    if (!isfinite(number))
        text_put(text, isnan(number) ? "\"nan\"" : number > 0 ? "\"inf\"" : "\"-inf\"");
    else if (dtype_is_float(dtype))
        text_put_double(text, dtype->number == NUMBER_F64 ? number : float_shortest(number));
    else if (strcmp(dtype->name, "bool") == 0)
        text_put(text, number != 0 ? "true" : "false");
    else if (fabs(number) < 0x1p53)
        text_put_int(text, (int64_t)number);
    else
        long_put(operand, tensor, dtype->number == NUMBER_SIGNED, text);
    if (text->size)
        buffer_u8(text, '\0');
}
