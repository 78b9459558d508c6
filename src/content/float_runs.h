/* Finds runs of floats in bytes that no parser understands. The results are only advice.
 *
 * A float's last byte holds its sign and the top of its exponent, and in trained tensors that is
 * never huge. Text, mantissas and compressed bytes soon have one that would be. So a run is what
 * lies between two such bytes. The rule is fixed and nearly every weight passes it, which makes a
 * run start at the same element in every save, wherever that lies in the file.
 *
 * What is found does not depend on how the bytes are divided among calls. */
#pragma once

#include "store/store.h"

/* A run is known once it is this long. Its body, which is what counts as floats, begins there. */
#define RUN_HEAD (2 * KIB)

/* All zeros at the start of the bytes. */
struct run_finder {
    unsigned stride;          /* Between the bytes that are watched, or 0 outside a run. */
    uint64_t done;            /* Bytes since the run's start, or else since the last look. */
    uint8_t recent[RUN_HEAD]; /* The last bytes that were fed. */
};

struct run_part {
    size_t size; /* How many of the bytes fed this describes: at least one. */
    bool body;
    /* For a body, which is cut into pieces of CHUNK_MAX: the bytes of its piece before it. */
    size_t done;
};

/* Takes a prefix of `size` > 0 bytes and says what it is. */
struct run_part run_finder_feed(struct run_finder *finder, const uint8_t *data, size_t size);

/* The type of the floats in a range of a chunk, which holds at least RUN_HEAD bytes of a body from
 * a multiple of 8 on. Runs are found generously, and this gives ELEMENT_BYTES for those that are
 * better coded as bytes. */
enum element run_element(struct chunk *chunk, size_t skip, size_t size);
