#include "checkpoint/scalar.h"

#include "codec/cast.h"

#include <math.h>

union float_bits {
    float real;
    uint32_t bits;
};

static float float_of(uint32_t bits)
{
    return (union float_bits){.bits = bits}.real;
}

static uint32_t bits_of(float real)
{
    return (union float_bits){.real = real}.bits;
}

/* Puts the bits where float32 has them and corrects the bias, which is right for subnormals too. */
static float small_float(uint32_t bits, unsigned width, unsigned fraction, unsigned bias)
{
    uint32_t sign = bits >> (width - 1), rest = bits ^ sign << (width - 1);

    return float_of(sign << 31 | rest << (23 - fraction)) * float_of((254 - bias) << 23);
}

static float half_load(uint16_t bits)
{
    if ((bits & 0x7c00) == 0x7c00)
        return float_of((uint32_t)bits >> 15 << 31 | 0x7f800000 | (bits & 0x3ffU) << 13);
    return small_float(bits, 16, 10, 15);
}

int64_t number_load_signed(const uint8_t *bytes, size_t size)
{
    uint8_t wide[8];

    assert(size && size <= sizeof wide);
    memset(wide, bytes[size - 1] & 0x80 ? 0xff : 0, sizeof wide);
    memcpy(wide, bytes, size);
    return (int64_t)load_le64(wide);
}

double number_load(const struct dtype *dtype, const uint8_t *bytes)
{
    uint64_t bits = 0;
    double real;

    switch (dtype->number) {
    case NUMBER_F32:
        return float_of(load_le32(bytes));
    case NUMBER_BF16:
        return float_of((uint32_t)load_le16(bytes) << 16);
    case NUMBER_F16:
        return half_load(load_le16(bytes));
    case NUMBER_F64:
        bits = load_le64(bytes);
        memcpy(&real, &bits, sizeof real);
        return real;
    case NUMBER_E4M3:
        return (*bytes & 0x7f) == 0x7f ? NAN : small_float(*bytes, 8, 3, 7);
    case NUMBER_E4M3_UZ:
        return *bytes == 0x80 ? NAN : small_float(*bytes, 8, 3, 8);
    case NUMBER_E5M2:
        return half_load((uint16_t)(*bytes << 8));
    case NUMBER_E5M2_UZ:
        return *bytes == 0x80 ? NAN : small_float(*bytes, 8, 2, 16);
    case NUMBER_E8M0:
        return *bytes == 0xff ? NAN : ldexp(1, *bytes - 127);
    case NUMBER_SIGNED:
        return (double)number_load_signed(bytes, dtype->size);
    default:
        memcpy(&bits, bytes, dtype_unit(dtype));
        return (double)le64toh(bits);
    }
}

void number_negate(const struct dtype *dtype, uint8_t *bytes)
{
    size_t size = dtype_unit(dtype);

    if (dtype->number >= NUMBER_E4M3) {
        bytes[size - 1] ^= 0x80;
        return;
    }
    for (unsigned i = 0, carry = 1; i < size; i++, carry >>= 8) {
        carry += (uint8_t)~bytes[i];
        bytes[i] = (uint8_t)carry;
    }
}

void number_round(const struct dtype *from, const uint8_t *in, const struct dtype *to, uint8_t *out,
                  size_t count)
{
    const bool wide = from->number == NUMBER_F32, half = to->number == NUMBER_F16;
    const size_t size = from->size;

    assert(dtype_is_float(from) && (half || to->number == NUMBER_BF16));
    for (size_t i = 0; i < count; i++) {
        uint32_t bits =
            wide ? load_le32(in + 4 * i) : bits_of((float)number_load(from, in + size * i));

        store_le16(out + 2 * i, half ? round_to_half(bits) : round_to_bfloat(bits));
    }
}
