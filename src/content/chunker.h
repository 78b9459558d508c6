/* Cutting writes into chunks, and bringing a content to a state that a commit can name.
 *
 * The scanner only advises on where to cut: every byte goes into some chunk and gets an extent at
 * the offset where it was written. One thread at a time uses a stream. */
#ifndef CONTENT_CHUNKER_H
#define CONTENT_CHUNKER_H

#include "content/content.h"
#include "store/cdc.h"

/* A zeroed stream with a content is ready. */
struct stream {
    struct content *content;
    bool started;
    uint64_t at; /* Where the next sequential write would be. */
    struct scanner *scanner;
    struct chunk *tensor; /* Being filled with one piece of one tensor. */
    size_t zeros;         /* At the start of this piece, left as a hole so far. */
    struct chunk *loose;  /* Being filled with everything else. */
    struct cutter cutter;
};

int stream_write(struct stream *stream, const uint8_t *data, size_t size, uint64_t offset);
/* Adds bytes out of sequence, without moving the stream. NULL means zeros. */
int stream_patch(struct stream *stream, const uint8_t *data, size_t size, uint64_t offset);
int stream_resize(struct stream *stream, uint64_t size);
bool stream_unfinished(const struct stream *stream);
/* Whether the file is too short to tell if it is the start of a checkpoint. */
bool stream_undecided(const struct stream *stream);
/* Submits the chunks being filled. */
void stream_seal(struct stream *stream);
/* Seals, and forgets the position. */
void stream_restart(struct stream *stream);
/* Drops the chunks being filled. The content is the caller's. */
void stream_free(struct stream *stream);

/* save.c: finds the checkpoints, writes what is needed, and fills in `state`. The first `same`
 * bytes are as they were at the last save. Only with `may_inline` does the state get a tail. */
int stream_save(struct stream *stream, uint64_t same, bool may_inline, struct state *state);

#endif
