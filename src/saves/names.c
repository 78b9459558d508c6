#include "saves/names.h"

#include "base/buffer.h"

#define DIGITS "0123456789"
#define SEPARATORS "-_=.: "
enum { DIGITS_MAX = 18 };

/* The words that a counter follows. If a name has several, the lowest rank gives its epoch. */
static const struct counter_keyword {
    const char *word;
    int rank;
    bool stays;      /* It says what the file is, so only its number is taken out. */
    bool whole_word; /* It must start a word, because it also ends others such as "writer". */
} keywords[] = {
    {"epoch", 0, false, false},    {"step", 1, false, false},      {"iter", 2, false, true},
    {"iteration", 2, false, true}, {"checkpoint", 3, true, false}, {"ckpt", 4, true, false},
};

/* A number in a name. `start` and `end` bound the bytes that are taken out with it. */
struct name_counter {
    const struct counter_keyword *keyword;
    uint64_t number;
    size_t start, end;
};

/* Not <ctype.h> or strcasecmp(): a path must not depend on the locale. */
static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_upper(char c)
{
    return c >= 'A' && c <= 'Z';
}

static bool is_letter(char c)
{
    return is_upper(c) || (c >= 'a' && c <= 'z');
}

static bool is_separator(char c)
{
    return c && strchr(SEPARATORS, c);
}

static bool starts_with(const char *text, const char *word)
{
    for (; *word; text++, word++)
        if ((is_upper(*text) ? *text - 'A' + 'a' : *text) != *word)
            return false;
    return true;
}

static bool is_one_of(const char *text, const char *const *words)
{
    for (; *words; words++)
        if (starts_with(text, *words) && !text[strlen(*words)])
            return true;
    return false;
}

static bool word_before(const char *name, size_t at, const char *word)
{
    return at >= strlen(word) && starts_with(name + at - strlen(word), word);
}

/* Reads the digits at `text`, and returns how many there are: 0 for none, or for too many. */
static size_t number_read(const char *text, uint64_t *number)
{
    size_t size = strspn(text, DIGITS);

    if (size - strspn(text, "0") > DIGITS_MAX)
        return 0;
    *number = size ? strtoull(text, NULL, 10) : 0;
    return size;
}

static bool starts_word(const char *name, size_t at)
{
    return !at || !is_letter(name[at - 1]) || (is_upper(name[at]) && !is_upper(name[at - 1]));
}

static bool counter_at(const char *name, size_t at, struct name_counter *counter)
{
    for (const struct counter_keyword *key = keywords; key < keywords + COUNT_OF(keywords); key++) {
        if (!starts_with(name + at, key->word) || (key->whole_word && !starts_word(name, at)))
            continue;
        size_t digits = at + strlen(key->word);
        digits += is_separator(name[digits]);
        size_t end = digits + number_read(name + digits, &counter->number);
        if (end == digits || (name[end] == '.' && is_digit(name[end + 1])))
            continue;
        counter->keyword = key;
        counter->start = key->stays ? digits : at;
        counter->end = end;
        return true;
    }
    return false;
}

static bool counter_by_keyword(const char *name, struct name_counter *best)
{
    struct name_counter counter;
    bool found = false;

    for (size_t at = 0; name[at]; at++) {
        if (counter_at(name, at, &counter) &&
            (!found || counter.keyword->rank < best->keyword->rank)) {
            *best = counter;
            found = true;
        }
    }
    return found;
}

/* Where the stem ends: before the extension and any words like it, as in "model_5.pth.tar". */
static size_t stem_size(const char *name)
{
    const char *extension = name_extension(name);
    size_t end = (size_t)(extension - name);

    if (*extension && !is_letter(extension[1]))
        return strlen(name);
    for (;;) {
        size_t at = end;
        while (at && is_letter(name[at - 1]))
            at--;
        if (at == end || at < 2 || name[at - 1] != '.')
            return end;
        end = at - 1;
    }
}

/* Whether the digits at `at` are part of a fraction, a count of shards or the name of a dtype. */
static bool counts_something_else(const char *name, size_t at)
{
    return (at >= 2 && name[at - 1] == '.' && is_digit(name[at - 2])) ||
           (at >= 3 && word_before(name, at, "e-") && is_digit(name[at - 3])) ||
           word_before(name, at, "-of-") || word_before(name, at, "_of_") ||
           word_before(name, at, "fp") || word_before(name, at, "bf") ||
           starts_with(name_extension(name), ".distcp");
}

