/* Reading ahead from a remote store. That needs a longer lead than memory allows, in large
 * requests, so the records go to the cache on this machine's disk, where the usual reading ahead
 * finds them. */
#include "content/read_ahead.h"

enum {
    FRONT_MAX = 4 << 20, /* A load may pass over this much at the file's start. */
    FRONT_LEAD = 1 << 20,
    ONE_TENSOR = 6 << 20, /* So long a run may be one tensor, with the kernel's own readahead. */
    REQUEST_STEP = 32 << 20,
    TOUCH_MAX = 2 << 20,
    TOUCHES_MIN = 5,
};

/* How far past a run to have a remote store send. Each doubling takes a round trip, so a run from
 * the file's start soon counts as a load of it all. Until then it may be the first tensor alone. */
static uint64_t remote_lead(const struct sequential_read *run)
{
    if (run->start > FRONT_MAX)
        return run->length > ONE_TENSOR ? 2 * run->length : 0;
    if (run->length <= RUN_MIN)
        return run->start ? 0 : FRONT_LEAD;
    return run->length <= ONE_TENSOR ? 2 * ONE_TENSOR - run->length / 2 : UINT64_MAX;
}

static void remote_request(struct content *content, struct sequential_read *run, uint64_t from,
                           uint64_t lead, uint64_t horizon)
{
    lead = min_u64(lead, log_remote_lead(store_log(content->store)));
    uint64_t to = min_u64(run->at + lead, horizon);

    from = max_u64(from, run->requested);
    if (!lead || to <= from || (to - from < min_u64(lead / 4, REQUEST_STEP) && to < horizon))
        return;
    /* In steps, so that deltas do not queue behind all their bases. */
    for (run->requested = to; from < to; from += REQUEST_STEP)
        content_will_read(content, from, min_u64(from + REQUEST_STEP, to));
}

/* Whether a range has only full chunks, and so no end of a tensor, but perhaps at its own. */
static bool is_one_tensor(struct content *content, uint64_t from, uint64_t to)
{
    pthread_mutex_lock(&content->lock);
    size_t at = content_find(content, from) + 1, last = content_find(content, to);
    while (at + 1 < last && content->extents[at].length == CHUNK_MAX)
        at++;
    pthread_mutex_unlock(&content->lock);
    return at + 1 >= last;
}

/* A load of safetensors first touches each tensor in turn, which would take a round trip each. That
 * counts as one run, from the file's start. */
static void sweep_note(struct read_ahead *ahead, struct content *content, struct byte_range range,
                       const struct sequential_read *last, uint64_t horizon)
{
    struct sequential_read *sweep = &ahead->sweep;

    if (ahead->headers > 1 || range.start < sweep->at || last->length > TOUCH_MAX ||
        !is_one_tensor(content, last->at, range.start))
        sweep->at = UINT64_MAX;
    if (sweep->at == UINT64_MAX)
        return;
    sweep->at = range.end;
    if (++ahead->touched >= TOUCHES_MIN)
        remote_request(content, sweep, range.end, 2 * range.end, horizon);
}

void remote_ahead_note(struct read_ahead *ahead, struct content *content, struct byte_range range,
                       uint64_t asked, uint64_t horizon)
{
    struct sequential_read *run = ahead->runs;

    if (run->length == range.end - range.start)
        sweep_note(ahead, content, range, run + 1, horizon);
    remote_request(content, run, max_u64(run->fetched, range.end),
                   max_u64(remote_lead(run), asked - min_u64(asked, run->at)), horizon);
}
