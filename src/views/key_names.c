#include "views/key_names.h"

#include "base/text.h"

enum {
    STEM_MAX = 236,   /* Leaves room for one "%" and ".bf16.safetensors". */
    PREFIX_MAX = 200, /* How much of a name is kept before "%~" and a number. */
};

/* The size of the character at `key`, or 0 if it is a slash, a control character or not UTF-8. */
static size_t name_character_size(const char *key, size_t left)
{
    uint32_t code;
    size_t size = text_character(key, left, &code);

    return code == '/' || text_is_control(code) ? 0 : size;
}

static bool key_is_dots(const struct item *item)
{
    return item->key_size <= 2 && strspn(item->key, ".") == item->key_size;
}

static bool key_is_plain(const struct item *item)
{
    if (item->key_size > STEM_MAX || key_is_dots(item))
        return false;
    for (size_t at = 0, size; at < item->key_size; at += size) {
        size = name_character_size(item->key + at, item->key_size - at);
        if (!size)
            return false;
    }
    return true;
}

/* Escapes as much of the key as fits in `room` bytes, and says whether that was all. */
static bool key_escape(const struct item *item, size_t room, char stem[NAME_SIZE])
{
    bool dots = key_is_dots(item);
    size_t at = 0, used = 0;

    while (at < item->key_size) {
        const char *next = item->key + at;
        size_t size = dots || *next == '%' ? 0 : name_character_size(next, item->key_size - at);
        if (used + (size ? size : 3) > room)
            break;
        if (size)
            memcpy(stem + used, next, size);
        else
            snprintf(stem + used, 4, "%%%02X", (uint8_t)*next);
        used += size ? size : 3;
        at += size ? size : 1;
    }
    stem[used] = '\0';
    return at == item->key_size;
}

static const struct item *sibling_with_pt(const struct item *item, const char *text, size_t size)
{
    char key[NAME_SIZE];

    assert(size <= STEM_MAX);
    memcpy(key, text, size);
    memcpy(key + size, ".pt", sizeof ".pt");
    return item_find(item->parent, key, size + 3, 0);
}

/* Whether the tensor "a" would be listed under the name of the folder "a.pt". */
static bool hidden_by_folder(const struct item *item)
{
    const struct item *other =
        item->kind == ITEM_TENSOR ? sibling_with_pt(item, item->key, item->key_size) : NULL;

    return other && other->kind == ITEM_FOLDER;
}

/* Whether a sibling's own key is spelt like `stem`, with or without ".pt". */
static bool stem_is_a_key(const struct item *item, const char *stem)
{
    size_t size = strlen(stem);

    if (size > STEM_MAX)
        return false;
    return item_find(item->parent, stem, size, 0) || sibling_with_pt(item, stem, size) ||
           (size > 3 && text_ends_with(stem, ".pt") && item_find(item->parent, stem, size - 3, 0));
}

void item_stem(const struct item *item, char stem[NAME_SIZE])
{
    if (!item->twin && item->key_size <= STEM_MAX && !hidden_by_folder(item)) {
        if (key_is_plain(item)) {
            memcpy(stem, item->key, item->key_size + 1);
            return;
        }
        bool whole = key_escape(item, STEM_MAX, stem);
        if (!item->key_size)
            memcpy(stem, "%", sizeof "%");
        if (whole && !stem_is_a_key(item, stem))
            return;
    }
    key_escape(item, PREFIX_MAX, stem);
    size_t size = strlen(stem);
    size +=
        (size_t)snprintf(stem + size, NAME_SIZE - size, "%%~%td", item - item->parent->children);
    while (stem_is_a_key(item, stem))
        memcpy(stem + size++, "%", sizeof "%");
}

/* The last "%~" in a name, or NULL. */
static const char *number_mark(const char *name)
{
    const char *last = NULL;

    for (const char *at = name; (at = strstr(at, "%~")); at++)
        last = at;
    return last;
}

static const struct item *item_by_escaped_key(const struct item *folder, const char *stem)
{
    char key[NAME_SIZE];
    size_t size = 0;

    if (!strcmp(stem, "%"))
        return item_find(folder, "", 0, 0);
    for (; *stem; stem++) {
        if (stem[0] == '%' && stem[1] && stem[2]) {
            key[size++] = (char)strtoul((const char[]){stem[1], stem[2], '\0'}, NULL, 16);
            stem += 2;
        } else {
            key[size++] = *stem;
        }
    }
    key[size] = '\0';
    return item_find(folder, key, size, 0);
}

static bool item_has_stem(const struct item *item, const char *stem)
{
    char own[NAME_SIZE];

    if (item)
        item_stem(item, own);
    return item && !strcmp(own, stem);
}

const struct item *item_by_stem(const struct item *folder, const char *stem)
{
    const struct item *item = item_find(folder, stem, strlen(stem), 0);

    assert(strlen(stem) < NAME_SIZE);
    if (item_has_stem(item, stem))
        return item;
    if (!strchr(stem, '%'))
        return NULL;
    const char *mark = number_mark(stem);
    if (mark) {
        uint64_t position = strtoull(mark + 2, NULL, 10);
        item = position < folder->child_count ? &folder->children[position] : NULL;
    } else {
        item = item_by_escaped_key(folder, stem);
    }
    return item_has_stem(item, stem) ? item : NULL;
}

int name_make(const char *wanted, name_taken_fn *taken, const void *context, char name[NAME_SIZE])
{
    int result;

    snprintf(name, NAME_SIZE, "%s", wanted);
    for (unsigned number = 1; (result = taken(context, name)) > 0; number++)
        snprintf(name, NAME_SIZE, "%.*s%%~%u", PREFIX_MAX, wanted, number);
    return result;
}

void name_wanted(const char *name, char wanted[NAME_SIZE])
{
    const char *mark = number_mark(name);

    snprintf(wanted, NAME_SIZE, "%.*s", mark ? (int)(mark - name) : EPOCHFS_NAME_MAX, name);
}

bool name_number(const char *name, uint64_t *number)
{
    return name_bare(name, number) && (name[0] != '0' || !name[1]);
}
