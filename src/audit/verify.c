/* Opening an archive for an audit, and listing what it holds. */
#include "audit/private.h"

void audit_progress_add(struct audit_progress *progress, uint64_t work)
{
    progress->done += work;
    if (!progress->options->progress || !progress->work)
        return;
    double share = (double)progress->done / (double)progress->work;
    progress->options->progress(
        progress->options->context,
        share < 1 ? (uint64_t)(share * (double)progress->bytes) : progress->bytes, progress->bytes);
}

static int version_add(struct audit *audit, struct audited_version audited,
                       const struct state *state)
{
    int error = array_reserve(&audit->versions, &audit->capacity, audit->count + 1, sizeof audited);

    if (!error)
        error = state_copy(&audited.state, state);
    if (error)
        return error;
    audit->versions[audit->count++] = audited;
    audit->request->verdict.versions += S_ISREG(audited.attrs.mode);
    return 0;
}

static int path_add_versions(struct audit *audit, struct path *path)
{
    const struct inode *inode = path->inode;
    int error = 0;

    for (size_t i = 0; i < path->count && !error; i++) {
        const struct version *version = &path->versions[i];
        error = version_add(
            audit, (struct audited_version){path, version->number, .attrs = version->attrs},
            &version->state);
    }
    if (error || !inode || !(S_ISREG(inode->attrs.mode) || S_ISLNK(inode->attrs.mode)))
        return error;
    return version_add(
        audit, (struct audited_version){path, path->number, .current = true, .attrs = inode->attrs},
        &inode->state);
}

static int version_compare(const void *first, const void *second)
{
    const struct audited_version *a = first, *b = second;
    int order = compare_u64(a->state.manifest.offset, b->state.manifest.offset);

    if (!order)
        order = compare_u64(a->path ? a->path->id : 0, b->path ? b->path->id : 0);
    return order ? order : compare_u64(a->number, b->number);
}

static int versions_list(struct audit *audit)
{
    struct names *names = audit->tree->names;
    const struct inode *inode;
    uint64_t last = 0;
    int error = 0;

    for (struct path *path = names->root; path && !error; path = path_after(path, names->root))
        error = path_add_versions(audit, path);
    for (size_t step = 0; !error && (inode = map_next(&names->inodes, &step));)
        if (!inode->links && S_ISREG(inode->attrs.mode))
            error = version_add(
                audit, (struct audited_version){.number = inode->ino, .attrs = inode->attrs},
                &inode->state);
    if (audit->count)
        qsort(audit->versions, audit->count, sizeof *audit->versions, version_compare);
    for (size_t i = 0; i < audit->count; i++) {
        const struct state *state = &audit->versions[i].state;
        if (state->manifest.offset != last)
            audit->content_bytes += state->size - state->holes;
        last = state->manifest.offset;
    }
    return error;
}

/* An ordinary open comes first, even to salvage, so that verify and salvage see the same commits.
 * Its refusal is a finding to report. */
static int archive_open(struct audit *audit)
{
    const struct audit_request *request = audit->request;
    struct tree_setup setup = *request->setup;
    struct epochfs_options options = *request->options;

    setup.salvage = false;
    options.read_only = true;
    options.create = false;
    options.warn = NULL; /* Each warning would repeat a finding. */
    int error = tree_open(&request->path, 1, &options, &setup, &audit->tree);
    if (!is_damage(error) && error != -EINVAL)
        return error;
    failure_keep(&audit->refusal, error);
    setup.salvage = true;
    error = tree_open(&request->path, 1, &options, &setup, &audit->tree);
    return error == -EINVAL ? failure_raise(&audit->refusal) : error;
}

int audit_open(struct audit *audit, struct audit_request *request, struct audit_progress *progress)
{
    *audit = (struct audit){.request = request, .progress = progress};
    if (request->options->at_commit || request->options->at_time)
        return fail(-EINVAL, "an archive is verified and compacted as it is now; leave out `at`");
    int error = archive_open(audit);
    if (error)
        return error;
    audit->tree->follows = false;
    audit->store = audit->tree->archives[0].store;
    audit->log = store_log(audit->store);
    log_distrust_copies(audit->log);
    audit->end = log_end(audit->log);
    request->verdict = (struct epochfs_verdict){
        .commit = log_head(audit->log).sequence,
        .torn = log_size(audit->log) - min_u64(audit->end, log_size(audit->log)),
    };
    error = log_freed(audit->log, &audit->freed);
    audit->record_bytes = audit->end - min_u64(audit->end, ranges_size(&audit->freed));
    return error ? error : versions_list(audit);
}

void audit_close(struct audit *audit)
{
    for (size_t i = 0; i < audit->count; i++)
        state_free(&audit->versions[i].state);
    free(audit->versions);
    map_free(&audit->bad_chunks);
    ranges_free(&audit->freed);
    ranges_free(&audit->abandoned);
    if (audit->tree)
        tree_close(audit->tree);
}

int audit_report(struct audit *audit, struct audit_finding *finding)
{
    struct audit_request *request = audit->request;

    finding->tree = audit->tree;
    request->verdict.damage++;
    request->verdict.repairable += finding->damage.repairable;
    request->verdict.losses += finding->damage.path || finding->damage.kind == EPOCHFS_LOST_COMMITS;
    return request->found ? request->found(request->context, finding) : 0;
}

void audit_catch_up(struct audit *audit)
{
    log_find_head(audit->log); /* If that fails, the freed ranges stay as they were. */
}

bool audit_pruned_since(const struct audit *audit, uint64_t offset)
{
    /* A salvaged copy must account for everything that it set out to take. */
    return !audit->request->setup->salvage && log_is_freed(audit->log, offset) &&
           !ranges_find(&audit->freed, offset);
}

int audit_all(struct audit *audit)
{
    struct audit_progress *progress = audit->progress;

    progress->work = audit->record_bytes + audit->content_bytes;
    progress->bytes = max_u64(audit->record_bytes, audit->content_bytes);
    int error = audit_log(audit);
    if (!error)
        error = audit_files(audit);
    if (!error)
        error = audit_parity(audit);
    if (!error)
        audit_progress_add(progress, progress->work);
    return error;
}

int audit_verify(struct audit_request *request)
{
    const struct epochfs_verdict *verdict = &request->verdict;
    struct audit_progress progress = {.options = request->options};
    struct audit audit;

    int error = audit_open(&audit, request, &progress);
    if (!error)
        error = audit_all(&audit);
    audit_close(&audit);
    if (error || !verdict->damage)
        return error;
    if (verdict->damage == verdict->repairable)
        return fail(-EDAMAGED, "%s is damaged, but nothing is lost; `epochfs repair` puts it right",
                    request->path);
    return fail(-EDAMAGED,
                "%s is damaged; `epochfs compact --salvage` copies what is readable to a sound "
                "archive",
                request->path);
}
