/* Manifests: the records that list a content's extents and checkpoints.
 *
 * A manifest keeps the front of its parent and lists what is new, so a change costs what it adds.
 * When the chain is full, its lighter levels are written again as one, like the carry of a counter.
 */
#include "content/content.h"

enum { SPAN_CHECKED = 512, SPAN_MARKS_SHIFT = 10 }; /* In a span's kind, since release 1.1.0. */

struct chunk_table {
    struct chunk **chunks;
    size_t count, capacity;
};

static int malformed(const struct content *content, struct ref ref)
{
    return fail(-EDAMAGED, "%s: the manifest at offset %" PRIu64 " is malformed",
                log_path(store_log(content->store)), ref.offset);
}

static int table_take(struct content *content, struct ref ref, const struct fields *fields,
                      struct chunk_table *table)
{
    struct cursor in = field_bytes(fields, MANIFEST_CHUNKS);
    struct cursor bases = field_bytes(fields, MANIFEST_BASES);

    while (in.left) {
        struct chunk_info info;
        if (!chunk_info_take(&in, &info) || info.ref.offset >= ref.offset)
            return malformed(content, ref);
        if (array_reserve(&table->chunks, &table->capacity, table->count + 1,
                          sizeof(struct chunk *)) ||
            !(table->chunks[table->count] = chunk_stored(content->store, &info)))
            return fail_memory();
        chunk_bases_take(&bases, table->chunks[table->count++]);
    }
    return 0;
}

static int extents_take(struct content *content, const struct manifest_level *level,
                        const struct fields *fields)
{
    struct ref ref = level->ref;
    struct cursor in = field_bytes(fields, MANIFEST_EXTENTS);
    uint64_t at = level->start, size = field_number(fields, MANIFEST_SIZE);
    struct chunk_table table = {0};

    int error = table_take(content, ref, fields, &table);
    while (in.left && !error) {
        uint64_t gap = cursor_varint(&in), length = cursor_varint(&in);
        uint64_t index = cursor_varint(&in), skip = cursor_varint(&in);
        uint64_t room = index < table.count ? table.chunks[index]->info.size : 0;
        if (in.failed || !length || skip >= room || length > room - skip || gap > size - at ||
            length > size - at - gap)
            error = malformed(content, ref);
        else
            error = content_put(content, at + gap, length, table.chunks[index], skip);
        at += gap + length;
    }
    while (table.count)
        chunk_unref(table.chunks[--table.count]);
    free(table.chunks);
    content_resize(content, size);
    return error;
}

static uint64_t spans_end(const struct content *content, size_t count)
{
    return count ? content->spans[count - 1].offset + content->spans[count - 1].length : 0;
}

static int spans_take(struct content *content, struct ref ref, struct cursor in)
{
    uint64_t at = spans_end(content, content->span_count);
    int error = at > content->size ? malformed(content, ref) : 0;

    while (in.left && !error) {
        uint64_t gap = cursor_varint(&in), length = cursor_varint(&in), kind = cursor_varint(&in);
        struct span span = {at + gap,
                            length,
                            (enum format)(kind >> 1 & 0xff),
                            kind & 1,
                            kind & SPAN_CHECKED,
                            kind >> SPAN_MARKS_SHIFT & MARKS_ALL};
        if (in.failed || !length || gap > content->size - at || length > content->size - at - gap)
            return malformed(content, ref);
        error = content_add_span(content, &span);
        at += gap + length;
    }
    return error;
}

static int manifest_apply(struct content *content, struct ref ref, const struct buffer *blob)
{
    struct fields fields;

    fields_parse(cursor_over(blob->data, blob->size), &fields);
    uint64_t kept = field_number(&fields, MANIFEST_KEPT);
    uint64_t overlap = field_number(&fields, MANIFEST_OVERLAP);
    struct manifest_level level = {ref, kept, field_number(&fields, MANIFEST_SPANS_KEPT),
                                   kept - overlap, blob->size};
    uint64_t size = field_number(&fields, MANIFEST_SIZE);
    if (size > FILE_SIZE_MAX || kept > min_u64(size, content->size) || overlap > kept ||
        level.spans_kept > content->span_count)
        return malformed(content, ref);
    content_resize(content, level.kept);
    content->span_count = level.spans_kept;
    struct cursor notes = field_bytes(&fields, MANIFEST_NOTES);
    content->notes.size = 0;
    buffer_put(&content->notes, notes.data, notes.left);
    int error = extents_take(content, &level, &fields);
    pthread_mutex_lock(&content->lock);
    content->levels[content->depth++] = level;
    pthread_mutex_unlock(&content->lock);
    return error ? error : spans_take(content, ref, field_bytes(&fields, MANIFEST_SPANS));
}

static void content_saved(struct content *content)
{
    content->saved = content->kept = content->manifest_size = content->size;
    content->spans_saved = content->manifest_spans = content->span_count;
}

int manifest_load(struct content *content, struct ref ref, struct ranges *used)
{
    struct buffer blobs[LEVELS_MAX] = {0};
    struct ref refs[LEVELS_MAX];
    size_t count = 0;
    int error = 0;

    assert(!content->size && !content->depth);
    for (; ref.offset && !error && count < LEVELS_MAX; count++) {
        struct fields fields;
        refs[count] = ref;
        error = log_read_blob(store_log(content->store), ref, RECORD_MANIFEST, &blobs[count], used);
        if (!error && !fields_parse(cursor_over(blobs[count].data, blobs[count].size), &fields))
            error = malformed(content, ref);
        if (!error)
            ref = field_ref(&fields, MANIFEST_PARENT);
    }
    if (!error && ref.offset)
        error = malformed(content, refs[0]);
    while (count-- > 0) {
        if (!error)
            error = manifest_apply(content, refs[count], &blobs[count]);
        buffer_free(&blobs[count]);
    }
    content_saved(content);
    return error;
}

