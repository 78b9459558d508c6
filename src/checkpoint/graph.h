/* The objects that a checkpoint describes, whatever its format: Python values, storages, tensors.
 *
 * A graph owns all of them and frees them together. They may be shared and form cycles. Once memory
 * runs out or its limit is reached the graph is `full`, and every function that makes something
 * returns NULL. Every function that inspects a value accepts NULL, so calls can be chained.
 * A flaw is a message that says why the checkpoint is incomplete. It is not an error. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "checkpoint/budget.h"
#include "checkpoint/dtype.h"
#include "checkpoint/limits.h"
#include "checkpoint/range_reader.h"

enum value_kind {
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_BIG,     /* `text`: a long integer in little-endian two's complement. */
    VALUE_DIGITS,  /* `text`: a long integer in decimal. */
    VALUE_TEXT,    /* `text`: meant to be UTF-8. */
    VALUE_GLOBAL,  /* `text`: a module, a newline and a name. */
    VALUE_BLOB,    /* Bytes, or the text that old pickles code bytes as. */
    VALUE_OPAQUE,  /* Something that only the program that saved it could look up. */
    VALUE_MISSING, /* What a missing or torn shard should have held. */
    VALUE_STORAGE,
    VALUE_TENSOR,
    /* The rest have `items`. */
    VALUE_TUPLE,
    VALUE_LIST,
    VALUE_SET,
    VALUE_FROZENSET,
    VALUE_DICT,   /* Keys and values in turn. */
    VALUE_OBJECT, /* One item per slot, NULL where there is none. */
};

/* An object is a call that a pickle asks for. The call is recorded and never made. */
enum object_slot {
    SLOT_CALLABLE,
    SLOT_ARGUMENTS,
    SLOT_KEYWORDS,
    SLOT_LIST, /* What was appended to the object. */
    SLOT_DICT, /* What was assigned to its keys. */
    SLOT_STATE,
    SLOT_TENSOR, /* The tensor that the call would make, if any. */
    SLOT_COUNT
};

struct value {
    uint8_t kind;
    uint8_t opcode; /* The one that made it, if a pickle did. */
    bool visited;   /* A graph is traversed once, to name its storages or to measure it. */
    bool shared;    /* The pickle refers to it again. */
    uint32_t count; /* Of items, or of bytes before the NUL that ends `text`. */
    union {
        int64_t integer;
        double real;
        const char *text;
        struct blob *blob;
        struct storage *storage;
        struct tensor *tensor;
        struct value **items;
    };
    /* See measure.h. */
    uint32_t order, tensors, text_size;
    bool loops : 1, abridged : 1;
    bool omitted : 1; /* A conversion leaves out the entries of dicts that have this value. */
    uint8_t height;
    bool rounded; /* It is a subclass that wraps tensors, and a cast gives it their new type. */
};

struct blob {
    struct coded_range range;
    const char *bytes;       /* A copy with a NUL after it, if it is small. */
    bool examined;           /* It has been parsed as a pickled torch storage. */
    struct storage *storage; /* The result of that, or NULL. */
};

/* A run of raw elements in the file, which several tensors may share. */
struct storage {
    const struct dtype *dtype;
    struct coded_range range;           /* Its size is what was declared. */
    uint64_t present;                   /* How much of that the file has. */
    const struct joined_tensor *joined; /* If set, it has the data, and `range` only the size. */
    const char *key;
    uint64_t name;     /* For `name` in struct scan_run. */
    uint8_t element;   /* For `element` in struct scan_run. */
    uint8_t swap_unit; /* If above 1, numbers of this size are big-endian. */
};

enum tensor_layout { LAYOUT_DENSE, LAYOUT_QUANTISED, LAYOUT_SPARSE, LAYOUT_META };

/* Whether a cast applies to a tensor of floats. See rounding.c. */
enum tensor_rounding { ROUND_UNLESS_SCALAR, ROUND_ALWAYS, ROUND_NEVER };

struct tensor {
    const struct dtype *dtype;
    const struct storage *storage;
    const uint64_t *shape, *stride;
    uint64_t offset; /* In elements, as are the strides. */
    uint64_t count;
    /* The arguments of torch's call that rebuilds it: storage, offset, shape, strides and more. */
    const struct value *arguments;
    const struct tensor *values; /* Of a sparse tensor, which has no storage of its own. */
    uint8_t rank, layout, rounding;
    bool conjugate, negative; /* What is stored has yet to be conjugated or negated. */
    bool is_array;            /* A pickle holds it as a numpy array. */
};

