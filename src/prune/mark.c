/* Giving space back: mark what is needed, and free the rest.
 *
 * Only what lies before the horizon, the end of the log at the start, can be freed. The first pass
 * marks while writers go on. The second stops them, and marks what they have come to need since. */
#include "prune/prune.h"
#include "tree/internal.h"

enum { GAIN_MIN = 4096 };

struct marker {
    struct tree *tree;
    struct store *store;
    struct prune_request *request;
    struct map forgotten; /* Versions by address. Holds only while the tree's lock does. */
    struct map seen;      /* Manifests and chunks, by offset. */
    struct ranges live;
    struct ref *manifests; /* Yet to be marked, as are `chunks`. */
    size_t manifest_count, manifest_capacity;
    struct chunk_info *chunks;
    size_t chunk_count, chunk_capacity;
};

static int manifest_note(struct marker *marker, struct ref ref)
{
    if (!ref.offset || map_get(&marker->seen, ref.offset))
        return 0;
    int error =
        ARRAY_APPEND(marker->manifests, marker->manifest_count, marker->manifest_capacity, ref);
    return error ? error : map_add(&marker->seen, ref.offset, marker);
}

static int state_note(void *context, const struct state *state, const struct version *version)
{
    struct marker *marker = context;

    if (version && map_get(&marker->forgotten, (uintptr_t)version))
        return 0;
    int error = manifest_note(marker, state->manifest);
    return error ? error : manifest_note(marker, state->source);
}

static int content_note(struct marker *marker, struct content *content)
{
    pthread_mutex_lock(&content->lock);
    int error = array_reserve(&marker->chunks, &marker->chunk_capacity,
                              marker->chunk_count + content->count, sizeof *marker->chunks);
    for (size_t i = 0; i < content->count && !error; i++) {
        const struct chunk *chunk = content->extents[i].chunk;
        if (chunk->state == CHUNK_STORED && !map_get(&marker->seen, chunk->info.ref.offset))
            marker->chunks[marker->chunk_count++] = chunk->info;
    }
    if (!error && content->depth)
        error = manifest_note(marker, content->levels[content->depth - 1].ref);
    pthread_mutex_unlock(&content->lock);
    return error;
}

/* Notes what open files and drafts need. */
static int open_contents_note(struct marker *marker)
{
    struct content_cache *cache = &marker->tree->contents;
    int error = 0;

    content_cache_clear(cache);
    pthread_mutex_lock(&cache->lock);
    for (struct list *link = cache->all.next; link != &cache->all && !error; link = link->next)
        error = content_note(marker, CONTAINER_OF(link, struct content, link));
    pthread_mutex_unlock(&cache->lock);
    return error;
}

/* With the lock: notes what the tree needs, and puts the changes that forget the rest in `out`. */
static int tree_note(struct marker *marker, struct buffer *out)
{
    struct prune_request *request = marker->request;
    struct names *names = marker->tree->names;
    int error = 0;

    request->forgotten = request->remnants = 0;
    for (size_t i = request->count; i-- > 0 && !error;) {
        const struct version_id *id = &request->versions[i];
        const struct path *path = map_get(&names->paths, id->path);
        struct version *version = path ? path_retired(path, id->number) : NULL;
        if (!version || version->lineage != id->lineage ||
            map_get(&marker->forgotten, (uintptr_t)version))
            continue;
        error = map_add(&marker->forgotten, (uintptr_t)version, version);
        if (out)
            change_forget(out, path, id->number);
        request->forgotten++;
        /* Commits keep its tails, and records seldom start and end where a hole can. So only a
         * version with no bytes is sure to leave none. */
        request->remnants += version->state.size > version->state.holes;
    }
    if (!error)
        error = names_each_state(names, state_note, marker);
    map_free(&marker->forgotten);
    return error ? error : manifest_note(marker, marker->tree->source);
}

