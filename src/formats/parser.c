#include "formats/parser.h"

#include "base/error.h"
#include "base/hash.h"
#include "formats/literal.h"

#include <stdlib.h>

enum {
    SNIFF_SIZE = 10,
    FIRST_READ = 64,
    /* After tensor data, this much is read piecemeal, so as not to touch the next tensor's. */
    EXACT_BYTES = 1024,
    PULL_SIZE = 16384,
};

void walk_hold_more(struct walk *walk, uint64_t size, walk_step *next)
{
    walk->state = WALK_HOLDING;
    walk->left = size;
    walk->next = next;
}

void walk_hold(struct walk *walk, uint64_t size, walk_step *next)
{
    walk->held.size = 0;
    walk_hold_more(walk, size, next);
}

void walk_pass(struct walk *walk, uint64_t size, walk_step *next)
{
    walk->state = WALK_PASSING;
    walk->storage = NULL;
    walk->left = size;
    walk->next = next;
}

void walk_storage(struct walk *walk, struct storage *storage, walk_step *next)
{
    walk_pass(walk, storage->range.size, next);
    walk->storage = storage;
    storage->range.in = walk->in;
    storage->range.offset = walk->at;
    storage->present = 0;
}

void walk_pickle(struct walk *walk, bool building, walk_step *next)
{
    pickle_free(&walk->pickle);
    pickle_start(&walk->pickle, walk->graph, walk->in, walk->at, building);
    walk->pickle.sure = walk->sure;
    walk->state = WALK_PICKLE;
    walk->next = next;
}

void walk_finish(struct walk *walk)
{
    walk->state = WALK_DONE;
}

void walk_break(struct walk *walk, const char *flaw)
{
    graph_flaw(walk->graph, "%s", flaw);
    walk->state = WALK_BROKEN;
}

void walk_reject(struct walk *walk)
{
    walk->sure = false;
    walk_break(walk, "it is not a checkpoint");
}

struct value *walk_literal(struct walk *walk, size_t offset)
{
    buffer_u8(&walk->held, 0);
    if (walk->held.failed) {
        graph_starve(walk->graph);
        return NULL;
    }
    return literal_parse(walk->graph, (char *)walk->held.data + offset,
                         walk->held.size - 1 - offset);
}

static uint64_t name_with_key(uint64_t name, const struct value *key)
{
    if (key->kind == VALUE_TEXT)
        return hash_64(key->text, min_u64(key->count, KIB), name);
    return key->kind == VALUE_INT ? hash_64(&key->integer, sizeof key->integer, name) : name;
}

/* Names each storage by the keys that lead to it, which outlast a change in its position. */
static void name_storages(struct value *value, uint64_t name, unsigned depth)
{
    if (!value || value->visited || depth > NESTING_MAX)
        return;
    value->visited = true;
    if (value->kind == VALUE_STORAGE)
        value->storage->name = name;
    if (value->kind < VALUE_TUPLE)
        return;
    /* Newer types keep untyped storages, and are named among the tensor's arguments. */
    if (value_has(value_at(value, 0), VALUE_STORAGE)) {
        const struct dtype *dtype = dtype_named(value_name_in(value_at(value, 6), "torch"));
        if (dtype)
            value->items[0]->storage->element = dtype_element(dtype);
    }
    for (uint32_t i = 0; i < value->count; i++) {
        uint64_t inner = name;

        if (value->kind == VALUE_DICT && i % 2)
            inner = name_with_key(name, value->items[i - 1]);
        else if (value->kind != VALUE_OBJECT && i)
            inner = hash_64(&i, sizeof i, name);
        name_storages(value->items[i], inner, depth + 1);
    }
}

void walk_take_pickle(struct walk *walk)
{
    walk->result = walk->pickle.result;
    if (walk->purpose == WALK_TO_SCAN && walk->graph->storages.count)
        name_storages(walk->result, 0, 0);
}

