/* Reading records, and checking them. */
#include "base/hash.h"
#include "log/private.h"

enum { HEADER_SIZE = sizeof(struct disk_record), PEEK_MAX = 256 };

uint64_t record_checksum(const struct disk_record *header, uint64_t offset)
{
    return hash_64(header, offsetof(struct disk_record, checksum), offset);
}

struct disk_record record_header(const struct log *log, const struct record *record)
{
    struct disk_record header = {
        .magic = htole32(RECORD_MAGIC),
        .type_and_size = htole32((uint32_t)record->size << 8 | record->type),
        .last_commit = htole64(record->last_commit),
        .payload_sum = htole64(record->payload_sum),
    };

    header.checksum = htole64(record_checksum(&header, record->offset) ^ log->salt);
    return header;
}

bool record_parse(const struct log *log, const uint8_t *bytes, uint64_t offset,
                  struct record *record)
{
    struct disk_record header;

    if (load_le32(bytes) != RECORD_MAGIC)
        return false;
    memcpy(&header, bytes, sizeof header);
    size_t size = le32toh(header.type_and_size) >> 8;
    *record = (struct record){
        .offset = offset,
        .end = offset + record_length(size),
        .type = le32toh(header.type_and_size) & 0xff,
        .size = size,
        .last_commit = le64toh(header.last_commit),
        .payload_sum = le64toh(header.payload_sum),
    };
    return (le64toh(header.checksum) ^ log->salt) == record_checksum(&header, offset) &&
           size <= PAYLOAD_MAX && record->last_commit < offset;
}

static int damaged(const struct log *log, uint64_t offset, const char *what)
{
    return fail(-EDAMAGED, "%s: the record at offset %" PRIu64 " %s; run `epochfs verify`",
                log->path, offset, what);
}

/* Reads up to `size` bytes, and goes on until it has `least` or the file ends. */
static ssize_t read_some(struct log *log, uint8_t *data, size_t least, size_t size, uint64_t offset)
{
    size_t done = 0;

    while (done < least && offset < INT64_MAX - size) {
        ssize_t count = log->io->read(log->file, data + done, size - done, offset + done);
        /* A store that is away has lost nothing. */
        bool is_damage = log->options.salvage && (!log->io->remote || count == -EIO);
        if (count < 0)
            return fail(is_damage ? -EDAMAGED : count, "cannot read %s at offset %" PRIu64 ": %s",
                        log->path, offset + done, io_reason(log->io, count));
        if (!count)
            break;
        done += (size_t)count;
    }
    return (ssize_t)done;
}

static ssize_t read_most(struct log *log, uint8_t *data, size_t size, uint64_t offset)
{
    return read_some(log, data, size, size, offset);
}

int log_read_bytes(struct log *log, void *data, size_t size, uint64_t offset)
{
    ssize_t count = read_most(log, data, size, offset);

    if (count < 0)
        return (int)count;
    if ((size_t)count < size)
        return fail(-EDAMAGED, "%s ends before offset %" PRIu64 "; run `epochfs verify`", log->path,
                    offset + size);
    return 0;
}

int64_t bytes_read_around(struct log *log, uint8_t *data, size_t size, uint64_t offset)
{
    ssize_t count = read_most(log, data, size, offset);
    int64_t lost = 0;

    if (count >= 0)
        memset(data + count, 0, size - (size_t)count);
    if (!is_lost((int)count))
        return count < 0 ? count : 0;
    for (size_t at = 0, step; at < size; at += step) {
        step = min_u64(size - at, IO_ALIGN - (offset + at) % IO_ALIGN);
        memset(data + at, 0, step);
        count = read_most(log, data + at, step, offset + at);
        if (count < 0 && !is_lost((int)count))
            return count;
        lost += count < 0 ? (int64_t)step : 0;
    }
    return lost;
}

/* Reads the header and what follows, up to `size` bytes in all, and returns how many. It asks for
 * no more once it has the whole record, since the next bytes may be far away. */
static ssize_t read_front(struct log *log, uint8_t *data, size_t size, uint64_t offset,
                          struct record *record)
{
    ssize_t count = read_some(log, data, HEADER_SIZE, size, offset);

    if (count >= 0 && (count < HEADER_SIZE || !record_parse(log, data, offset, record)))
        return damaged(log, offset, "has a damaged header");
    size_t wanted = count < 0 ? 0 : min_u64(size, record->end - offset);
    if (count < 0 || (size_t)count >= wanted)
        return count;
    ssize_t more = read_most(log, data + count, wanted - (size_t)count, offset + (size_t)count);
    return more < 0 ? more : count + more;
}

static int scratch_reserve(struct buffer *scratch, size_t size)
{
    return array_reserve(&scratch->data, &scratch->capacity, size + RECORD_SLACK, 1);
}

