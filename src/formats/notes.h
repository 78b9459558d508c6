/* How far the long steps of finding checkpoints got, so that after an append they go on from there.
 *
 * A note never changes a result. It holds for as long as the first `size` bytes of the file stay as
 * they are. Notes are kept in manifests, so their bodies are input, and must be checked. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"

/* A step that covers less is simply taken again. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define NOTE_SPAN_MIN ((size_t)16) /* So that short inputs leave notes. */
#else
#define NOTE_SPAN_MIN (64 * KIB)
#endif

/* No more are loaded. Notes that share a key cost the square of their number. */
enum { NOTES_MAX = 8192 };

/* Archives store these. A kind whose body or meaning changes takes a new number. */
enum note_kind {
    NOTE_SEARCH = 1, /* For a checkpoint within a torn one. */
    NOTE_MEMBER = 2, /* For the end of a member of a container. */
    NOTE_PICKLE = 3,
};

struct note_key {
    uint64_t kind;
    uint64_t checkpoint, start; /* Where the checkpoint starts, and where the step does. */
};

/* A zeroed one is empty. Without memory, notes are only lost. */
struct notes {
    struct map by_key;
};

/* Takes those that depend on no more than the first `same` bytes. */
void notes_load(struct notes *notes, struct cursor in, uint64_t same);
/* Finds the note with the largest size up to `limit`. Returns that size, or 0 if there is none. */
uint64_t notes_find(const struct notes *notes, struct note_key key, uint64_t limit,
                    struct cursor *body);
void notes_add(struct notes *notes, struct note_key key, uint64_t size, const struct buffer *body);
/* Writes those that were added, of the checkpoints at and after `from`. */
void notes_save(const struct notes *notes, uint64_t from, struct buffer *out);
void notes_free(struct notes *notes);
