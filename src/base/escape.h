/* Makes names safe to show. What cannot be shown becomes \xNN, byte by byte. */
#pragma once

#include "base/util.h"

enum escape_scope {
    ESCAPE_INVALID,  /* Only what is not UTF-8. */
    ESCAPE_CONTROLS, /* Also control characters, and those that change the direction of text. */
};

/* The most bytes that one byte becomes. */
enum { ESCAPE_GROWTH = 4 };

/* Converts as much as fits, with a final NUL, and returns where in `text` it stopped. */
const char *escape_text(char *to, size_t capacity, const char *text, enum escape_scope what);
