/* What is stored about a chunk: the header in its record, and its entry in a manifest. */
#include "store/private.h"

uint8_t *chunk_header_put(const struct chunk_header *header, uint8_t *end)
{
    uint8_t *start = end - CHUNK_HEADER_SIZE - (header->depth ? CHUNK_BASE_SIZE : 0);

    start[0] = (uint8_t)header->method;
    start[1] = (uint8_t)header->element;
    start[2] = (uint8_t)header->depth;
    start[3] = (uint8_t)header->position;
    store_le32(start + 4, (uint32_t)header->size);
    store_le64(start + 8, header->digest.low);
    store_le64(start + 16, header->digest.high);
    if (header->depth) {
        store_le64(start + 24, header->base.offset);
        store_le32(start + 32, header->base.tag);
        store_le32(start + 36, (uint32_t)header->base_stored);
        store_le32(start + 40, (uint32_t)header->size_alone);
    }
    return start;
}

bool chunk_header_take(struct cursor *in, uint64_t offset, struct chunk_header *header)
{
    *header = (struct chunk_header){0};
    header->method = cursor_u8(in);
    header->element = cursor_u8(in);
    header->depth = cursor_u8(in);
    header->position = cursor_u8(in);
    header->size = cursor_u32(in);
    header->digest.low = cursor_u64(in);
    header->digest.high = cursor_u64(in);
    header->size_alone = in->left;
    if (header->depth) {
        header->base.offset = cursor_u64(in);
        header->base.tag = cursor_u32(in);
        header->base_stored = cursor_u32(in);
        header->size_alone = cursor_u32(in);
    }
    header->size_coded = in->left;
    return !in->failed && header->depth <= DEPTH_MAX && header->size && header->size <= CHUNK_MAX &&
           header->base.offset < offset && header->base_stored <= PAYLOAD_MAX;
}

void chunk_info_put(struct buffer *out, const struct chunk_info *info)
{
    ref_put(out, info->ref);
    buffer_varint(out, info->stored);
    buffer_varint(out, info->size);
    buffer_u32(out, info->crc);
    buffer_u64(out, info->hash);
    buffer_u8(out, info->element);
    buffer_u8(out, info->depth);
    buffer_u32(out, info->key);
    buffer_put(out, info->sketch.bytes, sizeof info->sketch.bytes);
}

bool chunk_info_take(struct cursor *in, struct chunk_info *info)
{
    info->ref = ref_take(in);
    uint64_t stored = cursor_varint(in), size = cursor_varint(in);
    info->stored = (uint32_t)stored;
    info->size = (uint32_t)size;
    info->crc = cursor_u32(in);
    info->hash = cursor_u64(in);
    info->element = cursor_u8(in);
    info->depth = cursor_u8(in);
    info->key = cursor_u32(in);
    const uint8_t *sketch = cursor_take(in, sizeof info->sketch.bytes);
    if (sketch)
        memcpy(info->sketch.bytes, sketch, sizeof info->sketch.bytes);
    return sketch && stored <= PAYLOAD_MAX && size && size <= CHUNK_MAX &&
           info->element < ELEMENT_COUNT;
}

void chunk_bases_put(struct buffer *out, const struct chunk *chunk)
{
    uint64_t offset = chunk->info.ref.offset;

    if (chunk->info.depth && !chunk->bases)
        buffer_varint(out, 0);
    for (size_t i = 0; chunk->bases && i < chunk->info.depth; offset = chunk->bases[i++].offset) {
        buffer_varint(out, offset - chunk->bases[i].offset);
        buffer_varint(out, chunk->bases[i].stored);
    }
}

void chunk_bases_take(struct cursor *in, struct chunk *chunk)
{
    struct place bases[DEPTH_MAX];
    uint64_t offset = chunk->info.ref.offset;
    size_t count = chunk->info.depth;

    if (!count || count > DEPTH_MAX)
        return;
    for (size_t i = 0; i < count; i++) {
        uint64_t back = cursor_varint(in);
        if (!back || back > offset)
            return;
        offset -= back;
        bases[i] = (struct place){offset, (uint32_t)cursor_varint(in)};
    }
    if (!in->failed)
        chunk_bases_set(chunk, bases);
}

void chunk_bases_set(struct chunk *chunk, const struct place *bases)
{
    size_t size = chunk->info.depth * sizeof *bases;

    assert(!chunk->bases);
    if (size && (chunk->bases = malloc(size)))
        memcpy(chunk->bases, bases, size);
}
