/* From bytes to a record: reuse an equal chunk, or code them, against a base if one is chosen. */
#include "store/private.h"

enum {
    TWIN_GAIN_MIN = 13, /* Percent, as for any first hop. */
    /* Where a twin leaves less than this share of a chunk, no other base is tried. */
    TWIN_SUFFICES_SHARE = 32,
};

/* One way to store a chunk. */
struct coding {
    struct chunk_header header;
    uint8_t *bytes; /* `header.size_coded` of them, with room for the header in front. */
    struct place bases[DEPTH_MAX];
};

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
        header->depth > store_hops_max(store, header->method == METHOD_CAST))
        return false;
    info->ref = equal.ref;
    info->stored = equal.stored;
    info->depth = (uint8_t)header->depth;
    memcpy(bases, chain.places + 1, header->depth * sizeof *bases);
    return true;
}

/* Decodes a chain into planes[0], and notes it as the base in `coding` and `input`. */
static bool base_load(struct store *store, struct workspace *workspace, struct base_choice choice,
                      const struct chain *chain, struct coding *coding, struct codec_input *input)
{
    if (chain_decode(store, workspace, chain, workspace->planes[0]))
        return false;
    coding->header.base = choice.ref;
    coding->header.base_stored = chain->places[0].stored;
    coding->header.depth = chain->headers[0].depth + 1;
    coding->header.position = choice.position;
    memcpy(coding->bases, chain->places, chain->count * sizeof *coding->bases);
    input->base = workspace->planes[0];
    input->base_size = chain->headers[0].size;
    input->min_gain = choice.min_gain;
    return true;
}

static void coding_finish(struct coding *coding, const struct codec_output *output, uint8_t *out)
{
    coding->header.method = output->method;
    coding->header.size_coded = output->size;
    coding->header.size_alone = output->size_alone;
    if (!output->used_base)
        coding->header.depth = coding->header.position = 0;
    if (output->method != METHOD_RAW)
        coding->bytes = out;
}

/* Codes a chunk into planes[1], against a base in its predecessor's chain or alone. */
static int code_in_series(struct store *store, struct workspace *workspace,
                          const struct chunk_info *info, struct coding *coding)
{
    struct codec_input input = {.element = info->element,
                                .data = coding->bytes,
                                .size = info->size,
                                .guessed = info->guessed};
    struct base_choice choice = base_choose(store, info);
    size_t ahead = info->element == ELEMENT_BYTES ? 0 : 2 * CHUNK_MAX;
    struct codec_output output;
    struct chain chain;

    if (choice.ref.offset &&
        !chain_read(store, workspace, choice.ref, choice.stored, ahead, &chain) &&
        chain.count <= store_hops_max(store, false))
        base_load(store, workspace, choice, &chain, coding, &input);
    int error = codec_encode(workspace->codec, &input, workspace->planes[1], &output);
    if (!error)
        coding_finish(coding, &output, workspace->planes[1]);
    return error;
}

/* Codes a chunk into planes[2] against its twin. Without one, it is left raw. */
static int code_by_twin(struct store *store, struct workspace *workspace,
                        const struct chunk_info *info, struct coding *coding)
{
    struct codec_input input = {
        .element = info->element, .data = coding->bytes, .size = info->size};
    struct codec_output output;
    struct chunk_info twin;
    struct chain chain;

    if (!store->options.delta || !base_index_find_twin(&store->bases, info, &twin) ||
        chain_read(store, workspace, twin.ref, twin.stored, 2 * CHUNK_MAX, &chain) ||
        chain.count > store_hops_max(store, true))
        return 0;
    /* Where few of a copy's elements change, its master does better on earlier masters. The copy's
     * chain is deep then, and would leave the next of them no hop. */
    if (info->element == ELEMENT_F32 && chain.headers[0].method == METHOD_SPARSE)
        return 0;
    if (!workspace->planes[2] &&
        !(workspace->planes[2] = block_take(store->options.blocks, CHUNK_MAX)))
        return fail_memory();
    struct base_choice choice = {.ref = twin.ref, .min_gain = TWIN_GAIN_MIN};
    if (!base_load(store, workspace, choice, &chain, coding, &input))
        return 0;
    int error = codec_encode_twin(workspace->codec, &input, twin.element, workspace->planes[1],
                                  workspace->planes[2], &output);
    if (!error)
        coding_finish(coding, &output, workspace->planes[2]);
    return error;
}

/* Turns a raw coding into the smallest. */
static int code_best(struct store *store, struct workspace *workspace,
                     const struct chunk_info *info, struct coding *best)
{
    struct coding cast = *best;

    int error = code_by_twin(store, workspace, info, &cast);
    if (!error && cast.header.size_coded >= info->size / TWIN_SUFFICES_SHARE)
        error = code_in_series(store, workspace, info, best);
    if (cast.header.size_coded < best->header.size_coded)
        *best = cast;
    return error;
}

static int features_state(struct log *log, enum method method)
{
    if (method == METHOD_SPARSE)
        return log_use_feature(log, FEATURE_CODEC2);
    return method == METHOD_CAST ? log_use_feature(log, FEATURE_CAST) : 0;
}

static int encode_append(struct store *store, struct workspace *workspace, uint8_t *data,
                         struct digest digest, struct chunk_info *info, struct place *bases)
{
    struct coding coding = {.header = {METHOD_RAW, info->element, .size = info->size,
                                       .size_coded = info->size, .digest = digest}};
    const struct chunk_header *header = &coding.header;

    coding.bytes = data;
    int error = store->options.compress ? code_best(store, workspace, info, &coding) : 0;
    if (error || (error = features_state(store->log, header->method)))
        return error;
    const uint8_t *payload = chunk_header_put(header, coding.bytes);
    info->stored = (uint32_t)(coding.bytes + header->size_coded - payload);
    info->depth = (uint8_t)header->depth;
    memcpy(bases, coding.bases, header->depth * sizeof *bases);
    return log_append(store->log, RECORD_CHUNK, payload, info->stored, &info->ref);
}

int chunk_encode(struct store *store, uint8_t *data, struct chunk_info *info,
                 struct place bases[DEPTH_MAX])
{
    struct workspace *workspace;
    struct chunk_turn turn;

    int error = workspace_take(store, &workspace);
    if (error)
        return error;
    sketch_make(info->element, data, info->size, &info->sketch);
    turn_begin(store, &turn, info);
    struct digest digest = hash_128(data, info->size);
    info->hash = digest.low;
    info->crc = hash_crc(0, data, info->size);
    if (!encode_reuse(store, workspace, digest, info, bases))
        error = encode_append(store, workspace, data, digest, info, bases);
    workspace_give(store, workspace);
    if (!error)
        store_remember(store, info);
    turn_end(store, &turn);
    return error;
}
