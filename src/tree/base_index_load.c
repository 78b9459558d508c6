/* Filling the store's base index from the newest manifests, so that the first save after a remount
 * finds equal chunks and bases. Only size depends on it, so what cannot be read is skipped. */
#include "tree/private.h"

enum { MANIFESTS_MAX = 1024, CHUNKS_MAX = 1 << 16 };

struct newest_files {
    struct ref refs[2 * MANIFESTS_MAX];
    size_t count;
    struct chunk_info *chunks; /* Newest first. */
    size_t chunk_count, chunk_capacity;
};

static int newer_first(const void *a, const void *b)
{
    return compare_u64(((const struct ref *)b)->offset, ((const struct ref *)a)->offset);
}

static void newest_trim(struct newest_files *newest)
{
    size_t kept = 0;

    qsort(newest->refs, newest->count, sizeof *newest->refs, newer_first);
    for (size_t i = 0; i < newest->count && kept < MANIFESTS_MAX; i++)
        if (!kept || newest->refs[i].offset != newest->refs[kept - 1].offset)
            newest->refs[kept++] = newest->refs[i];
    newest->count = kept;
}

static int newest_note(void *context, const struct state *state, const struct version *version)
{
    struct newest_files *newest = context;

    (void)version;
    if (newest->count + 2 > COUNT_OF(newest->refs))
        newest_trim(newest);
    if (state->manifest.offset)
        newest->refs[newest->count++] = state->manifest;
    if (state->source.offset)
        newest->refs[newest->count++] = state->source;
    return 0;
}

static void newest_read(struct tree *tree, struct newest_files *newest, struct ref ref)
{
    struct content *content;

    if (content_from_manifest(&tree->contents, tree->writer, ref, NULL, &content))
        return;
    if (!array_reserve(&newest->chunks, &newest->chunk_capacity,
                       newest->chunk_count + content->count, sizeof *newest->chunks)) {
        for (size_t i = content->count; i-- > 0;) {
            /* A chunk of headers has many extents. Its first one stands for it. */
            if (!content->extents[i].skip)
                newest->chunks[newest->chunk_count++] = content->extents[i].chunk->info;
        }
    }
    content_unref(content);
}

static void index_fill(struct tree *tree, struct newest_files *newest)
{
    pthread_mutex_lock(&tree->lock);
    names_each_state(tree->names, newest_note, newest);
    pthread_mutex_unlock(&tree->lock);
    newest_trim(newest);
    for (size_t i = 0; i < newest->count && newest->chunk_count < CHUNKS_MAX; i++)
        newest_read(tree, newest, newest->refs[i]);
    while (newest->chunk_count)
        store_remember(tree->writer, &newest->chunks[--newest->chunk_count]);
    free(newest->chunks);
}

void tree_load_base_index(struct tree *tree)
{
    if (tree->base_index_loaded)
        return;
    pthread_mutex_lock(&tree->base_index_lock);
    struct newest_files *newest = tree->base_index_loaded ? NULL : calloc(1, sizeof *newest);
    if (newest)
        index_fill(tree, newest);
    free(newest);
    tree->base_index_loaded = true;
    pthread_mutex_unlock(&tree->base_index_lock);
}
