/* Follows one checkpoint forward, from its first byte to its last, and fills a graph with what it
 * meets. The scanner pushes bytes through a walk, and the survey and the parser pull them.
 *
 * Each format is a chain of steps. A step says what comes next (so many bytes to look at, data to
 * pass over, a pickle) and which step follows that. Nothing depends on how the bytes are split. */
#ifndef FORMATS_PARSER_H
#define FORMATS_PARSER_H

#include "formats/pickle/opcodes.h"
#include "formats/zip/zip.h"

enum walk_state {
    WALK_HOLDING,
    WALK_PASSING,
    WALK_PICKLE,
    WALK_SEEKING, /* For the end of a zip member of unknown size. */
    /* The rest are final. */
    WALK_DONE,
    WALK_BROKEN,
};

enum walk_purpose {
    WALK_TO_SURVEY, /* Values are built only where the end cannot be found without them. */
    WALK_TO_SCAN,   /* Storages get names. */
    WALK_TO_OPEN,
};

struct walk;
typedef void walk_step(struct walk *walk);

struct walk {
    struct graph *graph;
    enum walk_purpose purpose;
    const struct coded *in;
    uint64_t start, at;
    enum walk_state state;

    enum format format;
    bool sure;        /* It is a checkpoint, whole or not. */
    bool odd;         /* It ended well, but perhaps with the bytes of another. */
    uint64_t trusted; /* No other checkpoint starts before this. */
    struct value *result;

    walk_step *next;
    uint64_t left; /* To hold or to pass. */
    struct buffer held;
    struct storage *storage; /* What is being passed, if it is tensor data. */
    struct pickle pickle;

    /* The state of each format. */
    const struct value *keys;  /* Legacy torch: the storages in the order of the file. */
    struct storage **storages; /* safetensors: the same. */
    size_t index, count;
    walk_step *after_npy;
    uint64_t name; /* For the scanner, of the next npy array. */
    struct zip zip;
};

void walk_start(struct walk *walk, struct graph *graph, enum walk_purpose purpose,
                const struct coded *in, uint64_t at);
void walk_free(struct walk *walk);
/* Takes at least one byte, but never both tensor data and other bytes. Not for a final state. */
size_t walk_feed(struct walk *walk, const uint8_t *data, size_t size);
/* Feeds a started walk from `range`, where it lies, until either ends. It skips tensor data. */
int walk_pull(struct walk *walk, struct stream *stream, const struct range *range);
/* Whether it is a checkpoint, if the file ends here. */
bool walk_recognised(const struct walk *walk);

/* ---- For steps ---- */

/* Collects `size` bytes in `held`, or that many more. */
void walk_hold(struct walk *walk, uint64_t size, walk_step *next);
void walk_hold_more(struct walk *walk, uint64_t size, walk_step *next);
void walk_pass(struct walk *walk, uint64_t size, walk_step *next);
void walk_storage(struct walk *walk, struct storage *storage, walk_step *next);
void walk_pickle(struct walk *walk, bool building, walk_step *next);
/* Takes the pickle that just ended as the result. */
void walk_take_pickle(struct walk *walk);
void walk_finish(struct walk *walk);
void walk_break(struct walk *walk, const char *flaw);
/* Ends a walk over what turned out to be no checkpoint. */
void walk_reject(struct walk *walk);
/* Parses what is held from `offset` on. */
struct value *walk_literal(struct walk *walk, size_t offset);

/* The first steps of each format. The start of the magic is held. */
walk_step legacy_begin, npy_begin, safetensors_begin, zip_begin;
size_t zip_seek(struct walk *walk, const uint8_t *data, size_t size);
/* While seeking: how many of the next bytes come before the member's end, as far as they show. */
size_t zip_seek_ahead(const struct walk *walk, const uint8_t *data, size_t size);

#endif
