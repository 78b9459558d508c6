/* Compares two tensors: first bit for bit and, if they differ, as numbers. */
#include "diff/private.h"

#include <math.h>

enum { BLOCK_NUMBERS = 32768, BLOCK_SIZE = BLOCK_NUMBERS * sizeof(double) };

struct tensor_pair {
    const struct opened_checkpoint *operands;
    const struct item *const *tensors;
    double *blocks[2];
};

/* ---- Whether two tensors are the same, bit for bit. Each gives 1, 0 or a failure. ---- */

/* The bytes that stand for a tensor: a range of its conversion, or without one, of its file. */
struct tensor_bytes {
    struct conversion *conversion;
    uint64_t start, size;
};

static int bytes_same(const struct tensor_pair *pair, const struct tensor_bytes bytes[2])
{
    const struct opened_checkpoint *operands = pair->operands;
    bool may_share = !bytes[0].conversion && operands[0].stored && operands[1].stored;
    uint64_t size = bytes[0].size;

    if (size != bytes[1].size)
        return 0;
    for (uint64_t done = 0, step; done < size; done += step) {
        const uint64_t at[2] = {bytes[0].start + done, bytes[1].start + done};
        step = may_share
                   ? file_shared(operands[0].stored, at[0], operands[1].stored, at[1], size - done)
                   : 0;
        if (step)
            continue;
        step = min_u64(BLOCK_SIZE, size - done);
        for (int side = 0; side < 2; side++) {
            const struct byte_source *source = &operands[side].source;
            void *block = pair->blocks[side];
            int error = bytes[side].conversion
                            ? conversion_read(bytes[side].conversion, block, step, at[side])
                            : source->read(source->context, block, step, at[side],
                                           bytes[side].start + size);
            if (error)
                return error;
        }
        if (memcmp(pair->blocks[0], pair->blocks[1], step) != 0)
            return 0;
    }
    return 1;
}

static int tensor_convert(const struct opened_checkpoint *operand, const struct item *tensor,
                          enum target_format format, struct tensor_bytes *converted)
{
    struct target target = {format, CAST_NONE};
    uint8_t header_size[8];
    int error = conversion_size(operand->checkpoint, tensor, target, &converted->size);

    if (!error)
        error = conversion_open(operand->checkpoint, tensor, target, &operand->source,
                                &converted->conversion);
    if (error || format != TARGET_SAFETENSORS)
        return error;
    error = conversion_read(converted->conversion, header_size, sizeof header_size, 0);
    if (!error) {
        converted->start = sizeof header_size + load_le64(header_size);
        converted->size -= converted->start;
    }
    return error;
}

static int conversions_same(const struct tensor_pair *pair, enum target_format format)
{
    struct tensor_bytes converted[2] = {{0}};
    int error = 0;

    for (int side = 0; side < 2 && !error; side++)
        error =
            tensor_convert(&pair->operands[side], pair->tensors[side], format, &converted[side]);
    int same = error ? error : bytes_same(pair, converted);
    for (int side = 0; side < 2; side++)
        conversion_close(converted[side].conversion);
    return same;
}

static int tensors_same(const struct tensor_pair *pair)
{
    struct tensor_bytes raw[2] = {{0}};

    if (strcmp(pair->tensors[0]->dtype, pair->tensors[1]->dtype) != 0)
        return 0;
    if (item_raw_range(pair->tensors[0], &raw[0].start, &raw[0].size) &&
        item_raw_range(pair->tensors[1], &raw[1].start, &raw[1].size))
        return bytes_same(pair, raw);
    /* Safetensors evens out strides and byte order. Only .pt holds scales and sparse indices. */
    int same = conversions_same(pair, TARGET_SAFETENSORS);
    return same == -ENOTSUP ? conversions_same(pair, TARGET_PT) : same;
}

/* ---- How far apart they are ---- */

/* Long doubles, because the square of a finite double may overflow. */
struct square_sums {
    long double squares, first_squares;
};

static void count_specials(const double *numbers, size_t count, uint64_t *nans,
                           uint64_t *infinities)
{
    for (size_t i = 0; i < count; i++) {
        *nans += isnan(numbers[i]) != 0;
        *infinities += isinf(numbers[i]) != 0;
    }
}

static uint64_t count_nonfinite_changes(const double *first, const double *second, size_t count)
{
    uint64_t changes = 0;

    for (size_t i = 0; i < count; i++)
        changes += !(isfinite(first[i]) && isfinite(second[i])) && first[i] != second[i] &&
                   !(isnan(first[i]) && isnan(second[i]));
    return changes;
}

static void square_sums_add(struct square_sums *sums, const double *first, const double *second,
                            size_t count, double *largest)
{
    double squares = 0, first_squares = 0;

    for (size_t i = 0; i < count; i++) {
        if (!isfinite(first[i]) || !isfinite(second[i]))
            continue;
        double step = fabs(second[i] - first[i]);
        if (step > *largest)
            *largest = step;
        squares += step * step;
        first_squares += first[i] * first[i];
    }
    /* Long doubles are slow, so a block is summed in them only if doubles overflowed. */
    if (isfinite(squares + first_squares)) {
        sums->squares += squares;
        sums->first_squares += first_squares;
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(first[i]) || !isfinite(second[i]))
            continue;
        long double step = (long double)second[i] - first[i];
        sums->squares += step * step;
        sums->first_squares += (long double)first[i] * first[i];
    }
}

