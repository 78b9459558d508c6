/* Cutting writes into chunks, and bringing a content to a state that a commit can name.
 *
 * The scanner only advises on where to cut: every byte goes into some chunk and gets an extent at
 * the offset where it was written. One thread at a time uses a chunker. */
#pragma once

#include "content/content.h"
#include "content/float_runs.h"
#include "store/cdc.h"

/* Shorter extents may be merged with their neighbours. */
#define SMALL_EXTENT (128 * KIB)

/* Bytes that wait in chunks which are not to be stored. See chunker_staging.c. */
struct staging {
    struct chunk *chunk;      /* The one being filled. */
    struct byte_range range;  /* It holds them all. */
    struct byte_range streak; /* The latest writes out of order that followed each other. */
    uint64_t size;            /* Of all writes out of order. */
};

/* The runs of floats among the bytes that are no tensor's. See chunker_floats.c. */
struct runs {
    struct run_finder finder;
    uint64_t at;          /* The finder's position in the file. */
    struct chunk *held;   /* It has the bytes before `at` whose piece has not ended. */
    size_t done;          /* How far into that piece `at` lies. */
    struct chunk *floats; /* Being filled from `held`. */
    uint64_t passed;      /* Bytes that were held before. */
};

/* A zeroed chunker with a content is ready. */
struct chunker {
    struct content *content;
    bool started;
    uint64_t at;       /* Where the next sequential write would be. */
    uint64_t appended; /* Where the newest writer began to append, or 0. */
    struct scanner *scanner;
    struct chunk *tensor; /* Being filled with one piece of one tensor. */
    struct chunk *other;  /* Being filled with everything else. */
    struct cutter cutter;
    struct runs runs;
    struct staging staging;
    /* Without `tensor`: bytes before `at` that its next chunk is to take from the content. They are
     * a hole, or staged, or were submitted early for a commit. */
    uint64_t behind;
    enum element guessed;        /* The type of a tensor whose length comes after its data. */
    uint64_t streamed, repeated; /* Bytes of tensors, and those of them stored a second time. */
};

/* Notes where a writer that has just opened the file makes its first change. */
void chunker_new_writer(struct chunker *chunker, uint64_t offset);
int chunker_write(struct chunker *chunker, const uint8_t *data, size_t size, uint64_t offset);
/* Adds bytes out of sequence, without moving the chunker. NULL means zeros. */
int chunker_patch(struct chunker *chunker, const uint8_t *data, size_t size, uint64_t offset);
int chunker_resize(struct chunker *chunker, uint64_t size);
bool chunker_unfinished(const struct chunker *chunker);
/* Whether the file is too short to tell if it is the start of a checkpoint. */
bool chunker_undecided(const struct chunker *chunker);
/* Submits all bytes. */
void chunker_seal(struct chunker *chunker);
/* The same, for a writer who may go on: later cuts then fall where they would have. */
void chunker_flush(struct chunker *chunker);
/* Seals, and forgets the position. */
void chunker_restart(struct chunker *chunker);
/* Drops the chunks being filled, which the content must not show any more. */
void chunker_drop(struct chunker *chunker);
/* The content is the caller's. */
void chunker_free(struct chunker *chunker);

/* The first cut after `done` bytes of a tensor. */
uint64_t piece_end(enum element element, uint64_t done, uint64_t total);

/* chunker_commit.c: finds the checkpoints, writes what is needed, and fills in `state`. The first
 * `same` bytes are as they were at the last save. Only with `may_inline` does the state get a tail.
 */
int chunker_commit(struct chunker *chunker, uint64_t same, bool may_inline, struct state *state);

/* ---- For the chunker's own files ---- */

/* chunker_pieces.c. Submits a chunk being filled, if there is one, and forgets it. */
void piece_seal(struct chunk **piece);
/* How to code a tensor's bytes from `start` on, which may lie within an element. */
enum element piece_element(enum element element, uint64_t start);
/* Adds bytes, or zeros for NULL, to a chunk and to the content. It starts a chunk if need be. */
int piece_add(struct chunker *chunker, struct chunk **piece, const uint8_t *data, size_t size,
              uint64_t offset);
/* For NULL it gives zeros, and may lower `size`. */
const uint8_t *bytes_or_zeros(const uint8_t *data, size_t *size);
/* Reads a range of the content, and gives it to `sink` to put it into another chunk. */
typedef int piece_sink(struct chunker *chunker, const uint8_t *data, size_t size, uint64_t offset);
int range_move(struct chunker *chunker, uint64_t from, uint64_t to, piece_sink *sink);

/* chunker_floats.c. Moves all staged and held bytes to chunks that will be stored. */
void runs_flush(struct chunker *chunker);

/* chunker_staging.c. The first stages bytes, and the second takes a write that is out of order. */
piece_sink staging_add, staging_write;
/* Passes all staged bytes to chunker_patch(). */
void staging_settle(struct chunker *chunker);
