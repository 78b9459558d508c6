#include "api/handle.h"
#include "base/pool.h"
#include "prune/retention.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    COMMITS_KEPT = 256, /* For `at=` and followers. All of them would pin a block for each save. */
    REST_FACTOR = 10,   /* Looking takes at most about a tenth of the time. */
    LOW_SHARE = 10,     /* A disk is low with less than a tenth free, */
    HELP_SHARE = 4,     /* and pruning helps if it adds a quarter to that. */
};

#define REST_MIN NANOSECONDS

static uint64_t generation_now(struct epochfs *fs)
{
    struct path_info root;

    return path_get(fs->tree, PATH_ROOT, &root) ? 0 : root.generation;
}

/* After a look that began at `start`, with the tree at `generation`. */
static void pace_rest(struct pace *pace, uint64_t generation, int64_t start)
{
    int64_t now = clock_ns(CLOCK_MONOTONIC), rest = (now - start) * REST_FACTOR;

    *pace = (struct pace){generation, now + (rest > REST_MIN ? rest : REST_MIN)};
}

/* With the lock. Unless `always`, it stops short if no version is due. Returns the bytes freed. */
static uint64_t history_prune(struct epochfs *fs, bool always)
{
    struct pruner *pruner = &fs->pruner;
    int64_t start = clock_ns(CLOCK_MONOTONIC);
    uint64_t generation = generation_now(fs);
    struct retention_choice choice;

    int error = retention_choose(fs->tree, &fs->options.history, &choice, NULL, NULL);
    struct prune_request request = {choice.versions, choice.count, .commits_kept = COMMITS_KEPT};
    if (!error && (always || choice.count) && tree_writable(fs->tree)) {
        error = prune_tree(fs->tree, &request);
        pruner->forgot |= !error && request.forgotten;
    }
    free(choice.versions);
    if (error && error != pruner->failure) {
        pruner->failure = error;
        warner_say(&fs->warner, "history is not being pruned: %s", error_text());
    }
    pruner->expiry = choice.expiry;
    pace_rest(&pruner->pruning, generation, start);
    return error ? 0 : request.freed;
}

static void history_tick(struct epochfs *fs)
{
    struct pruner *pruner = &fs->pruner;

    pthread_mutex_lock(&pruner->lock);
    if (clock_ns(CLOCK_MONOTONIC) >= pruner->pruning.rested &&
        (generation_now(fs) != pruner->pruning.generation ||
         clock_ns(CLOCK_REALTIME) >= pruner->expiry))
        history_prune(fs, false);
    pthread_mutex_unlock(&pruner->lock);
}

static void disk_watch(struct epochfs *fs)
{
    static const struct epochfs_retention nothing = {.keep = 0, .seconds = -1};
    struct pruner *pruner = &fs->pruner;
    int64_t start = clock_ns(CLOCK_MONOTONIC);
    struct epochfs_pruned pruned = {0};
    struct epochfs_space disk;

    uint64_t generation = start < pruner->watching.rested ? 0 : generation_now(fs);
    if (!generation || generation == pruner->watching.generation)
        return;
    if (!tree_statfs(fs->tree, &disk) && disk.available < disk.total / LOW_SHARE &&
        !epochfs_prune(fs, &nothing, EPOCHFS_DRY_RUN, &pruned, NULL, NULL) &&
        pruned.freed >= max_u64(MIB, disk.available / HELP_SHARE)) {
        pruner->warned = true;
        warner_say(&fs->warner,
                   "the disk of %s is running low, with %" PRIu64 " MiB left; `epochfs prune "
                   "--keep N` would free up to %" PRIu64 " MiB of old versions, also while it is "
                   "mounted, and `-o history=N` does so unasked",
                   tree_archive(fs->tree), disk.available / MIB, pruned.freed / MIB);
    }
    pace_rest(&pruner->watching, generation, start);
}

static void *pruner_run(void *context)
{
    struct epochfs *fs = context;
    const struct epochfs_retention *history = &fs->options.history;
    bool keeps_some = !retention_limits(history) || history->keep > 0 || history->seconds > 0;

    while (handle_wait(fs)) {
        if (retention_limits(history))
            history_tick(fs);
        if (keeps_some && !fs->pruner.warned)
            disk_watch(fs);
    }
    return NULL;
}

int pruner_start(struct epochfs *fs)
{
    int error = thread_start(&fs->pruner.thread, pruner_run, fs);

    fs->pruner.started = !error;
    return error;
}

void pruner_finish(struct epochfs *fs)
{
    if (!fs->pruner.started)
        return;
    pthread_join(fs->pruner.thread, NULL);
    pthread_mutex_lock(&fs->pruner.lock);
    if (retention_limits(&fs->options.history))
        history_prune(fs, fs->pruner.forgot);
    pthread_mutex_unlock(&fs->pruner.lock);
}

bool pruner_reclaim(void *context, int error)
{
    struct epochfs *fs = context;
    struct pruner *pruner = &fs->pruner;
    struct failure failure = {0};

    if ((error != -ENOSPC && error != -EDQUOT) || !retention_limits(&fs->options.history))
        return false;
    failure_keep(&failure, error);
    pthread_mutex_lock(&pruner->lock);
    int64_t start = clock_ns(CLOCK_MONOTONIC);
    uint64_t generation = generation_now(fs);
    /* After a try in vain, only a change or some time can make another one worth while. */
    if ((generation != pruner->reclaiming.generation || start >= pruner->reclaiming.rested) &&
        !history_prune(fs, true))
        pace_rest(&pruner->reclaiming, generation, start);
    pthread_mutex_unlock(&pruner->lock);
    failure_raise(&failure);
    return true; /* Another thread may have made room while this one waited. */
}

void pruner_make_room(struct epochfs *fs)
{
    if (retention_limits(&fs->options.history))
        pruner_reclaim(fs, tree_check_room(fs->tree));
}
