#include "formats/pickle/opcodes.h"

enum {
    SHORT_PAYLOAD = 32,  /* Payloads this short are always held, to recognise a file by. */
    UNSURE_BYTES = 4096, /* By then it must have shown that it is a pickle. */
    MARKS_MAX = 100000,
    MEMO_GAP_MAX = 65536,
};

#define OPCODE_RULE(name, byte, argument, bytes, mark, count, ...)                                 \
    [byte] = {TAKES_##argument, bytes, mark, count, .action = DO_##__VA_ARGS__},
const struct opcode_rule opcode_rules[256] = {OPCODES(OPCODE_RULE)};

void pickle_start(struct pickle *pickle, struct graph *graph, const struct coded_bytes *in,
                  uint64_t at, bool building)
{
    *pickle =
        (struct pickle){.graph = graph, .in = in, .start = at, .at = at, .building = building};
}

void pickle_free(struct pickle *pickle)
{
    buffer_free(&pickle->held);
    free(pickle->marks);
    free(pickle->stack);
    free(pickle->memo);
    *pickle = (struct pickle){0};
}

static void pickle_break(struct pickle *pickle, const char *problem)
{
    unpickle_salvage(pickle);
    pickle->phase = PICKLE_BROKEN;
    pickle->problem = problem;
}

static bool pickle_holds(const struct pickle *pickle, const char *text, size_t size)
{
    return pickle->held.size >= size && !memcmp(pickle->held.data, text, size);
}

static void pickle_recognise(struct pickle *pickle)
{
    static const char magic[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    static const char digits[] = "119547037146038801333356";
    static const char joblib[] = "joblib.numpy_pickle";

    if (pickle->opcode == OP_GLOBAL || pickle->opcode == OP_SHORT_BINUNICODE)
        pickle->joblib |= pickle_holds(pickle, joblib, sizeof joblib - 1);
    else if (pickle->opcode == OP_LONG1 && pickle->opcodes < 3)
        pickle->legacy_magic = pickle_holds(pickle, magic, sizeof magic - 1);
    else if (pickle->opcode == OP_LONG && pickle->opcodes < 3)
        pickle->legacy_magic = pickle_holds(pickle, digits, sizeof digits - 1);
    pickle->sure |= pickle->legacy_magic;
}

static uint64_t pickle_line_number(const struct pickle *pickle)
{
    uint64_t number = 0;

    if (pickle->held.size < 2 || pickle->held.size > 11)
        return UINT64_MAX;
    for (size_t i = 0; i + 1 < pickle->held.size; i++) {
        unsigned digit = pickle->held.data[i] - (unsigned)'0';
        if (digit > 9)
            return UINT64_MAX;
        number = number * 10 + digit;
    }
    return number;
}

static const char *pickle_check_put(struct pickle *pickle)
{
    /* Python counts from 0, or from 1 in version 2. */
    bool in_turn =
        pickle->number == pickle->memo_size || (!pickle->memo_size && pickle->number < 2);

    if (pickle->number > pickle->memo_size + MEMO_GAP_MAX)
        return "a memo index is out of range";
    pickle->suspect |= !in_turn;
    /* Ordinary text may happen to hold one line such as "p0", but hardly two in sequence. */
    pickle->sure |= in_turn && (pickle->opcode != OP_PUT || pickle->memo_size);
    pickle->memo_size = max_u64(pickle->memo_size, pickle->number + 1);
    return NULL;
}

/* Checks what is particular to an opcode. `count` operands lie above the mark, if it takes one. */
static const char *pickle_check(struct pickle *pickle, size_t count)
{
    if (opcode_rules[pickle->opcode].action == DO_PUT)
        return pickle_check_put(pickle);
    if (opcode_rules[pickle->opcode].action == DO_GET && pickle->number >= pickle->memo_size)
        return "it refers to an object that it lacks";
    switch (pickle->opcode) {
    case OP_PROTO:
        pickle->protocol = (uint8_t)pickle->number;
        return pickle->opcodes || pickle->number > 5 ? "a protocol number is out of place" : NULL;
    case OP_FRAME:
        if (pickle->frame_end > pickle->at - 9 || pickle->number > TENSOR_BYTES_MAX)
            return "a frame has the wrong size";
        pickle->frame_end = pickle->at + pickle->number;
        pickle->sure |= pickle->protocol >= 4;
        return NULL;
    case OP_STOP:
        /* Python leaves at most three bytes after the last frame. */
        pickle->suspect |= pickle->frame_end && pickle->at - pickle->frame_end > 3;
        return pickle->depth != 1 || pickle->mark_count ? "it stops with objects unfinished" : NULL;
    case OP_DICT:
    case OP_SETITEMS:
        return count % 2 ? "a key has no value" : NULL;
    case OP_DUP:
    case OP_OBJ:
        return count ? NULL : "an opcode lacks its operands";
    case OP_PERSID:
    case OP_BINPERSID:
        pickle->persistent = true;
        return NULL;
    default:
        return NULL;
    }
}

static void pickle_mark(struct pickle *pickle)
{
    if (pickle->mark_count == MARKS_MAX)
        pickle_break(pickle, "it is nested too deeply");
    else if (!graph_reserve(pickle->graph, &pickle->marks, &pickle->mark_capacity,
                            max_u64(pickle->mark_count + 1, 8), sizeof *pickle->marks))
        pickle_break(pickle, "memory ran out");
    else
        pickle->marks[pickle->mark_count++] = pickle->depth;
}

/* The opcode and all that belongs to it have arrived. */
static void pickle_execute(struct pickle *pickle)
{
    struct opcode_rule rule = opcode_rules[pickle->opcode];
    size_t marks = pickle->mark_count, base = pickle->depth;
    size_t count = base - (marks ? pickle->marks[marks - 1] : 0);

    if (pickle->opcode == OP_POP && !count)
        rule = opcode_rules[OP_POP_MARK];
    if (rule.marked && marks)
        base = pickle->marks[--marks];
    if ((rule.marked && !pickle->mark_count) ||
        base - (marks ? pickle->marks[marks - 1] : 0) < rule.pops) {
        pickle_break(pickle, "an opcode lacks its operands");
        return;
    }
    if (rule.takes != TAKES_NUMBER)
        pickle_recognise(pickle);
    if (pickle->opcode == OP_GET || pickle->opcode == OP_PUT)
        pickle->number = pickle_line_number(pickle);
    else if (pickle->opcode == OP_MEMOIZE)
        pickle->number = pickle->memo_size;
    const char *problem = pickle_check(pickle, count);
    if (problem) {
        pickle_break(pickle, problem);
        return;
    }
    base -= rule.pops;
    pickle->phase = pickle->opcode == OP_STOP ? PICKLE_DONE : PICKLE_OPCODE;
    if (pickle->building && rule.action >= DO_STOP)
        unpickle_step(pickle, base);
    pickle->mark_count = marks;
    pickle->depth = base + (rule.action > DO_STOP);
    pickle->sure |= ++pickle->opcodes > 6 && pickle->protocol;
    if (pickle->opcode == OP_MARK)
        pickle_mark(pickle);
}

static void pickle_take_opcode(struct pickle *pickle, uint8_t opcode)
{
    struct opcode_rule rule = opcode_rules[opcode];

    pickle->opcode = opcode;
    pickle->number = pickle->held.size = 0;
    pickle->left = rule.size;
    if (rule.action == DO_UNKNOWN)
        pickle_break(pickle, "it has an unknown opcode");
    else if (!rule.size)
        pickle_execute(pickle);
    else
        pickle->phase = rule.takes == TAKES_LINES ? PICKLE_LINE : PICKLE_NUMBER;
}

static void pickle_take_digit(struct pickle *pickle, uint8_t byte)
{
    struct opcode_rule rule = opcode_rules[pickle->opcode];

    pickle->number |= (uint64_t)byte << 8 * (rule.size - pickle->left);
    if (--pickle->left)
        return;
    if (rule.takes != TAKES_PAYLOAD || !pickle->number) {
        pickle->holding = true;
        pickle_execute(pickle);
    } else if (pickle->number > TENSOR_BYTES_MAX) {
        pickle_break(pickle, "the size of a string overflows");
    } else {
        pickle->phase = PICKLE_PAYLOAD;
        pickle->left = pickle->number;
        pickle->vague |= !pickle->sure && pickle->number > UNSURE_BYTES;
        pickle->holding = pickle->number <= SHORT_PAYLOAD || unpickle_holds(pickle);
    }
}

static void pickle_hold(struct pickle *pickle, const uint8_t *data, size_t size)
{
    buffer_put(&pickle->held, data, size);
    if (pickle->held.failed) {
        graph_fail_memory(pickle->graph);
        pickle_break(pickle, "memory ran out");
    }
}

static size_t pickle_take_payload(struct pickle *pickle, const uint8_t *data, size_t size)
{
    size = min_u64(size, pickle->left);
    pickle->at += size;
    pickle->left -= size;
    if (pickle->holding)
        pickle_hold(pickle, data, size);
    if (!pickle->left && pickle->phase == PICKLE_PAYLOAD)
        pickle_execute(pickle);
    return size;
}

/* A torn line runs on into the next checkpoint and may end there. Control bytes give that away. */
static bool line_is_suspect(uint8_t opcode, const uint8_t *data, size_t size)
{
    for (size_t i = 0; opcode != OP_UNICODE && i < size; i++)
        if (data[i] < ' ' && data[i] != '\n')
            return true;
    return false;
}

static size_t pickle_take_line(struct pickle *pickle, const uint8_t *data, size_t size)
{
    const uint8_t *newline = memchr(data, '\n', size);

    size = newline ? (size_t)(newline - data) + 1 : size;
    /* A tar starts with a name and then zeros. That name may start as a line, as "code/" does. */
    const uint8_t *zero = pickle->opcodes ? NULL : memchr(data, 0, size);
    if (zero) {
        pickle->at += (size_t)(zero - data) + 1;
        pickle_break(pickle, "its first line is not text");
        return (size_t)(zero - data) + 1;
    }
    pickle->at += size;
    pickle->suspect |= line_is_suspect(pickle->opcode, data, size);
    if (pickle->building && !graph_charge(pickle->graph, size))
        unpickle_salvage(pickle);
    if (pickle->building || pickle->held.size < SHORT_PAYLOAD)
        pickle_hold(pickle, data, pickle->building ? size : min_u64(size, SHORT_PAYLOAD));
    if (newline && !--pickle->left && pickle->phase == PICKLE_LINE)
        pickle_execute(pickle);
    return size;
}

size_t pickle_feed(struct pickle *pickle, const uint8_t *data, size_t size)
{
    size_t used = 0;

    assert(size && pickle->phase < PICKLE_DONE);
    /* Without a protocol number, any text might be a pickle for a while. */
    if (!pickle->sure && !pickle->protocol)
        size = min_u64(size, pickle->start + UNSURE_BYTES - pickle->at);
    if (pickle->phase == PICKLE_PAYLOAD) {
        used = pickle_take_payload(pickle, data, size);
        size = used;
    }
    while (used < size && pickle->phase < PICKLE_PAYLOAD) {
        if (pickle->phase == PICKLE_LINE) {
            used += pickle_take_line(pickle, data + used, size - used);
            continue;
        }
        pickle->at++;
        if (pickle->phase == PICKLE_OPCODE)
            pickle_take_opcode(pickle, data[used++]);
        else
            pickle_take_digit(pickle, data[used++]);
    }
    if (!pickle->sure && !pickle->protocol && pickle->at == pickle->start + UNSURE_BYTES)
        pickle_break(pickle, "it does not start like a pickle");
    return used;
}

uint64_t pickle_wants(const struct pickle *pickle)
{
    if (pickle->phase == PICKLE_NUMBER)
        return pickle->left + (opcode_rules[pickle->opcode].takes != TAKES_PAYLOAD);
    return pickle->phase == PICKLE_OPCODE ? 1 : pickle->left + 1;
}
