/* A checkpoint file with no epoch number: each checkpoint of each version is a numbered record.
 *
 * A version takes as many numbers as it has checkpoints, and at least one, as does a version that
 * was pruned. So the records of a file that is only overwritten keep the numbers of .history. */
#include "views/epochs/epochs.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The records of one version. */
struct batch {
    uint64_t first, count;
    struct version_info version;
};

struct records {
    struct memo memo;
    struct path_info path;
    bool whole;            /* The checkpoints of a .distcp file are parts of one. */
    struct batch *batches; /* Only those with records, by rising number. */
    size_t count, capacity;
    uint64_t surplus; /* How far the records have run ahead of the versions. */
};

static int records_add(void *context, const struct version_info *version)
{
    struct records *records = context;
    struct batch batch = {.first = version->number + records->surplus,
                          .count = records->whole ? 1 : version->checkpoints,
                          .version = *version};

    if (!version->checkpoints)
        return 0;
    if (array_reserve(&records->batches, &records->capacity, records->count + 1, sizeof batch))
        return -ENOMEM;
    records->batches[records->count++] = batch;
    records->surplus += batch.count - 1;
    return 0;
}

static void records_destroy(struct memo *memo)
{
    free(((struct records *)memo)->batches);
    free(memo);
}

static int records_get(struct views *views, uint64_t id, struct records **found)
{
    struct digest key = MEMO_KEY(MEMO_RECORDS, id);
    struct path_info path;
    int error = path_get(views->tree, id, &path);

    if (error)
        return error;
    *found = memo_find(&views->tables, key, path.generation);
    if (*found)
        return 0;
    struct records *records = calloc(1, sizeof *records);
    if (!records)
        return fail_memory();
    records->path = path;
    records->whole = name_is_distcp(path.name);
    error = path_versions(views->tree, id, records_add, records);
    if (error) {
        records_destroy(&records->memo);
        return error;
    }
    records->memo.destroy = records_destroy;
    records->memo.bytes = sizeof *records + records->capacity * sizeof *records->batches;
    memo_keep(&views->tables, key, path.generation, &records->memo);
    *found = records;
    return 0;
}

static int batch_compare(const void *key, const void *item)
{
    const struct batch *batch = item;
    uint64_t number = *(const uint64_t *)key;

    return number < batch->first ? -1 : number - batch->first >= batch->count;
}

/* ---- The folder of one record ---- */

struct record {
    struct version_info version;
    uint64_t index;
    char file[NAME_SIZE], opened[NAME_SIZE];
};

static int file_has_name(const void *file, const char *name)
{
    return !strcmp(file, name);
}

static int record_get(struct views *views, uint64_t path, uint64_t number, struct record *record)
{
    const struct batch *batch = NULL;
    struct records *records;
    char wanted[NAME_SIZE];
    int error = records_get(views, path, &records);

    if (error)
        return error;
    if (records->count)
        batch = bsearch(&number, records->batches, records->count, sizeof *batch, batch_compare);
    if (batch) {
        record->version = batch->version;
        record->index = records->whole ? WHOLE_FILE : number - batch->first;
        memcpy(record->file, records->path.name, NAME_SIZE);
        name_opened(record->file, wanted);
        name_make(wanted, file_has_name, record->file, record->opened);
    }
    memo_release(records);
    return batch ? 0 : fail_missing();
}

static int record_lookup(struct views *views, const struct place *folder, const char *name,
                         struct place *found)
{
    struct record record;
    int error = record_get(views, folder->path, folder->number, &record);

    if (error)
        return error;
    if (!strcmp(name, record.file))
        return place_stored(views, folder->path, &record.version, record.index, found);
    if (!strcmp(name, record.opened))
        return place_opened(views, folder->path, &record.version, record.index, found);
    return fail_missing();
}

static int record_list(struct views *views, const struct place *folder, const struct lister *lister)
{
    struct record record;
    int result = record_get(views, folder->path, folder->number, &record);

    if (!result)
        result = lister_add(lister, record.file, S_IFREG);
    return result ? result : lister_add(lister, record.opened, S_IFDIR);
}

static int place_record(struct views *views, uint64_t path, uint64_t number, struct place *place)
{
    static const struct kind kind = {.lookup = record_lookup, .list = record_list};
    struct record record;
    struct place file;
    int error = record_get(views, path, number, &record);

    if (!error)
        error = place_stored(views, path, &record.version,
                             record.version.incomplete ? record.index : WHOLE_FILE, &file);
    if (error)
        return error;
    *place = (struct place){.stat = file.stat, .path = path, .number = number};
    place_as_folder(place, &kind);
    return 0;
}

/* ---- The folder of all records ---- */

/* How many records of a batch come up to its last one that is complete and closed. */
static int batch_ready(struct views *views, const struct records *records,
                       const struct batch *batch, uint64_t *count)
{
    struct content content = content_of(records->path.id, &batch->version);
    struct span span = {.complete = !batch->version.incomplete};
    int error = 0;

    *count = batch->count - batch->version.unclosed;
    if (!span.complete && batch->count == 1)
        *count = 0;
    while (*count && !span.complete && !error) {
        error = content_span(views, &content, *count - 1, &span);
        *count -= !span.complete;
    }
    return error;
}

static int records_latest(struct views *views, const struct records *records,
                          char target[NAME_SIZE])
{
    for (size_t i = records->count; i--;) {
        uint64_t count;
        int error = batch_ready(views, records, &records->batches[i], &count);
        if (error)
            return error;
        if (count) {
            snprintf(target, NAME_SIZE, "%" PRIu64, records->batches[i].first + count - 1);
            return 0;
        }
    }
    return fail(-ENOENT, "no checkpoint of this file is complete yet");
}

static int records_lookup(struct views *views, const struct place *folder, const char *name,
                          struct place *found)
{
    struct records *records;
    char target[NAME_SIZE];
    uint64_t number;

    if (name_number(name, &number))
        return place_record(views, folder->path, number, found);
    int error = strcmp(name, LATEST) ? fail_missing() : records_get(views, folder->path, &records);
    if (error)
        return error;
    error = records_latest(views, records, target);
    if (!error)
        place_latest(folder, target, found);
    memo_release(records);
    return error;
}

static int records_list(struct views *views, const struct place *folder,
                        const struct lister *lister)
{
    struct records *records;
    char target[NAME_SIZE];
    int result = records_get(views, folder->path, &records);

    if (result)
        return result;
    for (size_t i = 0; i < records->count; i++)
        for (uint64_t j = 0; j < records->batches[i].count && !result; j++)
            result = lister_add_number(lister, records->batches[i].first + j);
    if (!result) {
        int error = records_latest(views, records, target);
        if (error != -ENOENT)
            result = error ? error : lister_add(lister, LATEST, S_IFLNK);
    }
    memo_release(records);
    return result;
}

const struct kind records_kind = {.lookup = records_lookup, .list = records_list};
