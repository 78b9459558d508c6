/* Divides a file into checkpoints. Each says where it ends, and so where the next starts.
 *
 * A torn one does not: its sizes run on into its successors. So after a checkpoint that breaks, or
 * whose end is followed by something unexpected, the bytes are searched for the next whole one. */
#include "base/error.h"
#include "formats/read_one.h"

#include <stdlib.h>

#define BLOCK_SIZE (64 * KIB)
/* Past this, bytes that start as no checkpoint are the file's own, and no stub of a torn one. */
#define GAP_MAX (256 * MIB)
enum {
    LOOKAHEAD = 16,  /* Enough to see a magic. */
    CONVINCING = 32, /* Chance does not make a whole checkpoint this long. */
    PROBE_COST = 64, /* What trying a place counts as, in bytes read. */
};

struct survey {
    const struct reader *reader;
    struct reader counted;
    struct stream stream;
    /* Reading may take this much more, which stops a file that is all false starts. */
    int64_t allowance;
};

struct probe {
    uint64_t start;
    struct record record;
    bool complete;
};

static int survey_read(void *context, void *data, size_t size, uint64_t offset)
{
    struct survey *survey = context;

    survey->allowance -= (int64_t)size;
    return survey->reader->read(survey->reader->context, data, size, offset);
}

static int survey_probe(struct survey *survey, uint64_t start, struct probe *probe)
{
    struct range rest = {NULL, start, survey->reader->size - start};
    struct graph graph;

    *probe = (struct probe){.start = start};
    if (!rest.size)
        return 0;
    graph_init(&graph);
    int error = record_read(&graph, &survey->stream, &rest, WALK_TO_SURVEY, &probe->record);
    probe->record.ended &= probe->record.format != 0;
    /* Being too large to open does not make it any less whole. */
    probe->complete = probe->record.ended && (!graph.flaw[0] || graph.full);
    survey->allowance -= PROBE_COST;
    stream_release(&survey->stream);
    graph_free(&graph);
    return error;
}

/* Whether a whole checkpoint is exactly the content of a pickle's bytes object. */
static int survey_is_embedded(struct survey *survey, const struct probe *probe, bool *embedded)
{
    uint8_t before[9] = {0};
    size_t size = min_u64(sizeof before, probe->start);
    uint64_t length = probe->record.end - probe->start;
    int error = survey_read(survey, before + sizeof before - size, size, probe->start - size);

    *embedded = (before[7] == OP_SHORT_BINBYTES && before[8] == length) ||
                (before[4] == OP_BINBYTES && load_le32(before + 5) == length) ||
                ((before[0] == OP_BINBYTES8 || before[0] == OP_BYTEARRAY8) &&
                 load_le64(before + 1) == length);
    return error;
}

/* Whether `probe`, found within or after `torn`, is a checkpoint of the file in its own right. */
static int survey_judge(struct survey *survey, const struct probe *torn, const struct probe *probe,
                        bool *accepted)
{
    const struct record *record = &probe->record;
    struct probe after;
    bool embedded = false;

    *accepted = false;
    if (!record->ended || record->persistent)
        return 0;
    /* A part of a pickle, or all of it but the protocol number, may parse as one too. */
    if (record->format == FORMAT_PICKLE && torn->record.format &&
        (record->odd ||
         (!torn->record.odd && torn->record.end == record->end && probe->start == torn->start + 2)))
        return 0;
    int error = survey_is_embedded(survey, probe, &embedded);
    if (error || embedded)
        return error;
    bool alike = record->format == torn->record.format || !torn->record.format;
    if (alike && record->end - probe->start >= CONVINCING &&
        (!torn->record.ended || record->end >= torn->record.end)) {
        *accepted = true;
        return 0;
    }
    error = survey_probe(survey, record->end, &after);
    *accepted = after.record.format || record->end == survey->reader->size;
    return error;
}

/* Pickles before protocol 2 have no magic, but start with a container and its first memo entry. */
static bool may_start_checkpoint(const uint8_t *bytes)
{
    if (bytes[8] == '{' && !load_le32(bytes + 4) && bytes[9] == '"')
        return true;
    switch (bytes[0]) {
    case 'P':
        return load_le32(bytes) == ZIP_LOCAL;
    case 0x93:
        return !memcmp(bytes, "\x93NUMPY", 6);
    case OP_PROTO:
        return bytes[1] >= 2 && bytes[1] <= 5;
    case OP_EMPTY_DICT:
    case OP_EMPTY_LIST:
        return bytes[1] == OP_BINPUT && !bytes[2];
    case OP_GLOBAL:
        return !memcmp(bytes, "ccollections\n", 13) || !memcmp(bytes, "ctorch._utils\n", 14) ||
               !memcmp(bytes, "ccopy_reg\n", 10) || !memcmp(bytes, "cnumpy.", 7);
    case OP_LONG:
        return !memcmp(bytes, "L1195470371", 11);
    default:
        return false;
    }
}

