#include "base/escape.h"

#include "base/text.h"

#include <assert.h>
#include <stdio.h>

/* `bytes` is one valid UTF-8 character of `size` bytes. */
static bool is_control(const unsigned char *bytes, size_t size)
{
    uint32_t code = bytes[0] & (size == 1 ? 0x7fU : 0x7fU >> size);

    for (size_t i = 1; i < size; i++)
        code = code << 6 | (bytes[i] & 0x3f);
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

const char *escape_text(char *to, size_t capacity, const char *text, enum escape_scope what)
{
    size_t used = 0;

    assert(capacity > 0);
    while (*text && capacity - used > ESCAPE_GROWTH) {
        size_t size = text_character(text, strnlen(text, 4));
        if (size && !(what == ESCAPE_CONTROLS && is_control((const unsigned char *)text, size))) {
            memcpy(to + used, text, size);
            used += size;
            text += size;
        } else {
            used += (size_t)snprintf(to + used, capacity - used, "\\x%02x", (unsigned char)*text++);
        }
    }
    to[used] = '\0';
    return text;
}