static int numbers_measure(const struct tensor_pair *pair, struct numbers *const numbers[2],
                           struct epochfs_comparison *comparison)
{
    struct epochfs_difference *difference = &comparison->difference;
    uint64_t counts[2] = {numbers_count(numbers[0]), numbers_count(numbers[1])};
    struct square_sums sums = {0};
    size_t step = 0;

    for (uint64_t done = 0; done < max_u64(counts[0], counts[1]); done += BLOCK_NUMBERS) {
        for (int side = 0; side < 2; side++) {
            if (done >= counts[side])
                continue;
            step = min_u64(BLOCK_NUMBERS, counts[side] - done);
            int error = numbers_read(numbers[side], pair->blocks[side], step, done);
            if (error)
                return error;
            count_specials(pair->blocks[side], step, &difference->side[side].nans,
                           &difference->side[side].infinities);
        }
        if (counts[0] != counts[1])
            continue;
        square_sums_add(&sums, pair->blocks[0], pair->blocks[1], step, &difference->max_difference);
        comparison->nonfinite_changes +=
            count_nonfinite_changes(pair->blocks[0], pair->blocks[1], step);
    }
    if (counts[0] != counts[1])
        difference->max_difference = difference->relative_l2 = NAN;
    else if (comparison->nonfinite_changes && difference->max_difference == 0)
        difference->max_difference = difference->relative_l2 = INFINITY;
    else if (sums.squares > 0)
        difference->relative_l2 =
            sums.first_squares > 0 ? (double)sqrtl(sums.squares / sums.first_squares) : INFINITY;
    return 0;
}

static int tensors_measure(const struct tensor_pair *pair, struct epochfs_comparison *comparison)
{
    struct epochfs_difference *difference = &comparison->difference;
    struct numbers *numbers[2] = {NULL, NULL};
    int error = 0;

    for (int side = 0; side < 2 && !error; side++)
        error = numbers_open(pair->tensors[side], &pair->operands[side].source, &numbers[side]);
    if (error == -ENOTSUP) {
        difference->max_difference = difference->relative_l2 = NAN;
        error = 0;
    } else if (!error) {
        error = numbers_measure(pair, numbers, comparison);
    }
    for (int side = 0; side < 2; side++)
        numbers_close(numbers[side]);
    return error;
}

/* Sets the change, the distances and the counts. */
static int tensors_compare(const struct opened_checkpoint operands[2],
                           const struct item *const tensors[2],
                           struct epochfs_comparison *comparison)
{
    struct epochfs_difference *difference = &comparison->difference;
    size_t rank = tensors[0]->rank;

    difference->change = EPOCHFS_RESHAPED;
    if (rank != tensors[1]->rank ||
        (rank && memcmp(tensors[0]->shape, tensors[1]->shape, rank * sizeof(uint64_t)) != 0))
        return 0;

    double *blocks = malloc(2 * (size_t)BLOCK_SIZE);
    if (!blocks)
        return fail_memory();
    struct tensor_pair pair = {operands, tensors, {blocks, blocks + BLOCK_NUMBERS}};
    int same = tensors_same(&pair);
    difference->change = same ? EPOCHFS_IDENTICAL : EPOCHFS_CHANGED;
    int error = same ? same : tensors_measure(&pair, comparison);
    free(blocks);
    return error < 0 ? error : 0;
}

int diff_tensors(struct diff_report *report, const struct opened_checkpoint operands[2],
                 const struct item *const tensors[2])
{
    struct epochfs_comparison comparison = {
        .difference.change = change_between(tensors[0], tensors[1]), .difference.tensor = true};
    struct epochfs_difference *difference = &comparison.difference;
    struct buffer scalars[2] = {{0}};

    assert(tensors[0] || tensors[1]);
    int result = tensors[0] && tensors[1] ? tensors_compare(operands, tensors, &comparison) : 0;
    if (result)
        return fail(result, "cannot compare %s: %s", (const char *)report->name.data, error_text());
    for (int side = 0; side < 2 && !result; side++) {
        if (!tensors[side])
            continue;
        difference->side[side].dtype = tensors[side]->dtype;
        difference->side[side].shape = tensors[side]->shape;
        difference->side[side].rank = tensors[side]->rank;
        if (difference->change != EPOCHFS_IDENTICAL)
            diff_scalar(&operands[side], tensors[side], &scalars[side]);
        comparison.scalars[side] = (const char *)scalars[side].data;
        result = buffer_status(&scalars[side]);
    }
    if (!result)
        result = diff_send(report, &comparison);
    buffer_free(&scalars[0]);
    buffer_free(&scalars[1]);
    return result;
}
