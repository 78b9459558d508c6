/* Follows one checkpoint forward, from its first byte to its last, and fills a graph with what it
 * meets. The scanner pushes written bytes into a parser, and read_one() pulls them from a file.
 *
 * A format is a chain of steps. Each step says what comes next (bytes to look at, data to skip, a
 * pickle) and which step follows that. So the result never depends on how the bytes are split. */
#pragma once

#include "formats/formats.h"
#include "formats/pickle/opcodes.h"

enum parser_state {
    PARSER_HOLDING, /* It collects bytes for the next step. */
    PARSER_SKIPPING,
    PARSER_PICKLE,
    PARSER_SEARCHING, /* Its container looks for the end of a member of unknown size. */
    /* The rest are final. */
    PARSER_DONE,
    PARSER_FAILED,
};

enum parse_purpose {
    PARSE_TO_FIND, /* Values are built only where the end cannot be found without them. */
    PARSE_TO_SCAN, /* Storages get names. */
    PARSE_TO_OPEN,
};

struct format_parser;
typedef void parse_step(struct format_parser *parser);

/* What a container of members, such as zip, adds to a parser. */
struct container_ops {
    /* While searching, `search` takes bytes like parser_feed(), and `describe` finds tensors.
     * NULL stands for bytes that are known not to end the member. */
    size_t (*search)(struct format_parser *parser, const uint8_t *data, size_t size);
    void (*describe)(const struct format_parser *parser, struct scan_run *run);
    size_t mark_size; /* How far past the end of a member the search has gone when it stops. */
    /* Sets the graph's root from the members that the parser has met. */
    int (*load)(struct format_parser *parser, struct range_reader *reader,
                const struct coded_range *range);
    /* Frees what `format_state` points to, but not the state itself. */
    void (*release)(void *format_state);
};

struct format_parser {
    struct graph *graph;
    enum parse_purpose purpose;
    const struct coded_bytes *in; /* What the offsets count in, or NULL for the file. */
    uint64_t start, at;
    enum parser_state state;
    struct notes *notes; /* If set, parser_pull() uses them and adds to them. */

    const struct format_ops *format; /* The best guess so far, and never NULL. */
    const struct container_ops *container;
    void *format_state;

    bool sure;        /* It is a checkpoint, whole or not. */
    bool may_end;     /* Unless it is `sure`, it has been a whole file of another kind. */
    bool suspect;     /* It may have been torn, and completed by the bytes of the next one. */
    uint64_t trusted; /* No other checkpoint starts before this. */
    struct value *result;

    /* The last stretch of bytes that it declared as raw data, as far as that has been fed. */
    uint64_t data_start, data_end;
    bool searching_data; /* The member whose end is searched for holds such data. */

    parse_step *next;
    uint64_t left; /* To hold or to skip. */
    struct buffer held;
    struct storage *storage; /* What is being skipped, if it is tensor data. */
    struct pickle pickle;

    /* A container sets these before it hands a member to the steps of another format. */
    parse_step *after_member;
    uint64_t member_name; /* For the scanner. */
};

void parser_start(struct format_parser *parser, struct graph *graph, enum parse_purpose purpose,
                  const struct coded_bytes *in, uint64_t at);
/* Keeps `state`, and may be called twice. */
void parser_free(struct format_parser *parser);
/* Takes at least one byte, but never both tensor data and other bytes. Not for a final state. */
size_t parser_feed(struct format_parser *parser, const uint8_t *data, size_t size);
/* Feeds a started parser from `range` until either ends. It does not read tensor data. */
int parser_pull(struct format_parser *parser, struct range_reader *reader,
                const struct coded_range *range);
/* Whether it is a checkpoint, if the file ends here. */
bool parser_recognised(const struct format_parser *parser);

/* ---- For steps. Each step ends with one call that says what comes next. ---- */

/* Goes on with the first step of a format. */
void parser_begin(struct format_parser *parser, const struct format_ops *format);
/* Collects `size` bytes in `held`, or that many more. */
void parser_hold(struct format_parser *parser, uint64_t size, parse_step *next);
void parser_hold_more(struct format_parser *parser, uint64_t size, parse_step *next);
void parser_skip(struct format_parser *parser, uint64_t size, parse_step *next);
/* Skips the data of a storage, and notes where it lies. */
void parser_storage(struct format_parser *parser, struct storage *storage, parse_step *next);
/* Reads a pickle. Unless `building`, it only finds the end. */
void parser_pickle(struct format_parser *parser, bool building, parse_step *next);
void parser_finish(struct format_parser *parser);
void parser_fail(struct format_parser *parser, const char *flaw);
/* Stops, because the bytes turned out to be no checkpoint. */
void parser_reject(struct format_parser *parser);
/* The first step of an npy array. It ends with `after_member`. */
parse_step npy_begin;

/* Takes the pickle of a torch file, which just ended, as the result. */
void parser_take_pickle(struct format_parser *parser);
/* Once a scanner has read a header, frees all of the graph but the `count` storages in `*list`, or
 * without a list those that have keys. They move, and so does the list. Returns whether it did. */
bool parser_condense(struct format_parser *parser, struct storage ***list, size_t count);
/* Parses `held` from `offset` on as one value in JSON or Python's syntax, or returns NULL. */
struct value *parser_literal(struct format_parser *parser, size_t offset);
