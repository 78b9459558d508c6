/* Divides a file into checkpoints. Each says where it ends, and so where the next starts.
 *
 * A torn one, whose writer stopped early, does not: its sizes run on into what was appended later.
 * So after a checkpoint that fails to parse, or whose end is followed by something unexpected, the
 * bytes are searched for the next whole one. */
#include "base/error.h"
#include "formats/registry.h"

#define BLOCK_SIZE (64 * KIB)
/* How far to search through bytes that do not start as a checkpoint. */
#define GAP_MAX (256 * MIB)
enum {
    CERTAIN_SIZE = 32, /* Random bytes do not parse as a whole checkpoint of this size. */
    PROBE_COST = 64,   /* What each probe takes from the budget, besides what it reads. */
};

struct checkpoint_finder {
    const struct byte_source *source;
    struct range_reader reader; /* It reads through finder_read(). */
    /* The search ends once this many more bytes are read. It bounds a file full of false magics. */
    int64_t read_budget;
};

/* The outcome of trying to read a checkpoint at one offset. */
struct find_probe {
    uint64_t start;
    struct parse_result result;
    bool complete;
};

static int finder_read(void *context, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    struct checkpoint_finder *finder = context;

    finder->read_budget -= (int64_t)size;
    return finder->source->read(finder->source->context, data, size, offset, horizon);
}

static int finder_probe(struct checkpoint_finder *finder, uint64_t start, struct find_probe *probe)
{
    struct coded_range rest = {NULL, start, finder->source->size - start};
    struct graph graph;

    *probe = (struct find_probe){.start = start};
    if (!rest.size)
        return 0;
    graph_init(&graph);
    int error = read_one(&graph, &finder->reader, &rest, PARSE_TO_FIND, &probe->result);
    probe->result.ended &= probe->result.format != 0;
    /* Being too large to open does not make it any less whole. */
    probe->complete = probe->result.ended && (!graph.flaw[0] || graph.full);
    finder->read_budget -= PROBE_COST;
    range_reader_release(&finder->reader);
    graph_free(&graph);
    return error;
}

/* Whether a whole checkpoint is exactly the content of a pickle's bytes object. */
static int finder_is_embedded(struct checkpoint_finder *finder, const struct find_probe *probe,
                              bool *embedded)
{
    uint8_t before[9] = {0};
    size_t size = min_u64(sizeof before, probe->start);
    uint64_t length = probe->result.end - probe->start;
    int error =
        finder_read(finder, before + sizeof before - size, size, probe->start - size, probe->start);

    *embedded = (before[7] == OP_SHORT_BINBYTES && before[8] == length) ||
                (before[4] == OP_BINBYTES && load_le32(before + 5) == length) ||
                ((before[0] == OP_BINBYTES8 || before[0] == OP_BYTEARRAY8) &&
                 load_le64(before + 1) == length);
    return error;
}

/* Whether `probe`, found within or after `torn`, is a checkpoint of the file in its own right. */
static int finder_accepts(struct checkpoint_finder *finder, const struct find_probe *torn,
                          const struct find_probe *probe, bool *accepted)
{
    const struct parse_result *result = &probe->result;
    struct find_probe after;
    bool embedded = false;

    *accepted = false;
    if (!result->ended || result->persistent)
        return 0;
    /* A part of a pickle, or all of it but the protocol number, may parse as one too. */
    if (format_find(result->format)->bare_pickle && torn->result.format &&
        (result->suspect || (!torn->result.suspect && torn->result.end == result->end &&
                             probe->start == torn->start + 2)))
        return 0;
    int error = finder_is_embedded(finder, probe, &embedded);
    if (error || embedded)
        return error;
    bool alike = result->format == torn->result.format || !torn->result.format;
    if (alike && result->end - probe->start >= CERTAIN_SIZE &&
        (!torn->result.ended || result->end >= torn->result.end)) {
        *accepted = true;
        return 0;
    }
    error = finder_probe(finder, result->end, &after);
    *accepted = after.result.format || result->end == finder->source->size;
    return error;
}

/* Tries the offsets from `*at` up to `end`, whose bytes are in `block`. */
static int finder_search_block(struct checkpoint_finder *finder, const struct find_probe *torn,
                               const uint8_t *block, uint64_t *at, uint64_t end,
                               struct find_probe *found)
{
    const uint64_t first = *at;

