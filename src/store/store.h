/* Chunks: coding them on workers, reusing equal ones, choosing bases, and reading them back.
 *
 * A chunk is filled by one thread, submitted, and from then on never changes. It can be read at
 * every stage. A stored chunk is reused, whole or as a base, only after it was read back and
 * checked. Bytes in memory have one budget for all writers, past which they wait in a spill file,
 * and one for the cache. */
#pragma once

#include "base/blocks.h"
#include "base/hash.h"
#include "base/map.h"
#include "base/pool.h"
#include "codec/codec.h"
#include "log/log.h"

#define CHUNK_MAX CODEC_INPUT_MAX
#define DEPTH_MAX 16
#define DELTA_AUTO UINT_MAX

struct cache_entry;
struct fetch;
struct store;

/* Called when the disk has no room for a chunk. The store is not held, so it may prune. It returns
 * true to ask for one more try. */
struct reclaimer {
    bool (*reclaim)(void *context, int error);
    void *context;
};

struct store_options {
    struct pool *pool;
    bool compress;
    unsigned delta; /* The longest chain, or DELTA_AUTO to weigh size against the time to load. */
    uint64_t cache;
    struct reclaimer reclaimer; /* Optional. */
    struct pool *readers;       /* For reads of the archive, which mostly wait. */
    struct block_pool *blocks;
    uint64_t ahead; /* The budget for chunks that are read and decoded before they are asked for. */
    struct warner warner;
};

/* Takes over `log`, also when it fails. */
int store_new(struct log *log, const struct store_options *options, struct store **store);
struct store *store_ref(struct store *store);
/* The last call closes the log, and returns what that did. */
int store_unref(struct store *store);
struct log *store_log(struct store *store);

/* What a manifest says of a stored chunk. */
struct chunk_info {
    struct ref ref;
    uint64_t hash;   /* The low half of the content's digest. */
    uint32_t stored; /* The size of the record's payload. */
    uint32_t size;
    uint32_t crc;
    uint32_t key; /* Equal for the same place in a tensor of the same name, type and size. */
    uint8_t element, depth;
    bool guessed; /* As in struct codec_input. Its filler may set this, and no manifest has it. */
    struct sketch sketch;
};

void chunk_info_put(struct buffer *out, const struct chunk_info *info);
/* Returns false if it is malformed. */
bool chunk_info_take(struct cursor *in, struct chunk_info *info);

/* Where a base's record lies. It is only a hint, since each record names its own base. */
struct place {
    uint64_t offset;
    uint32_t stored;
};

enum chunk_state { CHUNK_FILLING, CHUNK_SUBMITTED, CHUNK_STORED, CHUNK_FAILED, CHUNK_INLINE };

struct chunk {
    struct store *store; /* Whoever holds a chunk holds its store. */
    atomic_uint refs;
    _Atomic enum chunk_state state;
    struct chunk_info info; /* Until it is stored, only the filler may look, at `size`. */
    struct place *bases;    /* `info.depth` of them, the nearest first, or NULL if not known. */

    /* The store's own. */
    uint8_t *data;
    uint32_t capacity;
    uint16_t slot;    /* In the spill file, until that is given back. */
    bool spilled;     /* It was moved there. Only the filler sets this. */
    atomic_bool busy; /* Between chunk_fill() and chunk_filled(). */
    struct job job;
};

/* A chunk to fill. `expected` is its final size, or 0 if that is not known. */
int chunk_new(struct store *store, enum element element, uint32_t key, size_t expected,
              struct chunk **chunk);
/* Adds bytes, or zeros for NULL, up to CHUNK_MAX in all. A full disk shows here. -EAGAIN means that
 * it takes no more: submit it, and go on with a new one. */
int chunk_fill(struct chunk *chunk, const void *data, size_t size);
/* Follows each success of that, once the bytes are where prune will see them. */
void chunk_filled(struct chunk *chunk);
/* Hands a chunk that is not empty to the workers, waiting while they are behind. On a full
 * disk the store may have done so already. */
void chunk_submit(struct chunk *chunk);
/* Waits until a submitted chunk is in the log, or has failed. */
int chunk_wait(struct chunk *chunk);
/* Whether chunks have room neither in memory nor in the spill file, so that a writer should submit
 * its own. */
bool store_crowded(struct store *store);

/* These two return NULL for lack of memory. An inline chunk holds bytes that a commit carries. */
struct chunk *chunk_stored(struct store *store, const struct chunk_info *info);
struct chunk *chunk_inline(struct store *store, const void *data, size_t size);
struct chunk *chunk_ref(struct chunk *chunk);
void chunk_unref(struct chunk *chunk);

int chunk_read(struct chunk *chunk, void *data, size_t size, size_t offset);

/* What a manifest says of a stored chunk's bases. Taking leaves them unknown if it cannot. */
void chunk_bases_put(struct buffer *out, const struct chunk *chunk);
void chunk_bases_take(struct cursor *in, struct chunk *chunk);

/* ---- Reading stored chunks, up to CHUNK_BATCH in a call ---- */

enum { CHUNK_BATCH = 128 };

struct chunk_request {
    struct chunk *chunk;
    uint8_t *data;
    size_t size, skip;
    bool streamed; /* As in struct prefetch. */

