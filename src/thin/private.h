/* The steps of a thinning, and what they share:
 *
 *   selection.c   which saves stay exact
 *   fates.c       and so what becomes of each version
 *   survey.c      which other versions must be coded anew, and what all will take
 *   work.c        drops saves, and then goes through the versions in the order of writing
 *   write.c       writes one version anew, and reads it back
 *
 * The survey and the writer both ask file_plan.c how each checkpoint of a file changes. That finds
 * its tensors, and span_plan.c turns their roles (roles.h) into edits (edits.h) or a conversion. */
#pragma once

#include "convert/convert.h"
#include "saves/saves.h"
#include "thin/edits.h"
#include "thin/roles.h"
#include "thin/thin.h"
#include "tree/rewrite.h"

enum thin_rest { REST_EXACT, REST_ROUND_OPTIMIZER, REST_ROUND_ALL, REST_WEIGHTS, REST_DROP };

extern const char *const rest_names[];

struct thin_save {
    struct save save;
    char *label;
    uint64_t folder;
    size_t series; /* Counted from 1. */
    bool stays;
    bool needs_second, may_be_part; /* The doubts of its series. */
    bool settles; /* It stays, and without its neighbours it might no longer count as complete. */

    uint8_t marks; /* The thin_marks that it has or gets. */
    bool changed;
    char *note; /* The first, of `notes`. */
    size_t notes;
    size_t last_version; /* One more than the index of the last of its versions. */
};

enum version_fate { FATE_STAYS, FATE_RECODED, FATE_THINNED, FATE_DROPPED };

/* There is one for each version in the archive. */
struct thin_version {
    uint64_t path, number, stamp;
    uint64_t written; /* The offset of its manifest, or 0. */
    uint64_t size;
    bool linked; /* It is current, and has other names. */

    /* The saves that have it: a range of thinning->saves. Several, if each is one of its records.
     */
    struct thin_save *save;
    size_t records;
    const struct save_file *file; /* In the first of those. */
    enum version_fate fate;
    bool done;              /* It has met that, and now stays. */
    uint64_t before, after; /* Its stored size. */
};

struct epochfs_thinning {
    struct tree *tree;
    enum thin_rest rest;
    bool writes; /* It is no dry run, and has the tree's `thinning`. */
    thin_displaced_fn *displaced;
    void *context;

    struct thin_save *saves;
    size_t save_count, save_capacity;
    struct thin_version *versions; /* In the order of writing. */
    size_t version_count, version_capacity;
    struct map by_key; /* The versions, by version_key(). */

    /* How far it has come. */
    size_t saves_told, versions_done;
    size_t versions_due; /* One more than the index of the last that is written anew. */
    bool dropped, steering;
    struct failure failure; /* It goes no further after one. */
    uint64_t unpruned;      /* Bytes written since the last prune. */
    struct id_list orphans; /* Inodes that have been displaced since then. */
    struct epochfs_thinned totals;
    struct epochfs_thinned_save told;
    struct buffer note;

    /* The .metadata that file_plan.c read last. */
    struct checkpoint *metadata;
    uint64_t metadata_stamp;
};

static inline struct thin_version *version_of(const struct epochfs_thinning *thinning,
                                              const struct save_file *file)
{
    return map_get(&thinning->by_key, version_key(file->path, file->version.number));
}

/* How many saves, from `save` on, have a version. */
static inline size_t version_save_count(const struct thin_version *version)
{
    return max_u64(version->records, 1);
}

static inline unsigned edit_mark(const struct edit *edit)
{
    return edit->kind == EDIT_MOMENTS   ? MARK_MOMENTS_ROUNDED
           : edit->kind == EDIT_WEIGHTS ? MARK_WEIGHTS_ROUNDED
                                        : MARK_NO_OPTIMIZER;
}

/* Whether an error concerns one save alone, which then stays as it is. */
static inline bool is_refusal(int error)
{
    return error == -ENOTSUP || error == -ESTALE || error == -ENOENT || error == -EDAMAGED;
}

/* ---- selection.c ---- */

/* Fills in the saves. */
int saves_select(struct epochfs_thinning *thinning, const struct thin_request *request);

/* ---- fates.c ---- */

/* Fills in the versions, and gives each that is to be thinned or dropped its fate. */
int versions_decide(struct epochfs_thinning *thinning);
/* Says what stays as it is, and why. `file` may be NULL. */
void save_note(struct thin_save *save, const struct save_file *file, const char *why);
/* Leaves the versions of a save that were to be thinned or dropped as they are, and notes this
 * thread's error. */
void save_spare(const struct epochfs_thinning *thinning, struct thin_save *save,
                const struct save_file *file);

/* ---- survey.c ---- */

int versions_survey(struct epochfs_thinning *thinning);

/* ---- span_plan.c ---- */

/* How one checkpoint changes. A zeroed plan changes nothing. */
struct span_plan {
    struct edit_list edits; /* With `converted`, they only tell which bytes go. */
    uint8_t marks;
    struct checkpoint *checkpoint;
    struct conversion *converted; /* If set, this takes its place. */
    size_t unknown;               /* Tensors that stay exact for lack of understanding. */
    char first_unknown[NAME_SIZE];
    bool omits; /* Values in `checkpoint` have been marked as omitted. */
};

/* Adds the edits that give `checkpoint` the thin_marks `wanted`. With `may_omit`, it marks what is
 * to be left out as omitted, and else such tensors are blanked. */
int span_plan_make(struct span_plan *plan, unsigned wanted, struct name_clues names, bool may_omit);
/* Marks the moments that the .metadata in `checkpoint` names as omitted. */
int span_plan_metadata(struct span_plan *plan, struct name_clues names);
void span_plan_free(struct span_plan *plan);

/* ---- file_plan.c ---- */

struct file_plan {
    struct epochfs_thinning *thinning;
    const struct thin_version *version;
    bool tells; /* What stays exact goes into the notes of the saves. */
    struct content *content;
    struct file *file; /* It holds `content`. */
    struct byte_source source;
    struct span_plan shard; /* That of a whole .distcp file, once it is made. */
};

/* file_plan_close() must follow, also after a failure. */
int file_plan_open(struct file_plan *plan, struct epochfs_thinning *thinning,
                   const struct thin_version *version);
/* Refuses a shard with bytes in no known format, since its .metadata must not change without it. */
int file_plan_check(const struct file_plan *plan);
/* The save that a checkpoint of the file belongs to. */
struct thin_save *file_plan_save(const struct file_plan *plan, size_t index);
/* Plans for one checkpoint of the file. span_plan_free() must follow, also after a failure. */
int file_plan_span(struct file_plan *plan, size_t index, struct span_plan *span);
void file_plan_close(struct file_plan *plan);

/* ---- work.c ---- */

/* Does all that concerns the versions before an index. */
int work_until(struct epochfs_thinning *thinning, size_t end);
/* Does the rest, frees the space, and measures it. */
int work_finish(struct epochfs_thinning *thinning);

/* ---- write.c ---- */

/* Gives a saved content with the version's bytes, thinned if that is its fate. */
int version_write(struct epochfs_thinning *thinning, const struct thin_version *version,
                  struct content **content);
