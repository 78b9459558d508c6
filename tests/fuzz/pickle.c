/* Pickles and legacy torch files, and whatever is appended to them. */
#include "checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size && data[0] != 'P' && data[0] != 0x93)
        try_file(data, size);
    return 0;
}
