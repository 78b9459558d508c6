/* What the content of a file says about its save. Results are kept by the stamp of the bytes. Only
 * markers, indexes, headers and scalars are read, and never other tensor data. */
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "saves/private.h"
#include "tree/shard_set.h"

#include <jansson.h>

#define FACTS_BUDGET (16 * MIB)
#define JSON_SIZE_MAX (256 * MIB)

static void facts_free(struct file_facts *facts)
{
    metrics_clear(&facts->metrics);
    free(facts->promised.ids);
    free(facts->text);
    free(facts);
}

void facts_free_all(struct saves *saves)
{
    for (struct lru_entry *old; (old = lru_evict(&saves->facts));)
        facts_free(CONTAINER_OF(old, struct file_facts, cached));
    lru_free(&saves->facts);
}

/* The content without a byte order mark and the white space around it. `text` points into `all`. */
static int text_read(struct file *file, uint64_t size, struct buffer *all, char **text)
{
    char *start = (char *)buffer_extend(all, size + 1), *end = start + size;
    int error = start ? stored_read(file, start, size, 0, size) : fail_memory();

    if (error)
        return error;
    while (end > start && strchr(" \t\r\n", end[-1]))
        end--;
    *end = '\0';
    start += strncmp(start, "\xef\xbb\xbf", 3) ? 0 : 3;
    *text = start + strspn(start, " \t\r\n");
    return 0;
}

/* A marker gives a name, a path or a number on its first line. */
static int marker_parse(char *text, struct file_facts *facts)
{
    size_t size = strcspn(text, "\r\n");

    while (size && strchr("/ \t", text[size - 1]))
        size--;
    text[size] = '\0';
    facts->valid = size;
    facts->text = strdup(strrchr(text, '/') ? strrchr(text, '/') + 1 : text);
    return facts->text ? 0 : fail_memory();
}

/* Python writes NaN and Infinity, which are not JSON. They become the strings of meta.json. */
static void json_mend(const char *text, struct buffer *mended)
{
    static const char *const words[][2] = {
        {"NaN", "\"nan\""}, {"Infinity", "\"inf\""}, {"-Infinity", "\"-inf\""}};

    while (*text) {
        size_t size = 1, word = 0;
        while (word < COUNT_OF(words) && !text_starts_with(text, words[word][0]))
            word++;
        if (word < COUNT_OF(words)) {
            text_put(mended, words[word][1]);
            text += strlen(words[word][0]);
            continue;
        }
        if (*text == '"') {
            while (text[size] && text[size] != '"')
                size += text[size] == '\\' && text[size + 1] ? 2 : 1;
            size += text[size] == '"';
        } else {
            size += strcspn(text + 1, "\"NI-");
        }
        buffer_put(mended, text, size);
        text += size;
    }
}

/* Notes a name unless it is the one noted last, as most are. */
static int promise_add(void *facts, const char *name)
{
    struct id_list *list = &((struct file_facts *)facts)->promised;
    uint64_t hash = name && !strchr(name, '/') ? hash_text(name, 0) : 0;

    return !hash || (list->count && list->ids[list->count - 1] == hash) ? 0
                                                                        : id_list_add(list, hash);
}

