/* The bits of little-endian numbers: their values, signs and rounding. */
#pragma once

#include "checkpoint/dtype.h"

/* Reads one number, which has dtype_unit() bytes. */
double number_load(const struct dtype *dtype, const uint8_t *bytes);
/* Reads 1 to 8 bytes in two's complement. */
int64_t number_load_signed(const uint8_t *bytes, size_t size);
void number_negate(const struct dtype *dtype, uint8_t *bytes);
/* Rounds floats to float16 or bfloat16 as torch does: through float32, to nearest, ties to even. */
void number_round(const struct dtype *from, const uint8_t *in, const struct dtype *to, uint8_t *out,
                  size_t count);
