/* Goes through the versions in the order of writing, and reads only manifests and headers. It finds
 * out which saves really change, which other versions must be coded anew, and what each will take.
 *
 * A version is coded anew if it leans on chunks that no version before it will show any more. So
 * are the later ones of its series, whose nearest bases have changed, and saves with old cuts. */
#include "checkpoint/graph.h"
#include "content/chunker.h"
#include "thin/private.h"

enum {
    LEANING_SHARE = 64, /* Bases under this share of a version's own size may stay. */
    ROUNDED_SHARE = 24, /* The least share of their plain size that rounded floats are taken for. */
};

struct surveyed_chunk {
    struct ref base;
    uint32_t stored;
    uint32_t cost;                    /* In the version that showed it last. */
    const struct thin_version *shown; /* That version. */
    bool seen;                        /* It is in the size of some version as it is now. */
    bool counted;                     /* The same, for afterwards. */
    bool edited;                      /* It was counted as thinned, so an exact copy costs again. */
    bool stays;
    bool moves; /* A version that shows it is written anew, so any other would keep a copy. */
};

struct survey {
    struct epochfs_thinning *thinning;
    struct map chunks;  /* By offset. */
    struct map changed; /* The series in which a version has been found to change. */
};

/* Reads the headers of a chunk and of its bases, unless that has been done. */
static int chain_survey(struct survey *survey, struct chunk *chunk)
{
    struct chain_walk walk = {.store = chunk->store, .next = chunk->info.ref, .first = chunk};

    while (walk.next.offset && !map_get(&survey->chunks, walk.next.offset)) {
        int error = chain_step(&walk, NULL);
        if (error)
            return error;
        struct surveyed_chunk *found = map_add_new(&survey->chunks, walk.ref.offset, sizeof *found);
        if (!found)
            return fail_memory();
        *found = (struct surveyed_chunk){walk.header.base, .stored = (uint32_t)walk.stored};
    }
    return 0;
}

/* NULL for a tail. */
static struct surveyed_chunk *chunk_of(const struct survey *survey, const struct extent *extent)
{
    return extent->chunk->state == CHUNK_STORED
               ? map_get(&survey->chunks, extent->chunk->info.ref.offset)
               : NULL;
}

static struct surveyed_chunk *base_of(const struct survey *survey,
                                      const struct surveyed_chunk *chunk)
{
    return map_get(&survey->chunks, chunk->base.offset);
}

static int chunks_note(struct survey *survey, struct thin_version *version,
                       const struct content *content)
{
    for (size_t i = 0; i < content->count; i++) {
        struct chunk *chunk = content->extents[i].chunk;
        int error = chunk->state == CHUNK_STORED ? chain_survey(survey, chunk) : 0;
        if (error)
            return error;
        struct surveyed_chunk *found = chunk_of(survey, &content->extents[i]);
        if (!found)
            continue;
        version->before += found->seen ? 0 : found->stored;
        found->seen = true;
        found->shown = version;
    }
    return 0;
}

static bool version_leans(const struct survey *survey, const struct thin_version *version,
                          const struct content *content)
{
    uint64_t kept_for_it = 0;

    for (size_t i = 0; i < content->count; i++)
        for (const struct surveyed_chunk *chunk = chunk_of(survey, &content->extents[i]);
             chunk && !chunk->stays; chunk = base_of(survey, chunk))
            kept_for_it += chunk->shown != version || chunk->moves ? chunk->stored : 0;
    return kept_for_it > version->before / LEANING_SHARE;
}

/* Whether a chunk of some tensor in the item goes on past a place where it would be cut today. */
static bool item_has_old_cuts(const struct content *content, const struct item *item)
{
    const struct storage *storage = item->kind == ITEM_TENSOR ? item->tensor->storage : NULL;
    const struct coded_range range = storage ? storage->range : (struct coded_range){0};

    for (size_t i = content_find(content, range.offset);
         !range.in && i < content->count && content->extents[i].offset < range.offset + range.size;
         i++) {
        const struct extent *extent = &content->extents[i];
        const struct chunk_info *info = &extent->chunk->info;
        uint64_t done = extent->offset - range.offset;
        if (info->key && extent->offset >= range.offset && done + extent->length <= range.size &&
            done + extent->length > piece_end(info->element, done, range.size))
            return true;
    }
    for (size_t i = 0; i < item->child_count; i++)
        if (item_has_old_cuts(content, &item->children[i]))
            return true;
    return false;
}

/* Release 1.0.0 cut large tensors elsewhere. What is written anew shares no chunk with such a file,
 * so a frozen layer would be stored twice. The first large checkpoint speaks for the file. */
static bool has_old_cuts(const struct file_plan *file)
{
    struct checkpoint *checkpoint;

    for (size_t i = 0; i < file->content->span_count; i++) {
        const struct span *span = &file->content->spans[i];
        if (span->length <= CHUNK_MAX / 2 || !span->complete || span->format > FORMAT_NPZ)
            continue;
        if (checkpoint_open(&file->source, span, &checkpoint))
            return false;
        bool old = item_has_old_cuts(file->content, checkpoint_root(checkpoint));
        checkpoint_free(checkpoint);
        return old;
    }
    return false;
}

