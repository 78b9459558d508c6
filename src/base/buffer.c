#include "base/buffer.h"

#include "base/error.h"

int array_reserve(void *array, size_t *capacity, size_t needed, size_t item_size)
{
    void *items;

    if (needed <= *capacity)
        return 0;
    size_t grown = max_u64(needed, *capacity + *capacity / 2);
    memcpy(&items, array, sizeof items);
    items = grown <= PTRDIFF_MAX / item_size ? realloc(items, grown * item_size) : NULL;
    if (!items)
        return fail_memory();
    memcpy(array, &items, sizeof items);
    *capacity = grown;
    return 0;
}

size_t array_search(const uint64_t *first, size_t count, size_t stride, uint64_t key)
{
    size_t low = 0;

    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (*(const uint64_t *)((const char *)first + middle * stride) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint8_t *buffer_extend(struct buffer *buffer, size_t size)
{
    if (buffer->failed || size > PTRDIFF_MAX - buffer->size ||
        array_reserve(&buffer->data, &buffer->capacity, max_u64(buffer->size + size, 256), 1)) {
        buffer->failed = true;
        return NULL;
    }
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

void buffer_put(struct buffer *buffer, const void *data, size_t size)
{
    uint8_t *to = size ? buffer_extend(buffer, size) : NULL;

    if (to)
        memcpy(to, data, size);
}

void buffer_number(struct buffer *buffer, uint64_t value, size_t size)
{
    uint8_t bytes[8];

    store_le64(bytes, value);
    buffer_put(buffer, bytes, size);
}

void buffer_varint(struct buffer *buffer, uint64_t value)
{
    uint8_t bytes[10];
    size_t size = 0;

    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    buffer_put(buffer, bytes, size);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *to = (char *)buffer_extend(buffer, size);
    if (!to)
        return;
    va_start(arguments, format);
    vsnprintf(to, size, format, arguments);
    va_end(arguments);
    buffer->size--;
}

int buffer_status(const struct buffer *buffer)
{
    return buffer->failed ? fail_memory() : 0;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

const uint8_t *cursor_take(struct cursor *cursor, uint64_t size)
{
    const uint8_t *data = cursor->data;

    if (cursor->failed || size > cursor->left) {
        cursor->failed = true;
        cursor->left = 0;
        return NULL;
    }
    if (size) {
        cursor->data += size;
        cursor->left -= size;
    }
    return data;
}

uint64_t cursor_number(struct cursor *cursor, size_t size)
{
    const uint8_t *data = cursor_take(cursor, size);
    uint64_t value = 0;

    for (size_t i = size; data && i-- > 0;)
        value = value << 8 | data[i];
    return value;
}

uint64_t cursor_varint(struct cursor *cursor)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = cursor_u8(cursor);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return cursor->failed ? 0 : value;
    }
    cursor->failed = true;
    cursor->left = 0;
    return 0;
}
