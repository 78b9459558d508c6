/* The new archive has no names while it is written, so it cannot find its own last saves. Each file
 * that compact copies is kept in its base index until the one that takes its place is copied. */
#include "audit/private.h"
#include "saves/saves.h"

static int series_note(void *context, const struct series_saves *series)
{
    uint64_t identity = hash_text(series->name, series->folder);

    for (const struct save *save = series->all; save < series->all + series->count; save++) {
        for (size_t i = 0; i < save->count; i++) {
            const struct save_file *file = &save->files[i];
            if (file->kind < KIND_DATA || (series->count == 1 && file->kind != KIND_CHECKPOINT))
                continue;
            uint64_t *strand =
                map_add_new(context, version_key(file->path, file->version.number), sizeof *strand);
            if (!strand)
                return fail_memory();
            /* Names within a save's folder may repeat its number, but their order stays. */
            *strand = HASH_OF(identity, strchr(file->name, '/') ? i : file->strand);
        }
    }
    return 0;
}

int strands_find(struct audit *old, struct map *strands)
{
    struct saves *saves;

    int error = saves_new(old->tree, &saves);
    if (!error)
        error = saves_list(saves, PATH_ROOT, "", SAVES_BELOW, series_note, strands);
    saves_free(saves);
    return error == -ENOMEM ? error : 0; /* Damage costs only size here. */
}

int strand_keep(const struct map *strands, const struct audited_version *audited, struct tree *to)
{
    const uint64_t *strand =
        audited->path ? map_get(strands, version_key(audited->path->id, audited->number)) : NULL;

    return strand && audited->new_manifest.offset
               ? tree_keep_bases(to, audited->new_manifest, *strand)
               : 0;
}
