/* What the fuzzers of the checkpoint formats do with a file: scan it, find its checkpoints, and
 * open, describe and convert those, checking each step's promises. */
#ifndef FUZZ_CHECKPOINT_H
#define FUZZ_CHECKPOINT_H

#include "base/error.h"
#include "base/hash.h"
#include "convert/convert.h"
#include "formats/formats.h"

#include <jansson.h>
#include <stdlib.h>

enum { SPANS_TRIED = 3, ITEMS_TRIED = 4, SIZE_TRIED = 1 << 16, NUMBERS_TRIED = 64 };

#define require(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct sample {
    const uint8_t *data;
    size_t size;
    uint64_t found_end; /* Where the last span ended. */
    unsigned spans, items;
};

static inline int sample_read(void *context, void *data, size_t size, uint64_t offset,
                              uint64_t horizon)
{
    const struct sample *sample = context;

    require(offset <= sample->size && size <= sample->size - offset);
    require(offset + size <= horizon);
    memcpy(data, sample->data + offset, size);
    return 0;
}

static inline int sample_crc(void *context, uint64_t offset, uint64_t size, uint32_t *crc)
{
    const struct sample *sample = context;

    require(offset <= sample->size && size <= sample->size - offset);
    *crc = hash_crc(0, sample->data + offset, size);
    return 0;
}

static inline struct byte_source sample_source(struct sample *sample)
{
    return (struct byte_source){sample->size, sample_read, sample, sample_crc};
}

/* A digest of where the tensors are, which must not depend on how the writes are split. */
static inline uint64_t scan_in_steps(const uint8_t *data, size_t size, size_t step)
{
    struct scanner *scanner = scanner_new();
    uint64_t digest = 0;
    struct scan_run run;

    require(scanner);
    for (size_t at = 0; at < size; at += run.size) {
        size_t offered = min_u64(step, size - at);

        scanner_feed(scanner, data + at, offered, &run);
        require(run.size && run.size <= offered);
        require(!run.tensor || run.done + run.size <= run.total);
        if (run.tensor && !run.done && run.total != SCAN_TOTAL_UNKNOWN)
            digest = hash_64((uint64_t[]){at, run.total, run.name, run.element}, 32, digest);
    }
    digest += scanner_unfinished(scanner);
    scanner_free(scanner);
    return digest;
}

static inline void require_json(const struct buffer *text)
{
    json_error_t error;
    json_t *json = json_loadb((const char *)text->data, text->size,
                              JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);

    /* These are valid JSON that Jansson cannot hold. */
    require(json || json_error_code(&error) == json_error_null_byte_in_key ||
            json_error_code(&error) == json_error_numeric_overflow);
    json_decref(json);
}

static inline int require_whole(void *context, const struct span *span)
{
    struct sample *made = context;

    require(span->length == made->size);
    made->spans++;
    return 0;
}

/* Reads in two parts, the later one first. The result must be one checkpoint. */
static inline void try_reading(struct conversion *conversion, size_t size)
{
    uint8_t *whole = malloc(size), *parts = malloc(size);
    struct sample made = {.data = whole, .size = size};
    struct byte_source source = sample_source(&made);

    require(whole && parts);
    int error = conversion_read(conversion, whole, size, 0);
    require(!error || error == -EIO);
    if (!error) {
        size_t cut = hash_64(whole, size, 0) % size;

        require(!conversion_read(conversion, parts + cut, size - cut, cut));
        require(!conversion_read(conversion, parts, cut, 0));
        require(!memcmp(whole, parts, size));
        require(!find_checkpoints(&source, 0, require_whole, &made) && made.spans == 1);
    }
    free(whole);
    free(parts);
}

static inline void try_conversion(const struct checkpoint *checkpoint, const struct item *item,
                                  struct target target, const struct byte_source *source)
{
    struct conversion *conversion;
    uint64_t size;
    int error = conversion_size(checkpoint, item, target, &size);

