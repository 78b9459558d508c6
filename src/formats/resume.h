/* Going on from a note: what each kind holds, and when it may be used. */
#pragma once

#include "formats/notes.h"
#include "formats/read_one.h"

/* A part of a checkpoint whose end only reading all of it shows: a member of unknown size, or a
 * pickle of which no values are built. It starts zeroed. */
struct stretch {
    struct note_key key; /* Its kind is 0 between stretches. */
    uint64_t reached;    /* Where the parser was in `state`, or 0. */
    struct buffer state;
};

/* Call it before each feed of a parser that has notes. As a stretch begins, it moves the parser on
 * to where an earlier one got, but not past `end`. */
void stretch_follow(struct stretch *stretch, struct format_parser *parser, uint64_t end);
void stretch_end(struct stretch *stretch, struct notes *notes);

enum { UNDECIDED_MAX = 16 };

/* How far a search within a torn checkpoint is settled, whatever is appended. */
struct search_progress {
    struct note_key key;
    uint64_t size;   /* Of the file. */
    uint64_t to;     /* Every start before this was rejected, and all but the undecided for good. */
    uint64_t cost;   /* What the probes so far have taken from the budget. */
    uint64_t passed; /* The same, of those before `to`. */
    bool stopped;    /* `to` cannot follow the search any further. */
    size_t count;
    struct undecided {
        uint64_t start, resume; /* `resume` is where the search went on. */
    } undecided[UNDECIDED_MAX];
};

/* Fills in `earlier` from a note, if there is one that holds for `torn` as it reads now. */
bool progress_load(const struct search_progress *progress, const struct notes *notes,
                   const struct parse_result *torn, uint64_t limit,
                   struct search_progress *earlier);
/* The search went on at `from`, and saw no magic before `to`. */
void progress_advance(struct search_progress *progress, uint64_t from, uint64_t to);
void progress_defer(struct search_progress *progress, struct undecided undecided);
void progress_save(const struct search_progress *progress, struct notes *notes,
                   const struct parse_result *torn);