/* A chunk that is coded anew takes about as much as the hops that it skips, or at most its root. */
static void chunks_count(const struct survey *survey, struct thin_version *version,
                         const struct content *content)
{
    bool stays = version->fate == FATE_STAYS;

    for (size_t i = 0; i < content->count; i++) {
        struct surveyed_chunk *shown = chunk_of(survey, &content->extents[i]);
        uint64_t hops = 0, root = 0;
        if (shown && shown->edited && version->fate != FATE_THINNED)
            shown->counted = shown->edited = false;
        for (struct surveyed_chunk *chunk = shown; chunk; chunk = base_of(survey, chunk)) {
            hops += chunk->counted ? 0 : chunk->stored;
            root = chunk->stored;
            chunk->counted = true;
            chunk->stays |= stays;
        }
        if (!shown)
            continue;
        shown->cost = (uint32_t)(stays ? hops : min_u64(hops, max_u64(root, shown->stored)));
        shown->moves |= !stays;
        version->after += shown->cost;
    }
}

/* The bits that rounding clears were noise, and so were stored whole. */
static uint64_t edit_saving(const struct survey *survey, const struct content *content,
                            const struct edit *edit)
{
    double saving = 0;

    for (size_t i = content_find(content, edit->start);
         i < content->count && content->extents[i].offset < edit->end; i++) {
        const struct extent *extent = &content->extents[i];
        struct surveyed_chunk *chunk = chunk_of(survey, extent);
        double size = (double)(min_u64(edit->end, extent->offset + extent->length) -
                               max_u64(edit->start, extent->offset));
        double cost = chunk ? size * chunk->cost / extent->chunk->info.size : 0;
        double left = cost - size * edit_share_cleared(edit);
        double least = edit->kind == EDIT_BLANK ? 0 : size / ROUNDED_SHARE;
        saving += left > least ? cost - left : cost > least ? cost - least : 0;
        if (cost > 0)
            chunk->edited = true;
    }
    return (uint64_t)saving;
}

/* Plans for each checkpoint. With `saving` it only adds up what the plans save, and otherwise it
 * notes in the saves what they say. Returns 1 if some checkpoint changes. */
static int spans_survey(const struct survey *survey, struct file_plan *file, uint64_t *saving)
{
    int changes = 0;

    file->tells = !saving;
    for (size_t i = 0; i < file->content->span_count; i++) {
        struct thin_save *save = file_plan_save(file, i);
        struct span_plan plan;
        int error = file_plan_span(file, i, &plan);
        for (size_t n = 0; n < plan.edits.count && saving && !error; n++)
            *saving += edit_saving(survey, file->content, &plan.edits.all[n]);
        if (!error && plan.marks) {
            save->marks |= plan.marks;
            save->changed = true;
            changes = 1;
        }
        span_plan_free(&plan);
        if (error && !(is_refusal(error) && file->version->records))
            return error;
        if (error)
            save_spare(survey->thinning, save, NULL);
    }
    return changes;
}

/* Finds out whether there is anything to thin in a version. Rounding goes on in the other files of
 * its save if there is a fault in this one. The optimizer is left out of all or of none. */
static int version_examine(const struct survey *survey, struct thin_version *version)
{
    struct epochfs_thinning *thinning = survey->thinning;
    struct file_plan file;
    struct thin_save *save = version->save;
    const uint8_t marks = save->marks;
    const bool changed = save->changed;
    int result = file_plan_open(&file, thinning, version);

    if (!result)
        result = file_plan_check(&file);
    if (!result)
        result = spans_survey(survey, &file, NULL);
    file_plan_close(&file);
    if (result < 0) {
        save->marks = marks;
        save->changed = changed;
    }
    if (result <= 0)
        version->fate = FATE_STAYS;
    if (is_refusal(result) && thinning->rest == REST_WEIGHTS)
        save_spare(thinning, save, version->file);
    else if (is_refusal(result))
        save_note(save, version->file, error_text());
    return result < 0 && !is_refusal(result) ? result : 0;
}

static int version_survey(struct survey *survey, struct thin_version *version)
{
    size_t series = version->save && version->file->kind >= KIND_DATA ? version->save->series : 0;
    bool follows = series && map_get(&survey->changed, series);
    struct file_plan file;
    uint64_t saving = 0;

    int result = file_plan_open(&file, survey->thinning, version);
    if (!result)
        result = chunks_note(survey, version, file.content);
    if (!result && version->fate == FATE_STAYS &&
        ((follows && version->before) || version_leans(survey, version, file.content) ||
         (series && has_old_cuts(&file))))
        version->fate = FATE_RECODED;
    if (!result && version->fate != FATE_DROPPED)
        chunks_count(survey, version, file.content);
    if (!result && version->fate == FATE_THINNED)
        result = spans_survey(survey, &file, &saving);
    version->after -= min_u64(saving, version->after);
    file_plan_close(&file);
    if (result >= 0 && series && !follows && version->fate != FATE_STAYS)
        result = map_add(&survey->changed, series, survey);
    /* Whatever is wrong with it shows again if it is written anew. */
    return result < 0 && !is_refusal(result) ? result : 0;
}

int versions_survey(struct epochfs_thinning *thinning)
{
    struct survey survey = {.thinning = thinning};
    struct thin_version *all = thinning->versions;
    int error = 0;

    tree_will_read_manifests(thinning->tree);
    for (size_t i = 0; i < thinning->version_count && !error; i++)
        if (all[i].fate == FATE_THINNED)
            error = version_examine(&survey, &all[i]);
    for (size_t i = 0; i < thinning->version_count && !error; i++) {
        if (all[i].written)
            error = version_survey(&survey, &all[i]);
        if (all[i].fate == FATE_RECODED || all[i].fate == FATE_THINNED)
            thinning->versions_due = i + 1;
        for (size_t n = 0; all[i].fate == FATE_DROPPED && n < version_save_count(&all[i]); n++)
            all[i].save[n].changed = true;
    }
    map_free_with_values(&survey.chunks);
    map_free(&survey.changed);
    return error;
}
