/* Chooses a method for each chunk, and drives zstd. */
#include "base/error.h"
#include "codec/cast.h"
#include "codec/sparse.h"

#include <zstd.h>
#include <zstd_errors.h>

enum {
    LEVEL_FAST = 1,
    LEVEL_SMALL = 3, /* For small inputs, and to search a prefix. */
    SMALL_MAX = 64 << 10,
    PROBE_SIZE = 16 << 10,
    CAST_HEADER_SIZE = 2,
    WINDOW_LOG = 21, /* Covers a prefix and an input of the greatest size. */
};

struct codec {
    ZSTD_CCtx *compressor; /* Both are made when first needed. */
    ZSTD_DCtx *decompressor;
    struct float_coder floats;
    struct sparse_coder sparse;
};

struct codec *codec_new(void)
{
    struct codec *codec = malloc(sizeof *codec);
    const struct codec_kernels *vector = kernels_vector();

    if (!codec)
        return NULL;
    codec->compressor = NULL;
    codec->decompressor = NULL;
    codec_use_kernels(codec, vector ? vector : &kernels_portable);
    return codec;
}

void codec_free(struct codec *codec)
{
    if (!codec)
        return;
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    free(codec);
}

void codec_use_kernels(struct codec *codec, const struct codec_kernels *kernels)
{
    codec->floats.kernels = kernels;
}

/* Writes a zstd frame to floats.scratch, which has room for the worst case. */
static int zstd_encode(struct codec *codec, const struct codec_input *input, size_t *size)
{
    if (!codec->compressor)
        codec->compressor = ZSTD_createCCtx();
    ZSTD_CCtx *zstd = codec->compressor;
    if (!zstd)
        return fail_memory();

    ZSTD_CCtx_reset(zstd, ZSTD_reset_session_and_parameters);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel,
                           input->base || input->size <= SMALL_MAX ? LEVEL_SMALL : LEVEL_FAST);
    if (input->base) {
        ZSTD_CCtx_setParameter(zstd, ZSTD_c_windowLog, WINDOW_LOG);
        if (ZSTD_isError(ZSTD_CCtx_refPrefix(zstd, input->base, input->base_size)))
            return fail_memory();
    }
    *size = ZSTD_compress2(zstd, codec->floats.scratch, sizeof codec->floats.scratch, input->data,
                           input->size);
    return ZSTD_isError(*size) ? fail_memory() : 0;
}

/* Estimates the size of `total` bytes under zstd, by compressing a sample of them. */
static int zstd_estimate(struct codec *codec, const uint8_t *data, size_t size, size_t total,
                         size_t *estimate)
{
    int error = zstd_encode(codec, &(struct codec_input){.data = data, .size = size}, estimate);

    if (!error)
        *estimate = min_u64((uint64_t)*estimate * total / size, total);
    return error;
}

/* Replaces the output if zstd does better without a base, or if the base then no longer pays. */
static int zstd_try_alone(struct codec *codec, const struct codec_input *input, uint8_t *out,
                          struct codec_output *output)
{
    size_t size;
    int error =
        zstd_encode(codec, &(struct codec_input){.data = input->data, .size = input->size}, &size);

    if (error)
        return error;
    size = min_u64(size, input->size);
    if (output->used_base ? base_pays(input, output->size, size) : output->size <= size) {
        output->size_alone = min_u64(output->size_alone, size);
        return 0;
    }
    memcpy(out, codec->floats.scratch, size);
    *output =
        (struct codec_output){size < input->size ? METHOD_ZSTD : METHOD_RAW, size, false, size};
    return 0;
}

static int bytes_encode(struct codec *codec, const struct codec_input *input, uint8_t *out,
                        struct codec_output *output)
{
    size_t size, estimate;

    if (!input->base || !input->base_size)
        return zstd_try_alone(codec, input, out, output);
    int error = zstd_encode(codec, input, &size);
    if (error)
        return error;
    if (size < input->size) {
        memcpy(out, codec->floats.scratch, size);
        *output = (struct codec_output){METHOD_ZSTD, size, true, input->size};
    }
    /* If the base clearly wins, estimate the size without it instead of compressing twice. */
    if (input->size > SMALL_MAX && size < input->size / 8) {
        error =
            zstd_estimate(codec, input->data + input->size / 2, PROBE_SIZE, input->size, &estimate);
        if (error || base_pays(input, size, estimate / 4)) {
            output->size_alone = error ? 0 : estimate;
            return error;
        }
    }
    return zstd_try_alone(codec, input, out, output);
}

/* Whether a sparse delta of `size` bytes is about as small as what `plan` would give. It can be
 * larger because only a dense delta predicts from the base which elements change. The margin is the
 * price of its speed, and covers the error of the plan's estimate. */
static bool sparse_pays(const struct codec_input *input, size_t size, const struct float_plan *plan)
{
    return base_pays(input, size, plan->size_alone) &&
           size <= plan->size + plan->size / 4 + input->size / 256;
}

/* Weights are no match for zstd by over 5%, so for those this costs only the probe. */
static int zstd_try_if_near(struct codec *codec, const struct codec_input *input, uint8_t *out,
                            struct codec_output *output)
{
    size_t probe = min_u64(PROBE_SIZE, input->size), estimate;
    int error = zstd_estimate(codec, input->data + (input->size - probe) / 2, probe, input->size,
                              &estimate);

    if (error || estimate > output->size + output->size / 20)
        return error;
    return zstd_try_alone(codec, input, out, output);
}

static int elements_encode(struct codec *codec, const struct codec_input *input, uint8_t *out,
                           struct codec_output *output)
{
    struct float_plan plan;
    size_t estimate;

