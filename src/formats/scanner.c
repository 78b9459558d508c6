/* Pushes written bytes through one parser after another, until one of them fails. */
#include "base/hash.h"
#include "formats/parser.h"

struct scanner {
    struct graph graph;
    struct format_parser parser;
    uint64_t finished; /* How many checkpoints have ended. */
    bool lost;         /* It failed while other parses had the memory that it needed. */

    /* A pickle may have tensor data in its bytes objects. */
    uint64_t blobs; /* How many of them held some so far. */
    bool blob_is_array;
    enum element array_element;
    struct scanner *inner; /* Scans a bytes object that is a legacy torch file. */
    bool nested;           /* This is an inner scanner, which does not look into bytes objects. */
};

static void scanner_begin(struct scanner *scanner)
{
    graph_init(&scanner->graph);
    scanner->graph.share.policy = BUDGET_GIVE_UP;
    parser_start(&scanner->parser, &scanner->graph, PARSE_TO_SCAN, NULL, 0);
    scanner->blobs = 0;
}

static void scanner_end(struct scanner *scanner)
{
    scanner_free(scanner->inner);
    scanner->inner = NULL;
    parser_free(&scanner->parser);
    graph_free(&scanner->graph);
}

struct scanner *scanner_new(void)
{
    struct scanner *scanner = calloc(1, sizeof *scanner);

    if (scanner)
        scanner_begin(scanner);
    return scanner;
}

void scanner_free(struct scanner *scanner)
{
    if (scanner)
        scanner_end(scanner);
    free(scanner);
}

/* Tells from the top of the stack whether the payload that starts now holds tensor data. */
static void scanner_meet_blob(struct scanner *scanner)
{
    const struct pickle *pickle = &scanner->parser.pickle;
    const struct value *top = unpickle_peek(pickle, 0), *below = unpickle_peek(pickle, 1);

    scanner_free(scanner->inner);
    scanner->inner = NULL;
    scanner->blob_is_array = false;
    if (opcode_is_text(pickle->opcode))
        return;
    if (!strcmp(value_name_in(top, "torch"), "_load_from_bytes")) {
        scanner->inner = scanner_new();
    } else if (!strcmp(value_name_in(top, "numpy"), "_frombuffer")) {
        /* The type comes only after the data. */
        scanner->blob_is_array = true;
        scanner->array_element = pickle->number % 4 ? ELEMENT_BYTES : ELEMENT_F32;
    } else if (value_has(top, VALUE_BOOL) && value_calls(below, "numpy", "dtype")) {
        const struct dtype *dtype = dtype_of_numpy(value_text(value_argument(below, 0)));

        scanner->blob_is_array = true;
        scanner->array_element = dtype ? dtype_element(dtype) : ELEMENT_BYTES;
    }
    scanner->blobs += scanner->inner || scanner->blob_is_array;
}

/* Describes the payload bytes that come next, and how many of them are alike. */
static void scanner_describe_blob(struct scanner *scanner, const uint8_t *data,
                                  struct scan_run *run)
{
    const struct pickle *pickle = &scanner->parser.pickle;
    const uint64_t done = pickle->number - pickle->left;

    if (!done)
        scanner_meet_blob(scanner);
    run->size = min_u64(run->size, pickle->left);
    if (scanner->inner) {
        scanner->inner->nested = true;
        scanner_feed(scanner->inner, data, run->size, run);
    } else if (scanner->blob_is_array) {
        *run = (struct scan_run){run->size, true, scanner->array_element, done,
                                 .total = pickle->number};
    }
    if (run->tensor)
        run->name = scanner->blobs;
}

static void scanner_describe_storage(const struct scanner *scanner, struct scan_run *run)
{
    const struct storage *storage = scanner->parser.storage;

    *run = (struct scan_run){.size = run->size,
                             .tensor = true,
                             .element = storage->element,
                             .done = storage->present,
                             .total = storage->range.size,
                             .name = storage->name};
    /* A lone tensor has no key to name it. A .distcp file is a series of them in a fixed order. */
    if (!run->name)
        run->name = hash_64(&scanner->finished, sizeof scanner->finished, 0);
}

void scanner_feed(struct scanner *scanner, const uint8_t *data, size_t size, struct scan_run *run)
{
    struct format_parser *parser = &scanner->parser;

    assert(size);
    *run = (struct scan_run){.size = size};
    if (parser->state == PARSER_FAILED)
        return;
    if (parser->state == PARSER_SKIPPING && parser->storage)
        scanner_describe_storage(scanner, run);
    else if (parser->state == PARSER_SEARCHING)
        parser->container->describe(parser, run);
    else if (parser->state == PARSER_PICKLE && parser->pickle.phase == PICKLE_PAYLOAD &&
             !scanner->nested)
        scanner_describe_blob(scanner, data, run);
    const bool searching = parser->state == PARSER_SEARCHING;
    run->size = parser_feed(parser, data, run->size);
    if (searching && parser->state != PARSER_SEARCHING)
        run->excess = parser->container->mark_size;
    scanner->lost = parser->state == PARSER_FAILED && scanner->graph.share.refused;
    if (parser->state >= PARSER_DONE)
        scanner_end(scanner);
    if (parser->state == PARSER_DONE) {
        scanner->finished++;
        scanner_begin(scanner);
    }
}

bool scanner_unfinished(const struct scanner *scanner)
{
    return (scanner->parser.state < PARSER_DONE || scanner->lost) &&
           parser_recognised(&scanner->parser);
}

bool scanner_undecided(const struct scanner *scanner)
{
    const struct format_parser *parser = &scanner->parser;

    return !scanner->finished && parser->state == PARSER_HOLDING && !parser->sure &&
           !parser->may_end;
}
