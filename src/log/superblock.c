/* The superblock: the header at the start of an archive, and its copy. */
#include "base/hash.h"
#include "log/private.h"

#include <sys/random.h>

static uint64_t header_checksum(const struct disk_header *header)
{
    return hash_64(header, offsetof(struct disk_header, checksum), 0);
}

static bool header_valid(const struct disk_header *header)
{
    return !memcmp(header->magic, ARCHIVE_MAGIC, sizeof header->magic) &&
           le64toh(header->checksum) == header_checksum(header);
}

static int header_accept(struct log *log, const struct disk_header *header)
{
    uint64_t incompatible = le64toh(header->incompatible), compatible = le64toh(header->compatible);
    char name[32];

    if (le32toh(header->version) != ARCHIVE_VERSION)
        return fail(-EPROTONOSUPPORT,
                    "%s has format version %u, and this epochfs reads version %d; "
                    "install a newer epochfs",
                    log->path, le32toh(header->version), ARCHIVE_VERSION);
    log->salt = le64toh(header->salt);
    log->whole_header = true;
    if (!incompatible && !compatible)
        return 0;
    snprintf(name, sizeof name, "feature bit %d",
             __builtin_ctzll(incompatible ? incompatible : compatible));
    return feature_unknown(log, name, !incompatible);
}

static int not_an_archive(struct log *log)
{
    char start[sizeof IO_HEAD_MAGIC - 1];

    if (!log_read_bytes(log, start, sizeof start, 0) && !memcmp(start, IO_HEAD_MAGIC, sizeof start))
        return fail(-EINVAL,
                    "%s is only the head of an archive in a bucket; get the whole with `epochfs "
                    "sync s3://BUCKET/KEY FILE`",
                    log->path);
    return fail(-EINVAL,
                "%s is not an epochfs archive; name another file, or put this one into an "
                "archive with `epochfs add`",
                log->path);
}

/* A file shorter than the header is a new archive, or an empty one that was cut short. */
static int header_complete(struct log *log, const uint8_t *start, bool may_be_empty)
{
    struct disk_header header = {
        .version = htole32(ARCHIVE_VERSION),
        .created = htole64((uint64_t)clock_ns(CLOCK_REALTIME)),
    };
    uint8_t whole[FIRST_RECORD_AT] = {0};

    memcpy(header.magic, ARCHIVE_MAGIC, sizeof header.magic);
    if (getrandom(&header.salt, sizeof header.salt, 0) != sizeof header.salt)
        return fail(-errno, "cannot get random bytes: %s", error_name(errno));
    memcpy(&header, start, min_u64(log->size, sizeof header));
    header.checksum = htole64(header_checksum(&header));
    memcpy(whole, &header, sizeof header);
    memcpy(whole + HEADER_COPY_AT, &header, sizeof header);
    if (!header_valid(&header) || memcmp(whole, start, log->size) != 0 ||
        (!log->size && !may_be_empty))
        return not_an_archive(log);

    int error = header_accept(log, &header);
    if (error || log->options.mode == IO_READ) {
        log->whole_header = false;
        return error;
    }
    struct iovec rest = {whole + log->size, sizeof whole - log->size};
    error = append_bytes(log, &rest, 1);
    return error ? error : append_sync(log, log->size);
}

/* Whether the power failed before the first sync, so that a block of the header is still zeros. */
static bool creation_torn(const struct log *log, const uint8_t *start, bool has_header)
{
    size_t size = sizeof(struct disk_header);
    bool first = all_zero(start, size), copy = all_zero(start + HEADER_COPY_AT, size);

    return log->size == FIRST_RECORD_AT && all_zero(start + size, HEADER_COPY_AT - size) &&
           (has_header ? first || copy : first && copy && log->options.mode == IO_CREATE);
}

/* Nothing was ever in such a file, so a writer starts it again. */
static int creation_repeat(struct log *log, const uint8_t *start)
{
    if (log->options.mode == IO_READ)
        return 0;
    int error = log->io->writer->unreserve(log->file, 0);
    if (!error)
        error = log->io->writer->sync(log->file);
    if (error)
        return fail(error, "cannot write %s: %s; it holds nothing, so remove it", log->path,
                    error_name(-error));
    log->size = 0;
    return header_complete(log, start, true);
}

/* The salt that makes the bytes at `offset` a record header, if they start like one. */
static bool salt_at(struct log *log, uint64_t offset, uint64_t *salt, uint64_t *next)
{
    struct disk_record header;

    if (log_read_bytes(log, &header, sizeof header, offset) ||
        le32toh(header.magic) != RECORD_MAGIC)
        return false;
    *salt = le64toh(header.checksum) ^ record_checksum(&header, offset);
    *next = offset + record_length(le32toh(header.type_and_size) >> 8);
    return true;
}

