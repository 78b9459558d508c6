/* Finding records by their headers, where no reference leads to them. */
#include "log/private.h"

enum { HEADER_SIZE = sizeof(struct disk_record) };

/* Looks for a header that starts in the `size` bytes at `offset`. */
static int scan_block(struct log *log, uint64_t offset, size_t size, bool last,
                      struct record *record)
{
    uint8_t block[SCAN_BLOCK + HEADER_SIZE];
    struct record found;
    int result = -ENOENT;

    int64_t lost = bytes_read_around(log, block, size + HEADER_SIZE, offset);
    if (lost < 0)
        return (int)lost;
    if (lost && offset + size > log->unreadable_end)
        log->unreadable_end = offset + size;
    for (size_t i = 0; i < size; i += RECORD_ALIGN) {
        if ((last || result) && record_parse(log, block + i, offset + i, &found)) {
            *record = found;
            result = 0;
        }
    }
    return result;
}

int log_scan_forward(struct log *log, uint64_t from, uint64_t to, struct record *record)
{
    int error = -ENOENT;

    for (from = round_up(from, RECORD_ALIGN); from < to && error == -ENOENT; from += SCAN_BLOCK)
        error = scan_block(log, from, min_u64(SCAN_BLOCK, to - from), false, record);
    return error;
}

int log_scan_back(struct log *log, uint64_t from, uint64_t to, struct record *record)
{
    int error = -ENOENT;

    from = round_up(from, RECORD_ALIGN);
    while (to > from && error == -ENOENT) {
        uint64_t start = round_up(to - min_u64(SCAN_BLOCK, to - from), RECORD_ALIGN);
        error = scan_block(log, start, to - start, true, record);
        to = start;
    }
    return error;
}
