#include "base/escape.h"

#include "base/text.h"

/* Beside the control characters, these separate lines or change the direction of text. */
static bool is_control(uint32_t code)
{
    return text_is_control(code) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

const char *escape_text(char *to, size_t capacity, const char *text, enum escape_scope what)
{
    size_t used = 0;

    assert(capacity > 0);
    while (*text && capacity - used > ESCAPE_GROWTH) {
        uint32_t code;
        size_t size = text_character(text, strnlen(text, 4), &code);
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
