/* Decides whether a job may resume from an epoch. In doubt the answer is no, because resuming from
 * the epoch before costs only time. */
#include "views/epochs/epochs.h"

/* What the files of one epoch have shown so far. */
struct epoch_evidence {
    bool unfinished; /* Something is torn, missing or still being written. */
    bool known;      /* A checkpoint in a format that epochfs reads, complete or not. */
    bool complete;   /* A complete one, under its final name. */
    bool opaque;     /* A closed file in another format, with the extension of a checkpoint. */
    bool shards, shard_metadata;       /* Of a distributed checkpoint. */
    bool trainer_files, trainer_state; /* What transformers writes first, and last. */
    bool temporary;                    /* A closed file with a temporary name. */
    struct timespec newest_complete, newest_temporary;
};

static bool is_among(const char *name, const char *const *names)
{
    for (; *names; names++)
        if (!strcmp(name, *names))
            return true;
    return false;
}

static bool time_before(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec ? a.tv_nsec < b.tv_nsec : a.tv_sec < b.tv_sec;
}

static void time_raise(struct timespec *newest, struct timespec time)
{
    if (time_before(*newest, time))
        *newest = time;
}

static void note_markers(struct epoch_evidence *evidence, const struct path_info *file)
{
    static const char *const first[] = {
        "adapter_config.json", "adapter_model.safetensors", "config.json", "model.safetensors",
        "pytorch_model.bin",   "training_args.bin",         NULL};
    /* Accelerate without the Trainer uses the same folders, and ends with the second of these. */
    static const char *const last[] = {"trainer_state.json", "random_states_0.pkl", NULL};
    bool written = !file->writing && file->has_current && file->current.size;

    evidence->trainer_files |= is_among(file->name, first);
    evidence->trainer_state |= written && is_among(file->name, last);
    evidence->shards |= name_is_shard(file->name);
    evidence->shard_metadata |= written && !strcmp(file->name, ".metadata");
}

static int note_file(void *context, const struct path_info *file)
{
    struct epoch_evidence *evidence = context;

    if (!S_ISREG(file->mode))
        return 0;
    note_markers(evidence, file);
    bool known = path_has_checkpoint(file);
    bool suggested = name_suggests_checkpoint(file->name);
    bool empty = !file->has_current || !file->current.allocated;

    evidence->known |= known;
    if (file->writing) {
        /* A log may stay open for as long as the job runs. */
        evidence->unfinished |= known || suggested || path_is_blank(file);
    } else if (name_temporary(file->name)) {
        evidence->temporary = true;
        time_raise(&evidence->newest_temporary, file->current.mtime);
    } else if (known && !file->current.incomplete) {
        evidence->complete = true;
        time_raise(&evidence->newest_complete, file->current.mtime);
    } else if (known || (suggested && empty)) {
        evidence->unfinished = true;
    } else {
        evidence->opaque |= suggested;
    }
    return 0;
}

static bool named_by_trainer(const char *name)
{
    uint64_t step;

    return !strncmp(name, "checkpoint-", strlen("checkpoint-")) &&
           name_bare(name + strlen("checkpoint-"), &step);
}

static int note_part(struct tree *tree, uint64_t id, struct epoch_evidence *evidence)
{
    struct path_info path;
    int error = path_get(tree, id, &path);

    if (error)
        return error == -ENOENT ? 0 : error;
    if (!S_ISDIR(path.mode))
        return note_file(evidence, &path);
    if (name_temporary(path.name)) {
        evidence->unfinished = true;
        return 0;
    }
    /* Marker files speak only for the folder that they are in. */
    evidence->trainer_files = evidence->trainer_state = false;
    evidence->shards = evidence->shard_metadata = false;
    error = paths_walk(tree, id, true, note_file, evidence);
    evidence->unfinished |=
        (evidence->shards && !evidence->shard_metadata) ||
        (named_by_trainer(path.name) && evidence->trainer_files && !evidence->trainer_state);
    return error;
}

/* A temporary file is a save in progress, or a killed one, until a later save has succeeded. */
static bool evidence_settled(const struct epoch_evidence *evidence)
{
    return !evidence->unfinished &&
           (!evidence->temporary ||
            time_before(evidence->newest_temporary, evidence->newest_complete));
}

int run_latest(struct views *views, const struct run_table *run, uint64_t *number)
{
    /* A run with no checkpoint in a known format can only be judged by its names. */
    bool any_known = false, guessed = false;

    for (size_t end = run->part_count; end;) {
        struct run_epoch epoch = run_find_epoch(run, run->parts[end - 1].epoch);
        struct epoch_evidence evidence = {0};
        for (size_t i = 0; i < epoch.count; i++) {
            int error = note_part(views->tree, epoch.parts[i].path, &evidence);
            if (error)
                return error;
        }
        any_known |= evidence.known;
        if (evidence_settled(&evidence) && (evidence.complete || (evidence.opaque && !guessed))) {
            *number = run->parts[end - 1].epoch;
            if (evidence.complete)
                return 0;
            guessed = true;
        }
        end -= epoch.count;
    }
    return guessed && !any_known ? 0 : fail(-ENOENT, "no epoch is complete yet");
}
