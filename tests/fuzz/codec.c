/* Decodes the input as coded bytes, then encodes it as content and damages the result. The kernel
 * sets must agree throughout. The first bytes choose the element, the base and the sizes. */
#include "codec/cast.h"
#include "codec/kernels.h"

#include <stdlib.h>

enum { OPTIONS_SIZE = 6 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition)
        abort();
}

/* Exactly the promised slack, so that the sanitizer sees any access beyond it. */
static uint8_t *padded(const uint8_t *data, size_t size)
{
    uint8_t *copy = calloc(1, size + CODEC_SLACK);

    require(copy);
    return data ? memcpy(copy, data, size) : copy;
}

/* `expected` is NULL where the bytes may be damaged. */
static void decode_both(struct codec *codecs[2], struct codec_coded coded, size_t size,
                        const uint8_t *expected)
{
    uint8_t *copy = padded(coded.data, coded.size);
    uint8_t *first = padded(NULL, size), *second = padded(NULL, size);

    coded.data = copy;
    int error = codec_decode(codecs[0], &coded, first, size);
    require(codec_decode(codecs[1], &coded, second, size) == error);
    require(error || memcmp(first, second, size) == 0);
    require(!expected || (!error && memcmp(first, expected, size) == 0));
    if (coded.base && codec_decodes_in_place(coded.method)) {
        const uint8_t *base = coded.base;

        coded.base = memcpy(second, base, size);
        require(codec_decode(codecs[0], &coded, second, size) == error);
        require((error && coded.method == METHOD_FLOAT) ||
                memcmp(second, error ? base : first, size) == 0);
    }
    free(copy);
    free(first);
    free(second);
}

/* `twin` is the type of the base. */
static void encode(struct codec *codec, const struct codec_input *input, enum element twin,
                   uint8_t *out, struct codec_output *output)
{
    uint8_t *spare = padded(NULL, input->size);

    require(!(twin == input->element ? codec_encode(codec, input, out, output)
                                     : codec_encode_twin(codec, input, twin, spare, out, output)));
    free(spare);
}

static void round_trip(struct codec *codecs[2], const struct codec_input *input, enum element twin,
                       size_t place, uint8_t damage)
{
    uint8_t *first = padded(NULL, input->size), *second = padded(NULL, input->size);
    struct codec_output output, other;
    struct sketch sketch;

    sketch_make(input->element, input->data, input->size, &sketch);
    encode(codecs[0], input, twin, first, &output);
    encode(codecs[1], input, twin, second, &other);
    require(output.size && output.size <= input->size && output.size == other.size);
    if (output.method != METHOD_RAW) {
        struct codec_coded coded = {output.method,
                                    input->element,
                                    first,
                                    output.size,
                                    output.used_base ? input->base : NULL,
                                    input->base_size};

        require(memcmp(first, second, output.size) == 0);
        decode_both(codecs, coded, input->size, input->data);
        first[place % output.size] ^= damage;
        decode_both(codecs, coded, input->size, NULL);
    }
    free(first);
    free(second);
}

/* Takes the bytes as a master, and codes it and a copy with one changed byte against each other. */
static void twins_round_trip(struct codec *codecs[2], enum element narrow, const uint8_t *master,
                             size_t count, size_t place, uint8_t damage)
{
    uint8_t *copy = padded(NULL, 2 * count);

    cast_elements(ELEMENT_F32, master, narrow, copy, count);
    copy[place % (2 * count)] ^= damage;
    round_trip(codecs,
               &(struct codec_input){narrow, copy, 2 * count, master, 4 * count, .min_gain = 0},
               ELEMENT_F32, place, damage);
    round_trip(
        codecs,
        &(struct codec_input){ELEMENT_F32, master, 4 * count, copy, 2 * count, .min_gain = 0},
        narrow, place, damage);
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct codec *codecs[2];

    if (size < OPTIONS_SIZE + 2 || size > CODEC_INPUT_MAX)
        return 0;
    if (!codecs[0]) {
        codecs[0] = codec_new();
        codecs[1] = codec_new();
        require(codecs[0] && codecs[1]);
        codec_use_kernels(codecs[1], &kernels_portable);
    }
    enum element element = data[0] % ELEMENT_COUNT;
    bool based = data[1] & 1;
    size_t number = 1 + (size_t)load_le16(data + 3), rest = size - OPTIONS_SIZE, half = rest / 2;
    const uint8_t *bytes = data + OPTIONS_SIZE;
    enum method method = data[2] % METHOD_COUNT;
    size_t base_size = method == METHOD_CAST ? twin_size(element, number, bytes[0]) : number;
    uint8_t *zeros = padded(NULL, base_size), *content = padded(bytes, half);
    uint8_t *base = padded(bytes + half, half);

    /* Two halves of an input seldom agree, so make them: in all but a byte in 16, or in 256. */
    for (size_t i = 0; i < half && data[1] & 2; i++)
        if (base[i] % (data[1] & 4 ? 256 : 16) != 1)
            base[i] = content[i];
    decode_both(codecs,
                (struct codec_coded){method, element, bytes, rest, based ? zeros : NULL, base_size},
                number, NULL);
    round_trip(
        codecs,
        &(struct codec_input){element, content, half, based ? base : NULL, half, .min_gain = 0},
        element, number, data[5]);
    if (cast_exists(ELEMENT_F32, element) && half >= 4)
        twins_round_trip(codecs, element, content, half / 4, number, data[5]);
    free(zeros);
    free(content);
    free(base);
    return 0;
}
