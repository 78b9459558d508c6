/* A METHOD_SPARSE chunk holds two lists, which METHOD_FLOAT codes: the gaps between the changed
 * elements, and their new values. epochfs-codec(5) specifies the bytes. */
#include "codec/sparse.h"

enum {
    /* If more than one element in this many changed, METHOD_FLOAT is not much slower, and on
     * trained weights it is smaller. */
    SPARSE_SHARE = 8,
    PROBES = 256,
    BLOCK = 64, /* Elements compared at once: one for each bit of a word. */
    GAP_WIDTH = 2,
    GAP_MAX = UINT16_MAX,
    LIST_HEADER_SIZE = 5,
};

/* How a list is coded. These numbers are stored in archives. */
enum list_form { LIST_RAW = 0, LIST_ALONE = 1, LIST_DELTA = 2 };

/* The base of the gaps. A difference is coded by its length and leading bits, which suits gaps of
 * any scale. It is never written, but `const` would put it in the program's file. */
static uint8_t zeros[CODEC_INPUT_MAX + CODEC_SLACK];

SPECIALISED bool element_changed(const struct codec_input *input, size_t index, unsigned width)
{
    return element_load(input->data, index, width) != element_load(input->base, index, width);
}

/* Rules out most dense chunks after a few dozen elements. It allows for the sample's error. */
SPECIALISED bool looks_sparse(const struct codec_input *input, unsigned width)
{
    uint64_t count = input->size / width;
    unsigned changed = 0, most = PROBES / SPARSE_SHARE * 5 / 4;

    for (uint32_t probe = 0; probe < PROBES && changed <= most; probe++)
        changed += element_changed(input, (uint32_t)(probe * 0x9e3779b9U) * count >> 32, width);
    return changed <= most;
}

/* A bit for each of BLOCK elements, set if it changed. Compilers vectorise the first loop. */
SPECIALISED uint64_t block_compare(const struct codec_input *input, size_t first, unsigned width)
{
    uint8_t changed[BLOCK];
    uint64_t bits = 0;

    for (size_t i = 0; i < BLOCK; i++)
        changed[i] = element_changed(input, first + i, width);
#pragma GCC unroll 8
    for (size_t i = 0; i < BLOCK; i += 8) /* The product's top byte has bit 0 of each byte. */
        bits |= load_le64(changed + i) * UINT64_C(0x0102040810204080) >> 56 << i;
    return bits;
}

/* Fills the lists and returns their length, or SIZE_MAX if too many elements changed. */
SPECIALISED size_t changes_find(const struct codec_input *input,
                                struct sparse_coder *restrict sparse, unsigned width)
{
    size_t count = input->size / width, listed = 0, next = 0;

    if (!looks_sparse(input, width))
        return SIZE_MAX;
    for (size_t first = 0; first < count; first += BLOCK) {
        uint64_t bits = 0;

        if (first + BLOCK <= count)
            bits = block_compare(input, first, width);
        else
            for (size_t i = first; i < count; i++)
                bits |= (uint64_t)element_changed(input, i, width) << (i - first);
        /* Listing an element that did not change splits a gap that would be too long. */
        bits |= first + BLOCK - next > GAP_MAX;
        for (; bits; bits &= bits - 1, listed++) {
            size_t index = first + (size_t)__builtin_ctzll(bits);

            store_le16(sparse->gaps + listed * GAP_WIDTH, (uint16_t)(index - next));
            memcpy(sparse->values + listed * width, input->data + index * width, width);
            memcpy(sparse->base_values + listed * width, input->base + index * width, width);
            next = index + 1;
        }
        if (listed > count / SPARSE_SHARE)
            return SIZE_MAX;
    }
    return listed;
}

/* Returns the end. */
static uint8_t *list_write(struct float_coder *floats, const struct codec_input *list, uint8_t *out)
{
    struct float_plan plan;

    floats_plan(floats, list, &plan);
    /* The lanes follow the planned size, and so few would leave the decoder waiting on latency. A
     * list is a small share of its chunk and can afford more: they save a third of the time. */
    plan.size = 4 * list->size / plan.mapping.width;
    size_t size = floats_encode(floats, list, &plan, out + LIST_HEADER_SIZE);
    out[0] = !size ? LIST_RAW : plan.mapping.delta ? LIST_DELTA : LIST_ALONE;
    if (!size)
        memcpy(out + LIST_HEADER_SIZE, list->data, size = list->size);
    store_le32(out + 1, (uint32_t)size);
    return out + LIST_HEADER_SIZE + size;
}

