/* The members of an exported program. */
#include "members.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size && memmem(data, size, "data/", strlen("data/")))
        try_members_as_zip(data, size, "program/");
    return 0;
}
