/* What a save's own files say of it: whether any is torn, and whether its markers, indexes and
 * names promise files that it lacks. */
#include "base/text.h"
#include "saves/private.h"

struct save_exam {
    struct run_folder *folder;
    struct save *save;
    struct map by_name; /* Its files, by folder and name. */
};

static struct save_file *sibling_by_hash(const struct save_exam *exam, const struct save_file *file,
                                         uint64_t name)
{
    return map_get(&exam->by_name, HASH_OF(file->parent, name));
}

static struct save_file *sibling(const struct save_exam *exam, const struct save_file *file,
                                 const char *name)
{
    return sibling_by_hash(exam, file, hash_text(name, 0));
}

/* An index promises the files that it lists. */
static int index_check(struct save_exam *exam, const struct save_file *index, enum facts_type type)
{
    const struct file_facts *facts;
    int error = facts_get(exam->folder->saves, type, NULL, index, &facts);

    if (error)
        return error;
    exam->save->sound &= facts->valid;
    for (size_t i = 0; i < facts->promised.count; i++) {
        struct save_file *shard = sibling_by_hash(exam, index, facts->promised.ids[i]);
        exam->save->sound &= shard && shard->version.size;
        if (shard)
            shard->promised = true;
    }
    return 0;
}

/* A file of a distributed checkpoint needs the metadata in its own folder, or that of its rank. A
 * rank with nothing to write leaves an empty file, and some write formats that have no reader. */
static void shard_check(struct save_exam *exam, struct save_file *shard)
{
    const char *name = file_base_name(shard), *rank_end = strrchr(name, '_');
    char own[NAME_SIZE];

    snprintf(own, sizeof own, "%.*s.metadata", rank_end ? (int)(rank_end - name) : 0, name);
    shard->promised = sibling(exam, shard, ".metadata") || sibling(exam, shard, own);
    exam->save->sound &= shard->promised;
    shard->whole |= !shard->version.size && !shard->writing;
}

/* "model-00001-of-00003" promises two more, and then stands for all three. */
static int totals_check(struct save_exam *exam)
{
    struct save *save = exam->save;
    struct map sets = {0};
    struct shard_count {
        uint64_t seen, total;
    } * set;
    struct parsed_name parsed;

    for (struct save_file *file = save->files; file < save->files + save->count; file++) {
        const char *name = file_base_name(file);
        if (file->temporary || file->kind < KIND_DATA || !strstr(name, "of"))
            continue;
        name_parse(name, false, &parsed);
        for (size_t i = 0; i < parsed.count; i++) {
            if (parsed.fields[i].role != ROLE_TOTAL)
                continue;
            uint64_t key = HASH_OF(file->parent, parsed.shape, i, parsed.fields[i].value);
            if (!(set = map_get(&sets, key)) && !(set = map_add_new(&sets, key, sizeof *set))) {
                map_free_with_values(&sets);
                return fail_memory();
            }
            file->promised |= set->seen++ > 0;
            set->total = parsed.fields[i].value;
        }
    }
    for (size_t step = 0; (set = map_next(&sets, &step));)
        save->sound &= set->seen >= set->total;
    map_free_with_values(&sets);
    return 0;
}

/* A marker that a trainer writes last speaks for all in and below its own folder. */
static int marker_check(struct save_exam *exam, struct save_file *marker)
{
    struct save *save = exam->save;
    size_t prefix = (size_t)(file_base_name(marker) - marker->name), covered = 0;
    const struct file_facts *facts = NULL;

    if (!strcmp(file_base_name(marker), TRAINER_STATE)) {
        int error = facts_get(exam->folder->saves, FACTS_JSON, NULL, marker, &facts);
        if (error)
            return error;
        save->sound &= facts->valid;
    }
    marker->is_marker = true;
    for (struct save_file *file = save->files; file < save->files + save->count; file++) {
        if (strncmp(file->name, marker->name, prefix))
            continue;
        file->promised |= !file->is_marker;
        covered++;
    }
    save->vouched |= covered == save->count;
    return 0;
}

/* Whether a file shows that a trainer has begun a save that it would end with another file. This
 * is all there is to go by until one save is complete. */
static bool awaits_last_file(const struct save_exam *exam, const struct save_file *file)
{
    const char *name = file_base_name(file), *folder = file->entry->name;
    uint64_t step;
    bool transformers = text_starts_with(folder, "checkpoint-") &&
                        name_bare(folder + strlen("checkpoint-"), &step) &&
                        name == file->name + strlen(folder) + 1 &&
                        name_among(name, strlen(name),
                                   "adapter_config.json adapter_model.safetensors config.json "
                                   "model.safetensors pytorch_model.bin training_args.bin");
    bool accelerate = name_among(name, strlen(name), "optimizer.bin scheduler.bin");

    return (transformers || accelerate) && !sibling(exam, file, TRAINER_STATE) &&
           !sibling(exam, file, "random_states_0.pkl");
}

static int file_check(struct save_exam *exam, struct save_file *file)
{
    const char *name = file_base_name(file);

    exam->save->awaits_file |= awaits_last_file(exam, file);
    if (name_is_shard(name))
        shard_check(exam, file);
    else if (text_ends_with(name, ".index.json"))
        return index_check(exam, file, FACTS_JSON);
    else if (text_ends_with(name, ".metadata") && file->version.checkpoints)
        return index_check(exam, file, FACTS_DISTRIBUTED);
    else if (!strcmp(name, ".metadata"))
        exam->save->sound &= file->version.size > 0;
    else if (!strcmp(name, TRAINER_STATE) || !strcmp(name, "_CHECKPOINT_METADATA"))
        return marker_check(exam, file);
    return 0;
}

/* A temporary name is a save in progress, or a killed one, until a later file has been written. */
static bool has_newer_temporary(const struct run_folder *folder, const struct save *save)
{
    for (size_t i = 0; i < save->count; i++)
        if (save->files[i].temporary && save->files[i].time >= save->time &&
            !save->files[i].version.retired)
            return true;
    for (size_t i = 0; save->numbered && i < folder->temporary.count; i++) {
        const struct run_entry *entry = map_get(&folder->entries, folder->temporary.ids[i]);
        if (entry->alive && entry->key.values[0] == save->number && entry->time >= save->time &&
            entry->kind != KIND_LOG && save->last_in_slot)
            return true;
    }
    return false;
}

int save_examine(struct run_folder *folder, struct save *save)
{
    struct save_exam exam = {folder, .save = save};
    struct save_file *end = save->files + save->count;
    bool filled = false;
    int error = 0;

    save->sound = true;
    for (struct save_file *file = save->files; file < end && !error; file++)
        error =
            map_add(&exam.by_name, HASH_OF(file->parent, hash_text(file_base_name(file), 0)), file);
    for (struct save_file *file = save->files; file < end && !error; file++)
        if (!file->temporary)
            error = file_check(&exam, file);
    if (!error)
        error = totals_check(&exam);
    map_free(&exam.by_name);
    for (const struct save_file *file = save->files; file < end; file++) {
        save->sound &= file->whole || file->temporary;
        filled |= file->version.allocated && kind_level(file->kind) && !file->temporary;
    }
    save->sound &= filled && (save->vouched || !has_newer_temporary(folder, save));
    return error;
}
