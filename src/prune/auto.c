#include "prune/auto.h"

#include "prune/prune.h"
#include "tree/internal.h"

enum {
    COMMITS_KEPT = 256, /* For `at=` and followers. All of them would pin a block for each save. */
    REST_FACTOR = 10,   /* Looking takes at most about a tenth of the time. */
    LOW_SHARE = 10,     /* A disk is low with less than a tenth free, */
    HELP_SHARE = 4,     /* and pruning helps if it adds a quarter to that. */
};

#define REST_MIN NANOSECONDS

static uint64_t generation_now(struct pruner *pruner)
{
    struct path_info root;

    return path_get(pruner->tree, PATH_ROOT, &root) ? 0 : root.generation;
}

/* After a look that began at `start`, with the tree at `generation`. */
static void pace_rest(struct pace *pace, uint64_t generation, int64_t start)
{
    int64_t now = clock_ns(CLOCK_MONOTONIC), rest = (now - start) * REST_FACTOR;

    *pace = (struct pace){generation, now + (rest > REST_MIN ? rest : REST_MIN)};
}

/* With the lock, or as the only thread. Unless `always`, it does nothing if no version is due.
 * Returns the bytes freed. */
static uint64_t history_prune(struct pruner *pruner, bool always)
{
    int64_t start = clock_ns(CLOCK_MONOTONIC);
    uint64_t generation = generation_now(pruner);
    struct retention_choice choice;

    int error =
        retention_choose(pruner->tree, pruner->saves, &pruner->history, &choice, NULL, NULL);
    struct prune_request request = {choice.versions, choice.count, .commits_kept = COMMITS_KEPT};
    if (!error && (always || choice.count) && tree_writable(pruner->tree)) {
        error = prune_tree(pruner->tree, &request);
        pruner->forgot |= !error && request.forgotten;
    }
    free(choice.versions);
    if (error && error != pruner->failure) {
        pruner->failure = error;
        warner_say(&pruner->warner, "history is not being pruned: %s", error_text());
    }
    pruner->expiry = choice.expiry;
    pace_rest(&pruner->pruning, generation, start);
    return error ? 0 : request.freed;
}

static void history_tick(struct pruner *pruner)
{
    pthread_mutex_lock(&pruner->lock);
    if (clock_ns(CLOCK_MONOTONIC) >= pruner->pruning.rested &&
        (generation_now(pruner) != pruner->pruning.generation ||
         clock_ns(CLOCK_REALTIME) >= pruner->expiry))
        history_prune(pruner, false);
    pthread_mutex_unlock(&pruner->lock);
}

static void disk_watch(struct pruner *pruner)
{
    static const struct epochfs_retention nothing = {.keep = 0, .seconds = -1};
    int64_t start = clock_ns(CLOCK_MONOTONIC);
    struct epochfs_pruned pruned = {0};
    struct epochfs_space disk;

    uint64_t generation = start < pruner->watching.rested ? 0 : generation_now(pruner);
    if (!generation || generation == pruner->watching.generation)
        return;
    if (!tree_statfs(pruner->tree, &disk) && disk.available < disk.total / LOW_SHARE &&
        !prune_by_retention(pruner->tree, &nothing, true, &pruned, NULL, NULL) &&
        pruned.freed >= max_u64(MIB, disk.available / HELP_SHARE)) {
        pruner->warned = true;
        warner_say(&pruner->warner,
                   "the disk of %s is running low, with %" PRIu64 " MiB left; `epochfs prune "
                   "--keep N` would free up to %" PRIu64 " MiB of old versions, also while it is "
                   "mounted, and `-o history=N` does so unasked",
                   pruner->tree->archives[0].path, disk.available / MIB, pruned.freed / MIB);
    }
    pace_rest(&pruner->watching, generation, start);
}

static void pruner_tick(void *context)
{
    struct pruner *pruner = context;
    const struct epochfs_retention *history = &pruner->history;
    bool keeps_some = !retention_limits(history) || history->keep > 0 || history->seconds > 0;

    if (retention_limits(history))
        history_tick(pruner);
    if (keeps_some && !pruner->warned)
        disk_watch(pruner);
}

int pruner_start(struct pruner *pruner, struct tree *tree, const struct epochfs_options *options)
{
    *pruner = (struct pruner){tree,
                              options->history,
                              {options->warn, options->context},
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    int error = saves_new(tree, &pruner->saves);
    return error || !tree_writable(tree) ? error
                                         : ticker_start(&pruner->ticker, pruner_tick, pruner);
}

void pruner_finish(struct pruner *pruner)
{
    if (ticker_stop(&pruner->ticker) && retention_limits(&pruner->history))
        history_prune(pruner, pruner->forgot);
    saves_free(pruner->saves);
    pruner->saves = NULL;
}

bool pruner_reclaim(void *context, int error)
{
    struct pruner *pruner = context;
    struct failure failure = {0};

    if (!error_is_no_space(error) || !retention_limits(&pruner->history))
        return false;
    failure_keep(&failure, error);
    pthread_mutex_lock(&pruner->lock);
    int64_t start = clock_ns(CLOCK_MONOTONIC);
    uint64_t generation = generation_now(pruner);
    /* After a try that freed nothing, wait for a change to the tree or for some time to pass. */
    if ((generation != pruner->reclaiming.generation || start >= pruner->reclaiming.rested) &&
        !history_prune(pruner, true))
        pace_rest(&pruner->reclaiming, generation, start);
    pthread_mutex_unlock(&pruner->lock);
    failure_raise(&failure);
    return true; /* Another thread may have made room while this one waited. */
}

void pruner_make_room(struct pruner *pruner)
{
    if (retention_limits(&pruner->history))
        pruner_reclaim(pruner, tree_check_room(pruner->tree));
}