/* Returns how many levels stay below the new one, which takes in what the others did not keep. */
static size_t chain_plan(const struct content *content, struct manifest_level *level)
{
    size_t depth = content->depth;
    bool carry = depth == LEVELS_MAX;
    uint64_t weight = carry ? content->levels[depth - 1].weight : 0;

    for (; depth; depth--) {
        const struct manifest_level *top = &content->levels[depth - 1];
        if (top->start < level->kept && !(carry && top->weight <= weight))
            break;
        weight += top->weight;
        level->kept = min_u64(level->kept, top->kept);
        level->start = min_u64(level->start, top->start);
        level->spans_kept = min_u64(level->spans_kept, top->spans_kept);
    }
    if (!depth)
        level->kept = level->start = level->spans_kept = 0;
    return depth;
}

/* Lists the extents that the lowest `depth` manifests do not give to `level`. */
static int extents_put(const struct content *content, const struct manifest_level *level,
                       size_t depth, struct buffer *out)
{
    uint64_t at = level->start;
    struct buffer chunks = {0}, bases = {0}, extents = {0};
    struct map indexes = {0}; /* From a chunk's offset to the extent that first has it. */
    size_t first = content_find(content, at), count = 0;
    size_t *index_of = calloc(content->count - first + 1, sizeof *index_of);
    int error = index_of ? 0 : fail_memory();

    for (size_t i = first; i < content->count && !error; i++) {
        const struct extent *extent = &content->extents[i];
        uint64_t start = max_u64(at, extent->offset), end = extent->offset + extent->length;
        if (extent->level < depth && end <= level->kept)
            continue;
        size_t *index = map_get(&indexes, extent->chunk->info.ref.offset);
        if (!index) {
            index = &index_of[i - first];
            *index = count++;
            error = map_add(&indexes, extent->chunk->info.ref.offset, index);
            chunk_info_put(&chunks, &extent->chunk->info);
            chunk_bases_put(&bases, extent->chunk);
        }
        buffer_varint(&extents, start - at);
        buffer_varint(&extents, end - start);
        buffer_varint(&extents, *index);
        buffer_varint(&extents, extent->skip + (start - extent->offset));
        at = end;
    }
    field_put_bytes(out, MANIFEST_CHUNKS, chunks.data, chunks.size);
    field_put_bytes(out, MANIFEST_EXTENTS, extents.data, extents.size);
    if (bases.size)
        field_put_bytes(out, MANIFEST_BASES, bases.data, bases.size);
    out->failed |= chunks.failed || bases.failed || extents.failed;
    buffer_free(&bases);
    buffer_free(&chunks);
    buffer_free(&extents);
    map_free(&indexes);
    free(index_of);
    return error;
}

static void spans_put(const struct content *content, size_t first, struct buffer *out)
{
    struct buffer spans = {0};

    for (size_t i = first; i < content->span_count; i++) {
        const struct span *span = &content->spans[i];
        bool checked = span->checked && !span->complete && i + 1 < content->span_count;
        buffer_varint(&spans, span->offset - spans_end(content, i));
        buffer_varint(&spans, span->length);
        buffer_varint(&spans, (uint64_t)span->format << 1 | span->complete |
                                  (checked ? SPAN_CHECKED : 0) |
                                  (uint64_t)span->thinned << SPAN_MARKS_SHIFT);
    }
    if (spans.size)
        field_put_bytes(out, MANIFEST_SPANS, spans.data, spans.size);
    out->failed |= spans.failed;
    buffer_free(&spans);
}

int manifest_save(struct content *content)
{
    struct manifest_level level = {
        .kept = content->kept, .start = content->saved, .spans_kept = content->spans_saved};
    struct buffer blob = {0};
    int error = 0;

    for (size_t i = content_find(content, content->saved); i < content->count && !error; i++)
        error = chunk_wait(content->extents[i].chunk);
    for (size_t i = content->spans_saved; i < content->span_count && !error; i++)
        if (content->spans[i].thinned)
            error = log_use_feature(store_log(content->store), FEATURE_THIN);
    if (error)
        return error;
    size_t depth = chain_plan(content, &level);
    assert(depth < LEVELS_MAX);
    field_put(&blob, MANIFEST_SIZE, content->size);
    if (depth) {
        field_put_ref(&blob, MANIFEST_PARENT, content->levels[depth - 1].ref);
        field_put(&blob, MANIFEST_KEPT, level.kept);
        field_put(&blob, MANIFEST_SPANS_KEPT, level.spans_kept);
    }
    if (level.start < level.kept)
        field_put(&blob, MANIFEST_OVERLAP, level.kept - level.start);
    error = extents_put(content, &level, depth, &blob);
    spans_put(content, level.spans_kept, &blob);
    if (content->notes.size)
        field_put_bytes(&blob, MANIFEST_NOTES, content->notes.data, content->notes.size);
    level.weight = blob.size;

    store_hold(content->store);
    if (!error)
        error = log_append_blob(store_log(content->store), RECORD_MANIFEST, &blob, &level.ref);
    if (!error) {
        pthread_mutex_lock(&content->lock);
        for (size_t i = content_find(content, level.start); i < content->count; i++)
            content->extents[i].level = min_u64(content->extents[i].level, depth);
        content->levels[depth] = level;
        content->depth = depth + 1;
        content_saved(content);
        pthread_mutex_unlock(&content->lock);
    }
    store_release(content->store);
    buffer_free(&blob);
    return error;
}
