/* A tar or a zip of files, or else the members of a zip. */
#include "members.h"

enum { BLOCK = 512, CHECKSUM = 148, MAGIC = 257 };

/* A change to a header would otherwise get no further than its checksum. */
static void try_as_tar(const uint8_t *data, size_t size)
{
    const size_t padded = round_up(size, BLOCK);
    uint8_t *tar = calloc(1, padded);

    require(tar);
    memcpy(tar, data, size);
    for (uint8_t *block = tar; block < tar + padded; block += BLOCK) {
        unsigned sum = 0;

        if (memcmp(block + MAGIC, "ustar", 5) != 0)
            continue;
        memset(block + CHECKSUM, ' ', 8);
        for (size_t i = 0; i < BLOCK; i++)
            sum += block[i];
        snprintf((char *)block + CHECKSUM, 7, "%06o", sum);
    }
    try_file(tar, padded);
    free(tar);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size >= BLOCK && data[MAGIC] == 'u')
        try_as_tar(data, size);
    else if (size && data[0] == 'P')
        try_file(data, size);
    else
        try_members_as_zip(data, size, "");
    return 0;
}
