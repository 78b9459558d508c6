/* After a remount, the newest manifests tell the store which chunks a save may be like. It is all
 * advice, so what cannot be read is passed over. */
#include "tree/private.h"

#include <stdlib.h>

enum { MANIFESTS_MAX = 1024, CHUNKS_MAX = 1 << 16 };

struct newest {
    struct ref refs[2 * MANIFESTS_MAX];
    size_t count;
    struct chunk_info *chunks; /* Newest first. */
    size_t chunk_count, chunk_capacity;
};

static int newer_first(const void *a, const void *b)
{
    return compare_u64(((const struct ref *)b)->offset, ((const struct ref *)a)->offset);
}

static void newest_trim(struct newest *newest)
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
    struct newest *newest = context;

    (void)version;
    if (newest->count + 2 > COUNT_OF(newest->refs))
        newest_trim(newest);
    if (state->manifest.offset)
        newest->refs[newest->count++] = state->manifest;
    if (state->source.offset)
        newest->refs[newest->count++] = state->source;
    return 0;
}

static void newest_read(struct tree *tree, struct newest *newest, struct ref ref)
{
    struct content *content;

    if (content_new(&tree->shelf, tree->writer, &content))
        return;
    size_t first = newest->chunk_count;
    if (!manifest_load(content, ref, NULL) &&
        !array_reserve(&newest->chunks, &newest->chunk_capacity, first + content->count,
                       sizeof *newest->chunks)) {
        for (size_t i = content->count; i-- > 0;) {
            /* A chunk of headers has many extents. Its first one stands for it. */
            if (!content->extents[i].skip)
                newest->chunks[newest->chunk_count++] = content->extents[i].chunk->info;
        }
    }
    content_unref(content);
}

static void refill(struct tree *tree, struct newest *newest)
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

void tree_refill(struct tree *tree)
{
    if (tree->refilled)
        return;
    pthread_mutex_lock(&tree->refill_lock);
    struct newest *newest = tree->refilled ? NULL : calloc(1, sizeof *newest);
    if (newest)
        refill(tree, newest);
    free(newest);
    tree->refilled = true;
    pthread_mutex_unlock(&tree->refill_lock);
}
