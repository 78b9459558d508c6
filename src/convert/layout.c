#include "convert/layout.h"

void layout_add_elements(struct file_layout *layout, const struct elements *elements)
{
    uint64_t size = elements_size(elements);
    struct layout_piece piece = {layout_size(layout) + size, size, layout->text.size, *elements};

    if (size && ARRAY_APPEND(layout->pieces, layout->piece_count, layout->piece_capacity, piece))
        layout->text.failed = true;
    else
        layout->pieces_size += size;
}

void layout_append(struct file_layout *layout, const struct file_layout *other)
{
    size_t done = 0;

    assert(!other->checksum_count);
    for (size_t i = 0; i <= other->piece_count; i++) {
        size_t end = i < other->piece_count ? other->pieces[i].text_before : other->text.size;

        if (end > done)
            buffer_put(&layout->text, other->text.data + done, end - done);
        if (i < other->piece_count)
            layout_add_elements(layout, &other->pieces[i].elements);
        done = end;
    }
    layout->text.failed |= other->text.failed;
}

void layout_add_checksum(struct file_layout *layout, uint64_t offset, uint64_t size,
                         size_t original)
{
    buffer_u32(&layout->text, 0);
    struct layout_checksum checksum = {
        .end = layout_size(layout), .offset = offset, .size = size, .original = original};
    if (ARRAY_APPEND(layout->checksums, layout->checksum_count, layout->checksum_capacity,
                     checksum))
        layout->text.failed = true;
}

void layout_free(struct file_layout *layout)
{
    buffer_free(&layout->text);
    free(layout->pieces);
    free(layout->checksums);
    *layout = (struct file_layout){0};
}
