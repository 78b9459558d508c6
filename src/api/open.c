/* Opening and closing archives, and their background threads. */
#include "api/handle.h"
#include "api/options.h"
#include "base/url.h"
#include "saves/saves.h"

enum { MERGED_MAX = 8192 };

#define STALL_AFTER (10 * NANOSECONDS)

const char *epochfs_version(void)
{
    return PACKAGE_VERSION;
}

const char *epochfs_error(void)
{
    return error_text();
}

void epochfs_options_init(struct epochfs_options *options)
{
    *options = (struct epochfs_options){
        .compress = true,
        .delta = 4,
        .parity = 2,
        .cache = 48 * MIB,
        .history = {.keep = -1, .seconds = -1},
    };
}

static void syncer_tick(void *context)
{
    struct epochfs *fs = context;
    int error = tree_tick(fs->tree);

    /* A writer's log warns of its own failures. */
    if (error && error != fs->sync_failure && fs->options.read_only)
        warner_say(&fs->warner, "%s", error_text());
    fs->sync_failure = error;
}

static void protector_tick(void *context)
{
    struct epochfs *fs = context;

    tree_protect(fs->tree, clock_ns(CLOCK_MONOTONIC));
}

static int last_saves_list(void *context, struct version_set *list)
{
    struct epochfs *fs = context;

    return saves_last_files(fs->saves, list);
}

int handle_check_options(const struct epochfs_options *options, size_t count)
{
    if (!all_zero(options->reserved, sizeof options->reserved))
        return fail(-EINVAL, "these options need a newer libepochfs");
    if (options->delta > EPOCHFS_DELTA_MAX && options->delta != EPOCHFS_DELTA_AUTO)
        return fail(-EINVAL, "delta may be at most %d", EPOCHFS_DELTA_MAX);
    if (options->parity > EPOCHFS_PARITY_MAX)
        return fail(-EINVAL, "parity may be at most %d", EPOCHFS_PARITY_MAX);
    if (options->threads > THREADS_MAX)
        return fail(-EINVAL, "threads may be at most %d", THREADS_MAX);
    if (options->history.keep < -1 || options->history.seconds < -1)
        return fail(-EINVAL, "a limit on history is at least 0, or -1 for none");
    if (!count || count > MERGED_MAX)
        return fail(-EINVAL, "name from 1 to %d archives", MERGED_MAX);
    if (count > 1 && options->at_commit)
        return fail(-EINVAL, "each archive numbers its own commits; give a time instead");
    return 0;
}

static int handle_free(struct epochfs *fs)
{
    pruner_finish(&fs->pruner);
    views_free(fs->views);
    saves_free(fs->saves);
    int error = fs->tree ? tree_close(fs->tree) : 0;
    io_watch_stop(&fs->watch);
    free(fs);
    return error;
}

int handle_open(const char *const *paths, size_t count, const struct epochfs_options *options,
                const struct tree_setup *setup, struct epochfs **result)
{
    struct epochfs *fs = calloc(1, sizeof *fs);
    struct tree_setup reclaiming = *setup;

    if (!fs)
        return fail_memory();
    options_default(&fs->options);
    if (options)
        fs->options = *options;
    fs->options.read_only |= count > 1 || fs->options.at_commit || fs->options.at_time;
    fs->count = count;
    fs->opened = clock_ns(CLOCK_REALTIME);
    fs->warner = (struct warner){fs->options.warn, fs->options.context};
    reclaiming.reclaim = pruner_reclaim;
    reclaiming.context = &fs->pruner;
    reclaiming.last_saves = last_saves_list;
    reclaiming.saves = fs;
    list_init(&fs->files);
    pthread_mutex_init(&fs->lock, NULL);

    int error = handle_check_options(&fs->options, count);
    if (!error && fs->warner.say) {
        reclaiming.io = &fs->watch.io;
        error =
            io_watch_start(&fs->watch, setup->io ? setup->io : &io_system, STALL_AFTER, fs->warner);
    }
    if (!error)
        error = tree_open(paths, count, &fs->options, &reclaiming, &fs->tree);
    if (!error && (path_is_url(paths[0]) || !realpath(paths[0], fs->archive)))
        snprintf(fs->archive, sizeof fs->archive, "%s", paths[0]);
    if (!error)
        error = views_new(fs->tree, &fs->views);
    if (!error)
        error = saves_new(fs->tree, &fs->saves);
    if (!error)
        error = ticker_start(&fs->syncer, syncer_tick, fs);
    if (error)
        handle_free(fs);
    else if ((error = pruner_start(&fs->pruner, fs->tree, &fs->options)) ||
             (tree_writable(fs->tree) &&
              (error = ticker_start(&fs->protector, protector_tick, fs))))
        epochfs_close(fs);
    else
        *result = fs;
    return error;
}

int epochfs_open(const char *path, const struct epochfs_options *options, struct epochfs **fs)
{
    return handle_open(&path, 1, options, &(struct tree_setup){0}, fs);
}

int epochfs_open_merged(const char *const *paths, size_t count,
                        const struct epochfs_options *options, struct epochfs **fs)
{
    struct epochfs_options reading;

    epochfs_options_init(&reading);
    if (options)
        reading = *options;
    reading.read_only = true;
    return handle_open(paths, count, &reading, &(struct tree_setup){0}, fs);
}

int epochfs_close(struct epochfs *fs)
{
    struct failure failure = {0};

    ticker_stop(&fs->syncer);
    ticker_stop(&fs->protector);
    while (!list_empty(&fs->files)) {
        struct epochfs_file *file = CONTAINER_OF(list_pop(&fs->files), struct epochfs_file, link);
        if (file->whole)
            epochfs_file_abandon(file);
        else
            failure_keep(&failure, epochfs_file_close(file));
    }
    failure_keep(&failure, handle_free(fs));
    return failure_raise(&failure);
}

int epochfs_sync(struct epochfs *fs)
{
    return tree_sync(fs->tree);
}

int epochfs_refresh(struct epochfs *fs)
{
    return fs->options.read_only ? tree_refresh(fs->tree) : 0;
}

bool epochfs_writable(struct epochfs *fs)
{
    return tree_writable(fs->tree);
}

int epochfs_statfs(struct epochfs *fs, struct epochfs_space *space)
{
    return tree_statfs(fs->tree, space);
}
