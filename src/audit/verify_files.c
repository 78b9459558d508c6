/* Decoding every chunk that a version needs, each once, and reporting the damaged versions. */
#include "audit/private.h"

enum { BATCH_CHUNKS = 256 };

struct chunk_batch {
    struct audit *audit;
    struct map seen;
    bool troubled; /* Some version has something to report. */
    struct chunk_info chunks[BATCH_CHUNKS];
    bool bad[BATCH_CHUNKS];
    size_t count;
};

/* Covers all that reading checks, since two manifests could differ on one record. */
static uint64_t chunk_key(const struct chunk_info *info)
{
    uint64_t facts[] = {info->ref.offset, info->ref.tag, info->hash, info->size, info->depth};

    return hash_64(facts, sizeof facts, 0);
}

static int chunk_check(void *context, size_t index)
{
    struct chunk_batch *batch = context;
    int error = store_verify(batch->audit->store, &batch->chunks[index]);

    batch->bad[index] = is_damage(error);
    return is_damage(error) ? 0 : error;
}

static int batch_flush(struct chunk_batch *batch)
{
    struct audit *audit = batch->audit;
    int error = pool_each(audit->tree->pool, batch->count, chunk_check, batch);

    for (size_t i = 0; i < batch->count && !error; i++) {
        audit_progress_add(audit->progress, batch->chunks[i].size);
        if (batch->bad[i])
            error = map_add(&audit->bad_chunks, chunk_key(&batch->chunks[i]), audit);
    }
    batch->count = 0;
    return error;
}

static int batch_add(struct chunk_batch *batch, const struct state *state)
{
    struct audit *audit = batch->audit;
    struct content *content;

    int error = content_share(&audit->tree->contents, audit->store, state, &content);
    batch->troubled |= is_damage(error);
    if (error)
        return is_damage(error) ? 0 : error;
    for (size_t i = 0; i < content->count && !error; i++) {
        const struct chunk *chunk = content->extents[i].chunk;
        if (chunk->state != CHUNK_STORED || map_get(&batch->seen, chunk_key(&chunk->info)))
            continue;
        batch->chunks[batch->count++] = chunk->info;
        error = map_add(&batch->seen, chunk_key(&chunk->info), batch);
        if (!error && batch->count == BATCH_CHUNKS)
            error = batch_flush(batch);
    }
    content_unref(content);
    return error;
}

int audit_sort_bytes(const struct audit *audit, const struct content *content,
                     struct ranges *readable, struct ranges *unreadable)
{
    int error = 0;

    for (size_t i = 0; i < content->count && !error; i++) {
        const struct extent *extent = &content->extents[i];
        bool bad = extent->chunk->state == CHUNK_STORED &&
                   map_get(&audit->bad_chunks, chunk_key(&extent->chunk->info)) &&
                   !audit_pruned_since(audit, extent->chunk->info.ref.offset);
        error = ranges_add(bad ? unreadable : readable, extent->offset,
                           extent->offset + extent->length);
    }
    ranges_sort(readable);
    ranges_sort(unreadable);
    return error;
}

void lost_found_name(const struct audited_version *audited, char name[NAME_SIZE_MAX + 1])
{
    if (audited->path)
        snprintf(name, NAME_SIZE_MAX + 1, "%" PRIu64 ".%" PRIu64 "-%.200s.partial",
                 audited->path->id, audited->number, audited->path->name);
    else
        snprintf(name, NAME_SIZE_MAX + 1, "inode-%" PRIu64 "%s", audited->number,
                 audited->lost ? ".partial" : "");
}

static int version_report(struct audit *audit, const struct audited_version *audited,
                          struct audit_finding *finding)
{
    char *path = audited->path ? path_text(audited->path) : NULL;
    char name[NAME_SIZE_MAX + 1];
    struct buffer saved = {0};

    lost_found_name(audited, name);
    if (!audited->path && asprintf(&path, "inode-%" PRIu64, audited->number) < 0)
        path = NULL;
    if (finding->damage.kind == EPOCHFS_DAMAGED_FILE && audited->partly_readable &&
        *audit->lost_found)
        buffer_printf(&saved, "%s/%s", audit->lost_found, name);
    finding->path = audited->path && S_ISREG(audited->attrs.mode) ? audited->path->id : 0;
    finding->damage.path = path;
    finding->damage.saved_as = (const char *)saved.data;
    finding->damage.version = audited->path ? audited->number : 0;
    finding->damage.current = audited->current;
    int error = !path || saved.failed ? fail_memory() : audit_report(audit, finding);
    free(path);
    buffer_free(&saved);
    return error;
}

/* Reports the version's content or its source, if that is damaged. */
static int version_judge(struct audit *audit, struct audited_version *audited, bool source)
{
    struct state state = source ? state_from_manifest(audited->state.source, 0) : audited->state;
    struct audit_finding finding = {.damage.kind =
                                        source ? EPOCHFS_DAMAGED_SOURCE : EPOCHFS_DAMAGED_FILE};
    struct ranges readable = {0}, unreadable = {0};
    struct content *content;

    int error = content_share(&audit->tree->contents, audit->store, &state, &content);
    if (!error) {
        error = audit_sort_bytes(audit, content, &readable, &unreadable);
        content_unref(content);
        finding.unreadable = &unreadable;
        finding.damage.unreadable = ranges_size(&unreadable);
        finding.damage.cause = unreadable.count ? "chunks that it needs are damaged" : NULL;
    } else if (is_damage(error)) {
        error = 0;
        finding.damage.unreadable = source ? 0 : state.size;
        finding.damage.cause =
            state.unreadable ? "part of it was in a lost commit" : "its manifest is damaged";
    }
    if (!error && finding.damage.cause)
        audit_catch_up(audit);
    if (!error && finding.damage.cause && !audit_pruned_since(audit, state.manifest.offset)) {
        audited->source_lost |= source;
        audited->lost |= !source;
        audited->partly_readable |= !source && readable.count;
        error = version_report(audit, audited, &finding);
    } else if (!error && !source && !audited->path) {
        audited->partly_readable = true;
        finding.damage.cause = "its name was in a lost commit";
        error = version_report(audit, audited, &finding);
    }
    ranges_free(&readable);
    ranges_free(&unreadable);
    return error;
}

int audit_files(struct audit *audit)
{
    struct chunk_batch batch = {.audit = audit};
    int error = 0;

    for (size_t i = 0; i < audit->count && !error; i++) {
        const struct audited_version *audited = &audit->versions[i];
        struct state source = state_from_manifest(audited->state.source, 0);
        batch.troubled |= !audited->path;
        error = batch_add(&batch, &audited->state);
        if (!error && source.manifest.offset)
            error = batch_add(&batch, &source);
    }
    if (!error)
        error = batch_flush(&batch);
    map_free(&batch.seen);
    if (!batch.troubled && !audit->bad_chunks.count)
        return error;
    audit_catch_up(audit);
    for (size_t i = 0; i < audit->count && !error; i++) {
        error = version_judge(audit, &audit->versions[i], false);
        if (!error && audit->versions[i].state.source.offset)
            error = version_judge(audit, &audit->versions[i], true);
    }
    return error;
}