    /* The store's own, and zero at first. */
    struct cache_entry *entry;
    bool filled;
};

/* The parts of a buffer that a read left unfilled, since the reader can use them where they are. */
struct loan {
    size_t count, held; /* Both are 0 at first. */
    struct lent_part {
        const uint8_t *place, *bytes;
        size_t size;
        struct cache_entry *entry;
    } parts[16];
};

/* The chunks are read and decoded side by side. `loan` may be NULL. */
int chunks_read(struct store *store, struct chunk_request *requests, size_t count,
                struct loan *loan);
void loan_return(struct loan *loan);

struct prefetch {
    bool decode; /* If not, they are only read, to be decoded into the reader's own buffer. */
    bool decode_deltas; /* Even so those with a base, which take long enough to be worth a copy. */
    bool streamed;      /* They are part of more than the cache holds, so it need not keep them. */
    const void *reader;
};

bool store_outsizes_cache(const struct store *store, uint64_t size);
/* Starts on as many of the chunks as the budget allows, and returns how many that is. With `decode`
 * it also goes on with those that were only to be read. */
size_t chunks_prefetch(struct store *store, struct chunk *const *chunks, size_t count,
                       struct prefetch how);
/* Adds the records of a stored chunk and of its bases, as far as they are known. */
int chunk_add_records(const struct chunk *chunk, struct ranges *records);
/* Has a remote store send those to this machine's disk, in few requests. It takes no memory. */
void store_will_read(struct store *store, struct ranges *records);
/* Drops what was prefetched for a reader that has gone. */
void store_cancel_prefetch(struct store *store, const void *reader);

/* ---- The base index: the chunks that are known for dedup and as bases ---- */

enum { RECENT_CHUNKS = 1 << 17 };

/* Makes a chunk known as the newest. It stays so until at least RECENT_CHUNKS more have come. */
void store_remember(struct store *store, const struct chunk_info *info);
/* Whether those have ever been too few, or too many of one key, to find every predecessor. */
bool store_outgrew_recent(struct store *store);
/* Whether many chunks were stored again because their equals had been dropped. */
bool store_missed_equals(struct store *store);
/* Makes the stored chunks of a file known for as long as it is kept, in place of any with its id.
 */
int store_keep(struct store *store, uint64_t id, struct chunk *const *chunks, size_t count);
bool store_keeps(struct store *store, uint64_t id);
/* Forgets the files whose ids are no keys of `ids`. */
void store_keep_only(struct store *store, const struct map *ids);
/* Call it after a prune, or the freed chunks hide the older bases that are left. */
void store_forget_freed(struct store *store);
void store_forget_all(struct store *store);

/* ---- For prune and audits ---- */

/* Where a save stands in its series. Only compact knows more than that it is the next. */
enum save_role {
    SAVE_NEXT,
    SAVE_MIDDLE, /* Of a group of up to SAVE_GROUP_MAX, whose other saves follow at once. */
    SAVE_OUTER,  /* One of those. */
    SAVE_NEAR,   /* The next, and unlike the one before, it hardly differs from its predecessor. */
};

enum { SAVE_GROUP_MAX = 7 };

/* With DELTA_AUTO, bases are chosen for this role from now on. No chunk may be in the works. */
void store_expect(struct store *store, enum save_role role);

/* The front of a chunk record's payload. */
struct chunk_header {
    enum method method;
    enum element element;
    unsigned depth;    /* How many bases lie below. */
    unsigned position; /* A hint for the next save: see base_choice.c. */
    size_t size;
    size_t size_coded; /* What follows the header. Only reading fills it in. */
    size_t size_alone; /* What the coded bytes would take without the base. */
    struct digest digest;
    struct ref base;
    size_t base_stored;
};

/* A walk from a chunk down its chain of bases. To start one, set `store` and `next`. */
struct chain_walk {
    struct store *store;
    struct ref next;           /* Its offset is 0 once the walk has reached a chunk with no base. */
    size_t next_stored;        /* The likely size of that record's payload. */
    const struct fetch *fetch; /* Optional: records that were read ahead, and go unchecked. */
    /* Optional: the chunk that it starts at. Where a header would take a round trip, the manifest
     * then stands in for it, with an estimate of `size_alone`. */
    const struct chunk *first;

    /* The chunk that the last step reached. */
    struct ref ref;
    size_t stored;
    struct chunk_header header;
    struct cursor coded; /* Only if the step was given a buffer. */
};

/* Reads the next chunk's record into `record`, and checks it. With NULL it reads only the header,
 * unchecked. Each base lies before its chunk, so every walk ends, even in a damaged archive. */
int chain_step(struct chain_walk *walk, struct buffer *record);
/* Reads and decodes a chunk from the disk, past the cache, only to see that it can be done. */
int store_verify(struct store *store, const struct chunk_info *info);
/* Adds a chunk and its bases to `live`, unless `seen`, which is keyed by offset, has them. `chunk`
 * may be NULL. */
int store_mark(struct store *store, const struct chunk_info *info, const struct chunk *chunk,
               struct map *seen, struct ranges *live);

/* Whoever makes a new reference to an old record holds the store meanwhile; holds do not nest.
 * Freezing waits for all holds, so that prune sees every reference. */
void store_hold(struct store *store);
void store_freeze(struct store *store);
void store_release(struct store *store);
