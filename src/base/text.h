/* UTF-8, numbers and JSON strings as text. No result depends on the locale. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/buffer.h"

/* Reads exactly `digits` hexadecimal digits. It fails at any other byte, such as a NUL. */
bool text_hex(const char *text, size_t digits, uint32_t *number);
/* Like strtod() in the C locale. `end` may be NULL. */
double text_to_double(const char *text, const char **end);
/* The length of the valid UTF-8 character at the start of `size` > 0 bytes, or 0. */
size_t text_character(const char *text, size_t size);
bool text_ends_with(const char *text, const char *end);

void text_put(struct buffer *out, const char *text);
void text_put_utf8(struct buffer *out, uint32_t code);
void text_put_int(struct buffer *out, int64_t number);
/* A finite number, with the fewest of 15 to 17 significant digits that read back the same. */
void text_put_double(struct buffer *out, double number);
/* A JSON string with all control characters escaped. Bytes that are not UTF-8 become %XX. */
void text_put_json(struct buffer *out, const char *text, size_t size);
/* The same, but U+0080 to U+009F, which JSON allows as they are, are escaped only on request. */
void text_put_json_escaping(struct buffer *out, const char *text, size_t size, bool c1_controls);

#endif
