/* What follows the header of a legacy torch file: its object, with storages and views of them, the
 * keys of the storages, and their data. */
#include "checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The pickles of the magic number, the version and the system. */
    static const char header[] = "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19."
                                 "\x80\2M\xe9\3."
                                 "\x80\2}X\x10\0\0\0protocol_versionM\xe9\3s.";
    struct buffer file = {0};

    buffer_put(&file, header, sizeof header - 1);
    buffer_put(&file, data, size);
    require(!file.failed);
    try_file(file.data, file.size);
    buffer_free(&file);
    return 0;
}
