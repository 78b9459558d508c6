/* Finding checkpoints in a file, and tensors in a stream of writes.
 *
 * All of it is advice. Whatever the bytes are, nothing here refuses them, and memory and time stay
 * bounded. */
#ifndef FORMATS_FORMATS_H
#define FORMATS_FORMATS_H

#include "codec/codec.h"

/* Stored in archives. */
enum format {
    FORMAT_TORCH_ZIP = 1,
    FORMAT_TORCH_LEGACY = 2,
    FORMAT_PICKLE = 3,
    FORMAT_SAFETENSORS = 4,
    FORMAT_NPY = 5,
    FORMAT_NPZ = 6,
};

/* Where one checkpoint lies in a file. */
struct span {
    uint64_t offset, length;
    enum format format;
    bool complete;
};

/* A file that can be read at any offset. */
struct reader {
    uint64_t size;
    /* Reads exactly `size` bytes, all within the file: 0 or a negative errno value. */
    int (*read)(void *context, void *data, size_t size, uint64_t offset);
    void *context;
};

/* Reports the checkpoints at and after `from`, in order, without overlap and none of them empty.
 * `from` is 0 or the end of a complete checkpoint. A file that does not start with a checkpoint
 * has none, which takes one small read to see. Tensor data is not read, except to find what
 * follows a torn checkpoint. Fails only if `reader` or `each` does, or for lack of memory. */
int find_checkpoints(const struct reader *source, uint64_t from,
                     int (*each)(void *context, const struct span *span), void *context);

/* Follows bytes as they are written, from a place where a checkpoint may start. */
struct scanner;

/* The total of a tensor whose size comes only after it. It ends where other bytes start. */
#define SCAN_TOTAL_UNKNOWN (UINT64_C(1) << 62)

struct scan_run {
    size_t size; /* How many of the bytes fed this describes: at least one. */
    bool tensor; /* Raw data of one tensor or storage. The fields below count only then. */
    enum element element;
    uint64_t done;  /* Bytes of this tensor before this run. */
    uint64_t total; /* Bytes of the whole tensor. */
    uint64_t name;  /* A hash of its name, or else its position: the same in the next save. */
};

struct scanner *scanner_new(void);
void scanner_free(struct scanner *scanner);
/* Takes a prefix of `size` > 0 bytes and says what it is. Short of memory, it sees no tensors. */
void scanner_feed(struct scanner *scanner, const uint8_t *data, size_t size, struct scan_run *run);
/* Whether the bytes so far end inside a checkpoint. */
bool scanner_unfinished(const struct scanner *scanner);
/* Whether all the bytes so far are too few to tell if they start one. */
bool scanner_undecided(const struct scanner *scanner);

#endif
