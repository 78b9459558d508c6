/* Divides a file into checkpoints. Each says where it ends, and so where the next starts.
 *
 * A torn one, whose writer stopped early, does not: its sizes run on into what was appended later.
 * And its tensors may hold any bytes, even those of a whole checkpoint. So a checkpoint that starts
 * within another counts only on one of two kinds of evidence:
 *
 *   - A new writer began to append at its first byte.
 *   - It runs past the place where the outer one stops making sense, alone or with those that
 *     directly follow it. Nothing that a tensor holds can run past the end of that tensor.
 *
 * The second is searched for after a checkpoint that fails to parse, or whose end is followed by
 * something unexpected. It serves for files that were copied in, or written by one writer.
 *
 * A file is divided again at each commit. Notes let the long steps go on where they stopped. */
#include "base/error.h"
#include "formats/registry.h"
#include "formats/resume.h"

#define BLOCK_SIZE (64 * KIB)
/* How far to search through bytes that do not start as a checkpoint. */
#define GAP_MAX (256 * MIB)
enum {
    PROBE_COST = 64, /* What each probe takes from the budget, besides what it reads. */
    STUB_MAX = 128,  /* A checkpoint is recognised by this many bytes at most. */
};

struct checkpoint_finder {
    const struct byte_source *source;
    uint64_t size;              /* The file is taken to end here. */
    struct range_reader reader; /* It reads through finder_read(). */
    /* The search ends once this many more bytes are read. It bounds a file full of false magics. */
    int64_t read_budget;
    struct notes notes;
    uint64_t whole_end; /* Of the last complete checkpoint. The next search starts there. */
    bool provisional;   /* Something was judged in a way that a longer file could change. */
    int (*each)(void *context, const struct span *span);
    void *context;
};

/* The outcome of trying to read a checkpoint at one offset. */
struct find_probe {
    uint64_t start;
    struct parse_result result;
    bool complete;
};

static int finder_read(void *context, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    struct checkpoint_finder *finder = context;

    finder->read_budget -= (int64_t)size;
    return finder->source->read(finder->source->context, data, size, offset, horizon);
}

static int finder_probe(struct checkpoint_finder *finder, uint64_t start, struct find_probe *probe)
{
    struct coded_range rest = {NULL, start, finder->size - start};
    struct graph graph;

    *probe = (struct find_probe){.start = start};
    finder->provisional |= !rest.size;
    if (!rest.size)
        return 0;
    graph_init(&graph);
    int error = read_one_noted(&graph, &finder->reader, &rest, &finder->notes, &probe->result);
    finder->provisional |= probe->result.end == finder->size || probe->result.indexed;
    probe->result.ended &= probe->result.format != 0;
    /* Being too large to open does not make it any less whole. */
    probe->complete = probe->result.ended && (!graph.flaw[0] || graph.full);
    finder->read_budget -= PROBE_COST;
    range_reader_release(&finder->reader);
    graph_free(&graph);
    return error;
}

/* Whether a whole checkpoint is exactly the content of a pickle's bytes object. */
static int finder_is_embedded(struct checkpoint_finder *finder, const struct find_probe *probe,
                              bool *embedded)
{
    uint8_t before[9] = {0};
    size_t size = min_u64(sizeof before, probe->start);
    uint64_t length = probe->result.end - probe->start;
    int error =
        finder_read(finder, before + sizeof before - size, size, probe->start - size, probe->start);

    *embedded = (before[7] == OP_SHORT_BINBYTES && before[8] == length) ||
                (before[4] == OP_BINBYTES && load_le32(before + 5) == length) ||
                ((before[0] == OP_BINBYTES8 || before[0] == OP_BYTEARRAY8) &&
                 load_le64(before + 1) == length);
    return error;
}

/* Whether `probe` is no checkpoint, or by its own bytes and those before it a part of `torn`. */
static int finder_rules_out(struct checkpoint_finder *finder, const struct find_probe *torn,
                            const struct find_probe *probe, bool *ruled_out)
{
    const struct parse_result *result = &probe->result;

    *ruled_out = !result->format || result->persistent;
    /* A part of a pickle, or all of it but the protocol number, may parse as one too. */
    if (format_find(result->format)->bare_pickle && torn->result.format)
        *ruled_out |=
            result->suspect || (!torn->result.suspect && torn->result.end == result->end &&
                                probe->start == torn->start + 2);
    return *ruled_out || !result->ended ? 0 : finder_is_embedded(finder, probe, ruled_out);
}

