/* The input is the size of a .metadata file in two bytes, that file, and then a .distcp file. */
#include "checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2 || load_le16(data) > size - 2)
        return 0;

    struct sample names = {.data = data + 2, .size = load_le16(data)};
    struct sample parts = {.data = names.data + names.size, .size = size - 2 - names.size};
    struct byte_source names_source = sample_source(&names), parts_source = sample_source(&parts);
    struct span span = {0, names.size, FORMAT_PICKLE, true};
    struct checkpoint *metadata, *checkpoint;

    require(!checkpoint_open(&names_source, &span, &metadata));
    int error = checkpoint_open_distcp(&parts_source, metadata, "__0_0.distcp", &checkpoint);
    checkpoint_free(metadata);
    require(!error || error == -ENOENT);
    if (!error)
        try_checkpoint(checkpoint, &parts);
    return 0;
}
