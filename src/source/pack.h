/* The source pack: the code of a run as one stream of bytes. epochfs-source(5) has the layout.
 *
 * It holds no times or owners, so nearly equal trees give nearly equal bytes. A table that
 * pack_parse() accepts describes a tree: no path escapes, repeats or lies below a file. */
#pragma once

#include "base/buffer.h"

#define PACK_MAGIC "EFSSRC1\n"
#define PACK_TABLE_MAX (32 * MIB)
enum { PACK_MAGIC_SIZE = 8, PACK_TRAILER_SIZE = 8, PACK_PATH_MAX = 4095 };

struct pack_entry {
    const char *path;
    uint32_t mode;
    uint64_t offset, size;
};

/* Its strings point into the table that it was parsed from. */
struct pack {
    const char *commit;  /* Empty if there is none. */
    const char *command; /* `arguments` strings, end to end. */
    uint32_t arguments;
    struct pack_entry *entries; /* In the order of pack_compare(). The caller frees them. */
    size_t count;
};

void pack_put_head(struct buffer *table, const char *const *command, const char *commit);
/* -EINVAL for an entry whose path, mode or size pack_parse() would refuse. */
int pack_put_entry(struct buffer *table, const char *path, uint32_t mode, uint64_t size);

/* `data_end` is where the table starts in the pack. A bad table gives -EINVAL. */
int pack_parse(const struct buffer *table, uint64_t data_end, struct pack *pack);

/* Orders paths with "/" lowest, so that all paths below a folder stand together: a, a/b, a.c. */
int pack_compare(const char *first, const char *second);
