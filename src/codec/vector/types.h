/* The vector types. avx2.h or neon.h defines VECTOR_SIZE and TARGET, and then includes this. */
#pragma once

#define VECTOR TARGET SPECIALISED

/* Operators work lane by lane, and a comparison gives all ones or zero. */
typedef uint8_t u8v __attribute__((vector_size(VECTOR_SIZE)));
typedef uint16_t u16v __attribute__((vector_size(VECTOR_SIZE)));
typedef int16_t i16v __attribute__((vector_size(VECTOR_SIZE)));
typedef uint32_t u32v __attribute__((vector_size(VECTOR_SIZE)));
typedef int32_t i32v __attribute__((vector_size(VECTOR_SIZE)));
typedef float f32v __attribute__((vector_size(VECTOR_SIZE)));
typedef uint64_t u64v __attribute__((vector_size(VECTOR_SIZE)));

/* How many lanes of each size a vector has. A row is 16 bytes, which shuffles do not leave. */
enum { PER_8 = VECTOR_SIZE, PER_16 = PER_8 / 2, PER_32 = PER_8 / 4, ROWS = VECTOR_SIZE / 16 };

VECTOR u32v vector_load(const void *from)
{
    u32v vector;

    memcpy(&vector, from, sizeof vector);
    return vector;
}

VECTOR void vector_store(void *to, u32v vector)
{
    memcpy(to, &vector, sizeof vector);
}
