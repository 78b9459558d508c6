/* States: what the tree records of a version. */
#include "content/content.h"

void state_stamp(struct state *state)
{
    uint64_t facts[] = {state->manifest.offset, state->manifest.tag, state->size, state->origin};

    state->stamp = hash_64(state->tail, state->tail_size, hash_64(facts, sizeof facts, 0)) | 1;
}

struct state state_from_manifest(struct ref manifest, uint16_t origin)
{
    struct state state = {.size = SIZE_UNKNOWN, .manifest = manifest, .origin = origin};

    state_stamp(&state);
    return state;
}

void state_describe(struct state *state, const struct content *content)
{
    if (content->depth)
        state->manifest = content->levels[content->depth - 1].ref;
    state->size = content->size;
    state->holes = content->size - content->filled;
    state->checkpoints = content->span_count;
    for (size_t i = 0; i < content->span_count; i++) {
        state->incomplete |= !content->spans[i].complete;
        state->thinned |= content->spans[i].thinned;
    }
    state_stamp(state);
}

int state_copy(struct state *to, const struct state *from)
{
    *to = *from;
    to->tail = from->tail_size ? malloc(from->tail_size) : NULL;
    if (to->tail)
        memcpy(to->tail, from->tail, from->tail_size);
    return to->tail || !from->tail_size ? 0 : fail_memory();
}

void state_free(struct state *state)
{
    free(state->tail);
    state->tail = NULL;
}