    /* First, so that floats.sample is of the whole chunk afterwards. */
    size_t size = sparse_encode(&codec->sparse, &codec->floats, input, out);
    floats_plan(&codec->floats, input, &plan);
    if (size && sparse_pays(input, size, &plan)) {
        *output = (struct codec_output){METHOD_SPARSE, size, true, plan.size_alone};
    } else if ((size = floats_encode(&codec->floats, input, &plan, out))) {
        bool delta = plan.mapping.delta;

        *output = (struct codec_output){METHOD_FLOAT, size, delta,
                                        delta ? max_u64(plan.size_alone, size) : size};
    }
    if (!plan.repetitive)
        return input->guessed ? zstd_try_if_near(codec, input, out, output) : 0;
    /* zstd does better on a whole chunk than on a sample, so try it if the estimate is close. */
    int error =
        zstd_estimate(codec, codec->floats.sample, plan.sample_size, input->size, &estimate);
    if (error || (estimate > 2 * output->size && estimate > input->size / 8))
        return error;
    return zstd_try_alone(codec, input, out, output);
}

int codec_encode(struct codec *codec, const struct codec_input *input, uint8_t *out,
                 struct codec_output *output)
{
    assert(input->size >= 1 && input->size <= CODEC_INPUT_MAX);
    *output = (struct codec_output){METHOD_RAW, input->size, false, input->size};
    if (input->element == ELEMENT_BYTES || input->size < WIDTH_MAX)
        return bytes_encode(codec, input, out, output);
    return elements_encode(codec, input, out, output);
}

int codec_encode_twin(struct codec *codec, const struct codec_input *input, enum element twin,
                      uint8_t *spare, uint8_t *out, struct codec_output *output)
{
    bool master = input->element == ELEMENT_F32;
    size_t count = input->size / (master ? 4 : 2);
    struct codec_input delta = *input;
    struct codec_output coded;

    *output = (struct codec_output){METHOD_RAW, input->size, false, input->size};
    if (!input->base_size || input->base_size != twin_size(input->element, input->size, twin) ||
        !(master ? cast_is_copy(input->data, twin, input->base, count)
                 : cast_is_copy(input->base, input->element, input->data, count)))
        return 0;
    cast_elements(twin, input->base, input->element, spare, count);
    delta.base = spare;
    delta.base_size = input->size;
    int error = codec_encode(codec, &delta, out, &coded);
    coded.size += CAST_HEADER_SIZE;
    if (error || !coded.used_base || !codec_decodes_in_place(coded.method) ||
        coded.size >= coded.size_alone)
        return error;
    memmove(out + CAST_HEADER_SIZE, out, coded.size - CAST_HEADER_SIZE);
    out[0] = (uint8_t)twin;
    out[1] = (uint8_t)coded.method;
    *output = (struct codec_output){METHOD_CAST, coded.size, true, coded.size_alone};
    return 0;
}

static int fail_damaged(void)
{
    return fail(-EDAMAGED, "a chunk's coded bytes are damaged");
}

static int zstd_decode(struct codec *codec, const struct codec_coded *coded, uint8_t *out,
                       size_t size)
{
    /* The format allows one plain frame. libzstd also takes several, and skippable or old ones. */
    if (coded->size < 4 || load_le32(coded->data) != ZSTD_MAGICNUMBER ||
        ZSTD_findFrameCompressedSize(coded->data, coded->size) != coded->size)
        return fail_damaged();
    if (!codec->decompressor)
        codec->decompressor = ZSTD_createDCtx();
    ZSTD_DCtx *zstd = codec->decompressor;
    if (!zstd)
        return fail_memory();

    ZSTD_DCtx_reset(zstd, ZSTD_reset_session_only);
    if (ZSTD_isError(ZSTD_DCtx_refPrefix(zstd, coded->base, coded->base ? coded->base_size : 0)))
        return fail_memory();
    size_t result = ZSTD_decompressDCtx(zstd, out, size, coded->data, coded->size);
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
        return fail_memory();
    return result == size ? 0 : fail_damaged();
}

/* Casts the base into `out`, and makes `delta` what is then left to decode there, in place. */
static bool cast_unwrap(const struct codec_coded *coded, uint8_t *out, size_t size,
                        struct codec_coded *delta)
{
    struct cursor in = cursor_over(coded->data, coded->size);
    enum element twin = cursor_u8(&in);
    enum method method = cursor_u8(&in);

    if (in.failed || !codec_decodes_in_place(method) || !coded->base || !coded->base_size ||
        coded->base_size != twin_size(coded->element, size, twin))
        return false;
    cast_elements(twin, coded->base, coded->element, out, size / mapping_of(coded->element).width);
    *delta = (struct codec_coded){method, coded->element, in.data, in.left, out, size};
    return true;
}

int codec_decode(struct codec *codec, const struct codec_coded *coded, uint8_t *out, size_t size)
{
    bool is_float = coded->element > ELEMENT_BYTES && coded->element < ELEMENT_COUNT;
    struct codec_coded delta;

    assert(out != coded->base || codec_decodes_in_place(coded->method));
    if (coded->method == METHOD_CAST && cast_unwrap(coded, out, size, &delta))
        coded = &delta;
    if (coded->method == METHOD_ZSTD)
        return zstd_decode(codec, coded, out, size);
    if (coded->method == METHOD_FLOAT && is_float)
        return floats_decode(&codec->floats, coded, out, size) ? 0 : fail_damaged();
    if (coded->method == METHOD_SPARSE && is_float)
        return sparse_decode(&codec->sparse, &codec->floats, coded, out, size) ? 0 : fail_damaged();
    if (coded->method != METHOD_RAW || coded->size != size)
        return fail_damaged();
    memcpy(out, coded->data, size);
    return 0;
}
