/* Reads one pickle, as its bytes arrive, without executing any of it.
 *
 * pickle.c splits the opcodes and checks the stack's shape, which is enough to find the end. While
 * `building`, unpickle.c also makes their values. That stops when the graph is full, and the
 * checking goes on. */
#ifndef FORMATS_PICKLE_OPCODES_H
#define FORMATS_PICKLE_OPCODES_H

#include "checkpoint/graph.h"

enum opcode {
    OP_MARK = '(',
    OP_EMPTY_TUPLE = ')',
    OP_STOP = '.',
    OP_POP = '0',
    OP_POP_MARK = '1',
    OP_DUP = '2',
    OP_BINBYTES = 'B',
    OP_SHORT_BINBYTES = 'C',
    OP_FLOAT = 'F',
    OP_BINFLOAT = 'G',
    OP_INT = 'I',
    OP_BININT = 'J',
    OP_BININT1 = 'K',
    OP_LONG = 'L',
    OP_BININT2 = 'M',
    OP_NONE = 'N',
    OP_PERSID = 'P',
    OP_BINPERSID = 'Q',
    OP_REDUCE = 'R',
    OP_STRING = 'S',
    OP_BINSTRING = 'T',
    OP_SHORT_BINSTRING = 'U',
    OP_UNICODE = 'V',
    OP_BINUNICODE = 'X',
    OP_EMPTY_LIST = ']',
    OP_APPEND = 'a',
    OP_BUILD = 'b',
    OP_GLOBAL = 'c',
    OP_DICT = 'd',
    OP_APPENDS = 'e',
    OP_GET = 'g',
    OP_BINGET = 'h',
    OP_INST = 'i',
    OP_LONG_BINGET = 'j',
    OP_LIST = 'l',
    OP_OBJ = 'o',
    OP_PUT = 'p',
    OP_BINPUT = 'q',
    OP_LONG_BINPUT = 'r',
    OP_SETITEM = 's',
    OP_TUPLE = 't',
    OP_SETITEMS = 'u',
    OP_EMPTY_DICT = '}',
    OP_PROTO = 0x80,
    OP_NEWOBJ,
    OP_EXT1,
    OP_EXT2,
    OP_EXT4,
    OP_TUPLE1,
    OP_TUPLE2,
    OP_TUPLE3,
    OP_NEWTRUE,
    OP_NEWFALSE,
    OP_LONG1,
    OP_LONG4,
    OP_SHORT_BINUNICODE,
    OP_BINUNICODE8,
    OP_BINBYTES8,
    OP_EMPTY_SET,
    OP_ADDITEMS,
    OP_FROZENSET,
    OP_NEWOBJ_EX,
    OP_STACK_GLOBAL,
    OP_MEMOIZE,
    OP_FRAME,
    OP_BYTEARRAY8,
    OP_NEXT_BUFFER,
    OP_READONLY_BUFFER,
};

enum pickle_phase {
    PICKLE_OPCODE,
    PICKLE_NUMBER,
    PICKLE_LINE,
    PICKLE_PAYLOAD,
    PICKLE_DONE,
    PICKLE_BROKEN,
};

struct pickle {
    struct graph *graph;
    const struct coded_bytes *in;
    uint64_t start, at;
    enum pickle_phase phase;
    const char *problem; /* Why it is broken. */
    struct value *result;

    /* What it tells of the file. */
    uint8_t protocol;  /* 0 if it names none. */
    bool sure;         /* Other kinds of file do not start like this. */
    bool suspect;      /* Valid, but not as Python writes it: maybe two halves of two pickles. */
    bool persistent;   /* It refers to data outside itself. */
    bool legacy_magic; /* It is the number that opens a legacy torch file. */
    bool joblib;       /* Raw arrays will interrupt its opcodes. */

    /* The current opcode. */
    uint8_t opcode;
    uint64_t number; /* Its argument, or the size of its payload. */
    uint64_t left;   /* Bytes or lines still to come. */
    bool holding;    /* Its payload is wanted, in `held`. */
    struct buffer held;

    uint64_t opcodes, memo_size, frame_end;
    size_t depth;
    size_t *marks, mark_count, mark_capacity;

    bool building;
    struct value **stack, **memo;
    size_t stack_capacity, memo_capacity;
    struct value *constants[20]; /* Made once, since most values of a checkpoint are these. */
};

/* `at` is the offset of its first byte within `in`. The pickle must be zeroed or freed. */
void pickle_start(struct pickle *pickle, struct graph *graph, const struct coded_bytes *in,
                  uint64_t at, bool building);
void pickle_free(struct pickle *pickle);
/* Takes at least one byte, and stops where a payload starts or ends. `data` may be NULL within a
 * payload that is not held. */
size_t pickle_feed(struct pickle *pickle, const uint8_t *data, size_t size);
/* How many more bytes it is certain to take, short of the next payload. */
uint64_t pickle_wants(const struct pickle *pickle);

/* ---- unpickle.c ---- */

/* Whether the current payload should be held. */
bool unpickle_holds(struct pickle *pickle);
/* Does the current opcode, whose operands are the stack from `base` up. */
void unpickle_step(struct pickle *pickle, size_t base);
/* Stops building, and makes a result of what was finished. */
void unpickle_salvage(struct pickle *pickle);
/* The value that many places below the top of the stack, or NULL. */
const struct value *unpickle_peek(const struct pickle *pickle, size_t below);
bool opcode_is_text(uint8_t opcode);

#endif