static void plain_pickle_end(struct walk *walk)
{
    const struct pickle *pickle = &walk->pickle;

    if (pickle->legacy_magic && pickle->opcodes <= 4) {
        legacy_begin(walk);
    } else if (pickle->protocol || pickle->memo_size) {
        walk->sure = true;
        walk->result = pickle->result;
        walk_finish(walk);
    } else {
        walk_reject(walk);
    }
}

/* The bytes that were held to tell the format are the start of a pickle. */
static void plain_pickle_begin(struct walk *walk)
{
    uint8_t first[SNIFF_SIZE];
    size_t size = walk->held.size;

    memcpy(first, walk->held.data, size);
    walk->format = FORMAT_PICKLE;
    walk->at = walk->start;
    if (walk->purpose == WALK_TO_SCAN)
        walk->graph->limit = SCANNED_PICKLE_MEMORY_MAX;
    walk_pickle(walk, walk->purpose != WALK_TO_SURVEY, plain_pickle_end);
    for (size_t used = 0; used < size && walk->state == WALK_PICKLE;)
        used += walk_feed(walk, first + used, size - used);
    if (walk->at != walk->start + size && walk->state != WALK_BROKEN)
        walk_reject(walk);
    walk->at = walk->start + size;
}

/* A safetensors file starts with a length, whose low bytes may look like any other magic. */
static bool may_be_safetensors(const uint8_t *bytes, size_t size)
{
    uint8_t last = bytes[size - 1];

    if (size <= 8)
        return size < 4 || last <= (size == 4 ? HEADER_SIZE_MAX >> 24 : 0);
    return size == 9 ? last == '{' : last && strchr("\"} \t\r\n", last);
}

static void walk_sniff(struct walk *walk)
{
    const uint8_t *bytes = walk->held.data;
    size_t size = walk->held.size;

    if (size == 4 && !memcmp(bytes, "PK\3\4", 4))
        zip_begin(walk);
    else if (size == 4 && !memcmp(bytes, "\x93NUM", 4))
        npy_begin(walk);
    else if (may_be_safetensors(bytes, size) && size < SNIFF_SIZE)
        walk_hold_more(walk, 1, walk_sniff);
    else if (may_be_safetensors(bytes, size))
        safetensors_begin(walk);
    else if (bytes[0] == OP_PROTO ? bytes[1] >= 2 : bytes[0] && strchr("(]}cLX", bytes[0]))
        plain_pickle_begin(walk);
    else
        walk_reject(walk);
}

void walk_start(struct walk *walk, struct graph *graph, enum walk_purpose purpose,
                const struct coded *in, uint64_t at)
{
    *walk = (struct walk){.graph = graph,
                          .purpose = purpose,
                          .in = in,
                          .start = at,
                          .at = at,
                          .trusted = at + 1,
                          .after_npy = walk_finish};
    walk_hold(walk, 4, walk_sniff);
}

void walk_free(struct walk *walk)
{
    buffer_free(&walk->held);
    pickle_free(&walk->pickle);
    zip_free(&walk->zip);
}

bool walk_recognised(const struct walk *walk)
{
    if (walk->sure || walk->state == WALK_BROKEN)
        return walk->sure;
    return walk->state == WALK_PICKLE && walk->pickle.protocol;
}

static size_t walk_feed_pickle(struct walk *walk, const uint8_t *data, size_t size)
{
    struct pickle *pickle = &walk->pickle;
    size_t used = pickle_feed(pickle, data, size);

    walk->at += used;
    walk->sure |= pickle->sure;
    if (pickle->phase == PICKLE_DONE) {
        walk->odd |= pickle->odd;
        walk->next(walk);
    } else if (pickle->joblib && walk->format == FORMAT_PICKLE) {
        walk_reject(walk);
    } else if (pickle->phase == PICKLE_BROKEN) {
        graph_flaw(walk->graph, "the pickle is malformed: %s", pickle->problem);
        walk->state = WALK_BROKEN;
    }
    return used;
}

