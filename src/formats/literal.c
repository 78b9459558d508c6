/* Reads the JSON of a safetensors header, or the Python literal of an npy header, into a graph.
 * Unlike a general JSON library, that keeps a hostile header within the graph's memory limit. */
#include "base/text.h"
#include "formats/parser.h"

struct literal_parser {
    struct graph *graph;
    const char *at;
    struct buffer text;
};

static struct value *literal_value(struct literal_parser *literal, unsigned depth);

/* Skips white space, and then `word` if that comes next. */
static bool literal_skip(struct literal_parser *literal, const char *word)
{
    size_t size = strlen(word);

    literal->at += strspn(literal->at, " \t\r\n");
    if (strncmp(literal->at, word, size) != 0)
        return false;
    literal->at += size;
    return true;
}

/* `at` is just past a backslash. */
static bool literal_escape(struct literal_parser *literal)
{
    static const char letters[] = "bfnrt\"'/\\", meanings[] = "\b\f\n\r\t\"'/\\";
    const char *at = literal->at, *letter = *at ? strchr(letters, *at) : NULL;
    uint32_t code, low;

    if (letter) {
        code = (uint8_t)meanings[letter - letters];
        at += 1;
    } else if (*at == 'x' && text_hex(at + 1, 2, &code)) {
        at += 3;
    } else if (*at == 'u' && text_hex(at + 1, 4, &code)) {
        at += 5;
    } else {
        return false;
    }
    if (code >> 10 == 0xd800 >> 10 && !strncmp(at, "\\u", 2) && text_hex(at + 2, 4, &low) &&
        low >> 10 == 0xdc00 >> 10) {
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
        at += 6;
    }
    text_put_utf8(&literal->text, code);
    literal->at = at;
    return true;
}

static struct value *literal_string(struct literal_parser *literal)
{
    const char stops[] = {*literal->at++, '\\', '\0'};

    literal->text.size = 0;
    for (;;) {
        size_t size = strcspn(literal->at, stops);
        char stop = literal->at[size];

        buffer_put(&literal->text, literal->at, size);
        if (!stop)
            return NULL;
        literal->at += size + 1;
        if (stop != '\\')
            break;
        if (!literal_escape(literal))
            return NULL;
    }
    if (literal->text.failed)
        graph_fail_memory(literal->graph);
    return value_new_text(literal->graph, VALUE_TEXT, literal->text.data, literal->text.size);
}

static struct value *literal_number(struct literal_parser *literal)
{
    const char *start = literal->at;
    char *end;

    errno = 0;
    int64_t integer = strtoll(start, &end, 10);
    if (end == start)
        return NULL;
    if (!errno && *end != '.' && *end != 'e' && *end != 'E') {
        literal->at = end + (*end == 'L');
        return value_new_int(literal->graph, VALUE_INT, integer);
    }
    return value_new_float(literal->graph, text_to_double(start, &literal->at));
}

static struct value *literal_group(struct literal_parser *literal, enum value_kind kind,
                                   const char *close, unsigned depth)
{
    struct value *group = value_new(literal->graph, kind);

    while (!literal_skip(literal, close)) {
        struct value *items[2] = {literal_value(literal, depth + 1)};
        size_t count = kind == VALUE_DICT ? 2 : 1;

        if (count == 2 && items[0] && literal_skip(literal, ":"))
            items[1] = literal_value(literal, depth + 1);
        if (!items[count - 1] || !value_extend(literal->graph, group, items, count))
            return NULL;
        if (!literal_skip(literal, ",") && *literal->at != *close)
            return NULL;
    }
    return group;
}

static struct value *literal_value(struct literal_parser *literal, unsigned depth)
{
    if (depth > VALUE_DEPTH_MAX)
        return NULL;
    literal_skip(literal, "");
    if (*literal->at == '"' || *literal->at == '\'')
        return literal_string(literal);
    if (*literal->at == '-' || (*literal->at >= '0' && *literal->at <= '9'))
        return literal_number(literal);
    if (literal_skip(literal, "{"))
        return literal_group(literal, VALUE_DICT, "}", depth);
    if (literal_skip(literal, "["))
        return literal_group(literal, VALUE_LIST, "]", depth);
    if (literal_skip(literal, "("))
        return literal_group(literal, VALUE_LIST, ")", depth);
    if (literal_skip(literal, "true") || literal_skip(literal, "True"))
        return value_new_int(literal->graph, VALUE_BOOL, 1);
    if (literal_skip(literal, "false") || literal_skip(literal, "False"))
        return value_new_int(literal->graph, VALUE_BOOL, 0);
    if (literal_skip(literal, "null") || literal_skip(literal, "None"))
        return value_new(literal->graph, VALUE_NONE);
    return NULL;
}

struct value *parser_literal(struct format_parser *parser, size_t offset)
{
    struct buffer *held = &parser->held;

    buffer_u8(held, 0);
    if (held->failed) {
        graph_fail_memory(parser->graph);
        return NULL;
    }
    struct literal_parser literal = {.graph = parser->graph, .at = (char *)held->data + offset};
    struct value *value = literal_value(&literal, 0);
    literal_skip(&literal, "");
    buffer_free(&literal.text);
    return literal.at == (char *)held->data + held->size - 1 ? value : NULL;
}
