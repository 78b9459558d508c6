/* Compacting: check the old archive, copy it, read the copy back, and only then put it in place. */
#include "audit/private.h"
#include "audit/replace.h"

struct compaction {
    struct audit_request *request;
    struct audit_progress progress;
    struct replacement replacement;
    struct audit old;
    struct tree *new;      /* While it is written. */
    struct map copies;     /* From the offset of an old manifest to the new one's reference. */
    struct buffer index;   /* The new tree. */
    struct buffer writers; /* Of the old archive. */
};

static void lost_found_choose(struct audit *audit)
{
    const struct names *names = audit->tree->names;

    snprintf(audit->lost_found, sizeof audit->lost_found, "lost+found");
    for (unsigned i = 1;; i++) {
        const struct path *path = path_child(names, names->root, audit->lost_found);
        if (!path || !path->inode || path_is_folder(path))
            return;
        snprintf(audit->lost_found, sizeof audit->lost_found, "lost+found.%u", i);
    }
}

static int damage_refuse(const struct compaction *compaction)
{
    return fail(-EDAMAGED,
                "%s is damaged, and was left as it is; `epochfs verify` says how, and `epochfs "
                "compact --salvage` copies what is readable",
                compaction->request->path);
}

static int old_check(struct compaction *compaction)
{
    struct audit *old = &compaction->old;
    bool salvage = compaction->request->setup->salvage;

    int error = audit_open(old, compaction->request, &compaction->progress);
    if (!error)
        error = log_check_features(old->log); /* The copy would lack what they stand for. */
    if (error)
        return error;
    for (size_t i = 0; compaction->request->drop_source && i < old->count; i++)
        old->versions[i].state.source = (struct ref){0};
    compaction->progress.work = 2 * old->record_bytes + (salvage ? 3 : 2) * old->content_bytes;
    compaction->progress.bytes = max_u64(old->record_bytes, old->content_bytes);
    error = audit_log(old);
    if (error)
        return error;
    if (!salvage) /* Copying decodes every chunk anyway. */
        return compaction->request->verdict.damage ? damage_refuse(compaction) : 0;
    lost_found_choose(old);
    return audit_files(old);
}

static bool version_is_copied(const struct audited_version *audited)
{
    return !audited->lost || audited->partly_readable;
}

static int manifest_carry(struct compaction *compaction, struct ref manifest, struct ref *copy)
{
    const struct ref *earlier = map_get(&compaction->copies, manifest.offset);

    if (earlier)
        *copy = *earlier;
    if (earlier || !manifest.offset)
        return 0;
    int error = manifest_copy(&compaction->old, manifest, compaction->new, copy);
    return error ? error : map_add(&compaction->copies, manifest.offset, copy);
}

static int version_carry(void *context, struct copy_step step)
{
    struct compaction *compaction = context;
    struct audited_version *audited = step.version;
    int error = 0;

    if (!version_is_copied(audited))
        return 0;
    store_expect(compaction->new->writer, step.role);
    if (!audited->source_lost)
        error = manifest_carry(compaction, audited->state.source, &audited->new_source);
    if (!error)
        error = manifest_carry(compaction, audited->state.manifest, &audited->new_manifest);
    /* The new archive has no names yet, so it cannot find its own last saves. Each file stays in
     * its base index until the next of its strand is copied. */
    if (!error && step.strand && audited->new_manifest.offset)
        error = tree_keep_bases(compaction->new, audited->new_manifest, step.strand);
    if (error == -EDAMAGED || error == -ESTALE)
        return damage_refuse(compaction);
    return error;
}

