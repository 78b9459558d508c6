/* Walking from a chunk down its chain of bases. Decoding, encoding, pruning and measuring all do it
 * with chain_step(). */
#include "store/fetch.h"
#include "store/private.h"

int chunk_damaged(struct store *store, uint64_t offset, const char *what)
{
    return fail(-EDAMAGED, "%s: the chunk at offset %" PRIu64 " %s; run `epochfs verify`",
                log_path(store->log), offset, what);
}

static int chunk_malformed(const struct chain_walk *walk)
{
    return fail(-EDAMAGED, "%s: the chunk at offset %" PRIu64 " is malformed",
                log_path(walk->store->log), walk->ref.offset);
}

/* Takes a step by what the manifest says, if that is enough. */
static bool step_by_manifest(struct chain_walk *walk)
{
    const struct chunk *chunk = walk->first;
    struct place place = {chunk->info.ref.offset, chunk->info.stored};
    unsigned depth = chunk->info.depth, hop = 0;

    if (depth && !chunk->bases)
        return false;
    size_t root = depth ? chunk->bases[depth - 1].stored : place.stored;
    while (place.offset != walk->ref.offset && hop < depth)
        place = chunk->bases[hop++];
    size_t header = CHUNK_HEADER_SIZE + (hop < depth ? CHUNK_BASE_SIZE : 0);
    if (place.offset != walk->ref.offset || min_u64(place.stored, root) < header)
        return false;
    struct place base = hop < depth ? chunk->bases[hop] : (struct place){0};
    walk->stored = place.stored;
    walk->header = (struct chunk_header){.depth = depth - hop,
                                         .size = max_u64(chunk->info.size, place.stored - header),
                                         .size_coded = place.stored - header,
                                         .size_alone = root - CHUNK_HEADER_SIZE,
                                         .base.offset = base.offset,
                                         .base_stored = base.stored};
    walk->next = walk->header.base;
    walk->next_stored = base.stored;
    return true;
}

int chain_step(struct chain_walk *walk, struct buffer *record)
{
    struct log *log = walk->store->log;
    uint8_t front[CHUNK_HEADER_SIZE + CHUNK_BASE_SIZE];
    struct record peeked;
    struct cursor in;

    walk->ref = walk->next;
    if (!record && walk->first && log_is_remote(log) && step_by_manifest(walk))
        return 0;
    const struct log_bytes *fetched = fetch_find(walk->fetch, walk->ref.offset);
    int error = 0;
    if (!record)
        error = log_peek(log, walk->ref, RECORD_CHUNK, &peeked, front, sizeof front);
    else if (!fetched || !log_find_in(log, fetched, walk->ref, RECORD_CHUNK, &in))
        error = log_read(log, walk->ref, RECORD_CHUNK, walk->next_stored, record, &in);
    if (error)
        return error;
    if (!record)
        in = cursor_over(front, peeked.size); /* Taking the header reads no more than `front`. */
    walk->stored = in.left;
    if (!chunk_header_take(&in, walk->ref.offset, &walk->header))
        return chunk_malformed(walk);
    walk->coded = record ? in : (struct cursor){0};
    walk->next = walk->header.base;
    walk->next_stored = walk->header.base_stored;
    return 0;
}

int chain_follow(struct chain_walk *walk, struct workspace *workspace, size_t ahead,
                 struct chain *chain)
{
    chain->count = 0;
    do {
        size_t hops = chain->count++;
        assert(hops <= DEPTH_MAX); /* Each hop has lowered the depth by one. */
        if (ahead)
            log_will_read_after(walk->store->log, walk->next.offset, walk->next_stored, ahead);
        int error = chain_step(walk, &workspace->records[hops]);
        if (error)
            return error;
        if (walk->header.method >= METHOD_COUNT || walk->header.element >= ELEMENT_COUNT)
            return chunk_malformed(walk);
        chain->headers[hops] = walk->header;
        chain->coded[hops] = walk->coded;
        chain->places[hops] = (struct place){walk->ref.offset, (uint32_t)walk->stored};
        if (walk->header.depth + hops != chain->headers[0].depth)
            return chunk_damaged(walk->store, walk->ref.offset, "is not the base that was meant");
    } while (walk->header.depth);
    return 0;
}

int chain_read(struct store *store, struct workspace *workspace, struct ref ref, size_t stored,
               size_t ahead, struct chain *chain)
{
    struct chain_walk walk = {.store = store, .next = ref, .next_stored = stored};

    return chain_follow(&walk, workspace, ahead, chain);
}

static int record_mark(struct ref ref, size_t stored, struct map *seen, struct ranges *live)
{
    int error = map_add(seen, ref.offset, seen);

    return error ? error : ranges_add(live, ref.offset, ref.offset + record_length(stored));
}

/* Marks the bases of a chunk. Without `record` it reads only their headers, which are unchecked. */
static int bases_mark(struct chain_walk walk, const struct chunk_info *info, struct buffer *record,
                      struct map *seen, struct ranges *live)
{
    struct chain_walk bases[DEPTH_MAX];
    size_t count = 0;
    int error = 0;

    /* A header that is damaged leads to no record, or to one of another depth. */
    for (unsigned depth = info->depth + 1; depth-- > 0 && !(error = chain_step(&walk, record));) {
        if (walk.header.depth != depth && !record)
            return chunk_malformed(&walk);
        if (walk.header.depth != depth || (depth < info->depth && map_get(seen, walk.ref.offset)))
            break;
        if (depth < info->depth)
            bases[count++] = walk;
    }
    for (size_t i = 0; i < count && (!error || record); i++) {
        int marked = record_mark(bases[i].ref, bases[i].stored, seen, live);
        if (marked)
            return marked;
    }
    return error;
}

int store_mark(struct store *store, const struct chunk_info *info, const struct chunk *chunk,
               struct map *seen, struct ranges *live)
{
    struct chain_walk walk = {
        .store = store, .next = info->ref, .next_stored = info->stored, .first = chunk};
    struct buffer record = {0};

    if (map_get(seen, info->ref.offset))
        return 0;
    /* The manifest is checked, so it gives the chunk's length, and tells whether it has a base. A
     * header is not, so each base's own record gives its length. */
    int error = record_mark(info->ref, info->stored, seen, live);
    if (error || !info->depth)
        return error;
    error = bases_mark(walk, info, NULL, seen, live);
    if (error == -EDAMAGED || error == -ESTALE) /* Parity may mend the whole records. */
        error = bases_mark(walk, info, &record, seen, live);
    buffer_free(&record);
    /* A chunk that cannot be read has no use for its bases. */
    return error == -EDAMAGED || error == -ESTALE ? 0 : error;
}
