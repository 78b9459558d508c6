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
