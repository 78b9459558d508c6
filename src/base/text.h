/* UTF-8, numbers and JSON strings as text. What goes into a buffer is the same in every locale. */
#pragma once

#include "base/buffer.h"

#include <float.h>

/* Reads exactly `digits` hexadecimal digits. It fails at any other byte, such as a NUL. */
bool text_hex(const char *text, size_t digits, uint32_t *number);
/* Like strtod() in the C locale. `end` may be NULL. */
double text_to_double(const char *text, const char **end);
/* Decodes the UTF-8 character at the start of `size` > 0 bytes. Gives its length; 0 if invalid. */
size_t text_character(const char *text, size_t size, uint32_t *code);
bool text_starts_with(const char *text, const char *start);
bool text_ends_with(const char *text, const char *end);
/* Whether it has only ASCII letters, digits and "-._", and at least one. */
bool text_is_word(const char *text);

static inline bool text_is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f);
}

/* Prints with the fewest significant digits, from `least` up, that read back as the same number,
 * and returns how many those are. The decimal point is the locale's. */
enum { DOUBLE_TEXT_SIZE = 40 };
int text_format_double(char text[DOUBLE_TEXT_SIZE], double number, int least);

void text_put(struct buffer *out, const char *text);
void text_put_utf8(struct buffer *out, uint32_t code);
void text_put_int(struct buffer *out, int64_t number);
/* A finite number, with the fewest of 15 to 17 significant digits that read back the same. */
void text_put_double(struct buffer *out, double number);
/* A JSON string with all control characters escaped. Bytes that are not UTF-8 become %XX. */
void text_put_json(struct buffer *out, const char *text, size_t size);
/* The same, but U+0080 to U+009F, which JSON allows as they are, are escaped only on request. */
void text_put_json_escaping(struct buffer *out, const char *text, size_t size, bool c1_controls);

enum escape_scope {
    ESCAPE_INVALID,  /* Only what is not UTF-8. */
    ESCAPE_CONTROLS, /* Also control characters, and those that change the direction of text. */
};

/* The most bytes that one byte becomes. */
enum { ESCAPE_GROWTH = 4 };

/* Makes a name safe to show: what cannot be shown becomes \xNN, byte by byte. It converts as much
 * as fits, with a final NUL, and returns where in `text` it stopped. */
const char *escape_text(char *to, size_t capacity, const char *text, enum escape_scope what);
