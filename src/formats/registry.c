#include "formats/registry.h"

#define DECLARE(constant, number, ops)                                                             \
    static_assert((number) < FORMAT_LIMIT, "raise FORMAT_LIMIT");                                  \
    extern const struct format_ops ops;
#define ADDRESS(constant, number, ops) &(ops),

FORMATS(DECLARE)
const struct format_ops *const format_table[] = {FORMATS(ADDRESS) NULL};

const struct format_ops *format_find(enum format id)
{
    static const struct format_ops unknown = {.name = "unknown"};
    const struct format_ops *const *row = format_table;

    while (*row && (*row)->id != id)
        row++;
    return *row ? *row : &unknown;
}

/* Each magic has a bit, which is set for the byte values that it allows at each offset. A search
 * may cover gigabytes, and with this its speed does not depend on the number of formats. */
static uint64_t allowed[MAGIC_SIZE_MAX][256];

static void allowed_fill(void)
{
    uint64_t bit = 1;

    for (const struct format_ops *const *row = format_table; *row; row++) {
        for (const struct format_magic *magic = (*row)->magics; magic && magic->size; magic++) {
            assert(bit && magic->offset + magic->size <= MAGIC_SIZE_MAX);
            for (size_t at = 0; at < MAGIC_SIZE_MAX; at++) {
                bool any = at < magic->offset || at >= magic->offset + magic->size;

                for (unsigned byte = 0; byte < 256; byte++)
                    if (any || byte == (uint8_t)magic->bytes[at - magic->offset])
                        allowed[at][byte] |= bit;
            }
            bit <<= 1;
        }
    }
}

size_t format_search(const uint8_t *bytes, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, allowed_fill);
    for (size_t start = 0; start < size; start++) {
        /* These two offsets rule out most starts with a single branch. */
        uint64_t matching = allowed[0][bytes[start]] & allowed[8][bytes[start + 8]];

        for (size_t at = 1; matching && at < MAGIC_SIZE_MAX; at++)
            matching &= allowed[at][bytes[start + at]];
        if (matching)
            return start;
    }
    return size;
}