struct log_bytes log_read_range(struct log *log, struct byte_range range, uint8_t *room)
{
    /* In whole blocks, a large read may pass by the page cache. */
    if (range.end - range.start >= IO_LARGE) {
        range =
            (struct byte_range){range.start / IO_ALIGN * IO_ALIGN, round_up(range.end, IO_ALIGN)};
        room += -(uintptr_t)room % IO_ALIGN;
    }
    ssize_t count = read_most(log, room, range.end - range.start, range.start);
    return (struct log_bytes){range.start, count < 0 ? 0 : (size_t)count, room};
}

/* Returns where the record at `offset` starts, if all of it is there under a sound header. */
static const uint8_t *record_in(const struct log *log, const struct log_bytes *bytes,
                                uint64_t offset, struct record *record)
{
    uint64_t skip = offset - bytes->offset;
    bool whole = skip < bytes->size && bytes->size - skip >= HEADER_SIZE &&
                 record_parse(log, bytes->data + skip, offset, record) &&
                 record->end - offset <= bytes->size - skip;

    return whole ? bytes->data + skip : NULL;
}

/* Reads a large record whose length was guessed right. Returns where in `scratch` it starts, or
 * NULL to leave the reading, or the error message, to read_plain(). */
static const uint8_t *read_large(struct log *log, uint64_t offset, size_t length,
                                 struct buffer *scratch, struct record *record)
{
    if (length < IO_LARGE || offset > INT64_MAX ||
        scratch_reserve(scratch, length + LOG_BYTES_EXTRA))
        return NULL;
    struct log_bytes bytes =
        log_read_range(log, (struct byte_range){offset, offset + length}, scratch->data);
    return record_in(log, &bytes, offset, record);
}

/* Reads a record to the start of `scratch`. */
static int read_plain(struct log *log, uint64_t offset, size_t length, struct buffer *scratch,
                      struct record *record)
{
    int error = scratch_reserve(scratch, length);
    if (error)
        return error;
    ssize_t count = read_front(log, scratch->data, length, offset, record);
    if (count < 0)
        return (int)count;
    length = record_length(record->size);
    if ((size_t)count >= length)
        return 0;
    error = scratch_reserve(scratch, length);
    return error ? error
                 : log_read_bytes(log, scratch->data + count, length - (size_t)count,
                                  offset + (size_t)count);
}

/* Checks the payload and the padding of the record at `bytes`. */
static int payload_check(struct log *log, const uint8_t *bytes, const struct record *record,
                         struct cursor *payload)
{
    *payload = cursor_over(bytes + HEADER_SIZE, record->size);
    if (!all_zero(payload->data + record->size,
                  record_length(record->size) - HEADER_SIZE - record->size))
        return damaged(log, record->offset, "has damaged padding");
    if (hash_64(payload->data, payload->left, 0) != record->payload_sum)
        return damaged(log, record->offset, "fails its checksum");
    return 0;
}

int record_read(struct log *log, uint64_t offset, size_t guess, struct buffer *scratch,
                struct record *record, struct cursor *payload)
{
    size_t length = record_length(min_u64(guess, PAYLOAD_MAX));
    const uint8_t *bytes = read_large(log, offset, length, scratch, record);

    int error = bytes ? 0 : read_plain(log, offset, length, scratch, record);
    return error ? error : payload_check(log, bytes ? bytes : scratch->data, record, payload);
}

/* Reads `size` bytes to the start of `scratch`. Returns 1 if parity has changed them. */
static int read_mended(struct log *log, uint64_t offset, size_t size, struct buffer *scratch)
{
    int64_t result = scratch_reserve(scratch, size);

    if (!result)
        result = bytes_read_around(log, scratch->data, size, offset);
    if (result < 0)
        return (int)result;
    uint64_t sum = hash_64(scratch->data, size, 0);
    int mended = parity_mend(log, scratch->data, size, offset);
    return mended < 0 ? mended
                      : mended & MEND_REBUILT && (result || sum != hash_64(scratch->data, size, 0));
}

/* Tries parity after reading a record gave `error`, which stands if that does not help. A read
 * that failed only for what lies next to the record succeeds too. */
static int record_mend(struct log *log, uint64_t offset, struct buffer *scratch,
                       struct record *record, struct cursor *payload, int error)
{
    struct failure failure = {0};

    if (!is_lost(error) || !log->parity.newest)
        return error;
    failure_keep(&failure, error);
    int result = read_mended(log, offset, HEADER_SIZE, scratch);
    if (result >= 0)
        result = record_parse(log, scratch->data, offset, record)
                     ? read_mended(log, offset, record->end - offset, scratch)
                     : -EDAMAGED;
    if (result < 0 && !is_lost(result))
        return result;
    if (result < 0 || payload_check(log, scratch->data, record, payload))
        return failure_raise(&failure);
    return result ? parity_note_mended(log, offset, record->end) : 0;
}

int log_read_at(struct log *log, uint64_t offset, size_t guess, struct buffer *scratch,
                struct record *record, struct cursor *payload)
{
    int error = record_read(log, offset, guess, scratch, record, payload);

