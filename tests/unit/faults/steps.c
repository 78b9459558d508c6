/* Each step twice: as it changes the model, and as calls to the library. */
#include "contents.h"
#include "prune/prune.h"
#include "tree/private.h"

#include <fcntl.h>

enum { NOT_TAKEN = 1, GROWN_MAX = 24 << 10 };

/* ---- The model ---- */

static struct saved *slot_current(struct slot *slot)
{
    return &slot->versions[slot->count - 1];
}

static void slot_add(struct slot *slot, struct saved saved)
{
    saved.number = slot->next++;
    slot->versions[slot->count++] = saved;
    slot->exists = true;
}

/* A change to bytes that were there makes a version, and one that only adds makes none. */
static void slot_change(struct slot *slot, struct saved saved, uint64_t from)
{
    if (!slot->exists || from < slot_current(slot)->size) {
        slot_add(slot, saved);
    } else {
        saved.number = slot_current(slot)->number;
        *slot_current(slot) = saved;
    }
}

static void slot_sweep(struct slot *slot)
{
    if (!slot->count)
        slot->next = 0;
}

static bool folder_is_empty(const struct model *model, size_t folder)
{
    for (size_t i = 0; i < NAMES; i++)
        if (model->slots[folder * NAMES + i].exists)
            return false;
    return true;
}

/* A name with room for another version, or SLOTS. */
static size_t slot_pick(struct trial *trial, const struct model *model, bool must_exist)
{
    size_t start = random_below(&trial->seed, SLOTS);

    for (size_t i = 0; i < SLOTS; i++) {
        size_t at = (start + i) % SLOTS;
        const struct slot *slot = &model->slots[at];
        if (model->folders[at / NAMES] && slot->exists >= must_exist && slot->count < VERSIONS_MAX)
            return at;
    }
    return SLOTS;
}

/* ---- Files ---- */

/* A node that has a name needs no hold, as no other thread removes names. */
static epochfs_node node_of(struct trial *trial, epochfs_node folder, const char *name)
{
    struct epochfs_stat stat;

    if (!*name)
        return folder;
    if (epochfs_lookup(trial->fs, folder, name, &stat))
        return 0;
    epochfs_forget(trial->fs, stat.node, 1);
    return stat.node;
}

static epochfs_node folder_of(struct trial *trial, size_t at)
{
    return node_of(trial, EPOCHFS_ROOT, folder_names[at / NAMES]);
}

static int slot_open(struct trial *trial, size_t at, int flags, struct epochfs_file **file)
{
    epochfs_node folder = folder_of(trial, at),
                 node = node_of(trial, folder, file_names[at % NAMES]);
    struct epochfs_stat stat;

    if (node)
        return epochfs_file_open(trial->fs, node, flags, file);
    int error = epochfs_file_create(trial->fs, folder, file_names[at % NAMES],
                                    &(struct epochfs_new){.mode = 0644}, flags, &stat, file);
    if (!error)
        epochfs_forget(trial->fs, stat.node, 1);
    return error;
}

static int file_finish(struct epochfs_file *file, int error)
{
    if (!error)
        return epochfs_file_close(file);
    epochfs_file_abandon(file);
    return error;
}

static int prune(struct trial *trial, struct prune_request *request)
{
    trial->disk.may_punch = trial->disk.may_repair = true;
    int error = prune_tree(trial->fs->tree, request);
    trial->disk.may_punch = trial->disk.may_repair = false;
    return error;
}

/* Writes in two calls. A sync in mid-save must not make half of it last, and a prune before the
 * close must spare its chunks. */
static int slot_write(struct trial *trial, size_t at, int flags, struct saved part, uint64_t offset,
                      bool keep)
{
    size_t half = random_below(&trial->seed, part.size + 1);
    bool syncs = random_one_in(&trial->seed, 8);
    bool prunes = trial->prunes_in_saves && random_one_in(&trial->seed, 8);
    struct epochfs_file *file;

    int error = slot_open(trial, at, O_WRONLY | flags, &file);
    if (error)
        return error;
    error = epochfs_file_write(file, part.bytes, half, offset);
    if (!error && syncs)
        error = epochfs_sync(trial->fs);
    if (!error)
        error = epochfs_file_write(file, part.bytes + half, part.size - half, offset + half);
    /* Clients close after a failed write, and that must not put half a save in the old one's place.
     */
    if (error && file->stored->failure.code && file->stored->draft->edit == EDIT_NEW_VERSION)
        return epochfs_file_close(file);
    if (!error && prunes)
        error = prune(trial, &(struct prune_request){.commits_kept = 1});
    if (keep)
        return file_finish(file, error);
    epochfs_file_abandon(file);
    return error;
}

