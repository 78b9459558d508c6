/* The frequency table of one context: from counts to stored bytes, and from those to slots. The
 * frequencies of a table add up to 1 << precision, and none is above FREQUENCY_MAX. */
#ifndef CODEC_RANS_TABLE_H
#define CODEC_RANS_TABLE_H

#include "base/buffer.h"
#include "codec/kernels.h"

enum { PRECISION_MIN = 10, TABLE_SIZE_MAX = 2 * SYMBOLS };

/* Gives every counted symbol a range, as struct encoder wants them. */
void table_make(const uint32_t counts[SYMBOLS], unsigned precision, uint32_t ranges[SYMBOLS]);
/* Returns the end of what it wrote. */
uint8_t *table_write(const uint32_t ranges[SYMBOLS], unsigned precision, uint8_t *out);

/* Fills 1 << precision slots, as struct decoder wants them, and may overwrite TABLE_SLACK more.
 * Sets mapping->zeros if a zero has a slot. Returns false for a table that breaks a rule. */
bool table_read(struct cursor *cursor, struct mapping *mapping, unsigned precision,
                uint32_t *slots);
enum { TABLE_SLACK = 8 };

#endif
