/* The members of a torch.package archive. */
#include "members.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size && memmem(data, size, ".storage\n", strlen(".storage\n")))
        try_members_as_zip(data, size, "package/");
    return 0;
}