int steps_tidy(struct trial *trial)
{
    int error = 0;

    for (size_t at = 0; at < SLOTS && !error; at++) {
        epochfs_node folder = folder_of(trial, at);
        const struct inode *inode = map_get(&trial->fs->tree->names->inodes,
                                            node_of(trial, folder, file_names[at % NAMES]));
        if (inode && !inode->logged)
            error = epochfs_unlink(trial->fs, folder, file_names[at % NAMES]);
    }
    return error;
}

static int step_save(struct trial *trial, struct model *next, bool keep)
{
    size_t at = slot_pick(trial, next, random_one_in(&trial->seed, 2));

    if (at == SLOTS && (at = slot_pick(trial, next, false)) == SLOTS)
        return NOT_TAKEN;
    struct saved saved = contents_any(trial);
    if (keep)
        slot_change(&next->slots[at], saved, 0);
    int error = slot_write(trial, at, O_TRUNC, saved, 0, keep);
    return error || keep ? error : steps_tidy(trial);
}

static int step_edit(struct trial *trial, struct model *next, enum step step)
{
    size_t at = slot_pick(trial, next, true);
    struct epochfs_file *file;

    if (at == SLOTS || slot_current(&next->slots[at])->size > GROWN_MAX)
        return NOT_TAKEN;
    struct slot *slot = &next->slots[at];
    struct saved old = *slot_current(slot);
    uint64_t offset = step == STEP_APPEND ? old.size : random_below(&trial->seed, old.size + 500);
    if (step == STEP_TRUNCATE) {
        slot_change(slot, contents_edit(trial, old, offset, (struct saved){0}, 0), offset);
        int error = slot_open(trial, at, O_WRONLY, &file);
        return error ? error : file_finish(file, epochfs_file_truncate(file, offset));
    }
    struct saved part = contents_any(trial);
    if (!part.size)
        return NOT_TAKEN;
    slot_change(slot, contents_edit(trial, old, old.size, part, offset), offset);
    return slot_write(trial, at, step == STEP_APPEND ? O_APPEND : 0, part, offset, true);
}

static int slot_copy(struct trial *trial, size_t from, size_t to)
{
    struct epochfs_file *source, *copy;

    int error = slot_open(trial, from, O_RDONLY, &source);
    if (error)
        return error;
    error = slot_open(trial, to, O_WRONLY | O_TRUNC, &copy);
    if (!error) {
        ssize_t count = epochfs_file_copy(source, 0, copy, 0, BYTES_MAX);
        error = file_finish(copy, count < 0 ? (int)count : 0);
    }
    epochfs_file_abandon(source);
    return error;
}

static int step_move(struct trial *trial, struct model *next, enum step step)
{
    size_t from = slot_pick(trial, next, true), to = slot_pick(trial, next, false);

    if (from == SLOTS || to == from)
        return NOT_TAKEN;
    struct slot *source = &next->slots[from];
    if (step == STEP_COPY) {
        slot_change(&next->slots[to], *slot_current(source), 0);
        return slot_copy(trial, from, to);
    }
    source->exists = false;
    if (step == STEP_UNLINK)
        return epochfs_unlink(trial->fs, folder_of(trial, from), file_names[from % NAMES]);
    slot_add(&next->slots[to], source->versions[--source->count]);
    slot_sweep(source);
    return epochfs_rename(trial->fs, folder_of(trial, from), file_names[from % NAMES],
                          folder_of(trial, to), file_names[to % NAMES], 0);
}

/* ---- Folders ---- */

static int step_folder(struct trial *trial, struct model *next, bool make)
{
    size_t folder = 1 + random_below(&trial->seed, FOLDERS - 1);
    struct epochfs_stat stat;

    if (next->folders[folder] == make || !folder_is_empty(next, folder))
        return NOT_TAKEN;
    next->folders[folder] = make;
    if (!make)
        return epochfs_rmdir(trial->fs, EPOCHFS_ROOT, folder_names[folder]);
    int error = epochfs_make(trial->fs, EPOCHFS_ROOT, folder_names[folder],
                             &(struct epochfs_new){.mode = S_IFDIR | 0755}, &stat);
    if (!error)
        epochfs_forget(trial->fs, stat.node, 1);
    return error;
}

/* The history that moves along is numbered after the one that is there. */
static int step_rename_folder(struct trial *trial, struct model *next)
{
    size_t from = 1 + random_below(&trial->seed, FOLDERS - 1), to = 1 + from % (FOLDERS - 1);

    if (!next->folders[from] || !folder_is_empty(next, to))
        return NOT_TAKEN;
    for (size_t i = 0; i < NAMES; i++) {
        struct slot *source = &next->slots[from * NAMES + i], *there = &next->slots[to * NAMES + i];
        if (source->count + there->count > VERSIONS_MAX)
            return NOT_TAKEN;
        for (size_t j = 0; j < source->count; j++) {
            there->versions[there->count] = source->versions[j];
            there->versions[there->count++].number += there->next;
        }
        there->next += source->next;
        there->exists = source->exists;
        *source = (struct slot){0};
    }
    next->folders[from] = false;
    next->folders[to] = true;
    return epochfs_rename(trial->fs, EPOCHFS_ROOT, folder_names[from], EPOCHFS_ROOT,
                          folder_names[to], 0);
}