static int new_write(struct compaction *compaction)
{
    const struct audit_request *request = compaction->request;
    struct tree_setup setup = {.io = request->setup->io,
                               .features = request->setup->features,
                               .sequence = request->verdict.commit,
                               .writers =
                                   cursor_over(compaction->writers.data, compaction->writers.size)};
    struct epochfs_options options = *request->options;
    const char *path = compaction->replacement.working;
    struct failure failure = {0};
    struct tree *tree;

    options.read_only = false;
    options.create = true;
    options.warn = NULL; /* Every failure comes back to this call. */
    int error = tree_open(&path, 1, &options, &setup, &tree);
    if (error)
        return error;
    compaction->new = tree;
    error = tree_check_writable(tree);
    if (!error)
        error = versions_each_in_order(&compaction->old, version_carry, compaction);
    if (!error)
        error = names_carry_over(&compaction->old);
    if (!error)
        error = settings_declare(compaction->old.tree->names, store_log(tree->writer));
    /* Twice, so that damage to either record loses nothing. */
    if (!error) {
        change_all(&compaction->index, compaction->old.tree->names);
        error = log_commit(store_log(tree->writer), &compaction->index);
    }
    if (!error)
        error = log_commit_index(store_log(tree->writer), &compaction->index);
    /* With no seal, damage anywhere in the copy would pass for a tear before its only commits. */
    if (!error)
        error = log_sync(store_log(tree->writer), SEAL_REQUIRED);
    if (!error)
        error = log_protect_all(store_log(tree->writer));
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

static int versions_compare(struct compaction *compaction, struct audit *new)
{
    struct map seen = {0};
    int error = 0;

    for (size_t i = 0; i < compaction->old.count && !error; i++) {
        const struct audited_version *audited = &compaction->old.versions[i];
        struct state copy, source = state_from_manifest(audited->state.source, 0);
        if (!version_is_copied(audited))
            continue;
        error = version_copied(&compaction->old, audited, &copy);
        if (!error)
            error = state_check(compaction, new, &seen, &audited->state, &copy);
        copy = state_from_manifest(audited->new_source, 0);
        if (!error && !audited->source_lost)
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
    struct tree_setup setup = {.io = compaction->request->setup->io,
                               .features = compaction->request->setup->features};
    struct audit_request request = {.path = compaction->replacement.working,
                                    .options = compaction->request->options,
                                    .setup = &setup};
    struct audit new;

    int error = audit_open(&new, &request, &compaction->progress);
    if (!error)
        error = audit_log(&new);
    if (!error)
        error = audit_parity(&new);
    if (!error && (request.verdict.damage || request.verdict.torn))
        error = fail(-EIO, "%s does not read back as it was written", request.path);
    if (!error)
        error = index_compare(compaction, &new);
    if (!error)
        error = versions_compare(compaction, &new);
    audit_close(&new);
    if (!is_damage(error))
        return error;
    return fail(error, "the copy of %s failed its check and was removed: %s",
                compaction->request->path, error_text());
}

int audit_compact(struct audit_request *request)
{
    struct compaction compaction = {.request = request, .progress.options = request->options};
    struct log_options logging = {
        .io = request->setup->io,
        .local_lock = request->options->local_lock,
        .salvage = request->setup->salvage,
    };

    int error =
        replacement_begin(&compaction.replacement, request->path, request->new_path, &logging);
    if (!error)
        error = replacement_make(&compaction.replacement);
    if (!error)
        error = old_check(&compaction);
    /* A salvaged archive must not pass for one that has all that its copies have. */
    if (!error && !request->verdict.losses)
        error = log_writers(compaction.old.log, &compaction.writers);
    if (!error)
        error = new_write(&compaction);
    if (!error)
        error = replacement_lock(&compaction.replacement);
    if (!error)
        error = new_check(&compaction);
    if (!error)
        error = replacement_install(&compaction.replacement);
    if (!error)
        audit_progress_add(&compaction.progress, compaction.progress.work);
    replacement_end(&compaction.replacement);
    audit_close(&compaction.old);
    map_free(&compaction.copies);
    buffer_free(&compaction.index);
    buffer_free(&compaction.writers);
    return error;
}
