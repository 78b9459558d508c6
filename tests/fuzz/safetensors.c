/* safetensors files, and whatever is appended to them. */
#include "checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 8 && data[8] == '{')
        try_file(data, size);
    return 0;
}
