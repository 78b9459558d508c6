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
/* Adds the low `size` bytes of a number, little-endian. */
void buffer_number(struct buffer *buffer, uint64_t value, size_t size);
#define buffer_u8(buffer, value) buffer_number(buffer, value, 1)
#define buffer_u16(buffer, value) buffer_number(buffer, value, 2)
#define buffer_u32(buffer, value) buffer_number(buffer, value, 4)
#define buffer_u64(buffer, value) buffer_number(buffer, value, 8)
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

/* In an array of structs that is sorted by the uint64_t `member`, the index of the first one in
 * which that is at least `key`, or else `count`. */
#define ARRAY_SEARCH(array, count, member, key)                                                    \
    array_search((count) ? &(array)->member : NULL, count, sizeof *(array), key)
size_t array_search(const uint64_t *first, size_t count, size_t stride, uint64_t key);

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
uint64_t cursor_number(struct cursor *cursor, size_t size);
#define cursor_u8(cursor) ((uint8_t)cursor_number(cursor, 1))
#define cursor_u16(cursor) ((uint16_t)cursor_number(cursor, 2))
#define cursor_u32(cursor) ((uint32_t)cursor_number(cursor, 4))
#define cursor_u64(cursor) ((uint64_t)cursor_number(cursor, 8))
uint64_t cursor_varint(struct cursor *cursor);
