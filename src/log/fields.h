/* References to records, ranges, and tagged fields: the parts of the format that can grow. */
#pragma once

#include "base/ranges.h"

/* After a power loss an offset can be used again, so a reference also has the low bits of the
 * target's payload checksum. Offset 0 refers to nothing. */
struct ref {
    uint64_t offset;
    uint32_t tag;
};

static inline bool ref_equal(struct ref a, struct ref b)
{
    return a.offset == b.offset && a.tag == b.tag;
}

void ref_put(struct buffer *out, struct ref ref);
struct ref ref_take(struct cursor *in);

void ranges_put(struct buffer *out, const struct ranges *ranges);
/* Reads all of `in` as ranges, which must end by `limit`. */
int ranges_take(struct cursor in, uint64_t limit, struct ranges *ranges);

enum { FIELD_TAGS = 26 }; /* Tags from here on belong to later versions, and are passed over. */

struct fields {
    uint32_t present;
    uint64_t number[FIELD_TAGS]; /* The value, or the size of the bytes. */
    const uint8_t *bytes[FIELD_TAGS];
};

void field_put(struct buffer *out, unsigned tag, uint64_t value);
void field_put_bytes(struct buffer *out, unsigned tag, const void *data, size_t size);
/* Puts nothing for a reference to nothing. */
void field_put_ref(struct buffer *out, unsigned tag, struct ref ref);
void field_put_ranges(struct buffer *out, unsigned tag, const struct ranges *ranges);

/* Returns false if the bytes are not a run of fields. */
bool fields_parse(struct cursor in, struct fields *fields);

static inline bool field_has(const struct fields *fields, unsigned tag)
{
    return fields->present >> tag & 1;
}

/* A field that is missing, or of the other kind, reads as 0, no bytes, or no reference. */
uint64_t field_number(const struct fields *fields, unsigned tag);
struct cursor field_bytes(const struct fields *fields, unsigned tag);
struct ref field_ref(const struct fields *fields, unsigned tag);
