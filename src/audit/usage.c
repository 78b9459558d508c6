/* Where the space went. Only manifests and the headers of chunks are read. */
#include "tree/private.h"

#include <stdlib.h>

struct save {
    struct epochfs_save told;
    struct ref manifest;
    uint64_t tail_size, path; /* `path` is an id, to keep the order the same every time. */
};

struct counted {
    struct ref base;
    uint32_t coded, alone, size; /* Its content's bytes: as stored, without a base, and plain. */
    bool used;                   /* By a file, and not only as a base. */
    bool current;
};

struct census {
    struct tree *tree;
    struct store *store;
    struct epochfs_usage *usage;
    struct save *saves;
    size_t count, capacity;
    struct map sources, chunks; /* By offset. */
    struct ranges live;
};

/* `path` is NULL for recorded source. */
static int save_add(struct census *census, const struct path *path, struct save save)
{
    int error = array_reserve(&census->saves, &census->capacity, census->count + 1, sizeof save);

    if (!error && path && !(save.told.path = path_text(path)))
        error = fail_memory();
    if (!error)
        census->saves[census->count++] = save;
    return error;
}

static int version_note(struct census *census, const struct path *path,
                        const struct version *version, bool retired)
{
    const struct state *state = &version->state;
    struct save save = {
        .told = {.number = version->number,
                 .size = state->size,
                 .checkpoints = state->checkpoints,
                 .retired = retired,
                 .incomplete = state->incomplete},
        .manifest = state->manifest,
        .tail_size = state->tail_size,
        .path = path->id,
    };
    uint64_t source = state->source.offset << 1 | retired;

    census->usage->versions += retired;
    census->usage->files += !retired;
    int error = save_add(census, path, save);
    if (error || !state->source.offset || map_get(&census->sources, source))
        return error;
    error = map_add(&census->sources, source, census);
    save = (struct save){.told.retired = retired, .manifest = state->source};
    return error ? error : save_add(census, NULL, save);
}

static int saves_note(struct census *census)
{
    const struct path *root = census->tree->names->root;
    int error = 0;

    for (const struct path *path = root; path && !error; path = path_after(path, root)) {
        const struct inode *inode = path->inode;
        for (size_t i = 0; i < path->count && !error; i++)
            error = version_note(census, path, &path->versions[i], true);
        if (!error && path_has_current(path) && inode->paths == path)
            error =
                version_note(census, path,
                             &(struct version){path->number, 0, inode->attrs, inode->state}, false);
    }
    return error;
}

static int saves_compare(const void *first, const void *second)
{
    const struct save *a = first, *b = second;

    if (a->manifest.offset != b->manifest.offset)
        return compare_u64(a->manifest.offset, b->manifest.offset);
    return a->path != b->path ? compare_u64(a->path, b->path)
                              : compare_u64(a->told.number, b->told.number);
}

static int chunk_find(struct census *census, struct ref ref, struct counted **result)
{
    struct chunk_header header;
    size_t stored;

    if ((*result = map_get(&census->chunks, ref.offset)))
        return 0;
    int error = store_peek(census->store, ref, &header, &stored);
    if (!error)
        error = ranges_add(&census->live, ref.offset, ref.offset + record_length(stored));
    if (error)
        return error;
    struct counted *chunk = malloc(sizeof *chunk);
    if (!chunk || map_add(&census->chunks, ref.offset, chunk)) {
        free(chunk);
        return fail_memory();
    }
    *chunk = (struct counted){header.base, (uint32_t)header.size_coded, (uint32_t)header.size_alone,
                              .size = (uint32_t)header.size};
    *result = chunk;
    return 0;
}

static int extent_count(struct census *census, struct save *save, const struct extent *extent)
{
    struct epochfs_usage *usage = census->usage;
    struct counted *chunk;

    int error = chunk_find(census, extent->chunk->info.ref, &chunk);
    if (error)
        return error;
    usage->original += extent->length;
    usage->saved_dedup += extent->length;
    if (!chunk->used) {
        usage->saved_dedup -= chunk->size;
        usage->saved_coding += (int64_t)chunk->size - chunk->alone;
        usage->saved_deltas += (int64_t)chunk->alone - chunk->coded;
        save->told.stored += chunk->coded;
    }
    chunk->used = true;
    for (; !error; error = chunk_find(census, chunk->base, &chunk)) {
        chunk->current |= !save->told.retired;
        if (!chunk->base.offset)
            break;
    }
    return error;
}

static int save_count(struct census *census, struct save *save)
{
    struct epochfs_usage *usage = census->usage;
    struct content *content;

    int error = content_new(&census->tree->shelf, census->store, &content);
    if (error)
        return error;
    error = manifest_load(content, save->manifest, &census->live);
    for (size_t i = 0; i < content->count && !error; i++)
        error = extent_count(census, save, &content->extents[i]);
    content_unref(content);
    save->told.stored += save->tail_size;
    usage->original += save->tail_size;
    usage->data += save->told.stored;
    usage->history += save->told.retired ? save->tail_size : 0;
    usage->unreadable += error == -EDAMAGED;
    /* What is stale, the archive's writer has pruned just now. */
    return error == -EDAMAGED || error == -ESTALE ? 0 : error;
}

static int totals_count(struct census *census)
{
    struct epochfs_usage *usage = census->usage;
    struct log *log = store_log(census->store);
    struct ranges freed = {0};
    const struct counted *chunk;

    for (size_t step = 0; (chunk = map_next(&census->chunks, &step));) {
        usage->bases += chunk->used ? 0 : chunk->coded;
        usage->history += chunk->current ? 0 : chunk->coded;
    }
    int error = log_mark(log, 0, &census->live);
    if (error == -EDAMAGED || error == -ESTALE)
        error = 0; /* Opening has told of lost commits. */
    if (!error)
        error = log_freed(log, &freed);
    ranges_sort(&census->live);
    usage->commits = log_head(log).sequence;
    usage->freed = ranges_size(&freed);
    uint64_t content = usage->data + usage->bases;
    uint64_t needed = max_u64(FIRST_RECORD_AT + ranges_size(&census->live), content);
    usage->stored = max_u64(log_size(log) - usage->freed, needed);
    usage->metadata = needed - content;
    usage->unused = usage->stored - needed;
    ranges_free(&freed);
    return error;
}

static int census_take(struct census *census)
{
    pthread_mutex_lock(&census->tree->lock);
    int error = tree_unlock(census->tree, saves_note(census));
    if (census->count)
        qsort(census->saves, census->count, sizeof *census->saves, saves_compare);
    for (size_t i = 0; i < census->count && !error; i++)
        error = save_count(census, &census->saves[i]);
    return error ? error : totals_count(census);
}

int tree_usage(struct tree *tree, struct epochfs_usage *usage, epochfs_save_fn *each, void *context)
{
    struct census census = {.tree = tree, .usage = usage};
    void *chunk;

    *usage = (struct epochfs_usage){0};
    if (tree->count > 1)
        return fail(-EINVAL, "merged archives are measured one at a time");
    pthread_mutex_lock(&tree->upkeep);
    census.store = tree->members[0].store;
    int error = census_take(&census);
    pthread_mutex_unlock(&tree->upkeep);
    for (size_t i = 0; i < census.count; i++) {
        if (each && !error && census.saves[i].told.path)
            error = each(context, &census.saves[i].told);
        free((char *)census.saves[i].told.path);
    }
    for (size_t step = 0; (chunk = map_next(&census.chunks, &step));)
        free(chunk);
    free(census.saves);
    map_free(&census.sources);
    map_free(&census.chunks);
    ranges_free(&census.live);
    return error;
}