static bool probes_alike(const struct find_probe *torn, const struct find_probe *probe)
{
    return probe->result.format == torn->result.format || !torn->result.format;
}

/* Whether a whole checkpoint is more than a few bytes that parse by chance. */
static int finder_confirms(struct checkpoint_finder *finder, const struct find_probe *torn,
                           const struct find_probe *probe, bool *confirmed)
{
    const struct parse_result *result = &probe->result;
    struct find_probe after;

    *confirmed = probes_alike(torn, probe) && result->end - probe->start >= CERTAIN_SIZE &&
                 (result->certain || !format_find(result->format)->bare_pickle);
    if (*confirmed)
        return 0;
    int error = finder_probe(finder, result->end, &after);
    *confirmed = after.result.format || result->end == finder->size;
    return error;
}

/* Whether `first` and the whole checkpoints of its format that directly follow it cannot all be
 * data of `torn`. Raises `*resume` past those that have been followed. */
static int finder_escapes(struct checkpoint_finder *finder, const struct find_probe *torn,
                          const struct find_probe *first, bool *escapes, uint64_t *resume)
{
    const struct parse_result *outer = &torn->result;
    const uint64_t border = torn_border(outer);
    /* Then a tensor may end right at the border, and so may a checkpoint that it holds. */
    const bool must_cross = outer->last_data || (outer->ended && !outer->suspect);
    struct find_probe last = *first;
    bool whole = true;
    int error = 0;

    while (!error && whole && last.result.end < border) {
        *resume = max_u64(*resume, last.start);
        error = finder_probe(finder, last.result.end, &last);
        whole =
            last.result.ended && !last.result.suspect && last.result.format == first->result.format;
    }
    finder->provisional |= whole && outer->cut_off;
    *escapes = whole && last.result.end >= border + must_cross;
    return error;
}

/* Whether `probe`, found within or after `torn`, is a checkpoint of the file in its own right.
 * If not, the search goes on from `*resume`. */
static int finder_accepts(struct checkpoint_finder *finder, const struct find_probe *torn,
                          const struct find_probe *probe, bool *accepted, uint64_t *resume)
{
    const struct parse_result *result = &probe->result;
    bool ruled_out;

    /* A legacy file has pickles inside that would pass for checkpoints. */
    *resume = max_u64(probe->start + 1, result->format ? result->trusted : 0);
    *accepted = false;
    /* Tensor data has several in each MiB, and each would stay undecided for gigabytes. */
    if (result->vague) {
        finder->provisional = false;
        return 0;
    }
    int error = finder_rules_out(finder, torn, probe, &ruled_out);
    if (error || ruled_out)
        return error;
    if (!result->ended) {
        /* The job's next attempt may be torn too. */
        *accepted = result->certain && probes_alike(torn, probe) && result->end > torn->result.end;
        return 0;
    }
    error = finder_escapes(finder, torn, probe, accepted, resume);
    return error || !*accepted ? error : finder_confirms(finder, torn, probe, accepted);
}

/* A search for the first checkpoint that starts within `torn` and before `limit`. */
struct find_search {
    const struct find_probe *torn;
    uint64_t at, limit;
    struct find_probe found; /* At the end of the file, until there is one. */
    struct search_progress progress;
};

static bool search_goes_on(const struct checkpoint_finder *finder, const struct find_search *search)
{
    return search->found.start == finder->size && finder->read_budget > 0;
}

/* Tries the offset `at`, and moves that on. */
static int search_try(struct checkpoint_finder *finder, struct find_search *search)
{
    const int64_t budget = finder->read_budget;
    struct find_probe probe;
    bool accepted = false;

    finder->provisional = false;
    int error = finder_probe(finder, search->at, &probe);
    if (!error)
        error = finder_accepts(finder, search->torn, &probe, &accepted, &search->at);
    if (accepted)
        search->found = probe;
    else if (finder->provisional)
        progress_defer(&search->progress, (struct undecided){probe.start, search->at});
    search->progress.cost += (uint64_t)(budget - finder->read_budget);
    return error;
}

/* Tries the offsets from `at` up to `end`, whose bytes are in `block`. */
static int search_block(struct checkpoint_finder *finder, struct find_search *search,
                        const uint8_t *block, uint64_t end)
{
    const uint64_t first = search->at;
    int error = 0;

    while (!error && search->at < end && search_goes_on(finder, search)) {
        const uint64_t from = search->at;

        search->at += format_search(block + (from - first), end - from);
        progress_advance(&search->progress, from, search->at);
        if (search->at < end)
            error = search_try(finder, search);
    }
    return error;
}

