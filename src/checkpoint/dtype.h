/* The types of tensor elements, under the names that each format gives them. */
#pragma once

#include "codec/codec.h"

/* How to interpret the bits of one number. Floats come last. */
enum number_kind {
    NUMBER_OPAQUE, /* Packed bits, text or records: read byte by byte. */
    NUMBER_UNSIGNED,
    NUMBER_SIGNED,
    NUMBER_E4M3,
    NUMBER_E4M3_UZ,
    NUMBER_E5M2,
    NUMBER_E5M2_UZ,
    NUMBER_E8M0,
    NUMBER_F16,
    NUMBER_BF16,
    NUMBER_F32,
    NUMBER_F64,
};

struct dtype {
    const char *name;
    uint32_t size;
    enum number_kind number;
    /* Its storage class in torch and its codes in the others, or NULL where there is none. */
    const char *storage, *safetensors, *numpy;
    bool is_complex; /* Two numbers make one element. */
    bool numpy_only; /* torch has no such type. */
};

/* Each gives NULL for a name that it does not know. */
const struct dtype *dtype_named(const char *name);
const struct dtype *dtype_of_storage(const char *class_name);
const struct dtype *dtype_of_safetensors(const char *code);
const struct dtype *dtype_of_numpy(const char *code); /* Without the byte order: "f4". */

/* How the codec should treat data of this type. */
enum element dtype_element(const struct dtype *dtype);

/* The bytes of one number, which is what a change of byte order reverses. */
static inline size_t dtype_unit(const struct dtype *dtype)
{
    return dtype->number == NUMBER_OPAQUE ? 1 : dtype->size >> dtype->is_complex;
}

static inline bool dtype_is_float(const struct dtype *dtype)
{
    return dtype->number >= NUMBER_E4M3 && !dtype->is_complex;
}
