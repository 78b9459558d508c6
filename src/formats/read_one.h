/* Reads the one checkpoint that starts a range of a file. Finding and opening both use this, so
 * they agree on what a checkpoint is. */
#pragma once

#include "formats/parser.h"

/* Random bytes do not parse as a whole checkpoint of this size. */
enum { CERTAIN_SIZE = 32 };

struct parse_result {
    enum format format; /* 0 if it is no checkpoint. */
    bool ended;         /* Its end was found. It may have a flaw all the same. */
    bool suspect;       /* That end may be another checkpoint's. */
    bool persistent;    /* It is a bare pickle that refers to data outside itself. */
    bool cut_off;       /* The range ended first, and nothing up to there is out of place. */
    bool certain;       /* It has more structure than the bytes of a tensor have by chance. */
    bool vague;   /* It is a bare pickle that starts as random bytes may: with a long string. */
    bool indexed; /* An index at the end of a longer range could still make it whole. */
    uint64_t end; /* How far the reading got. */
    uint64_t last_data; /* If it is cut off in raw data or just after, where that starts; or 0. */
    uint64_t trusted;   /* No other checkpoint starts within it before this. */
};

/* Where a torn checkpoint stops making sense, as far as others within it are concerned. */
static inline uint64_t torn_border(const struct parse_result *torn)
{
    return !torn->format ? 0 : torn->last_data ? torn->last_data : torn->end;
}

/* Fills a graph that has no storages. Bad bytes give it a flaw and no error. */
typedef int read_one_fn(struct graph *graph, struct range_reader *reader,
                        const struct coded_range *range, enum parse_purpose purpose,
                        struct parse_result *result);
read_one_fn read_one;
/* The same with PARSE_TO_FIND. It goes on from the notes, and adds to them. */
int read_one_noted(struct graph *graph, struct range_reader *reader,
                   const struct coded_range *range, struct notes *notes,
                   struct parse_result *result);

/* A checkpoint that is a part of a larger one. */
struct inner_file {
    const char *kind, *name; /* A flaw calls it by these, as in "the shard a.bin". */
    struct coded_range range;

    struct parse_result result;
    struct value *root; /* NULL if it is no checkpoint, and perhaps unless it was to be opened. */
};

/* Reads the checkpoint that starts the file's range into a graph that may hold others. The graph
 * keeps its root and its storages by key, and gets the file's `metadata`. */
int read_inner(struct graph *graph, struct range_reader *reader, enum parse_purpose purpose,
               struct inner_file *file);

/* Makes a checkpoint of the graph, unless reading it gave `error`. Releases graph and reader. */
int open_finish(struct graph *graph, struct range_reader *reader, const char *format, int error,
                struct checkpoint **checkpoint);