/* Tries again what an earlier search left undecided. If that ends the same way, it skips the rest
 * of what that search covered, at the same cost to the budget. */
static int search_resume(struct checkpoint_finder *finder, struct find_search *search)
{
    struct search_progress *progress = &search->progress, earlier;

    if (!progress_load(progress, &finder->notes, &search->torn->result, search->limit, &earlier))
        return 0;
    for (size_t i = 0; i < earlier.count; i++) {
        search->at = earlier.undecided[i].start;
        progress_advance(progress, search->at, search->at);
        int error = search_try(finder, search);
        if (error || search->found.start < finder->size ||
            search->at != earlier.undecided[i].resume)
            return error;
    }
    finder->read_budget += (int64_t)progress->cost;
    finder->read_budget -= (int64_t)(earlier.passed + earlier.to - progress->key.start);
    progress->cost = earlier.passed;
    search->at = earlier.to;
    progress_advance(progress, search->at, search->at);
    return 0;
}

/* Finds the first checkpoint that starts within `torn` and before `limit`. If there is none,
 * `found` is at the end of the file. */
static int finder_search(struct checkpoint_finder *finder, const struct find_probe *torn,
                         uint64_t limit, struct find_probe *found)
{
    struct find_search search = {torn, torn->start + 1, limit, .found.start = finder->size};
    uint8_t *block = malloc(BLOCK_SIZE + MAGIC_SIZE_MAX);

    if (torn->result.format)
        search.at = max_u64(search.at, torn->result.trusted);
    if (torn->result.format && torn->result.last_data)
        search.limit = min_u64(limit, torn->result.last_data);
    search.progress.key = (struct note_key){NOTE_SEARCH, torn->start, search.at};
    search.progress.size = finder->size;
    int error = block ? search_resume(finder, &search) : fail_memory();
    for (size_t step = 4 * KIB;
         !error && search.at < search.limit && search_goes_on(finder, &search);
         step = min_u64(2 * step, BLOCK_SIZE)) {
        size_t size = min_u64(step + MAGIC_SIZE_MAX, finder->size - search.at);

        memset(block + size, 0, step + MAGIC_SIZE_MAX - size);
        error = finder_read(finder, block, size, search.at, search.at + size);
        if (!error)
            error = search_block(finder, &search, block, min_u64(search.at + step, search.limit));
    }
    if (!error)
        progress_save(&search.progress, &finder->notes, &torn->result);
    *found = search.found;
    free(block);
    return error;
}

/* Finds what follows `current`, and so its span. The span has no format if it is no checkpoint. */
static int finder_step(struct checkpoint_finder *finder, const struct find_probe *current,
                       struct find_probe *next, struct span *span)
{
    const struct parse_result *result = &current->result;
    const uint64_t file_size = finder->size;
    struct find_probe inside = {.start = file_size};
    uint64_t limit = result->format ? file_size : min_u64(file_size, current->start + GAP_MAX);
    int error = result->ended ? finder_probe(finder, result->end, next)
                              : finder_search(finder, current, limit, next);

    if (!error && result->ended &&
        (result->suspect || (next->start < file_size && next->result.format != result->format)))
        error = finder_search(finder, current, result->end, &inside);
    if (inside.start < file_size)
        *next = inside;
    *span = (struct span){current->start, next->start - current->start, result->format,
                          current->complete && inside.start == file_size, .checked = true};
    return error;
}

/* Bytes too few to be recognised count as a torn checkpoint if they start as the next one does, or
 * if they are all that the file's first writer left. */
static int finder_adopt_stub(struct checkpoint_finder *finder, const struct find_probe *next,
                             struct span *span)
{
    uint8_t own = 0, other = 1;

    if (span->format || !next->result.format)
        return 0;
    int error = finder_read(finder, &own, 1, span->offset, span->offset + 1);
    if (!error)
        error = finder_read(finder, &other, 1, next->start, next->start + 1);
    if (own == other || !span->offset)
        span->format = next->result.format;
    return error;
}

/* Reports the checkpoints from `from` up to `following`, which is the end of the file or a
 * checkpoint that a new writer appended. */
static int finder_divide(struct checkpoint_finder *finder, uint64_t from,
                         const struct find_probe *following)
{
    struct find_probe current, next;

    finder->size = following->start;
    int error = finder_probe(finder, from, &current);
    if (!from && !current.result.format && !following->result.format)
        return error;
    while (!error && current.start < finder->size) {
        struct span span;

        error = finder_step(finder, &current, &next, &span);
        if (!error)
            error = finder_adopt_stub(finder, next.start < finder->size ? &next : following, &span);
        if (!error && span.complete)
            finder->whole_end = next.start;
        if (!error && span.format)
            error = finder->each(finder->context, &span);
        current = next;
    }
    return error;
}

