#include "remote/pack.h"

#include "base/error.h"

#include <zstd.h>

uint8_t *pack_extend(struct range_pack *pack, struct byte_range range)
{
    struct ranges *ranges = &pack->ranges;

    if (array_reserve(&pack->positions, &pack->capacity, ranges->count + 1, sizeof(uint64_t)))
        return NULL;
    pack->positions[ranges->count] = pack->bytes.size;
    uint8_t *room = buffer_extend(&pack->bytes, range.end - range.start);
    return room && !ARRAY_APPEND(ranges->items, ranges->count, ranges->capacity, range) ? room
                                                                                        : NULL;
}

size_t pack_read(const struct range_pack *pack, void *data, size_t size, uint64_t offset)
{
    const struct byte_range *range = ranges_find(&pack->ranges, offset);

    if (!range)
        return 0;
    size = min_u64(size, range->end - offset);
    memcpy(data,
           pack->bytes.data + pack->positions[range - pack->ranges.items] + offset - range->start,
           size);
    return size;
}

void pack_put(struct buffer *out, const struct range_pack *pack)
{
    uint64_t at = 0;

    buffer_varint(out, pack->ranges.count);
    for (size_t i = 0; i < pack->ranges.count; i++) {
        struct byte_range range = pack->ranges.items[i];
        buffer_varint(out, range.start - at);
        buffer_varint(out, range.end - range.start);
        buffer_put(out, pack->bytes.data + pack->positions[i], range.end - range.start);
        at = range.end;
    }
}

int pack_take(struct cursor *in, struct range_pack *pack)
{
    uint64_t at = 0;

    for (uint64_t count = cursor_varint(in); count && !in->failed; count--) {
        uint64_t gap = cursor_varint(in), size = cursor_varint(in);
        const uint8_t *bytes = cursor_take(in, size);
        in->failed |= !size || gap > INT64_MAX - at || size > INT64_MAX - at - gap;
        if (in->failed)
            break;
        uint8_t *room = pack_extend(pack, (struct byte_range){at + gap, at + gap + size});
        if (!room)
            return fail_memory();
        memcpy(room, bytes, size);
        at += gap + size;
    }
    return in->failed ? fail(-EDAMAGED, "it is malformed") : 0;
}

void pack_free(struct range_pack *pack)
{
    ranges_free(&pack->ranges);
    free(pack->positions);
    buffer_free(&pack->bytes);
    *pack = (struct range_pack){0};
}

int frame_put(struct buffer *out, const struct buffer *plain)
{
    size_t room = ZSTD_compressBound(plain->size), size = 0;

    if (plain->size > PACKED_MAX)
        return fail(-EFBIG, "the archive has too many segments; compact it");
    uint8_t *frame = buffer_extend(out, room);
    ZSTD_CCtx *context = frame && !plain->failed ? ZSTD_createCCtx() : NULL;
    if (context) {
        ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
        size = ZSTD_compress2(context, frame, room, plain->data, plain->size);
    }
    ZSTD_freeCCtx(context);
    if (!size || ZSTD_isError(size))
        return fail_memory();
    out->size -= room - size;
    return 0;
}

int frame_take(struct cursor in, struct buffer *plain)
{
    unsigned long long size = ZSTD_getFrameContentSize(in.data, in.left);

    if (!size || size > PACKED_MAX)
        return fail(-EDAMAGED, "it is malformed");
    uint8_t *room = buffer_extend(plain, size);
    if (!room)
        return fail_memory();
    return ZSTD_decompress(room, size, in.data, in.left) == size
               ? 0
               : fail(-EDAMAGED, "it fails its checksum");
}
