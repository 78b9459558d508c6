/* What a format provides, and lookups in the table of formats.
 *
 * To add a format, write a file that defines its struct format_ops, and add a row to FORMATS in
 * formats.h. npy.c is a short example, and npz.c one of a format inside a zip. Fields that a format
 * does not need stay zero. */
#pragma once

#include "formats/read_one.h"

enum { SNIFF_SIZE_MIN = 4, SNIFF_SIZE_MAX = 11, MAGIC_SIZE_MAX = 16, FORMAT_LIMIT = 16 };
enum sniff_answer { SNIFF_NO, SNIFF_YES, SNIFF_NEEDS_MORE };

/* Bytes that a checkpoint has at `offset`. They end within MAGIC_SIZE_MAX of its start. */
struct format_magic {
    const char *bytes;
    size_t size, offset;
};

#define MAGIC(text) .bytes = (text), .size = sizeof(text) - 1

struct format_ops {
    enum format id;
    const char *name; /* As meta.json shows it. */

    /* Recognises the first bytes of a checkpoint, of which there are SNIFF_SIZE_MIN at first. */
    enum sniff_answer (*sniff)(const uint8_t *bytes, size_t size);
    /* Or recognises the pickle that it starts with, once that has ended. */
    bool (*sniff_pickle)(const struct pickle *pickle);
    /* Or recognises the members of a zip. */
    const struct zip_ops *zip;
    /* What to search for after a torn checkpoint. The list ends with an empty one. */
    const struct format_magic *magics;

    /* The parser's first step. `held` has the sniffed bytes, and `format_state` is zeroed. */
    parse_step *begin;
    size_t state_size;
    /* Tried before parsing. It reads a checkpoint that fills the range by offset, such as from an
     * index at its end, and leaves `result` as it is if there is none. */
    read_one_fn *read_index;

    bool bare_pickle; /* It is only a pickle, so a part of another checkpoint can pass for it. */
    bool no_salvage;  /* What was built from a torn pickle in it must not be shown. */
    bool only_whole;  /* Opening does not see where it is torn, so a torn one is not opened. */
};

/* In the order of detection, with NULL at the end. */
extern const struct format_ops *const format_table[];

/* For a number that is not in the table it gives a format named "unknown", which does nothing. */
const struct format_ops *format_find(enum format id);
/* The first offset below `size` at which the magic of some format matches, or else `size`.
 * MAGIC_SIZE_MAX more bytes must be readable. */
size_t format_search(const uint8_t *bytes, size_t size);
