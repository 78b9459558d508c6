/* Giving space back: mark what is needed, and free the rest.
 *
 * Only what lies before the horizon, the end of the log at the start, can be freed. The first pass
 * marks while writers go on. The second stops them, and marks what they have come to need since. */
#include "tree/private.h"

#include <stdlib.h>

enum { GAIN_MIN = 4096 };

struct marking {
    struct tree *tree;
    struct store *store;
    struct pruning *pruning;
    struct map doomed; /* Versions by address. Holds only while the tree's lock does. */
    struct map seen;   /* Manifests and chunks, by offset. */
    struct ranges live;
    struct ref *manifests; /* Yet to be marked, as are `chunks`. */
    size_t manifest_count, manifest_capacity;
    struct chunk_info *chunks;
    size_t chunk_count, chunk_capacity;
};

static int manifest_note(struct marking *marking, struct ref ref)
{
    if (!ref.offset || map_get(&marking->seen, ref.offset))
        return 0;
    int error = array_reserve(&marking->manifests, &marking->manifest_capacity,
                              marking->manifest_count + 1, sizeof ref);
    if (error)
        return error;
    marking->manifests[marking->manifest_count++] = ref;
    return map_add(&marking->seen, ref.offset, marking);
}

static int state_note(void *context, const struct state *state, const struct version *version)
{
    struct marking *marking = context;

    if (version && map_get(&marking->doomed, (uintptr_t)version))
        return 0;
    int error = manifest_note(marking, state->manifest);
    return error ? error : manifest_note(marking, state->source);
}

static int content_note(struct marking *marking, struct content *content)
{
    pthread_mutex_lock(&content->lock);
    int error = array_reserve(&marking->chunks, &marking->chunk_capacity,
                              marking->chunk_count + content->count, sizeof *marking->chunks);
    for (size_t i = 0; i < content->count && !error; i++) {
        const struct chunk *chunk = content->extents[i].chunk;
        if (chunk->state == CHUNK_STORED && !map_get(&marking->seen, chunk->info.ref.offset))
            marking->chunks[marking->chunk_count++] = chunk->info;
    }
    if (!error && content->depth)
        error = manifest_note(marking, content->levels[content->depth - 1].ref);
    pthread_mutex_unlock(&content->lock);
    return error;
}

/* Notes what open files and drafts need. */
static int shelf_note(struct marking *marking)
{
    struct shelf *shelf = &marking->tree->shelf;
    int error = 0;

    shelf_clear(shelf);
    pthread_mutex_lock(&shelf->lock);
    for (struct list *link = shelf->all.next; link != &shelf->all && !error; link = link->next)
        error = content_note(marking, CONTAINER_OF(link, struct content, all));
    pthread_mutex_unlock(&shelf->lock);
    return error;
}

/* With the lock: notes what the tree needs, and puts the changes that forget the rest in `out`. */
static int tree_note(struct marking *marking, struct buffer *out)
{
    struct pruning *pruning = marking->pruning;
    struct names *names = marking->tree->names;
    int error = 0;

    pruning->forgotten = 0;
    for (size_t i = pruning->count; i-- > 0 && !error;) {
        const struct doomed *doomed = &pruning->versions[i];
        const struct path *path = map_get(&names->paths, doomed->path);
        struct version *version = path ? path_retired(path, doomed->number) : NULL;
        if (!version || version->lineage != doomed->lineage ||
            map_get(&marking->doomed, (uintptr_t)version))
            continue;
        error = map_add(&marking->doomed, (uintptr_t)version, version);
        if (out)
            change_forget(out, path, doomed->number);
        pruning->forgotten++;
    }
    if (!error)
        error = names_each_state(names, state_note, marking);
    map_free(&marking->doomed);
    return error ? error : manifest_note(marking, marking->tree->source);
}

