/* Bytes to coded bytes and back. Everything here is a pure function of its arguments: the portable
 * and the AVX2 kernels give identical bytes, and any input decodes to exactly what was encoded. */
#ifndef CODEC_CODEC_H
#define CODEC_CODEC_H

#include "base/util.h"

#define CODEC_INPUT_MAX MIB
/* Every buffer given to codec_encode() or codec_decode() is followed by this many bytes that may
 * be read, and for `out` also written. */
#define CODEC_SLACK ((size_t)256)

/* What a chunk's bytes are, as far as a scanner could tell. Little-endian. Stored in archives. */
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

/* Stored in archives. */
enum method { METHOD_RAW = 0, METHOD_ZSTD = 1, METHOD_FLOAT = 2, METHOD_COUNT };

/* Working memory for one thread at a time. */
struct codec;
struct codec *codec_new(void);
void codec_free(struct codec *codec);

struct codec_input {
    enum element element;
    const uint8_t *data;
    size_t size; /* 1 to CODEC_INPUT_MAX; need not be a whole number of elements. */
    /* Optional. For floats it is subtracted, if its size is the same; for bytes it is a prefix. */
    const uint8_t *base;
    size_t base_size;
    unsigned min_gain; /* Use the base only if it saves this many percent of the size without. */
};

struct codec_output {
    enum method
        method;  /* With METHOD_RAW the coded bytes are the input, and `out` is unspecified. */
    size_t size; /* Never more than the input's. */
    bool used_base;
    size_t size_alone; /* The size without a base: estimated where the base was used. */
};

/* `out` has room for input->size bytes. Fails only for lack of memory. */
int codec_encode(struct codec *codec, const struct codec_input *input, uint8_t *out,
                 struct codec_output *output);

struct codec_coded {
    enum method method;
    enum element element;
    const uint8_t *data;
    size_t size;
    const uint8_t *base; /* NULL unless the encoder used it. */
    size_t base_size;
};

/* Fills exactly `size` bytes of `out`, which overlaps no input, or gives -EDAMAGED or -ENOMEM. Safe
 * on any bytes. */
int codec_decode(struct codec *codec, const struct codec_coded *coded, uint8_t *out, size_t size);

/* A few bytes that tell how alike two chunks are: sampled elements of floats, and for
 * ELEMENT_BYTES eight independent 32-bit min-hashes, any of which serves as a look-up key. */
struct sketch {
    uint8_t bytes[32];
};

void sketch_make(enum element element, const uint8_t *data, size_t size, struct sketch *sketch);
/* 0 for alike, up to 256. For floats, about the bits it takes to code the samples' differences. */
unsigned sketch_distance(enum element element, const struct sketch *a, const struct sketch *b);
/* Whether coding `a` against `b` is likely enough to gain that `b` is worth decoding. */
bool sketch_promising(enum element element, const struct sketch *a, const struct sketch *b);

#endif