    require(!error || error == -ENOTSUP);
    if (error || size > SIZE_TRIED)
        return;
    require(!conversion_open(checkpoint, item, target, source, &conversion));
    try_reading(conversion, size);
    conversion_close(conversion);
}

static inline void try_numbers(const struct item *tensor, const struct byte_source *source)
{
    double values[NUMBERS_TRIED];
    struct numbers *numbers;

    if (numbers_open(tensor, source, &numbers))
        return;
    uint64_t total = numbers_count(numbers), count = min_u64(total, NUMBERS_TRIED);
    int error = total > SIZE_TRIED ? 0 : numbers_read(numbers, values, count, total - count);
    require(!error || error == -EIO);
    numbers_close(numbers);
}

static inline void try_item(const struct checkpoint *checkpoint, const struct item *item,
                            struct sample *sample)
{
    struct byte_source source = sample_source(sample);
    enum target_cast cast = (sample->size + sample->items++) % (CAST_FP16 + 1);

    for (enum target_format format = TARGET_PT; format <= TARGET_NPY; format++)
        try_conversion(checkpoint, item, (struct target){format, cast}, &source);
    if (item->kind == ITEM_TENSOR)
        try_numbers(item, &source);
    for (size_t i = 0; i < item->child_count && sample->items < ITEMS_TRIED; i++) {
        const struct item *child = &item->children[(i + sample->size) % item->child_count];

        require(item_find(item, child->key, child->key_size, child->twin) == child);
        try_item(checkpoint, child, sample);
    }
}

static inline void try_checkpoint(struct checkpoint *checkpoint, struct sample *sample)
{
    struct buffer json = {0};

    require(!checkpoint_describe(checkpoint, NULL, NULL, &json));
    if (json.size <= SIZE_TRIED)
        require_json(&json);
    buffer_free(&json);
    sample->items = 0;
    try_item(checkpoint, checkpoint_root(checkpoint), sample);
    checkpoint_free(checkpoint);
}

static inline int try_span(void *context, const struct span *span)
{
    struct sample *sample = context;
    struct byte_source source = sample_source(sample);
    struct checkpoint *checkpoint;

    require(span->length && span->offset >= sample->found_end);
    sample->found_end = span->offset + span->length;
    require(sample->found_end <= sample->size);
    if (sample->spans++ < SPANS_TRIED) {
        require(!checkpoint_open(&source, span, &checkpoint));
        require(span->complete || checkpoint_flaw(checkpoint));
        try_checkpoint(checkpoint, sample);
    }
    return 0;
}

static inline int span_digest(void *context, const struct span *span)
{
    uint64_t *digest = context;

    *digest = HASH_OF(*digest, span->offset, span->length, span->format, span->complete);
    return 0;
}

/* As a file grows, a search that goes on from its notes must find what a new one does. */
static inline void find_in_steps(const uint8_t *data, size_t size, size_t step)
{
    struct buffer notes = {0};

    for (size_t same = 0; same < size; same += step) {
        struct sample sample = {.data = data, .size = min_u64(size, same + step)};
        struct byte_source source = sample_source(&sample);
        struct file_history history = {.notes = &notes, .same = same};
        uint64_t resumed = 0, anew = 0;

        require(!find_appended_checkpoints(&source, 0, &history, span_digest, &resumed));
        require(!find_checkpoints(&source, 0, span_digest, &anew) && resumed == anew);
    }
    buffer_free(&notes);
}

static inline void try_file(const uint8_t *data, size_t size)
{
    struct sample sample = {.data = data, .size = size};
    struct byte_source source = sample_source(&sample);

    require(scan_in_steps(data, size, size) == scan_in_steps(data, size, 1 + size % 37));
    require(!find_checkpoints(&source, 0, try_span, &sample));
    find_in_steps(data, size, 1 + size / 5);
}

#endif
