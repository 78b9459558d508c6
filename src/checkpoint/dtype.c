#include "checkpoint/dtype.h"

#define REAL(name, size, kind, ...) name, size, NUMBER_##kind, __VA_ARGS__, false, false
#define PAIR(name, size, kind, ...) name, size, NUMBER_##kind, __VA_ARGS__, true, false
#define BITS(name, size) REAL(name, size, OPAQUE, NULL, NULL, NULL)

static const struct dtype dtypes[] = {
    {REAL("float32", 4, F32, "FloatStorage", "F32", "f4")},
    {REAL("bfloat16", 2, BF16, "BFloat16Storage", "BF16", NULL)},
    {REAL("float16", 2, F16, "HalfStorage", "F16", "f2")},
    {REAL("uint8", 1, UNSIGNED, "ByteStorage", "U8", "u1")},
    {REAL("int64", 8, SIGNED, "LongStorage", "I64", "i8")},
    {REAL("float64", 8, F64, "DoubleStorage", "F64", "f8")},
    {REAL("int32", 4, SIGNED, "IntStorage", "I32", "i4")},
    {REAL("int16", 2, SIGNED, "ShortStorage", "I16", "i2")},
    {REAL("int8", 1, SIGNED, "CharStorage", "I8", "i1")},
    {REAL("bool", 1, UNSIGNED, "BoolStorage", "BOOL", "b1")},
    {REAL("uint16", 2, UNSIGNED, NULL, "U16", "u2")},
    {REAL("uint32", 4, UNSIGNED, NULL, "U32", "u4")},
    {REAL("uint64", 8, UNSIGNED, NULL, "U64", "u8")},
    {REAL("float8_e4m3fn", 1, E4M3, NULL, "F8_E4M3", NULL)},
    {REAL("float8_e4m3fnuz", 1, E4M3_UZ, NULL, "F8_E4M3FNUZ", NULL)},
    {REAL("float8_e5m2", 1, E5M2, NULL, "F8_E5M2", NULL)},
    {REAL("float8_e5m2fnuz", 1, E5M2_UZ, NULL, "F8_E5M2FNUZ", NULL)},
    {REAL("float8_e8m0fnu", 1, E8M0, NULL, "F8_E8M0", NULL)},
    {REAL("float4_e2m1fn_x2", 1, OPAQUE, NULL, "F4", NULL)},
    {PAIR("complex32", 4, F16, NULL, NULL, NULL)},
    {PAIR("bcomplex32", 4, BF16, NULL, NULL, NULL)},
    {PAIR("complex64", 8, F32, "ComplexFloatStorage", "C64", "c8")},
    {PAIR("complex128", 16, F64, "ComplexDoubleStorage", NULL, "c16")},
    {REAL("qint8", 1, SIGNED, "QInt8Storage", NULL, NULL)},
    {REAL("quint8", 1, UNSIGNED, "QUInt8Storage", NULL, NULL)},
    {REAL("qint32", 4, SIGNED, "QInt32Storage", NULL, NULL)},
    {REAL("quint4x2", 1, OPAQUE, "QUInt4x2Storage", NULL, NULL)},
    {REAL("quint2x4", 1, OPAQUE, "QUInt2x4Storage", NULL, NULL)},
    {BITS("bits8", 1)},
    {BITS("bits16", 2)},
    {BITS("bits1x8", 1)},
    {BITS("bits2x4", 1)},
    {BITS("bits4x2", 1)},
};

static const struct dtype *dtype_find(size_t field, const char *wanted)
{
    for (size_t i = 0; wanted && i < COUNT_OF(dtypes); i++) {
        const char *name;

        memcpy(&name, (const char *)&dtypes[i] + field, sizeof name);
        if (name && !strcmp(name, wanted))
            return &dtypes[i];
    }
    return NULL;
}

const struct dtype *dtype_named(const char *name)
{
    return dtype_find(offsetof(struct dtype, name), name);
}

const struct dtype *dtype_of_storage(const char *class_name)
{
    if (!strcmp(class_name, "UntypedStorage") || !strcmp(class_name, "_UntypedStorage"))
        return dtype_named("uint8");
    return dtype_find(offsetof(struct dtype, storage), class_name);
}

const struct dtype *dtype_of_safetensors(const char *code)
{
    return dtype_find(offsetof(struct dtype, safetensors), code);
}

const struct dtype *dtype_of_numpy(const char *code)
{
    return dtype_find(offsetof(struct dtype, numpy), code);
}

enum element dtype_element(const struct dtype *dtype)
{
    static const enum element elements[] = {
        [NUMBER_E4M3] = ELEMENT_F8_E4M3, [NUMBER_E4M3_UZ] = ELEMENT_F8_E4M3,
        [NUMBER_E5M2] = ELEMENT_F8_E5M2, [NUMBER_E5M2_UZ] = ELEMENT_F8_E5M2,
        [NUMBER_F16] = ELEMENT_F16,      [NUMBER_BF16] = ELEMENT_BF16,
        [NUMBER_F32] = ELEMENT_F32,      [NUMBER_F64] = ELEMENT_F64,
    };

    return elements[dtype->number];
}