size_t sparse_encode(struct sparse_coder *sparse, struct float_coder *floats,
                     const struct codec_input *input, uint8_t *out)
{
    unsigned width = mapping_of(input->element).width;

    /* From BLOCK bytes up, even raw lists are smaller than the input. */
    if (!input->base || input->base_size != input->size || input->size < BLOCK)
        return 0;
    size_t listed = FOR_WIDTH(width, changes_find, input, sparse);
    if (listed == SIZE_MAX)
        return 0;

    size_t tail = input->size % width, gaps = listed * GAP_WIDTH, values = listed * width;
    uint8_t *end = mempcpy(varint_put(out, listed), input->data + input->size - tail, tail);
    if (listed) {
        end = list_write(
            floats,
            &(struct codec_input){ELEMENT_F16, sparse->gaps, gaps, zeros, .base_size = gaps}, end);
        end = list_write(floats,
                         &(struct codec_input){input->element, sparse->values, values,
                                               sparse->base_values, .base_size = values},
                         end);
    }
    assert(end < out + input->size);
    return (size_t)(end - out);
}

static bool list_read(struct float_coder *floats, struct cursor *in, enum element element,
                      const uint8_t *base, uint8_t *out, size_t size)
{
    unsigned form = cursor_u8(in);
    struct codec_coded list = {METHOD_FLOAT, element, .size = cursor_u32(in),
                               .base = form == LIST_DELTA ? base : NULL, .base_size = size};

    list.data = cursor_take(in, list.size);
    if (in->failed || form > LIST_DELTA)
        return false;
    if (form != LIST_RAW)
        return floats_decode(floats, &list, out, size);
    if (list.size == size)
        memcpy(out, list.data, size);
    return list.size == size;
}

/* Returns false if the gaps lead past the last of `count` elements. */
SPECIALISED bool base_gather(struct sparse_coder *restrict sparse, size_t listed,
                             const uint8_t *base, size_t count, unsigned width)
{
#pragma GCC unroll 4
    for (size_t i = 0, skipped = 0; i < listed; i++) {
        skipped += load_le16(sparse->gaps + i * GAP_WIDTH);
        if (skipped + i >= count)
            return false;
        memcpy(sparse->base_values + i * width, base + (skipped + i) * width, width);
    }
    return true;
}

SPECIALISED void values_scatter(const struct sparse_coder *sparse, size_t listed,
                                uint8_t *restrict out, unsigned width)
{
#pragma GCC unroll 4
    for (size_t i = 0, skipped = 0; i < listed; i++) {
        skipped += load_le16(sparse->gaps + i * GAP_WIDTH);
        memcpy(out + (skipped + i) * width, sparse->values + i * width, width);
    }
}

bool sparse_decode(struct sparse_coder *sparse, struct float_coder *floats,
                   const struct codec_coded *coded, uint8_t *out, size_t size)
{
    struct cursor in = cursor_over(coded->data, coded->size);
    unsigned width = mapping_of(coded->element).width;
    size_t count = size / width, tail_size = size % width;
    uint64_t listed = cursor_varint(&in);
    const uint8_t *tail = cursor_take(&in, tail_size);

    assert(size <= CODEC_INPUT_MAX);
    if (in.failed || !coded->base || coded->base_size != size || listed > count / 2)
        return false;
    if (listed && !(list_read(floats, &in, ELEMENT_F16, zeros, sparse->gaps, listed * GAP_WIDTH) &&
                    FOR_WIDTH(width, base_gather, sparse, listed, coded->base, count) &&
                    list_read(floats, &in, coded->element, sparse->base_values, sparse->values,
                              listed * width)))
        return false;
    if (in.left)
        return false;
    if (out != coded->base)
        memcpy(out, coded->base, size);
    FOR_WIDTH(width, values_scatter, sparse, listed, out);
    memcpy(out + size - tail_size, tail, tail_size);
    return true;
}
