/* zstd frames and whatever is appended to them, or a zip that is put into a frame first. */
#include "checkpoint.h"

#include <zstd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size && data[0] == (uint8_t)ZSTD_MAGICNUMBER)
        try_file(data, size);
    if (!size || data[0] != 'P')
        return 0;

    const size_t capacity = ZSTD_compressBound(size);
    uint8_t *frame = malloc(capacity);

    require(frame);
    size = ZSTD_compress(frame, capacity, data, size, 1);
    require(!ZSTD_isError(size));
    try_file(frame, size);
    free(frame);
    return 0;
}