size_t walk_feed(struct walk *walk, const uint8_t *data, size_t size)
{
    if (walk->state == WALK_PICKLE) {
        size = walk_feed_pickle(walk, data, size);
    } else if (walk->state == WALK_SEEKING) {
        size = zip_seek(walk, data, size);
    } else {
        size = min_u64(size, walk->left);
        walk->at += size;
        walk->left -= size;
        if (walk->state == WALK_HOLDING)
            buffer_put(&walk->held, data, size);
        else if (walk->storage)
            walk->storage->present += size;
    }
    if (walk->held.failed) {
        graph_starve(walk->graph);
        walk->state = WALK_BROKEN;
    }
    while (walk->state <= WALK_PASSING && !walk->left)
        walk->next(walk);
    return size;
}

static uint64_t walk_skippable(const struct walk *walk)
{
    const struct pickle *pickle = &walk->pickle;

    if (walk->state == WALK_PICKLE)
        return pickle->phase == PICKLE_PAYLOAD && !pickle->holding ? pickle->left : 0;
    return walk->state == WALK_PASSING ? walk->left : 0;
}

/* How much to read now, `run` bytes after the last tensor data. */
static uint64_t walk_appetite(const struct walk *walk, uint64_t run)
{
    if (walk->at == walk->start)
        return FIRST_READ;
    if (run >= EXACT_BYTES)
        return walk->state == WALK_HOLDING ? walk->left : run;
    if (walk->state == WALK_PICKLE)
        return pickle_wants(&walk->pickle);
    return walk->state == WALK_HOLDING ? walk->left : ZIP_SEAM;
}

/* Skipping coded bytes means decoding them, so they count too. */
static void walk_feed_counted(struct walk *walk, const uint8_t *data, size_t size)
{
    struct graph *graph = walk->graph;
    bool counts = walk->state == WALK_HOLDING || (walk->state == WALK_PICKLE && (data || walk->in));

    size = walk_feed(walk, data, size);
    if (counts && walk->purpose == WALK_TO_OPEN && (graph->parsed += size) > HEADER_SIZE_MAX) {
        graph_flaw(graph, "its pickles and headers exceed the limit of %zu MiB",
                   HEADER_SIZE_MAX / MIB);
        graph->full = true;
    }
}

int walk_pull(struct walk *walk, struct stream *stream, const struct range *range)
{
    const uint64_t end = range->offset + range->size;
    uint8_t bytes[PULL_SIZE];
    uint64_t first = walk->at, last = first; /* What `bytes` holds. */
    uint64_t resumed = walk->at;
    int error = 0;

    while (!error && walk->state < WALK_DONE && walk->at < end) {
        uint64_t skip = min_u64(walk_skippable(walk), end - walk->at);

        if (walk->graph->full && walk->purpose == WALK_TO_OPEN) {
            walk->state = WALK_BROKEN;
        } else if (skip) {
            walk_feed_counted(walk, NULL, skip);
            resumed = skip > PULL_SIZE ? walk->at : resumed;
        } else if (walk->at < last) {
            walk_feed_counted(walk, bytes + (walk->at - first), last - walk->at);
        } else {
            first = walk->at;
            last =
                min_u64(end, first + min_u64(sizeof bytes, walk_appetite(walk, first - resumed)));
            error = stream_read(stream, range, bytes, last - first, first - range->offset);
        }
    }
    if (error && stream->malformed) {
        stream->malformed = false;
        walk_break(walk, error_text());
        error = 0;
    }
    if (walk->state < WALK_DONE)
        graph_flaw(walk->graph, "it is truncated: the file ends in the middle of it");
    if (walk->state != WALK_DONE && !walk->result && walk->purpose == WALK_TO_OPEN &&
        walk->format != FORMAT_TORCH_LEGACY) {
        unpickle_salvage(&walk->pickle);
        walk->result = walk->pickle.result;
    }
    return !error && walk->graph->out_of_memory ? fail_memory() : error;
}
