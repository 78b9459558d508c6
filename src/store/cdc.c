/* Content-defined cuts. The hash doubles with each byte, so it depends on the last 64 alone. */
#include "store/cdc.h"

#include "codec/codec.h"

#define PIECE_MIN (64 * KIB)
#define WINDOW ((size_t)64)
/* Met once in 192 KiB of varied bytes, and never by a run of zeros. */
#define CUT_ABOVE (UINT64_MAX - UINT64_MAX / (192 * KIB))

size_t cutter_feed(struct cutter *cutter, const uint8_t *data, size_t size, bool *cut)
{
    size_t end = min_u64(size, CODEC_INPUT_MAX - cutter->size);
    size_t early = cutter->size < PIECE_MIN ? PIECE_MIN - 1 - cutter->size : 0;
    size_t at = min_u64(early > WINDOW ? early - WINDOW : 0, end);
    uint64_t hash = cutter->hash;
    bool found = false;

    for (; at < min_u64(early, end); at++)
        hash = 2 * hash + data[at];
#pragma GCC unroll 4
    while (at < end) {
        hash = 2 * hash + data[at++];
        if (hash * UINT64_C(0x9e3779b97f4a7c15) > CUT_ABOVE) {
            found = true;
            break;
        }
    }
    *cut = found || cutter->size + at == CODEC_INPUT_MAX;
    *cutter = *cut ? (struct cutter){0} : (struct cutter){hash, cutter->size + at};
    return at;
}
