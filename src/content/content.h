/* The bytes of one version of a file: extents over chunks, and where its checkpoints lie.
 *
 * A content is changed by at most one thread, which may read it freely. Other threads take its
 * lock. Once it is published, so that the cache finds it by stamp, it does not change. */
#pragma once

#include "base/lru.h"
#include "formats/formats.h"
#include "store/store.h"

#define FILE_SIZE_MAX (UINT64_C(1) << 56)
#define SIZE_UNKNOWN UINT64_MAX

enum {
    TAIL_MAX = 4096,
    LEVELS_MAX = 16, /* The longest chain of manifests. */
};

struct content;

/* What the tree records of a version: enough to load its content. */
struct state {
    uint64_t size, holes;
    uint64_t checkpoints;
    uint64_t stamp;      /* A hash of `manifest`, `tail`, `size` and `origin`. */
    struct ref manifest; /* Covers all but the tail. */
    struct ref source;
    uint8_t *tail; /* The last bytes, which commits carry. Also a symbolic link's target. */
    uint16_t tail_size;
    uint16_t origin; /* Which of the merged archives holds it. */
    bool incomplete;
    uint8_t thinned; /* The marks of all its spans. */
    bool outgrown;   /* In the past: `manifest` is a later one, of which only the front counts. */
    uint8_t unreadable; /* 0, or the errno value that opening it gives. */
};

/* ---- state.c ---- */

/* Computes `stamp` from the other members. */
void state_stamp(struct state *state);
/* The state of all that a manifest covers, such as recorded source. Its size is SIZE_UNKNOWN. */
struct state state_from_manifest(struct ref manifest, uint16_t origin);
/* Sets all that follows from a content that has been saved: all but the tail and the source. */
void state_describe(struct state *state, const struct content *content);
int state_copy(struct state *to, const struct state *from);
void state_free(struct state *state);

/* A range of the file, and where it starts in a chunk. What no extent covers is a hole. */
struct extent {
    uint64_t offset;
    uint32_t length, skip;
    struct chunk *chunk;
    size_t level; /* The manifests below this level of the chain may lack it. */
};

/* One manifest in a chain. It keeps the first `kept` bytes and `spans_kept` spans of the one below,
 * and lays its own extents over them. */
struct manifest_level {
    struct ref ref;
    uint64_t kept, spans_kept;
    uint64_t start;  /* Of its extents; at most `kept`. */
    uint64_t weight; /* Its size. */
};

struct content {
    struct content_cache *cache;
    struct store *store;
    unsigned refs;           /* cache->lock, as are the next two. */
    struct list link;        /* In cache->all. */
    struct lru_entry cached; /* Its key is the stamp, or 0 unless it is published. */

    pthread_mutex_t lock;
    uint64_t size, filled; /* `filled` is the size without holes. */
    struct extent *extents;
    size_t count, capacity;
    struct span *spans;
    size_t span_count, span_capacity;
    struct buffer notes; /* How far the search for spans got. */
    struct manifest_level levels[LEVELS_MAX];
    size_t depth;
    uint64_t manifest_size, manifest_spans; /* Of the file that the chain describes. */
    uint64_t saved, spans_saved;            /* How much at the start is as the chain says. */
    uint64_t kept;                          /* The same, but for extents that were laid over it. */
};

/* ---- content_cache.c ---- */

struct content_cache {
    pthread_mutex_t lock;
    struct list all; /* Every content in memory, so that prune can see what they need. */
    struct lru lru;  /* The published ones. Each is pinned while it has references. */
};

void content_cache_init(struct content_cache *cache);
/* Frees the idle contents. */
void content_cache_clear(struct content_cache *cache);
void content_cache_destroy(struct content_cache *cache);

int content_new(struct content_cache *cache, struct store *store, struct content **content);
/* A new content with all that a manifest covers. `used` is as for manifest_load(). */
int content_from_manifest(struct content_cache *cache, struct store *store, struct ref manifest,
                          struct ranges *used, struct content **content);
/* The content of a state, shared with other readers. */
int content_share(struct content_cache *cache, struct store *store, const struct state *state,
                  struct content **content);
/* The same, for the caller alone to change. */
int content_edit(struct content_cache *cache, struct store *store, const struct state *state,
                 struct content **content);
/* Lets others find a content that will not change any more. */
void content_publish(struct content *content, uint64_t stamp);
struct content *content_ref(struct content *content);
void content_unref(struct content *content);

/* ---- extents.c ---- */

/* The first extent that ends after `offset`, or `count`. */
size_t content_find(const struct content *content, uint64_t offset);
/* Makes a range show part of `chunk`, or a hole for NULL. The file grows if it must. */
int content_put(struct content *content, uint64_t offset, uint64_t length, struct chunk *chunk,
                size_t skip);
void content_resize(struct content *content, uint64_t size);
int content_add_span(struct content *content, const struct span *span);

/* What lies at one place of a file, up to the next change. A slice holds its chunk. */
struct chunk_slice {
    uint64_t length; /* 0 at the end of the file. */
    size_t skip;
    struct chunk *chunk; /* NULL for a hole. */
};

struct chunk_slice content_slice(struct content *content, uint64_t offset, uint64_t most);
uint64_t content_size(struct content *content);
/* The next hole or data at or after `offset`, or the size of the file. */
uint64_t content_seek(struct content *content, uint64_t offset, bool hole);

/* ---- content_read.c ---- */

ssize_t content_read(struct content *content, void *data, size_t size, uint64_t offset);
/* The same, but `loan`, if given, gains parts in place of copying them, also on failure.
 * The borrower is taken to keep what it needs of a large file, so the cache does not. */
ssize_t content_lend(struct content *content, void *data, size_t size, uint64_t offset,
                     struct loan *loan);
/* The content as it is now, for parsers. */
struct byte_source content_source(struct content *content);
/* Starts on the chunks of a range, and returns the offset up to which it has: the end of an extent,
 * or less than `to` if the store's budget is spent. */
uint64_t content_prefetch(struct content *content, uint64_t from, uint64_t to, struct prefetch how);
/* As store_will_read(), for the chunks of a range. */
void content_will_read(struct content *content, uint64_t from, uint64_t to);

/* ---- manifest.c ---- */

/* Fills an empty content. If `used` is given, it gains the ranges of the manifests. */
int manifest_load(struct content *content, struct ref ref, struct ranges *used);
/* Waits for the content's chunks, none of them inline or still filling, and adds to its chain. */
int manifest_save(struct content *content);