struct graph {
    struct value *root;
    struct value *metadata; /* The __metadata__ of a safetensors file. */
    struct map storages;    /* By the hash of their key. */
    char flaw[200];         /* The first one found. */
    bool out_of_memory;     /* This is an error, whereas reaching the limit is a flaw. */
    bool full;              /* Memory ran out or a limit was reached. */
    bool torn;              /* Parsing found a flaw, so the root may lack whole items. */
    bool salvaged;          /* A pickle broke off, so any container may lack items. */
    uint64_t parsed;        /* Bytes of pickles and headers. */
    unsigned inner_depth;   /* How many files lie around the one that is being parsed. */
    size_t memory, limit;   /* `memory` includes what was passed to graph_charge(). */
    struct budget_share share;
    struct graph_block *blocks;
    uint8_t *spare;
    size_t spare_size;
};

void graph_init(struct graph *graph);
void graph_free(struct graph *graph);
/* Zeroed memory that lasts as long as the graph. */
void *graph_alloc(struct graph *graph, size_t size);
char *graph_copy(struct graph *graph, const void *text, size_t size);
/* Counts memory held elsewhere against the limit. Like any allocation, it may wait for the budget.
 */
bool graph_charge(struct graph *graph, size_t size);
/* Notes that an allocation elsewhere failed. */
void graph_fail_memory(struct graph *graph);
/* Calls array_reserve(), and notes a failure. */
bool graph_reserve(struct graph *graph, void *array, size_t *capacity, size_t needed, size_t each);
/* The range of the `size` bytes that `packed` decodes to. It is empty if the graph is full. */
struct coded_range graph_decoded(struct graph *graph, enum range_coding coding,
                                 struct coded_range packed, uint64_t size);
__attribute__((format(printf, 2, 3))) void graph_flaw(struct graph *graph, const char *format, ...);

struct value *value_new(struct graph *graph, enum value_kind kind);
struct value *value_new_int(struct graph *graph, enum value_kind kind, int64_t integer);
struct value *value_new_float(struct graph *graph, double real);
struct value *value_new_text(struct graph *graph, enum value_kind kind, const void *text,
                             size_t size);
struct value *value_new_tensor(struct graph *graph, struct tensor *tensor);
/* Adds items, none of them NULL. A tuple takes all of its items in one call. */
bool value_extend(struct graph *graph, struct value *value, struct value *const *items,
                  size_t count);
bool value_put(struct graph *graph, struct value *dict, const char *key, size_t key_size,
               struct value *value);

static inline bool value_has(const struct value *value, enum value_kind kind)
{
    return value && value->kind == kind;
}

static inline bool value_is_true(const struct value *value)
{
    return value_has(value, VALUE_BOOL) && value->integer;
}

/* An item of a tuple or list. */
struct value *value_at(const struct value *value, size_t index);
struct value *value_slot(const struct value *value, enum object_slot slot);
struct value *value_argument(const struct value *object, size_t index);
/* The value under a text key of a dict or of an object that acts as one. */
struct value *value_get(const struct value *value, const char *key);
/* Text, or a small string of Python 2. */
const char *value_text(const struct value *value);
bool value_is_text(const struct value *value, const char *text);
/* The name of a global in `package` or a module below it, else "". */
const char *value_name_in(const struct value *value, const char *package);
/* Whether it is an object that was made by calling such a global. */
bool value_calls(const struct value *value, const char *package, const char *name);
/* Whether it is an integer that is not negative. If not, `*size` is 0. */
bool value_size(const struct value *value, uint64_t *size);
struct tensor *value_tensor(const struct value *value);
/* The bytes that a value stands for, or NULL. Before protocol 3 they are coded as text. */
struct blob *value_bytes(const struct value *value, bool *as_text);
/* The type of a numpy.dtype object if torch has it too, else NULL. */
const struct dtype *value_numpy_dtype(const struct value *object, bool *big_endian);
/* The type that a subclass which only wraps other tensors states for itself, else NULL. */
const struct dtype *value_wrapper_dtype(const struct value *value);

struct storage *storage_new(struct graph *graph, const struct dtype *dtype, uint64_t count);
/* Says where the data of a storage lies. `content` may be shorter or longer than the storage. */
void storage_locate(struct storage *storage, struct coded_range content, bool big_endian);
struct storage *storage_find(const struct graph *graph, const char *key);
