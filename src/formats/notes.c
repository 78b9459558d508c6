#include "formats/notes.h"

#include "base/hash.h"

struct note {
    struct note_key key;
    uint64_t size;
    bool added; /* By this search. A note that was only loaded is out of date, and is not saved. */
    size_t body_size;
    uint8_t body[];
};

static uint64_t key_hash(struct note_key key)
{
    return HASH_OF(key.kind, key.checkpoint, key.start);
}

static struct note *note_best(const struct notes *notes, struct note_key key, uint64_t limit)
{
    struct note *best = NULL, *note;

    for (size_t step = 0; (note = map_find(&notes->by_key, key_hash(key), &step));)
        if (!memcmp(&note->key, &key, sizeof key) && note->size <= limit &&
            (!best || note->size > best->size))
            best = note;
    return best;
}

static void note_put(struct notes *notes, struct note head, const uint8_t *body)
{
    struct note *note = note_best(notes, head.key, head.size);

    if (note && note->size == head.size) {
        map_remove(&notes->by_key, key_hash(head.key), note);
        free(note);
    }
    note = map_add_new(&notes->by_key, key_hash(head.key), sizeof *note + head.body_size);
    if (note)
        *note = head;
    if (note && head.body_size)
        memcpy(note->body, body, head.body_size);
}

void notes_load(struct notes *notes, struct cursor in, uint64_t same)
{
    for (size_t count = 0; count < NOTES_MAX && in.left && !in.failed; count++) {
        struct note head = {.key.kind = cursor_varint(&in)};
        head.key.checkpoint = cursor_varint(&in);
        head.key.start = cursor_varint(&in);
        head.size = cursor_varint(&in);
        head.body_size = cursor_varint(&in);
        const uint8_t *body = cursor_take(&in, head.body_size);
        if (!in.failed && head.size <= same)
            note_put(notes, head, body);
    }
}

uint64_t notes_find(const struct notes *notes, struct note_key key, uint64_t limit,
                    struct cursor *body)
{
    const struct note *note = note_best(notes, key, limit);

    *body = note ? cursor_over(note->body, note->body_size) : cursor_over(NULL, 0);
    return note ? note->size : 0;
}

void notes_add(struct notes *notes, struct note_key key, uint64_t size, const struct buffer *body)
{
    if (!body->failed)
        note_put(notes, (struct note){key, size, true, body->size}, body->data);
}

void notes_save(const struct notes *notes, uint64_t from, struct buffer *out)
{
    const struct note *note;

    for (size_t step = 0; (note = map_next(&notes->by_key, &step));) {
        if (!note->added || note->key.checkpoint < from)
            continue;
        buffer_varint(out, note->key.kind);
        buffer_varint(out, note->key.checkpoint);
        buffer_varint(out, note->key.start);
        buffer_varint(out, note->size);
        buffer_varint(out, note->body_size);
        buffer_put(out, note->body, note->body_size);
    }
}

void notes_free(struct notes *notes)
{
    map_free_with_values(&notes->by_key);
}
