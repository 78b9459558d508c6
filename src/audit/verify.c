/* Opening an archive for an audit, and listing what it holds. */
#include "audit/private.h"

#include <stdlib.h>

void meter_add(struct meter *meter, uint64_t work)
{
    meter->done += work;
    if (!meter->options->progress || !meter->work)
        return;
    double share = (double)meter->done / (double)meter->work;
    meter->options->progress(meter->options->context,
                             share < 1 ? (uint64_t)(share * (double)meter->bytes) : meter->bytes,
                             meter->bytes);
}

static int holding_add(struct audit *audit, struct holding holding, const struct state *state)
{
    int error = array_reserve(&audit->holdings, &audit->capacity, audit->count + 1, sizeof holding);

    if (!error)
        error = state_copy(&holding.state, state);
    if (error)
        return error;
    audit->holdings[audit->count++] = holding;
    audit->inquiry->verdict.versions += S_ISREG(holding.attrs.mode);
    return 0;
}

static int path_hold(struct audit *audit, struct path *path)
{
    const struct inode *inode = path->inode;
    int error = 0;

    for (size_t i = 0; i < path->count && !error; i++) {
        const struct version *version = &path->versions[i];
        error = holding_add(audit, (struct holding){path, version->number, .attrs = version->attrs},
                            &version->state);
    }
    if (error || !inode || !(S_ISREG(inode->attrs.mode) || S_ISLNK(inode->attrs.mode)))
        return error;
    return holding_add(audit,
                       (struct holding){path, path->number, .current = true, .attrs = inode->attrs},
                       &inode->state);
}

static int holding_compare(const void *first, const void *second)
{
    const struct holding *a = first, *b = second;
    int order = compare_u64(a->state.manifest.offset, b->state.manifest.offset);

    if (!order)
        order = compare_u64(a->path ? a->path->id : 0, b->path ? b->path->id : 0);
    return order ? order : compare_u64(a->number, b->number);
}

static int holdings_list(struct audit *audit)
{
    struct names *names = audit->tree->names;
    const struct inode *inode;
    uint64_t last = 0;
    int error = 0;

    for (struct path *path = names->root; path && !error; path = path_after(path, names->root))
        error = path_hold(audit, path);
    for (size_t step = 0; !error && (inode = map_next(&names->inodes, &step));)
        if (!inode->links && S_ISREG(inode->attrs.mode))
            error =
                holding_add(audit, (struct holding){.number = inode->ino, .attrs = inode->attrs},
                            &inode->state);
    if (audit->count)
        qsort(audit->holdings, audit->count, sizeof *audit->holdings, holding_compare);
    for (size_t i = 0; i < audit->count; i++) {
        const struct state *state = &audit->holdings[i].state;
        if (state->manifest.offset != last)
            audit->content_bytes += state->size - state->holes;
        last = state->manifest.offset;
    }
    return error;
}

/* An ordinary open comes first, also for salvaging: it refuses what the other passes over. */
static int archive_open(struct audit *audit)
{
    const struct inquiry *inquiry = audit->inquiry;
    struct tree_setup setup = {.io = inquiry->setup->io};
    struct epochfs_options options = *inquiry->options;

    options.read_only = true;
    options.create = false;
    options.warn = NULL; /* The findings say it all. */
    int error = tree_open(&inquiry->path, 1, &options, &setup, &audit->tree);
    bool curable = is_damage(error) || error == -EINVAL;
    if (!curable && (error || !inquiry->setup->salvage))
        return error;
    failure_keep(&audit->refusal, error);
    if (audit->tree)
        tree_close(audit->tree);
    audit->tree = NULL;
    setup.salvage = true;
    error = tree_open(&inquiry->path, 1, &options, &setup, &audit->tree);
    return error == -EINVAL && curable ? failure_raise(&audit->refusal) : error;
}

int audit_open(struct audit *audit, struct inquiry *inquiry, struct meter *meter)
{
    *audit = (struct audit){.inquiry = inquiry, .meter = meter};
    if (inquiry->options->at_commit || inquiry->options->at_time)
        return fail(-EINVAL, "an archive is verified and compacted as it is now; leave out `at`");
    int error = archive_open(audit);
    if (error)
        return error;
    audit->tree->follows = false;
    audit->store = audit->tree->members[0].store;
    audit->log = store_log(audit->store);
    audit->end = log_end(audit->log);
    inquiry->verdict = (struct epochfs_verdict){
        .commit = log_head(audit->log).sequence,
        .torn = log_size(audit->log) - min_u64(audit->end, log_size(audit->log)),
    };
    error = log_freed(audit->log, &audit->freed);
    audit->record_bytes = audit->end - min_u64(audit->end, ranges_size(&audit->freed));
    return error ? error : holdings_list(audit);
}

void audit_close(struct audit *audit)
{
    for (size_t i = 0; i < audit->count; i++)
        state_free(&audit->holdings[i].state);
    free(audit->holdings);
    map_free(&audit->bad_chunks);
    ranges_free(&audit->freed);
    if (audit->tree)
        tree_close(audit->tree);
}

int audit_report(struct audit *audit, struct finding *finding)
{
    struct inquiry *inquiry = audit->inquiry;

    finding->tree = audit->tree;
    inquiry->verdict.damage++;
    inquiry->verdict.losses += finding->damage.path || finding->damage.kind == EPOCHFS_LOST_COMMITS;
    return inquiry->found ? inquiry->found(inquiry->context, finding) : 0;
}

bool finding_touches(const struct finding *finding, uint64_t offset, uint64_t size)
{
    return ranges_overlap(finding->unreadable, offset, offset + size);
}

void audit_catch_up(struct audit *audit)
{
    log_find_head(audit->log); /* If that fails, the freed ranges stay as they were. */
}

bool audit_pruned_since(const struct audit *audit, uint64_t offset)
{
    /* A salvaged copy must account for everything that it set out to take. */
    return !audit->inquiry->setup->salvage && log_is_freed(audit->log, offset) &&
           !ranges_find(&audit->freed, offset);
}

int tree_verify(struct inquiry *inquiry)
{
    struct meter meter = {.options = inquiry->options};
    struct audit audit;

    int error = audit_open(&audit, inquiry, &meter);
    meter.work = audit.record_bytes + audit.content_bytes;
    meter.bytes = max_u64(audit.record_bytes, audit.content_bytes);
    if (!error)
        error = audit_log(&audit);
    if (!error)
        error = audit_files(&audit);
    if (!error)
        meter_add(&meter, meter.work);
    audit_close(&audit);
    if (error || !inquiry->verdict.damage)
        return error;
    return fail(-EDAMAGED,
                "%s is damaged; `epochfs compact --salvage` copies what is readable to a sound "
                "archive",
                inquiry->path);
}
