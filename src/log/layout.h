/* The fixed parts of an archive, as epochfs(5) specifies them. All numbers are little-endian. */
#pragma once

#include "base/util.h"

#define ARCHIVE_MAGIC "\211epochfs"
#define RECORD_MAGIC UINT32_C(0xe9f5c0d3)

enum {
    ARCHIVE_VERSION = 1,
    HEADER_COPY_AT = 4096,
    FIRST_RECORD_AT = 4160,
    RECORD_ALIGN = 8,
    PAYLOAD_MAX = 2 << 20,
    PART_SIZE = 1 << 20,
};

struct disk_header {
    char magic[8];
    uint32_t version;
    uint32_t reserved;
    uint64_t compatible;   /* An unknown bit here forbids writing. */
    uint64_t incompatible; /* An unknown bit here forbids reading too. */
    uint64_t salt;
    uint64_t created; /* Nanoseconds since 1970. */
    uint64_t unused;
    uint64_t checksum; /* XXH3-64 of the bytes before. */
};
static_assert(sizeof(struct disk_header) == FIRST_RECORD_AT - HEADER_COPY_AT, "header size");

enum record_type {
    RECORD_CHUNK = 1,
    RECORD_MANIFEST = 2,
    RECORD_COMMIT = 3,
    RECORD_INDEX = 4,
    RECORD_PART = 5, /* The front of a manifest, commit, index or freed list that is too long. */
    RECORD_FREED = 6,
    RECORD_MAY_SKIP = 0x80, /* A reader passes over an unknown type that has this bit. */
    /* The area of a parity group. */
    RECORD_DESCRIPTOR = RECORD_MAY_SKIP | 7,
    RECORD_PIECE = RECORD_MAY_SKIP | 8,
    RECORD_AREA_END = RECORD_MAY_SKIP | 9,
};

struct disk_record {
    uint32_t magic;
    uint32_t type_and_size; /* The type in the low byte, the payload's size above. */
    uint64_t last_commit;   /* Offset of the last commit before this record, or 0. */
    uint64_t payload_sum;   /* XXH3-64 of the payload. */
    /* XXH3-64 of the bytes before, seeded with this record's offset, XOR the salt. Stored content
     * cannot pass for a record, and any two records give the salt back if both headers are lost. */
    uint64_t checksum;
};
static_assert(sizeof(struct disk_record) == 32, "record header size");

enum commit_field {
    COMMIT_SEQUENCE = 1,
    COMMIT_TIME = 2,
    COMMIT_PARENT = 3,
    COMMIT_SYNCED = 4,
    COMMIT_CHANGES = 5,
    COMMIT_INDEX = 6,
    COMMIT_FREED = 7,
    COMMIT_ABANDONED = 8,
    COMMIT_PARITY = 9,
    COMMIT_EXEMPT = 10,
    COMMIT_WRITERS = 11,
};

enum group_field {
    GROUP_START = 1,
    GROUP_PERCENT = 2,
    GROUP_COLUMNS = 3,
    GROUP_PIECES = 4,
    GROUP_SHARD = 5,
    GROUP_COVERED = 6,
    GROUP_PARENT = 7,
    GROUP_KEPT = 8,
    GROUP_OWED = 9,
};

enum manifest_field {
    MANIFEST_SIZE = 1,
    MANIFEST_PARENT = 2,
    MANIFEST_KEPT = 3,
    MANIFEST_SPANS_KEPT = 4,
    MANIFEST_CHUNKS = 5,
    MANIFEST_EXTENTS = 6,
    MANIFEST_SPANS = 7,
    MANIFEST_OVERLAP = 8,
    MANIFEST_BASES = 9,
    MANIFEST_NOTES = 10,
};

enum change_type {
    CHANGE_INODE = 1,       /* ID, attributes and state. */
    CHANGE_PATH = 2,        /* ID, PARENT, NAME, INO, NUMBER, NEXT. */
    CHANGE_VERSION = 3,     /* ID, NUMBER, attributes and state. CTIME is when it was retired. */
    CHANGE_FORGET = 4,      /* ID, NUMBER. */
    CHANGE_MOVE = 5,        /* ID, PARENT, NAME. */
    CHANGE_SWAP = 6,        /* ID, and the other path as NEXT. */
    CHANGE_COUNTERS = 7,    /* The first unused path as ID, and inode as INO. */
    CHANGE_FEATURE = 8,     /* NAME, READABLE. */
    CHANGE_MAY_SKIP = 0x80, /* A reader passes over an unknown type that has this bit. */
    CHANGE_SETTING = CHANGE_MAY_SKIP | 9, /* Which one as ID, and VALUE. */
};

enum change_field {
    FIELD_ID = 1,
    FIELD_PARENT = 2,
    FIELD_NAME = 3,
    FIELD_INO = 4,
    FIELD_NUMBER = 5,
    FIELD_NEXT = 6,
    /* Attributes. */
    FIELD_MODE = 7,
    FIELD_UID = 8,
    FIELD_GID = 9,
    FIELD_ATIME = 10,
    FIELD_MTIME = 11,
    FIELD_CTIME = 12,
    /* State. */
    FIELD_SIZE = 13,
    FIELD_HOLES = 14,
    FIELD_CHECKPOINTS = 15,
    FIELD_INCOMPLETE = 16,
    FIELD_MANIFEST = 17,
    FIELD_SOURCE = 18,
    FIELD_TAIL = 19,
    FIELD_TAIL_KEPT = 20,
    FIELD_TAIL_SUM = 21,
    FIELD_CONTINUES = 22, /* The inode's old bytes are all still there. */
    FIELD_READABLE = 23,  /* A program that does not know this feature may still read. */
    FIELD_VALUE = 24,
    FIELD_THINNED = 25, /* Of the state. */
};