static int manifest_mark(struct marker *marker, struct ref ref)
{
    struct content *content = NULL;

    int error =
        content_from_manifest(&marker->tree->contents, marker->store, ref, &marker->live, &content);
    for (size_t i = 0; !error && i < content->count; i++)
        error = store_mark(marker->store, &content->extents[i].chunk->info,
                           content->extents[i].chunk, &marker->seen, &marker->live);
    content_unref(content);
    if (error == -EDAMAGED)
        return fail(error,
                    "%s. Nothing was pruned, since what that file needs is unknown; delete it "
                    "first, or run `epochfs compact --salvage`",
                    error_text());
    return error == -ESTALE ? 0 : error;
}

static int noted_mark(struct marker *marker)
{
    int error = 0;

    while (marker->chunk_count && !error)
        error = store_mark(marker->store, &marker->chunks[--marker->chunk_count], NULL,
                           &marker->seen, &marker->live);
    while (marker->manifest_count && !error)
        error = manifest_mark(marker, marker->manifests[--marker->manifest_count]);
    return error;
}

/* Counts what is neither needed nor free already. */
static int gain_count(struct marker *marker, uint64_t horizon)
{
    struct ranges taken = {0}, gain = {0};

    int error = log_freed(store_log(marker->store), &taken);
    if (!error)
        error = ranges_add_all(&taken, &marker->live);
    ranges_sort(&taken);
    if (!error)
        error = ranges_gaps(&taken, FIRST_RECORD_AT, horizon, &gain);
    /* Each prune leaves the previous list of freed ranges unused. That alone is no gain. */
    marker->request->freed = ranges_size(&gain) < GAIN_MIN ? 0 : ranges_size(&gain);
    ranges_free(&taken);
    ranges_free(&gain);
    return error;
}

static int second_pass(struct marker *marker, uint64_t horizon)
{
    struct tree *tree = marker->tree;
    struct buffer changes = {0};

    store_freeze(marker->store);
    pthread_mutex_lock(&tree->lock);
    int error = tree_note(marker, &changes);
    if (!error)
        error = open_contents_note(marker);
    if (!error)
        error = noted_mark(marker);
    if (!error)
        error = gain_count(marker, horizon);
    if (!error && marker->request->forgotten)
        error = tree_change(tree, &changes, APPLY_LOGGED);
    if (!error && marker->request->freed)
        error = log_commit_freed(store_log(marker->store), &marker->live, horizon);
    pthread_mutex_unlock(&tree->lock);
    if (!error && marker->request->freed)
        store_forget_freed(marker->store);
    store_release(marker->store);
    buffer_free(&changes);
    return error;
}

static int prune_locked(struct marker *marker)
{
    struct tree *tree = marker->tree;
    struct log *log = store_log(marker->store);
    bool dry_run = marker->request->dry_run;

    /* With the lock, the end cannot fall between an index and the commit that makes it needed. */
    pthread_mutex_lock(&tree->lock);
    uint64_t horizon = log_end(log);
    pthread_mutex_unlock(&tree->lock);

    tree_will_read_manifests(tree);
    int error = dry_run ? log_check_features(log) : tree_check_writable(tree);
    if (!error && !dry_run)
        error = log_check_punch(log);
    if (!error && !dry_run)
        error = log_sync(log, SEAL_IF_ROOM);
    if (!error)
        error = log_mark(log, marker->request->commits_kept, &marker->live);
    if (!error)
        error = log_mark_parity(log, false, &marker->live);
    if (!error) {
        pthread_mutex_lock(&tree->lock);
        error = tree_unlock(tree, tree_note(marker, NULL));
    }
    if (!error)
        error = noted_mark(marker);
    if (!error)
        error = dry_run ? gain_count(marker, horizon) : second_pass(marker, horizon);
    return error || dry_run ? error : log_punch(log);
}

int prune_tree(struct tree *tree, struct prune_request *request)
{
    struct marker marker = {.tree = tree, .request = request};

    if (tree->count > 1)
        return fail(-EROFS, "merged archives are pruned one at a time");
    pthread_mutex_lock(&tree->upkeep);
    marker.store = tree->archives[0].store;
    int error = prune_locked(&marker);
    pthread_mutex_unlock(&tree->upkeep);
    map_free(&marker.seen);
    ranges_free(&marker.live);
    free(marker.manifests);
    free(marker.chunks);
    return error;
}
