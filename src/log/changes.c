#include "log/changes.h"

size_t change_begin(struct buffer *out, enum change_type type)
{
    buffer_u8(out, (uint8_t)type);
    buffer_u16(out, 0);
    return out->size;
}

void change_end(struct buffer *out, size_t start)
{
    assert(out->size - start <= UINT16_MAX);
    if (!out->failed)
        store_le16(out->data + start - 2, (uint16_t)(out->size - start));
}

unsigned change_take(struct cursor *in, struct cursor *fields)
{
    uint8_t type = cursor_u8(in);
    size_t size = cursor_u16(in);

    *fields = cursor_over(cursor_take(in, size), size);
    return in->failed ? 0 : type;
}