static int manifest_mark(struct marking *marking, struct ref ref)
{
    struct content *content;

    int error = content_new(&marking->tree->shelf, marking->store, &content);
    if (error)
        return error;
    error = manifest_load(content, ref, &marking->live);
    for (size_t i = 0; i < content->count && !error; i++)
        error = store_mark(marking->store, &content->extents[i].chunk->info, &marking->seen,
                           &marking->live);
    content_unref(content);
    if (error == -EDAMAGED)
        return fail(error,
                    "%s. Nothing was pruned, since what that file needs is unknown; delete it "
                    "first, or run `epochfs compact --salvage`",
                    error_text());
    return error == -ESTALE ? 0 : error;
}

static int noted_mark(struct marking *marking)
{
    int error = 0;

    while (marking->chunk_count && !error)
        error = store_mark(marking->store, &marking->chunks[--marking->chunk_count], &marking->seen,
                           &marking->live);
    while (marking->manifest_count && !error)
        error = manifest_mark(marking, marking->manifests[--marking->manifest_count]);
    return error;
}

/* Counts what is neither needed nor free already. */
static int gain_count(struct marking *marking, uint64_t horizon)
{
    struct ranges taken = {0}, gain = {0};

    int error = log_freed(store_log(marking->store), &taken);
    for (size_t i = 0; i < marking->live.count && !error; i++)
        error = ranges_add(&taken, marking->live.items[i].start, marking->live.items[i].end);
    ranges_sort(&taken);
    if (!error)
        error = ranges_gaps(&taken, FIRST_RECORD_AT, horizon, &gain);
    /* Each list of freed ranges makes the one before unused, which must not count for ever. */
    marking->pruning->freed = ranges_size(&gain) < GAIN_MIN ? 0 : ranges_size(&gain);
    ranges_free(&taken);
    ranges_free(&gain);
    return error;
}

static int second_pass(struct marking *marking, uint64_t horizon)
{
    struct tree *tree = marking->tree;
    struct buffer changes = {0};

    store_freeze(marking->store);
    pthread_mutex_lock(&tree->lock);
    int error = tree_note(marking, &changes);
    if (!error)
        error = shelf_note(marking);
    if (!error)
        error = noted_mark(marking);
    if (!error)
        error = gain_count(marking, horizon);
    if (!error && marking->pruning->forgotten)
        error = tree_change(tree, &changes, APPLY_LOGGED);
    if (!error && marking->pruning->freed)
        error = log_commit_freed(store_log(marking->store), &marking->live, horizon);
    pthread_mutex_unlock(&tree->lock);
    store_release(marking->store);
    buffer_free(&changes);
    return error;
}

static int prune_alone(struct marking *marking)
{
    struct tree *tree = marking->tree;
    struct log *log = store_log(marking->store);
    bool dry_run = marking->pruning->dry_run;

    /* With the lock, the end cannot fall between an index and the commit that makes it needed. */
    pthread_mutex_lock(&tree->lock);
    uint64_t horizon = log_end(log);
    pthread_mutex_unlock(&tree->lock);

    int error = dry_run ? 0 : tree_check_writable(tree);
    if (!error && !dry_run)
        error = log_check_punch(log);
    if (!error && !dry_run)
        error = log_sync(log);
    if (!error)
        error = log_mark(log, marking->pruning->commits_kept, &marking->live);
    if (!error) {
        pthread_mutex_lock(&tree->lock);
        error = tree_unlock(tree, tree_note(marking, NULL));
    }
    if (!error)
        error = noted_mark(marking);
    if (!error)
        error = dry_run ? gain_count(marking, horizon) : second_pass(marking, horizon);
    return error || dry_run ? error : log_punch(log);
}

int tree_prune(struct tree *tree, struct pruning *pruning)
{
    struct marking marking = {.tree = tree, .pruning = pruning};

    if (tree->count > 1)
        return fail(-EROFS, "merged archives are pruned one at a time");
    pthread_mutex_lock(&tree->upkeep);
    marking.store = tree->members[0].store;
    int error = prune_alone(&marking);
    pthread_mutex_unlock(&tree->upkeep);
    map_free(&marking.seen);
    ranges_free(&marking.live);
    free(marking.manifests);
    free(marking.chunks);
    return error;
}
