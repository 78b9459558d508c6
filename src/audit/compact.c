/* Compacting: check the old archive, copy it, read the copy back, and only then put it in place. */
#include "audit/private.h"
#include "audit/replace.h"

#include <stdio.h>

struct compaction {
    struct inquiry *inquiry;
    struct meter meter;
    struct successor successor;
    struct audit old;
    struct map copies;   /* From the offset of an old manifest to the new one's reference. */
    struct buffer index; /* The new tree. */
};

static void refuge_choose(struct audit *audit)
{
    const struct names *names = audit->tree->names;

    snprintf(audit->refuge, sizeof audit->refuge, "lost+found");
    for (unsigned i = 1;; i++) {
        const struct path *path = path_child(names, names->root, audit->refuge);
        if (!path || !path->inode || path_is_folder(path))
            return;
        snprintf(audit->refuge, sizeof audit->refuge, "lost+found.%u", i);
    }
}

static int damage_refuse(const struct compaction *compaction)
{
    return fail(-EDAMAGED,
                "%s is damaged, and was left as it is; `epochfs verify` says how, and `epochfs "
                "compact --salvage` copies what is readable",
                compaction->inquiry->path);
}

static int old_check(struct compaction *compaction)
{
    struct audit *old = &compaction->old;
    bool salvage = compaction->inquiry->setup->salvage;

    int error = audit_open(old, compaction->inquiry, &compaction->meter);
    if (error)
        return error;
    compaction->meter.work = 2 * old->record_bytes + (salvage ? 3 : 2) * old->content_bytes;
    compaction->meter.bytes = max_u64(old->record_bytes, old->content_bytes);
    error = audit_log(old);
    if (error)
        return error;
    if (!salvage) /* Copying decodes every chunk anyway. */
        return compaction->inquiry->verdict.damage ? damage_refuse(compaction) : 0;
    refuge_choose(old);
    return audit_files(old);
}

static bool holding_is_copied(const struct holding *holding)
{
    return !holding->lost || holding->partly_readable;
}

static int manifest_carry(struct compaction *compaction, struct ref manifest, struct tree *to,
                          struct ref *copy)
{
    const struct ref *earlier = map_get(&compaction->copies, manifest.offset);

    if (earlier)
        *copy = *earlier;
    if (earlier || !manifest.offset)
        return 0;
    int error = manifest_copy(&compaction->old, manifest, to, copy);
    return error ? error : map_add(&compaction->copies, manifest.offset, copy);
}

static int holdings_carry(struct compaction *compaction, struct tree *to)
{
    int error = 0;

    for (size_t i = 0; i < compaction->old.count && !error; i++) {
        struct holding *holding = &compaction->old.holdings[i];
        if (!holding_is_copied(holding))
            continue;
        if (!holding->source_lost)
            error = manifest_carry(compaction, holding->state.source, to, &holding->new_source);
        if (!error)
            error = manifest_carry(compaction, holding->state.manifest, to, &holding->new_manifest);
    }
    if (error == -EDAMAGED || error == -ESTALE)
        return damage_refuse(compaction);
    return error;
}

static int new_write(struct compaction *compaction)
{
    const struct inquiry *inquiry = compaction->inquiry;
    struct tree_setup setup = {.io = inquiry->setup->io, .sequence = inquiry->verdict.commit};
    struct epochfs_options options = *inquiry->options;
    const char *path = compaction->successor.working;
    struct failure failure = {0};
    struct tree *tree;

    options.read_only = false;
    options.create = true;
    options.warn = NULL; /* Every failure comes back to this call. */
    int error = tree_open(&path, 1, &options, &setup, &tree);
    if (error)
        return error;
    error = tree_check_writable(tree);
    if (!error)
        error = holdings_carry(compaction, tree);
    if (!error)
        error = names_carry_over(&compaction->old);
    /* Twice, so that damage to either record loses nothing. */
    if (!error) {
        change_all(&compaction->index, compaction->old.tree->names);
        error = log_commit(store_log(tree->writer), &compaction->index);
    }
    if (!error)
        error = log_commit_index(store_log(tree->writer), &compaction->index);
    /* With no seal, damage anywhere in the copy would pass for a tear before its only commits. */
    if (!error)
        error = log_seal(store_log(tree->writer));
    failure_keep(&failure, error);
    failure_keep(&failure, tree_close(tree));
    return failure_raise(&failure);
}

