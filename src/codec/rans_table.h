/* Builds, writes and reads the rANS frequency table of one context. A table has 1 << precision
 * slots, and each symbol owns as many as its frequency, which is at most FREQUENCY_MAX. */
#pragma once

#include "base/buffer.h"
#include "codec/kernels.h"

enum { PRECISION_MIN = 10, TABLE_SIZE_MAX = 2 * SYMBOLS, TABLE_SLACK = 8 };

/* Gives every symbol that occurs a range of slots, as struct rans_encoder describes. */
void table_make(const uint32_t counts[SYMBOLS], unsigned precision, uint32_t ranges[SYMBOLS]);
/* These two return the end of what they wrote. */
uint8_t *varint_put(uint8_t *out, uint64_t value);
uint8_t *table_write(const uint32_t ranges[SYMBOLS], unsigned precision, uint8_t *out);

/* Fills 1 << precision slots, as struct float_decoder describes, and may overwrite TABLE_SLACK
 * more. Sets mapping->zeros if +0 or -0 has a slot. Returns false if the table is malformed. */
bool table_read(struct cursor *cursor, struct float_mapping *mapping, unsigned precision,
                uint32_t *slots);
