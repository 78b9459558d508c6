/* A set of byte ranges. A zeroed one is empty. */
#pragma once

#include "base/buffer.h"

struct ranges {
    struct byte_range {
        uint64_t start, end;
    } * items;
    size_t count, capacity;
};

/* These two add in any order. ranges_sort() must follow before any of the other functions. */
int ranges_add(struct ranges *ranges, uint64_t start, uint64_t end);
int ranges_add_all(struct ranges *ranges, const struct ranges *more);
/* Sorts, and joins the ranges that touch. */
void ranges_sort(struct ranges *ranges);
/* Adds a range that is not empty to sorted ones, and keeps them so. */
int ranges_insert(struct ranges *ranges, struct byte_range range);
/* The range that holds `offset`, or NULL. */
const struct byte_range *ranges_find(const struct ranges *ranges, uint64_t offset);
bool ranges_overlap(const struct ranges *ranges, uint64_t start, uint64_t end);
/* Adds to `gaps` what `ranges` leaves out between `start` and `end`. */
int ranges_gaps(const struct ranges *ranges, uint64_t start, uint64_t end, struct ranges *gaps);
/* Takes `taken` out of `ranges`, which a failure leaves as it was. */
int ranges_subtract(struct ranges *ranges, const struct ranges *taken);
void ranges_swap(struct ranges *a, struct ranges *b);
bool ranges_equal(const struct ranges *a, const struct ranges *b);
uint64_t ranges_size(const struct ranges *ranges);
void ranges_free(struct ranges *ranges);