/* Takes the salt from the first two records in a row after `from`. */
static int salt_recover(struct log *log, uint64_t from)
{
    uint8_t block[4096];

    for (uint64_t at = from; at < log->size; at += sizeof block) {
        size_t size = min_u64(sizeof block, log->size - at);
        int error = log_read_bytes(log, block, size, at);
        if (error && !is_lost(error))
            return error;
        for (size_t i = 0; !error && i + 4 <= size; i += RECORD_ALIGN) {
            uint64_t next, again;
            if (load_le32(block + i) == RECORD_MAGIC && salt_at(log, at + i, &log->salt, &next) &&
                salt_at(log, next, &again, &next) && again == log->salt) {
                log->whole_header = true;
                return 0;
            }
        }
    }
    return not_an_archive(log);
}

int header_load(struct log *log)
{
    uint8_t start[FIRST_RECORD_AT] = {0};
    struct disk_header first, copy;

    int error = log_read_bytes(log, start, min_u64(log->size, sizeof start), 0);
    if (error && !(log->options.salvage && is_lost(error)))
        return error;
    if (log->size < sizeof start)
        return header_complete(log, start, log->options.mode == IO_CREATE);
    memcpy(&first, start, sizeof first);
    memcpy(&copy, start + HEADER_COPY_AT, sizeof copy);
    if (creation_torn(log, start, header_valid(&first) || header_valid(&copy)))
        return creation_repeat(log, start);
    if (header_valid(&first)) {
        error = header_accept(log, &first);
        /* Whoever wrote it may have died before the sync that must precede all records. */
        bool bare = log->size == FIRST_RECORD_AT && log->options.mode != IO_READ;
        return error || !bare ? error : append_sync(log, log->size);
    }
    if (header_valid(&copy)) {
        warner_say(&log->options.warner,
                   "%s: the header is damaged, so its copy is used; `epochfs repair` or `epochfs "
                   "compact --salvage` makes a sound archive",
                   log->path);
        return header_accept(log, &copy);
    }
    if (log->options.salvage) {
        if (!(error = salt_recover(log, FIRST_RECORD_AT)))
            warner_say(&log->options.warner, "%s: both headers are lost", log->path);
        return error;
    }
    if (memcmp(first.magic, ARCHIVE_MAGIC, sizeof first.magic) != 0)
        return not_an_archive(log);
    if (le32toh(first.version) != ARCHIVE_VERSION && first.version == copy.version)
        return header_accept(log, &first); /* A later version may have another checksum. */
    return fail(-EDAMAGED, "%s: both headers are damaged; try `epochfs compact --salvage`",
                log->path);
}

/* Reads and checks the header with the zeros after it, or its copy, if need be from parity. */
static int header_read(struct log *log, bool copy, struct disk_header *header)
{
    uint8_t bytes[HEADER_COPY_AT] = {0};
    uint64_t offset = copy ? HEADER_COPY_AT : 0;
    size_t size = copy ? sizeof *header : sizeof bytes;

    int64_t lost = bytes_read_around(log, bytes, size, offset);
    for (int tries = 0, mended = lost < 0 ? (int)lost : 0; tries < 2; tries++) {
        if (tries)
            mended = parity_mend(log, bytes, size, offset);
        if (mended < 0)
            return mended;
        memcpy(header, bytes, sizeof *header);
        if (header_valid(header) && le64toh(header->salt) == log->salt &&
            all_zero(bytes + sizeof *header, sizeof bytes - sizeof *header))
            return mended & MEND_REBUILT ? parity_note_mended(log, offset, offset + size) : 0;
    }
    return fail(-EDAMAGED, "%s: a header is damaged", log->path);
}

int header_find(struct log *log, struct disk_header *header)
{
    int error = header_read(log, false, header);

    return is_lost(error) ? header_read(log, true, header) : error;
}

int header_rebuild(struct log *log)
{
    const uint64_t two_records = 2 * record_length(PAYLOAD_MAX) + RECORD_ALIGN;
    struct disk_header header;

    if (log->size <= FIRST_RECORD_AT)
        return -EINVAL;
    /* Only the end is searched: the start may be a long hole, and the file no archive at all. */
    uint64_t from = log->size - min_u64(log->size - FIRST_RECORD_AT, 2 * two_records);
    int error = salt_recover(log, round_up(from, RECORD_ALIGN));
    if (!error)
        error = log_find_head(log);
    if (!error)
        error = header_find(log, &header);
    return error ? error : header_accept(log, &header);
}

int log_check_header(struct log *log, bool copy)
{
    struct disk_header header;

    return log->whole_header ? header_read(log, copy, &header) : 0;
}
