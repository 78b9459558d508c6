/* Putting bytes into the chunks that a chunker is filling. */
#include "content/chunker.h"

enum { STEP = 64 << 10 };

void piece_seal(struct chunk **piece)
{
    if (*piece && (*piece)->info.size)
        chunk_submit(*piece);
    chunk_unref(*piece);
    *piece = NULL;
}

enum element piece_element(enum element element, uint64_t start)
{
    return start % sizeof(double) ? ELEMENT_BYTES : element;
}

int piece_add(struct chunker *chunker, struct chunk **piece, const uint8_t *data, size_t size,
              uint64_t offset)
{
    enum element element = ELEMENT_BYTES;

    for (;;) {
        int error = *piece ? 0 : chunk_new(chunker->content->store, element, 0, 0, piece);
        if (error)
            return error;
        size_t skip = (*piece)->info.size;
        error = chunk_fill(*piece, data, size);
        if (!error) {
            error = content_put(chunker->content, offset, size, *piece, skip);
            chunk_filled(*piece);
        }
        if (error != -EAGAIN)
            return error;
        element = piece_element((*piece)->info.element, skip);
        piece_seal(piece);
    }
}

const uint8_t *bytes_or_zeros(const uint8_t *data, size_t *size)
{
    static const uint8_t zeros[STEP];

    if (!data)
        *size = min_u64(*size, sizeof zeros);
    return data ? data : zeros;
}

int range_move(struct chunker *chunker, uint64_t from, uint64_t to, piece_sink *sink)
{
    uint8_t *block = from < to ? malloc(min_u64(to - from, STEP)) : NULL;
    int error = block || from >= to ? 0 : fail_memory();

    for (size_t size; from < to && !error; from += size) {
        size = min_u64(to - from, STEP);
        ssize_t count = content_read(chunker->content, block, size, from);
        if (count >= 0)
            memset(block + count, 0, size - (size_t)count); /* A hole that the file ends with. */
        error = count < 0 ? (int)count : sink(chunker, block, size, from);
    }
    free(block);
    return error;
}
