/* Decoding a chain of bases, from its root up, and checking the result against its digest. */
#include "store/fetch.h"
#include "store/private.h"

/* NOLINTNEXTLINE(misc-redundant-expression): the two are equal, but need not be. */
static_assert(RECORD_SLACK >= CODEC_SLACK, "the codec reads past the payload");

/* Where to decode each chunk of a chain. The fewer buffers, the more stays in the processor's
 * cache. */
static void outputs_choose(struct workspace *workspace, const struct chain *chain, uint8_t *out,
                           uint8_t **outputs)
{
    outputs[0] = out;
    for (size_t i = 1; i < chain->count; i++) {
        const struct chunk_header *base = &chain->headers[i], *delta = base - 1;
        if (codec_decodes_in_place(delta->method) && base->size == delta->size)
            outputs[i] = outputs[i - 1];
        else if (outputs[i - 1] != workspace->planes[1])
            outputs[i] = workspace->planes[1];
        else
            outputs[i] = base->size <= chain->headers[0].size ? out : workspace->planes[0];
    }
}

int chain_decode(struct store *store, struct workspace *workspace, const struct chain *chain,
                 uint8_t *out)
{
    struct codec_coded coded = {0};
    uint8_t *outputs[DEPTH_MAX + 1];

    outputs_choose(workspace, chain, out, outputs);
    for (size_t i = chain->count; i-- > 0;) {
        const struct chunk_header *header = &chain->headers[i];
        uint8_t *to = outputs[i];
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

static int read_and_decode(struct store *store, struct workspace *workspace,
                           const struct chunk_info *info, const struct fetch *fetch, uint8_t *out)
{
    struct chain_walk walk = {
        .store = store, .next = info->ref, .next_stored = info->stored, .fetch = fetch};
    struct chain chain;

    int error = chain_follow(&walk, workspace, 0, &chain);
    if (error)
        return error;
    const struct chunk_header *header = &chain.headers[0];
    if (header->size != info->size || header->depth != info->depth ||
        header->digest.low != info->hash)
        return chunk_damaged(store, info->ref.offset, "is not what its manifest says");
    return chain_decode(store, workspace, &chain, out ? out : workspace->planes[0]);
}

int chunk_decode(struct store *store, const struct chunk_info *info, const struct fetch *fetch,
                 uint8_t *out)
{
    struct workspace *workspace;

    int error = workspace_take(store, &workspace);
    if (error)
        return error;
    /* For fetched records, the digest of the result stands in for their checksums. */
    if (!fetch || !fetch->started || read_and_decode(store, workspace, info, fetch, out))
        error = read_and_decode(store, workspace, info, NULL, out);
    workspace_give(store, workspace);
    return error;
}

int store_verify(struct store *store, const struct chunk_info *info)
{
    return chunk_decode(store, info, NULL, NULL);
}
