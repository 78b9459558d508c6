#include "thin/edits.h"

#include "base/buffer.h"
#include "base/error.h"
#include "base/hash.h"
#include "codec/floats.h"
#include "formats/zip/checksums.h"

#define BLOCK MIB

int edits_add(struct edit_list *edits, struct edit edit)
{
    return ARRAY_APPEND(edits->all, edits->count, edits->capacity, edit);
}

static int edit_compare(const void *a, const void *b)
{
    return compare_u64(((const struct edit *)a)->start, ((const struct edit *)b)->start);
}

bool edits_settle(struct edit_list *edits)
{
    size_t kept = 0;
    bool lost = false;

    if (edits->count)
        qsort(edits->all, edits->count, sizeof *edits->all, edit_compare);
    for (size_t i = 0; i < edits->count;) {
        struct edit joined = edits->all[i++];
        bool alike = true;
        for (; i < edits->count && edits->all[i].start < joined.end; i++) {
            alike &= edits->all[i].kind == joined.kind && edits->all[i].element == joined.element;
            joined.end = max_u64(joined.end, edits->all[i].end);
        }
        lost |= !alike;
        if (alike && joined.kind != EDIT_NONE)
            edits->all[kept++] = joined;
    }
    edits->count = kept;
    return lost;
}

size_t edits_find(const struct edit_list *edits, uint64_t offset)
{
    return ARRAY_SEARCH(edits->all, edits->count, end, offset + 1);
}

/* ---- Rounding ---- */

static unsigned edit_bits_cleared(const struct edit *edit)
{
    return mapping_of(edit->element).mantissa -
           (edit->kind == EDIT_MOMENTS ? MOMENT_BITS : WEIGHT_BITS);
}

double edit_share_cleared(const struct edit *edit)
{
    return edit->kind == EDIT_BLANK
               ? 1
               : edit_bits_cleared(edit) / (8.0 * mapping_of(edit->element).width);
}

/* Rounds to the nearest, and a tie to even, so a second time changes nothing. NaNs and infinities
 * stay, and no finite number becomes infinite. A subnormal moment stays, as it could become zero.
 */
__attribute__((always_inline)) static inline void
floats_round(const struct edit *edit, unsigned bytes, uint8_t *data, size_t size)
{
    const unsigned cleared = edit_bits_cleared(edit);
    const uint64_t low = (UINT64_C(1) << cleared) - 1;
    const uint64_t exponent =
        (UINT64_C(1) << (8 * bytes - 1)) - (UINT64_C(1) << mapping_of(edit->element).mantissa);
    const bool spares_subnormals = edit->kind == EDIT_MOMENTS;

    for (uint8_t *at = data; at < data + size; at += bytes) {
        uint64_t bits = 0;
        memcpy(&bits, at, bytes);
        bits = le64toh(bits);
        if ((bits & exponent) == exponent || (spares_subnormals && !(bits & exponent)))
            continue;
        uint64_t rounded = (bits + low / 2 + (bits >> cleared & 1)) & ~low;
        bits = htole64((rounded & exponent) == exponent ? bits & ~low : rounded);
        memcpy(at, &bits, bytes);
    }
}

static void edit_make(const struct edit *edit, uint8_t *data, size_t size)
{
    if (edit->kind == EDIT_BLANK)
        memset(data, UINT8_MAX, size);
    else if (edit->kind == EDIT_CHECKSUM)
        store_le32(data, edit->crc);
    else if (edit->element == ELEMENT_F64)
        floats_round(edit, 8, data, size);
    else if (edit->element == ELEMENT_F32)
        floats_round(edit, 4, data, size);
    else
        floats_round(edit, 2, data, size);
}

/* ---- Reading ---- */

int edits_read(const struct edit_list *edits, const struct byte_source *source, uint64_t start,
               uint64_t end, edited_sink *sink, void *context)
{
    uint8_t *block = malloc(min_u64(BLOCK, end - start + 1));
    int error = block ? 0 : fail_memory();

    /* A block lies within one edit or none, and starts at an element. */
    for (uint64_t at = start, size; at < end && !error; at += size) {
        size_t next = edits_find(edits, at);
        const struct edit *edit = next < edits->count ? &edits->all[next] : NULL;
        bool edited = edit && edit->start <= at;
        assert(!edited || (edit->start >= start && edit->end <= end));
        size = min_u64(min_u64(BLOCK, end - at),
                       edit ? (edited ? edit->end : edit->start) - at : UINT64_MAX);
        if (!edited || edit->kind != EDIT_BLANK)
            error = source->read(source->context, block, size, at, end);
        if (!error && edited)
            edit_make(edit, block, size);
        if (!error)
            error = sink(context, block, size);
    }
    free(block);
    return error;
}

/* ---- The CRCs of a zip ---- */

struct zip_mending {
    const struct edit_list *edits;
    const struct byte_source *source;
    struct edit_list checksums;
    uint64_t covered; /* Bytes of edits that lie in stored members. */
};

int edited_crc_add(void *crc, const uint8_t *data, size_t size)
{
    *(uint32_t *)crc = hash_crc(*(uint32_t *)crc, data, size);
    return 0;
}

/* torch may have been told to leave the CRCs zero, and so may a conversion. */
static int member_mend(void *context, const struct zip_checksum *member)
{
    struct zip_mending *mending = context;
    const struct edit_list *edits = mending->edits;
    uint64_t end = member->data + member->size, edited = 0;
    uint32_t crc = 0;

    for (size_t i = edits_find(edits, member->data); i < edits->count && edits->all[i].start < end;
         i++) {
        if (edits->all[i].start < member->data || edits->all[i].end > end)
            return fail(-ENOTSUP, "a tensor of it is not within one zip member");
        edited += edits->all[i].end - edits->all[i].start;
    }
    if (!member->stored || (member->crc && !edited))
        return 0;
    mending->covered += edited;
    int error = edits_read(edits, mending->source, member->data, end, edited_crc_add, &crc);
    for (const uint64_t *at = member->places; at < member->places + member->place_count && !error;
         at++)
        error = edits_add(&mending->checksums,
                          (struct edit){*at, *at + sizeof crc, EDIT_CHECKSUM, .crc = crc});
    return error;
}

int edits_mend_zip(struct edit_list *edits, const struct byte_source *source, uint64_t offset,
                   uint64_t size)
{
    struct zip_mending mending = {edits, .source = source};
    int error = zip_each_checksum(source, offset, size, member_mend, &mending);

    for (size_t i = 0; i < edits->count; i++)
        mending.covered -= edits->all[i].end - edits->all[i].start;
    for (size_t i = 0; i < mending.checksums.count && !error; i++)
        error = edits_add(edits, mending.checksums.all[i]);
    free(mending.checksums.all);
    size_t count = edits->count;
    edits_settle(edits);
    if (!error && (mending.covered || edits->count != count))
        return fail(-ENOTSUP, "its zip members overlap, or its directory lacks some");
    return error;
}
