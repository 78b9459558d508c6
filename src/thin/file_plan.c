/* How each checkpoint of a file changes, by its format.
 *
 * Rounding changes bytes in place, so all else in the file stays as it was. Leaving the optimizer
 * out converts a checkpoint to its own format. A distributed checkpoint is the exception: its
 * metadata loses the moments' names, and their parts in the shards become NaN. */
#include "base/text.h"
#include "checkpoint/graph.h"
#include "formats/zip/checksums.h"
#include "thin/private.h"

int file_plan_open(struct file_plan *plan, struct epochfs_thinning *thinning,
                   const struct thin_version *version)
{
    struct version_info info;

    *plan = (struct file_plan){thinning, .version = version};
    int error =
        tree_version_content(thinning->tree, version->path, version->number, &info, &plan->content);
    if (!error)
        error = file_open_content(thinning->tree, plan->content, &plan->file);
    if (error == -ENOENT || (!error && info.stamp != version->stamp))
        return fail(-ESTALE, "it has changed meanwhile");
    plan->source = stored_source(plan->file, version->size);
    return error;
}

void file_plan_close(struct file_plan *plan)
{
    span_plan_free(&plan->shard);
    file_close(plan->file);
}

struct thin_save *file_plan_save(const struct file_plan *plan, size_t index)
{
    const struct thin_version *version = plan->version;
    size_t low = 0, high = version->records;

    if (!version->records)
        return version->save;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (version->save[middle].save.files->record == index)
            return &version->save[middle];
        if (version->save[middle].save.files->record < index)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static unsigned marks_wanted(enum thin_rest rest)
{
    return rest == REST_WEIGHTS     ? MARK_NO_OPTIMIZER
           : rest == REST_ROUND_ALL ? MARK_MOMENTS_ROUNDED | MARK_WEIGHTS_ROUNDED
                                    : MARK_MOMENTS_ROUNDED;
}

static int flaw_refuse(const struct checkpoint *checkpoint, int error)
{
    const char *flaw = error ? NULL : checkpoint_flaw(checkpoint);

    return flaw ? fail(-ENOTSUP, "%s", flaw) : error;
}

static void unknown_tell(const struct file_plan *plan, const struct span_plan *span,
                         struct thin_save *save)
{
    char text[2 * NAME_SIZE];

    if (!plan->tells || !span->unknown)
        return;
    snprintf(text, sizeof text, "%zu tensor%s not understood, such as %s", span->unknown,
             span->unknown == 1 ? " is" : "s are", span->first_unknown);
    save_note(save, plan->version->file, text);
}

/* ---- Distributed checkpoints ---- */

/* The file beside the shard __N_M.distcp that is called .metadata, or else __N.metadata. */
static const struct save_file *metadata_find(const struct save *save, const char *shard)
{
    const char *base = basename(shard);
    const struct save_file *found = NULL;
    size_t above = (size_t)(base - shard), rank = strspn(base, "_");

    rank += strcspn(base + rank, "_");
    for (const struct save_file *file = save->files; file < save->files + save->count; file++) {
        if (!strncmp(file->name, shard, above) && !strcmp(file->name + above, ".metadata"))
            return file;
        if (!strncmp(file->name, shard, above + rank) &&
            !strcmp(file->name + above + rank, ".metadata"))
            found = file;
    }
    return found;
}

static int metadata_load(struct epochfs_thinning *thinning, const struct thin_version *version)
{
    struct file_plan plan;

    if (thinning->metadata && thinning->metadata_stamp == version->stamp)
        return 0;
    checkpoint_free(thinning->metadata);
    thinning->metadata = NULL;
    thinning->metadata_stamp = version->stamp;
    int error = file_plan_open(&plan, thinning, version);
    if (!error && plan.content->span_count != 1)
        error = fail(-ENOTSUP, "its .metadata is malformed");
    if (!error)
        error = checkpoint_open(&plan.source, plan.content->spans, &thinning->metadata);
    file_plan_close(&plan);
    return error;
}

static int shard_plan(struct file_plan *plan, unsigned wanted)
{
    struct epochfs_thinning *thinning = plan->thinning;
    const char *name = plan->version->file->name;
    const struct save_file *file = metadata_find(&plan->version->save->save, name);
    const struct thin_version *metadata = file ? version_of(thinning, file) : NULL;

    if (!metadata)
        return fail(-ENOTSUP, "no .metadata names its tensors");
    int error = metadata_load(thinning, metadata);
    if (!error)
        error = checkpoint_open_distcp(&plan->source, thinning->metadata, basename(name),
                                       &plan->shard.checkpoint);
    error = flaw_refuse(plan->shard.checkpoint, error);
    if (!error)
        error = span_plan_make(&plan->shard, wanted, names_of_file(name, false), false);
    if (error)
        span_plan_free(&plan->shard);
    unknown_tell(plan, &plan->shard, plan->version->save);
    return error;
}

int file_plan_check(const struct file_plan *plan)
{
    const struct content *content = plan->content;
    uint64_t known = 0;

    for (size_t i = 0; i < content->span_count; i++)
        known += content->spans[i].format ? content->spans[i].length : 0;
    return known < content->size && name_is_shard(plan->version->file->name)
               ? fail(-ENOTSUP, "some of it is in no format that epochfs reads")
               : 0;
}

/* Takes the edits of one part from those of its whole shard. */
static int part_plan(struct file_plan *plan, const struct span *part, unsigned wanted,
                     struct span_plan *span)
{
    const struct edit_list *edits = &plan->shard.edits;
    int error = plan->shard.checkpoint ? 0 : shard_plan(plan, marks_wanted(plan->thinning->rest));

