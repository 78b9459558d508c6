/* Filling the store's base index from manifests: with the newest, so that the first save after a
 * remount finds equal chunks and bases, and where those are not enough, with the last save of each
 * series. Only size depends on it, so what cannot be read is skipped. */
#include "tree/private.h"
#include "tree/versions.h"

enum {
    MANIFESTS_MAX = 1024,
    REMOTE_MANIFESTS_MAX = 8, /* Each takes a round trip. */
    CHUNKS_MAX = RECENT_CHUNKS / 2,
    /* No tensor with a chunk of its own fits in fewer bytes, so lines of a log need no saves. */
    SAVE_SIZE_MIN = 2 << 10,
    /* Finding the last saves goes through all names, so it pauses this many times as long. */
    PAUSE_FACTOR = 50,
};

/* ---- The newest files ---- */

struct newest_files {
    struct ref refs[2 * MANIFESTS_MAX];
    size_t count;
    struct ref source;     /* The newest, which no number of later files may hide. */
    struct chunk **chunks; /* Newest first. */
    size_t chunk_count, chunk_capacity;
    bool partial; /* Some file or chunk is left out. */
};

static int newer_first(const void *a, const void *b)
{
    return compare_u64(((const struct ref *)b)->offset, ((const struct ref *)a)->offset);
}

static void newest_trim(struct newest_files *newest)
{
    size_t kept = 0;

    qsort(newest->refs, newest->count, sizeof *newest->refs, newer_first);
    for (size_t i = 0; i < newest->count; i++)
        if (!kept || newest->refs[i].offset != newest->refs[kept - 1].offset)
            newest->refs[kept++] = newest->refs[i];
    newest->partial |= kept > MANIFESTS_MAX;
    newest->count = min_u64(kept, MANIFESTS_MAX);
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
    if (state->source.offset > newest->source.offset)
        newest->source = state->source;
    return 0;
}

/* A chunk of headers has many extents. Its first one stands for it. */
static bool extent_leads(const struct extent *extent)
{
    return !extent->skip && extent->chunk->state == CHUNK_STORED;
}

/* Adds the chunks of a file, from its end, until there are `most`. */
static void newest_read(struct tree *tree, struct newest_files *newest, struct ref ref, size_t most)
{
    struct content *content;

    if (content_from_manifest(&tree->contents, tree->writer, ref, NULL, &content))
        return;
    for (size_t i = content->count; i-- > 0 && newest->chunk_count < most;)
        if (extent_leads(&content->extents[i]) &&
            !array_reserve(&newest->chunks, &newest->chunk_capacity, newest->chunk_count + 1,
                           sizeof(struct chunk *)))
            newest->chunks[newest->chunk_count++] = chunk_ref(content->extents[i].chunk);
    content_unref(content);
}

/* Returns whether that was all that the archive has. */
static bool newest_load(struct tree *tree)
{
    struct newest_files *newest = calloc(1, sizeof *newest);
    size_t done = 0;

    if (!newest)
        return false;
    pthread_mutex_lock(&tree->lock);
    names_each_state(tree->names, newest_note, newest);
    pthread_mutex_unlock(&tree->lock);
    newest_trim(newest);
    if (log_is_remote(store_log(tree->writer)) && newest->count > REMOTE_MANIFESTS_MAX) {
        newest->count = REMOTE_MANIFESTS_MAX;
        newest->partial = true;
    }
    while (done < newest->count && newest->chunk_count < CHUNKS_MAX)
        newest_read(tree, newest, newest->refs[done++], CHUNKS_MAX);
    bool all = !newest->partial && newest->chunk_count < CHUNKS_MAX;
    if (newest->source.offset && newest->source.offset < newest->refs[done - 1].offset)
        newest_read(tree, newest, newest->source, RECENT_CHUNKS);
    while (newest->chunk_count) {
        struct chunk *chunk = newest->chunks[--newest->chunk_count];
        store_remember(tree->writer, &chunk->info);
        chunk_unref(chunk);
    }
    free(newest->chunks);
    free(newest);
    return all;
}

/* ---- The last saves ---- */

/* The key of a checkpoint's first piece of a tensor, or 0. */
static uint32_t span_key(const struct content *content, const struct span *span)
{
    for (size_t i = content_find(content, span->offset);
         i < content->count && content->extents[i].offset < span->offset + span->length; i++)
        if (content->extents[i].chunk->info.key)
            return content->extents[i].chunk->info.key;
    return 0;
}

/* Where a file's last save starts. Of the checkpoints in one file, those up to a namesake of the
 * last complete one are earlier saves. */
