#include "base/text.h"

#include <locale.h>

bool text_hex(const char *text, size_t digits, uint32_t *number)
{
    uint32_t sum = 0;

    for (size_t i = 0; i < digits; i++) {
        unsigned digit = (uint8_t)text[i] - (unsigned)'0';
        unsigned letter = ((uint8_t)text[i] | 0x20U) - 'a';
        if (digit > 9 && letter > 5)
            return false;
        sum = sum << 4 | (digit > 9 ? letter + 10 : digit);
    }
    *number = sum;
    return true;
}

double text_to_double(const char *text, const char **end)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    char *stop;
    double number = plain ? strtod_l(text, &stop, plain) : strtod(text, &stop);

    if (plain)
        freelocale(plain);
    if (end)
        *end = stop;
    return number;
}

size_t text_character(const char *text, size_t size, uint32_t *code)
{
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};

    assert(size > 0);
    *code = (uint8_t)text[0];
    if (*code < 0x80)
        return 1;
    size_t length = (size_t)__builtin_clz(~(*code << 24));
    if (length < 2 || length > 4 || length > size)
        return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (text[i] & 0x3f);
    }
    return *code < lowest[length] || *code > 0x10ffff || *code >> 11 == 0xd800 >> 11 ? 0 : length;
}

bool text_starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

bool text_is_word(const char *text)
{
    return *text &&
           !text[strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._")];
}

bool text_ends_with(const char *text, const char *end)
{
    size_t size = strlen(text), end_size = strlen(end);

    return size >= end_size && !strcmp(text + size - end_size, end);
}

void text_put(struct buffer *out, const char *text)
{
    buffer_put(out, text, strlen(text));
}

void text_put_utf8(struct buffer *out, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    buffer_u8(out, (uint8_t)(leads[more] | code >> 6 * more));
    while (more--)
        buffer_u8(out, 0x80 | (code >> 6 * more & 0x3f));
}

void text_put_int(struct buffer *out, int64_t number)
{
    char text[24];

    buffer_put(out, text, (size_t)snprintf(text, sizeof text, "%" PRId64, number));
}

int text_format_double(char text[DOUBLE_TEXT_SIZE], double number, int least)
{
    for (int digits = least;; digits++) {
        snprintf(text, DOUBLE_TEXT_SIZE, "%.*g", digits, number);
        if (digits >= DBL_DECIMAL_DIG || strtod(text, NULL) == number)
            return digits;
    }
}

void text_put_double(struct buffer *out, double number)
{
    char text[DOUBLE_TEXT_SIZE];

    text_format_double(text, number, DBL_DIG);
    /* The locale's decimal point is whatever follows the first digits. */
    size_t whole = strspn(text, "-0123456789");
    buffer_put(out, text, whole);
    if (text[whole] != 'e')
        text_put(out, text[whole] ? "." : ".0");
    text_put(out, text + whole + strcspn(text + whole, "e0123456789"));
}

void text_put_json_escaping(struct buffer *out, const char *text, size_t size, bool c1_controls)
{
    size_t written = 0;

    buffer_u8(out, '"');
    for (size_t at = 0, length; at < size; at += max_u64(length, 1)) {
        uint32_t code;

        length = text_character(text + at, size - at, &code);
        bool control = text_is_control(code) && (c1_controls || length == 1);
        if (length && !control && code != '"' && code != '\\')
            continue;
        buffer_put(out, text + written, at - written);
        written = at + max_u64(length, 1);
        if (!length)
            buffer_printf(out, "%%%02X", (uint8_t)text[at]);
        else
            buffer_printf(out, control ? "\\u%04x" : "\\%c", code);
    }
    if (written < size)
        buffer_put(out, text + written, size - written);
    buffer_u8(out, '"');
}

void text_put_json(struct buffer *out, const char *text, size_t size)
{
    text_put_json_escaping(out, text, size, true);
}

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
