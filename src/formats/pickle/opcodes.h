/* Reads one pickle, as its bytes arrive, without executing any of it.
 *
 * opcodes.c splits the opcodes and checks the stack's shape, which is enough to find the end. While
 * `building`, values.c also makes their values. That stops when the graph is full, and the checking
 * goes on. */
#pragma once

#include "checkpoint/graph.h"

/* A row has the name and the byte of an opcode, then a struct opcode_rule, less TAKES_ and DO_. */
/* clang-format off */
#define OPCODES(ROW)                                                             \
    ROW(MARK,             '(',  NUMBER,  0, false, 0, NOTHING)                   \
    ROW(STOP,             '.',  NUMBER,  0, false, 1, STOP)                      \
    ROW(POP,              '0',  NUMBER,  0, false, 1, NOTHING)                   \
    ROW(POP_MARK,         '1',  NUMBER,  0, true,  0, NOTHING)                   \
    ROW(DUP,              '2',  NUMBER,  0, false, 0, DUP)                       \
    ROW(PROTO,            0x80, NUMBER,  1, false, 0, NOTHING)                   \
    ROW(FRAME,            0x95, NUMBER,  8, false, 0, NOTHING)                   \
    ROW(NONE,             'N',  NUMBER,  0, false, 0, NONE)                      \
    ROW(NEWTRUE,          0x88, NUMBER,  0, false, 0, BOOL)                      \
    ROW(NEWFALSE,         0x89, NUMBER,  0, false, 0, BOOL)                      \
    ROW(BININT1,          'K',  NUMBER,  1, false, 0, INT)                       \
    ROW(BININT2,          'M',  NUMBER,  2, false, 0, INT)                       \
    ROW(BININT,           'J',  NUMBER,  4, false, 0, INT)                       \
    ROW(BINFLOAT,         'G',  NUMBER,  8, false, 0, FLOAT)                     \
    ROW(INT,              'I',  LINES,   1, false, 0, LINE)                      \
    ROW(LONG,             'L',  LINES,   1, false, 0, LINE)                      \
    ROW(FLOAT,            'F',  LINES,   1, false, 0, LINE)                      \
    ROW(STRING,           'S',  LINES,   1, false, 0, LINE)                      \
    ROW(UNICODE,          'V',  LINES,   1, false, 0, LINE)                      \
    ROW(LONG1,            0x8a, PAYLOAD, 1, false, 0, LONG)                      \
    ROW(LONG4,            0x8b, PAYLOAD, 4, false, 0, LONG)                      \
    ROW(SHORT_BINSTRING,  'U',  PAYLOAD, 1, false, 0, BYTES)                     \
    ROW(BINSTRING,        'T',  PAYLOAD, 4, false, 0, BYTES)                     \
    ROW(SHORT_BINBYTES,   'C',  PAYLOAD, 1, false, 0, BYTES)                     \
    ROW(BINBYTES,         'B',  PAYLOAD, 4, false, 0, BYTES)                     \
    ROW(BINBYTES8,        0x8e, PAYLOAD, 8, false, 0, BYTES)                     \
    ROW(BYTEARRAY8,       0x96, PAYLOAD, 8, false, 0, BYTES)                     \
    ROW(SHORT_BINUNICODE, 0x8c, PAYLOAD, 1, false, 0, TEXT)                      \
    ROW(BINUNICODE,       'X',  PAYLOAD, 4, false, 0, TEXT)                      \
    ROW(BINUNICODE8,      0x8d, PAYLOAD, 8, false, 0, TEXT)                      \
    ROW(EMPTY_TUPLE,      ')',  NUMBER,  0, false, 0, MAKE, VALUE_TUPLE)         \
    ROW(EMPTY_LIST,       ']',  NUMBER,  0, false, 0, MAKE, VALUE_LIST)          \
    ROW(EMPTY_DICT,       '}',  NUMBER,  0, false, 0, MAKE, VALUE_DICT)          \
    ROW(EMPTY_SET,        0x8f, NUMBER,  0, false, 0, MAKE, VALUE_SET)           \
    ROW(TUPLE1,           0x85, NUMBER,  0, false, 1, MAKE, VALUE_TUPLE)         \
    ROW(TUPLE2,           0x86, NUMBER,  0, false, 2, MAKE, VALUE_TUPLE)         \
    ROW(TUPLE3,           0x87, NUMBER,  0, false, 3, MAKE, VALUE_TUPLE)         \
    ROW(TUPLE,            't',  NUMBER,  0, true,  0, MAKE, VALUE_TUPLE)         \
    ROW(LIST,             'l',  NUMBER,  0, true,  0, MAKE, VALUE_LIST)          \
    ROW(DICT,             'd',  NUMBER,  0, true,  0, MAKE, VALUE_DICT)          \
    ROW(FROZENSET,        0x91, NUMBER,  0, true,  0, MAKE, VALUE_FROZENSET)     \
    ROW(APPEND,           'a',  NUMBER,  0, false, 2, ADD, VALUE_LIST)           \
    ROW(SETITEM,          's',  NUMBER,  0, false, 3, ADD, VALUE_DICT)           \
    ROW(APPENDS,          'e',  NUMBER,  0, true,  1, ADD, VALUE_LIST)           \
    ROW(SETITEMS,         'u',  NUMBER,  0, true,  1, ADD, VALUE_DICT)           \
    ROW(ADDITEMS,         0x90, NUMBER,  0, true,  1, ADD, VALUE_SET)            \
    ROW(GLOBAL,           'c',  LINES,   2, false, 0, LINE)                      \
    ROW(STACK_GLOBAL,     0x93, NUMBER,  0, false, 2, GLOBAL)                    \
    ROW(REDUCE,           'R',  NUMBER,  0, false, 2, CALL)                      \
    ROW(NEWOBJ,           0x81, NUMBER,  0, false, 2, CALL)                      \
    ROW(NEWOBJ_EX,        0x92, NUMBER,  0, false, 3, CALL)                      \
    ROW(INST,             'i',  LINES,   2, true,  0, INST)                      \
    ROW(OBJ,              'o',  NUMBER,  0, true,  0, OBJ)                       \
    ROW(BUILD,            'b',  NUMBER,  0, false, 2, BUILD)                     \
    ROW(PERSID,           'P',  LINES,   1, false, 0, OPAQUE)                    \
    ROW(BINPERSID,        'Q',  NUMBER,  0, false, 1, PERSISTENT)                \
    ROW(EXT1,             0x82, NUMBER,  1, false, 0, OPAQUE)                    \
    ROW(EXT2,             0x83, NUMBER,  2, false, 0, OPAQUE)                    \
    ROW(EXT4,             0x84, NUMBER,  4, false, 0, OPAQUE)                    \
    ROW(NEXT_BUFFER,      0x97, NUMBER,  0, false, 0, OPAQUE)                    \
    ROW(READONLY_BUFFER,  0x98, NUMBER,  0, false, 1, KEEP)                      \
    ROW(GET,              'g',  LINES,   1, false, 0, GET)                       \
    ROW(BINGET,           'h',  NUMBER,  1, false, 0, GET)                       \
    ROW(LONG_BINGET,      'j',  NUMBER,  4, false, 0, GET)                       \
    ROW(PUT,              'p',  LINES,   1, false, 1, PUT)                       \
    ROW(BINPUT,           'q',  NUMBER,  1, false, 1, PUT)                       \
    ROW(LONG_BINPUT,      'r',  NUMBER,  4, false, 1, PUT)                       \
    ROW(MEMOIZE,          0x94, NUMBER,  0, false, 1, PUT)
