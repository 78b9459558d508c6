/* Growing byte buffers and arrays, and a bounds-checked cursor to read bytes back.
 *
 * Buffers and cursors remember a failure, so a run of calls needs one check at its end. A zeroed
 * buffer is empty. */
#pragma once

#include "base/util.h"

struct buffer {
    uint8_t *data;
    size_t size, capacity;
    bool failed;
};

/* Adds `size` bytes for the caller to fill, or returns NULL. */
uint8_t *buffer_extend(struct buffer *buffer, size_t size);
void buffer_put(struct buffer *buffer, const void *data, size_t size);
void buffer_u8(struct buffer *buffer, uint8_t value);
void buffer_u16(struct buffer *buffer, uint16_t value);
void buffer_u32(struct buffer *buffer, uint32_t value);
void buffer_u64(struct buffer *buffer, uint64_t value);
void buffer_varint(struct buffer *buffer, uint64_t value);
/* Adds text, and leaves a NUL after it that `size` does not count. */
__attribute__((format(printf, 2, 3))) void buffer_printf(struct buffer *buffer, const char *format,
                                                         ...);
/* 0, or -ENOMEM if anything could not be added. */
int buffer_status(const struct buffer *buffer);
void buffer_free(struct buffer *buffer);

/* Makes room for `needed` items in the malloc()ed array whose pointer is at `array`. */
int array_reserve(void *array, size_t *capacity, size_t needed, size_t item_size);
/* Adds a copy of `item` to such an array. Returns 0 or -ENOMEM. The first three are lvalues, which
 * are evaluated more than once. */
#define ARRAY_APPEND(array, count, capacity, item)                                                 \
    (array_reserve(&(array), &(capacity), (count) + 1, sizeof *(array))                            \
         ? -ENOMEM                                                                                 \
         : ((array)[(count)++] = (item), 0))

struct cursor {
    const uint8_t *data;
    size_t left;
    bool failed; /* Something was asked for past the end. Numbers then read as 0. */
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
    return (struct cursor){.data = data, .left = size};
}

/* The next `size` bytes, or NULL. */
const uint8_t *cursor_take(struct cursor *cursor, uint64_t size);
uint8_t cursor_u8(struct cursor *cursor);
uint16_t cursor_u16(struct cursor *cursor);
uint32_t cursor_u32(struct cursor *cursor);
uint64_t cursor_u64(struct cursor *cursor);
uint64_t cursor_varint(struct cursor *cursor);