    while (*at < end && finder->read_budget > 0) {
        struct find_probe probe;
        bool accepted = false;

        *at += format_search(block + (*at - first), end - *at);
        if (*at == end)
            break;
        int error = finder_probe(finder, *at, &probe);
        if (!error)
            error = finder_accepts(finder, torn, &probe, &accepted);
        if (error || accepted) {
            *found = probe;
            return error;
        }
        /* A legacy file has pickles inside that would pass for checkpoints. */
        *at = probe.result.format ? max_u64(*at + 1, probe.result.trusted) : *at + 1;
    }
    return 0;
}

/* Finds the first checkpoint that starts within `torn` and before `limit`. If there is none,
 * `found` is at the end of the file. */
static int finder_search(struct checkpoint_finder *finder, const struct find_probe *torn,
                         uint64_t limit, struct find_probe *found)
{
    const uint64_t file_size = finder->source->size;
    uint64_t at = torn->start + 1;
    uint8_t *block = malloc(BLOCK_SIZE + MAGIC_SIZE_MAX);
    int error = block ? 0 : fail_memory();

    if (torn->result.format)
        at = max_u64(at, torn->result.trusted);
    *found = (struct find_probe){.start = file_size};
    for (size_t step = 4 * KIB;
         !error && at < limit && found->start == file_size && finder->read_budget > 0;
         step = min_u64(2 * step, BLOCK_SIZE)) {
        size_t size = min_u64(step + MAGIC_SIZE_MAX, file_size - at);

        memset(block + size, 0, step + MAGIC_SIZE_MAX - size);
        error = finder_read(finder, block, size, at, at + size);
        if (!error)
            error = finder_search_block(finder, torn, block, &at, min_u64(at + step, limit), found);
    }
    free(block);
    return error;
}

/* Finds what follows `current`, and so its span. The span has no format if it is no checkpoint. */
static int finder_step(struct checkpoint_finder *finder, const struct find_probe *current,
                       struct find_probe *next, struct span *span)
{
    const struct parse_result *result = &current->result;
    const uint64_t file_size = finder->source->size;
    struct find_probe inside = {.start = file_size};
    uint64_t limit = result->format ? file_size : min_u64(file_size, current->start + GAP_MAX);
    int error = result->ended ? finder_probe(finder, result->end, next)
                              : finder_search(finder, current, limit, next);

    if (!error && result->ended &&
        (result->suspect || (next->start < file_size && next->result.format != result->format)))
        error = finder_search(finder, current, result->end, &inside);
    if (inside.start < file_size)
        *next = inside;
    *span = (struct span){current->start, next->start - current->start, result->format,
                          current->complete && inside.start == file_size};
    return error;
}

/* Bytes too few to be recognised count as a torn checkpoint if they start as the next one does. */
static int finder_adopt_stub(struct checkpoint_finder *finder, const struct find_probe *next,
                             struct span *span)
{
    uint8_t own = 0, other = 1;

    if (span->format || !next->result.format)
        return 0;
    int error = finder_read(finder, &own, 1, span->offset, span->offset + 1);
    if (!error)
        error = finder_read(finder, &other, 1, next->start, next->start + 1);
    if (own == other)
        span->format = next->result.format;
    return error;
}

int find_checkpoints(const struct byte_source *source, uint64_t from,
                     int (*each)(void *context, const struct span *span), void *context)
{
    struct checkpoint_finder finder = {
        .source = source,
        .reader = {.source = {.read = finder_read, .context = &finder}, .no_prefetch = true},
        .read_budget = 16 * MIB};
    struct find_probe current, next;

    if (from >= source->size)
        return 0;
    finder.read_budget += (int64_t)(16 * min_u64(source->size - from, TENSOR_BYTES_MAX));
    int error = finder_probe(&finder, from, &current);
    if (!from && !current.result.format)
        return error;
    while (!error && current.start < source->size) {
        struct span span;

        error = finder_step(&finder, &current, &next, &span);
        if (!error)
            error = finder_adopt_stub(&finder, &next, &span);
        if (!error && span.format)
            error = each(context, &span);
        current = next;
    }
    return error;
}
