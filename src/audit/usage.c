/* Where the space went. Only manifests and the headers of chunks are read. */
#include "audit/private.h"

/* From this size on, a file that holds no checkpoint is counted as unrecognized. */
#define LARGE_FILE MIB

struct counted_save {
    struct epochfs_save info;
    struct ref manifest;
    uint64_t tail_size, path; /* `path` is an id, to keep the order the same every time. */
    uint64_t allocated;
    uint64_t identity; /* The same for all names that one written file has or had. */
    bool damaged;
};

struct counted_chunk {
    struct ref base;
    uint32_t coded, alone, size; /* Its content's bytes: as stored, without a base, and plain. */
    uint32_t shown;              /* How many of the plain bytes files show. */
    bool current;
};

struct usage_count {
    struct tree *tree;
    struct store *store;
    struct epochfs_usage *usage;
    struct counted_save *saves;
    size_t count, capacity;
    struct map sources, chunks; /* By offset. */
    struct map counted;         /* Saves, by identity. */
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

/* Each written file has its own manifest, even a copy. A tiny one has none, so its time serves. */
static uint64_t version_identity(const struct version *version)
{
    const struct state *state = &version->state;

    return state->manifest.offset
               ? state->stamp
               : hash_64(&version->attrs.mtime, sizeof version->attrs.mtime, state->stamp);
}

static int version_note(struct usage_count *tally, const struct path *path, struct version version,
                        bool retired)
{
    const struct state *state = &version.state;
    struct counted_save save = {
        .info = {.number = version.number,
                 .size = state->size,
                 .checkpoints = state->checkpoints,
                 .retired = retired,
                 .incomplete = state->incomplete,
                 .thinned = state->thinned},
        .manifest = state->manifest,
        .tail_size = state->tail_size,
        .path = path->id,
        .allocated = state->size - state->holes,
        .identity = version_identity(&version),
    };
    uint64_t source = state->source.offset << 1 | retired;

    tally->usage->versions += retired;
    tally->usage->files += !retired;
    int error = save_add(tally, path, save);
    if (error || !state->source.offset || map_get(&tally->sources, source))
        return error;
    error = map_add(&tally->sources, source, tally);
    save = (struct counted_save){.info.retired = retired,
                                 .manifest = state->source,
                                 .identity = state_from_manifest(state->source, 0).stamp};
    return error ? error : save_add(tally, NULL, save);
}

static int saves_note(struct usage_count *tally)
{
    const struct path *root = tally->tree->names->root;
    int error = 0;

    for (const struct path *path = root; path && !error; path = path_after(path, root)) {
        for (size_t i = 0; i < path->count && !error; i++)
            error = version_note(tally, path, path->versions[i], true);
        if (!error && path_has_current(path) && path->inode->paths == path)
            error = version_note(tally, path, path_current(path), false);
    }
    return error;
}

/* In the order of writing. Of the names of one file, the current one comes first. */
static int saves_compare(const void *first, const void *second)
{
    const struct counted_save *a = first, *b = second;

    if (a->manifest.offset != b->manifest.offset)
        return compare_u64(a->manifest.offset, b->manifest.offset);
    if (a->info.retired != b->info.retired)
        return compare_u64(a->info.retired, b->info.retired);
    return a->path != b->path ? compare_u64(a->path, b->path)
                              : compare_u64(a->info.number, b->info.number);
}

/* Takes a step, and gives the entry of the chunk that it reaches. Each chunk is read only once. */
static int chunk_next(struct usage_count *tally, struct chain_walk *walk,
                      struct counted_chunk **result)
{
    const struct chunk_header *header = &walk->header;

