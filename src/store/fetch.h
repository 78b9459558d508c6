/* Reading the records of many chunks, and those of their bases, ahead of the decoders.
 *
 * Records that lie near each other are merged into one read, and the reads run on threads of their
 * own, many at once. Nothing here is trusted, and nothing fails: if a record did not arrive, or the
 * chunk does not decode to its digest, whoever needs it reads it again in the ordinary way. */
#pragma once

#include "store/store.h"

/* The records of one chain. */
struct fetch {
    /* Called once, on any thread, when all reads have ended. */
    void (*arrived)(struct fetch *fetch);
    size_t wanted;  /* The chunk and its bases. */
    size_t known;   /* Places. Where a manifest does not give them, each record tells the next. */
    size_t started; /* Places that have been given a read. */
    atomic_size_t pending;
    struct fetched_record {
        struct place place;
        struct merged_read *read; /* NULL for lack of memory. */
    } records[DEPTH_MAX + 1];
};

/* Returns about how many bytes the fetch will hold. */
uint64_t fetch_init(struct fetch *fetch, const struct chunk *chunk,
                    void (*arrived)(struct fetch *fetch));
/* Starts the reads, those of the earlier fetches first. With `join`, this thread makes the first
 * read itself, which spares a caller that is going to wait two changes of thread. */
void fetches_start(struct store *store, struct fetch **fetches, size_t count, bool join);
/* The bytes that arrived with the record at `offset`, or NULL. `fetch` may be NULL too. */
const struct log_bytes *fetch_find(const struct fetch *fetch, uint64_t offset);
/* Lets go of the bytes. Not between the start and the arrival. */
void fetch_release(struct fetch *fetch);
