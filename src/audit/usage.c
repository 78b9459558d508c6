/* Where the space went. Only manifests and the headers of chunks are read. */
#include "tree/private.h"

#include <stdlib.h>

struct counted_save {
    struct epochfs_save info;
    struct ref manifest;
    uint64_t tail_size, path; /* `path` is an id, to keep the order the same every time. */
};

struct counted_chunk {
    struct ref base;
    uint32_t coded, alone, size; /* Its content's bytes: as stored, without a base, and plain. */
    bool used;                   /* By a file, and not only as a base. */
    bool current;
};

struct usage_count {
    struct tree *tree;
    struct store *store;
    struct epochfs_usage *usage;
    struct counted_save *saves;
    size_t count, capacity;
    struct map sources, chunks; /* By offset. */
    struct ranges live;
};

/* `path` is NULL for recorded source. */
static int save_add(struct usage_count *tally, const struct path *path, struct counted_save save)
{
    int error = array_reserve(&tally->saves, &tally->capacity, tally->count + 1, sizeof save);

    if (!error && path && !(save.info.path = path_text(path)))
        error = fail_memory();
    if (!error)
        tally->saves[tally->count++] = save;
    return error;
}

static int version_note(struct usage_count *tally, const struct path *path,
                        const struct version *version, bool retired)
{
    const struct state *state = &version->state;
    struct counted_save save = {
        .info = {.number = version->number,
                 .size = state->size,
                 .checkpoints = state->checkpoints,
                 .retired = retired,
                 .incomplete = state->incomplete},
        .manifest = state->manifest,
        .tail_size = state->tail_size,
        .path = path->id,
    };
    uint64_t source = state->source.offset << 1 | retired;

    tally->usage->versions += retired;
    tally->usage->files += !retired;
    int error = save_add(tally, path, save);
    if (error || !state->source.offset || map_get(&tally->sources, source))
        return error;
    error = map_add(&tally->sources, source, tally);
    save = (struct counted_save){.info.retired = retired, .manifest = state->source};
    return error ? error : save_add(tally, NULL, save);
}

static int saves_note(struct usage_count *tally)
{
    const struct path *root = tally->tree->names->root;
    int error = 0;

    for (const struct path *path = root; path && !error; path = path_after(path, root)) {
        const struct inode *inode = path->inode;
        for (size_t i = 0; i < path->count && !error; i++)
            error = version_note(tally, path, &path->versions[i], true);
        if (!error && path_has_current(path) && inode->paths == path)
            error = version_note(
                tally, path, &(struct version){path->number, 0, inode->attrs, inode->state}, false);
    }
    return error;
}

static int saves_compare(const void *first, const void *second)
{
    const struct counted_save *a = first, *b = second;

    if (a->manifest.offset != b->manifest.offset)
        return compare_u64(a->manifest.offset, b->manifest.offset);
    return a->path != b->path ? compare_u64(a->path, b->path)
                              : compare_u64(a->info.number, b->info.number);
}

static int chunk_find(struct usage_count *tally, struct ref ref, struct counted_chunk **result)
{
    struct chunk_header header;
    size_t stored;

    if ((*result = map_get(&tally->chunks, ref.offset)))
        return 0;
    int error = store_peek(tally->store, ref, &header, &stored);
    if (!error)
        error = ranges_add(&tally->live, ref.offset, ref.offset + record_length(stored));
    if (error)
        return error;
    struct counted_chunk *chunk = malloc(sizeof *chunk);
    if (!chunk || map_add(&tally->chunks, ref.offset, chunk)) {
        free(chunk);
        return fail_memory();
    }
    *chunk = (struct counted_chunk){header.base, (uint32_t)header.size_coded,
                                    (uint32_t)header.size_alone, .size = (uint32_t)header.size};
    *result = chunk;
    return 0;
}

