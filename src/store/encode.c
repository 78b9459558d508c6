/* From bytes to a record: reuse an equal chunk, or code against the right base.
 *
 * The saves of one tensor form a series. The chunk at position n is based on the one at n & (n -
 * 1): 7 is coded against 6, 6 against 4, and 4 against 0. That base is always in the chain of chunk
 * n - 1, so a walk from the previous save finds it. Most bases are near, and no chain has more than
 * four hops. After SERIES_PERIOD positions the count starts again, on the old root if that pays. */
#include "store/private.h"

enum {
    /* Percent. A hop slows every read, and a period's first chunk adds one to all the others. */
    HOP_GAIN_MIN = 2,
    PERIOD_GAIN_MIN = 25,
    /* Where a delta is over half the size of its chunk, as for fp32, more hops save little and each
     * makes a load read most of the tensor again. */
    HEAVY_HOPS_MAX = 2,
};

static bool encode_reuse(struct store *store, struct workspace *workspace, struct digest digest,
                         struct chunk_info *info)
{
    struct chunk_info equal;
    struct chain chain;

    if (!base_index_find_equal(&store->bases, digest.low, &equal) ||
        chain_read(store, workspace, equal.ref, equal.stored, 0, &chain))
        return false;
    const struct chunk_header *header = &chain.headers[0];
    if (header->size != info->size || memcmp(&header->digest, &digest, sizeof digest) != 0 ||
        header->depth > store->options.delta)
        return false;
    info->ref = equal.ref;
    info->stored = equal.stored;
    info->depth = (uint8_t)header->depth;
    return true;
}

static bool base_suits(const struct chunk_header *base, unsigned position, unsigned hops)
{
    if (!base->depth)
        return true;
    if (!position || base->depth >= hops)
        return false;
    /* Where the rest of the period fits in the hops that are left, the nearest base is best. */
    return base->depth + SERIES_PERIOD - position <= hops ||
           base->position <= (position & (position - 1));
}

/* Decodes a base into planes[0], and notes it in `header`. Returns its size, or 0 for none. */
static size_t base_load(struct store *store, struct workspace *workspace,
                        const struct chunk_info *info, struct chunk_header *header)
{
    struct chunk_info previous;
    struct chain chain;

    if (!store->options.delta || !base_index_find_similar(&store->bases, info, &previous))
        return 0;
    struct chain_walk walk = {.store = store, .next = previous.ref};
    if (chain_step(&walk, NULL))
        return 0;
    header->position = (walk.header.position + 1) % SERIES_PERIOD;
    unsigned hops = store->options.delta;
    if (previous.stored > previous.size / 2 && hops > HEAVY_HOPS_MAX)
        hops = HEAVY_HOPS_MAX;
    while (!base_suits(&walk.header, header->position, hops))
        if (chain_step(&walk, NULL))
            return 0;
    header->base = walk.ref;
    header->base_stored = walk.stored;
    size_t ahead = info->element == ELEMENT_BYTES ? 0 : 2 * CHUNK_MAX;
    if (chain_read(store, workspace, header->base, header->base_stored, ahead, &chain) ||
        chain.count > store->options.delta ||
        chain_decode(store, workspace, &chain, workspace->planes[0]))
        return 0;
    header->depth = (unsigned)chain.count;
    return chain.headers[0].size;
}

static int encode_append(struct store *store, struct workspace *workspace, uint8_t *data,
                         struct digest digest, struct chunk_info *info)
{
    struct chunk_header header = {.element = info->element, .size = info->size, .digest = digest};
    struct codec_input input = {.element = info->element, .data = data, .size = info->size};
    struct codec_output output = {.method = METHOD_RAW, .size = info->size};

    if (store->options.compress) {
        input.base_size = base_load(store, workspace, info, &header);
        input.base = input.base_size ? workspace->planes[0] : NULL;
        input.min_gain = header.position ? HOP_GAIN_MIN : PERIOD_GAIN_MIN;
        int error = codec_encode(workspace->codec, &input, workspace->planes[1], &output);
        if (error)
            return error;
    }
    header.method = output.method;
    header.size_alone = output.size_alone;
    if (!output.used_base)
        header.depth = header.position = 0;

    uint8_t *coded = output.method == METHOD_RAW ? data : workspace->planes[1];
    const uint8_t *payload = chunk_header_put(&header, coded);
    info->stored = (uint32_t)(coded + output.size - payload);
    info->depth = (uint8_t)header.depth;
    return log_append(store->log, RECORD_CHUNK, payload, info->stored, &info->ref);
}

int chunk_encode(struct store *store, uint8_t *data, struct chunk_info *info)
{
    struct workspace *workspace;

    int error = workspace_take(store, &workspace);
    if (error)
        return error;
    struct digest digest = hash_128(data, info->size);
    info->hash = digest.low;
    info->crc = hash_crc(0, data, info->size);
    sketch_make(info->element, data, info->size, &info->sketch);
    if (!encode_reuse(store, workspace, digest, info))
        error = encode_append(store, workspace, data, digest, info);
    workspace_give(store, workspace);
    if (!error)
        store_remember(store, info);
    return error;
}
