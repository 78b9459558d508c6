/* What the files of this layer share. Lock order: `reuse`, then the spill file's lock, then any one
 * of the others. */
#pragma once

#include "base/lru.h"
#include "store/base_table.h"
#include "store/spill.h"
#include "store/store.h"

enum {
    CHUNK_HEADER_SIZE = 24,
    CHUNK_BASE_SIZE = 20, /* What the header of a delta adds. */
};

/* NOLINTNEXTLINE(misc-redundant-expression): the two are equal, but need not be. */
static_assert(BLOCK_SLACK >= CODEC_SLACK, "the codec works past the end of a block");
static_assert(BLOCK_HEADROOM >= CHUNK_HEADER_SIZE + CHUNK_BASE_SIZE, "a header goes before one");

enum { BASES_RECENT, BASES_KEPT, BASE_TABLES };

/* Chunks by hash for dedup, and by key and sketch as bases. */
struct base_index {
    pthread_rwlock_t lock;
    struct base_table tables[BASE_TABLES];
    struct map files;       /* Those that are kept, by id. */
    struct list file_order; /* The same, in the order of their entries. */
    size_t forgotten;       /* Kept entries that belong to no file any more. */
    uint64_t *ghosts;       /* Some hashes of the recent chunks that were dropped. */
    atomic_uint ghost_hits;
    atomic_bool outgrown;
};

/* Decoded chunks. */
struct chunk_cache {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct lru lru;      /* By offset. An entry is pinned while it has users. */
    struct list planned; /* The entries that nobody has read yet, the oldest first. */
    uint64_t planned_bytes;
    uint64_t served; /* All bytes read so far: the clock by which planned entries age. */
    unsigned tasks;  /* Fetches and jobs. */
};

/* The memory to code or decode one chunk. */
struct workspace {
    struct workspace *next;
    struct codec *codec;
    struct buffer records[DEPTH_MAX + 1];
    uint8_t *planes[3]; /* Each is a block of CHUNK_MAX bytes. The last is NULL until needed. */
};

struct store {
    atomic_uint refs;
    struct log *log;
    struct store_options options;
    _Atomic enum save_role role;
    pthread_rwlock_t reuse;
    struct base_index bases;
    struct chunk_cache cache;
    struct spill spill; /* Its lock also guards the filling of the chunks in it. */

    pthread_mutex_t lock; /* Guards this group, and the `data` of chunks. */
    pthread_cond_t chunk_done, workspace_free, turn_ended;
    _Atomic uint64_t filling; /* Bytes of memory in chunks in that state. */
    uint64_t submitted;       /* The same, with what spilled chunks will take. */
    struct failure failure;   /* Of the last chunk that failed. */
    struct list turns;        /* Of the chunks that workers are coding, the earliest first. */
    struct workspace *idle_workspaces;
    unsigned workspaces;
};

/* store.c. Waits for a workspace if all are in use. */
int workspace_take(struct store *store, struct workspace **workspace);
void workspace_give(struct store *store, struct workspace *workspace);

/* chunk.c */
struct chunk *chunk_alloc(struct store *store, enum chunk_state state);
/* Copies bytes of a chunk that is not stored yet. Returns 1 if they have been dropped meanwhile. */
int unstored_read(struct chunk *chunk, void *data, size_t size, size_t offset);

/* chunk_fill.c. A chunk's share of the budget for filling. */
size_t chunk_memory(const struct chunk *chunk);
/* Drops the bytes in memory or in the spill file, with their claim on the disk. */
void chunk_empty(struct chunk *chunk, bool submitted, enum chunk_state state);

/* chunk_submit.c: hands over a chunk that is CHUNK_SUBMITTED, waiting while the workers are behind.
 */
void chunk_enqueue(struct chunk *chunk);

/* chunk_format.c. Writes the header so that it ends at `end`, and returns its start. */
uint8_t *chunk_header_put(const struct chunk_header *header, uint8_t *end);
/* Reads the header of the record at `offset`. Returns false if it is malformed. An unknown method
 * or element is left for decoding to refuse, so that prune still keeps the chunk's bases. */
bool chunk_header_take(struct cursor *in, uint64_t offset, struct chunk_header *header);
/* Copies `info.depth` places. Without memory they stay unknown. */
void chunk_bases_set(struct chunk *chunk, const struct place *bases);

/* chain.c: a chunk's record and those of its bases, read and checked. */
struct chain {
    size_t count;
    struct chunk_header headers[DEPTH_MAX + 1];
    struct cursor coded[DEPTH_MAX + 1];
    struct place places[DEPTH_MAX + 1];
};

int chain_read(struct store *store, struct workspace *workspace, struct ref ref, size_t stored,
               size_t ahead, struct chain *chain);
/* The same from a walk that has just been started. */
int chain_follow(struct chain_walk *walk, struct workspace *workspace, size_t ahead,
                 struct chain *chain);
/* Sets the error text for the chunk at `offset`, and returns -EDAMAGED. */
int chunk_damaged(struct store *store, uint64_t offset, const char *what);

/* decode.c. `out` may be planes[0]. */
int chain_decode(struct store *store, struct workspace *workspace, const struct chain *chain,
                 uint8_t *out);
/* Reads and decodes, in a workspace of its own. With no `out` the bytes are dropped. */
int chunk_decode(struct store *store, const struct chunk_info *info, const struct fetch *fetch,
                 uint8_t *out);

/* base_choice.c. The choice is only advice: the base has yet to be read and checked. */
struct base_choice {
    struct ref ref;    /* Its offset is 0 for no base. */
    size_t stored;     /* The likely size of its payload. */
    unsigned position; /* For the new chunk's header. */
    unsigned min_gain; /* As in struct codec_input. */
};

struct base_choice base_choose(struct store *store, const struct chunk_info *info);
/* The greatest depth of a chunk that is written or reused. METHOD_CAST gets one hop more. */
unsigned store_hops_max(const struct store *store, bool cast);

/* turns.c. Between the two calls a chunk is being coded; it needs only its type, size and sketch.
 */
struct chunk_turn {
    struct list link;
    const struct chunk_info *info;
};

void turn_begin(struct store *store, struct chunk_turn *turn, const struct chunk_info *info);
void turn_end(struct store *store, struct chunk_turn *turn);

/* encode.c: puts `data` into the log or finds it there, and completes `info`. `bases` gets as
 * many places as the chunk is deep. */
int chunk_encode(struct store *store, uint8_t *data, struct chunk_info *info,
                 struct place bases[DEPTH_MAX]);

/* base_index.c and base_search.c. What they find has no CRC. */
void base_index_init(struct base_index *index);
void base_index_free(struct base_index *index);
bool base_index_find_equal(struct base_index *index, uint64_t hash, struct chunk_info *found);
bool base_index_find_similar(struct base_index *index, const struct chunk_info *info,
                             struct chunk_info *found);
bool base_index_find_twin(struct base_index *index, const struct chunk_info *info,
                          struct chunk_info *found);

/* chunk_cache.c */
/* Waits for the prefetches, and frees the entries. */
void cache_drain(struct chunk_cache *cache);
