/* From bytes to a record: reuse an equal chunk, or code them, against a base if one is chosen. */
#include "store/private.h"

static bool encode_reuse(struct store *store, struct workspace *workspace, struct digest digest,
                         struct chunk_info *info, struct place *bases)
{
    struct chunk_info equal;
    struct chain chain;

    if (!base_index_find_equal(&store->bases, digest.low, &equal) ||
        chain_read(store, workspace, equal.ref, equal.stored, 0, &chain))
        return false;
    const struct chunk_header *header = &chain.headers[0];
    if (header->size != info->size || memcmp(&header->digest, &digest, sizeof digest) != 0 ||
        header->depth > store_hops_max(store))
        return false;
    info->ref = equal.ref;
    info->stored = equal.stored;
    info->depth = (uint8_t)header->depth;
    memcpy(bases, chain.places + 1, header->depth * sizeof *bases);
    return true;
}

/* Decodes a base into planes[0], and notes it in `header` and `input`, unless there is none. */
static void base_load(struct store *store, struct workspace *workspace,
                      const struct chunk_info *info, struct chunk_header *header,
                      struct codec_input *input, struct place *bases)
{
    struct base_choice choice = base_choose(store, info);
    size_t ahead = info->element == ELEMENT_BYTES ? 0 : 2 * CHUNK_MAX;
    struct chain chain;

    if (!choice.ref.offset ||
        chain_read(store, workspace, choice.ref, choice.stored, ahead, &chain) ||
        chain.count > store_hops_max(store) ||
        chain_decode(store, workspace, &chain, workspace->planes[0]))
        return;
    const struct chunk_header *base = &chain.headers[0];
    header->base = choice.ref;
    header->base_stored = chain.places[0].stored;
    memcpy(bases, chain.places, chain.count * sizeof *bases);
    header->depth = base->depth + 1;
    header->position = choice.position;
    input->base = workspace->planes[0];
    input->base_size = base->size;
    input->min_gain = choice.min_gain;
}

static int encode_append(struct store *store, struct workspace *workspace, uint8_t *data,
                         struct digest digest, struct chunk_info *info, struct place *bases)
{
    struct chunk_header header = {.element = info->element, .size = info->size, .digest = digest};
    struct codec_input input = {.element = info->element, .data = data, .size = info->size};
    struct codec_output output = {.method = METHOD_RAW, .size = info->size};

    if (store->options.compress) {
        base_load(store, workspace, info, &header, &input, bases);
        int error = codec_encode(workspace->codec, &input, workspace->planes[1], &output);
        if (!error && codec_needs_feature(output.method))
            error = log_use_feature(store->log, FEATURE_CODEC2);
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

int chunk_encode(struct store *store, uint8_t *data, struct chunk_info *info,
                 struct place bases[DEPTH_MAX])
{
    struct workspace *workspace;

    int error = workspace_take(store, &workspace);
    if (error)
        return error;
    struct digest digest = hash_128(data, info->size);
    info->hash = digest.low;
    info->crc = hash_crc(0, data, info->size);
    sketch_make(info->element, data, info->size, &info->sketch);
    if (!encode_reuse(store, workspace, digest, info, bases))
        error = encode_append(store, workspace, data, digest, info, bases);
    workspace_give(store, workspace);
    if (!error)
        store_remember(store, info);
    return error;
}
