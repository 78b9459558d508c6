/* The state that the files of this layer share. Lock order: `refreshing` or `writer.deleting`, then
 * `lock`. No request is made with `lock` held. */
#pragma once

#include "base/ticker.h"
#include "remote/cache.h"
#include "remote/client.h"
#include "remote/remote.h"
#include "remote/settings.h"
#include "remote/spool.h"

enum {
    /* A head carries up to this much of the log's end, so that a small commit takes one request,
     * and as much again of what an open reads. */
    INLINE_MAX = 64 << 10,
    UPLOADS = 8,
    STREAMS = 8,
};

/* What a writer adds. The file's lock guards all but the first group. */
struct remote_writer {
    pthread_t publisher;
    bool publishing;                /* That thread runs. */
    struct pool *uploads, *leaving; /* The second moves segments from the spool to the cache. */
    struct ticker janitor;
    pthread_mutex_t deleting; /* Held while segments are deleted. */
    int64_t delete_after;     /* For the janitor: a monotonic time. */
    bool swept;               /* For reclaim: it has looked for segments that no head names. */
    struct segment_patch {    /* For repair: what was overwritten since the last sync. */
        struct segment segment;
        struct buffer bytes;
    } patch;

    uint64_t offered;      /* The size for the next head. */
    struct ranges opening; /* What an open reads at that size. */
    uint64_t urgent;       /* A head should soon reach this size, */
    uint64_t awaited;      /* and this one at once. */
    uint64_t demanded;     /* The sequence of a head that is wanted, whatever its size. */
    unsigned waiting;      /* Threads that wait for room in the spool. */
    bool changed;          /* The head lists deleted segments. */
    bool busy;             /* A head is being made or stored. */
    struct {
        uint64_t size, tail, sequence;
        int64_t time; /* Monotonic. */
    } stored;         /* The last head that the store has acknowledged. */
    struct ranges holes;

    struct failure trouble; /* Why nothing gets through, until something does. */
    uint64_t troubles;      /* Counts such failures. */
    bool warned;
    struct failure stopped; /* Why nothing ever will. */
    bool closing;
};

struct remote_file {
    struct remote_settings settings;
    struct client client;
    struct object_cache cache;
    uint64_t cache_seed;
    struct pool *pool; /* Reads ahead, and deletes. */
    bool writes, is_unsent;
    bool is_plain; /* The object is an archive, of `head.size` bytes, with the version `etag`. */

    pthread_mutex_t refreshing; /* Guards this group, and is held while the head is fetched. */
    int64_t next_poll;          /* A monotonic time. */
    struct failure poll_failure;

    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t changed;
    struct head head; /* For a writer, the next one. */
    char etag[ETAG_MAX];
    struct range_pack packs[PACKS_MAX]; /* Those of the first head, or for a writer of `head`. */
    bool replaced;
    bool distrusts;                     /* It reads the segments, and no copies. */
    struct segment missing;             /* The last one that the store did not have. */
    struct list fetches;                /* The blocks that are on their way. */
    size_t hints;                       /* Jobs that read ahead. */
    struct byte_range streams[STREAMS]; /* What was last read ahead, of each run of records. */
    size_t stream_count;
    struct spool spool;
    struct remote_writer writer;
};

/* Ids need only be unique. */
int id_make(uint64_t *id);

/* ---- follow.c ---- */

/* An archive's own object. */
struct found_object {
    struct buffer bytes; /* Of a head. */
    struct head head;    /* For a plain archive, only the size. */
    char etag[ETAG_MAX];
    bool is_plain;
};

/* Fetches it into a zeroed `found`, which needs found_free() after a failure too. */
int object_find(struct remote_file *file, struct found_object *found);
void found_free(struct found_object *found);
/* Makes it the file's. */
void object_adopt(struct remote_file *file, struct found_object *found);
/* Fetches the packs of the file's head. One that fails stays empty. */
void packs_load(struct remote_file *file);
/* What tells this version of a plain archive from another. */
const char *response_version(const struct http_response *response);
int remote_refresh(void *file, bool now);

/* ---- read.c ---- */

ssize_t remote_read(void *file, void *data, size_t size, uint64_t offset);
int remote_read_all(struct remote_file *file, uint8_t *data, struct byte_range range);
void remote_advise(void *file, enum io_advice advice, uint64_t offset, uint64_t size);
/* Puts a segment into the cache, from its bytes. */
void segment_cache(struct remote_file *file, struct segment segment, const struct http_body *body);

/* ---- takeover.c ---- */

/* Makes this the archive's one writer. */
int writer_take_over(struct remote_file *file, enum io_mode mode);
/* Replaces the head that has the file's etag. Gives 1 if another writer's is there instead, which
 * is then in `other`, unless there is none at all. */
int head_store(struct remote_file *file, struct cursor bytes, struct found_object *other);

/* ---- packing.c ---- */

/* Takes what the packs have for what an open reads, until the log says otherwise. */
int opening_keep(struct remote_file *file);
/* With the lock, which it lets go meanwhile: gives the head a size, and packs with what is
 * `wanted`.
 */
int head_resize(struct remote_file *file, uint64_t size, struct ranges *wanted);

/* ---- publish.c ---- */

int publisher_start(struct remote_file *file);
void publisher_stop(struct remote_file *file);
/* With the lock: ends the segment that is filling, and starts to send it. */
void segment_cut(struct remote_file *file);
/* Waits until the bucket has all that was offered, and with `demand`, until it has a new head. */
int publisher_await(struct remote_file *file, bool demand);
/* Stores bytes as a new segment that starts at `start`. */
int segment_store(struct remote_file *file, uint64_t start, struct cursor bytes,
                  struct segment *segment);

/* ---- write.c ---- */

extern const struct io_writer remote_writer_table;
int remote_check(void *file);
int remote_await_room(void *file, uint64_t size);
void remote_offer(void *file, const struct ranges *opening, enum io_offer offer);
int remote_deliver(void *file);
int remote_install(void *file, void *built);
int remote_discard(void *file, bool with_segments);

/* ---- rewrite.c ---- */

/* Replaces the segments that are mostly holes. Returns 1 if it has changed the head. */
int segments_rewrite(struct remote_file *file);
ssize_t remote_overwrite(void *file, const void *data, size_t size, uint64_t offset);
/* Stores the segment that was being overwritten. */
int patch_flush(struct remote_file *file);

/* ---- reclaim.c ---- */

int remote_reclaim(void *file);
/* Deletes the retired segments whose time has come. */
int retired_delete(struct remote_file *file);
void janitor_tick(void *file);
