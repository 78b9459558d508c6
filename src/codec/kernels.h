/* The kernels (inner loops) of METHOD_FLOAT. epochfs-codec(5) specifies the bytes.
 *
 * Each element is split into a symbol, which is coded with rANS, and its noise: low bits that are
 * too random to compress, and are packed as they are. A context selects the symbol's frequency
 * table. The portable kernels define the result, and every other set must give the same bytes. */
#pragma once

#include "codec/codec.h"

/* Forces inlining, so that each caller gets a copy optimised for the constants that it passes. */
#define SPECIALISED static inline __attribute__((always_inline))

/* Calls a SPECIALISED function with the width as a constant, after the other arguments. */
#define FOR_WIDTH(width, body, ...)                                                                \
    ((width) == 1   ? body(__VA_ARGS__, 1)                                                         \
     : (width) == 2 ? body(__VA_ARGS__, 2)                                                         \
     : (width) == 4 ? body(__VA_ARGS__, 4)                                                         \
                    : body(__VA_ARGS__, 8))

enum {
    SYMBOLS = 256,
    CONTEXTS_MAX = 16,
    KEYS = CONTEXTS_MAX * SYMBOLS, /* A key is context * SYMBOLS + symbol. */
    COUNTERS = 4, /* Histograms of keys. With only one, repeats of a key would stall the count. */
    COUNTER_SIZE = KEYS + 16, /* Padded, so that the histograms use different cache sets. */
    PRECISION_MAX = 12,
    FREQUENCY_MAX = 4095,
    LANES_MIN = 8, /* A lane is one of the interleaved rANS states. */
    LANES_MAX = 128,
    STATE_BITS = 31, /* Not 32, because AVX2 compares and converts only signed integers. */
    STATE_MIN = 1 << (STATE_BITS - 16),
};

/* Without a base, symbols 0 and 1 are +0 and -0. The others are bins: equal ranges of values. */
enum { SYMBOL_FIRST_BIN = 2, BINS = SYMBOLS - SYMBOL_FIRST_BIN };
/* With a base, a symbol tells if the sign flipped, if the magnitude shrank, and about how much. */
enum { SYMBOL_FLIPPED = 0x80, SYMBOL_SHRANK = 0x40, SYMBOL_CLASS = 0x3f };

/* How the elements of one chunk turn into keys and noise. */
struct float_mapping {
    unsigned width;    /* Bytes in an element. */
    unsigned mantissa; /* Bits below the exponent. */
    bool delta;        /* Whether elements are coded as differences from a base. */
    unsigned shift;    /* Low bits that are zero in every element. */
    unsigned contexts; /* 1 without a base. */
    uint64_t lowest;   /* The first bin, or with a base the exponent of the first context. */
    /* Only without a base: */
    unsigned signs; /* 1 if the sign is coded, 0 if all but the zeros are positive. */
    unsigned noise; /* Bits of noise in each nonzero element: its place within the bin. */
    bool zeros;     /* Whether zeros may occur. If not, every element has equally long noise. */
};

/* Whether this is the usual mapping of trained weights, for which the kernels have fast paths. */
static inline bool mapping_dense(const struct float_mapping *mapping)
{
    return !mapping->shift && (mapping->delta || (mapping->signs && !mapping->zeros));
}

/* How many bits after a difference's leading 1 go into the symbol (D in epochfs-codec(5)). */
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

/* Statistics over all elements of a chunk. Initialise it as {.least = UINT64_MAX}. */
struct float_stats {
    uint64_t ones;  /* The OR of the elements. */
    uint64_t least; /* The minimum of magnitude - 1, which wraps around and so ignores zeros. */
    uint64_t most;  /* The greatest magnitude. */
    bool zeros;
};

/* Packs bits, lowest first. Up to 32 bytes after `next` may be overwritten. */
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

struct float_splitter {
    struct float_mapping mapping;
    const uint8_t *data, *base;
    uint16_t *keys;
    struct bit_writer noise;
    /* If given these, a kernel may count the first `counted` keys, where that costs it little. */
    uint32_t (*counts)[COUNTER_SIZE];
    size_t counted;
};

SPECIALISED void keys_count(uint32_t (*counts)[COUNTER_SIZE], const uint16_t *keys, size_t count)
{
#pragma GCC unroll 16
    for (size_t i = 0; i < count; i++)
        counts[i % COUNTERS][keys[i]]++;
}

/* Sets occurs[key] to 1 for each key. It may skip those from `first` to `last`. */
struct key_marker {
    const uint16_t *keys;
    uint32_t *occurs;
    unsigned first, last;
};

/* Element i belongs to state i % lanes. Encoding runs from the last element to the first. */
struct rans_encoder {
    uint32_t states[LANES_MAX] __attribute__((aligned(32)));
    unsigned lanes, precision;
    const uint16_t *keys;
    const uint32_t *ranges; /* By key: frequency << 16 | first slot. */
    uint8_t *words;         /* Moves down. The 16 bytes below it may be overwritten. */
};

struct float_decoder {
    uint32_t states[LANES_MAX] __attribute__((aligned(32)));
    unsigned lanes, precision;
    struct float_mapping mapping;
    /* By context << precision | slot: frequency << 20 | place among the symbol's slots << 8 |
     * symbol. */
    const uint32_t *slots;
    const uint8_t *words, *words_end;
    const uint8_t *noise;
    size_t noise_at, noise_end; /* In bits. */
    const uint8_t *base;
    uint8_t *out;
};

/* Each kernel works on the elements from `from` up to `to`. If damage makes decode() overrun its
 * words or noise, it stops within CODEC_SLACK bytes and leaves its position past the end.
 * Its `out` may be its `base`, as it reads each element before it writes it. Neither has slack. */
struct codec_kernels {
    void (*scan)(struct float_stats *stats, const uint8_t *data, unsigned width, size_t from,
                 size_t to);
    void (*split)(struct float_splitter *splitter, size_t from, size_t to);
    void (*mark)(const struct key_marker *marker, size_t from, size_t to);
    void (*encode)(struct rans_encoder *encoder, size_t from, size_t to);
    void (*decode)(struct float_decoder *decoder, size_t from, size_t to);
};

extern const struct codec_kernels kernels_portable;
/* For AVX2 or NEON, or NULL if the processor has neither. They require `from` to be 0. */
const struct codec_kernels *kernels_vector(void);

/* For tests and benchmarks: codec_new() picks the fastest set. */
void codec_use_kernels(struct codec *codec, const struct codec_kernels *kernels);
