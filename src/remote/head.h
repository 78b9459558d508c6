/* The head of an archive in a bucket: which segments hold its log, and how much of that counts. */
#pragma once

#include "remote/pack.h"

enum { SEGMENT_MIN = 8 << 20, SEGMENT_MAX = 64 << 20 }; /* The sizes of full ones. */
enum { SEGMENT_NAME_SIZE = 34, PACKS_MAX = 4 };

/* An immutable object. The first two make its name. */
struct segment {
    uint64_t start; /* The offset in the log of its first byte. */
    uint64_t id;    /* Random. The segments that one writer appends share it. */
    uint64_t size;
};

/* A range of the log. Prune leaves a segment with several, which follow each other. */
struct segment_part {
    uint64_t offset, size;
    uint64_t position; /* In the segment. */
    struct segment segment;
};

/* A segment that only the readers of earlier heads need. */
struct retired_segment {
    struct segment segment;
    uint64_t expiry; /* Seconds since 1970. */
    uint64_t since;  /* For its writer: the sequence of the first head to do without it. */
};

/* A zeroed one is empty. */
struct head {
    uint64_t log;      /* Random. It changes when another log takes the archive's place. */
    uint64_t writer;   /* Random, for each open. */
    uint64_t sequence; /* Counts heads. */
    uint64_t size;
    /* Segments hold the log up to here, but for holes. That is past `size` in the middle of a save.
     * If it is before, `pack` has the rest. */
    uint64_t tail;
    char host[HOST_NAME_MAX + 1]; /* The writer's. */

    struct segment_part *parts; /* In order. */
    size_t part_count, part_capacity;
    struct retired_segment *retired;
    size_t retired_count, retired_capacity;
    struct segment packs[PACKS_MAX];
    size_t pack_count;
    struct range_pack pack;
};

static inline bool segment_equal(struct segment a, struct segment b)
{
    return a.start == b.start && a.id == b.id;
}

void segment_name(struct segment segment, char name[SEGMENT_NAME_SIZE]);
/* Whether the text starts with such a name. */
bool segment_parse_name(const char *text, struct segment *segment);

bool head_starts(struct cursor bytes);
int head_put(struct buffer *out, const struct head *head);
/* Fills in an empty head, which needs head_free() after a failure too. */
int head_take(struct cursor in, struct head *head);
void head_free(struct head *head);

/* The index of the first part that ends after `offset`, or else their count. */
size_t head_find(const struct head *head, uint64_t offset);
int head_retire(struct head *head, struct segment segment, int64_t seconds);
/* Retires the segments that start in `count` parts, and puts `new_count` parts in their place. A
 * failure changes nothing. */
int head_replace(struct head *head, size_t first, size_t count, const struct segment_part *new,
                 size_t new_count, int64_t seconds);
/* Drops what segments hold past `end`. */
int head_clip(struct head *head, uint64_t end, int64_t seconds);
