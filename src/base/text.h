/* Characters and numbers as text, the same in every locale. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/buffer.h"

/* Reads exactly `digits` hexadecimal digits. It stops at a NUL. */
bool text_hex(const char *text, size_t digits, uint32_t *number);
double text_to_double(const char *text, const char **end);
/* The length of the valid UTF-8 character at the start of `size` > 0 bytes, or 0. */
size_t text_character(const char *text, size_t size);
bool text_ends_with(const char *text, const char *end);

void text_put(struct buffer *out, const char *text);
void text_put_utf8(struct buffer *out, uint32_t code);
void text_put_int(struct buffer *out, int64_t number);
/* The shortest digits that read back as the same finite number. */
void text_put_double(struct buffer *out, double number);
/* A JSON string. Bytes that are not UTF-8 are written as %XX. */
void text_put_json(struct buffer *out, const char *text, size_t size);

#endif
