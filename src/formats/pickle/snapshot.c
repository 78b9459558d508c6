/* The state of a pickle of which no values are built, as bytes. */
#include "formats/pickle/opcodes.h"

void pickle_save(const struct pickle *pickle, struct buffer *out)
{
    const bool flags[] = {pickle->sure,   pickle->suspect, pickle->persistent, pickle->legacy_magic,
                          pickle->joblib, pickle->vague,   pickle->holding};
    const uint64_t numbers[] = {pickle->phase,     pickle->protocol,  pickle->opcode,
                                pickle->number,    pickle->left,      pickle->opcodes,
                                pickle->memo_size, pickle->frame_end, pickle->depth};

    assert(!pickle->building);
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        buffer_u8(out, flags[i]);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        buffer_varint(out, numbers[i]);
    buffer_varint(out, pickle->held.size);
    buffer_put(out, pickle->held.data, pickle->held.size);
    for (size_t i = 0; i < pickle->mark_count; i++)
        buffer_varint(out, pickle->marks[i]);
}

static bool phase_is_possible(const struct pickle *pickle)
{
    struct opcode_rule rule = opcode_rules[pickle->opcode];

    if (pickle->phase == PICKLE_PAYLOAD)
        return pickle->left && pickle->left <= pickle->number;
    return pickle->phase == PICKLE_OPCODE ||
           (pickle->phase < PICKLE_PAYLOAD && pickle->left && pickle->left <= rule.size);
}

bool pickle_restore(struct pickle *pickle, struct cursor in, uint64_t at)
{
    struct pickle saved = {.graph = pickle->graph, .start = pickle->start, .at = at};
    bool *flags[] = {&saved.sure,   &saved.suspect, &saved.persistent, &saved.legacy_magic,
                     &saved.joblib, &saved.vague,   &saved.holding};

    for (size_t i = 0; i < COUNT_OF(flags); i++)
        *flags[i] = cursor_u8(&in);
    saved.phase = (enum pickle_phase)min_u64(cursor_varint(&in), PICKLE_BROKEN);
    saved.protocol = (uint8_t)cursor_varint(&in);
    saved.opcode = (uint8_t)cursor_varint(&in);
    saved.number = cursor_varint(&in);
    saved.left = cursor_varint(&in);
    saved.opcodes = cursor_varint(&in);
    saved.memo_size = cursor_varint(&in);
    saved.frame_end = cursor_varint(&in);
    saved.depth = cursor_varint(&in);
    uint64_t size = cursor_varint(&in);
    const uint8_t *held = cursor_take(&in, size);
    if (held)
        buffer_put(&saved.held, held, size);
    while (in.left && !in.failed) {
        size_t mark = cursor_varint(&in);
        in.failed |= ARRAY_APPEND(saved.marks, saved.mark_count, saved.mark_capacity, mark) != 0;
    }
    /* One that is neither would have been given up long before. */
    bool sound = !in.failed && !saved.held.failed && phase_is_possible(&saved) &&
                 (saved.sure || saved.protocol);
    pickle_free(sound ? pickle : &saved);
    if (sound)
        *pickle = saved;
    return sound;
}
