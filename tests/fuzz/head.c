/* The head of an archive in a bucket, and its packs. The input is tried as it is, and as what a
 * sound frame holds, since no mutation would get past the checksum. */
#include "remote/head.h"
#include "io/io.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void pack_check(const struct range_pack *pack)
{
    uint8_t bytes[64];

    for (size_t i = 0; i < pack->ranges.count; i++) {
        struct byte_range range = pack->ranges.items[i];
        require(pack_read(pack, bytes, sizeof bytes, range.start) ==
                min_u64(sizeof bytes, range.end - range.start));
        require(pack_read(pack, bytes, sizeof bytes, range.end - 1) == 1);
    }
}

/* What is accepted must be found, and be accepted again once a writer has taken it over. */
static void head_try(struct cursor bytes)
{
    struct head head = {0}, again = {0};
    struct buffer out = {0};

    if (head_starts(bytes) && !head_take(bytes, &head)) {
        pack_check(&head.pack);
        for (size_t i = 0; i < head.part_count; i++) {
            const struct segment_part *part = &head.parts[i];
            require(head_find(&head, part->offset) == i);
            require(head_find(&head, part->offset + part->size - 1) == i);
            require(part->position + part->size <= part->segment.size);
        }
        require(!head_clip(&head, head.size, 0) && !head_put(&out, &head));
        require(!head_take(cursor_over(out.data, out.size), &again));
        require(again.size == head.size && again.part_count == head.part_count);
    }
    head_free(&head);
    head_free(&again);
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer body = {0}, framed = {0};
    struct cursor in = cursor_over(data, size);
    struct range_pack pack = {0};

    head_try(in);
    if (!pack_take(&in, &pack))
        pack_check(&pack);
    buffer_put(&body, data, size);
    buffer_put(&framed, IO_HEAD_MAGIC, sizeof IO_HEAD_MAGIC - 1);
    buffer_u32(&framed, 1);
    require(!frame_put(&framed, &body));
    head_try(cursor_over(framed.data, framed.size));
    pack_free(&pack);
    buffer_free(&body);
    buffer_free(&framed);
    return 0;
}