static bool counter_by_stem(const char *name, struct name_counter *counter)
{
    *counter = (struct name_counter){.end = stem_size(name)};
    counter->start = counter->end;
    while (counter->start && is_digit(name[counter->start - 1]))
        counter->start--;
    /* A hidden file may be a temporary one, whose name ends in random letters and digits. */
    return name[0] != '.' && counter->start < counter->end &&
           !counts_something_else(name, counter->start) &&
           number_read(name + counter->start, &counter->number);
}

/* Takes out `chosen` and every other counter, each with one of the separators around it. */
static void name_strip(const char *name, const struct name_counter *chosen, char rest[NAME_SIZE])
{
    char kept[NAME_SIZE] = "";
    size_t size = 0;
    struct name_counter counter;

    assert(strlen(name) < sizeof kept);
    for (size_t at = 0; name[at];) {
        if (at == chosen->start) {
            counter = *chosen;
        } else if (!counter_at(name, at, &counter) || counter.keyword->stays) {
            kept[size++] = name[at++];
            continue;
        }
        at = counter.end;
        if (size && is_separator(kept[size - 1]))
            size--;
        while (!size && is_separator(name[at]) && name[at] != '.')
            at++;
    }
    kept[size] = '\0';
    bool nameless = strspn(kept, ".") == size || (kept[0] == '.' && name[0] != '.');
    if (snprintf(rest, NAME_SIZE, "%s%s", nameless ? "checkpoint" : "", kept) >= NAME_SIZE)
        snprintf(rest, NAME_SIZE, "%s", name);
}

bool name_epoch(const char *name, bool checkpoint, uint64_t *epoch, char rest[NAME_SIZE])
{
    struct name_counter counter;

    if (!counter_by_keyword(name, &counter) && !(checkpoint && counter_by_stem(name, &counter)))
        return false;
    *epoch = counter.number;
    if (rest)
        name_strip(name, &counter, rest);
    return true;
}

bool name_bare(const char *name, uint64_t *number)
{
    size_t size = number_read(name, number);

    return size && !name[size];
}

const char *name_extension(const char *name)
{
    const char *dot = strrchr(name + strspn(name, "."), '.');

    return dot ? dot : name + strlen(name);
}

bool name_suggests_checkpoint(const char *name)
{
    static const char *const extensions[] = {
        ".bin", ".ckpt", ".distcp", ".gguf", ".h5", ".hdf5", ".keras",       ".msgpack", ".npy",
        ".npz", ".onnx", ".pickle", ".pkl",  ".pt", ".pth",  ".safetensors", ".tar",     NULL};

    return is_one_of(name_extension(name), extensions);
}

bool name_temporary(const char *name)
{
    static const char *const endings[] = {".part", ".partial", ".temp", ".tmp", NULL};
    const char *extension = name_extension(name);
    bool from_rsync = name[0] == '.' && strlen(extension) == strlen(".XXXXXX");

    return from_rsync || is_one_of(extension, endings) || starts_with(name, ".tmp") ||
           (starts_with(name, "tmp") && !is_letter(name[3]));
}

/* Finds the component of `path` that gives its epoch, or NULL. `rest` gets it less the number. */
static const char *path_numbered_name(const char *path, bool checkpoint, char rest[NAME_SIZE])
{
    const char *bare = NULL;
    char name[NAME_SIZE];
    uint64_t number;

    for (const char *at = path; *at; at += strspn(at, "/")) {
        size_t size = strcspn(at, "/");
        snprintf(name, sizeof name, "%.*s", (int)min_u64(size, EPOCHFS_NAME_MAX), at);
        if (name_epoch(name, checkpoint && !at[size], &number, rest))
            return at;
        if (at[size] && name_bare(name, &number))
            bare = at;
        at += size;
    }
    snprintf(rest, NAME_SIZE, "checkpoint");
    return bare;
}

char *name_series(const char *path, bool checkpoint)
{
    struct buffer series = {0};
    char rest[NAME_SIZE];
    const char *name = path_numbered_name(path, checkpoint, rest);

    if (name)
        buffer_printf(&series, "%.*s%s%s", (int)(name - path), path, rest,
                      name + strcspn(name, "/"));
    else
        buffer_printf(&series, "%s", path);
    if (buffer_status(&series))
        buffer_free(&series);
    return (char *)series.data;
}
