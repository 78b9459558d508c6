/* Times the codec on one core, on a file of raw elements cut into chunks, and prints JSON. */
#include "base/error.h"
#include "codec/kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { ROUNDS = 7 };

static const char *const element_names[ELEMENT_COUNT] = {
    "bytes", "f8_e4m3", "f8_e5m2", "f16", "bf16", "f32", "f64",
};

struct bench {
    struct codec *codec;
    enum element element;
    uint8_t *data, *base, *coded, *decoded;
    size_t size;
    struct codec_output *outputs; /* One for each chunk. */
};

static uint8_t *file_read(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    struct stat status;
    uint8_t *data = NULL;

    if (file && !fstat(fileno(file), &status)) {
        *size = (size_t)status.st_size;
        data = calloc(1, *size + CODEC_SLACK);
    }
    if (!data || !*size || fread(data, 1, *size, file) != *size) {
        error_set("%s: cannot be read, or is empty", path);
        free(data);
        data = NULL;
    }
    if (file)
        (void)fclose(file);
    return data;
}

static int chunk_encode(struct bench *bench, size_t at, size_t size)
{
    struct codec_input input = {
        bench->element, bench->data + at, size, bench->base ? bench->base + at : NULL, size, 0};

    return codec_encode(bench->codec, &input, bench->coded + at,
                        &bench->outputs[at / CODEC_INPUT_MAX]);
}

static int chunk_decode(struct bench *bench, size_t at, size_t size)
{
    const struct codec_output *output = &bench->outputs[at / CODEC_INPUT_MAX];
    struct codec_coded coded = {output->method,
                                bench->element,
                                (output->method == METHOD_RAW ? bench->data : bench->coded) + at,
                                output->size,
                                output->used_base ? bench->base + at : NULL,
                                size};

    return codec_decode(bench->codec, &coded, bench->decoded + at, size);
}

/* Bytes per second of this thread's processor time, in the best round. */
static int speed_measure(struct bench *bench, int (*run)(struct bench *, size_t, size_t),
                         double *speed)
{
    uint64_t best = UINT64_MAX;

    for (int round = 0; round < ROUNDS; round++) {
        int64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);

        for (size_t at = 0; at < bench->size; at += CODEC_INPUT_MAX) {
            int error = run(bench, at, min_u64(bench->size - at, CODEC_INPUT_MAX));
            if (error)
                return error;
        }
        best = min_u64(best, (uint64_t)(clock_ns(CLOCK_THREAD_CPUTIME_ID) - start));
    }
    *speed = (double)bench->size * NANOSECONDS / (double)max_u64(best, 1);
    return 0;
}

static int kernels_report(struct bench *bench, const char *name,
                          const struct codec_kernels *kernels)
{
    double encode, decode;

    codec_use_kernels(bench->codec, kernels);
    memset(bench->decoded, 0, bench->size);
    int error = speed_measure(bench, chunk_encode, &encode);
    if (!error)
        error = speed_measure(bench, chunk_decode, &decode);
    if (error)
        return error;
    if (memcmp(bench->data, bench->decoded, bench->size) != 0)
        return fail(-EDAMAGED, "the %s kernels gave back other bytes", name);
    printf("\"%s\": {\"encode\": %.0f, \"decode\": %.0f}, ", name, encode, decode);
    return 0;
}

static int bench_run(struct bench *bench)
{
    size_t chunks = (bench->size + CODEC_INPUT_MAX - 1) / CODEC_INPUT_MAX, stored = 0;

    bench->codec = codec_new();
    bench->coded = calloc(1, bench->size + CODEC_SLACK);
    bench->decoded = calloc(1, bench->size + CODEC_SLACK);
    bench->outputs = calloc(chunks, sizeof *bench->outputs);
    if (!bench->codec || !bench->coded || !bench->decoded || !bench->outputs)
        return fail_memory();

    printf("{");
    int error = kernels_report(bench, "portable", &kernels_portable);
    if (!error && kernels_vector())
        error = kernels_report(bench, "vector", kernels_vector());
    if (error)
        return error;
    for (size_t i = 0; i < chunks; i++)
        stored += bench->outputs[i].size;
    printf("\"bytes\": %zu, \"ratio\": %.5f}\n", bench->size, (double)stored / (double)bench->size);
    return 0;
}

static int bench_load(struct bench *bench, const char *path, const char *base_path)
{
    size_t base_size;

    bench->data = file_read(path, &bench->size);
    if (!bench->data || !base_path)
        return bench->data ? 0 : -EIO;
    bench->base = file_read(base_path, &base_size);
    if (!bench->base)
        return -EIO;
    return base_size == bench->size ? 0
                                    : fail(-EINVAL, "%s: its size is not the file's", base_path);
}

int main(int argc, char **argv)
{
    struct bench bench = {.element = ELEMENT_COUNT};

    for (unsigned i = 0; i < ELEMENT_COUNT && (argc == 3 || argc == 4); i++)
        if (strcmp(argv[1], element_names[i]) == 0)
            bench.element = (enum element)i;
    if (bench.element == ELEMENT_COUNT) {
        (void)fputs("usage: codec_bench bytes|f8_e4m3|f8_e5m2|f16|bf16|f32|f64 FILE [BASE]\n",
                    stderr);
        return 2;
    }
    int error = bench_load(&bench, argv[2], argv[3]);
    if (!error)
        error = bench_run(&bench);
    if (error)
        (void)fprintf(stderr, "codec_bench: %s\n", error_text());
    codec_free(bench.codec);
    free(bench.data);
    free(bench.base);
    free(bench.coded);
    free(bench.decoded);
    free(bench.outputs);
    return error ? 1 : 0;
}
