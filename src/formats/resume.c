#include "formats/resume.h"

#include "formats/registry.h"

#define NOTE_STEP (NOTE_SPAN_MIN / 4)

static enum note_kind stretch_kind(const struct format_parser *parser)
{
    if (parser->state == PARSER_SEARCHING)
        return NOTE_MEMBER;
    bool bare = !parser->pickle.building && !parser->graph->salvaged;
    return parser->state == PARSER_PICKLE && bare ? NOTE_PICKLE : 0;
}

static bool pickle_resume(struct format_parser *parser, struct cursor in, uint64_t at)
{
    uint64_t data_start = cursor_varint(&in), data_end = cursor_varint(&in);

    if (data_start > data_end || data_end > at || !pickle_restore(&parser->pickle, in, at))
        return false;
    parser->at = at;
    parser->data_start = data_start;
    parser->data_end = data_end;
    parser->sure |= parser->pickle.sure;
    return true;
}

static void stretch_resume(struct stretch *stretch, struct format_parser *parser, uint64_t end)
{
    struct cursor body;
    uint64_t at = notes_find(parser->notes, stretch->key, end, &body);

    if (at < stretch->key.start + NOTE_SPAN_MIN || at <= parser->at)
        return;
    /* The mark that ends a member may have begun just before. */
    if (stretch->key.kind == NOTE_MEMBER)
        parser_feed(parser, NULL, at - parser->container->mark_size - parser->at);
    else if (!pickle_resume(parser, body, at))
        return;
    stretch->reached = at;
    buffer_put(&stretch->state, body.data, body.left);
}

void stretch_follow(struct stretch *stretch, struct format_parser *parser, uint64_t end)
{
    enum note_kind kind = stretch_kind(parser);

    if (kind != stretch->key.kind) {
        stretch_end(stretch, parser->notes);
        stretch->key = (struct note_key){kind, parser->start,
                                         kind == NOTE_PICKLE ? parser->pickle.start : parser->at};
        if (kind)
            stretch_resume(stretch, parser, end);
    } else if (kind && parser->at >= stretch->key.start + NOTE_SPAN_MIN &&
               parser->at >= stretch->reached + NOTE_STEP) {
        stretch->reached = parser->at;
        stretch->state.size = 0;
        if (kind == NOTE_PICKLE) {
            buffer_varint(&stretch->state, parser->data_start);
            buffer_varint(&stretch->state, parser->data_end);
            pickle_save(&parser->pickle, &stretch->state);
        }
    }
}

void stretch_end(struct stretch *stretch, struct notes *notes)
{
    if (stretch->reached)
        notes_add(notes, stretch->key, stretch->reached, &stretch->state);
    buffer_free(&stretch->state);
    *stretch = (struct stretch){0};
}

bool progress_load(const struct search_progress *progress, const struct notes *notes,
                   const struct parse_result *torn, uint64_t limit, struct search_progress *earlier)
{
    struct cursor in;

    *earlier =
        (struct search_progress){.size = notes_find(notes, progress->key, progress->size, &in)};
    uint64_t format = cursor_varint(&in), end = cursor_varint(&in), border = cursor_varint(&in);
    uint64_t at = progress->key.start;
    earlier->to = cursor_varint(&in);
    earlier->passed = cursor_varint(&in);
    while (in.left && !in.failed && earlier->count < UNDECIDED_MAX) {
        struct undecided *next = &earlier->undecided[earlier->count++];
        next->start = cursor_varint(&in);
        next->resume = cursor_varint(&in);
        in.failed |= next->start < at || next->resume <= next->start;
        at = next->resume;
    }
    /* What could not get out of the torn checkpoint cannot once that reaches further. */
    return !in.failed && !in.left && at <= earlier->to && earlier->to <= limit &&
           earlier->passed <= INT64_MAX / 4 && format == torn->format && end <= torn->end &&
           border <= torn_border(torn);
}

void progress_advance(struct search_progress *progress, uint64_t from, uint64_t to)
{
    /* A magic that starts after this may be completed by what is appended. */
    uint64_t seen = progress->size - min_u64(progress->size, MAGIC_SIZE_MAX);

    if (progress->stopped)
        return;
    progress->to = max_u64(from, min_u64(to, seen));
    progress->passed = progress->cost;
    progress->stopped = to > seen;
}

void progress_defer(struct search_progress *progress, struct undecided undecided)
{
    progress->stopped |= progress->count == UNDECIDED_MAX;
    if (!progress->stopped)
        progress->undecided[progress->count++] = undecided;
}

void progress_save(const struct search_progress *progress, struct notes *notes,
                   const struct parse_result *torn)
{
    struct buffer body = {0};

    if (progress->to < progress->key.start + NOTE_SPAN_MIN)
        return;
    buffer_varint(&body, torn->format);
    buffer_varint(&body, torn->end);
    buffer_varint(&body, torn_border(torn));
    buffer_varint(&body, progress->to);
    buffer_varint(&body, progress->passed);
    for (size_t i = 0; i < progress->count && progress->undecided[i].start < progress->to; i++) {
        buffer_varint(&body, progress->undecided[i].start);
        buffer_varint(&body, progress->undecided[i].resume);
    }
    notes_add(notes, progress->key, progress->size, &body);
    buffer_free(&body);
}
