/* The inner loops of METHOD_FLOAT, and what they share. epochfs-codec(5) specifies the bytes.
 *
 * Each element becomes a symbol, which rANS codes, and some noisy bits, which are packed as they
 * are. The portable kernels define the result; every other set gives the same bytes. */
#ifndef CODEC_KERNELS_H
#define CODEC_KERNELS_H

#include "codec/codec.h"

/* For a body that is compiled once for each constant that its callers pass. */
#define SPECIALISED static inline __attribute__((always_inline))

enum {
    SYMBOLS = 256,
    CONTEXTS_MAX = 16,
    KEYS = CONTEXTS_MAX * SYMBOLS, /* A key is context * SYMBOLS + symbol. */
    PRECISION_MAX = 12,
    FREQUENCY_MAX = 4095,
    LANES_MIN = 8,
    LANES_MAX = 128,
    STATE_BITS = 31, /* So that signed vector comparisons and conversions serve. */
    STATE_MIN = 1 << (STATE_BITS - 16),
};

/* Without a base, symbols 0 and 1 are the two zeros, and the others are bins of equal width. */
enum { SYMBOL_FIRST_BIN = 2, BINS = SYMBOLS - SYMBOL_FIRST_BIN };
/* With a base, a symbol is two flags and the size class of the change in magnitude. */
enum { SYMBOL_FLIPPED = 0x80, SYMBOL_SHRANK = 0x40, SYMBOL_CLASS = 0x3f };

/* How the elements of one chunk turn into keys and noise. */
struct mapping {
    unsigned width;    /* Bytes in an element. */
    unsigned mantissa; /* Bits below the exponent. */
    bool delta;
    unsigned shift;    /* Low bits that are zero in every element. */
    unsigned contexts; /* 1 without a base. */
    uint64_t lowest;   /* The first bin, or with a base the exponent of the first context. */
    /* Only without a base: */
    unsigned signs; /* 1 if the sign is coded, 0 if all but the zeros are positive. */
    unsigned noise; /* Bits that a bin leaves open. */
    bool zeros;     /* Whether a zero may occur: without one, all noise has the same length. */
};

/* Whether it is the usual mapping of weights, for which the loops can be shorter. */
static inline bool mapping_dense(const struct mapping *mapping)
{
    return !mapping->shift && (mapping->delta || (mapping->signs && !mapping->zeros));
}

/* The bits after a difference's leading one that its class holds: as many as fit in a symbol. */
static inline unsigned class_detail(unsigned width)
{
    return width <= 2 ? 2 : width == 4 ? 1 : 0;
}

static inline uint64_t low_bits(unsigned count)
{
    return (UINT64_C(1) << count) - 1;
}

static inline uint64_t magnitude_mask(unsigned width)
{
    return low_bits(8 * width - 1);
}

static inline unsigned bit_length(uint64_t value)
{
    return value ? 64 - (unsigned)__builtin_clzll(value) : 0;
}

static inline uint64_t element_load(const uint8_t *data, size_t index, unsigned width)
{
    const uint8_t *at = data + index * width;

    return width == 1   ? *at
           : width == 2 ? load_le16(at)
           : width == 4 ? load_le32(at)
                        : load_le64(at);
}

/* What holds for all elements of a chunk. Starts as {.least = UINT64_MAX}. */
struct survey {
    uint64_t ones;  /* The OR of the elements. */
    uint64_t least; /* Of the magnitudes, less one and wrapping, so that zeros do not count. */
    uint64_t most;  /* Of the magnitudes. */
    bool zeros;
};

/* Packs bits from the lowest up. It writes up to 32 bytes ahead. */
struct bit_writer {
    uint8_t *next;
    uint64_t pending;
    unsigned count; /* Bits pending: fewer than 8, and already stored at `next`. */
};

/* `count` is at most 56, and `value` has no other bits. */
static inline void bits_put(struct bit_writer *writer, uint64_t value, unsigned count)
{
    writer->pending |= value << writer->count;
    writer->count += count;
    store_le64(writer->next, writer->pending);
    writer->next += writer->count / 8;
    writer->pending >>= writer->count & 56;
    writer->count &= 7;
}

struct splitter {
    struct mapping mapping;
    const uint8_t *data, *base;
    uint16_t *keys;
    struct bit_writer noise;
};

/* Element i belongs to state i % lanes. Encoding runs from the last element to the first. */
struct encoder {
    uint32_t states[LANES_MAX] __attribute__((aligned(32)));
    unsigned lanes, precision;
    const uint16_t *keys;
    const uint32_t *ranges; /* By key: frequency << 16 | first slot. */
    uint8_t *words;         /* Moves down. The 16 bytes below it may be overwritten. */
};

struct decoder {
    uint32_t states[LANES_MAX] __attribute__((aligned(32)));
    unsigned lanes, precision;
    struct mapping mapping;
    /* By context << precision | slot: frequency << 20 | place among the symbol's slots << 8 |
     * symbol. */
    const uint32_t *slots;
    const uint8_t *words, *words_end;
    const uint8_t *noise;
    size_t noise_at, noise_end; /* In bits. */
    const uint8_t *base;
    uint8_t *out;
};

/* Each works on the elements from `from` up to `to`. A decoder that passes the end of its words or
 * its noise stops within CODEC_SLACK bytes, and stays past the end. */
struct kernels {
    void (*survey)(struct survey *survey, const uint8_t *data, unsigned width, size_t from,
                   size_t to);
    void (*split)(struct splitter *splitter, size_t from, size_t to);
    void (*encode)(struct encoder *encoder, size_t from, size_t to);
    void (*decode)(struct decoder *decoder, size_t from, size_t to);
};

extern const struct kernels kernels_portable;
/* NULL where the processor lacks them. They need `from` to be 0. */
const struct kernels *kernels_avx2(void);

/* For tests and benchmarks: codec_new() picks the fastest set. */
void codec_use_kernels(struct codec *codec, const struct kernels *kernels);

#endif