    if ((*result = map_get(&tally->chunks, walk->next.offset))) {
        walk->next = (*result)->base;
        return 0;
    }
    int error = chain_step(walk, NULL);
    if (error)
        return error;
    uint64_t offset = walk->ref.offset;
    struct counted_chunk *chunk = map_add_new(&tally->chunks, offset, sizeof *chunk);
    if (!chunk)
        return fail_memory();
    /* What coding adds to bytes that it cannot shrink counts as metadata. */
    uint64_t coded = min_u64(header->size_coded, header->size);
    uint64_t alone = min_u64(max_u64(header->size_alone, coded), header->size);
    *chunk = (struct counted_chunk){header->base, (uint32_t)coded, (uint32_t)alone,
                                    .size = (uint32_t)header->size};
    *result = chunk;
    return ranges_add(&tally->live, offset, offset + record_length(walk->stored));
}

/* The share of `bytes` that falls to the part of the chunk that files show. */
static uint64_t chunk_share(const struct counted_chunk *chunk, uint64_t bytes)
{
    return chunk->shown ? bytes * chunk->shown / chunk->size : 0;
}

static int extent_count(struct usage_count *tally, struct counted_save *save,
                        const struct extent *extent)
{
    struct chain_walk walk = {
        .store = tally->store, .next = extent->chunk->info.ref, .first = extent->chunk};
    struct epochfs_usage *usage = tally->usage;
    struct counted_chunk *chunk;

    int error = chunk_next(tally, &walk, &chunk);
    if (error)
        return error;
    usage->original += extent->length;
    uint64_t fresh = min_u64(extent->length, chunk->size - chunk->shown);
    uint64_t before = chunk_share(chunk, chunk->coded);
    chunk->shown += (uint32_t)fresh;
    usage->saved_dedup += (int64_t)(extent->length - fresh);
    save->info.stored += chunk_share(chunk, chunk->coded) - before;
    do
        chunk->current |= !save->info.retired;
    while (walk.next.offset && !(error = chunk_next(tally, &walk, &chunk)));
    return error;
}

static int save_count(struct usage_count *tally, struct counted_save *save)
{
    struct epochfs_usage *usage = tally->usage;
    struct content *content = NULL;

    /* Removing one name of a file with hard links retires a version, but adds no bytes. */
    const struct counted_save *first = map_get(&tally->counted, save->identity);
    if (first && save->info.retired) {
        usage->unreadable += first->damaged;
        return 0;
    }
    if (!first && map_add(&tally->counted, save->identity, save))
        return fail_memory();
    if (!save->info.checkpoints && save->allocated >= LARGE_FILE) {
        usage->unrecognized++;
        usage->unrecognized_size += save->allocated;
    }
    int error = content_from_manifest(&tally->tree->contents, tally->store, save->manifest,
                                      &tally->live, &content);
    for (size_t i = 0; !error && i < content->count; i++)
        error = extent_count(tally, save, &content->extents[i]);
    content_unref(content);
    save->info.stored += save->tail_size;
    usage->original += save->tail_size;
    usage->data += save->info.stored;
    usage->history += save->info.retired ? save->tail_size : 0;
    save->damaged = error == -EDAMAGED;
    usage->unreadable += save->damaged;
    /* -ESTALE means that the archive's writer has pruned this save just now. */
    return error == -EDAMAGED || error == -ESTALE ? 0 : error;
}

static int totals_count(struct usage_count *tally)
{
    struct epochfs_usage *usage = tally->usage;
    struct log *log = store_log(tally->store);
    struct ranges freed = {0}, parity = {0};
    const struct counted_chunk *chunk;

    for (size_t step = 0; (chunk = map_next(&tally->chunks, &step));) {
        uint64_t alone = chunk_share(chunk, chunk->alone), coded = chunk_share(chunk, chunk->coded);
        usage->saved_coding += (int64_t)(chunk->shown - alone);
        usage->saved_deltas += (int64_t)(alone - coded);
        usage->bases += chunk->coded - coded;
        usage->history += chunk->current ? 0 : chunk->coded;
    }
    int error = log_mark(log, 0, &tally->live);
    if (error == -EDAMAGED || error == -ESTALE)
        error = 0; /* Opening the archive has warned of lost commits. */
    if (!error)
        error = log_mark_parity(log, true, &parity);
    if (!error)
        error = ranges_add_all(&tally->live, &parity);
    if (!error)
        error = log_freed(log, &freed);
    ranges_sort(&tally->live);
    usage->commits = log_head(log).sequence;
    usage->freed = ranges_size(&freed);
    uint64_t content = usage->data + usage->bases;
    uint64_t needed = max_u64(FIRST_RECORD_AT + ranges_size(&tally->live), content);
    usage->stored = max_u64(log_size(log) - usage->freed, needed);
    usage->metadata = needed - content;
    usage->parity = ranges_size(&parity);
    usage->unused = usage->stored - needed;
    ranges_free(&freed);
    ranges_free(&parity);
    return error;
}

static int usage_take(struct usage_count *tally)
{
    tree_will_read_manifests(tally->tree);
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
    free(tally.saves);
    map_free(&tally.sources);
    map_free(&tally.counted);
    map_free_with_values(&tally.chunks);
    ranges_free(&tally.live);
    return error;
}
