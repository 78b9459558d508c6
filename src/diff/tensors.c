/* Compares two tensors: first bit for bit and, if they differ, as numbers. */
#include "diff/private.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum { BLOCK_NUMBERS = 32768, BLOCK_SIZE = BLOCK_NUMBERS * sizeof(double) };

struct tensor_pair {
    const struct diff_operand *operands;
    const struct item *const *tensors;
    double *blocks[2];
};

/* ---- Whether two tensors are the same, bit for bit. Each gives 1, 0 or a failure. ---- */

static int ranges_same(const struct tensor_pair *pair, const uint64_t offsets[2], uint64_t size)
{
    const struct diff_operand *operands = pair->operands;

    for (uint64_t done = 0, step; done < size; done += step) {
        step = operands[0].stored && operands[1].stored
                   ? file_shared(operands[0].stored, offsets[0] + done, operands[1].stored,
                                 offsets[1] + done, size - done)
                   : 0;
        if (step)
            continue;
        step = min_u64(BLOCK_SIZE, size - done);
        for (int side = 0; side < 2; side++) {
            const struct byte_source *source = &operands[side].source;
            int error = source->read(source->context, pair->blocks[side], step,
                                     offsets[side] + done, offsets[side] + size);
            if (error)
                return error;
        }
        if (memcmp(pair->blocks[0], pair->blocks[1], step) != 0)
            return 0;
    }
    return 1;
}

/* A tensor converted to a file. The `size` bytes from `start` on are compared. */
struct converted_tensor {
    struct conversion *conversion;
    uint64_t start, size;
};

static int converted_tensor_open(const struct diff_operand *operand, const struct item *tensor,
                                 enum target_format format, struct converted_tensor *converted)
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
    struct converted_tensor converted[2] = {{0}};
    int error = 0;

    for (int side = 0; side < 2 && !error; side++)
        error = converted_tensor_open(&pair->operands[side], pair->tensors[side], format,
                                      &converted[side]);
    bool same = converted[0].size == converted[1].size;
    for (uint64_t done = 0; !error && same && done < converted[0].size; done += BLOCK_SIZE) {
        size_t step = min_u64(BLOCK_SIZE, converted[0].size - done);
        for (int side = 0; side < 2 && !error; side++)
            error = conversion_read(converted[side].conversion, pair->blocks[side], step,
                                    converted[side].start + done);
        same = !error && memcmp(pair->blocks[0], pair->blocks[1], step) == 0;
    }
    for (int side = 0; side < 2; side++)
        if (converted[side].conversion)
            conversion_close(converted[side].conversion);
    return error ? error : same;
}

static int tensors_same(const struct tensor_pair *pair)
{
    uint64_t offsets[2], sizes[2];

    if (strcmp(pair->tensors[0]->dtype, pair->tensors[1]->dtype) != 0)
        return 0;
    if (item_raw_range(pair->tensors[0], &offsets[0], &sizes[0]) &&
        item_raw_range(pair->tensors[1], &offsets[1], &sizes[1]))
        return sizes[0] == sizes[1] ? ranges_same(pair, offsets, sizes[0]) : 0;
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
                           struct epochfs_difference *difference)
{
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
        if (counts[0] == counts[1])
            square_sums_add(&sums, pair->blocks[0], pair->blocks[1], step,
                            &difference->max_difference);
    }
    if (counts[0] != counts[1])
        difference->max_difference = difference->relative_l2 = NAN;
    else if (sums.squares > 0)
        difference->relative_l2 =
            sums.first_squares > 0 ? (double)sqrtl(sums.squares / sums.first_squares) : INFINITY;
    return 0;
}

static int tensors_measure(const struct tensor_pair *pair, struct epochfs_difference *difference)
{
    struct numbers *numbers[2] = {NULL, NULL};
    int error = 0;

    for (int side = 0; side < 2 && !error; side++)
        error = numbers_open(pair->tensors[side], &pair->operands[side].source, &numbers[side]);
    if (error == -ENOTSUP) {
        difference->max_difference = difference->relative_l2 = NAN;
        error = 0;
    } else if (!error) {
        error = numbers_measure(pair, numbers, difference);
    }
    for (int side = 0; side < 2; side++)
        if (numbers[side])
            numbers_close(numbers[side]);
    return error;
}

/* Sets the change, the distances and the counts. */
static int tensors_compare(const struct diff_operand operands[2],
                           const struct item *const tensors[2],
                           struct epochfs_difference *difference)
{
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
    int error = same ? same : tensors_measure(&pair, difference);
    free(blocks);
    return error < 0 ? error : 0;
}

int diff_tensors(struct diff_report *report, const struct diff_operand operands[2],
                 const struct item *const tensors[2])
{
    struct epochfs_difference difference = {.name = (const char *)report->name.data,
                                            .change = change_between(tensors[0], tensors[1]),
                                            .tensor = true};

    assert(tensors[0] || tensors[1]);
    for (int side = 0; side < 2; side++) {
        if (!tensors[side])
            continue;
        difference.side[side].dtype = tensors[side]->dtype;
        difference.side[side].shape = tensors[side]->shape;
        difference.side[side].rank = tensors[side]->rank;
    }
    int error = tensors[0] && tensors[1] ? tensors_compare(operands, tensors, &difference) : 0;
    if (error)
        return fail(error, "cannot compare %s: %s", difference.name, error_text());
    return report->each(report->context, &difference);
}
