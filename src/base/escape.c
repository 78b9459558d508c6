#include "base/escape.h"

#include "base/util.h"

#include <stdio.h>

/* The length of the character at `text`, or 0 if it is not UTF-8. */
static size_t decode_utf8(const unsigned char *text, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t size = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;

    *code = text[0];
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xc0 || text[0] > 0xf4)
        return 0;
    *code &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < least[size] || *code > 0x10ffff || surrogate ? 0 : size;
}

static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

const char *escape_text(char *to, size_t capacity, const char *text, enum escape what)
{
    size_t used = 0;

    while (*text && capacity - used > ESCAPE_GROWTH) {
        uint32_t code;
        size_t size = decode_utf8((const unsigned char *)text, &code);
        if (size && !(what == ESCAPE_CONTROLS && is_control(code))) {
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
