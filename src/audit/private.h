/* What verify, repair and compact share: an archive held still at one commit, and what is wrong
 * with it. Only the caller's thread uses the tree, so nothing here takes its locks. */
#pragma once

#include "audit/audit.h"
#include "tree/internal.h"

/* Progress over several passes, shown as a share of the size of the files. */
struct audit_progress {
    const struct epochfs_options *options;
    uint64_t done, work, bytes;
};

/* One version of one path, or a file whose names were all in lost commits. */
struct audited_version {
    struct path *path; /* NULL for the latter. */
    uint64_t number;   /* Of the version, or else of the inode. */
    bool current;
    bool lost, partly_readable, source_lost;
    struct attrs attrs;
    struct state state;
    struct ref new_manifest, new_source; /* Where compact has put them. */
};

struct audit {
    struct audit_request *request;
    struct audit_progress *progress;
    struct tree *tree;
    struct store *store;
    struct log *log;
    uint64_t end;        /* Of the last commit. */
    struct ranges freed; /* As of that commit. */
    struct ranges abandoned;
    struct failure refusal; /* Why only salvaging could open it. */

    struct audited_version *versions; /* Oldest content first. */
    size_t count, capacity;
    uint64_t content_bytes, record_bytes;
    struct map bad_chunks;
    char lost_found[32]; /* The folder for what is salvaged in part; empty unless salvaging. */
};

/* What the disk cannot read is damage too, and so is freed content that a file still needs. */
static inline bool is_damage(int error)
{
    return error == -EDAMAGED || error == -EIO || error == -ESTALE;
}

/* ---- verify.c ---- */

void audit_progress_add(struct audit_progress *progress, uint64_t work);

/* audit_close() must follow, also after a failure. */
int audit_open(struct audit *audit, struct audit_request *request, struct audit_progress *progress);
void audit_close(struct audit *audit);
int audit_report(struct audit *audit, struct audit_finding *finding);
/* Checks the log and the files, and reports what parity has rebuilt meanwhile. */
int audit_all(struct audit *audit);
/* Learns what a writer has pruned since the audit began, which is no damage. */
void audit_catch_up(struct audit *audit);
bool audit_pruned_since(const struct audit *audit, uint64_t offset);

/* ---- verify_log.c ---- */

/* Checks the headers, the chain of commits, the indexes and every record. */
int audit_log(struct audit *audit);
/* Reports the records that reads have rebuilt, and counts the bytes without parity. */
int audit_parity(struct audit *audit);

/* ---- verify_files.c ---- */

/* Decodes every chunk that a version needs, and marks and reports the versions that are damaged. */
int audit_files(struct audit *audit);
/* Sorts a content's bytes, holes aside, into two empty sets. */
int audit_sort_bytes(const struct audit *audit, const struct content *content,
                     struct ranges *readable, struct ranges *unreadable);
/* The name in lost+found for what is readable of a version. */
void lost_found_name(const struct audited_version *audited, char name[NAME_SIZE_MAX + 1]);

/* ---- compact_content.c ---- */

/* Writes the readable bytes under a manifest to the tree `to`. */
int manifest_copy(struct audit *from, struct ref manifest, struct tree *to, struct ref *copy);
/* Fails unless `copy` in `to` has exactly the readable bytes of `state` in `from`. */
int state_compare(struct audit *from, const struct state *state, struct audit *to,
                  const struct state *copy);

/* ---- compact_order.c ---- */

struct copy_step {
    struct audited_version *version;
    enum save_role role;
    uint64_t strand; /* Equal for files that take each other's place from save to save, or 0. */
};

typedef int copy_step_fn(void *context, struct copy_step step);

/* Calls `each` for every version, in the order that gives their copies the best bases. */
int versions_each_in_order(struct audit *audit, copy_step_fn *each, void *context);

/* ---- compact_names.c ---- */

/* The state of a version's copy. */
int version_copied(struct audit *audit, const struct audited_version *audited, struct state *state);
/* Turns the names of the old archive into those of the new, once every version is copied. The
 * `path` of each version is invalid afterwards. */
int names_carry_over(struct audit *audit);