/* Tries the places from `*at` up to `end`, whose bytes are in `block`. */
static int survey_search_block(struct survey *survey, const struct probe *torn,
                               const uint8_t *block, uint64_t *at, uint64_t end,
                               struct probe *found)
{
    const uint64_t first = *at;

    while (*at < end && survey->allowance > 0) {
        struct probe probe;
        bool accepted = false;

        if (!may_start_checkpoint(block + (*at - first))) {
            ++*at;
            continue;
        }
        int error = survey_probe(survey, *at, &probe);
        if (!error)
            error = survey_judge(survey, torn, &probe, &accepted);
        if (error || accepted) {
            *found = probe;
            return error;
        }
        /* A legacy file has pickles inside that would pass for checkpoints. */
        *at = probe.record.format ? max_u64(*at + 1, probe.record.trusted) : *at + 1;
    }
    return 0;
}

/* Finds the first checkpoint that starts within `torn` and before `limit`. If there is none,
 * `found` is at the end of the file. */
static int survey_search(struct survey *survey, const struct probe *torn, uint64_t limit,
                         struct probe *found)
{
    const uint64_t file_size = survey->reader->size;
    uint64_t at = torn->start + 1;
    uint8_t *block = malloc(BLOCK_SIZE + LOOKAHEAD);
    int error = block ? 0 : fail_memory();

    if (torn->record.format)
        at = max_u64(at, torn->record.trusted);
    *found = (struct probe){.start = file_size};
    for (size_t step = 4 * KIB;
         !error && at < limit && found->start == file_size && survey->allowance > 0;
         step = min_u64(2 * step, BLOCK_SIZE)) {
        size_t size = min_u64(step + LOOKAHEAD, file_size - at);

        memset(block + size, 0, step + LOOKAHEAD - size);
        error = survey_read(survey, block, size, at);
        if (!error)
            error = survey_search_block(survey, torn, block, &at, min_u64(at + step, limit), found);
    }
    free(block);
    return error;
}

/* Finds what follows `current`, and so its span. The span has no format if it is no checkpoint. */
static int survey_step(struct survey *survey, const struct probe *current, struct probe *next,
                       struct span *span)
{
    const struct record *record = &current->record;
    const uint64_t file_size = survey->reader->size;
    struct probe inside = {.start = file_size};
    uint64_t limit = record->format ? file_size : min_u64(file_size, current->start + GAP_MAX);
    int error = record->ended ? survey_probe(survey, record->end, next)
                              : survey_search(survey, current, limit, next);

    if (!error && record->ended &&
        (record->odd || (next->start < file_size && next->record.format != record->format)))
        error = survey_search(survey, current, record->end, &inside);
    if (inside.start < file_size)
        *next = inside;
    *span = (struct span){current->start, next->start - current->start, record->format,
                          current->complete && inside.start == file_size};
    return error;
}

/* Bytes between two checkpoints are a torn one too, if they start as the second does. */
static int survey_adopt_stub(struct survey *survey, const struct probe *next, struct span *span)
{
    uint8_t own = 0, other = 1;

    if (span->format || !next->record.format)
        return 0;
    int error = survey_read(survey, &own, 1, span->offset);
    if (!error)
        error = survey_read(survey, &other, 1, next->start);
    if (own == other)
        span->format = next->record.format;
    return error;
}

int find_checkpoints(const struct reader *reader, uint64_t from,
                     int (*each)(void *context, const struct span *span), void *context)
{
    struct survey survey = {reader, {reader->size, survey_read, &survey}, .allowance = 16 * MIB};
    struct probe current, next;

    if (from >= reader->size)
        return 0;
    survey.stream = stream_over(&survey.counted);
    survey.allowance += (int64_t)(16 * min_u64(reader->size - from, TENSOR_BYTES_MAX));
    int error = survey_probe(&survey, from, &current);
    if (!from && !current.record.format)
        return error;
    while (!error && current.start < reader->size) {
        struct span span;

        error = survey_step(&survey, &current, &next, &span);
        if (!error)
            error = survey_adopt_stub(&survey, &next, &span);
        if (!error && span.format)
            error = each(context, &span);
        current = next;
    }
    return error;
}