static uint64_t last_save_start(const struct content *content)
{
    uint32_t last = 0;

    for (size_t i = content->span_count; i-- > 0;) {
        const struct span *span = &content->spans[i];
        uint32_t key = span->complete ? span_key(content, span) : 0;
        if (last && key == last)
            return span->offset + span->length;
        last = last ? last : key;
    }
    return 0;
}

static int content_keep(const struct content *content, uint64_t id)
{
    size_t first = content_find(content, last_save_start(content)), count = 0;
    struct chunk **chunks = calloc(content->count - first + 1, sizeof(struct chunk *));

    if (!chunks)
        return fail_memory();
    for (size_t i = first; i < content->count; i++)
        if (extent_leads(&content->extents[i]))
            chunks[count++] = content->extents[i].chunk;
    int error = store_keep(content->store, id, chunks, count);
    free(chunks);
    return error;
}

int tree_keep_bases(struct tree *tree, struct ref manifest, uint64_t id)
{
    struct content *content;

    int error = content_from_manifest(&tree->contents, tree->writer, manifest, NULL, &content);
    if (error)
        return error;
    error = content_keep(content, id);
    content_unref(content);
    return error;
}

static int version_keep(struct tree *tree, const struct listed_version *version)
{
    struct file *file;

    if (store_keeps(tree->writer, version->stamp))
        return 0;
    int error = file_open_version(tree, version->path, version->number, NULL, &file);
    if (error)
        return error == -ENOMEM ? error : 0;
    error = content_keep(file->content, version->stamp);
    file_close(file);
    return error;
}

/* The saves that were kept go first, so that two of a series are never in memory at once. */
static int last_saves_load(struct tree *tree, struct base_loader *loader)
{
    struct version_set list = {0};
    struct map stamps = {0};
    int64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);

    int error = tree->setup.last_saves(tree->setup.saves, &list);
    int64_t pause = PAUSE_FACTOR * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start);
    for (size_t i = 0; i < list.count && !error; i++)
        error = map_add(&stamps, list.all[i].stamp, &list.all[i]);
    if (!error)
        store_keep_only(tree->writer, &stamps);
    for (size_t i = 0; i < list.count && !error; i++)
        error = version_keep(tree, &list.all[i]);
    map_free(&stamps);
    free(list.all);
    loader->not_before = clock_ns(CLOCK_MONOTONIC) + pause;
    loader->partial = error;
    loader->save_began = false;
    return error;
}

static bool last_saves_are_due(struct tree *tree, const struct base_loader *loader)
{
    return loader->save_began && tree->setup.last_saves &&
           (loader->partial || store_outgrew_recent(tree->writer)) &&
           clock_ns(CLOCK_MONOTONIC) >= loader->not_before;
}

/* Whether this is the write with which the file may have begun a save. */
static bool write_begins_save(struct file *file, size_t size)
{
    uint64_t before = atomic_fetch_add(&file->written, size);

    /* Appending takes the file's content out of the cache, and later it would be read again. */
    return file->found_checkpoints ? !before
                                   : before < SAVE_SIZE_MIN && before + size >= SAVE_SIZE_MIN;
}

void file_load_bases(struct file *file, size_t size)
{
    struct tree *tree = file->tree;
    struct base_loader *loader = &tree->bases;

    if (write_begins_save(file, size))
        loader->save_began = true;
    if (store_missed_equals(tree->writer) && !atomic_exchange(&loader->warned, true))
        warner_say(&tree->warner,
                   "%s: some bytes are being stored a second time, as they are neither in the "
                   "last save of a series nor among the newest %d chunks",
                   tree->archives[0].path, RECENT_CHUNKS);
    if (loader->started && !last_saves_are_due(tree, loader))
        return;
    pthread_mutex_lock(&loader->lock);
    if (!loader->started && !loader->steered)
        loader->partial = !newest_load(tree);
    if (!loader->steered && last_saves_are_due(tree, loader) && last_saves_load(tree, loader))
        warner_say(&tree->warner, "%s: new saves may not be coded against earlier ones: %s",
                   tree->archives[0].path, error_text());
    loader->started = true;
    pthread_mutex_unlock(&loader->lock);
}

/* ---- For thinning ---- */

void tree_steer_bases(struct tree *tree, bool steered)
{
    pthread_mutex_lock(&tree->bases.lock);
    store_forget_all(tree->writer);
    tree->bases.steered = steered;
    tree->bases.started = steered;
    pthread_mutex_unlock(&tree->bases.lock);
}

int tree_offer_bases(const struct content *content, uint64_t id)
{
    for (size_t i = 0; i < content->count; i++)
        if (extent_leads(&content->extents[i]))
            store_remember(content->store, &content->extents[i].chunk->info);
    return id ? content_keep(content, id) : 0;
}
