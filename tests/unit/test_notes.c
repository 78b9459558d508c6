/* Notes come from manifests, so they may hold anything. */
#include "formats/formats.h"
#include "formats/notes.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void note_write(struct buffer *out, struct note_key key, uint64_t size,
                       const struct buffer *body)
{
    const uint64_t head[] = {key.kind, key.checkpoint, key.start, size, body->size};

    for (size_t i = 0; i < COUNT_OF(head); i++)
        buffer_varint(out, head[i]);
    buffer_put(out, body->data, body->size);
}

static void a_flood_of_notes_is_cut_short(void **state)
{
    const struct note_key key = {.kind = NOTE_MEMBER};
    struct buffer flood = {0};
    struct notes notes = {0};
    struct cursor body;

    (void)state;
    for (size_t size = 1; size <= 4 * (size_t)NOTES_MAX; size++)
        note_write(&flood, key, size, &(struct buffer){0});
    notes_load(&notes, cursor_over(flood.data, flood.size), UINT64_MAX);
    assert_int_equal(notes_find(&notes, key, UINT64_MAX, &body), NOTES_MAX);
    notes_free(&notes);
    buffer_free(&flood);
}

static uint8_t pickle[200 * KIB];

static int pickle_read(void *context, void *data, size_t size, uint64_t offset, uint64_t horizon)
{
    (void)context, (void)horizon;
    assert_true(offset <= sizeof pickle && size <= sizeof pickle - offset);
    memcpy(data, pickle + offset, size);
    return 0;
}

static int span_check(void *context, const struct span *span)
{
    (void)context;
    assert_true(span->length && span->offset + span->length <= sizeof pickle);
    return 0;
}

static void altered_notes_keep_the_search_within_the_file(void **state)
{
    static const uint8_t values[] = {0, 1, 2, 3, 0x7f, 0xff};
    const struct byte_source source = {.size = sizeof pickle, .read = pickle_read};
    struct buffer sound = {0}, notes = {0};
    struct file_history history = {.notes = &sound, .same = sizeof pickle};

    (void)state;
    /* A list of strings that never ends. */
    memset(pickle, 'U', sizeof pickle);
    memcpy(pickle, (uint8_t[]){0x80, 2, ']', 'q', 0, '('}, 6);
    assert_int_equal(find_appended_checkpoints(&source, 0, &history, span_check, NULL), 0);
    assert_true(sound.size);
    history.notes = &notes;
    for (size_t i = 0; i < sound.size * COUNT_OF(values); i++) {
        buffer_put(&notes, sound.data, sound.size);
        notes.data[i / COUNT_OF(values)] = values[i % COUNT_OF(values)];
        assert_int_equal(find_appended_checkpoints(&source, 0, &history, span_check, NULL), 0);
        buffer_free(&notes);
    }
    buffer_free(&sound);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_of_notes_is_cut_short),
        cmocka_unit_test(altered_notes_keep_the_search_within_the_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