static int extent_count(struct usage_count *tally, struct counted_save *save,
                        const struct extent *extent)
{
    struct epochfs_usage *usage = tally->usage;
    struct counted_chunk *chunk;

    int error = chunk_find(tally, extent->chunk->info.ref, &chunk);
    if (error)
        return error;
    usage->original += extent->length;
    usage->saved_dedup += extent->length;
    if (!chunk->used) {
        usage->saved_dedup -= chunk->size;
        usage->saved_coding += (int64_t)chunk->size - chunk->alone;
        usage->saved_deltas += (int64_t)chunk->alone - chunk->coded;
        save->info.stored += chunk->coded;
    }
    chunk->used = true;
    for (; !error; error = chunk_find(tally, chunk->base, &chunk)) {
        chunk->current |= !save->info.retired;
        if (!chunk->base.offset)
            break;
    }
    return error;
}

static int save_count(struct usage_count *tally, struct counted_save *save)
{
    struct epochfs_usage *usage = tally->usage;
    struct content *content;

    int error = content_new(&tally->tree->contents, tally->store, &content);
    if (error)
        return error;
    error = manifest_load(content, save->manifest, &tally->live);
    for (size_t i = 0; i < content->count && !error; i++)
        error = extent_count(tally, save, &content->extents[i]);
    content_unref(content);
    save->info.stored += save->tail_size;
    usage->original += save->tail_size;
    usage->data += save->info.stored;
    usage->history += save->info.retired ? save->tail_size : 0;
    usage->unreadable += error == -EDAMAGED;
    /* What is stale, the archive's writer has pruned just now. */
    return error == -EDAMAGED || error == -ESTALE ? 0 : error;
}

static int totals_count(struct usage_count *tally)
{
    struct epochfs_usage *usage = tally->usage;
    struct log *log = store_log(tally->store);
    struct ranges freed = {0};
    const struct counted_chunk *chunk;

    for (size_t step = 0; (chunk = map_next(&tally->chunks, &step));) {
        usage->bases += chunk->used ? 0 : chunk->coded;
        usage->history += chunk->current ? 0 : chunk->coded;
    }
    int error = log_mark(log, 0, &tally->live);
    if (error == -EDAMAGED || error == -ESTALE)
        error = 0; /* Opening has info of lost commits. */
    if (!error)
        error = log_freed(log, &freed);
    ranges_sort(&tally->live);
    usage->commits = log_head(log).sequence;
    usage->freed = ranges_size(&freed);
    uint64_t content = usage->data + usage->bases;
    uint64_t needed = max_u64(FIRST_RECORD_AT + ranges_size(&tally->live), content);
    usage->stored = max_u64(log_size(log) - usage->freed, needed);
    usage->metadata = needed - content;
    usage->unused = usage->stored - needed;
    ranges_free(&freed);
    return error;
}

static int usage_take(struct usage_count *tally)
{
    pthread_mutex_lock(&tally->tree->lock);
    int error = tree_unlock(tally->tree, saves_note(tally));
    if (tally->count)
        qsort(tally->saves, tally->count, sizeof *tally->saves, saves_compare);
    for (size_t i = 0; i < tally->count && !error; i++)
        error = save_count(tally, &tally->saves[i]);
    return error ? error : totals_count(tally);
}

int audit_usage(struct tree *tree, struct epochfs_usage *usage, epochfs_save_fn *each,
                void *context)
{
    struct usage_count tally = {.tree = tree, .usage = usage};
    void *chunk;

    *usage = (struct epochfs_usage){0};
    if (tree->count > 1)
        return fail(-EINVAL, "merged archives are measured one at a time");
    pthread_mutex_lock(&tree->upkeep);
    tally.store = tree->archives[0].store;
    int error = usage_take(&tally);
    pthread_mutex_unlock(&tree->upkeep);
    for (size_t i = 0; i < tally.count; i++) {
        if (each && !error && tally.saves[i].info.path)
            error = each(context, &tally.saves[i].info);
        free((char *)tally.saves[i].info.path);
    }
    for (size_t step = 0; (chunk = map_next(&tally.chunks, &step));)
        free(chunk);
    free(tally.saves);
    map_free(&tally.sources);
    map_free(&tally.chunks);
    ranges_free(&tally.live);
    return error;
}
