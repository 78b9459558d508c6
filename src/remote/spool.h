/* What a writer has appended and the bucket may still lack, in a folder of this machine:
 *
 *   $XDG_STATE_HOME/epochfs/IDENTITY/lock
 *                                    spool/     state, url, head, and a file for each segment
 *                                    unsent-ID/ the spool of a writer that another has replaced
 *
 * It has no lock of its own. */
#pragma once

#include "base/error.h"
#include "base/pool.h"
#include "remote/head.h"

#include <sys/uio.h>

struct spool_state {
    /* The spool goes on from a head that either of these wrote: the last writer, and the one who
     * was about to take over from it. */
    uint64_t writers[2];
    uint64_t offered; /* The end of the last commit. */
    uint64_t urgent;  /* That of the last one that was more than a seal. */
    uint64_t late;    /* An earlier writer that died taking over, and whose head may yet arrive. */
};

struct spooled_segment {
    struct list link;
    struct segment segment;
    enum { SPOOLED_FILLING, SPOOLED_CUT, SPOOLED_SENT, SPOOLED_MAPPED, SPOOLED_LEAVING } state;
    uint64_t limit;  /* Its size when it is full. */
    uint64_t synced; /* Bytes. */
    struct job job;  /* These two are for its owner. */
    void *owner;
};

struct spool {
    char home[PATH_MAX - 64]; /* The archive's folder. */
    char lock_path[PATH_MAX];
    void *lock;
    int folder, state_file, filling; /* Descriptors, or -1. */
    struct spool_state state;
    struct list segments; /* In order. Only the last may be filling. */
    uint64_t end;         /* Of the log. */
    uint64_t used;        /* Bytes in the segments. */
};

static inline uint64_t spooled_end(const struct spooled_segment *spooled)
{
    return spooled->segment.start + spooled->segment.size;
}

/* A loop over the segments, in which `spooled` must stay in the list. */
#define SPOOL_EACH(spool, spooled)                                                                 \
    for (struct spooled_segment * (spooled) = spool_after(spool, NULL); (spooled);                 \
         (spooled) = spool_after(spool, spooled))
struct spooled_segment *spool_after(const struct spool *spool, const struct spooled_segment *last);
struct spooled_segment *spool_filling(const struct spool *spool);

void spool_init(struct spool *spool);
/* Takes the lock, or gives -EBUSY, and reads the state that the last writer left. */
int spool_open(struct spool *spool, uint64_t identity);
/* Opens one that was set aside, to read it, and gives its URL and its writer's last head. */
int spool_open_unsent(struct spool *spool, const char *folder, char url[PATH_MAX],
                      struct head *head);
void spool_close(struct spool *spool);

/* Empties it. The log then ends at 0. */
int spool_clear(struct spool *spool);
/* Whether it holds commits that its writer never saw arrive. */
bool spool_has_unsent(const struct spool *spool);
/* Renames it, and tells where it is now. Its files stay readable. */
int spool_set_aside(struct spool *spool, char folder[PATH_MAX]);
/* Warns of each that was set aside. */
void spool_report(const struct spool *spool, const char *name, const struct warner *warner);

/* Goes on from `head`, with as much of what it has as was offered. */
int spool_resume(struct spool *spool, const struct head *head, const char *url);
int spool_save_state(struct spool *spool);
/* Keeps the bytes of the last head, without which the spool could not be read. */
int spool_save_head(const struct spool *spool, struct cursor bytes);

/* Starts a segment at the end. None may be filling. */
int spool_begin(struct spool *spool, uint64_t id, uint64_t limit);
/* Appends as much as the filling segment has room for. */
ssize_t spool_append(struct spool *spool, const struct iovec *parts, int count);
void spool_cut(struct spool *spool);
/* Returns a descriptor of the segment that starts there. */
int spool_open_segment(const struct spool *spool, uint64_t start);
void spool_remove(struct spool *spool, struct spooled_segment *spooled);
/* Makes errno this thread's error. */
int spool_failed(const struct spool *spool);
