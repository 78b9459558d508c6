/* From a reference to checked bytes, through the chain of bases. */
#include "store/private.h"

/* NOLINTNEXTLINE(misc-redundant-expression): the two are equal, but need not be. */
static_assert(RECORD_SLACK >= CODEC_SLACK, "the codec reads past the payload");

static int chunk_damaged(struct store *store, uint64_t offset, const char *what)
{
    return fail(-EDAMAGED, "%s: the chunk at offset %" PRIu64 " %s; run `epochfs verify`",
                log_path(store->log), offset, what);
}

int chain_read(struct store *store, struct workspace *workspace, struct ref ref, size_t stored,
               size_t ahead, struct chain *chain)
{
    for (size_t i = 0;; i++) {
        struct chunk_header *header = &chain->headers[i];
        if (ahead)
            log_will_read_after(store->log, ref.offset, stored, ahead);
        int error = log_read(store->log, ref, RECORD_CHUNK, stored, &workspace->records[i],
                             &chain->coded[i]);
        if (!error)
            error = chunk_header_take(store, ref, &chain->coded[i], header);
        if (error)
            return error;
        if (header->depth + i != chain->headers[0].depth)
            return chunk_damaged(store, ref.offset, "is not the base that was meant");
        chain->count = i + 1;
        if (!header->depth)
            return 0;
        ref = header->base;
        stored = header->base_stored;
    }
}

int chain_decode(struct store *store, struct workspace *workspace, const struct chain *chain,
                 uint8_t *out)
{
    struct codec_coded coded = {0};

    for (size_t i = chain->count; i-- > 0;) {
        const struct chunk_header *header = &chain->headers[i];
        uint8_t *to = i ? workspace->planes[i % 2] : out;
        coded.method = header->method;
        coded.element = header->element;
        coded.data = chain->coded[i].data;
        coded.size = chain->coded[i].left;
        int error = codec_decode(workspace->codec, &coded, to, header->size);
        if (error)
            return error;
        coded.base = to;
        coded.base_size = header->size;
    }
    struct digest digest = hash_128(out, chain->headers[0].size);
    if (memcmp(&digest, &chain->headers[0].digest, sizeof digest) != 0)
        return fail(-EDAMAGED, "%s: a chunk decodes to other bytes than were stored",
                    log_path(store->log));
    return 0;
}

int chunk_decode(struct store *store, const struct chunk_info *info, size_t ahead, uint8_t *out)
{
    struct workspace *workspace;
    struct chain chain;

    int error = workspace_take(store, &workspace);
    if (error)
        return error;
    error = chain_read(store, workspace, info->ref, info->stored, ahead, &chain);
    if (!error && (chain.headers[0].size != info->size || chain.headers[0].depth != info->depth ||
                   chain.headers[0].digest.low != info->hash))
        error = chunk_damaged(store, info->ref.offset, "is not what its manifest says");
    if (!error)
        error = chain_decode(store, workspace, &chain, out ? out : workspace->planes[0]);
    workspace_give(store, workspace);
    return error;
}

int store_verify(struct store *store, const struct chunk_info *info)
{
    return chunk_decode(store, info, 0, NULL);
}

int store_mark(struct store *store, const struct chunk_info *info, struct map *seen,
               struct ranges *live)
{
    struct chunk_header header = {.base = info->ref};
    size_t stored = info->stored;

    for (unsigned depth = info->depth; !map_get(seen, header.base.offset); depth--) {
        struct ref ref = header.base;
        /* What a chunk says of its base is unchecked, so the base's own record gives its length. */
        int unread = info->depth ? store_peek(store, ref, &header, &stored) : 0;
        if (unread && unread != -EDAMAGED && unread != -ESTALE)
            return unread;
        /* A chunk that cannot be read has no use for its bases. */
        if (unread && depth < info->depth)
            return 0;
        int error = map_add(seen, ref.offset, seen);
        if (!error)
            error = ranges_add(live, ref.offset, ref.offset + record_length(stored));
        if (error || unread || !depth)
            return error;
    }
    return 0;
}
