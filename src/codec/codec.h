/* Lossless compression of one chunk, alone or against an earlier chunk (its base), in the format of
 * epochfs-codec(5). Results depend only on the arguments: the portable and the vector kernels give
 * identical bytes, and every input decodes to exactly what was encoded. */
#pragma once

#include "base/util.h"

#define CODEC_INPUT_MAX MIB
/* Every buffer given to codec_encode() is followed by this many bytes that may be read, and for
 * `out` also written. Of those given to codec_decode(), only the coded bytes are. */
#define CODEC_SLACK ((size_t)256)

/* The type of a chunk's values, which are little-endian. These numbers are stored in archives. */
enum element {
    ELEMENT_BYTES = 0,
    ELEMENT_F8_E4M3 = 1,
    ELEMENT_F8_E5M2 = 2,
    ELEMENT_F16 = 3,
    ELEMENT_BF16 = 4,
    ELEMENT_F32 = 5,
    ELEMENT_F64 = 6,
    ELEMENT_COUNT
};

/* How a chunk is coded. These numbers are stored in archives. */
enum method {
    METHOD_RAW = 0,
    METHOD_ZSTD = 1,
    METHOD_FLOAT = 2,
    METHOD_SPARSE = 3,
    METHOD_CAST = 4,
    METHOD_COUNT
};

/* Twins are two chunks with the same numbers: the master in float32, and a copy rounded to 16 bits.
 * METHOD_CAST codes either against the other. */
static inline bool cast_exists(enum element from, enum element to)
{
    enum element other = from == ELEMENT_F32 ? to : from;

    return (from == ELEMENT_F32 || to == ELEMENT_F32) &&
           (other == ELEMENT_F16 || other == ELEMENT_BF16);
}

/* The size that a chunk's twin of type `twin` would have, or 0 if it can have none. */
static inline size_t twin_size(enum element element, size_t size, enum element twin)
{
    if (!cast_exists(element, twin) || size % (element == ELEMENT_F32 ? 4 : 2))
        return 0;
    return element == ELEMENT_F32 ? size / 2 : size * 2;
}

/* Working memory, which one thread at a time may use. */
struct codec;
struct codec *codec_new(void);
void codec_free(struct codec *codec);

struct codec_input {
    enum element element;
    const uint8_t *data;
    size_t size; /* 1 to CODEC_INPUT_MAX; need not be a whole number of elements. */
    /* May be NULL. Floats subtract a base of the same size; for bytes it is zstd's prefix. */
    const uint8_t *base;
    size_t base_size;
    unsigned min_gain; /* The base is used only if it saves this percentage of size_alone. */
    bool guessed;      /* No parser has said that these are floats. They may be any table. */
};

struct codec_output {
    enum method method; /* With METHOD_RAW, store the input: `out` holds nothing of use. */
    size_t size;        /* Never more than the input's. */
    bool used_base;
    size_t size_alone; /* The size without a base: estimated where the base was used. */
};

/* `out` has room for input->size bytes. Fails only for lack of memory. */
int codec_encode(struct codec *codec, const struct codec_input *input, uint8_t *out,
                 struct codec_output *output);

/* The same against a base of type `twin`. It gives METHOD_CAST, or else METHOD_RAW: if the two are
 * no twins after all, or the base does not pay. `spare` is overwritten, and is as large as `out`.
 */
int codec_encode_twin(struct codec *codec, const struct codec_input *input, enum element twin,
                      uint8_t *spare, uint8_t *out, struct codec_output *output);

struct codec_coded {
    enum method method;
    enum element element;
    const uint8_t *data;
    size_t size;
    const uint8_t *base; /* NULL unless the encoder used it. */
    size_t base_size;
};

/* Whether codec_decode() may be given the base itself as `out`. METHOD_SPARSE then touches only the
 * elements that changed, and none if it fails. A failure of METHOD_FLOAT destroys the base. */
static inline bool codec_decodes_in_place(enum method method)
{
    return method == METHOD_FLOAT || method == METHOD_SPARSE;
}

/* Fills exactly `size` bytes of `out`, or returns -EDAMAGED or -ENOMEM. Except in place, `out` must
 * not overlap an input. It is safe to call on damaged or hostile bytes. `out` and the base may be a
 * library caller's memory: they need no alignment, and no byte outside them is read or written. */
int codec_decode(struct codec *codec, const struct codec_coded *coded, uint8_t *out, size_t size);

/* A summary from which to judge how similar two chunks are without decoding either: sampled floats,
 * or for ELEMENT_BYTES eight independent 32-bit min-hashes, each usable as a look-up key. */
struct sketch {
    uint8_t bytes[32];
};

enum { SKETCH_DISTANCE_MAX = 256, SKETCH_ORDERS = 32 };

void sketch_make(enum element element, const uint8_t *data, size_t size, struct sketch *sketch);
/* 0 means alike. For floats, roughly the bits needed to code the samples' differences. */
unsigned sketch_distance(enum element element, const struct sketch *a, const struct sketch *b);
/* Whether `b` is likely to be a useful base for `a`, and so worth reading and decoding. */
bool sketch_promising(enum element element, const struct sketch *a, const struct sketch *b);
/* For chunks whose types have a cast: whether the samples are as those of twins would be. */
bool sketch_twins(enum element element, const struct sketch *a, enum element twin,
                  const struct sketch *b);
/* For floats: the bits that the samples of `b` save by being in the same places as those of `a`. */
int sketch_kinship(const struct sketch *a, const struct sketch *b);
/* For floats: the rank correlation of the samples, in percent. Of chunks that have moved far, it
 * tells better than the distance which one this came from. */
int sketch_correlation(const struct sketch *a, const struct sketch *b);
/* For floats: which samples are greater than which, as a look-up key that small changes keep. */
uint32_t sketch_order(const struct sketch *sketch);
/* That order, and then those that a small change is most likely to have come from. */
void sketch_near_orders(const struct sketch *sketch, uint32_t orders[SKETCH_ORDERS]);