    if (!error || log_is_freed(log, offset))
        return error;
    return record_mend(log, offset, scratch, record, payload, error);
}

/* Gives -ESTALE in place of the result of a read if the record is freed. That is looked up after
 * the read, so that one freed meanwhile is not taken for damage. */
static int freed_check(struct log *log, struct ref ref, enum record_type type, int error)
{
    bool is_content = type == RECORD_CHUNK || type == RECORD_MANIFEST;

    if (log_is_freed(log, ref.offset) ||
        (error == -EDAMAGED && is_content && freed_lately(log, ref.offset)))
        return fail(-ESTALE, "%s: this content was pruned", log->path);
    return error;
}

static int target_check(struct log *log, struct ref ref, enum record_type type,
                        const struct record *record)
{
    if (record->type != type || (uint32_t)record->payload_sum != ref.tag)
        return damaged(log, ref.offset, "is not the one referred to");
    return 0;
}

int log_read(struct log *log, struct ref ref, enum record_type type, size_t guess,
             struct buffer *scratch, struct cursor *payload)
{
    struct record record = {0};

    int error = record_read(log, ref.offset, guess, scratch, &record, payload);
    error =
        record_mend(log, ref.offset, scratch, &record, payload, freed_check(log, ref, type, error));
    return error ? error : target_check(log, ref, type, &record);
}

bool log_find_in(struct log *log, const struct log_bytes *bytes, struct ref ref,
                 enum record_type type, struct cursor *payload)
{
    struct record record;
    const uint8_t *start = record_in(log, bytes, ref.offset, &record);

    if (!start || target_check(log, ref, type, &record) || log_is_freed(log, ref.offset))
        return false;
    *payload = cursor_over(start + HEADER_SIZE, record.size);
    return true;
}

int log_peek(struct log *log, struct ref ref, enum record_type type, struct record *record,
             void *data, size_t size)
{
    uint8_t front[HEADER_SIZE + PEEK_MAX] = {0};
    struct buffer scratch = {0};
    struct cursor payload = {0};

    size = min_u64(size, PEEK_MAX);
    ssize_t count = read_front(log, front, HEADER_SIZE + size, ref.offset, record);
    memcpy(data, front + HEADER_SIZE, size);
    int error = freed_check(log, ref, type, count < 0 ? (int)count : 0);
    error = record_mend(log, ref.offset, &scratch, record, &payload, error);
    if (!error && payload.data)
        memcpy(data, payload.data, min_u64(size, payload.left));
    buffer_free(&scratch);
    return error ? error : target_check(log, ref, type, record);
}

void log_will_read(struct log *log, uint64_t offset, uint64_t size)
{
    log->io->advise(log->file, IO_WILL_READ, offset, size);
}

void log_will_read_after(struct log *log, uint64_t offset, size_t size, uint64_t ahead)
{
    /* The records that follow are probably about as large as this one. */
    if (record_length(size) >= IO_LARGE)
        log->io->advise(log->file, IO_WILL_STREAM, offset, size + ahead);
    else
        log_will_read(log, offset, size + min_u64(ahead, 8 * size));
}

/* Adds the part at `ref`, which must lie in [*from, before): a blob cannot outgrow the file. */
static int blob_add_part(struct log *log, struct ref ref, uint64_t *from, uint64_t before,
                         struct buffer *scratch, struct buffer *out)
{
    struct cursor part = {0};

    if (ref.offset < *from || ref.offset >= before)
        return damaged(log, before, "lists its parts wrongly");
    int error = log_read(log, ref, RECORD_PART, PART_SIZE, scratch, &part);
    if (!error) {
        buffer_put(out, part.data, part.left);
        *from = ref.offset + record_length(part.left);
    }
    return error;
}

int log_read_blob(struct log *log, struct ref ref, enum record_type type, struct buffer *out,
                  struct ranges *used)
{
    struct buffer last = {0}, scratch = {0};
    struct cursor in = {0};
    uint64_t from = FIRST_RECORD_AT;

    out->size = 0;
    if (type == RECORD_MANIFEST && log->io->remote) /* Its length would take a round trip. */
        log_will_read(log, ref.offset, MANIFEST_USUAL);
    int error = log_read(log, ref, type, GUESS_SMALL, &last, &in);
    if (!error && used)
        error = ranges_add(used, ref.offset, ref.offset + record_length(in.left));
    for (uint64_t parts = error ? 0 : cursor_varint(&in); parts && !error; parts--) {
        struct ref part = ref_take(&in);
        error = blob_add_part(log, part, &from, ref.offset, &scratch, out);
        if (!error && used)
            error = ranges_add(used, part.offset, from);
    }
    if (!error && in.failed)
        error = damaged(log, ref.offset, "is malformed");
    if (!error) {
        buffer_put(out, in.data, in.left);
        error = buffer_status(out);
    }
    buffer_free(&last);
    buffer_free(&scratch);
    return error;
}
