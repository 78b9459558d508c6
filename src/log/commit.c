/* Commits as bytes. */
#include "log/private.h"

enum {
    READ_CALL_COST = 64,
    SEEK_COST = 16 << 10, /* A commit far from its parent takes a trip to the disk. */
};

void commit_put(struct buffer *out, const struct commit *commit)
{
    field_put(out, COMMIT_SEQUENCE, commit->sequence);
    field_put(out, COMMIT_TIME, (uint64_t)commit->time);
    field_put_ref(out, COMMIT_PARENT, commit->parent);
    field_put(out, COMMIT_SYNCED, commit->synced);
    if (commit->changes.left)
        field_put_bytes(out, COMMIT_CHANGES, commit->changes.data, commit->changes.left);
    field_put_ref(out, COMMIT_INDEX, commit->index);
    field_put_ref(out, COMMIT_FREED, commit->freed);
    if (commit->abandoned)
        field_put(out, COMMIT_ABANDONED, commit->abandoned);
    if (commit->parity)
        field_put(out, COMMIT_PARITY, commit->parity);
    if (commit->exempt)
        field_put(out, COMMIT_EXEMPT, commit->exempt);
    if (commit->writers.left)
        field_put_bytes(out, COMMIT_WRITERS, commit->writers.data, commit->writers.left);
}

uint64_t commit_cost(const struct commit *commit)
{
    uint64_t distance = commit->ref.offset - commit->parent.offset;

    return READ_CALL_COST + max_u64(commit->changes.left, min_u64(distance, SEEK_COST));
}

int log_read_commit(struct log *log, struct ref ref, struct buffer *scratch, struct commit *commit,
                    struct ranges *used)
{
    struct fields fields;

    int error = log_read_blob(log, ref, RECORD_COMMIT, scratch, used);
    if (error)
        return error;
    bool parsed = fields_parse(cursor_over(scratch->data, scratch->size), &fields);
    *commit = (struct commit){
        .ref = ref,
        .sequence = field_number(&fields, COMMIT_SEQUENCE),
        .time = (int64_t)field_number(&fields, COMMIT_TIME),
        .parent = field_ref(&fields, COMMIT_PARENT),
        .synced = field_number(&fields, COMMIT_SYNCED),
        .changes = field_bytes(&fields, COMMIT_CHANGES),
        .index = field_ref(&fields, COMMIT_INDEX),
        .freed = field_ref(&fields, COMMIT_FREED),
        .abandoned = field_number(&fields, COMMIT_ABANDONED),
        .parity = field_number(&fields, COMMIT_PARITY),
        .exempt = field_number(&fields, COMMIT_EXEMPT),
        .writers = field_bytes(&fields, COMMIT_WRITERS),
    };
    if (!parsed || commit->parent.offset >= ref.offset || commit->index.offset >= ref.offset ||
        commit->freed.offset >= ref.offset || commit->synced > ref.offset ||
        commit->abandoned > ref.offset || commit->parity >= ref.offset ||
        commit->exempt > ref.offset)
        return fail(-EDAMAGED, "%s: the commit at offset %" PRIu64 " is malformed", log->path,
                    ref.offset);
    return 0;
}
