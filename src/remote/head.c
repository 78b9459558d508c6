#include "remote/head.h"

#include "base/error.h"
#include "io/io.h"

enum { HEAD_VERSION = 1, MAGIC_SIZE = sizeof IO_HEAD_MAGIC - 1, DIGITS = 16 };

void segment_name(struct segment segment, char name[SEGMENT_NAME_SIZE])
{
    snprintf(name, SEGMENT_NAME_SIZE, "%016" PRIx64 "-%016" PRIx64, segment.start, segment.id);
}

bool segment_parse_name(const char *text, struct segment *segment)
{
    static const char digits[] = "0123456789abcdef";

    if (strspn(text, digits) != DIGITS || text[DIGITS] != '-' ||
        strspn(text + DIGITS + 1, digits) != DIGITS)
        return false;
    *segment = (struct segment){strtoull(text, NULL, 16), strtoull(text + DIGITS + 1, NULL, 16), 0};
    return true;
}

bool head_starts(struct cursor bytes)
{
    return bytes.left >= MAGIC_SIZE && memcmp(bytes.data, IO_HEAD_MAGIC, MAGIC_SIZE) == 0;
}

/* Each is told by how it differs from the one before, so that a long list compresses to little. */
static void segment_put(struct buffer *out, struct segment segment, struct segment *last)
{
    buffer_varint(out, segment.start - last->start);
    buffer_varint(out, segment.id ^ last->id);
    buffer_varint(out, segment.size);
    *last = segment;
}

static struct segment segment_take(struct cursor *in, struct segment *last)
{
    last->start += cursor_varint(in);
    last->id ^= cursor_varint(in);
    last->size = cursor_varint(in);
    return *last;
}

int head_put(struct buffer *out, const struct head *head)
{
    struct buffer body = {0};
    struct segment last = {0};
    uint64_t at = 0;

    buffer_u64(&body, head->log);
    buffer_u64(&body, head->writer);
    buffer_varint(&body, head->sequence);
    buffer_varint(&body, head->size);
    buffer_varint(&body, head->tail);
    buffer_varint(&body, strlen(head->host));
    buffer_put(&body, head->host, strlen(head->host));
    buffer_varint(&body, head->part_count);
    for (size_t i = 0; i < head->part_count; i++) {
        const struct segment_part *part = &head->parts[i];
        buffer_varint(&body, part->offset - at);
        buffer_varint(&body, part->size);
        buffer_varint(&body, part->position);
        segment_put(&body, part->segment, &last);
        at = part->offset + part->size;
    }
    buffer_varint(&body, head->retired_count);
    for (size_t i = 0; i < head->retired_count; i++) {
        segment_put(&body, head->retired[i].segment, &last);
        buffer_varint(&body, head->retired[i].expiry);
    }
    buffer_varint(&body, head->pack_count);
    for (size_t i = 0; i < head->pack_count; i++)
        segment_put(&body, head->packs[i], &last);
    pack_put(&body, &head->pack);
    buffer_put(out, IO_HEAD_MAGIC, MAGIC_SIZE);
    buffer_u32(out, HEAD_VERSION);
    int error = frame_put(out, &body);
    buffer_free(&body);
    return error;
}

static int parts_take(struct cursor *in, struct head *head, struct segment *last)
{
    uint64_t at = 0;
    int error = 0;

    for (uint64_t count = cursor_varint(in); count && !in->failed && !error; count--) {
        uint64_t gap = cursor_varint(in), size = cursor_varint(in), position = cursor_varint(in);
        struct segment_part part = {at + gap, size, position, segment_take(in, last)};
        in->failed |= gap > head->tail - at || !size || size > head->tail - part.offset ||
                      last->size > SEGMENT_MAX || position > last->size ||
                      size > last->size - position;
        error = ARRAY_APPEND(head->parts, head->part_count, head->part_capacity, part);
        at = part.offset + size;
    }
    return error;
}

