#include "formats/joined/item_coding.h"

#include "base/text.h"
#include "formats/registry.h"

struct shared_file {
    struct join_key key;
    bool read;
};

static const struct value *transforms_of(const struct value *fields)
{
    return dataclass_field(fields, "transform_descriptors");
}

bool item_is_transformed(const struct value *fields)
{
    return value_at(transforms_of(fields), 0);
}

bool item_transform_is_known(struct graph *graph, const struct value *fields, const char *shard)
{
    const char *name = value_text(value_at(transforms_of(fields), 0));
    const bool zstd =
        name && (!strcmp(name, "stream.zstd/1") || text_starts_with(name, "stream.zstd/1."));

    if (!value_at(transforms_of(fields), zstd ? 1 : 0))
        return true;
    graph_flaw(graph, "the shard %s is transformed by another extension than ZStandard", shard);
    return false;
}

int item_is_shared(struct joiner *joiner, const struct coded_range *shard, uint64_t offset,
                   bool *shared)
{
    const struct format_ops *safetensors = format_find(FORMAT_SAFETENSORS);
    enum sniff_answer answer = SNIFF_NEEDS_MORE;
    uint8_t start[SNIFF_SIZE_MAX];

    *shared = false;
    if (shard->offset + shard->size - offset < sizeof start)
        return 0;
    int error = range_read(&joiner->reader, shard, start, sizeof start, offset - shard->offset);
    if (error)
        return error;
    for (size_t size = SNIFF_SIZE_MIN; answer == SNIFF_NEEDS_MORE; size++)
        answer = safetensors->sniff(start, size);
    /* An empty frame has a header of two bytes after its magic, and a last block of no size. */
    *shared = answer == SNIFF_YES || (format_find(FORMAT_ZSTD)->sniff(start, sizeof start) &&
                                      !(start[4] & 0xc3) && !memcmp(start + 6, "\1\0\0", 3));
    return 0;
}

int shared_tensor_find(struct joiner *joiner, const char *name, const struct coded_range *shard,
                       uint64_t offset, struct join_key key, struct shared_tensor **tensor)
{
    const struct coded_range rest = {NULL, offset, shard->offset + shard->size - offset};
    const struct join_key place = {joiner, (const char *)&shard->offset, sizeof shard->offset};
    struct shared_file *file = joiner_entry(joiner, place, sizeof *file);
    struct shared_tensor *named;
    struct value *dict = NULL;
    int error = file && !file->read ? joiner_read(joiner, name, &rest, &dict) : 0;

    *tensor = NULL;
    if (error || !file)
        return error;
    file->read = true;
    for (uint32_t i = 0; value_has(dict, VALUE_DICT) && i < dict->count; i += 2)
        if (dict->items[i]->kind == VALUE_TEXT &&
            (named = joiner_entry(joiner, join_key_of(file, dict->items[i]), sizeof *named)))
            named->value = dict->items[i + 1];
    *tensor = joiner_find(joiner, (struct join_key){file, key.bytes, key.size});
    return 0;
}