/* Compares a state with its copy, unless an equal one was. */
static int state_check(struct compaction *compaction, struct audit *new, struct map *seen,
                       const struct state *state, const struct state *copy)
{
    if (!state->manifest.offset || map_get(seen, state->stamp))
        return 0;
    int error = map_add(seen, state->stamp, seen);
    return error ? error : state_compare(&compaction->old, state, new, copy);
}

static int holdings_compare(struct compaction *compaction, struct audit *new)
{
    struct map seen = {0};
    int error = 0;

    for (size_t i = 0; i < compaction->old.count && !error; i++) {
        const struct holding *holding = &compaction->old.holdings[i];
        struct state copy, source = state_of_manifest(holding->state.source);
        if (!holding_is_copied(holding))
            continue;
        error = holding_copied(&compaction->old, holding, &copy);
        if (!error)
            error = state_check(compaction, new, &seen, &holding->state, &copy);
        copy = state_of_manifest(holding->new_source);
        if (!error && !holding->source_lost)
            error = state_check(compaction, new, &seen, &source, &copy);
    }
    map_free(&seen);
    return error;
}

static int index_compare(const struct compaction *compaction, const struct audit *new)
{
    struct buffer index = {0};

    change_all(&index, new->tree->names);
    int error = buffer_status(&index);
    if (!error && (index.size != compaction->index.size ||
                   memcmp(index.data, compaction->index.data, index.size) != 0))
        error = fail(-EIO, "the tree in %s differs from its original", log_path(new->log));
    buffer_free(&index);
    return error;
}

/* Reads the new archive as its next user will. */
static int new_check(struct compaction *compaction)
{
    struct tree_setup setup = {.io = compaction->inquiry->setup->io};
    struct inquiry inquiry = {.path = compaction->successor.working,
                              .options = compaction->inquiry->options,
                              .setup = &setup};
    struct audit new;

    int error = audit_open(&new, &inquiry, &compaction->meter);
    if (!error)
        error = audit_log(&new);
    if (!error && (inquiry.verdict.damage || inquiry.verdict.torn))
        error = fail(-EIO, "%s does not read back as it was written", inquiry.path);
    if (!error)
        error = index_compare(compaction, &new);
    if (!error)
        error = holdings_compare(compaction, &new);
    audit_close(&new);
    if (!is_damage(error))
        return error;
    return fail(error, "the copy of %s failed its check and was removed: %s",
                compaction->inquiry->path, error_text());
}

int tree_compact(struct inquiry *inquiry, const char *new_path)
{
    struct compaction compaction = {.inquiry = inquiry, .meter.options = inquiry->options};
    struct log_options logging = {
        .io = inquiry->setup->io,
        .local_lock = inquiry->options->local_lock,
        .salvage = inquiry->setup->salvage,
    };

    int error = successor_begin(&compaction.successor, inquiry->path, new_path, &logging);
    if (!error)
        error = successor_make(&compaction.successor);
    if (!error)
        error = old_check(&compaction);
    if (!error)
        error = new_write(&compaction);
    if (!error)
        error = successor_lock(&compaction.successor);
    if (!error)
        error = new_check(&compaction);
    if (!error)
        error = successor_install(&compaction.successor);
    if (!error)
        meter_add(&compaction.meter, compaction.meter.work);
    successor_end(&compaction.successor);
    audit_close(&compaction.old);
    map_free(&compaction.copies);
    buffer_free(&compaction.index);
    return error;
}