static int body_take(struct cursor *in, struct head *head)
{
    struct segment last = {0};

    head->log = cursor_u64(in);
    head->writer = cursor_u64(in);
    head->sequence = cursor_varint(in);
    head->size = cursor_varint(in);
    head->tail = cursor_varint(in);
    uint64_t size = cursor_varint(in);
    const uint8_t *host = cursor_take(in, size);
    if (host)
        memcpy(head->host, host, min_u64(size, HOST_NAME_MAX));
    in->failed |= max_u64(head->size, head->tail) > INT64_MAX;
    int error = parts_take(in, head, &last);
    for (uint64_t count = cursor_varint(in); count && !in->failed && !error; count--) {
        struct retired_segment retired = {.segment = segment_take(in, &last)};
        retired.expiry = cursor_varint(in);
        error = ARRAY_APPEND(head->retired, head->retired_count, head->retired_capacity, retired);
    }
    uint64_t packs = cursor_varint(in);
    in->failed |= packs > PACKS_MAX;
    while (head->pack_count < packs && !in->failed)
        head->packs[head->pack_count++] = segment_take(in, &last);
    if (error || (error = pack_take(in, &head->pack)) || head->tail >= head->size)
        return error;
    const struct byte_range *rest = ranges_find(&head->pack.ranges, head->tail);
    return rest && rest->end >= head->size ? 0 : fail(-EDAMAGED, "it lacks the end of the log");
}

int head_take(struct cursor in, struct head *head)
{
    struct buffer body = {0};

    cursor_take(&in, MAGIC_SIZE);
    uint32_t version = cursor_u32(&in);
    if (version != HEAD_VERSION && !in.failed)
        return fail(-EPROTONOSUPPORT,
                    "its head has version %" PRIu32 ", and this epochfs reads version %d; install "
                    "a newer epochfs",
                    version, HEAD_VERSION);
    int error = in.failed ? fail(-EDAMAGED, "it is cut short") : frame_take(in, &body);
    in = cursor_over(body.data, body.size);
    if (!error)
        error = body_take(&in, head);
    buffer_free(&body);
    if (error == -EDAMAGED)
        return fail(error, "its head is damaged, as %s; restore an earlier version of that object",
                    error_text());
    return error;
}

void head_free(struct head *head)
{
    free(head->parts);
    free(head->retired);
    pack_free(&head->pack);
    *head = (struct head){0};
}

size_t head_find(const struct head *head, uint64_t offset)
{
    size_t after = ARRAY_SEARCH(head->parts, head->part_count, offset, offset + 1);

    return after && offset - head->parts[after - 1].offset < head->parts[after - 1].size ? after - 1
                                                                                         : after;
}

int head_retire(struct head *head, struct segment segment, int64_t seconds)
{
    struct retired_segment retired = {segment, (uint64_t)(time(NULL) + seconds),
                                      head->sequence + 1};

    return ARRAY_APPEND(head->retired, head->retired_count, head->retired_capacity, retired);
}

int head_replace(struct head *head, size_t first, size_t count, const struct segment_part *new,
                 size_t new_count, int64_t seconds)
{
    size_t after = head->part_count - first - count;

    int error = array_reserve(&head->parts, &head->part_capacity, first + new_count + after + 1,
                              sizeof *head->parts);
    if (error || (error = array_reserve(&head->retired, &head->retired_capacity,
                                        head->retired_count + count, sizeof *head->retired)))
        return error;
    for (size_t i = first; i < first + count; i++)
        if (!head->parts[i].position)
            head_retire(head, head->parts[i].segment, seconds);
    memmove(head->parts + first + new_count, head->parts + first + count, after * sizeof *new);
    if (new_count)
        memcpy(head->parts + first, new, new_count * sizeof *new);
    head->part_count = first + new_count + after;
    return 0;
}

int head_clip(struct head *head, uint64_t end, int64_t seconds)
{
    size_t first = head_find(head, end);

    if (first < head->part_count && head->parts[first].offset < end) {
        head->parts[first].size = end - head->parts[first].offset;
        first++;
    }
    head->tail = min_u64(head->tail, end);
    return head_replace(head, first, head->part_count - first, NULL, 0, seconds);
}
