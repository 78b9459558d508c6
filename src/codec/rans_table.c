#include "codec/rans_table.h"

/* Takes `excess` slots from the symbols, in proportion. Each keeps one; `spare` counts the rest. */
static void frequencies_shrink(uint32_t frequencies[SYMBOLS], uint32_t excess, uint32_t spare)
{
    uint32_t owed = 0;

    assert(excess < spare);
    for (unsigned symbol = 0; symbol < SYMBOLS; symbol++) {
        if (frequencies[symbol] < 2)
            continue;
        owed += (frequencies[symbol] - 1) * excess;
        frequencies[symbol] -= owed / spare;
        owed %= spare;
    }
}

static void frequencies_scale(const uint32_t counts[SYMBOLS], uint32_t slots,
                              uint32_t frequencies[SYMBOLS])
{
    uint32_t total = 0, sum = 0, used = 0;
    unsigned commonest = 0;

    for (unsigned symbol = 0; symbol < SYMBOLS; symbol++)
        total += counts[symbol];
    uint64_t scale = total ? ((uint64_t)slots << 32) / total : 0;

    for (unsigned symbol = 0; symbol < SYMBOLS; symbol++) {
        frequencies[symbol] = 0;
        if (!counts[symbol])
            continue;
        frequencies[symbol] = (uint32_t)max_u64((counts[symbol] * scale + (1U << 31)) >> 32, 1);
        sum += frequencies[symbol];
        used++;
        if (counts[symbol] > counts[commonest])
            commonest = symbol;
    }
    if (sum > slots && sum - slots > frequencies[commonest] / 16)
        frequencies_shrink(frequencies, sum - slots, sum - used);
    else
        frequencies[commonest] += slots - sum;
    if (frequencies[commonest] > FREQUENCY_MAX) {
        frequencies[commonest]--;
        frequencies[commonest ^ 1]++;
    }
}

void table_make(const uint32_t counts[SYMBOLS], unsigned precision, uint32_t ranges[SYMBOLS])
{
    uint32_t start = 0;

    frequencies_scale(counts, 1U << precision, ranges);
    for (unsigned symbol = 0; symbol < SYMBOLS; symbol++) {
        uint32_t frequency = ranges[symbol];

        ranges[symbol] = frequency << 16 | start;
        start += frequency;
    }
}

uint8_t *varint_put(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

uint8_t *table_write(const uint32_t ranges[SYMBOLS], unsigned precision, uint8_t *out)
{
    for (uint32_t symbol = 0, left = 1U << precision; left; symbol++) {
        uint32_t frequency = ranges[symbol] >> 16;

        out = varint_put(out, frequency);
        left -= frequency;
        if (!frequency) {
            uint32_t first = symbol;

            while (!(ranges[symbol + 1] >> 16))
                symbol++;
            *out++ = (uint8_t)(symbol - first);
        }
    }
    return out;
}

static bool symbol_valid(const struct float_mapping *mapping, unsigned symbol)
{
    unsigned detail = class_detail(mapping->width);

    return !mapping->delta || (symbol & SYMBOL_CLASS) < (8 * mapping->width - 1 - detail) << detail;
}

/* Writes TABLE_SLACK slots at a time, even past the last, so that the compiler vectorises it. */
static void slots_fill(uint32_t *slots, uint32_t symbol, uint32_t frequency)
{
    for (uint32_t place = 0; place < frequency; place += TABLE_SLACK, slots += TABLE_SLACK)
        for (uint32_t i = 0; i < TABLE_SLACK; i++)
            slots[i] = (frequency << 20 | place << 8 | symbol) + (i << 8);
}

bool table_read(struct cursor *cursor, struct float_mapping *mapping, unsigned precision,
                uint32_t *slots)
{
    for (uint32_t symbol = 0, left = 1U << precision; left; symbol++) {
        uint64_t frequency = cursor_varint(cursor);

        if (cursor->failed || symbol >= SYMBOLS || frequency > min_u64(left, FREQUENCY_MAX))
            return false;
        if (!frequency) {
            symbol += cursor_u8(cursor);
            continue;
        }
        if (!symbol_valid(mapping, symbol))
            return false;
        mapping->zeros |= symbol < SYMBOL_FIRST_BIN;
        slots_fill(slots, symbol, (uint32_t)frequency);
        slots += frequency;
        left -= (uint32_t)frequency;
    }
    return true;
}