/* Reads the checkpoint at `from` on past `cut`, and says if one may have been torn there. A file
 * that does not start as a checkpoint has none, unless its first writer left too little to tell. */
static int finder_may_be_torn(struct checkpoint_finder *finder, uint64_t from, uint64_t cut,
                              struct find_probe *torn, bool *may)
{
    struct find_probe stub;

    finder->size = finder->source->size;
    int error = finder_probe(finder, from, torn);
    *may = from || torn->result.format;
    if (error || *may || cut > STUB_MAX)
        return error;
    finder->size = cut;
    error = finder_probe(finder, from, &stub);
    *may = stub.result.cut_off;
    return error;
}

/* Whether the writer of the bytes from `probe` to `end` went on with the checkpoint `outer`. */
static bool append_continues(const struct find_probe *outer, const struct find_probe *probe,
                             uint64_t end)
{
    /* Its structure goes on. But a torn zip also goes on well with the members of the next one. */
    if (outer->result.format && outer->result.trusted > probe->start)
        return outer->complete || !probes_alike(outer, probe);
    return outer->complete && outer->result.end == end && probe->result.end < end;
}

/* Whether the writer who appended from `start` to `end` began a checkpoint, in `probe`. It may as
 * well have gone on with the one at `from`, as a resumed copy does. */
static int finder_check_append(struct checkpoint_finder *finder, uint64_t from, uint64_t start,
                               uint64_t end, struct find_probe *probe, bool *began)
{
    uint8_t first[1 + MAGIC_SIZE_MAX] = {0};
    struct find_probe torn;
    bool may_be_torn = false, ruled_out = true;

    *began = false;
    int error = finder_may_be_torn(finder, from, start, &torn, &may_be_torn);
    if (!error && may_be_torn)
        error = finder_read(finder, first, min_u64(MAGIC_SIZE_MAX, end - start), start, end);
    if (error || !may_be_torn || format_search(first, 1))
        return error;
    finder->size = end;
    error = finder_probe(finder, start, probe);
    if (!error)
        error = finder_rules_out(finder, &torn, probe, &ruled_out);
    if (error || ruled_out || append_continues(&torn, probe, end))
        return error;
    *began = probe->result.cut_off;
    return probe->result.ended ? finder_confirms(finder, &torn, probe, began) : 0;
}

static int finder_run(struct checkpoint_finder *finder, uint64_t from, const uint64_t *appends,
                      size_t count)
{
    const uint64_t size = finder->source->size;
    int error = 0;

    finder->read_budget += (int64_t)(16 * min_u64(size - from, TENSOR_BYTES_MAX));
    for (size_t i = 0; i < count && appends[i] < size && !error; i++) {
        uint64_t end = i + 1 < count ? min_u64(appends[i + 1], size) : size;
        struct find_probe appended;
        bool began;

        assert(from < appends[i] && appends[i] < end);
        error = finder_check_append(finder, from, appends[i], end, &appended, &began);
        if (!error && began) {
            error = finder_divide(finder, from, &appended);
            from = appends[i];
        }
    }
    return error ? error : finder_divide(finder, from, &(struct find_probe){.start = size});
}

int find_appended_checkpoints(const struct byte_source *source, uint64_t from,
                              const struct file_history *history,
                              int (*each)(void *context, const struct span *span), void *context)
{
    struct checkpoint_finder finder = {
        .source = source,
        .reader = {.source = {.read = finder_read, .context = &finder}, .no_prefetch = true},
        .read_budget = 16 * MIB,
        .each = each,
        .context = context};
    struct buffer *notes = history->notes;

    if (notes)
        notes_load(&finder.notes, cursor_over(notes->data, notes->size), history->same);
    int error =
        from < source->size ? finder_run(&finder, from, history->appends, history->count) : 0;
    if (notes) {
        buffer_free(notes);
        notes_save(&finder.notes, finder.whole_end, notes);
        if (notes->failed)
            buffer_free(notes);
    }
    notes_free(&finder.notes);
    return error;
}

int find_checkpoints(const struct byte_source *source, uint64_t from,
                     int (*each)(void *context, const struct span *span), void *context)
{
    return find_appended_checkpoints(source, from, &(struct file_history){0}, each, context);
}