static int json_parse(const char *text, struct file_facts *facts)
{
    struct buffer mended = {0};
    const char *key;
    json_t *root = NULL, *value;

    json_mend(text, &mended);
    int error = buffer_status(&mended);
    if (!error && mended.size)
        root = json_loadb((const char *)mended.data, mended.size,
                          JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    buffer_free(&mended);
    facts->valid = root;
    json_object_foreach(json_object_get(root, "weight_map"), key, value)
    {
        error = error ? error : promise_add(facts, json_string_value(value));
    }
    if (!error)
        error = metrics_from_trainer_state(root, &facts->metrics);
    json_decref(root);
    return error;
}

static int checkpoint_parse(struct file *file, enum facts_type type, uint64_t record,
                            struct file_facts *facts)
{
    struct checkpoint *checkpoint;
    struct span span;
    int error = file_span(file, record == SAVE_WHOLE_FILE ? 0 : record, &span);

    if (error)
        return error;
    struct byte_source source = stored_source(file, span.offset + span.length);
    error = checkpoint_open(&source, &span, &checkpoint);
    if (error)
        return error;
    facts->valid = span.complete;
    error = type == FACTS_DISTRIBUTED
                ? distcp_each_file(checkpoint, promise_add, facts)
                : metrics_from_checkpoint(checkpoint, &source, &facts->metrics);
    checkpoint_free(checkpoint);
    return error;
}

static int joined_read(struct tree *tree, const struct save *save, const struct save_file *index,
                       struct file_facts *facts)
{
    struct version_ref ref = version_ref_of(index->path, &index->version);
    struct shard_set set = {index->parent, .moment = save_moment(save)};
    struct checkpoint *checkpoint = NULL;
    struct shard_files *files = NULL;
    struct byte_source source;
    char stem[NAME_SIZE];
    enum index_kind kind = index_kind_of(file_base_name(index), stem, sizeof stem);
    int error =
        kind ? shard_set_parse(tree, &ref, index->version.size, kind, &set, &checkpoint) : -ENOENT;

    if (!error)
        error = shard_files_new(tree, &set, &files, &source);
    if (!error && !checkpoint_flaw(checkpoint))
        error = metrics_from_checkpoint(checkpoint, &source, &facts->metrics);
    shard_files_free(files);
    checkpoint_free(checkpoint);
    shard_set_free(&set);
    return error;
}

static int facts_read(struct tree *tree, enum facts_type type, const struct save_file *from,
                      struct file_facts *facts)
{
    struct version_ref ref = version_ref_of(from->path, &from->version);
    struct buffer all = {0};
    struct file *file;
    char *text;
    int error = version_ref_open(tree, &ref, NULL, &file);

    if (error)
        return error;
    if (type >= FACTS_DISTRIBUTED) {
        error = checkpoint_parse(file, type, from->record, facts);
    } else if (from->version.size <= (type == FACTS_MARKER ? PATH_MAX : JSON_SIZE_MAX)) {
        error = text_read(file, from->version.size, &all, &text);
        if (!error)
            error = type == FACTS_MARKER ? marker_parse(text, facts) : json_parse(text, facts);
    }
    buffer_free(&all);
    file_close(file);
    return error;
}

int facts_get(struct saves *saves, enum facts_type type, const struct save *save,
              const struct save_file *file, const struct file_facts **result)
{
    static const struct file_facts unreadable;
    uint64_t key = HASH_OF(type, file->version.stamp, file->version.size, file->record,
                           type == FACTS_JOINED ? save_identity(save) : 0);
    struct lru_entry *found = map_get(&saves->facts.entries, key);
    struct file_facts *facts = found ? CONTAINER_OF(found, struct file_facts, cached) : NULL;

    if (!facts) {
        if (!(facts = calloc(1, sizeof *facts)))
            return fail_memory();
        int error = !file->version.size    ? 0
                    : type == FACTS_JOINED ? joined_read(saves->tree, save, file, facts)
                                           : facts_read(saves->tree, type, file, facts);
        uint64_t bytes = KIB / 4 + facts->promised.capacity * sizeof(uint64_t) +
                         facts->metrics.capacity * (sizeof(struct epochfs_metric) + 48);
        while (saves->facts.bytes + bytes > FACTS_BUDGET && (found = lru_evict(&saves->facts)))
            facts_free(CONTAINER_OF(found, struct file_facts, cached));
        if (error || (error = lru_add(&saves->facts, &facts->cached, key, bytes))) {
            facts_free(facts);
            *result = &unreadable;
            return error == -EDAMAGED || error == -ESTALE || error == -ENOENT ? 0 : error;
        }
    }
    lru_touch(&saves->facts, &facts->cached);
    *result = facts;
    return 0;
}
