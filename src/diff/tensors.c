#include "diff/tensors.h"

#include "base/error.h"

#include <math.h>
#include <stdlib.h>

enum { BLOCK_NUMBERS = 32768, BLOCK_SIZE = BLOCK_NUMBERS * sizeof(double) };

struct comparison {
    const struct subject *subjects;
    const struct item *const *tensors;
    double *blocks[2];
};

/* ---- Whether two tensors are the same, bit for bit. Each gives 1, 0 or a failure. ---- */

static int ranges_same(const struct comparison *pair, const uint64_t offsets[2], uint64_t size)
{
    const struct subject *subjects = pair->subjects;

    for (uint64_t done = 0, step; done < size; done += step) {
        step = subjects[0].stored && subjects[1].stored
                   ? file_shared(subjects[0].stored, offsets[0] + done, subjects[1].stored,
                                 offsets[1] + done, size - done)
                   : 0;
        if (step)
            continue;
        step = min_u64(BLOCK_SIZE, size - done);
        for (int side = 0; side < 2; side++) {
            const struct origin *origin = &subjects[side].origin;
            int error = origin->read(origin->context, pair->blocks[side], step,
                                     offsets[side] + done, offsets[side] + size);
            if (error)
                return error;
        }
        if (memcmp(pair->blocks[0], pair->blocks[1], step) != 0)
            return 0;
    }
    return 1;
}

/* A tensor as a file, from `start` on. */
struct rendering {
    struct conversion *conversion;
    uint64_t start, size;
};

static int rendering_open(const struct subject *subject, const struct item *tensor,
                          enum target_format format, struct rendering *rendering)
{
    struct target target = {format, CAST_NONE};
    uint8_t header_size[8];
    int error = conversion_size(subject->checkpoint, tensor, target, &rendering->size);

    if (!error)
        error = conversion_open(subject->checkpoint, tensor, target, &subject->origin,
                                &rendering->conversion);
    if (error || format != TARGET_SAFETENSORS)
        return error;
    error = conversion_read(rendering->conversion, header_size, sizeof header_size, 0);
    if (!error) {
        rendering->start = sizeof header_size + load_le64(header_size);
        rendering->size -= rendering->start;
    }
    return error;
}

static int renderings_same(const struct comparison *pair, enum target_format format)
{
    struct rendering renderings[2] = {{0}};
    int error = 0;

    for (int side = 0; side < 2 && !error; side++)
        error =
            rendering_open(&pair->subjects[side], pair->tensors[side], format, &renderings[side]);
    bool same = renderings[0].size == renderings[1].size;
    for (uint64_t done = 0; !error && same && done < renderings[0].size; done += BLOCK_SIZE) {
        size_t step = min_u64(BLOCK_SIZE, renderings[0].size - done);
        for (int side = 0; side < 2 && !error; side++)
            error = conversion_read(renderings[side].conversion, pair->blocks[side], step,
                                    renderings[side].start + done);
        same = !error && memcmp(pair->blocks[0], pair->blocks[1], step) == 0;
    }
    for (int side = 0; side < 2; side++)
        if (renderings[side].conversion)
            conversion_close(renderings[side].conversion);
    return error ? error : same;
}

static int tensors_same(const struct comparison *pair)
{
    uint64_t offsets[2], sizes[2];

    if (strcmp(pair->tensors[0]->dtype, pair->tensors[1]->dtype) != 0)
        return 0;
    if (item_raw_range(pair->tensors[0], &offsets[0], &sizes[0]) &&
        item_raw_range(pair->tensors[1], &offsets[1], &sizes[1]))
        return sizes[0] == sizes[1] ? ranges_same(pair, offsets, sizes[0]) : 0;
    /* The first form hides strides and byte order. The second has scales and sparse indices. */
    int same = renderings_same(pair, TARGET_SAFETENSORS);
    return same == -ENOTSUP ? renderings_same(pair, TARGET_PT) : same;
}

/* ---- How far apart they are ---- */

/* Long doubles, since the square of a finite double may not be one. */
struct distance {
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

static void distance_add(struct distance *distance, const double *first, const double *second,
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
    if (isfinite(squares + first_squares)) {
        distance->squares += squares;
        distance->first_squares += first_squares;
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(first[i]) || !isfinite(second[i]))
            continue;
        long double step = (long double)second[i] - first[i];
        distance->squares += step * step;
        distance->first_squares += (long double)first[i] * first[i];
    }
}

static int numbers_measure(const struct comparison *pair, struct numbers *const numbers[2],
                           struct epochfs_difference *difference)
{
    uint64_t counts[2] = {numbers_count(numbers[0]), numbers_count(numbers[1])};
    struct distance distance = {0};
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
            distance_add(&distance, pair->blocks[0], pair->blocks[1], step,
                         &difference->max_difference);
    }
    if (counts[0] != counts[1])
        difference->max_difference = difference->relative_l2 = NAN;
    else if (distance.squares > 0)
        difference->relative_l2 = distance.first_squares > 0
                                      ? (double)sqrtl(distance.squares / distance.first_squares)
                                      : INFINITY;
    return 0;
}

static int tensors_measure(const struct comparison *pair, struct epochfs_difference *difference)
{
    struct numbers *numbers[2] = {NULL, NULL};
    int error = 0;

    for (int side = 0; side < 2 && !error; side++)
        error = numbers_open(pair->tensors[side], &pair->subjects[side].origin, &numbers[side]);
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

int compare_tensors(const struct subject subjects[2], const struct item *const tensors[2],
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
    struct comparison pair = {subjects, tensors, {blocks, blocks + BLOCK_NUMBERS}};
    int same = tensors_same(&pair);
    difference->change = same ? EPOCHFS_IDENTICAL : EPOCHFS_CHANGED;
    int error = same ? same : tensors_measure(&pair, difference);
    free(blocks);
    return error < 0 ? error : 0;
}
