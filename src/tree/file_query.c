/* What a version's manifest can tell without its bytes being read. */
#include "tree/private.h"

int file_span(struct file *file, uint64_t index, struct span *span)
{
    if (index >= file->content->span_count)
        return fail_plain(-ENOENT);
    *span = file->content->spans[index];
    return 0;
}

static uint32_t crc_add_zeros(uint32_t crc, uint64_t size)
{
    uint32_t zeros = hash_crc(0, "", 1);

    for (uint64_t step = 1; step <= size; step *= 2) {
        if (size & step)
            crc = hash_crc_join(crc, zeros, step);
        zeros = hash_crc_join(zeros, zeros, step);
    }
    return crc;
}

static int crc_add(uint32_t *crc, struct chunk_slice slice)
{
    const struct chunk *chunk = slice.chunk;

    if (!chunk) {
        *crc = crc_add_zeros(*crc, slice.length);
        return 0;
    }
    if (chunk->state == CHUNK_STORED && slice.length == chunk->info.size) {
        *crc = hash_crc_join(*crc, chunk->info.crc, slice.length);
        return 0;
    }
    uint8_t *bytes = malloc(slice.length);
    int error = bytes ? chunk_read(slice.chunk, bytes, slice.length, slice.skip) : fail_memory();
    if (!error)
        *crc = hash_crc(*crc, bytes, slice.length);
    free(bytes);
    return error;
}

int file_crc(struct file *file, uint64_t offset, uint64_t size, uint32_t *crc)
{
    int error = 0;

    *crc = 0;
    for (uint64_t done = 0; done < size && !error;) {
        struct chunk_slice slice = content_slice(file->content, offset + done, size - done);
        error = slice.length ? crc_add(crc, slice) : fail(-EINVAL, "the file is shorter than that");
        chunk_unref(slice.chunk);
        done += slice.length;
    }
    return error;
}

static bool slices_match(struct chunk_slice a, struct chunk_slice b)
{
    if (!a.chunk || !b.chunk)
        return a.chunk == b.chunk;
    return a.chunk->state == CHUNK_STORED && b.chunk->state == CHUNK_STORED &&
           a.chunk->store == b.chunk->store && ref_equal(a.chunk->info.ref, b.chunk->info.ref) &&
           a.skip == b.skip;
}

uint64_t file_shared(struct file *a, uint64_t a_offset, struct file *b, uint64_t b_offset,
                     uint64_t size)
{
    uint64_t done = 0;

    for (uint64_t length = 1; length; done += length) {
        struct chunk_slice first = content_slice(a->content, a_offset + done, size - done);
        struct chunk_slice second = content_slice(b->content, b_offset + done, first.length);
        length = slices_match(first, second) ? second.length : 0;
        chunk_unref(first.chunk);
        chunk_unref(second.chunk);
    }
    return done;
}