    for (size_t i = edits_find(edits, part->offset);
         i < edits->count && edits->all[i].end <= part->offset + part->length && !error; i++)
        if (edits->all[i].start >= part->offset && edit_mark(&edits->all[i]) & wanted)
            error = edits_add(&span->edits, edits->all[i]);
    return error;
}

/* ---- Leaving the optimizer out ---- */

static int member_check(void *context, const struct zip_checksum *member)
{
    const char *name = strchr(member->name, '/');

    (void)context;
    if (name++ && (text_starts_with(name, "data/") || text_starts_with(name, ".data/") ||
                   name_among(name, strlen(name),
                              "data.pkl version byteorder .format_version .storage_alignment")))
        return 0;
    return fail(-ENOTSUP, "it holds %s, which a file without the optimizer would lack",
                member->name);
}

static int span_convert(const struct file_plan *plan, const struct span *span, bool is_metadata,
                        struct span_plan *result)
{
    struct target target = {.format = is_metadata                        ? TARGET_PICKLE
                                      : span->format == FORMAT_TORCH_ZIP ? TARGET_PT
                                                                         : TARGET_SAFETENSORS};
    int error = 0;

    if (!is_metadata && span->format != FORMAT_TORCH_ZIP && span->format != FORMAT_SAFETENSORS)
        return fail(-ENOTSUP, "the optimizer can be rounded in this format, but not left out");
    if (strstr(basename(plan->version->file->name), "-of-"))
        return fail(-ENOTSUP,
                    "an index may name the optimizer's tensors, so they can only be rounded");
    if (span->format == FORMAT_TORCH_ZIP)
        error = zip_each_checksum(&plan->source, span->offset, span->length, member_check, NULL);
    return error ? error
                 : conversion_open(result->checkpoint, checkpoint_root(result->checkpoint), target,
                                   &plan->source, &result->converted);
}

/* ---- One checkpoint ---- */

static int checkpoint_plan(const struct file_plan *plan, const struct span *span, unsigned wanted,
                           struct span_plan *result)
{
    const char *name = plan->version->file->name;
    struct name_clues names = names_of_file(name, span->format == FORMAT_SAFETENSORS);
    bool is_metadata = span->format == FORMAT_PICKLE && text_ends_with(name, ".metadata");

    if (is_metadata && !(wanted & MARK_NO_OPTIMIZER))
        return 0;
    int error = checkpoint_open(&plan->source, span, &result->checkpoint);
    error = flaw_refuse(result->checkpoint, error);
    if (!error)
        error = is_metadata ? span_plan_metadata(result, names)
                            : span_plan_make(result, wanted, names, true);
    return !error && result->omits ? span_convert(plan, span, is_metadata, result) : error;
}

/* In these, tensors are plain bytes of the file, and nothing checks them but a zip's CRCs. */
static bool format_is_editable(enum format format)
{
    return format == FORMAT_TORCH_ZIP || format == FORMAT_TORCH_LEGACY || format == FORMAT_PICKLE ||
           format == FORMAT_SAFETENSORS || format == FORMAT_NPY || format == FORMAT_NPZ;
}

int file_plan_span(struct file_plan *plan, size_t index, struct span_plan *result)
{
    const struct span *span = &plan->content->spans[index];
    struct thin_save *save = file_plan_save(plan, index);
    unsigned wanted = marks_wanted(plan->thinning->rest) & ~(unsigned)span->thinned;

    *result = (struct span_plan){0};
    if (!save || save->stays || !wanted || !span->format)
        return 0;
    if (!span->complete || !format_is_editable(span->format))
        return fail(-ENOTSUP, span->complete ? "it is compressed, or in a format that is only read"
                                             : "it is incomplete");
    int error = name_is_shard(plan->version->file->name)
                    ? part_plan(plan, span, wanted, result)
                    : checkpoint_plan(plan, span, wanted, result);
    if (error)
        return error;
    result->marks = result->omits ? MARK_NO_OPTIMIZER : 0;
    for (size_t i = 0; i < result->edits.count; i++)
        result->marks |= edit_mark(&result->edits.all[i]);
    if (result->marks && plan->version->linked)
        return fail(-ENOTSUP, "a hard link keeps its exact bytes");
    unknown_tell(plan, result, save);
    return 0;
}