/* ---- Upkeep ---- */

/* Archives this small would hardly ever get an index unasked. */
static int step_index(struct trial *trial)
{
    struct tree *tree = trial->fs->tree;
    struct buffer index = {0};

    pthread_mutex_lock(&tree->lock);
    change_all(&index, tree->names);
    int error = tree_unlock(tree, log_commit_index(store_log(tree->writer), &index));
    buffer_free(&index);
    return error;
}

static int step_prune(struct trial *trial, struct model *next)
{
    struct version_id doomed[SLOTS * VERSIONS_MAX];
    struct prune_request request = {.versions = doomed,
                                    .commits_kept = random_below(&trial->seed, 3)};

    model_read(trial->fs, &trial->shown);
    for (size_t at = 0; at < SLOTS; at++) {
        struct slot *slot = &next->slots[at];
        size_t kept = 0;
        for (size_t i = 0; i < slot->count; i++) {
            const struct saved *shown = &trial->shown.slots[at].versions[i];
            if (i + slot->exists == slot->count || random_one_in(&trial->seed, 4))
                slot->versions[kept++] = slot->versions[i];
            else
                doomed[request.count++] =
                    (struct version_id){shown->path, shown->number, shown->lineage};
        }
        slot->count = kept;
        slot_sweep(slot);
    }
    return prune(trial, &request);
}

static int step_thin(struct trial *trial)
{
    const struct epochfs_thinned_save *save;
    struct epochfs_thinning *thinning;
    struct epochfs_thinned totals;
    int result =
        epochfs_thin_open(trial->fs, &(struct epochfs_thin_rules){.rest = "exact"}, &thinning);

    if (result)
        return result;
    trial->disk.may_punch = trial->disk.may_repair = true;
    while ((result = epochfs_thin_next(thinning, &save, &totals)) > 0)
        continue;
    trial->disk.may_punch = trial->disk.may_repair = false;
    epochfs_thin_close(thinning);
    return result;
}

/* Damages a few bytes that have parity, as the disk might have since they were synced. */
static int step_repair(struct trial *trial)
{
    struct log *log = store_log(trial->fs->tree->writer);
    struct ranges covered = {0};

    /* Without a seal, damage since the last one looks like a tear. */
    int error = log_sync(log, SEAL_REQUIRED);
    if (!error)
        error = log_covered(log, &covered);
    struct byte_range range = covered.count
                                  ? covered.items[random_below(&trial->seed, covered.count)]
                                  : (struct byte_range){0};
    ranges_free(&covered);
    if (error || (error = trial_close(trial)))
        return error;
    struct disk_file *file = disk_find(&trial->disk, TRIAL_PATH);
    if (range.end && range.end <= file->synced) {
        size_t at = range.start + random_below(&trial->seed, range.end - range.start);
        size_t size = 1 + random_below(&trial->seed, min_u64(range.end - at, 2 * DISK_BLOCK));
        random_fill(&trial->seed, file->data + at, size);
        memcpy(file->stable + at, file->data + at, size);
        trial->damaged = true;
    }
    error = trial_repair(trial);
    return error ? error : trial_open(trial);
}

int step_take(struct trial *trial, enum step step, struct model *next)
{
    int error = 0;

    switch (step) {
    case STEP_SAVE:
    case STEP_ABANDON:
        return step_save(trial, next, step == STEP_SAVE);
    case STEP_APPEND:
    case STEP_OVERWRITE:
    case STEP_TRUNCATE:
        return step_edit(trial, next, step);
    case STEP_COPY:
    case STEP_RENAME:
    case STEP_UNLINK:
        return step_move(trial, next, step);
    case STEP_MKDIR:
    case STEP_RMDIR:
        return step_folder(trial, next, step == STEP_MKDIR);
    case STEP_RENAME_FOLDER:
        return step_rename_folder(trial, next);
    case STEP_INDEX:
        return step_index(trial);
    case STEP_IDLE:
        tree_protect(trial->fs->tree, clock_ns(CLOCK_MONOTONIC) + 60 * NANOSECONDS);
        return tree_check_writable(trial->fs->tree);
    case STEP_REPAIR:
        return step_repair(trial);
    case STEP_SYNC:
        return epochfs_sync(trial->fs);
    case STEP_REOPEN:
    case STEP_COMPACT:
        error = trial_close(trial);
        if (!error && step == STEP_COMPACT)
            error = trial_compact(trial, false);
        return error ? error : trial_open(trial);
    case STEP_THIN:
        return step_thin(trial);
    case STEP_PRUNE:
        return step_prune(trial, next);
    default:
        return NOT_TAKEN;
    }
}
