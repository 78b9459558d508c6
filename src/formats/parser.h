/* Follows one checkpoint forward, from its first byte to its last, and fills a graph with what it
 * meets. The scanner pushes bytes through a walk, and the survey and the parser pull them.
 *
 * Each format is a chain of steps. A step says what comes next (so many bytes to look at, data to
 * pass over, a pickle) and which step follows that. Nothing depends on how the bytes are split. */
#ifndef FORMATS_PARSER_H
#define FORMATS_PARSER_H

#include "formats/pickle/opcodes.h"
#include "formats/zip/zip.h"

enum parser_state {
    PARSER_HOLDING,
    PARSER_SKIPPING,
    PARSER_PICKLE,
    PARSER_SEARCHING, /* For the end of a zip member of unknown size. */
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

struct format_parser {
    struct graph *graph;
    enum parse_purpose purpose;
    const struct coded_bytes *in;
    uint64_t start, at;
    enum parser_state state;

    enum format format;
    bool sure;        /* It is a checkpoint, whole or not. */
    bool suspect;     /* It ended well, but perhaps with the bytes of another. */
    uint64_t trusted; /* No other checkpoint starts before this. */
    struct value *result;

    parse_step *next;
    uint64_t left; /* To hold or to pass. */
    struct buffer held;
    struct storage *storage; /* What is being passed, if it is tensor data. */
    struct pickle pickle;

    /* The state of each format. */
    const struct value *keys;  /* Legacy torch: the storages in the order of the file. */
    struct storage **storages; /* safetensors: the same. */
    size_t index, count;
    parse_step *after_npy;
    uint64_t name; /* For the scanner, of the next npy array. */
    struct zip zip;
};

void parser_start(struct format_parser *parser, struct graph *graph, enum parse_purpose purpose,
                  const struct coded_bytes *in, uint64_t at);
void parser_free(struct format_parser *parser);
/* Takes at least one byte, but never both tensor data and other bytes. Not for a final state. */
size_t parser_feed(struct format_parser *parser, const uint8_t *data, size_t size);
/* Feeds a started walk from `range`, where it lies, until either ends. It skips tensor data. */
int parser_pull(struct format_parser *parser, struct range_reader *reader,
                const struct coded_range *range);
/* Whether it is a checkpoint, if the file ends here. */
bool parser_recognised(const struct format_parser *parser);

/* ---- For steps ---- */

/* Collects `size` bytes in `held`, or that many more. */
void parser_hold(struct format_parser *parser, uint64_t size, parse_step *next);
void parser_hold_more(struct format_parser *parser, uint64_t size, parse_step *next);
void parser_skip(struct format_parser *parser, uint64_t size, parse_step *next);
void parser_storage(struct format_parser *parser, struct storage *storage, parse_step *next);
void parser_pickle(struct format_parser *parser, bool building, parse_step *next);
/* Takes the pickle that just ended as the result. */
void parser_take_pickle(struct format_parser *parser);
void parser_finish(struct format_parser *parser);
void parser_fail(struct format_parser *parser, const char *flaw);
/* Ends a walk over what turned out to be no checkpoint. */
void parser_reject(struct format_parser *parser);
/* Parses what is held from `offset` on. */
struct value *parser_literal(struct format_parser *parser, size_t offset);

/* The first steps of each format. The start of the magic is held. */
parse_step legacy_begin, npy_begin, safetensors_begin, zip_begin;
size_t zip_seek(struct format_parser *parser, const uint8_t *data, size_t size);
/* While seeking: how many of the next bytes come before the member's end, as far as they show. */
size_t zip_seek_ahead(const struct format_parser *parser, const uint8_t *data, size_t size);

#endif