/* clang-format on */

#define OPCODE_NUMBER(name, byte, ...) OP_##name = (byte),
enum opcode { OPCODES(OPCODE_NUMBER) };

struct opcode_rule {
    /* What follows it: a number of `size` bytes, that and a payload so long, or `size` lines. */
    enum { TAKES_NUMBER, TAKES_PAYLOAD, TAKES_LINES } takes;
    uint8_t size;
    bool marked;  /* It pops everything above the last mark, and the mark. */
    uint8_t pops; /* How many values it pops besides. */
    /* Which case of unpickle_value() it is. Those after DO_STOP push one value. */
    /* clang-format off */
    enum {
        DO_UNKNOWN, DO_NOTHING, DO_STOP,
        DO_NONE, DO_BOOL, DO_INT, DO_LONG, DO_FLOAT, DO_LINE, DO_TEXT, DO_BYTES, DO_OPAQUE,
        DO_MAKE, DO_ADD, DO_GLOBAL, DO_CALL, DO_OBJ, DO_INST, DO_BUILD, DO_PERSISTENT,
        DO_KEEP, DO_DUP, DO_GET, DO_PUT,
    } action;
    /* clang-format on */
    enum value_kind kind; /* Of the container that it makes or adds to. */
};

extern const struct opcode_rule opcode_rules[256];

static inline bool opcode_is_text(uint8_t opcode)
{
    return opcode_rules[opcode].action == DO_TEXT;
}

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

    /* What it shows about the file. */
    uint8_t protocol;  /* 0 if it names none. */
    bool sure;         /* Other kinds of file do not start like this. */
    bool suspect;      /* Valid, but not as Python writes it: maybe two halves of two pickles. */
    bool persistent;   /* It refers to data outside itself. */
    bool legacy_magic; /* It is the number that opens a legacy torch file. */
    bool joblib;       /* It is joblib's, which puts raw arrays between the opcodes. */
    bool vague;        /* A long payload came before it was `sure`, as happens in random bytes. */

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

/* ---- snapshot.c, for a pickle that is not building ---- */

void pickle_save(const struct pickle *pickle, struct buffer *out);
/* Moves a started pickle on to the state that was saved at `at`. False if that is malformed. */
bool pickle_restore(struct pickle *pickle, struct cursor in, uint64_t at);

/* ---- values.c ---- */

/* Whether the current payload should be held. */
bool unpickle_holds(struct pickle *pickle);
/* Makes the value of the current opcode, whose operands are the stack from `base` up. */
void unpickle_step(struct pickle *pickle, size_t base);
/* Stops building, and makes a result of the values that are complete. */
void unpickle_salvage(struct pickle *pickle);
/* The value that many places below the top of the stack, or NULL. */
const struct value *unpickle_peek(const struct pickle *pickle, size_t below);
